"""A run's evaluations: before training, every so often, and of its result."""

import copy
import time
from collections.abc import Callable

from stepwell.core import Summary
from stepwell.evaluation.intervals import Shares
from stepwell.evaluation.measure import Evaluator
from stepwell.evaluation.records import Evaluation
from stepwell.loop.method import Context
from stepwell.loop.problems import Problems
from stepwell.runs.folder import RunFolder


class RunEvaluations:
    def __init__(self, folder: RunFolder, context: Context, problems: Problems) -> None:
        given, self.folder, self.problems = context.given, folder, problems
        self.every, self.model, sources = given["eval_every"], given["model"], given["eval"] or given["data"]
        self.evaluator = Evaluator.of(given, context.solver.responder, context.grader, sources, "eval_")

    def rewind(self, step: int) -> None:
        """Drops the evaluations of the result, and of steps that will be taken again."""
        for path in self.folder.evaluations():
            if path > self.folder.evaluation(step):
                path.unlink()

    def is_due(self, step: int) -> bool:
        return bool(self.every and step and step % self.every == 0) and not self.folder.evaluation(step).exists()

    def take(self, step: int | None, cost: dict[str, float], checkpoint: Callable[[], None]) -> tuple[Summary, Shares]:
        """A step of None stands for the run's result."""
        tasks, started, reward = self.problems.evaluation, time.perf_counter(), self.evaluator.reward
        state = copy.deepcopy(reward.state_dict())
        try:
            results = [result for batch in self.evaluator.batches(tasks, checkpoint=checkpoint) for result in batch]
        finally:
            reward.load_state_dict(state)  # Evaluating must leave no trace in training.
        summary = self.evaluator.summary(results)
        Evaluation(self.model, self.evaluator.protocol, len(tasks), cost, results).save(self.folder.evaluation(step))
        summary |= {"transductive": self.problems.transductive, "seconds": time.perf_counter() - started}
        return summary, [result.share for result in results]
