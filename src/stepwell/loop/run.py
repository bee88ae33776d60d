"""A run from its first evaluation to its summary, with checkpoints on the way."""

import platform
from dataclasses import asdict, dataclass, field
from functools import reduce
from importlib.metadata import version
from operator import or_

from stepwell.core import Group, InputError, Metrics, Row, RunInterrupted, Summary, Tables, log
from stepwell.core.atomic import new_folder, remove_folder, write_text
from stepwell.core.terminal import progress_bar
from stepwell.data.rows import write_rows
from stepwell.evaluation.intervals import Shares
from stepwell.loop.evaluations import RunEvaluations
from stepwell.loop.health import Health
from stepwell.loop.problems import Problems
from stepwell.loop.settings import RunSettings
from stepwell.loop.signals import StopRequest, deferred_signals
from stepwell.loop.step import Trainer
from stepwell.loop.tracking import trackers
from stepwell.reports.sentences import headline
from stepwell.runs.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from stepwell.runs.config import FORMAT_VERSION, config_text
from stepwell.runs.folder import RunFolder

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

    @property
    def fingerprints(self) -> list[str | None]:
        return [self.data_fingerprint, self.grading_fingerprint]


class Run:
    def __init__(self, folder: RunFolder, trainer: Trainer, problems: Problems) -> None:
        self.folder, self.trainer, self.problems = folder, trainer, problems
        self.given = trainer.context.given
        self.settings = self.given.part(RunSettings)
        self.learner = trainer.solver.learner
        self.record = Record(*problems.fingerprints())
        self.health = Health()
        self.evaluations = RunEvaluations(folder, trainer.context, problems)
        self._stop = StopRequest()
        self._saved_at: tuple[int, int] | None = None

    def execute(self) -> Summary:
        self._restore()
        self._begin()
        hooks = self.trainer.hooks
        with (
            deferred_signals() as self._stop,
            trackers(self.given, self.folder.path, self.record.step) as self._track,
        ):
            if self.problems.evaluation and self.record.before is None:
                self.record.before, self.record.before_shares = self._evaluate(0)
                self._save()
            while self.record.step < self.settings.steps and not any(hook.stops for hook in hooks):
                self._honour_stop()
                if self.evaluations.is_due(self.record.step):
                    self._save()  # A stop during the evaluation must not save a reward's state from within it.
                    self._evaluate(self.record.step)
                if not self._side_step():
                    self._step()
                if (self.record.side_steps or self.record.step) % self.settings.save_every == 0:
                    self._save()
            self._save()
            conclusions = [hook.conclude() for hook in hooks]
            self._save_result()
            self._write_tables(*(hook.final_tables() for hook in hooks))
            summary = reduce(or_, conclusions, self._summary())
            self.folder.save_summary(summary)
        return summary

    def _restore(self) -> None:
        checkpoint = load_checkpoint(self.folder.checkpoints)
        if checkpoint is None:
            if self.folder.summary.exists():
                raise InputError(f"The finished run in {self.folder.path} has no checkpoint left. Pass it as --model.")
            return
        record = Record(**checkpoint.record)
        if not self.problems.matches(record.fingerprints):
            raise InputError("The data has changed since this run began. Restore it, or start a run in another --out.")
        record.data_fingerprint, record.grading_fingerprint = (
            self.record.data_fingerprint,
            self.record.grading_fingerprint,
        )
        if record.step > self.settings.steps:
            raise InputError(f"This run has already taken {record.step} steps, which is more than --steps.")
        self.learner.load_weights(checkpoint.weights)
        self.trainer.load_state_dict(checkpoint.state)
        self.record, self.health, self._saved_at = record, Health(**record.health), (record.step, record.side_steps)
        log.info("Resuming after step %d.", record.step)

    def _begin(self) -> None:
        # These would go stale as the run goes on. The checkpoint holds the same weights.
        if self.record.step < self.settings.steps:
            self.folder.summary.unlink(missing_ok=True)
            remove_folder(self.folder.path / self._result_name)
            self.evaluations.rewind(self.record.step)
        write_text(self.folder.config, config_text(self.given))
        self.folder.rewind_logs(self.record.log_sizes)
        self._write_tables()

    def _write_tables(self, *more: Tables) -> None:
        for tables in (self.trainer.curriculum.tables(), *(hook.tables() for hook in self.trainer.hooks), *more):
            for name, rows in tables.items():
                write_rows(self.folder.path / f"{name}.jsonl", rows)

    def _side_step(self) -> bool:
        if done := self.trainer.side_step():
            log.info("%s", done)
            self.record.side_steps += 1
            self._write_tables()
        return bool(done)

    def _step(self) -> None:
        s, sizes, number = self.settings, self.trainer.settings, self.record.step + 1
        with progress_bar(f"Step {number}/{s.steps}", sizes.prompts_per_step * sizes.group_size) as advance:
            metrics, step = self.trainer.step(number, advance)
        self.folder.append("rollouts.jsonl", (_rollout_line(number, group) for group in step.sampled))
        self.folder.append("metrics.jsonl", [metrics])
        self.record.step, self.record.side_steps = number, 0
        for name in COSTS:
            self.record.cost[name] += metrics.get(name, 0)
        log.info("%s", _progress_line(metrics, s.steps, self.record.cost["seconds"] / number))
        self._track(number, metrics)
        self.health.check(metrics)

    def _save(self) -> None:
        position = self.record.step, self.record.side_steps
        if self._saved_at == position:
            return
        self.record.health, self.record.log_sizes = asdict(self.health), self.folder.log_sizes()
        checkpoint = Checkpoint(asdict(self.record), self.learner.weights(), self.trainer.state_dict())
        save_checkpoint(self.folder.checkpoints, self.record.step, checkpoint, self.record.side_steps)
        self._saved_at = position

    def _honour_stop(self) -> None:
        if self._stop.signal_number:
            if self.record.step or self.record.side_steps:
                self._save()
                self._write_tables()
                self._save_result()
            raise RunInterrupted(
                f"Stopped after step {self.record.step}. Go on with: stepwell train --resume --out {self.folder.path}",
                self._stop.signal_number,
            )

    def _evaluate(self, step: int | None) -> tuple[Summary, Shares]:
        result, shares = self.evaluations.take(step, self._cost, self._honour_stop)
        self._track(self.record.step, {"eval": result})
        if step is not None:
            name, figure = headline(result)
            log.info("%s %s: %s.", name, f"after step {step}" if step else "before training", figure)
        return result, shares

    @property
    def _cost(self) -> dict[str, float]:
        return {"steps": self.record.step, **self.record.cost}

    @property
    def _result_name(self) -> str:
        return "adapter" if self.learner.policy.adapter else "model"

    def _save_result(self) -> None:
        with new_folder(self.folder.path / self._result_name) as partial:
            self.learner.save(partial)
            self.trainer.solver.responder.prompter.tokenizer.save_pretrained(partial)

    def _summary(self) -> Summary:
        summary: Summary = {"format_version": FORMAT_VERSION, "method": self.given["method"]}
        if self.record.before:
            summary |= self.evaluations.change(self.record.before, self.record.before_shares, *self._evaluate(None))
        packages = {name: version(name) for name in ("stepwell", "torch", "transformers", "peft", "math-verify")}
        return summary | {
            "cost": self._cost,
            "data": {"train": len(self.problems.train), "eval": len(self.problems.evaluation), **self.problems.counts},
            "fingerprints": self.record.fingerprints,
            "objects": self.trainer.context.objects,
            "versions": {"python": platform.python_version(), **packages},
        }


def _rollout_line(step: int, group: Group) -> Row:
    return {
        "step": step,
        "id": group.task.id,
        "question": group.task.question,
        "responses": [rollout.text for rollout in group.rollouts],
        "rewards": [verdict.score for verdict in group.verdicts],
        **({"successes": [verdict.success for verdict in group.verdicts]} if group.successes else {}),
        "reasons": [verdict.reason for verdict in group.verdicts],
        "finish": [rollout.finish for rollout in group.rollouts],
    }


def _progress_line(metrics: Metrics, steps: int, mean_seconds: float) -> str:
    reward = "none" if metrics["reward"] is None else f"{metrics['reward']:.2f}"
    silent = 1 if metrics["zero_variance_fraction"] is None else metrics["zero_variance_fraction"]
    return (
        f"step {metrics['step']:>{len(str(steps))}}/{steps}  reward {reward}  groups with signal {1 - silent:4.0%}  "
        f"{metrics['seconds']:5.1f} s  {(steps - metrics['step']) * mean_seconds / 60:.1f} min left"
    )
