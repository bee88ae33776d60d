"""Answers with digits that are not arithmetic: times, dates, codes, and quantities in several units."""

import re
from contextlib import suppress
from datetime import date, datetime
from fractions import Fraction
from math import gcd

from stepwell.grading.numbers import NUMBER, parse_number

_MERIDIEM = r"(?i:[ap]\.?m\b\.?)"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = (
    r"\d{4}[-/.年]\d{1,2}[-/.月]\d{1,2}日?|\d{1,2}(?:/\d{1,2}/(?:\d\d){1,2}|[-.]\d{1,2}[-.]\d{4})(?!\d)"
    rf"|{_MONTH} {_DAY},? \d{{4}}|{_DAY} (?:of )?{_MONTH},? \d{{4}}"
)
_LARGER = r"(?:year|month|week|day|hour|hr|minute|min|foot|feet|ft|pound|lb|dollar)s?"
_SMALLER = r"(?:month|week|day|hour|hr|minute|min|second|sec|inch|inche|ounce|oz|cent)s?"
LITERAL = (
    r"(?=[A-Z]|\d+(?:[-/.:年]\d|[a-z]| [:A-Za-z]))"  # Most numbers are ruled out at once.
    rf"(?:{_DATE}|\d{{1,3}}(?:(?::| : )\d\d?(?!\d)){{1,4}}(?:\.\d{{1,9}})?(?: ?{_MERIDIEM})?"
    rf"|\d{{1,9}} {_LARGER}(?:,? (?:and )?\d{{1,9}} {_SMALLER}\b){{1,4}})"
)
"""One of them in running text, where no number inside it is an answer by itself."""

_CLOCK = re.compile(rf"(\d{{1,2}})(?::([0-5]\d)(?::([0-5]\d(?:\.\d{{1,9}})?))?)? ?({_MERIDIEM})?")
_RATIO = re.compile(r"[1-9]\d{0,50}(?::[1-9]\d{0,50})+")
_IS_DATE = re.compile(_DATE)
_DATE_ORDERS = ("%Y %m %d", "%m %d %Y", "%d %m %Y", "%b %d %Y", "%d %b %Y")
_CODE = re.compile(
    r"\+?\(?\d+\)?(?: \d+)*(?:-\d+)+|\d\d/\d\d|\d{2,}[A-Z]{2,}|v?\d+(?:\.\d+){2,}|[\w.+-]+@[\w.-]+|https?://\S+"
    r"|(?!.*(?:sqrt|sin|cos|tan|log|ln|pi|exp)\d)(?=.*(?:[A-Za-z]\d|[A-Z]{2}[-_]\d))#?[A-Za-z\d]+(?:[-_][A-Za-z\d]+)*"
)
_PARTS = re.compile(r"\s*(?:,\s|;|\\times|\b(?:x|by|and)\b)\s*(?:and )?|(?<=[a-z])\s(?=\d)")
_SEVERAL = re.compile(rf"{NUMBER} ?(?!and\b|or\b|to\b|by\b)(?:[a-z]{{2}}|[hm] (?=\d)).*(?<![\^{{])\d")


def compare_literals(reference: str, answer: str) -> bool | None:
    """For plain text. None if neither is such an answer."""
    for compare in (_same_date, _same_time, _same_code, _same_quantities):
        if (same := compare(reference, answer)) is not None:
            return same
    return None


def is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text)) and not parse_number(text)


def _same_code(reference: str, answer: str) -> bool | None:
    if not (is_code(reference) or is_code(answer)):
        return None
    wanted, given = (re.findall(r"^-|[^\s()-]+", re.sub("[_{}]", "", text.casefold())) for text in (reference, answer))
    return wanted == given


def _same_date(reference: str, answer: str) -> bool | None:
    dated = [_IS_DATE.fullmatch(text) for text in (reference, answer)]
    if not all(dated):
        return False if any(dated) else None
    wanted, given = _date_parts(reference), _date_parts(answer)
    # 02/04/2019 may be either of two days, so it matches only its own order.
    return wanted == given or (len(days := _days(wanted)) == 1 and days == _days(given))


def _date_parts(text: str) -> str:
    return " ".join(re.findall(r"[1-9]\d*|[A-Z][a-z]{2}", text))


def _days(parts: str) -> set[date]:
    days = set()
    for order in _DATE_ORDERS:
        with suppress(ValueError):
            days.add(datetime.strptime(parts, order).date())
    return days


def _same_time(reference: str, answer: str) -> bool | None:
    if ":" not in reference + answer:
        return None
    reference, answer = (re.sub(" ?: ?", ":", text) for text in (reference, answer))
    wanted, given = _CLOCK.fullmatch(reference), _CLOCK.fullmatch(answer)
    if wanted and given:
        first, second = _seconds(wanted), _seconds(given)
        # Like a unit, a.m. or p.m. may be left out.
        return first == second or (
            bool(wanted[4]) != bool(given[4]) and _seconds(wanted, False) == _seconds(given, False)
        )
    if not _RATIO.fullmatch(reference):
        return False if wanted and wanted[2] else None
    terms = list(map(int, reference.split(":")))
    if wanted and gcd(*terms) > 1:
        return False  # A reference that was a ratio would be in lowest terms.
    if not _RATIO.fullmatch(answer):
        return None
    others = list(map(int, answer.split(":")))
    return [term * others[0] for term in terms] == [other * terms[0] for other in others]


def _seconds(clock: re.Match[str], read_meridiem: bool = True) -> Fraction:
    hours = int(clock[1])
    if clock[4] and read_meridiem:
        hours = hours % 12 + 12 * (clock[4][0] in "pP")
    return 3600 * hours + 60 * int(clock[2] or 0) + Fraction(clock[3] or 0)


def _same_quantities(reference: str, answer: str) -> bool | None:
    """math-verify drops all that follows the first unit."""
    if not (_SEVERAL.match(reference) or _SEVERAL.match(answer)):
        return None
    wanted, given = ([part for part in _PARTS.split(text.casefold()) if part] for text in (reference, answer))
    if len(wanted) != len(given):
        return False
    if all((number := parse_number(part)) and number.words and not number.unit for part in wanted):
        return sorted(wanted) == sorted(given) or all(map(_same_quantity, wanted, given))  # Counts have no order.
    return all(map(_same_quantity, wanted, given))


def _same_quantity(reference: str, answer: str) -> bool:
    wanted, given = parse_number(reference), parse_number(answer)
    if wanted and given:
        return wanted.equals(given) and wanted.counts_the_same(given)
    return reference.replace(" ", "") == answer.replace(" ", "") or bool(_same_time(reference, answer))
