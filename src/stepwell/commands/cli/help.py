"""Help that fits a screen: examples and the main flags first, and the rest by topic or method."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from typer.core import TyperCommand

from stepwell.core import InputError
from stepwell.core.settings import flag, suggestion
from stepwell.core.trl_names import counterpart
from stepwell.methods.registry import METHODS

ALL = "all"
NAME_COLUMN = 21


@dataclass(frozen=True)
class Overview:
    examples: tuple[str, ...]
    flags: str


OVERVIEWS = {
    "train": Overview(
        (
            "--model MODEL --data mine.csv --holdout 200 --out runs/mine",
            "--model MODEL --method ttc --data corpus.jsonl \\\n    --targets exam.jsonl --out runs/exam",
            "--resume --out runs/mine --steps 200",
        ),
        "model data out method holdout eval targets steps minutes prompts_per_step group_size max_new_tokens lr "
        "lora_rank load_in_4bit system_prompt instruction reward limit config resume",
    ),
    "eval": Overview(
        ("--model runs/mine --data test.csv", "--model MODEL --data test.csv --samples 8 --out before.jsonl"),
        "model data limit samples max_new_tokens system_prompt instruction reply_start reward out as_json",
    ),
    "answer": Overview(
        ("--model runs/mine --data questions.csv --out answers.csv", '--model runs/mine --question "What is 6 * 7?"'),
        "model data question out samples limit max_new_tokens question_column",
    ),
    "probe": Overview(("--model MODEL --data mine.csv",), "model data max_new_tokens system_prompt reward as_json"),
    "select": Overview(
        ("--data corpus.jsonl --targets exam.jsonl -n 500 --out picked.jsonl",), "data targets n out embedder model"
    ),
    "tiers": Overview(("--data code.jsonl --out tiered.jsonl",), "data out model tests_per_tier limit as_json"),
}


def keyword(topic: str) -> str:
    return topic.lower().removeprefix("the ").split()[0]


class TopicalHelp(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = args[args.index("--help") + 1 :] if "--help" in args else []
        if following and not following[0].startswith("-"):
            ctx.meta["topic"], args = following[0].lower(), ["--help"]
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer doesn't export the class of its error for an unknown option.
            given = getattr(error, "option_name", "")
            own, remark = counterpart(given.lstrip("-").replace("-", "_"))
            if not any(option.name == own for option in self.params):
                raise
            raise InputError(f"No such option: {given}. Did you mean {flag(own)}? {remark}".rstrip()) from None

    def format_help(self, ctx: Any, formatter: Any) -> None:
        if wanted := ctx.meta.get("topic"):
            self._write_topic(ctx, formatter, wanted)
            return
        overview, named = OVERVIEWS[str(self.name)], {option.name: option for option in self.params}
        formatter.write_text(self.help)
        with formatter.section("Examples"):
            formatter.write("".join(f"  stepwell {self.name} {example}\n" for example in overview.examples))
        self._write(ctx, formatter, "Main options", [named[name] for name in overview.flags.split() if name in named])
        with formatter.section(f"More, with `stepwell {self.name} --help WORD`"):
            formatter.write_text(f"Topics: {', '.join(dict.fromkeys(map(keyword, self._topics())))}, {ALL}")
            if self._methods():
                formatter.write_text(f"Methods: {', '.join(self._methods())}")
            formatter.write_text("Settings for experts are only in docs/settings.md.")

    def _topics(self) -> dict[str, list[Any]]:
        topics = defaultdict(list)
        for option in self.params:
            if not getattr(option, "hidden", False):
                topics[getattr(option, "rich_help_panel", None) or "General"].append(option)
        return topics

    def _methods(self) -> dict[str, set[str]]:
        own = {name: {field for part in m.settings for field in part.model_fields} for name, m in METHODS.items()}
        return own if any(option.name == "method" for option in self.params) else {}

    def _write_topic(self, ctx: Any, formatter: Any, wanted: str) -> None:
        topics, methods = self._topics(), self._methods()
        if wanted not in (known := [*map(keyword, topics), *methods, ALL]):
            listed = ", ".join(dict.fromkeys(known))
            raise InputError(f"There is no help on {wanted!r}.{suggestion(wanted, known)} Choose from: {listed}.")
        for topic, options in topics.items():
            whole = wanted in (ALL, keyword(topic))
            self._write(ctx, formatter, topic, [o for o in options if whole or o.name in methods.get(wanted, ())])
        if not formatter.getvalue():
            formatter.write_text(f"--method {wanted} has no options of its own.")

    def _write(self, ctx: Any, formatter: Any, title: str, options: list[Any]) -> None:
        if options:
            with formatter.section(title):
                formatter.write_dl([_row(ctx, option) for option in options], col_max=NAME_COLUMN)


def _row(ctx: Any, option: Any) -> tuple[str, str]:
    names, text = option.get_help_record(ctx)
    return f"--[no-]{option.opts[0][2:]}" if option.secondary_opts else names, text
