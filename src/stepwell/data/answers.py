"""Reference answers from the forms in which data sets store them."""

import json
import math
import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

from stepwell.data.columns import is_blank, structured
from stepwell.data.report import RowProblem
from stepwell.grading.latex import last_box
from stepwell.kinds.judged import is_prose

LONGEST_BARE_SOLUTION = 80
MOST_BOXES = 20
ALTERNATIVES_COLUMNS = ("ground_truth", "answers", "golden_answers", "possible_answers")
LIST_COLUMNS = (*ALTERNATIVES_COLUMNS, "final_answer", "solution")
"""Where a flat list is never a JSON answer."""

_WHOLE = re.compile(r"(-?\d+)\.0+")
_HASHES = re.compile(r"####[ \t]*(\S.*)\Z")
_STATED = re.compile(r"answer is:?[ \t]+(\S[^\n]{0,79}?)\.?(?:[ \t]+I hope it is correct\.)?\Z", re.IGNORECASE)
_TAGGED = re.compile(r"<answer>\s*((?:(?!<answer>).)+?)\s*</answer>\Z", re.DOTALL)
_BETWEEN_BOXES = re.compile(r"[\s$]*(?:,|,?[\s$]*(?:and|or|\\text\{ *(?:and|or) *\}))[\s$]*(?:\w(?:_\w)? ?= ?)?")
_FENCED = re.compile(r"\s*```(?:json)?\s*(.*?)```\s*", re.DOTALL)
_QUERY = re.compile(
    r"\s*(?:```(?:sql\w*)?\s*)?(\(?(?:SELECT\s|WITH\s+(?:RECURSIVE\s+)?\S+(?:\s*\([^()]*\))?\s+AS\s*\().*?)(?:```\s*)?",
    re.DOTALL | re.IGNORECASE,
)
_SENTENCE = re.compile(
    r"Select [\w ,'-]*[.?]?|[Ss]elect (?:(?:the|an|your|one|all) .*|(?!.*(?i:\bfrom\b))[\w ,]*\.?)", re.DOTALL
)
_NUMBER = re.compile(r"[-+$]?\d[\d.,/]*%?")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|#+)")


def scalar_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, float) and math.isinf(value):
        return "\\infty" if value > 0 else "-\\infty"
    if not isinstance(value, str | int | float | Decimal):
        if isinstance(value, date | time):
            return str(value).removesuffix(" 00:00:00") if isinstance(value, date) else str(value).removesuffix(":00")
        raise RowProblem(f"a value of type {type(value).__name__} stands where text or a number is needed")
    text = str(value).strip()
    return whole[1] if text.endswith("0") and (whole := _WHOLE.fullmatch(text)) else text


def wrapped_answers(column: str, value: Any) -> tuple[str, ...] | None:
    """The answers in an object that only wraps them, as in SQuAD, TriviaQA and Search-R1."""
    texts: Any
    if not value or column not in ("answer", *ALTERNATIVES_COLUMNS):
        return None
    if isinstance(value, list) and all(isinstance(span, Mapping) and "answer_start" in span for span in value):
        texts = [span.get("text") for span in value]
    elif not isinstance(value, Mapping):
        return None
    elif "answer_start" in value:
        texts = value.get("text")
    elif "normalized_aliases" in value and isinstance(value.get("aliases"), list):
        texts = [value.get("value"), *value["aliases"]]
    else:
        texts = value.get("target") if len(value) == 1 and column == "ground_truth" else None
    is_texts = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
    return tuple(dict.fromkeys(filter(None, map(str.strip, texts)))) if is_texts else None


def reference_answers(column: str, value: Any, *, is_worked: bool) -> tuple[str, ...]:
    """Every accepted answer. A list holds alternatives in some columns, and the parts of one answer in the rest."""
    parsed = structured(value)
    # As text, "[1, 2]" is an interval. Only a list of strings can have been a list.
    if isinstance(parsed, list) and parsed and all(isinstance(item, str) for item in parsed):
        value = parsed
    items = value if isinstance(value, list | tuple) else [value]
    texts = [text for item in items if not is_blank(item) and (text := _final_answer(scalar_text(item)))]
    if is_worked:
        # Text with no marked answer is the answer only if it is short.
        unmarked = {item.strip() for item in items if isinstance(item, str) and _is_working(item.strip(), column)}
        texts = [text for text in texts if text not in unmarked]
    return tuple(texts) if column in ALTERNATIVES_COLUMNS or len(texts) < 2 else (", ".join(texts),)


def _is_working(text: str, column: str) -> bool:
    return len(text) > LONGEST_BARE_SOLUTION or (is_prose(text) if column == "solution" else "\n" in text)


def is_error_value(text: str) -> bool:
    return bool(_SPREADSHEET_ERROR.fullmatch(text))


def _final_answer(text: str) -> str:
    if is_error_value(text):
        raise RowProblem("the answer is a spreadsheet's error value")
    if "####" in text and (marked := _HASHES.search(text, text.rfind("####"))):
        return scalar_text(marked[1])
    if "box" in text and (boxes := _closing_boxes(text)):
        return ", ".join(boxes)
    if text.endswith("</answer>") and (tagged := _TAGGED.search(text)):
        return tagged[1]
    if "nswer is" in text and (stated := _STATED.search(text[-200:])) and not is_prose(stated[1]):
        return scalar_text(stated[1])
    return text


def has_marked_answer(text: str) -> bool:
    return "####" in text or "\\boxed" in text or "\\fbox" in text or "</answer>" in text or "nswer is" in text


def states_answer(reply: str) -> bool:
    """Whether a reply in a conversation with tools has an answer to grade, and is more than talk."""
    return has_marked_answer(reply) or bool(_NUMBER.fullmatch(reply.strip()))


def sql_query(value: Any) -> str | None:
    query = _QUERY.fullmatch(value) if isinstance(value, str) else None
    return query[1].strip() if query and not _SENTENCE.fullmatch(query[1].strip()) else None


def _closing_boxes(text: str) -> list[str]:
    """The last box, and those listed right before it, as in "the roots are [4] and [-7]"."""
    contents: list[str] = []
    box = last_box(text)
    while box and box.content:
        contents.insert(0, box.content)
        earlier = last_box(text, box.start) if len(contents) < MOST_BOXES else None
        box = earlier if earlier and _BETWEEN_BOXES.fullmatch(text[earlier.end : box.start][:60]) else None
    return list(dict.fromkeys(contents))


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
