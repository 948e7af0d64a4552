"""A Fourier transform whose length is a real size, as a product with matrices that are made for that length."""

import math

from graphgear.core.graph import Value
from graphgear.operators.call import OpCall, replaced
from graphgear.operators.masks.buffers import NoMaskRule
from graphgear.operators.masks.call import MaskCall
from graphgear.operators.masks.toolkit import Masks
from graphgear.sizes.arithmetic import minimum, one_if_unequal
from graphgear.sizes.expressions import Size

_MAX_LENGTH = 2048
"""The matrices grow with its square."""


def gives_real_signal(call: OpCall) -> bool:
    """Whether it is the inverse of a one-sided transform."""
    return bool(call.attrs.get("onesided") and call.attrs.get("inverse"))


def transformed(call: MaskCall, m: Masks, axis: int, length: Size) -> Value:
    if m.bound(length) > _MAX_LENGTH:
        raise NoMaskRule(f"its rule covers lengths up to {_MAX_LENGTH:,}")
    b, signal = m.b, call.buffer()
    read = minimum(signal.sizes[axis], length)
    signal = m.fill(m.fitted(signal, replaced(signal.sizes, axis, read)), [axis], 0)
    cosines, sines = _matrices(call, m, length, signal.shape[axis], m.bound(call.result_sizes()[axis]))

    # The transformed axis goes last, after that of the real and imaginary parts.
    order = [*(other for other in signal.axes if other != axis), axis]
    parts, parts_axis = b.Transpose(signal.value, perm=order), len(order) - 2
    x = m.slice(parts, parts_axis, 0, 1)
    real, imaginary = b.MatMul(x, cosines), b.MatMul(x, sines)
    if signal.shape[-1] == 2:
        y = m.slice(parts, parts_axis, 1, 2)
        real, imaginary = b.Sub(real, b.MatMul(y, sines)), b.Add(imaginary, b.MatMul(y, cosines))
    joined = real if gives_real_signal(call) else b.Concat(real, imaginary, axis=parts_axis)
    result: Value = b.Transpose(joined, perm=[order.index(each) for each in signal.axes])
    return result


def _matrices(call: MaskCall, m: Masks, length: Size, rows: int, columns: int) -> tuple[Value, Value]:
    """Whole turns are taken out of the angles in integers, where nothing is rounded."""
    b, dtype, is_inverse = m.b, call.dtype(), call.attrs.get("inverse")
    steps = b.Mod(b.Mul(m.along(m.positions(rows), 0, 2), m.positions(columns)), m.number(length))
    step = b.Div(m.constant(math.tau if is_inverse else -math.tau, dtype), m.number(length, dtype))
    angles = b.Mul(b.Cast(steps, to=dtype), step)
    cosines, sines = b.Cos(angles), b.Sin(angles)
    if not is_inverse:
        return cosines, sines
    weights = m.constant(1, dtype)
    if gives_real_signal(call):  # A bin also stands for its mirror image, unless it is its own.
        counts = m.for_positions(rows, lambda at: 1 + one_if_unequal(at, 0) * one_if_unequal(2 * at, length))
        weights = m.along(b.Cast(counts, to=dtype), 0, 2)
    weights = b.Div(weights, m.number(length, dtype))
    return b.Mul(cosines, weights), b.Mul(sines, weights)
