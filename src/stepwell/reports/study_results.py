"""A study's results file: all that a comparison needs, and no question or response."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from stepwell.core import InputError, Summary, derive_seed, describe
from stepwell.core.atomic import write_text
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import QuestionResult
from stepwell.reports.arms import Entry
from stepwell.runs.config import FORMAT_VERSION, check_version

RESULTS = "results.json"
MARKS = {True: "1", False: "0", None: "-"}
MEANINGS = {mark: value for value, mark in MARKS.items()}

Marks = Annotated[str, Field(pattern="^[01-]+$")]
"""A character for each response, question by question in the order of their keys. A dash is unscorable."""


def _marks(values: Iterable[bool | None]) -> str:
    return "".join(MARKS[value] for value in values)


class Point(BaseModel, allow_inf_nan=False):
    """One evaluation."""

    cost: dict[str, float | int]
    questions: str
    """A digest of their keys."""
    samples: int = Field(1, ge=1)
    right: Marks
    well_formed: Marks | None = None
    cut_off: float | None = None
    rewards: list[float | None] | None = None
    """Only where they may have to stand in for accuracy."""
    trained_on: Marks | None = None
    """Where there are any, a mark for each question that the model was trained on."""
    datasets: dict[str, Marks] = {}
    """Where there are several, a mark for each question that is one of theirs."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        lengths = {len(own) for own in (self.right, self.well_formed, self.rewards) if own is not None}
        lengths |= {len(own) * self.samples for own in (*self.datasets.values(), self.trained_on) if own}
        if len(lengths) > 1 or len(self.right) % self.samples or "steps" not in self.cost:
            raise ValueError("its marks differ in number, or its cost has no steps")
        return self

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        by_key = {result.key: result for result in evaluation.results}
        results, measured = [by_key[key] for key in sorted(by_key)], evaluation.has_accuracy
        keeps_rewards = not measured or evaluation.protocol["grading"]["reward"]
        datasets = dict.fromkeys(result.dataset for result in evaluation.results)
        return cls(
            cost=evaluation.cost,
            questions=f"{derive_seed(sorted(by_key)):016x}",
            samples=len(results[0].correct),
            right=_marks(right if measured else None for result in results for right in result.correct),
            well_formed=_marks(formed for result in results for formed in result.well_formed),
            cut_off=fmean(finish == "length" for result in results for finish in result.finish),
            rewards=[reward for result in results for reward in result.rewards] if keeps_rewards else None,
            trained_on=_marks(r.trained_on for r in results) if any(r.trained_on for r in results) else None,
            datasets={name: _marks(r.dataset == name for r in results) for name in datasets if len(datasets) > 1},
        )

    def evaluation(self, protocol: Summary) -> Evaluation:
        """With every text left blank."""
        correct = [MEANINGS[mark] for mark in self.right]
        rewards = self.rewards or [None if right is None else float(right) for right in correct]
        formed, blank = self.well_formed or "0" * len(correct), [""] * self.samples
        # Only their share is known.
        finish = [
            "length" if place < round((self.cut_off or 0) * len(correct)) else "" for place in range(len(correct))
        ]
        results = [
            QuestionResult(
                id="",
                key=f"{self.questions}:{place}",
                dataset=next((name for name, own in self.datasets.items() if own[place] == "1"), "all"),
                question="",
                answer=None,
                responses=blank,
                finish=finish[start : start + self.samples],
                rewards=rewards[start : start + self.samples],
                reasons=blank,
                correct=correct[start : start + self.samples],
                well_formed=[mark == "1" for mark in formed[start : start + self.samples]],
                majority=None,
                greedy=None,
                presumed=False,
                trained_on=self.trained_on is not None and self.trained_on[place] == "1",
            )
            for place, start in enumerate(range(0, len(correct), self.samples))
        ]
        return Evaluation(
            "", {"sampling": {}, "grading": {}, "prompt": {}} | protocol, len(results), self.cost, results
        )


class RunResult(BaseModel):
    seed: int
    settings: Summary
    """As the study's file gives them."""
    derived: Summary = {}
    """The settings that Stepwell chose."""
    protocol: dict[str, Summary] = {}
    versions: dict[str, str]
    machine: str
    summary: Summary = {}
    without_signal: float | None = None
    base: str | None = None
    """A digest of the weights under any adapter."""
    curve: list[Point] = Field(min_length=1)
    """It begins with that of the arm that this one continues, whose cost is counted in."""


class StudyResults(BaseModel):
    arms: dict[str, list[RunResult]]


Record = TypeVar("Record", bound=BaseModel)


def save(record: BaseModel, path: Path) -> None:
    fields = {"format_version": FORMAT_VERSION, **record.model_dump(mode="json", exclude_defaults=True)}
    write_text(path, json.dumps(fields, indent=1) + "\n")


def load(kind: type[Record], path: Path) -> Record:
    try:
        fields: Any = json.loads(path.read_bytes())
        check_version(fields["format_version"], path)
        return kind.model_validate(fields)
    except InputError:
        raise
    except ValidationError as error:
        cause = "{}: {}".format(".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        cause = describe(error)
    raise InputError(f"{path} is damaged, or is not a file that `stepwell study` wrote ({cause}).")


def study_entries(path: Path) -> Sequence[Entry] | None:
    """The finished runs, if the path is a study's folder or its results file."""
    if not (file := next(filter(_holds_arms, (path.expanduser() / RESULTS, path.expanduser())), None)):
        return None
    arms = load(StudyResults, file).arms
    if not any(arms.values()):
        raise InputError(f"No run of the study in {path} has finished yet.")
    return [_entry(path / name, run) for name, runs in arms.items() for run in runs]


def _holds_arms(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return b'"arms":' in opened.read(60)
    except (OSError, ValueError):
        return False


def _entry(arm: Path, run: RunResult) -> Entry:
    *earlier, final = (point.evaluation(run.protocol) for point in run.curve)
    settings = {"model": None, **run.settings, "seed": run.seed}
    return Entry(arm / f"seed-{run.seed}", settings, final, earlier, arm, run.without_signal, run.base)
