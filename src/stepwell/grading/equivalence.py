"""Whether two final answers mean the same."""

import re
from functools import cache, lru_cache
from typing import Literal

from stepwell.grading.numbers import parse_number, plain_text
from stepwell.grading.worker import Worker, WorkerFailed

Outcome = Literal["same", "different", "too slow", "unreadable reference"]

_OR = re.compile(r"\sor\s")
_WORDS = re.compile(r"[^\W\d_]{2,}(?:[\s'’-]+[^\W\d_]+)*")
_LETTER = re.compile(r"\(?\s*([A-Za-z])\s*\)?")
_NUMBER_THEN_WORDS = re.compile(r"[-\d.,/%]+ [a-zA-Z(]{2}[^\\=]*")
_NUMERIC_EXPRESSION = re.compile(r"[-+*/×÷\d\s.,()]+")


class Verbatim(str):
    """An answer already in its one spelling, such as a label. It is equivalent to nothing else."""


def _tidy(answer: str) -> str:
    return plain_text(answer).replace("dfrac", "frac").replace("tfrac", "frac").strip("*. ")


def _spelling(text: str) -> str:
    # A space between digits matters: 1 1/2 is not 11/2.
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def quick_compare(reference: str, answer: str) -> bool | None:
    """Decides numbers, letters and words by rule. None means that algebra is needed."""
    wanted = parse_number(reference)
    if wanted and (given := parse_number(answer)):
        return wanted.equals(given)
    reference, answer = _tidy(reference), _tidy(answer)
    if not reference or not answer:
        return False
    if _spelling(reference) == _spelling(answer):
        return True
    if (
        wanted
        and "=" in answer
        and _NUMERIC_EXPRESSION.fullmatch((sides := answer.rpartition("="))[0].replace("=", ""))
    ):
        return quick_compare(reference, sides[2])
    if (letter := _LETTER.fullmatch(reference)) and letter[1].isupper():
        other = _LETTER.fullmatch(answer) or re.match(r"\(([A-Z])\)\s(?!.*\b(?:or|and|[A-Z])\b)", answer)
        return other is not None and other[1].upper() == letter[1]
    # As algebra, "east" and "seat" would be the same product of four variables.
    if is_words(reference) or is_words(answer):
        return reference.casefold() == answer.casefold()
    if wanted and _NUMERIC_EXPRESSION.fullmatch(answer):
        return False  # Restating the sum is not solving it.
    if wanted and _NUMBER_THEN_WORDS.fullmatch(answer):
        return False  # These words are no unit, but math-verify would drop them as one.
    return None


def is_words(text: str) -> bool:
    return (
        bool(_WORDS.fullmatch(text)) and text not in ("pi", "oo") and (len(text) > 3 or bool(re.search("[eou]", text)))
    )


class Equivalence:
    """Compares answers from any thread. Algebra runs in another process, under a deadline and a memory cap."""

    def __init__(self, seconds: float = 5.0) -> None:
        self._seconds = seconds
        self._worker = Worker("stepwell.grading.symbolic")
        self._symbolic = lru_cache(maxsize=65536)(self._ask)

    def compare(self, reference: str, answer: str) -> Outcome:
        options = _OR.split(plain_text(answer)) if "or" in answer else []
        if len(options) > 1 and not re.search(r",|\bor\b|\\cup|\\pm|\\neq?\b", reference.replace(",\\!", "")):
            # One answer is wanted, so "a or b" stands only if it says the same thing twice.
            return "same" if all(self.compare(reference, option) == "same" for option in options) else "different"
        decided = quick_compare(reference, answer)
        if decided is None:
            return self._symbolic(reference, answer)
        return "same" if decided else "different"

    def _ask(self, reference: str, answer: str) -> Outcome:
        try:
            return self._worker.call([reference, answer], self._seconds)
        except WorkerFailed:
            # The response is to blame only if the reference can be handled alone.
            readable = answer != "0" and self._symbolic(reference, "0") != "unreadable reference"
            return "too slow" if readable else "unreadable reference"

    def close(self) -> None:
        self._worker.close()


def equivalent(first: str, second: str) -> bool:
    """Whether two final answers mean the same, in either order. For voting; safe on any thread."""
    if isinstance(first, Verbatim) or isinstance(second, Verbatim):
        return first == second
    return first == second or all(
        _equivalence().compare(*pair) == "same" for pair in ((first, second), (second, first))
    )


@cache
def _equivalence() -> Equivalence:
    return Equivalence()
