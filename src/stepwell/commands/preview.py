"""`stepwell inspect --model`: tasks as a model gets them. No weights are loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, Self

from stepwell.commands.episodes import opened_reward
from stepwell.commands.evaluate import EvalConfig
from stepwell.commands.trained import Trained
from stepwell.core import InputError, Row, Sample, Task
from stepwell.core.settings import LARGEST, PathText, Settings, TextList, flag, setting, validated
from stepwell.data.reading import Reading, read_sources
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds import worked_reply
from stepwell.loop.problems import in_form, read_as_given
from stepwell.methods.algorithms.demonstrations import after_start, with_known_replies
from stepwell.rollouts.settings import PromptSettings
from stepwell.runs.folder import model_source

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

MAY_CHANGE = (
    "The default method may pick another instruction and reply length. To see its choice, give the run as --model."
)


class PreviewSettings(Settings):
    topic = "The model's view"
    model: PathText | None = setting(None, "Also show the prompt that this model or run gets, and count its tokens.")
    tokenizer: PathText | None = setting(None, "Tokenizer name or folder. Default: the model's.")
    max_new_tokens: int = setting(256, "Longest response. Default: the run's, or by model size.", derived=True, ge=1)
    answer_format: AnswerFormat = setting("any", "Where an answer counts. A run has its own.")
    reward: TextList = setting([], "The reward that training will have. It changes the prompt.")
    tool: TextList = setting([], "A function that the model may call in training. Repeat for more.")
    environment: str | None = setting(None, "The environment that training will have.")


class InspectSettings(PreviewSettings, PromptSettings, DataSettings):
    pass


def read_without_model(sources: Sequence[str], flags: Mapping[str, Any]) -> list[Reading]:
    for name in sorted(flags.keys() - DataSettings.model_fields.keys()):
        raise InputError(f"{flag(name)} affects only the prompt. Add --model to see that.")
    return read_sources(sources, validated(DataSettings, flags))


@dataclass(frozen=True)
class Preview:
    config: EvalConfig
    trained: Trained
    model: "LocalModel"
    """It has no limits, so that what exceeds those of the config can be counted."""

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        config = validated(EvalConfig, flags)
        trained = Trained.of(config.model, config.tokenizer)
        trained.warn_of_lost_code(flags, ("tool", "environment"))
        with opened_reward(trained.passed_on(config), {}, "cpu") as (config, _, environments):
            from stepwell.rollouts.outline import load_outline  # Late, so that bad input is refused before torch loads.

            config = config.by_default(usual_instruction=not config.has_own_reward)
            config, model = load_outline(config, model_source(config.model), boxed_only=config.answer_format == "boxed")
            unlimited = replace(model.at_length(LARGEST), max_prompt_tokens=LARGEST)
            return cls(config, trained, unlimited.within(environments))

    def read(self, sources: Sequence[str]) -> list[Reading]:
        return read_as_given(sources, self.config)

    def rows(self, tasks: list[Task]) -> list[Row]:
        tasks = in_form(tasks, self.trained.form({}), self.config)
        known = {task.key for task in with_known_replies(tasks, self.config)}
        return [self._row(task, is_known=task.key in known) for task in tasks]

    def _row(self, task: Task, *, is_known: bool) -> Row:
        renderer = self.model.renderer
        if (fewest := renderer.fewest_tokens(task)) > self.config.max_prompt_tokens:  # Too huge to tokenize.
            return {"prompt": renderer.render(task), "prompt_tokens": fewest}
        sample = self._sample(task) if is_known else None
        prompt = renderer.encode(task)
        row = {"prompt": renderer.decode(prompt), "prompt_tokens": len(prompt)}
        if not sample:
            return row
        # The limit applies to each turn of an episode.
        longest = max(len(list(tokens)) for is_reply, tokens in groupby(sample.mask) if is_reply)
        return row | {"reply": renderer.decode(sample.tokens[len(prompt) :]), "reply_tokens": longest}

    def _sample(self, task: Task) -> Sample | None:
        if task.recording:
            return self.model.recorded(task)
        text = after_start(worked_reply(task, self.config.answer_format), self.config.reply_start)
        return self.model.demonstration(task, text) if text else None

    def text(self, tasks: list[Task]) -> str:
        rows = self.rows(tasks)
        first, config = rows[0], self.config
        lines = [f"The first prompt, as the model gets it ({first['prompt_tokens']:,} tokens):"]
        lines.append(_quoted(first["prompt"]))
        if config.environment:
            lines.append("What the environment says first is added to the question as an episode begins.")
        if "reply" in first:
            title = "The episode that would be imitated" if config.has_episodes else "The reply that would be imitated"
            length = f"{first['reply_tokens']:,} tokens{' in its longest reply' * config.has_episodes}"
            lines += [f"{title} ({length}):", _quoted(first["reply"])]
        else:
            lines.append("It has no reply that could be imitated.")
        prompts = [row["prompt_tokens"] for row in rows]
        lines.append(_lengths("Prompts", prompts, "max_prompt_tokens", config.max_prompt_tokens, "left out"))
        if replies := [row["reply_tokens"] for row in rows if "reply" in row]:
            lines.append(_lengths("Replies", replies, "max_new_tokens", config.max_new_tokens, "skipped"))
        is_settled = self.trained.settings or {"instruction", "max_new_tokens"} <= config.stated.keys()
        return "\n".join(lines if is_settled else [*lines, MAY_CHANGE])


def _quoted(text: str) -> str:
    """The margin shows where the text ends, and any empty line at its end."""
    return "\n".join(f"  | {line}" if line else "  |" for line in text.split("\n"))


def _lengths(title: str, lengths: Sequence[int], name: str, limit: int, fate: str) -> str:
    over = sum(length > limit for length in lengths)
    outcome = f"{over:,} of {len(lengths):,} exceed" if over else "All fit in"
    ending = f", and would be {fate}." if over else "."
    return f"{title}: {min(lengths):,} to {max(lengths):,} tokens. {outcome} {flag(name)} {limit}{ending}"
