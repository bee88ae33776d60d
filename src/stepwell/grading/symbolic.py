"""Algebraic comparison with math-verify. It runs only inside a worker, since sympy may hang or fill memory."""

import logging
import re
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

MAX_EXPONENT = 10**5
_UNICODE = {
    "−": "-",
    "×": r"\times ",
    "÷": "/",
    "·": r"\cdot ",
    "π": r"\pi ",
    "∞": r"\infty ",
    "≤": r"\le ",
    "≥": r"\ge ",
}
_UNICODE |= {"²": "^2", "³": "^3", "∪": r"\cup ", "±": r"\pm ", "°": r"^\circ", "**": "^"}
_BASE = re.compile(r"(?<![a-zA-Z\\])\d+_\{?(\d+)\}?")

logging.disable(logging.WARNING)


def _latex(text: str) -> str:
    text = re.sub(r"(?:√|(?<![\\a-z])sqrt)\s*(?:\(([^()]*)\)|(\d+|[a-z]))", lambda m: rf"\sqrt{{{m[1] or m[2]}}}", text)
    text = re.sub(r"(?<![\\a-zA-Z])pi\b", r"\\pi ", text)
    for symbol, latex in _UNICODE.items():
        text = text.replace(symbol, latex)
    return re.sub(r"\\?\$|(?<!\\)\\[()\[\]]", "", text).strip().removesuffix(".")


def _parse(text: str) -> Any:
    config = [LatexExtractionConfig(boxed_match_priority=0)]
    # Without first_match, an answer that can't be parsed is searched for any fragment that can.
    found = parse(rf"\boxed{{{_latex(text)}}}", config, "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def _is_enormous(value: Any) -> bool:
    if not isinstance(value, sympy.Basic):
        return False
    for node in sympy.postorder_traversal(value):
        size = node.exp if isinstance(node, sympy.Pow) else node.args[0] if isinstance(node, sympy.factorial) else None
        if size is not None and size.is_number and abs(size.evalf(5)) > MAX_EXPONENT:
            return True
    return False


def _differ_numerically(wanted: Any, given: Any) -> bool:
    """math-verify's tolerances are absolute, so it takes any two tiny numbers to be equal."""
    if not all(
        isinstance(side, sympy.Expr) and side.is_number and not side.has(sympy.UnevaluatedExpr)
        for side in (wanted, given)
    ):
        return False
    left, right = wanted.evalf(60), given.evalf(60)
    if not (left.is_finite and right.is_finite) or wanted == 0 or given == 0:
        return False
    tolerance = 1e-6 if wanted.has(sympy.Float) or given.has(sympy.Float) else 1e-50
    return bool(abs(left - right) > tolerance * max(abs(left), abs(right)))


def _same(wanted: Any, given: Any) -> bool:
    if _is_enormous(wanted) or _is_enormous(given):
        return bool(wanted == given)
    if _differ_numerically(wanted, given):
        return False
    return verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None)


def handle(reference: str, answer: str) -> str:
    wanted = _parse(reference)
    if wanted is None:
        return "unreadable reference"
    bases = [_BASE.findall(text) for text in (reference, answer)]
    if all(bases) and bases[0] != bases[1]:  # The parser drops the base of a numeral.
        return "different"
    given = _parse(answer)
    try:
        return "same" if given is not None and _same(wanted, given) else "different"
    except (TypeError, ValueError, ArithmeticError, RecursionError, AttributeError):
        return "different"


def prepare() -> None:
    """The parser builds its tables on first use, which shouldn't count against a deadline."""
    handle(r"\frac{x}{2}", r"0.5x")
