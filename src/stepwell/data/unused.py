"""Whether the columns that nothing was read from may hold a part of the task."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.data.columns import is_blank

_METADATA = re.compile(
    r"(?:id|uid|uuid|guid|qid|idx|index|no|nr|row|line|hash|url|link|file|filename|path|page|source|src|origin|dataset"
    r"|split|subset|version|license|language|lang|locale|topic|subtopic|subject|category|categorie|subcategory|domain"
    r"|field|area|chapter|section|unit|lesson|course|exam|contest|competition|tag|keyword|type|kind|format|task|ability"
    r"|skill|level|difficulty|grade|tier|point|mark|weight|length|token|seed|title|description|note|comment|remark|hint"
    r"|author|annotator|reviewer|owner|user|by|status|date|year|time|timestamp|created|updated|at|meta|metadata|info"
    r"|system|instruction|prompt|question|problem|schema|tool|model|unnamed)s?"
)
_ANSWER = re.compile(r"(?:answer|ans|result|solution|label|target|truth|gold|expected|correct|output|response|reply)s?")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[^\W\d_a-z]+")


def is_metadata(name: object) -> bool:
    """The last word decides: `answer_type` is a type, and `source_answer` is an answer."""
    words = _words(name)
    if words[-1:] in (["number"], ["num"], ["name"]):
        words.pop()
    return bool(words and _METADATA.fullmatch(words[-1])) or str(name).strip() == "#"


def filled(rows: Sequence[Mapping[Any, Any]], column: Any) -> list[Any]:
    return [row[column] for row in rows if not is_blank(row.get(column))]


def may_hold_answers(name: object, values: Sequence[Any]) -> bool:
    """Any column may, whatever its language, unless its name or its values show that it is something else."""
    if not values:
        return False
    if is_metadata(name):
        inner = values[0] if _words(name)[-1:] in (["meta"], ["metadata"], ["info"]) else None
        return isinstance(inner, Mapping) and any(_names_answer(key) and not is_blank(inner[key]) for key in inner)
    texts = [str(value).strip() for value in values]
    is_constant = len(set(texts)) == 1
    counts_rows = any(texts == [str(first + step) for step in range(len(texts))] for first in (0, 1))
    return _names_answer(name) or len(texts) < 3 or not (is_constant or counts_rows)


def _names_answer(name: object) -> bool:
    return any(map(_ANSWER.fullmatch, _words(name))) and not is_metadata(name)


def _words(name: object) -> list[str]:
    return [word.lower() for word in _WORDS.findall(str(name))]
