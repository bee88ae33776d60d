"""Turns completions that nearly work out a known answer into one that does."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from stepwell.grading.working import LAST_CHARACTERS, TERM, check_working, numbers_in, sums_in

MOST_SUMS = 10
LONGEST_OPERATION = 200

_LAST_OPERATION = re.compile(rf"(?<![\w.,])({TERM}) ?[-+*/x×÷] ?({TERM}) ?=\Z")


def mended(question: str, completions: Sequence[str], answer: str) -> str | None:
    """The shortest start of a completion that ends in a sum for the answer, with that as its result.

    Failing that, the sum's last operation may be changed. So many changes would often hit the answer by luck, so the
    working must then use every number of the question.
    """
    starts = list(dict.fromkeys(start for completion in completions for start in _up_to_each_sign(completion)))
    if as_written := [text for start in starts if _is_sound(question, text := f"{start} {answer}", answer)]:
        return min(as_written, key=len)
    changed = (f"{other} {answer}" for start in starts for other in _with_other_operations(start))
    sound = (text for text in changed if _uses_all(question, text) and _is_sound(question, text, answer))
    return min(sound, key=len, default=None)


def _up_to_each_sign(completion: str) -> Iterator[str]:
    # Ending inside LaTeX would leave it open.
    signs = re.finditer("=", completion[:LAST_CHARACTERS].partition("\\")[0])
    return (completion[: sign.end()] for sign in islice(signs, MOST_SUMS))


def _with_other_operations(start: str) -> list[str]:
    if not (last := _LAST_OPERATION.search(start, max(0, len(start) - LONGEST_OPERATION))):
        return []
    before, (left, right) = start[: last.start()], last.groups()
    operations = [f"{left} {sign} {right}" for sign in "+-*/"] + [f"{right} {sign} {left}" for sign in "-/"]
    return [f"{before}{operation} =" for operation in operations]


def _is_sound(question: str, text: str, answer: str) -> bool:
    return check_working(question, text, answer) == "holds" and all(step.exact for step in sums_in(text))


def _uses_all(question: str, text: str) -> bool:
    return numbers_in(question) <= {operand for step in sums_in(text) for operand in step.operands}
