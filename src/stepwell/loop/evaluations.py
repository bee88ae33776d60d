"""A run's evaluations: before training, every so often, and of its result."""

import time
from collections.abc import Callable
from typing import Any

from stepwell.engine.assembly import sampling_of
from stepwell.evaluation.intervals import Shares
from stepwell.evaluation.measure import Evaluator
from stepwell.evaluation.records import Evaluation
from stepwell.loop.problems import Problems
from stepwell.loop.step import Trainer
from stepwell.runs.folder import RunFolder


class RunEvaluations:
    def __init__(self, folder: RunFolder, trainer: Trainer, problems: Problems) -> None:
        s, self.folder, self.problems = trainer.settings, folder, problems
        self.every = s.eval_every
        responder, grader = trainer.solver.responder, trainer.scoring.grader
        self.evaluator = Evaluator(s, responder, grader, s.eval_samples, sampling_of(s, "eval_"), s.eval or s.data)

    def rewind(self, step: int) -> None:
        """Drops the evaluations of the result, and of steps that will be taken again."""
        for path in self.folder.evaluations():
            if path > self.folder.evaluation(step):
                path.unlink()

    def is_due(self, step: int) -> bool:
        return bool(self.every and step and step % self.every == 0) and not self.folder.evaluation(step).exists()

    def take(
        self, step: int | None, cost: dict[str, float], checkpoint: Callable[[], None]
    ) -> tuple[dict[str, Any], Shares]:
        """A step of None stands for the run's result."""
        tasks, started = self.problems.evaluation, time.perf_counter()
        results = [result for batch in self.evaluator.batches(tasks, checkpoint=checkpoint) for result in batch]
        summary = self.evaluator.summary(results)
        model = str(self.evaluator.settings.model)
        Evaluation(model, self.evaluator.protocol, len(tasks), cost, results).save(self.folder.evaluation(step))
        summary |= {"transductive": self.problems.transductive, "seconds": time.perf_counter() - started}
        return summary, [result.share for result in results]
