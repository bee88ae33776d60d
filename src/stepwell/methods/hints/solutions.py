"""A worked solution as a reply, and how much of it may be shown."""

import re

from stepwell.core import Rollout, Task
from stepwell.grading.equivalence import equivalent
from stepwell.grading.numbers import parse_number
from stepwell.grading.voting import stated_answer

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?|\.\d+")
_ANSWER_MARK = re.compile(r"\\boxed|\\fbox|<answer>|####")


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


def longest_hint(task: Task) -> str:
    """The reply up to where the answer first shows. Only in math can that place be found."""
    if not (task.solution and task.answer and task.kind == "math"):
        return ""
    text = worked_reply(task)
    return text[: min(_first_sight(text, answer) for answer in (task.answer, *task.other_answers))]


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
