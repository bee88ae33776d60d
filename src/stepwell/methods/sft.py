"""Supervised training on worked solutions. Nothing is sampled."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from stepwell.core import Group, InputError, Rollout, Step, Task, log
from stepwell.core.given import Given
from stepwell.grading.equivalence import equivalent
from stepwell.grading.voting import stated_answer
from stepwell.loop import Collector, Context, Method, Problems

if TYPE_CHECKING:
    from stepwell.engine.sampling import Progress

SOLUTIONS_MEASURED = 200

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")


def worked_reply(task: Task) -> str:
    """The solution as a reply that ends in the answer."""
    text = task.solution or ""
    if task.kind == "code":
        return text if "```" in text else f"```python\n{text}\n```"
    if task.kind not in ("math", "choice") or not task.answer:
        return text
    text = _CALCULATOR_NOTE.sub("", text)
    stated = stated_answer(task, Rollout(text=text), "any")
    return text if stated and equivalent(task.answer, stated) else f"{text}\nThe answer is {task.answer}."


class Supervised(Collector):
    def __init__(self, context: Context) -> None:
        super().__init__(context.solver)
        self.prompter, self.longest = context.solver.responder.prompter, context.solver.sampling.max_new_tokens
        too_long = [self._lesson(task) is None for task in context.data[:: 1 + len(context.data) // SOLUTIONS_MEASURED]]
        if all(too_long):
            raise InputError(f"The solutions don't fit in {self.longest} tokens. Raise --max-new-tokens.")
        if any(too_long):
            log.warning(
                "About %.0f%% of the solutions exceed --max-new-tokens, and are skipped.", 100 * fmean(too_long)
            )

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        return [Group(task=task, rollouts=()) for task in tasks]

    def lessons(self, step: Step, groups: Sequence[Group]) -> list[Group]:
        return [lesson for group in step.sampled if (lesson := self._lesson(group.task))]

    def _lesson(self, task: Task) -> Group | None:
        """A solution longer than a response may be would teach the model to be cut off."""
        if len(tokens := self.prompter.reply_tokens(text := worked_reply(task))) >= self.longest:
            return None
        reply = Rollout(text=text, token_ids=(*tokens, self.prompter.end_token))
        return Group(task=task, rollouts=(reply,), prompt_ids=self.prompter.encode(task), imitated=True)


def _with_solutions(given: Given, problems: Problems) -> Problems:
    if not (solved := [task for task in problems.train if task.solution]):
        raise InputError(f"--method {given['method']} needs worked solutions. Name them with --solution-column.")
    if unsolved := len(problems.train) - len(solved):
        log.warning("Left out %d training tasks without a worked solution.", unsolved)
    return replace(problems, train=solved, counts=problems.counts | {"without_solution": unsolved})


SFT = Method(collector=Supervised, preparations=(_with_solutions,), defaults={"temperature": lambda _: 1.0})
