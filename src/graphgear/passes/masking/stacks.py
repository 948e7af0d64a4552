"""What a loop gathers or scans, under masks.

A value is held either as a buffer or at its real size, on all axes alike. Where the number of trips has no bound, one
item may be a buffer while the stack of all is not, and so the padding comes off or goes on at the loop's edge.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphgear.core.graph import Graph, Node, Value
from graphgear.core.types import Dim, TensorType, Type, without_symbols
from graphgear.operators.call import axis_in
from graphgear.passes.masking.host_nodes import cut_to, padded_to
from graphgear.passes.masking.masker import Masker
from graphgear.sizes.expressions import Expr


class StackedResult(NamedTuple):
    """A result that has an item for each trip."""

    result: Value
    axis: int
    trips: Dim
    item: Type | None
    """As the body gives it. It has no symbols if the body decides a size, which then shows only in the real item."""

    def type_after_real_trips(self, masker: Masker) -> Type:
        item = masker.bounded(self.item)
        if not isinstance(item, TensorType) or item.dims is None:
            return masker.bounded(self.result.type)
        trips = self.trips if isinstance(self.trips, int) else None
        return TensorType(item.dtype, (*item.dims[: self.axis], trips, *item.dims[self.axis :]))

    def received(self, masker: Masker, gathered: Value) -> Value:
        """Without the padding of the items, unless the stack has a buffer too."""
        has_bound = not isinstance(self.trips, Expr) or masker.state.domain.covers(self.trips)
        if has_bound or not masker.has_buffer(self.item) or not self.result.is_used:
            return gathered
        sizes = enumerate(_dims(self.result.type))
        return cut_to(masker, gathered, {a: size for a, size in sizes if a != self.axis and isinstance(size, Expr)})


def stacks_of(loop: Node, body: Graph, axes: Sequence[int]) -> list[StackedResult]:
    """`axes` has the axis of the trips in each of the loop's last results."""
    stacks = []
    results, ports = loop.outputs[len(loop.outputs) - len(axes) :], body.ports[len(body.ports) - len(axes) :]
    for result, port, axis in zip(results, ports, axes):
        if dims := _dims(result.type):
            axis = axis_in(axis, len(dims))
        is_known_outside = bool(dims) and _dims(port.type) == (*dims[:axis], *dims[axis + 1 :])
        item = port.type if is_known_outside else without_symbols(port.type)
        stacks.append(StackedResult(result, axis, dims[axis] if dims else None, item))
    return stacks


def real_slices(masker: Masker, scanned: Value, axis: int, slice_type: Type | None) -> Value:
    """A scanned value with no slice but the real ones, each held as the body takes it."""
    value, dims = masker.value_of(scanned), _dims(scanned.type)
    if not masker.has_buffer(slice_type):
        return value
    axis = axis_in(axis, len(dims))
    if masker.has_buffer(scanned.type):
        return cut_to(masker, value, {axis: dims[axis]}) if isinstance(dims[axis], Expr) else value
    bounds = masker.masks.bounds(_dims(slice_type))
    padded = [other for other, size in enumerate(dims) if other != axis and isinstance(size, Expr)]
    return padded_to(masker, value, (*bounds[:axis], None, *bounds[axis:]), padded) if padded else value


def _dims(type_: Type | None) -> tuple[Any, ...]:
    return (type_.dims or ()) if isinstance(type_, TensorType) else ()
