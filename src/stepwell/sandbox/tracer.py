"""Runs a reference solution, and reports what it returned and which of its branches it took."""

import math
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

from stepwell.sandbox.candidate import load_names, run_script
from stepwell.sandbox.wire import send

MAX_RESULT_CHARACTERS = 20_000
MAX_RESULT_ITEMS = 5_000


class TooLong(BaseException):
    """Not an Exception, so that the solution's own handlers let it through."""


class Tracer:
    """Counting lines, not seconds, makes "too slow" the same on every machine."""

    def __init__(self, max_lines: int) -> None:
        self.lines, self.max_lines = 0, max_lines
        self.branches: set[tuple[int, int]] = set()

    def run(self, action: Callable[[], Any]) -> dict[str, Any]:
        random.seed(os.urandom(16))  # The sandbox's fixed seed would hide a solution that draws at random.
        sys.settrace(self._enter)
        try:
            outcome = {"value": action()}
        except BaseException as error:
            outcome = {"problem": f"raised {type(error).__name__}"}
        finally:
            sys.settrace(None)
        if self.lines > self.max_lines:
            outcome = {"problem": "was too slow"}
        return outcome | {"branches": sorted(self.branches)}

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        previous = 0

        def line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            current = 0 if event == "return" else frame.f_lineno
            self.branches.add((previous, current))
            previous = current
            self.lines += 1
            if self.lines > self.max_lines:
                raise TooLong
            return line

        return line if frame.f_code.co_filename == "solution.py" else None


def _literal(value: Any, room: list[int]) -> str:
    """Source for the value, the same whatever order its sets and dictionaries are in."""
    room[0] -= 1
    if room[0] < 0 or (isinstance(value, int) and value.bit_length() > MAX_RESULT_CHARACTERS):
        raise OverflowError
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{_literal(k, room)}: {_literal(v, room)}" for k, v in value.items())) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(_literal(item, room) for item in value)) + "}" if value else "set()"
    if isinstance(value, list | tuple):
        items = ", ".join(_literal(item, room) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if type(value) not in (type(None), bool, int, float, complex, str, bytes):
        raise TypeError
    if isinstance(value, float | complex) and not math.isfinite(abs(value)):
        raise TypeError
    return repr(value)


def _call(job: dict[str, Any], expression: str) -> dict[str, Any]:
    # Loading afresh keeps one call's leftovers, such as a cache, from the next.
    outcome = Tracer(job["max_lines"]).run(partial(eval, expression, load_names(job)))
    if "value" in outcome:
        try:
            outcome["value"] = _literal(outcome["value"], [MAX_RESULT_ITEMS])
            if len(outcome["value"]) > MAX_RESULT_CHARACTERS:
                raise OverflowError
        except (OverflowError, RecursionError):
            return {"problem": "returned too much"}
        except TypeError:
            return {"problem": "returned something that can't be written down"}
    return outcome


def trace(job: dict[str, Any], trainer: Connection) -> int:
    """Reports on each of the job's calls, or on one run as a script."""
    for expression in job["calls"]:
        send(trainer, _call(job, expression))
    if not job["calls"]:
        send(trainer, Tracer(job["max_lines"]).run(partial(run_script, job)))
    return 0
