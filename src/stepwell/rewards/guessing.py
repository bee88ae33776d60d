"""Which answers a model can hit without solving the problem."""

from stepwell.core import Task
from stepwell.rewards.voting import is_copied


def can_be_copied(task: Task) -> bool:
    """Whether the answer is a number in the question."""
    return task.kind == "math" and is_copied(task.answer or "", task)


def is_guessable(task: Task) -> bool:
    is_yes_or_no = (task.answer or "").casefold() in ("yes", "no", "true", "false")
    return bool(task.choices or task.labels) or is_yes_or_no or can_be_copied(task)
