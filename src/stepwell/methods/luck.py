"""Leaves out math tasks that can be solved by repeating a number from the question.

Among problems that are too hard, those are most of the successes, and the model learns to copy in place of working.
"""

from dataclasses import replace

from stepwell.core import log
from stepwell.core.given import Given
from stepwell.core.settings import Settings, setting
from stepwell.grading.voting import is_copied
from stepwell.loop import Method, Problems

LARGEST_SHARE = 0.25
"""Beyond this, finding the number is the task itself."""


class LuckSettings(Settings):
    topic = "Run"
    lucky_tasks: bool = setting(
        lambda _: True, "Train on math tasks whose answer is a number in the question. Default: not with auto."
    )


def _without_lucky(given: Given, problems: Problems) -> Problems:
    if given["lucky_tasks"] or given["reward"]:
        return problems
    kept = [task for task in problems.train if not (task.kind == "math" and is_copied(task.answer or "", task))]
    if not 0 < (lucky := len(problems.train) - len(kept)) <= LARGEST_SHARE * len(problems.train):
        return problems
    log.info("Left out %d tasks whose answer is a number in the question. --lucky-tasks keeps them.", lucky)
    return replace(problems, train=kept, counts=problems.counts | {"lucky_removed": lucky})


LUCK = Method(settings=(LuckSettings,), preparations=(_without_lucky,))
