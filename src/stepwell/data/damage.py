"""What typing, spreadsheets and exports do to questions and answers."""

import re
from typing import Any

from stepwell.data.answers import scalar_text
from stepwell.data.columns import CLASS_COLUMNS, short_name
from stepwell.data.limits import row_error
from stepwell.data.report import Report, RowProblem
from stepwell.data.settings import DataSettings

MISSING = ("NA", "NaN", "nan", "\\N")
SEMICOLONS = "CSV with semicolons"

_SURROGATE = re.compile("[\ud800-\udfff]")
# What is left of \boxed, \frac, \times, \right and their like, when the first two characters were read as an escape.
_LOST_BACKSLASH = re.compile(
    r"(?:\x08[a-z]+|\f(?:rac|orall|box|lat)|\r(?:ight(?:arrow)?|angle|floor|ceil|ho)|\n(?:abla|otin|eq(?= ?[-\d\\]))"
    r"|\t(?:imes(?! *[=.\[,+])|heta(?! *=)|frac|ilde|riangle(?! *[=.\[(])|ext(?:bf|it|rm)?(?=\{)|an(?=[ (\\^])))"
    r"(?![a-zA-Z_])"
)
_PLAIN_COMMA_NUMBER = r"[-+]?(?:\d+|\d{1,3}(?:[. \u00a0\u202f]\d{3})+)"
_WITH_COMMA = re.compile(rf"{_PLAIN_COMMA_NUMBER},\d+(?:[eE][-+]?\d+)?(?:\s?%)?")
_POINT_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
_COMMA_GROUP = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_ACCOUNTING = re.compile(r"\(\$?\d+(?:\.\d+)?\)|[\d.,]+-")
_MONTH = "(?:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_DAY_AND_MONTH = re.compile(rf"\d\d?(?:-|\. ?){_MONTH}|{_MONTH}-\d\d?", re.IGNORECASE)
_DATE = re.compile(r"\d\d?([/.-])\d\d?\1\d{4}|\d{4}-\d\d-\d\d")


def refuse_broken_text(*texts: Any) -> None:
    for text in texts:
        if not isinstance(text, str) or text.isprintable():
            continue
        if not text.isascii() and _SURROGATE.search(text):
            raise RowProblem("its text holds half of a Unicode character")
        if _LOST_BACKSLASH.search(text):
            raise RowProblem(
                "a LaTeX command such as \\frac was read as an escape, and became a control character; "
                "double each backslash, as in \\\\frac"
            )


def is_missing(column: str, value: Any) -> bool:
    """Among classes, "N/A" is usually one of them."""
    return value in MISSING or (value in ("N/A", "n/a") and short_name(column) not in CLASS_COLUMNS)


def check_cell(answer: str, settings: DataSettings, report: Report, place: str) -> None:
    """Refuses a table's answer that may not be what its writer meant."""
    if _ACCOUNTING.fullmatch(answer):
        raise RowProblem("an answer like (3) or 3- may be a spreadsheet's negative number; write -3 or 3")
    if settings.kind in (None, "math") and _DAY_AND_MONTH.fullmatch(answer):
        raise RowProblem("an answer like 2-Jan is a date, which a spreadsheet may have made of a fraction like 1/2")
    if settings.decimal is None and _has_doubtful_mark(answer, report):
        message = f"{answer!r} depends on the decimal mark. Name it with --decimal comma, or --decimal point."
        raise row_error(report.source, place, message)


def _has_doubtful_mark(answer: str, report: Report) -> bool:
    """Semicolons come from places that write 1.250,5. Elsewhere, 1,250 and 1.250 mean what they do in English."""
    if report.format == SEMICOLONS:
        return bool(_WITH_COMMA.fullmatch(answer) or _POINT_GROUPS.fullmatch(answer))
    return bool(_WITH_COMMA.fullmatch(answer)) and not _COMMA_GROUP.fullmatch(answer)


def with_decimal_point(answer: str) -> str:
    if not (_WITH_COMMA.fullmatch(answer) or _POINT_GROUPS.fullmatch(answer)):
        return answer
    return scalar_text(re.sub(r"[.\s]", "", answer).replace(",", "."))


def is_date(answer: str) -> bool:
    return bool(_DATE.fullmatch(answer))
