"""Teaching from worked solutions: alone, or beside sampled replies that open with a part of them."""

import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from stepwell.core import Group, InputError, Metrics, Rollout, State, Step, Task, derive_seed, log
from stepwell.loop import Collector, Context
from stepwell.methods.hints.solutions import worked

if TYPE_CHECKING:
    from stepwell.engine.sampling import Progress

SOLUTIONS_MEASURED = 200
HINTED_SHARE = 0.5
SUPERVISED_WEIGHT = 0.5
"""Of the solutions' mean loss, beside the sampled tokens' mean loss."""
AIM, PACE = 0.5, 0.2
"""The success rate that hints aim at, and how fast their length follows."""


class Supervised(Collector):
    def __init__(self, context: Context) -> None:
        super().__init__(context.solver)
        self.prompter, self.longest = context.solver.responder.prompter, context.solver.sampling.max_new_tokens
        solved = [task for task in context.data if task.solution]
        too_long = [self._lesson(task) is None for task in solved[:: 1 + len(solved) // SOLUTIONS_MEASURED]]
        if all(too_long):
            raise InputError(f"The solutions don't fit in {self.longest} tokens. Raise --max-new-tokens.")
        if any(too_long):
            log.warning(
                "About %.0f%% of the solutions don't fit in --max-new-tokens, and are not imitated.",
                100 * fmean(too_long),
            )

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        return [Group(task=task, rollouts=()) for task in tasks]

    def lessons(self, step: Step) -> list[Group]:
        return [lesson for group in step.sampled if (lesson := self._lesson(group.task))]

    def _lesson(self, task: Task) -> Group | None:
        """A solution longer than a response may be would teach the model to be cut off."""
        if (own := worked(task)) is None or len(tokens := self.prompter.reply_tokens(own.text)) >= self.longest:
            return None
        reply = Rollout(text=own.text, token_ids=(*tokens, self.prompter.end_token))
        return Group(task=task, rollouts=(reply,), prompt_ids=self.prompter.encode(task), imitation=1.0)


class Hinting(Supervised):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.share = 1.0
        """Of the part of a solution that may be shown."""
        self._hinted: list[bool] = []

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        rng = random.Random(derive_seed(seed, "hints"))
        hints = [self._hint(task) if rng.random() < HINTED_SHARE else () for task in tasks]
        self._hinted += map(bool, hints)
        return self.solver.responder.respond(tasks, count, self.solver.sampling, seed, progress, hints)

    def _hint(self, task: Task) -> tuple[int, ...]:
        if not ((own := worked(task)) and own.safe):
            return ()
        # Only tokens that the whole reply has too, so that the hint ends where the model would draw a token.
        whole, safe = self.prompter.reply_tokens(own.text), self.prompter.reply_tokens(own.text[: own.safe])
        shared = next(
            (place for place, pair in enumerate(zip(whole, safe, strict=False)) if pair[0] != pair[1]), len(safe)
        )
        return whole[: min(round(self.share * shared), self.longest)]

    def lessons(self, step: Step) -> list[Group]:
        solutions = super().lessons(step)
        given, sampled = (sum(group.generated_tokens for group in groups) for groups in (solutions, step.admitted))
        weight = SUPERVISED_WEIGHT * (given + sampled) / max(1, given)
        return [*step.admitted, *(replace(group, imitation=weight) for group in solutions)]

    def after_step(self, step: Step) -> Metrics:
        rates: dict[bool, list[bool]] = {True: [], False: []}
        for group, hinted in zip(step.sampled, self._hinted, strict=True):
            rates[hinted] += [verdict.solved for verdict in group.verdicts if verdict.score is not None]
        with_hint, without = (fmean(rates[hinted]) if rates[hinted] else None for hinted in (True, False))
        metrics = {"hint_share": self.share, "hinted_success": with_hint, "unhinted_success": without}
        if with_hint is not None:
            self.share = min(1.0, max(0.0, self.share + PACE * (AIM - with_hint)))
        self._hinted = []
        return metrics

    def state_dict(self) -> State:
        return {"share": self.share}

    def load_state_dict(self, state: State) -> None:
        self.share = state["share"]
