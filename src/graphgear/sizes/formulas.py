"""Reading the formulas with which exporters name dimensions, such as "past + length" or "Max(1, (s0 - 1)//2)"."""

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

from graphgear.sizes.arithmetic import ceil_div, floor_div, maximum, minimum, remainder
from graphgear.sizes.expressions import Size, bounds

_MAX_LENGTH = 500


class _Fraction(NamedTuple):
    """Division is exact until it is rounded, as sympy writes (n - 1) // 2 as floor(n/2 - 1/2)."""

    numerator: Size
    denominator: Size = 1


def evaluate_formula(text: str, sizes: Mapping[str, Size]) -> Size | None:
    """The formula's value for sizes by name. None if the text is no formula, or uses a name that is not given.

    A result that is no whole number is rounded down.
    """
    if len(text) > _MAX_LENGTH:
        return None
    try:
        return _floor(_value(_parsed(text), sizes))
    except (SyntaxError, ValueError, KeyError, ArithmeticError, RecursionError):
        return None


@lru_cache(maxsize=256)
def _parsed(text: str) -> ast.expr:
    """One formula is evaluated for every row of a traffic file."""
    return ast.parse(text.strip(), mode="eval").body


def _value(node: ast.expr, sizes: Mapping[str, Size]) -> _Fraction:
    match node:
        case ast.Constant(int(number)):
            return _Fraction(number)
        case ast.Name(name):
            return _Fraction(sizes[name])
        case ast.UnaryOp(ast.USub(), operand):
            return _subtract(_Fraction(0), _value(operand, sizes))
        case ast.BinOp(left, operation, right):
            return _OPERATORS[type(operation)](_value(left, sizes), _value(right, sizes))
        case ast.Call(ast.Name(name), [operand], []):
            return _Fraction(_ROUNDINGS[name.lower()](_value(operand, sizes)))
        case ast.Call(ast.Name(name), [_, _, *_] as operands, []):
            return reduce(_FUNCTIONS[name.lower()], [_value(operand, sizes) for operand in operands])
    raise ValueError("not a formula")


def _floor(value: _Fraction) -> Size:
    return value.numerator if value.denominator == 1 else floor_div(*value)


def _ceiling(value: _Fraction) -> Size:
    lowest_denominator, _ = bounds(value.denominator)
    return ceil_div(*value) if lowest_denominator >= 0 else -floor_div(-value.numerator, value.denominator)


def _add(left: _Fraction, right: _Fraction) -> _Fraction:
    if left.denominator == right.denominator:
        return _Fraction(left.numerator + right.numerator, left.denominator)
    numerator = left.numerator * right.denominator + right.numerator * left.denominator
    return _Fraction(numerator, left.denominator * right.denominator)


def _subtract(left: _Fraction, right: _Fraction) -> _Fraction:
    return _add(left, _Fraction(-right.numerator, right.denominator))


def _multiply(left: _Fraction, right: _Fraction) -> _Fraction:
    return _Fraction(left.numerator * right.numerator, left.denominator * right.denominator)


def _divide(left: _Fraction, right: _Fraction) -> _Fraction:
    if right.numerator == 0:
        raise ZeroDivisionError
    return _multiply(left, _Fraction(right.denominator, right.numerator))


def _divide_down(left: _Fraction, right: _Fraction) -> _Fraction:
    return _Fraction(_floor(_divide(left, right)))


def _divide_up(left: _Fraction, right: _Fraction) -> _Fraction:
    return _Fraction(_ceiling(_divide(left, right)))


_Operation = Callable[[_Fraction, _Fraction], _Fraction]


def _on_whole_numbers(operation: Callable[[Size, Size], Size]) -> _Operation:
    return lambda left, right: _Fraction(operation(_floor(left), _floor(right)))


_OPERATORS: dict[type[ast.operator], _Operation] = {
    ast.Add: _add,
    ast.Sub: _subtract,
    ast.Mult: _multiply,
    ast.Div: _divide,
    ast.FloorDiv: _divide_down,
    ast.Mod: _on_whole_numbers(remainder),
}
# As sympy and torch.export spell them.
_FUNCTIONS: dict[str, _Operation] = {
    "max": _on_whole_numbers(maximum),
    "min": _on_whole_numbers(minimum),
    "mod": _on_whole_numbers(remainder),
    "pythonmod": _on_whole_numbers(remainder),
    "inttruediv": _divide,
    "floordiv": _divide_down,
    "ceildiv": _divide_up,
}
_ROUNDINGS: dict[str, Callable[[_Fraction], Size]] = {
    "floor": _floor,
    "floortoint": _floor,
    "ceil": _ceiling,
    "ceiling": _ceiling,
    "ceiltoint": _ceiling,
}
