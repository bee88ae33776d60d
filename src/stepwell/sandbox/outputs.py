"""Whether a program printed what a test expects."""

import math
import re
from dataclasses import dataclass

DEFAULT_TOLERANCE = 1e-6
# A number printed with fewer decimals is exact or was rounded as the problem asks, as money is.
APPROXIMATE_DECIMALS = 6

_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.(\d*))?|\.(\d+))(?:[eE][-+]?\d+)?", re.ASCII)
_TOLERANCE = re.compile(
    r"(?:error|tolerance|precision|accura\w+|within)\b[^.]{0,120}?"
    r"(?:(?:\b1e|\b10[\s^{(*]*)[-−]\s*(\d\d?)\b|\b0\.(0+)1\b)",
    re.IGNORECASE,
)
_FIXED_DIGITS = re.compile(r"(?<!at least )\b\w+ (?:decimal (?:place|digit)|decimals|digits? after)", re.IGNORECASE)
_ANY_CASE = re.compile(
    r"(?:any|either|arbitrary|regardless of|ignor\w+)(?: the)? (?:letter[ -]?)?"
    r"(?:case|register|capitali[sz]ation)\b(?!,)"
    r"|case[ -]insensitive|not case[ -]sensitive|case (?:does not|doesn't) matter|case is ignored"
    r"|upper[ -]?(?:case)? or lower|lower[ -]?(?:case)? or upper",
    re.IGNORECASE,
)


def output_lines(output: str) -> list[str]:
    """Each line with its spacing evened out."""
    return [" ".join(line.split()) for line in output.strip().split("\n")]


def output_matches(printed: str, expected: str, question: str) -> bool:
    ours, theirs = output_lines(printed), output_lines(expected)
    if ours == theirs or len(ours) != len(theirs):
        return ours == theirs
    leeway = Leeway.granted_by(question)
    return all(
        line == wanted
        or (line.count(" ") == wanted.count(" ") and all(map(leeway.allows, line.split(" "), wanted.split(" "))))
        for line, wanted in zip(ours, theirs, strict=True)
    )


@dataclass(frozen=True)
class Leeway:
    tolerance: float | None
    fixed_digits: bool
    caseless_words: frozenset[str]

    @classmethod
    def granted_by(cls, question: str) -> "Leeway":
        stated = _TOLERANCE.search(question)
        digits = stated and (int(stated[1]) if stated[1] else len(stated[2]) + 1)
        # Only the answers that the statement spells out, such as YES, and not words that come from the input.
        words = re.findall(r"[^\W\d]{2,}", question.casefold()) if _ANY_CASE.search(question) else ()
        return cls(
            10.0**-digits if digits else None, not digits and bool(_FIXED_DIGITS.search(question)), frozenset(words)
        )

    def allows(self, token: str, wanted: str) -> bool:
        if token == wanted or (token.casefold() == wanted.casefold() and token.casefold() in self.caseless_words):
            return True
        number = _NUMBER.fullmatch(wanted)
        if self.fixed_digits or not (number and _NUMBER.fullmatch(token)):
            return False
        if "." not in wanted and "e-" not in wanted:  # A count or an index is exact, even beside real numbers.
            return self.tolerance is not None and "." in token and self._near(token, wanted, 0)
        approximate = len(number[1] or number[2] or "") >= APPROXIMATE_DECIMALS
        return self._near(token, wanted, self.tolerance or (DEFAULT_TOLERANCE if approximate else 1e-12))

    def _near(self, token: str, wanted: str, relative: float) -> bool:
        absolute = self.tolerance or min(DEFAULT_TOLERANCE, 1000 * relative)
        finite = math.isfinite(float(wanted))
        return finite and math.isclose(float(token), float(wanted), rel_tol=relative, abs_tol=absolute)
