"""Whether two final answers mean the same."""

import re
from functools import cache, lru_cache
from typing import Literal

from stepwell.grading.literals import compare_literals, is_code
from stepwell.grading.numbers import Number, parse_number, plain_text
from stepwell.sandbox.worker import Worker, WorkerFailed

Outcome = Literal["same", "different", "too slow", "unreadable reference"]

_OR = re.compile(r"\sor\s")
_WORDS = re.compile(r"[^\W\d_]{2,}(?:[\s'’-]+[^\W\d_]+)*")
_LETTER = re.compile(r"\(?\s*([A-Za-z])\s*\)?")
_NUMBER_THEN_WORDS = re.compile(r"[-\d.,/%]+ [a-zA-Z(]{2}[^\\=]*")
_PHRASE = re.compile(
    r"(?=.*(?<!\w)(?!(?:sqrt|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|log|exp|abs|inf|and)(?![a-z]{2}))[^\W\d_]{3})"
    r"[^\\=^<>+*/{}]+"
)
_DECIMAL_COMMA = re.compile(r"(-?\d+),(\d+(?![\d,]).*)")
_ASSIGNMENT = re.compile(r"([a-zA-Z]|\\[a-z]+) ?=([^=,;]+)")
_LETTERED = re.compile(r"(?:\( ?([A-J]) ?\)|([A-J])[.):] ) ?(?!.*(?:\([A-J]\)|\b[A-J][.)] |\bor\b))([^-+*/^,].*|-\d.*)")
_ATOM = re.compile(r"\d+(?:\.\d+)?|\\(?:pi|infty|theta|alpha|beta)\b|(?<![\\a-zA-Z])[a-z]{1,2}(?![a-zA-Z])")
_FOLD = re.compile(
    r"\\frac\{#\}\{#\}|\\sqrt\{#\}|\\(?:sqrt|sin|cos|tan|ln|log)#|#\^\{#\}|#\^\\circ|[(\[]#[)\]]|\\\{#\\\}"
    r"|#(?:[-+*/^,=<>]|\\cdot|\\times|\\cup)?#|(?<![^({\[,=])-#"
)
_NUMERIC_EXPRESSION = re.compile(r"(?:[-+*/×÷·\d\s.,()]|\\(?:times|cdot|div))+")
_ABOUT = re.compile(r"[≈≃≅∼]|\\(?:approx|simeq|cong|sim)(?![a-z])")


class Verbatim(str):
    """An answer already in its one spelling, such as a label. It is equivalent to nothing else."""


def tidy(answer: str) -> str:
    return plain_text(answer).replace("dfrac", "frac").replace("tfrac", "frac").strip("*. ")


def _spelling(text: str) -> str:
    # A space between digits matters: 1 1/2 is not 11/2.
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def quick_compare(reference: str, answer: str) -> bool | None:
    """Decides numbers, letters and words by rule. None means that algebra is needed."""
    wanted = parse_number(reference)
    if wanted and (given := parse_number(answer) or _with_decimal_comma(answer)):
        return wanted.equals(given) and not _name_other_variables(reference, answer)
    reference, answer = tidy(reference), tidy(answer)
    if not reference or not answer:
        return False
    if _spelling(reference) == _spelling(answer):
        return True
    if (same := compare_literals(reference, answer)) is not None:
        return same
    if _name_other_variables(reference, answer):
        return False
    if wanted and len(sides := _ABOUT.split(answer)) > 1:
        return _estimate_is_right(reference, wanted, sides[0].rpartition("=")[2].strip(), sides[-1])
    if (
        wanted
        and "=" in answer
        and _NUMERIC_EXPRESSION.fullmatch((parts := answer.rpartition("="))[0].replace("=", ""))
    ):
        return quick_compare(reference, parts[2])
    if (letter := _LETTER.fullmatch(reference)) and letter[1].isupper():
        other = _LETTER.fullmatch(answer) or re.match(r"\(([A-Z])\)\s(?!.*\b(?:or|and|[A-Z])\b)", answer)
        return other is not None and other[1].upper() == letter[1]
    # As algebra, "east" and "seat" would be the same product of four variables.
    if is_text(reference) or is_words(answer):
        return _spelling(reference.casefold()) == _spelling(answer.casefold())
    if wanted and _NUMERIC_EXPRESSION.fullmatch(answer):
        return False  # Restating the sum is not solving it.
    if wanted and _NUMBER_THEN_WORDS.fullmatch(answer):
        return False  # These words are no unit, but math-verify would drop them as one.
    return None


def _estimate_is_right(reference: str, wanted: Number, exact: str, estimate: str) -> bool:
    """In "1/3 ≈ 0.33" the answer comes first. In "8 + 4 ≈ 10" it is just the sum, which math-verify would work out."""
    is_result = parse_number(exact) and (wanted.value.denominator != 1 or not re.search("/|frac", exact))
    return bool(quick_compare(reference, estimate) or (is_result and quick_compare(reference, exact)))


def _with_decimal_comma(answer: str) -> Number | None:
    """Where one number is wanted, 2,5 is how much of the world writes it."""
    parts = _DECIMAL_COMMA.fullmatch(plain_text(answer))
    number = parse_number(f"{parts[1]}.{parts[2]}") if parts else None
    return number if parts and parts[2] != "0" else None  # "5,0" is as likely a list.


def _name_other_variables(reference: str, answer: str) -> bool:
    """x = 2 is not y = 2, though x = y is y = x."""
    if "=" not in reference or not (wanted := _ASSIGNMENT.fullmatch(tidy(reference))):
        return False
    given = _ASSIGNMENT.fullmatch(tidy(answer))
    return given is not None and wanted[1].lower() != given[1].lower() and wanted[1] not in given[2]


@lru_cache(maxsize=4096)
def is_text(answer: str) -> bool:
    """Whether an answer is words or a code, and so has only its spelling."""
    text = tidy(answer)
    return is_words(text) or is_code(text) or bool(_PHRASE.fullmatch(text) and text[0].isalpha())


def is_words(text: str) -> bool:
    return (
        bool(_WORDS.fullmatch(text)) and text not in ("pi", "oo") and (len(text) > 3 or bool(re.search("[eou]", text)))
    )


def _is_simple_formula(text: str) -> bool:
    """Whether folding sums, fractions, roots and brackets leaves a single term."""
    text, folds = _ATOM.sub("#", tidy(text)).replace(" ", ""), 1
    while folds:
        text, folds = _FOLD.subn("#", text)
    return text == "#"


class Equivalence:
    """Compares answers from any thread. Algebra runs in another process, under a deadline and a memory cap."""

    def __init__(self, seconds: float = 5.0) -> None:
        self._seconds = seconds
        self._worker = Worker("stepwell.grading.symbolic")
        self._symbolic = lru_cache(maxsize=65536)(self._ask)

    def can_read(self, reference: str) -> bool:
        """Only unusual formulas need the parser, and it sees one of each shape."""
        if parse_number(reference) or _is_simple_formula(reference) or quick_compare(reference, "z") is not None:
            return True
        shape = re.sub(r"\d", "1", reference)
        return any(self.compare(text, "z") != "unreadable reference" for text in (shape, reference))

    def compare(self, reference: str, answer: str) -> Outcome:
        options = _OR.split(plain_text(answer)) if "or" in answer else []
        if len(options) > 1 and not re.search(r",|\bor\b|\\cup|\\pm|\\neq?\b", reference.replace(",\\!", "")):
            # One answer is wanted, so "a or b" stands only if it says the same thing twice.
            return "same" if all(self.compare(reference, option) == "same" for option in options) else "different"
        if (lettered := self._compare_lettered(reference, answer)) is not None:
            return lettered
        decided = quick_compare(reference, answer)
        if decided is None:
            return self._symbolic(reference, answer)
        return "same" if decided else "different"

    def _compare_lettered(self, reference: str, answer: str) -> Outcome | None:
        """An answer such as (D) 12 is both D and 12."""
        if parse_number(answer) and "(" not in reference:
            return None
        wanted, given = (_LETTERED.fullmatch(tidy(text)) for text in (reference, answer))
        if wanted and wanted[1]:  # Without brackets it may be a name, such as E. coli.
            if letter := given or _LETTER.fullmatch(tidy(answer)):
                return "same" if (letter[1] or letter[2]).upper() == wanted[1] else "different"
            return self.compare(wanted[3], answer)
        if given and not wanted:
            by_letter = re.fullmatch(r"\(? ?[A-J] ?\)?", tidy(reference))
            return self.compare(reference, (given[1] or given[2]) if by_letter else given[3])
        return None

    def _ask(self, reference: str, answer: str) -> Outcome:
        try:
            return self._worker.call([reference, answer], self._seconds)
        except WorkerFailed:
            # The completion is to blame only if the reference can be handled alone.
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
