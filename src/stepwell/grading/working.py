"""Whether a completion's own arithmetic bears out its answer. No reference is needed, so votes can use it."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from stepwell.core.python_source import parse_quietly
from stepwell.grading.numbers import parse_number, plain_text

Working = Literal["holds", "fails", "unknown"]

LAST_CHARACTERS = 4000

_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?(?!\d|[.,]\d)"
_WORD = r"[ /][^\W\d_]{2,30}"
TERM = rf"(?:\( ?){{0,4}}{_NUMBER}(?:{_WORD}){{0,4}}(?: ?\)){{0,4}}"
_SUM = re.compile(rf"(?<![\w.,])({TERM}(?: ?[-+*/x] ?{TERM}){{1,12}}) ?= ?(-?{_NUMBER})")
# Beside these, a match is only a piece of some longer expression.
_LEADS_IN = re.compile(r"(?:[-+*/^{_)\d]|\bx|\bof|\\\w+) ?$")
_GOES_ON = re.compile(rf"\w|(?:{_WORD}){{0,4}} ?(?:[-+*/x] ?[\d(]|[%^\\(])| \d| (?:with a )?r(?:emainder)?\b", re.I)
_SIGNS = {r"\times": "*", r"\cdot": "*", r"\div": "/", "÷": "/"}
_OPERATIONS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True)
class Sum:
    operands: set[Fraction]
    result: Fraction
    right: bool
    """Perhaps after rounding."""
    exact: bool


def check_working(question: str, completion: str, answer: str) -> Working:
    """Looks at the last sum that ends in the answer. It holds if it is right, and rests on the question's numbers."""
    if (number := parse_number(answer)) is None:
        return "unknown"
    known = numbers_in(question)
    verdict: Working = "unknown"
    for step in sums_in(completion[-LAST_CHARACTERS:]):
        founded = step.right and step.operands <= known
        if step.result == number.value:
            verdict = "holds" if founded else "unknown" if step.right else "fails"
        if founded:
            known.add(step.result)
    return verdict


def numbers_in(text: str) -> set[Fraction]:
    return {Fraction(number.replace(",", "")) for number in re.findall(_NUMBER, text)}


def sums_in(completion: str) -> Iterator[Sum]:
    for line in map(_plain, completion.splitlines()):
        at = 0
        while match := _SUM.search(line, at):
            at = match.start(2)
            if _LEADS_IN.search(line[: match.start()][-20:]) or _GOES_ON.match(line, match.end()):
                continue
            bare, stated = re.sub(f"{_WORD}|,", "", match[1]).replace("x", "*"), match[2].replace(",", "")
            try:
                error = abs(_value(parse_quietly(bare, "eval").body) - Fraction(stated))
            except (SyntaxError, ValueError, ZeroDivisionError):
                continue
            rounded = ("/" in bare or "." in stated) and error < Fraction(1, 10 ** len(stated.partition(".")[2]))
            yield Sum(numbers_in(bare), Fraction(stated), rounded or not error, not error)


def _plain(line: str) -> str:
    line = plain_text(line.replace("**", "")).removeprefix("- ").removeprefix("* ")
    for sign, plain in _SIGNS.items():
        line = line.replace(sign, plain)
    return " ".join(re.sub(r"\\boxed\{([^{}]*)\}", r"\1", line).split())


def _value(node: ast.expr) -> Fraction:
    if isinstance(node, ast.Constant):
        return Fraction(str(node.value))
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return _OPERATIONS[type(node.op)](_value(node.left), _value(node.right))
    raise ValueError("not plain arithmetic")
