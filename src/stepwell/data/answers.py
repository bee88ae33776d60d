"""Reference answers from the forms in which data sets store them."""

import math
import re
from decimal import Decimal
from typing import Any

from stepwell.data.columns import is_blank, normal_name, structured
from stepwell.data.latex import last_box
from stepwell.data.report import RowProblem

LONGEST_BARE_SOLUTION = 80
ALTERNATIVES_COLUMNS = ("ground_truth", "answers")
LIST_COLUMNS = (*ALTERNATIVES_COLUMNS, "final_answer", "solution")
"""Where a flat list is never a JSON answer."""

_WHOLE = re.compile(r"(-?\d+)\.0+")
_HASHES = re.compile(r"####[ \t]*(\S.*)\Z")
_WORD = re.compile(r"[^\W\d_]{3,}")
_PLAIN_COMMA_NUMBER = r"[-+]?(?:\d+|\d{1,3}(?:[. \u00a0\u202f]\d{3})+)"
_WITH_COMMA = re.compile(rf"{_PLAIN_COMMA_NUMBER},\d+(?:[eE][-+]?\d+)?(?:\s?%)?")
_WITH_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
_ACCOUNTING = re.compile(r"\(\$?\d+(?:\.\d+)?\)|[\d.,]+-")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|#+)")


def scalar_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, float) and math.isinf(value):
        return "\\infty" if value > 0 else "-\\infty"
    if not isinstance(value, str | int | float | Decimal):
        raise RowProblem(f"a value of type {type(value).__name__} stands where text or a number is needed")
    text = str(value).strip()
    return whole[1] if text.endswith("0") and (whole := _WHOLE.fullmatch(text)) else text


def reference_answers(column: str, value: Any) -> tuple[str, ...]:
    """Every accepted answer. A list holds alternatives in some columns, and the parts of one answer in the rest."""
    name = normal_name(column).rpartition(".")[2]
    parsed = structured(value)
    # As text, "[1, 2]" is an interval. Only a list of strings can have been a list.
    if isinstance(parsed, list) and parsed and all(isinstance(item, str) for item in parsed):
        value = parsed
    items = value if isinstance(value, list | tuple) else [value]
    texts = [text for item in items if not is_blank(item) and (text := _final_answer(scalar_text(item), name))]
    return tuple(texts) if name in ALTERNATIVES_COLUMNS or len(texts) < 2 else (", ".join(texts),)


def _final_answer(text: str, column: str) -> str | None:
    if text.startswith("#") and _SPREADSHEET_ERROR.fullmatch(text):
        raise RowProblem("the answer is a spreadsheet's error value")
    if "####" in text and (marked := _HASHES.search(text, text.rfind("####"))):
        return scalar_text(marked[1])
    if "box" in text and (box := last_box(text)) and box.content:
        return box.content
    return None if column == "solution" and (len(text) > LONGEST_BARE_SOLUTION or is_prose(text)) else text


def is_prose(answer: str) -> bool:
    """Whether an answer is a phrase, which rules can't compare."""
    return " " in answer and "\\" not in answer and not answer[0].isdigit() and len(_WORD.findall(answer)) >= 3


def may_be_accounting_negative(answer: str) -> bool:
    return bool(_ACCOUNTING.fullmatch(answer))


def may_have_decimal_comma(answer: str) -> bool:
    return bool(_WITH_COMMA.fullmatch(answer))


def with_decimal_point(answer: str) -> str:
    if not (_WITH_COMMA.fullmatch(answer) or _WITH_GROUPS.fullmatch(answer)):
        return answer
    return scalar_text(re.sub(r"[.\s]", "", answer).replace(",", "."))
