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
_UNICODE |= {"⟨": "(", "⟩": ")", "∅": r"\emptyset "}
_WORDS = r"\\(?:text|mathrm|mbox)\s*\{"
_RESPELLINGS = {
    r"(?<=[a-z])(?=\\(?:mathrm|text)\{[ei]\})": " ",
    r"\\(?:mathrm|text|operatorname|mathit)\s*\{\s*([ei])\s*\}": r"\1",
    r"\\langle": "(",
    r"\\rangle": ")",
    r"\\varnothing|^\\\{\s*\\\}$": r"\\emptyset ",
    # The parser takes these for constants, and any two equations in them for equally false.
    r"(?:(?<![\\a-zA-Z])[IiEe]|\\[Gg]amma)(?=\s*=)": "q",
    r"(?<=\w)(\s*[-+]\s*\d*)([cdghlmost])$": r"\1(\2)",  # In 1+2t, it would drop the t as tonnes.
    # It drops what follows a unit, and runs together answers that no comma parts.
    rf"(?:,|\s|\\q?quad)*{_WORDS}[^{{}}]*\b(?:and|or)\s*\}}(?:\s|\\q?quad)*": ", ",
    rf"(?<=[\d}}])\s*{_WORDS}[ a-z]+\}}(?:\^2|\^3)?(?=\s*(?:,|\\times|\\q?quad))": "",
    r"(?<=\S)(?<!,),?\s*(?:(?<!\\);|\\q?quad)\s*(?=[-\w]|\\[dt]?frac|\\sqrt)": ", ",
}
_SET_BUILDER = re.compile(
    r"(?:\\left)?\\\{\s*([a-z])\s*(?:\\in\s*(?:\\math(?:bb|bf)\s*\{?R\}?|R)\s*)?(?:\\mid|(?:\\middle)?\||:|\\colon)"
    r"((?:(?!\\\}).)+?)(?:\\right)?\\\}"
)
_BASE = re.compile(r"(?<![a-zA-Z\\])\d+_\{?(\d+)\}?")

logging.disable(logging.WARNING)


def _latex(text: str) -> str:
    text = re.sub(r"(?:√|(?<![\\a-z])sqrt)\s*(?:\(([^()]*)\)|(\d+|[a-z]))", lambda m: rf"\sqrt{{{m[1] or m[2]}}}", text)
    text = re.sub(r"(?<![\\a-zA-Z])pi\b", r"\\pi ", text)
    for symbol, latex in _UNICODE.items():
        text = text.replace(symbol, latex)
    text = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]", "", text).strip().removesuffix(".")
    for pattern, spelling in _RESPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return f"({text.replace(':', ',')})" if text.count(":") > 1 else text  # Or else it divides twice.


def parse_formula(text: str) -> Any:
    if builder := _SET_BUILDER.fullmatch(re.sub(r"\\[,;! ]|\$", " ", text).strip()):
        return _members(builder[2])
    config = [LatexExtractionConfig(boxed_match_priority=0)]
    # Without first_match, an answer that can't be parsed is searched for any fragment that can.
    found = parse(rf"\boxed{{{_latex(text)}}}", config, "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def _members(condition: str) -> Any:
    """The real numbers that meet a condition, or None if it can't be solved."""
    parts = [parse_formula(part) for part in re.split(r"\\text\s*\{\s*or\s*\}|\bor\b|\\lor|或", condition)]
    try:
        return sympy.Union(*(sympy.And(*_relations(part)).as_set() for part in parts))
    except (TypeError, ValueError, AttributeError, NotImplementedError):
        return None


def _relations(condition: Any) -> list[Any]:
    return list(condition.args) if isinstance(condition, sympy.And) else [condition]


def is_enormous(value: Any) -> bool:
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


def _differ_at_a_point(wanted: Any, given: Any) -> bool:
    """Simplifying can take seconds to find what one evaluation shows."""
    if isinstance(wanted, sympy.Eq) and isinstance(given, sympy.Eq):
        name = wanted.lhs
        if not name.is_Symbol or name != given.lhs or wanted.rhs.has(name) or given.rhs.has(name):
            return False
        wanted, given = wanted.rhs, given.rhs
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (wanted, given)):
        return False
    if not wanted.free_symbols or wanted.free_symbols != given.free_symbols:
        return False
    point = {name: sympy.Rational(3, 7 + 4 * i) for i, name in enumerate(sorted(wanted.free_symbols, key=str))}
    if any(side.has(sympy.Sum, sympy.Product, sympy.Integral, sympy.Derivative) for side in (wanted, given)):
        return False
    left, right = (side.evalf(30, subs=point) for side in (wanted, given))
    return bool(left.is_finite and right.is_finite and left.is_number and abs(left - right) > 1e-4 * (1 + abs(left)))


def _same(wanted: Any, given: Any) -> bool:
    if is_enormous(wanted) or is_enormous(given):
        return bool(wanted == given)
    if _differ_numerically(wanted, given) or _differ_at_a_point(wanted, given):
        return False
    return verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None)


def handle(reference: str, answer: str) -> str:
    wanted = parse_formula(reference)
    if wanted is None:
        return "unreadable reference"
    bases = [_BASE.findall(text) for text in (reference, answer)]
    if all(bases) and bases[0] != bases[1]:  # The parser drops the base of a numeral.
        return "different"
    given = parse_formula(answer)
    try:
        return "same" if given is not None and _same(wanted, given) else "different"
    except (TypeError, ValueError, ArithmeticError, RecursionError, AttributeError):
        return "different"


def prepare() -> None:
    """The parser builds its tables on first use, which shouldn't count against a deadline."""
    handle(r"\frac{x}{2}", r"0.5x")
