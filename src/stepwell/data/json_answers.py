"""Reference answers that are JSON objects or arrays."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.data.columns import structured
from stepwell.data.report import RowProblem

_WORD = re.compile(r"[^\W\d_]\w|[^\x00-\x7f]")
_FENCED = re.compile(r"\s*```(?:json)?\s*(.*?)```\s*", re.DOTALL)


def decoded(value: Any) -> Any:
    """The object or array that an answer holds, nested or as text, or else None."""
    if isinstance(value, str) and "```" in value and (fenced := _FENCED.fullmatch(value)):
        value = fenced[1]
    value = structured(value)
    return value if isinstance(value, Mapping | list | tuple) else None


def json_text(value: Any) -> str:
    """Text that is JSON already stays as it was written."""
    if isinstance(value, str):
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            value = value.strip() if (inner := decoded(value)) is None else inner
        else:
            return value.strip()
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError) as error:
        raise RowProblem("the answer can't be written as JSON") from error


def is_record(value: Any) -> bool:
    """Whether a decoded answer can only be data. A flat list may be an interval, or the parts of one answer."""
    if isinstance(value, Mapping):
        return bool(value) and all(isinstance(key, str) for key in value)
    return any(isinstance(item, Mapping | list) for item in value)


def are_arrays(lists: Sequence[Any]) -> bool:
    """For a source whose answers are all flat lists: whether they hold more than formulas and pairs of numbers."""
    if all(len(items) == 1 for items in lists):
        return False
    return any(
        bool(_WORD.match(item)) if isinstance(item, str) else len(items) > 2 or isinstance(item, bool)
        for items in lists
        for item in items
    )
