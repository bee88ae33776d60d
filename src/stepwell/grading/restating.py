"""Completions that give back what the question gave."""

import re

from stepwell.grading.languages import ascii_signs
from stepwell.grading.numbers import parse_number, plain_text

MAX_QUESTION_CHARACTERS = 4000

_BETWEEN_FORMULAS = re.compile(
    r"(?<![\\a-zA-Z])(?!sqrt|sin\b|cos\b|tan\b|log\b)(?:[a-zA-Z]{3,}|(?:is|of|as|to|in|by|if|an|or)\b)"
    r"|[^\x00-\x7f×÷·−√π²³]|\$|\\[()\[\]]|[?;]|[.,:](?!\S)"
)
_ONLY_LOOKS = re.compile(r"\\(?:cdot|times)|[\s{}()*\\.]")
_FRACTION = re.compile(r"\\[dtc]?frac|\\div|÷")
_REWRITING = re.compile(
    r"\b(?:simplif|reduc|expand|factor|evaluat|comput|calculat|(?:re)?writ|express|convert|rationali|solv|as an? )",
    re.IGNORECASE,
)
_CHOOSING = re.compile(r"\bwhich\b|\bor\b|\b(?:larg|great|small|bigg)e(?:r|st)\b|\bleast\b", re.IGNORECASE)
_SIGNS = {"x": "*", "times": "*", "plus": "+", "minus": "-", "divided by": "/"}
_SPELT_SIGN = re.compile(rf"(?<=\d) ({'|'.join(_SIGNS)}) (?=\d)")
_OPERATION = re.compile(r"[/^%]|frac")
_DIGIT = re.compile(r"\d")


def without_echo(text: str, question: str) -> str:
    """A question may end on its own answer, as in "Which is larger, 3 or 7?"."""
    asked = question.rstrip(" ?.!？。")
    is_whole = text.strip().rstrip(" ?.!？。").casefold() == asked.casefold()
    if not (is_whole or question in text) or len(asked) < 8 or not re.search(r"[^\W\d_]{2}", asked):
        return text
    if is_whole:
        return ""
    # Without its closing mark it may be the start of the answer, as in "The next prime is".
    return text.replace(question, "\n") if asked != question else text


def restates(question: str, reference: str, answer: str) -> bool:
    """Whether an answer that equals the reference is only the formula that was to be worked on."""
    number = parse_number(answer)
    if answer == reference or (number and number.value.denominator == 1 and not _OPERATION.search(answer)):
        return False
    if question.isascii() and any(digit not in question for digit in _DIGIT.findall(answer)):
        return False
    if (given := _symbols(answer)) == _symbols(reference):
        return False
    question = ascii_signs(question[-MAX_QUESTION_CHARACTERS:])
    question = _SPELT_SIGN.sub(lambda sign: _SIGNS[sign[1]], question)
    formulas = [side for formula in _BETWEEN_FORMULAS.split(question) for side in (formula, *formula.split("="))]
    if not any(_symbols(formula) == given for formula in set(formulas) if formula.strip()):
        return False
    if _CHOOSING.search(question) and not _REWRITING.search(question):
        return False
    # A given value, such as a chance of 1/2, can be the answer by coincidence.
    is_all_that_is_given = sorted(_DIGIT.findall(question)) == list(filter(str.isdigit, given))
    if not number:
        return is_all_that_is_given or bool(_REWRITING.search(question))
    unreduced = "/" in given and given != _symbols(str(number.value))
    asks = bool(_REWRITING.search(question))
    # A plain number is so often right by coincidence that it takes two signs.
    return unreduced + is_all_that_is_given + asks >= 2


def _symbols(formula: str) -> list[str]:
    """Sorted, since a formula with its terms or factors swapped is no further along."""
    text = plain_text(formula).replace("√", "sqrt").replace("²", "^2").replace("³", "^3").replace("**", "^")
    return sorted(_ONLY_LOOKS.sub("", _FRACTION.sub("/", text)))
