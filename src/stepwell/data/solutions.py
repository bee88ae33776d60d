"""The worked solution that comes with a task."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepwell.data.columns import structured
from stepwell.data.report import RowProblem

CODE_CONTESTS_PYTHON = 3
LONGEST_MARKS = 50

_MARKS = re.compile(r"\\boxed|\\fbox|</?answer>|[Tt]he (?:final )?answer is|[\s#${}.,:]|\\[()\[\]]")


def worked_solution(value: Any, answers: tuple[str, ...]) -> str | None:
    """A column may hold one solution, a list of them, or lists of solutions and their languages."""
    if isinstance(value, str) and value.startswith(('["', "['", "[\n")):
        with suppress(RowProblem):
            value = structured(value)
    if isinstance(value, Mapping):
        languages, programs = value.get("language"), value.get("solution")
        if isinstance(languages, list) and isinstance(programs, list):
            value = [text for code, text in zip(languages, programs, strict=False) if code == CODE_CONTESTS_PYTHON]
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, str) or not value.strip() or not _shows_working(value, answers):
        return None
    return value.replace("\r\n", "\n").strip("\n")


def _shows_working(text: str, answers: tuple[str, ...]) -> bool:
    """Whether a solution is more than the answer again, in a box or after a marker."""
    if not answers or len(text) > len(answers[0]) + LONGEST_MARKS:
        return True
    return _MARKS.sub("", text) != _MARKS.sub("", answers[0])
