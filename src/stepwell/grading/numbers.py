"""Plain numbers, in the many ways that people and models write them, as exact fractions."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from stepwell.grading import languages
from stepwell.grading.languages import UNSPACED, ascii_signs

_MIXED = r"\d{1,9} \d{1,9}/\d{1,9}"
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,200})"
NUMBER = rf"[-−]?(?:{_MIXED}|{_DIGITS}(?:\.\d{{1,200}})?(?:[eE][-+]?\d{{1,3}}|/\d{{1,50}})?|\.\d{{1,200}})%?"
"""A number in running text."""

MAX_CHARACTERS = 400
FLOAT_DIGITS = 15
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALES |= languages.SCALES
UNIT_SPELLINGS = (
    *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre", "km kilometer kilometre"),
    *("in inch inche", "ft foot feet", "yd yard", "mi mile", "mg milligram", "g gram", "kg kilogram"),
    *("lb pound", "oz ounce", "ml milliliter millilitre", "l liter litre", "s sec second", "min minute"),
    *("h hr hour", "day", "week", "month", "year", "dollar", "cent", "degree", "rad radian", "am a.m.", "pm p.m."),
    *("ohm", "kohm kiloohm kilohm", "µm micrometer micrometre micron"),
)
UNITS = {spelling: spellings.split()[0] for spellings in UNIT_SPELLINGS for spelling in spellings.split()}

# Words that change a number, or take it back, where a unit would leave it alone.
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|no|maybe|perhaps|possibly|wrong|incorrect|pi|sqrt|root|squared|cubed|factorial|plus|minus|over|"
    r"to|than|sin|cos|tan|log|ln|half|halves|thirds?|fourths?|fifths?|tenths?|hundredths?|xy|ab|"
    r"(?:hundred|thousand|million|billion|trillion)s?)\b"
    rf"|{languages.OR}|{languages.DENIAL}|{languages.DENIAL_AFTER}|{languages.NOT_A_UNIT}"
)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|bm)\s*\{([^{}]*)\}")
_SPACE = re.compile(r"\\[,;: ]|\\q?quad|[~\u00a0\u202f\u2009]")
_NOISE = re.compile(r"\\(?:left|right|displaystyle)(?![a-z])|\\!|\\?\$|\\[()\[\]]|[€£¥₹₽₩]")
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "½": " 1/2", "¼": " 1/4", "¾": " 3/4"})
_COMMA = re.compile(r"\{,\}|,\\!\s*|,\\,\s*(?=\d{3}(?!\d))")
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
_UNIT_LETTER = r"[^\W\d_²³α-ω]"
_UNIT_WORDS = re.compile(
    rf"(?:\s+{_UNIT_LETTER}(?:{_UNIT_LETTER}|[\u0900-\u0e7f./'-](?<!\w))*" r"(?:\s*\^\s*\{?[23]\}?|[²³])?)+"
)
_OHM = re.compile(r"\s*([kM]?)\s*(?:\\Omega|[ΩΩ])$")
_MICRO = re.compile(r"\s*(?:\\mu\s*|[µμ])([mgsACFHLV])$")
_GLOSS = re.compile(r"(?<=\d)\s+\(([^\W\d_][^\d()\\]+)\)$")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar|dot)\s*(?:\{(\d+)\}|(\d))")
_ABBREVIATION = re.compile(r"[a-z]{1,2}|[^aeiou]{3,4}(?<!y)|usd|eur|.*[./].*", re.ASCII)
_SCRIPT_CHANGE = re.compile(rf"(?<=\d)([{''.join(languages.SCALES)}]?)(?=[{UNSPACED}]|$)")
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
    words: tuple[str, ...] = ()
    """What is counted or measured."""

    def counts_the_same(self, other: "Number") -> bool:
        """False for "1 star" and "1 moon". An abbreviation may stand for anything."""
        if not (self.words and other.words) or (self.unit and self.unit == other.unit):
            return True
        stems = [{word[:3] for word in side.words} for side in (self, other)]
        abbreviated = any(_ABBREVIATION.fullmatch(side.words[0]) for side in (self, other))
        return abbreviated or bool(stems[0] & stems[1])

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
    text = _WRAPPER.sub(r" \1", _COMMA.sub(",", ascii_signs(latex).translate(_SYMBOLS)))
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
    if gloss := _GLOSS.search(text):  # As in "14 (trees)", where any other noun would do as well.
        number = parse_number(f"{text[: gloss.start()]} {gloss[1]}")
        return number and replace(number, words=())
    if "\\" in text or not text.isascii():
        text = _MICRO.sub(r" µ\1", _OHM.sub(r" \1ohm", _REPEATING.sub(_as_fraction, text)))
        text = _SCRIPT_CHANGE.sub(r" \1 ", text)
    text = _FRACTION.sub(lambda part: f" {part[1] or part[2]}/{part[3] or part[4]}", text).strip()
    match = _VALUE.fullmatch(text)
    if match is None or (value := _magnitude(match)) is None:
        return None
    digits = (match["decimal"] or "").replace(".", "").strip("0")
    is_float = value.denominator != 1 and FLOAT_DIGITS <= len(digits) <= 17
    return _with_suffix(-value if match["sign"] == "-" else value, match["rest"], is_float)


def _as_fraction(repeating: re.Match[str]) -> str:
    period = repeating[3] or repeating[4]
    start = int(repeating[1] + repeating[2] or 0) + Fraction(int(period), 10 ** len(period) - 1)
    return str(start / 10 ** len(repeating[2]))


def _magnitude(match: re.Match[str]) -> Fraction | None:
    if match["decimal"]:
        exponent = int(match["e"] or match["braced"] or match["bare"] or 0)
        return Fraction(re.sub("[, ]", "", match["decimal"])) * Fraction(10) ** exponent
    top, bottom = Fraction(match["top"]), Fraction(match["bottom"])
    if re.match(r"0\d", match["top"]) or re.match(r"0\d", match["bottom"]):
        return None  # 03/04 is a date.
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
    if len(first) == 1 and first.isascii() and unit is None:
        return None  # A variable.
    power = re.search("[23]", rest.replace("²", "2").replace("³", "3"))
    return Number(value, percent is not None, unit, power[0] if power else None, is_float, tuple(words))
