"""A study's folder, which several processes may share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from stepwell.commands.studies.plan import ArmPlan, Plan
from stepwell.commands.studies.publishing import publishable
from stepwell.core import InputError
from stepwell.core.atomic import absolute
from stepwell.core.settings import validated
from stepwell.evaluation.reuse import code_digest, model_digest
from stepwell.grading.settings import RewardSettings
from stepwell.methods.config import RULES, TrainConfig
from stepwell.reports.arms import base_digest
from stepwell.reports.study_results import RESULTS, RunResult, StudyResults, load, save
from stepwell.runs.folder import RunFolder, model_source

RESULT = "result.json"
BEGUN = "arm.json"
FIXED_HERE = ("dtype", "final_votes")
"""A resumed run may change these, but they bear on an arm's accuracy or cost."""


class Begun(BaseModel):
    """What an arm's first run was given."""

    settings: dict[str, Any]
    data: str


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = absolute(path)
        self.shared = self.path / ".study"
        """For locks, and the evaluations of starting models."""

    def make(self) -> None:
        try:
            names = [entry.name for entry in self.path.iterdir()] if self.path.exists() else []
            if names and self.shared.name not in names:
                raise InputError(f"{self.path} is not empty, and holds no study. Choose a new or empty --out.")
            self.shared.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Can't use {self.path} for a study: {error.strerror}. Choose another --out.") from error

    def run(self, arm: str, seed: int) -> Path:
        return self.path / arm / f"seed-{seed}"

    def result(self, arm: str, seed: int) -> Path:
        return self.run(arm, seed) / RESULT

    @contextmanager
    def claim(self, arm: str, seed: int) -> Iterator[bool]:
        """Yields whether the run is this process's to do. The system lets go of the lock if the process dies."""
        lock = FileLock(self.shared / f"{arm}.{seed}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked and not self.result(arm, seed).exists()
        finally:
            lock.release()

    def begin(self, arm: ArmPlan, data: str) -> None:
        with FileLock(self.shared / "folder.lock"):
            self.check_unchanged(arm, [data])
            save(Begun(settings=arm.written, data=data), self.path / arm.name / BEGUN)

    def check_unchanged(self, arm: ArmPlan, data: Sequence[str] = ()) -> None:
        """An arm's seeds must be runs of one setup."""
        own = self.path / arm.name
        if not ((own / BEGUN).exists() and any(own.glob("seed-*"))):
            return
        begun, remedy = load(Begun, own / BEGUN), f"Restore that, give the arm another name, or delete {own}."
        restore = f"Restore that, choose another --out, or delete {own} and the other finished arms."
        old, new = _essence(begun.settings), _essence(arm.written)
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                then = f"with {name} = {begun.settings[name]!r}" if name in old else f"without {name}"
                raise InputError(f"The arm {arm.name} began {then}. {remedy}")
        for run in sorted(own.glob("seed-*")) if arm.after else ():
            if not (start := self.path / str(arm.after) / run.name / RESULT).exists():
                raise InputError(f"{run} began from {start.parent}, which is gone. Restore that, or delete {run} too.")
        if data and begun.data not in data:
            raise InputError(
                f"The arm {arm.name} began with other problems in its files, or another split of them. {remedy}"
            )
        for result in sorted(own.glob(f"seed-*/{RESULT}")):
            digests = load(RunResult, result).protocol.get("digests", {})
            if digests.get("code") and _code(arm) not in (None, digests["code"]):
                raise InputError(f"The arm {arm.name} was scored by other code for its reward or measure. {restore}")
            if digests.get("start") and not arm.after and _start(arm) not in (None, digests["start"]):
                raise InputError(f"The arm {arm.name} began with other files in its model's folder. {restore}")

    def gather(self, plan: Plan) -> None:
        """Writes the results file from every finished run, also those of a process with a newer or older plan."""
        with FileLock(self.shared / "folder.lock"):
            arms: dict[str, list[RunResult]] = {name: [] for name in plan.arms}
            for path in sorted(self.path.glob(f"*/seed-*/{RESULT}")):
                run = load(RunResult, path)
                with suppress(InputError):  # The result is whole without the run's summary.
                    run.base = base_digest(RunFolder(path.parent))
                arms.setdefault(path.parents[1].name, []).append(publishable(run, plan.file.parent))
            finished = {name: sorted(runs, key=lambda run: run.seed) for name, runs in arms.items() if runs}
            save(StudyResults(arms=finished), self.path / RESULTS)


def _code(arm: ArmPlan) -> str | None:
    names = arm.settings.keys() & RewardSettings.model_fields.keys()
    return code_digest(validated(RewardSettings, {name: arm.settings[name] for name in names}))


def _start(arm: ArmPlan) -> str | None:
    return model_digest(model_source(arm.settings["model"]))


def _essence(written: dict[str, Any]) -> dict[str, Any]:
    """The settings that make a difference to the result. Data may move, since its content is checked."""
    names = [name for name in written if name in FIXED_HERE or (name in RULES and RULES[name].varies != "freely")]
    checked = validated(TrainConfig, {name: written[name] for name in names})
    return {name: getattr(checked, name) for name in names} | {k: written[k] for k in written.keys() & {"after"}}
