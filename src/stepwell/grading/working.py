"""Whether a completion's own arithmetic bears out its answer. No reference is needed, so votes can use it."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from stepwell.core.python_source import parse_quietly
from stepwell.grading.numbers import parse_number, plain_text

Working = Literal["holds", "fails", "unknown"]

LAST_CHARACTERS = 4000
LARGEST = 10**30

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
    expression: str
    """Numbers and signs alone."""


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


def sums_behind(question: str, completion: str, answer: str) -> list[Sum]:
    """Those that lead from the question's numbers to the answer, whether or not they are calculated rightly."""
    if (number := parse_number(answer)) is None:
        return []
    needs: dict[Fraction, list[Sum]] = {given: [] for given in numbers_in(question)}
    found: list[Sum] = []
    for step in sums_in(completion[-LAST_CHARACTERS:]):
        chain = []
        if step.operands <= needs.keys():
            earlier = (needed for operand in sorted(step.operands) for needed in needs[operand])
            chain = [*{id(needed): needed for needed in earlier}.values(), step]
            needs.setdefault(step.result, chain)
        if step.result == number.value:
            found = chain
    return found


def worked_out(sums: Sequence[Sum], numbers: Mapping[Fraction, Fraction]) -> list[Fraction]:
    """Each sum's true result, with other numbers in the place of some. Empty if one has none of a usual size."""
    numbers, results = dict(numbers), []
    for step in sums:
        try:
            results.append(_value(parse_quietly(step.expression, "eval").body, numbers))
        except ZeroDivisionError:
            return []
        if max(abs(results[-1].numerator), results[-1].denominator) > LARGEST:  # Each step could square it.
            return []
        numbers[step.result] = results[-1]
    return results


def corrected(question: str, completion: str, answer: str) -> str | None:
    """What the completion's sums really come to. A fraction or a negative number suggests the wrong sums."""
    results = worked_out(sums_behind(question, completion, answer), {})
    return str(results[-1]) if is_countable(results) else None


def is_countable(results: Sequence[Fraction]) -> bool:
    return bool(results) and all(result > 0 and result.denominator == 1 for result in results)


def numbers_in(text: str) -> set[Fraction]:
    return set(each_number(text))


def each_number(text: str) -> list[Fraction]:
    return [Fraction(number.replace(",", "")) for number in re.findall(_NUMBER, text)]


def with_numbers(text: str, new: Mapping[Fraction, Fraction]) -> str:
    """Other numbers stay as they are written."""
    return re.sub(_NUMBER, lambda found: str(new.get(Fraction(found[0].replace(",", "")), found[0])), text)


def sums_in(completion: str) -> Iterator[Sum]:
    for line in map(_plain, completion.splitlines()):
        at = 0
        while match := _SUM.search(line, at):
            at = match.start(2)
            if _LEADS_IN.search(line[: match.start()][-20:]) or _GOES_ON.match(line, match.end()):
                continue
            bare, stated = re.sub(f"{_WORD}|,", "", match[1]).replace("x", "*"), match[2].replace(",", "")
            try:
                error = abs(_value(parse_quietly(bare, "eval").body, {}) - Fraction(stated))
            except (SyntaxError, ValueError, ZeroDivisionError):
                continue
            rounded = ("/" in bare or "." in stated) and error < Fraction(1, 10 ** len(stated.partition(".")[2]))
            yield Sum(numbers_in(bare), Fraction(stated), rounded or not error, not error, bare)


def _plain(line: str) -> str:
    line = plain_text(line.replace("**", "")).removeprefix("- ").removeprefix("* ")
    for sign, plain in _SIGNS.items():
        line = line.replace(sign, plain)
    return " ".join(re.sub(r"\\boxed\{([^{}]*)\}", r"\1", line).split())


def _value(node: ast.expr, numbers: Mapping[Fraction, Fraction]) -> Fraction:
    if isinstance(node, ast.Constant):
        written = Fraction(str(node.value))
        return numbers.get(written, written)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return _OPERATIONS[type(node.op)](_value(node.left, numbers), _value(node.right, numbers))
    raise ValueError("not plain arithmetic")
