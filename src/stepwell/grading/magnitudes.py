"""Numbers for a formula, of which every equivalent formula shares one. It runs only inside a worker."""

import math
from collections.abc import Iterable
from typing import Any

import sympy
from math_verify.grader import is_assignment_relation

from stepwell.core import derive_seed
from stepwell.grading.symbolic import is_enormous, parse_formula

BLEND = 1 / math.e
"""Any weight does. With a round one, more formulas would share a number by chance."""

_UNFIT = (sympy.UnevaluatedExpr, sympy.Sum, sympy.Product, sympy.Integral, sympy.Derivative, sympy.Limit)


def _of_members(members: Iterable[Any]) -> float:
    """Lists may match in any order, and an open interval matches the pair of its ends."""
    values = [_magnitude(member) for member in members if member not in (sympy.oo, -sympy.oo)]
    return BLEND * min(values) + (1 - BLEND) * max(values)


def _at_a_point(formula: Any) -> float:
    factors = sympy.Mul.make_args(formula)
    # Letters side by side also match as a word, and 9% matches 9.
    if all(factor.is_Symbol or factor == sympy.E for factor in factors) or formula.has(*_UNFIT):
        raise ValueError
    point = {name: sympy.Rational(400 + derive_seed(str(name)) % 500, 1009) for name in formula.free_symbols}
    value = complex(formula.evalf(30, subs=point))
    if not math.isfinite(total := value.real + BLEND * value.imag):
        raise ValueError
    return total


def _magnitude(formula: Any) -> float:
    """Raises an error if no number is sure to be shared."""
    if isinstance(formula, sympy.FiniteSet | sympy.Tuple):
        return _of_members(formula.args)
    if isinstance(formula, sympy.Interval):
        return _of_members(formula.args[:2])
    if isinstance(formula, sympy.MatrixBase):
        return _of_members(formula.flat())
    if isinstance(formula, sympy.Expr):
        return _at_a_point(formula)
    if isinstance(formula, sympy.Eq):
        # In a list. y = 2x is also x = y/2, so only the form that is solved for the last letter gets a number.
        if formula.lhs.is_Symbol and all(str(name) < str(formula.lhs) for name in formula.rhs.free_symbols):
            return _magnitude(formula.rhs)
    elif not formula.has(sympy.Eq) and len(formula.free_symbols) <= 1:
        members = formula if isinstance(formula, sympy.Union) else formula.as_set()
        if isinstance(ends := members.simplify().boundary, sympy.FiniteSet):
            return _of_members(ends.args)
    raise ValueError


def _of_equation(equation: sympy.Eq) -> list[float]:
    """It matches those with its solutions. An assignment also matches the bare value."""
    solutions = sympy.solve(equation, equation.free_symbols, dict=True)
    if not (values := [value for solution in solutions for value in solution.values()]):
        raise ValueError
    return [_magnitude(value) for value in values + [equation.rhs] * is_assignment_relation(equation)]


def handle(answer: str) -> list[float] | None:
    """Empty if the answer is no formula, and None if any other may be equivalent to it."""
    if (formula := parse_formula(answer)) is None:
        return []
    try:
        if is_enormous(formula):
            return None
        return _of_equation(formula) if isinstance(formula, sympy.Eq) else [_magnitude(formula)]
    except (TypeError, ValueError, ArithmeticError, RecursionError, AttributeError, NotImplementedError):
        return None


def prepare() -> None:
    handle(r"\frac{x}{2}")
