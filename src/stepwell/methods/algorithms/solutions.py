"""How much of a worked solution is left to write, and how much may be shown."""

from stepwell.core import Task
from stepwell.kinds import kind_of
from stepwell.kinds.code import FENCE


def after_start(reply: str, start: str) -> str | None:
    """What is left to write once the prompt has begun the reply. None for a program that begins otherwise."""
    if reply.startswith(start):
        return reply.removeprefix(start)
    if start.count(FENCE) % 2 and FENCE in reply:
        _, newline, begun = start.rpartition(FENCE)[2].partition("\n")
        program = reply.partition(FENCE)[2].partition("\n")[2]
        return ("" if newline else "\n") + program.removeprefix(begun) if program.startswith(begun) else None
    gap = "\n" if reply.startswith(FENCE) else " "
    return reply if start[-1].isspace() else gap + reply


def longest_hint(task: Task) -> str:
    """The reply up to where the answer first shows, if its kind can find that place."""
    return kind_of(task).hint(task) if task.solution else ""
