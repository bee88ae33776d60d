"""The model card of a run's result, or of its export. It may be published, so it names no folder and no question."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from stepwell.core import Summary
from stepwell.core.atomic import write_text
from stepwell.core.terminal import printable
from stepwell.data.forms import QuestionForm
from stepwell.data.sources import hub_name, source_name
from stepwell.kinds.base import sides_of
from stepwell.reports.card_loop import loop_code
from stepwell.reports.sentences import accuracy_line, caveats, change_line, headline
from stepwell.reports.tables import counted
from stepwell.runs.config import PYTHON_OBJECT

FILE = "README.md"


@dataclass(frozen=True, kw_only=True)
class Card:
    name: str
    """What the usage example loads."""
    weights: Literal["adapter", "model", "export"]
    settings: Mapping[str, Any]
    summary: Summary
    """All that is known of these very weights, which for a checkpoint is little."""
    form: QuestionForm
    dtype: str = "float32"
    with_images: bool = False
    """Whether the model loads only whole, with its vision tower."""

    def write(self, folder: Path) -> None:
        from huggingface_hub import ModelCardData
        from jinja2 import Environment

        s = self.settings
        base = (self.summary.get("base_model") or {}).get("name") or s["model"]
        metadata = ModelCardData(
            base_model=hub_name(base),
            datasets=list(filter(None, map(hub_name, s.get("data", ())))) or None,
            library_name="peft" if self.weights == "adapter" else "transformers",
            pipeline_tag="text-generation",
            tags=["stepwell"],
        )
        environment = Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
        environment.filters |= {"code": _code, "python": repr, "named": _named, "sources": _sources, "counted": counted}
        template = environment.from_string(files(__package__).joinpath("card.md").read_text(encoding="utf-8"))
        thinking = {} if s.get("thinking") is None else {"enable_thinking": s["thinking"]}
        parts = {
            "base": base,
            "method": re.sub(r"[^+]*[/\\]", "", s["method"]),
            "system": s.get("system_prompt") or self.form.system_message,
            "arguments": s.get("chat_template_args", {}) | thinking,
            "stops": [*filter(None, s.get("stop", ())), *([] if s["chat"] else ["\nQuestion:"])],
            "sides": sides_of(self.form.instruction),
            "results": self._results(),
            "loop_code": loop_code(s, self.summary, self.form) if self.weights == "export" else "",
        }
        write_text(folder / FILE, template.render(metadata=metadata.to_yaml(), s=s, **vars(self), **parts))

    def _results(self) -> list[str]:
        sides = {when: self.summary[when] for when in ("before", "after") if self.summary.get(when)}
        lines = [f"{headline(result)[0]} {when} training: {accuracy_line(result)}" for when, result in sides.items()]
        lines += [change_line(self.summary)] if self.summary.get("change") else []
        return lines and [*lines, *caveats(self.summary)]


def _named(spec: str) -> str:
    return "an object passed from Python" if spec == PYTHON_OBJECT else _code(source_name(spec))


def _sources(specs: list[str]) -> str:
    return ", ".join(map(_named, specs))


def _code(value: Any) -> str:
    """Markdown takes nothing inside it for markup."""
    plain = isinstance(value, str) and value.isprintable() and value == value.strip()
    text = value if plain else printable(json.dumps(value, ensure_ascii=False))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
