"""What a spreadsheet shows for a number or a time, given the cell's format."""

import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

from stepwell.data.answers import scalar_text

# Quoted or escaped text, a currency, padding or a colour, a condition, and then the codes.
_PIECE = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]|[_*].|\[(?![<>=]|[hms]+\])[^\]]*\]'
    r"|(?P<code>\[[^\]]*\]|General|AM/PM|y+|m+|d+|h+|s+(?:\.0+)?|(?:[#0?]+(?:\\? |\" \")+)?[#0?]+/(?:[1-9]\d*|[#0?]+)"
    r"|(?:[#0?][#0?,]*(?:\.[#0?]*)?|\.[#0?]+),*(?:E[-+]0+)?|[%;@])|(?P<bare>.)",
    re.IGNORECASE,
)
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
_SECONDS = {"h": 3600, "m": 60, "s": 1}

Pieces = list[tuple[str, str]]
"""Each is a code or a text, with the other one empty."""


class UnknownFormat(Exception):
    """What the cell shows can't be worked out."""


def _sections(style: str) -> list[Pieces]:
    """The formats for positive numbers, negative ones and zero."""
    sections: list[Pieces] = [[]]
    for piece in _PIECE.finditer(style):
        if piece["code"] == ";":
            sections.append([])
        elif piece.lastgroup:
            sections[-1].append((piece["code"].lower(), "") if piece["code"] else ("", piece[piece.lastgroup]))
    return sections


def shown_number(value: float, style: str) -> str | float:
    """A bare number stays a number, rounded as it is shown."""
    if style == "General":
        return value if isinstance(value, int) else float(f"{value:.15g}")
    sections = _sections(style.replace("_)_(", "_);_("))  # openpyxl's accounting format lacks its semicolons.
    pieces, sign = sections[0], "-" * (value < 0)
    position = 2 if value == 0 else int(value < 0)
    if position < len(sections) and not any(code for code, _ in sections[position]):
        word = "".join(text for _, text in sections[position]).strip()
        if any(map(str.isalnum, word)):
            return word
    numerals = [code for code, _ in pieces if code not in ("", "%")]
    if len(numerals) > 1 or any(code[0] not in "#0?.g@" for code in numerals):
        raise UnknownFormat
    is_percent = ("%", "") in pieces
    number = abs(Decimal(value if isinstance(value, int) else f"{value:.15g}")) * (100 if is_percent else 1)
    digits = _digits(number, numerals[0] if numerals else "general")
    if is_percent and "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    shown = "".join(digits if code in numerals else code or text for code, text in pieces).strip() or digits
    if not digits.strip("0."):
        sign = ""
    if shown != digits or "/" in digits or re.match(r"0\d", digits):
        return sign + shown
    bare = sign + digits.replace(",", "")
    return value if isinstance(value, int) and Decimal(bare) == value else float(bare)


def _digits(number: Decimal, code: str) -> str:
    if code in ("general", "@"):
        return f"{number:f}"
    if "/" in code:
        return _fraction(Fraction(number), code)
    mantissa, exponent, _ = code.partition("e")
    whole, _, decimals = mantissa.rstrip(",").partition(".")
    if exponent:
        return f"{Context(len(decimals) + 1, ROUND_HALF_UP).plus(number):f}"
    thousands = len(code) - len(code.rstrip(","))
    rounded = _EXACT.quantize(number.scaleb(-3 * thousands), Decimal(1).scaleb(-len(decimals)))
    width = whole.count("0") + len(decimals) + bool(decimals)
    return f"{rounded:,f}" if "," in whole else f"{rounded:f}".zfill(width)


def _fraction(number: Fraction, code: str) -> str:
    below = code.partition("/")[2]
    is_fixed = below[0] in "123456789"
    denominator = int(below) if is_fixed else number.limit_denominator(10 ** len(below) - 1).denominator
    numerator = int(number * denominator + Fraction(1, 2))
    whole, rest = divmod(numerator, denominator)
    if not rest:
        return str(whole)
    return f"{whole} {rest}/{denominator}" if whole and " " in code else f"{numerator}/{denominator}"


def shown_time(value: datetime | time | timedelta, style: str) -> str:
    """A whole date is written year first, since its order on the screen depends on the reader's country."""
    pieces = _sections(style)[0]
    codes = [code for code, _ in pieces if code]
    units = "".join(code.strip("[]")[0] for code in codes)
    if isinstance(value, datetime) and ({"y", "d"} <= set(units) or not set(units) & set("ymdhs")):
        return scalar_text(value if "h" in units else value.date())
    start = datetime(1899, 12, 31)
    if isinstance(value, timedelta) and value < timedelta():
        return "-" + shown_time(-value, style)
    moment = start + value if isinstance(value, timedelta) else value
    moment = datetime.combine(start, moment) if isinstance(moment, time) else moment
    if not any("." in code for code in codes):
        moment += timedelta(seconds=0.5)
    # An "m" is the minute after an hour or before a second, and otherwise the month.
    minutes = {found.start() for found in re.finditer("(?<=h)m|m(?=s)", units)}
    hour = (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour
    names = {"mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "yy": "%y", "yyyy": "%Y", "am/pm": "%p"}

    def written(position: int, code: str) -> str:
        unit, (letters, point, decimals) = units[position], code.strip("[]").partition(".")
        month_or_minute = moment.minute if position in minutes else moment.month
        numbers = {"d": moment.day, "h": hour, "m": month_or_minute, "s": moment.second}
        if code in names:
            return moment.strftime(names[code])
        if unit not in numbers or len(letters) > 2:
            raise UnknownFormat
        number = int((moment - start).total_seconds()) // _SECONDS[unit] if code[0] == "[" else numbers[unit]
        return str(number).zfill(len(letters)) + point + f"{moment:%f}"[: len(decimals)]

    parts = (written(position, code) for position, code in enumerate(codes))
    return "".join(next(parts) if code else text for code, text in pieces).strip()
