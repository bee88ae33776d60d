"""Plain numbers, in the many ways that people and models write them, as exact fractions."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

_MIXED = r"\d{1,9} \d{1,9}/\d{1,9}"
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,200})"
NUMBER = rf"[-−]?(?:{_MIXED}|{_DIGITS}(?:\.\d{{1,200}})?(?:[eE][-+]?\d{{1,3}}|/\d{{1,50}})?|\.\d{{1,200}})%?"
"""A number in running text."""

MAX_CHARACTERS = 400
FLOAT_DIGITS = 15
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
UNIT_SPELLINGS = (
    *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre", "km kilometer kilometre"),
    *("in inch inche", "ft foot feet", "yd yard", "mi mile", "mg milligram", "g gram", "kg kilogram"),
    *("lb pound", "oz ounce", "ml milliliter millilitre", "l liter litre", "s sec second", "min minute"),
    *("h hr hour", "day", "week", "month", "year", "dollar", "cent", "degree", "rad radian", "am a.m.", "pm p.m."),
)
UNITS = {spelling: spellings.split()[0] for spellings in UNIT_SPELLINGS for spelling in spellings.split()}

# Words that change a number, or take it back, where a unit would leave it alone.
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|no|maybe|perhaps|possibly|wrong|incorrect|pi|sqrt|root|squared|cubed|factorial|plus|minus|over|"
    r"to|than|sin|cos|tan|log|ln|half|halves|thirds?|fourths?|fifths?|tenths?|hundredths?|xy|ab|"
    r"(?:hundred|thousand|million|billion|trillion)s?)\b"
)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|bm)\s*\{([^{}]*)\}")
_SPACE = re.compile(r"\\[,;: ]|\\q?quad|[~\u00a0\u202f\u2009]")
_NOISE = re.compile(r"\\(?:left|right|displaystyle)(?![a-z])|\\!|\\?\$|\\[()\[\]]|[€£¥]")
_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "％": "%", "½": " 1/2", "¼": " 1/4", "¾": " 3/4"}
)
_SYMBOLS |= {ord("０") + digit: str(digit) for digit in range(10)}
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+|\d{1,3}(?: \d{3})+(?![/\d])|\d+)(?:\.\d*)?|\.\d+"
_ARGUMENT = r"\{\s*(-?\d+(?:\.\d+)?)\s*\}|(\d)"
_FRACTION = re.compile(rf"\\[dtc]?frac\s*(?:{_ARGUMENT})\s*(?:{_ARGUMENT})")
_VALUE = re.compile(
    rf"(?P<sign>[-+]?)\s*(?:(?:(?P<whole>\d+)\s+)?(?P<top>-?\d+(?:\.\d+)?)\s*/\s*(?P<bottom>-?\d+(?:\.\d+)?)"
    rf"|(?P<decimal>{_DECIMAL})(?:[eE](?P<e>[-+]?\d{{1,3}})|\s*(?:\\times|\\cdot|\*|x)\s*10\^(?:\{{\s*(?P<braced>[-+]?\d{{1,3}})\s*\}}|(?P<bare>-?\d{{1,3}})))?)"
    r"(?P<rest>.*)",
    re.DOTALL | re.ASCII,
)
_DEGREES = re.compile(r"\s*(?:\^\s*\{?\s*\\circ\s*\}?|°|\\degree)(?:\s*[CF]\b)?")
_UNIT_WORDS = re.compile(r"(?:\s+[a-z][a-z./'-]*(?:\s*\^\s*\{?[23]\}?|[²³])?)+")
_ASSIGNMENT = re.compile(r"\s*[a-zA-Z](?:_\{?\w\}?)?\s*=")


@dataclass(frozen=True)
class Number:
    value: Fraction
    percent: bool = False
    unit: str | None = None
    power: str | None = None
    """The unit's exponent, if one is written."""
    is_float: bool = False
    """Written with so many digits that it must be a rounded binary float."""

    def equals(self, other: "Number") -> bool:
        if any(
            ours and theirs and ours != theirs for ours, theirs in ((self.unit, other.unit), (self.power, other.power))
        ):
            return False
        if self.value == other.value:
            return True
        if self.percent != other.percent:
            return self.value / (100 if self.percent else 1) == other.value / (100 if other.percent else 1)
        return (self.is_float or other.is_float) and abs(self.value - other.value) * 10**14 <= abs(self.value)


def plain_text(latex: str) -> str:
    """Drops the LaTeX that affects only how something looks."""
    text = _WRAPPER.sub(r" \1", latex.translate(_SYMBOLS).replace("{,}", ","))
    return " ".join(_NOISE.sub("", _SPACE.sub(" ", text)).replace("\\%", "%").split())


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Number | None:
    if len(text) > MAX_CHARACTERS:
        return None
    if text.isascii() and text.isdigit():
        return Number(Fraction(int(text)))
    text = plain_text(text).removesuffix(".") if not text.endswith(".m.") else plain_text(text)
    if assignment := _ASSIGNMENT.match(text):
        text = text[assignment.end() :]
    text = _FRACTION.sub(lambda part: f" {part[1] or part[2]}/{part[3] or part[4]}", text).strip()
    match = _VALUE.fullmatch(text)
    if match is None or (value := _magnitude(match)) is None:
        return None
    digits = (match["decimal"] or "").replace(".", "").strip("0")
    is_float = value.denominator != 1 and FLOAT_DIGITS <= len(digits) <= 17
    return _with_suffix(-value if match["sign"] == "-" else value, match["rest"], is_float)


def _magnitude(match: re.Match[str]) -> Fraction | None:
    if match["decimal"]:
        exponent = int(match["e"] or match["braced"] or match["bare"] or 0)
        return Fraction(re.sub("[, ]", "", match["decimal"])) * Fraction(10) ** exponent
    top, bottom = Fraction(match["top"]), Fraction(match["bottom"])
    if bottom == 0 or (match["whole"] and not 0 < top < bottom):
        return None
    return int(match["whole"] or 0) + top / bottom


def _with_suffix(value: Fraction, rest: str, is_float: bool) -> Number | None:
    if percent := re.match(r"\s*(?:%|percent\b|per cent\b)", rest):
        rest = rest[percent.end() :]
    if degrees := _DEGREES.match(rest):
        rest = " degree" + rest[degrees.end() :]
    if rest[:1].isalpha() and (len(rest) == 1 or rest.lower() not in UNITS):
        return None  # Letters joined to a number are variables, unless they spell a unit.
    words = rest.lower().split()
    if words and words[0] in SCALES:
        value *= SCALES[words.pop(0)]
    rest = "".join(f" {word}" for word in words)
    if rest and (not _UNIT_WORDS.fullmatch(rest) or _NOT_A_UNIT.search(rest)):
        return None
    first = re.sub(r"[\^²³].*", "", words[0]) if words else ""
    unit = UNITS.get(first) or UNITS.get(first.removesuffix("s")) or UNITS.get(f"{first}.")
    if len(first) == 1 and unit is None:
        return None  # A variable.
    power = re.search("[23]", rest.replace("²", "2").replace("³", "3"))
    return Number(value, percent is not None, unit, power[0] if power else None, is_float)
