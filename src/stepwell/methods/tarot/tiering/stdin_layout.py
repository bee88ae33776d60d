"""Standard input as a list of values, so that it can be varied as a function's arguments are."""

import re
from collections.abc import Sequence
from typing import Any

_INTEGER = re.compile(r"0|-?[1-9]\d{0,18}")
_DECIMAL = re.compile(r"-?\d{1,9}\.\d{1,6}")

Layout = tuple[int | str, ...]
"""For each part of the input: how many single values its line has, "list" for a counted line, or "rows"."""


def _value(token: str) -> Any:
    return int(token) if _INTEGER.fullmatch(token) else float(token) if _DECIMAL.fullmatch(token) else token


def parse_input(text: str) -> tuple[Layout, list[Any]]:
    """A line or a block of lines is a list if an earlier number gives its length."""
    lines = [[_value(token) for token in line.split()] for line in text.strip().splitlines()]
    layout: list[int | str] = []
    values: list[Any] = []
    while lines:
        counts = [value for value in values if isinstance(value, int) and value > 0]
        block = next((n for n in counts if 1 < n <= len(lines) and len({len(line) for line in lines[:n]}) == 1), 0)
        if len(lines[0]) in counts and block != len(lines) and (len(lines[0]) > 1 or len(lines) == 1):
            layout.append("list")
            values.append(lines.pop(0))
        elif block:
            layout.append("rows")
            values.append([tuple(line) for line in lines[:block]])
            del lines[:block]
        else:
            layout.append(len(lines[0]))
            values += lines.pop(0)
    return tuple(layout), values


def render_input(layout: Layout, values: Sequence[Any]) -> str:
    remaining, lines = list(values), []
    for part in layout:
        if isinstance(part, int):
            lines.append(remaining[:part])
            del remaining[:part]
        else:
            lines += remaining.pop(0) if part == "rows" else [remaining.pop(0)]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)
