"""Resizing one axis of a padded buffer, with indices and weights that are made from its real sizes.

Coordinates are worked out in single precision and in onnxruntime's order, so that a tie falls as it does there.
"""

from functools import reduce
from typing import Any, NamedTuple

from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.opsets import FIRST_OPSET_WITH_COORDINATE_MODES
from graphgear.core.types import numpy_dtype
from graphgear.operators.call import replaced
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall
from graphgear.operators.masks.toolkit import Masks
from graphgear.sizes.arithmetic import floor_div, maximum, minimum, one_if_unequal
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size

_FLOAT = TensorProto.FLOAT
_TIE = 1e-6
"""onnxruntime takes a coordinate that is this near to the middle of two elements for a tie."""
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", "simple"),
    *(
        (mode, way)
        for mode in ("half_pixel", "pytorch_half_pixel")
        for way in ("round_prefer_floor", "round_prefer_ceil")
    ),
}


class Axis(NamedTuple):
    number: int
    old: Size
    new: Size
    scale: float | None
    """None if the node gives sizes."""


def is_repetition(call: MaskCall, m: Masks, axis: Axis) -> bool:
    """Whether each element is only repeated a fixed number of times, which no real size changes."""
    factor = floor_div(axis.new, axis.old)
    is_whole = isinstance(factor, int) and axis.new == factor * axis.old and axis.scale in (None, factor)
    return is_whole and call.attrs.get("mode", "nearest") == "nearest" and _modes(call, m) in _REPEATING


def resampled(call: MaskCall, m: Masks, image: Buffer, axis: Axis) -> Buffer:
    b, mode, index = m.b, call.attrs.get("mode", "nearest"), axis.number
    if call.attrs.get("antialias") or (mode != "nearest" and numpy_dtype(image.dtype).kind != "f"):
        raise NoMaskRule("its rule covers neither antialiasing nor the interpolation of integers")
    coordinates, last = _coordinates(call, m, axis), m.number(maximum(axis.old - 1, 0), _FLOAT)
    stays = [equal(*pair) for pair in zip(call.dims(), call.result_sizes())]
    if axis.scale is not None and m.domain.is_possible(*stays, at_most(2, axis.old)):
        # Whatever the scales, onnxruntime only copies a tensor whose shape stays.
        changes = m.number(sum(one_if_unequal(old, new) for old, _, new in stays), TensorProto.BOOL)
        coordinates = b.Where(changes, coordinates, b.Cast(m.positions(m.bound(axis.new)), to=_FLOAT))

    def inside(places: Value) -> Any:
        return b.Min(b.Max(places, 0.0), last)

    def at(places: Value) -> Any:
        return b.Gather(image.value, b.Cast(inside(places), to=TensorProto.INT64), axis=index)

    if mode == "nearest":
        value = at(_rounded(call, m, axis, coordinates))
    else:
        taps = _cubic_taps(call, m, coordinates, last) if mode == "cubic" else _linear_taps(m, inside(coordinates))
        weights = [m.along(b.Cast(weight, to=image.dtype), index, len(image.sizes)) for _, weight in taps]
        value = reduce(b.Add, [b.Mul(at(places), weight) for (places, _), weight in zip(taps, weights)])
    return Buffer(value, replaced(image.sizes, index, axis.new))


def _modes(call: MaskCall, m: Masks) -> tuple[str, str]:
    if m.opset < FIRST_OPSET_WITH_COORDINATE_MODES:
        return "asymmetric", "simple"
    attrs = call.attrs
    return attrs.get("coordinate_transformation_mode", "half_pixel"), attrs.get("nearest_mode", "round_prefer_floor")


def _coordinates(call: MaskCall, m: Masks, axis: Axis) -> Any:
    """For each position of the result, where it lies in the input."""
    b, mode = m.b, _modes(call, m)[0]
    positions = b.Cast(m.positions(m.bound(axis.new)), to=_FLOAT)

    def real(size: Size) -> Value:
        return m.number(size, _FLOAT)

    if mode == "align_corners":
        return b.Div(b.Mul(positions, real(axis.old - 1)), real(maximum(axis.new - 1, 1)))
    old, new = real(maximum(axis.old, 1)), real(maximum(axis.new, 1))
    scale = b.Div(new, old) if axis.scale is None else b.value(axis.scale)
    if mode == "asymmetric":
        return b.Div(positions, scale)
    centres = b.Div(b.Add(positions, 0.5), scale)
    if mode == "half_pixel":
        return b.Sub(centres, 0.5)
    if mode == "pytorch_half_pixel":
        return b.Mul(b.Sub(centres, 0.5), real(minimum(maximum(axis.new - 1, 0), 1)))
    if mode == "half_pixel_symmetric":
        offset = b.Mul(b.Div(old, 2.0), b.Sub(1.0, b.Div(new, b.Mul(scale, old))))
        return b.Sub(b.Add(offset, centres), 0.5)
    raise NoMaskRule(f"its rule does not cover the coordinates {mode}")


def _rounded(call: MaskCall, m: Masks, axis: Axis, coordinates: Value) -> Any:
    b, way = m.b, _modes(call, m)[1]
    if way == "simple":
        way = "ceil" if axis.scale is not None and axis.scale < 1 else "floor"
    if way in ("floor", "ceil"):
        return b.op(way.title(), coordinates)
    below = b.Floor(coordinates)
    past_the_middle = b.Sub(b.Sub(coordinates, below), 0.5)
    goes_up = b.Greater(past_the_middle, _TIE if way == "round_prefer_floor" else -_TIE)
    return b.Add(below, b.Cast(goes_up, to=_FLOAT))


def _linear_taps(m: Masks, coordinates: Value) -> list[tuple[Value, Value]]:
    """The places that are read, each with its weights."""
    b = m.b
    below = b.Floor(coordinates)
    share = b.Sub(coordinates, below)
    return [(below, b.Sub(1.0, share)), (b.Add(below, 1.0), share)]


def _cubic_taps(call: MaskCall, m: Masks, coordinates: Value, last: Value) -> list[tuple[Value, Value]]:
    b, a = m.b, call.attrs.get("cubic_coeff_a", -0.75)
    below, taps = b.Floor(coordinates), []
    for offset in (-1.0, 0.0, 1.0, 2.0):
        places = b.Add(below, offset)
        distance = b.Abs(b.Sub(coordinates, places))
        coefficients = (a + 2, -(a + 3), 0.0, 1.0) if offset in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
        weight = b.value(coefficients[0])
        for coefficient in coefficients[1:]:
            weight = b.Add(b.Mul(weight, distance), coefficient)
        if call.attrs.get("exclude_outside"):
            weight = b.Where(b.Or(b.Less(places, 0.0), b.Greater(places, last)), 0.0, weight)
        taps.append((places, weight))
    if not call.attrs.get("exclude_outside"):
        return taps
    total = reduce(b.Add, [weight for _, weight in taps])
    safe = b.Where(b.Less(b.Abs(total), 1e-12), 1.0, total)  # In the padding, every place may be outside.
    return [(places, b.Div(weight, safe)) for places, weight in taps]
