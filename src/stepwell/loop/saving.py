"""Where a run stands, and its checkpoints: the regular ones, and the last finished step's after a failure."""

import copy
from dataclasses import asdict, dataclass, field, replace

from stepwell.core import InputError, State, Summary, log
from stepwell.engine.identity import BaseModel, check_same
from stepwell.evaluation.intervals import Shares
from stepwell.loop.problems import Problems
from stepwell.loop.snapshot import copied
from stepwell.loop.step import Trainer
from stepwell.runs.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from stepwell.runs.folder import RunFolder
from stepwell.runs.migrations import Rules, same_data

COSTS = ("seconds", "rollouts", "generated_tokens", "discarded_groups", "teacher_seconds", "refused_updates")


@dataclass
class Record:
    """The part of a checkpoint that describes the run itself."""

    data_fingerprint: str
    grading_fingerprint: str | None = None
    step: int = 0
    side_steps: int = 0
    """Since that step."""
    cost: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COSTS, 0))
    before: Summary | None = None
    before_shares: Shares = field(default_factory=list)
    health: dict[str, int] = field(default_factory=dict)
    log_sizes: dict[str, int] = field(default_factory=dict)
    base_model: BaseModel | None = None
    spent_seconds: float = 0.0
    """All of them, which unlike the cost's include loading and evaluation."""
    timings: dict[str, float] = field(default_factory=dict)
    rules: int = Rules.CURRENT

    @property
    def fingerprints(self) -> list[str | None]:
        return [self.data_fingerprint, self.grading_fingerprint]

    @property
    def position(self) -> tuple[int, int]:
        return self.step, self.side_steps


class Saver:
    """A step changes the parts long before it changes the weights, so the parts are copied between steps."""

    def __init__(self, folder: RunFolder, trainer: Trainer) -> None:
        self.folder, self.trainer = folder, trainer
        self.learner, self.engines = trainer.context.learner, trainer.context.engines
        self._saved_at: tuple[int, int] | None = None
        self._marked: tuple[Record, State, int] | None = None

    def restore(self, problems: Problems, steps: int) -> Record:
        fresh = Record(*problems.fingerprints(), base_model=self.engines.base_model, rules=int(problems.rules))
        if (checkpoint := load_checkpoint(self.folder.checkpoints)) is None:
            if self.folder.summary.exists():
                raise InputError(f"The finished run in {self.folder.path} has no checkpoint left. Pass it as --model.")
            return fresh
        record = Record(**checkpoint.record)
        check_same(record.base_model, fresh.base_model)
        if not same_data(record.fingerprints, problems.fingerprints):
            raise InputError(
                "The data has changed since this run began. Restore it to resume. "
                f"To go on with the new data, start another run with --model {self.folder.path} and a new --out."
            )
        if record.step > steps:
            raise InputError(f"This run has already taken {record.step} steps, which is more than --steps.")
        self.learner.load_weights(checkpoint.weights)
        self.trainer.load_state_dict(checkpoint.state)
        self._saved_at = record.position
        log.info("Resuming after step %d.", record.step)
        current = {"data_fingerprint", "grading_fingerprint", "base_model"}
        return replace(record, **{name: getattr(fresh, name) for name in current})

    def mark(self, record: Record) -> None:
        """Called between steps."""
        record = replace(copy.deepcopy(record), log_sizes=self.folder.log_sizes())
        self._marked = record, copied(self.trainer.state_dict()), self.engines.version

    def save(self) -> Record | None:
        """Writes what was last marked, and returns its record. None if the weights have since moved on."""
        if self._marked is None or not self.engines.is_at(self._marked[2]):
            return None
        record, state, _ = self._marked
        if self._saved_at != record.position:
            self.folder.sync_logs()
            checkpoint = Checkpoint(
                asdict(record), self.learner.weights(), {**state, "learner": self.learner.state_dict()}
            )
            save_checkpoint(self.folder.checkpoints, record.step, checkpoint, record.side_steps)
            self._saved_at = record.position
        return record
