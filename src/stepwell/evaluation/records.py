"""An evaluation on disk: a line that describes it, then a line for each question."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stepwell.core import InputError, describe
from stepwell.core.atomic import write_text
from stepwell.evaluation.scores import QuestionResult
from stepwell.rewards.combined import is_binary
from stepwell.runs.config import FORMAT_VERSION, check_version
from stepwell.runs.jsonl import append_lines, json_lines, read_lines


@dataclass(frozen=True)
class Evaluation:
    model: str
    protocol: dict[str, Any]
    questions: int
    """How many results there are once it is finished."""
    cost: dict[str, float] = field(default_factory=dict)
    """Of the training up to this point."""
    results: list[QuestionResult] = field(default_factory=list)

    @property
    def digests(self) -> dict[str, str | None]:
        """Of what the scores depend on besides the settings. Older files have none."""
        return self.protocol.get("digests", {})

    @property
    def has_accuracy(self) -> bool:
        """The oldest files took any total of 1 from the user's rewards for right."""
        own = self.protocol["grading"].get("reward") and any(result.presumed is None for result in self.results)
        trusted = not own or is_binary([score for result in self.results for score in result.rewards])
        return trusted and any(result.scored for result in self.results)

    def save(self, path: Path) -> None:
        head = {name: value for name, value in vars(self).items() if name != "results"}
        write_text(path, json_lines([{"format_version": FORMAT_VERSION, **head}, *map(asdict, self.results)]))

    def extend(self, path: Path | None, results: Sequence[QuestionResult]) -> None:
        self.results.extend(results)
        if path:
            append_lines(path, map(asdict, results))

    @classmethod
    def load(cls, path: Path) -> "Evaluation":
        try:
            head, *rows = read_lines(path)
            check_version(head.pop("format_version"), path)
            return cls(**head, results=[QuestionResult(**row) for row in rows])
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a file that `stepwell eval --out` wrote ({describe(error)}).") from None
