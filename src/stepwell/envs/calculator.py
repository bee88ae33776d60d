"""`builtin:calculator`."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from stepwell.core.python_source import parse_python

MOST_CHARACTERS, MOST_DIGITS = 500, 1000
SIGNS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "$": ""})
OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": abs, "min": min, "max": max, "sqrt": math.sqrt}
UNREADABLE = "only numbers, brackets, + - * / // % ** and abs, min, max and sqrt can be worked out"


def calculator(expression: str) -> str:
    """Works out arithmetic.

    Args:
        expression: Such as (12 + 3) * 4.
    """
    text = str(expression).translate(SIGNS).strip()
    match parse_python(text) if len(text) <= MOST_CHARACTERS else None:
        case ast.Module(body=[ast.Expr(value=node)]):
            value = _value(node)
            return str(value) if isinstance(value, int) else f"{value:.12g}"
    raise ValueError(UNREADABLE)


def _value(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            result = value
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATIONS:
            result = OPERATIONS[type(sign)](_value(operand))
        case ast.BinOp() if type(node.op) in OPERATIONS:
            left, right = _value(node.left), _value(node.right)
            if isinstance(node.op, ast.Pow) and abs(left) > 1 and right * math.log10(abs(left)) > MOST_DIGITS:
                raise OverflowError("the result is too large")
            result = OPERATIONS[type(node.op)](left, right)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            result = FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ValueError(UNREADABLE)
    if isinstance(result, complex) or not abs(result) < 10**MOST_DIGITS:
        raise OverflowError("the result is too large, or not a real number")
    return result
