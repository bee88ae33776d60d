"""A worked solution as a reply, and how much of it may be shown."""

import re
from dataclasses import dataclass

from stepwell.core import Rollout, Task
from stepwell.grading.equivalence import equivalent
from stepwell.grading.numbers import parse_number
from stepwell.grading.voting import stated_answer

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?|\.\d+")
_ANSWER_MARK = re.compile(r"\\boxed|\\fbox|<answer>|####")


@dataclass(frozen=True)
class Worked:
    text: str
    """The whole reply, which ends in the answer."""
    safe: int
    """How many of its characters come before the answer first shows."""


def worked(task: Task) -> Worked | None:
    """Only a math solution has a part that doesn't give the answer away."""
    if not task.solution:
        return None
    if task.kind != "math" or not task.answer:
        fenced = task.kind != "code" or "```" in task.solution
        return Worked(task.solution if fenced else f"```python\n{task.solution}\n```", 0)
    text = _CALCULATOR_NOTE.sub("", task.solution)
    if not equivalent(task.answer, stated_answer(task, Rollout(text=text), "any") or ""):
        text = f"{text}\nThe answer is {task.answer}."
    return Worked(text, min(_first_sight(text, answer) for answer in (task.answer, *task.other_answers)))


def _first_sight(text: str, answer: str) -> int:
    places = [mark.start() for mark in _ANSWER_MARK.finditer(text)]
    if (number := parse_number(answer)) is None:
        spelt = r"\s*".join(map(re.escape, "".join(answer.split())))
        places += [match.start() for match in re.finditer(spelt, text, re.IGNORECASE)]
    else:
        values = ((match.start(), parse_number(match[0])) for match in _NUMBER.finditer(text))
        places += [place for place, own in values if own is not None and own.value == abs(number.value)]
        places += [text.index(answer)] if not _NUMBER.fullmatch(answer) and answer in text else []
    return min(places, default=0)
