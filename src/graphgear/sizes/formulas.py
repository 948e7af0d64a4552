"""Reading the formulas with which exporters name dimensions, such as "past + length" or "Max(1, (s0 - 1)//2)"."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce

from graphgear.sizes.arithmetic import ceil_div, floor_div, maximum, minimum, remainder
from graphgear.sizes.expressions import Size

_MAX_LENGTH = 500
_Operation = Callable[[Size, Size], Size]
_OPERATORS: dict[type[ast.operator], _Operation] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floor_div,
    ast.Div: floor_div,
    ast.Mod: remainder,
}
_FUNCTIONS: dict[str, _Operation] = {"max": maximum, "min": minimum, "mod": remainder, "pythonmod": remainder}
_ROUNDINGS: dict[str, _Operation] = {"floor": floor_div, "ceil": ceil_div, "ceiling": ceil_div}


def evaluate_formula(text: str, sizes: Mapping[str, Size]) -> Size | None:
    """The formula's value for sizes by name. None if the text is no formula, or uses a name that is not given."""
    if len(text) > _MAX_LENGTH:
        return None
    try:
        return _value(ast.parse(text.strip(), mode="eval").body, sizes)
    except (SyntaxError, ValueError, KeyError, ArithmeticError, RecursionError):
        return None


def _value(node: ast.expr, sizes: Mapping[str, Size]) -> Size:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, sizes)
        case ast.BinOp(left, operation, right):
            return _OPERATORS[type(operation)](_value(left, sizes), _value(right, sizes))
        case ast.Call(ast.Name(name), [ast.BinOp(left, ast.Div(), right)]):
            return _ROUNDINGS[name.lower()](_value(left, sizes), _value(right, sizes))
        case ast.Call(ast.Name(name), [_, _, *_] as operands):
            return reduce(_FUNCTIONS[name.lower()], [_value(operand, sizes) for operand in operands])
    raise ValueError("not a formula")
