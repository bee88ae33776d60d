"""A worked solution as a reply, and how much of it may be shown."""

import re

from stepwell.core import Rollout, Task
from stepwell.grading.equivalence import equivalent
from stepwell.grading.numbers import parse_number
from stepwell.grading.settings import AnswerFormat
from stepwell.grading.voting import stated_answer

FENCE = "```"
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?|\.\d+")
_ANSWER_MARK = re.compile(r"\\boxed|\\fbox|<answer>|####")


def worked_reply(task: Task, answer_format: AnswerFormat = "any") -> str:
    """The solution as a reply that ends in the answer."""
    text = (task.solution or "").replace("\r\n", "\n")
    if task.kind == "code":
        return text if FENCE in text else f"{FENCE}python\n{text}\n{FENCE}"
    if task.kind not in ("math", "choice") or not task.answer:
        return text
    text = _CALCULATOR_NOTE.sub("", text)
    if (stated := stated_answer(task, Rollout(text=text), answer_format)) and equivalent(task.answer, stated):
        return text
    answer = f"\\boxed{{{task.answer}}}" if answer_format == "boxed" else task.answer
    return f"{text}\nThe answer is {answer}."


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
