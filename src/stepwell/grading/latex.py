"""Boxes in LaTeX text, for reference solutions and completions alike."""

import re
from dataclasses import dataclass

_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BARE = re.compile(r"[^\s$]*")


@dataclass(frozen=True)
class Box:
    start: int
    end: int
    content: str | None
    """None if the box is never closed."""


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for brace in _BRACE.finditer(text, opening):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def last_box(text: str, before: int | None = None) -> Box | None:
    """The last box that opens before a position. Of nested boxes, that is the innermost."""
    openings = list(_OPENING.finditer(text, 0, len(text) if before is None else before))
    if not openings:
        return None
    start, inside = openings[-1].span()
    if not text.startswith("{", inside):
        bare = _BARE.match(text, inside)
        return Box(start, bare.end(), bare[0].rstrip(".,")) if bare else None
    end = closing_brace(text, inside)
    return Box(start, len(text), None) if end is None else Box(start, end + 1, text[inside + 1 : end].strip())
