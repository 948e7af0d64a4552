"""`first_fit` of plan/routes.py as nodes. With them a one-file output chooses its gear, and that of each inner size."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from onnx import TensorProto

from graphgear.compiler.emit.runtime_quirks import also_failing_on_openvino, zero_or_refusal
from graphgear.core.graph import Value
from graphgear.core.types import Array
from graphgear.ir.builder import Builder
from graphgear.plan.routes import Place, Route, inner_routes


class Choice:
    """The first route that takes `sizes`, a vector with one for each of the routes' places.

    If `expected` is given, no route takes sizes that differ from it. With no places, the first route is chosen.
    """

    def __init__(
        self, builder: Builder, routes: Sequence[Route], sizes: Value | None, expected: Value | None = None
    ) -> None:
        self._builder, self._routes = builder, routes
        self._places = list(routes[0].most)
        self._gears = [route.gear for route in routes]
        self._position = builder.value(0) if sizes is None else self._first_fit(sizes, expected)
        """Among the routes. That of a miss is the one after the last."""

    @classmethod
    def of_inner_size(cls, builder: Builder, size: Value, name: str, gears: Sequence[int]) -> Self:
        checked = checked_inner_size(builder, size, name, gears[-1])
        return cls(builder, inner_routes(name, gears), builder.Reshape(checked, [1]))

    def refuse_a_miss(self, reason: str) -> None:
        b, miss = self._builder, len(self._routes)
        is_miss = b.Cast(b.Equal(self._position, miss), to=TensorProto.INT64)
        self._position = b.Add(self._position, zero_or_refusal(b, is_miss, reason))

    def is_chosen(self, gear: int) -> Value:
        """A miss chooses the gear after the last, which is the fallback."""
        chosen: Value = self._builder.Equal(self._position, [*self._gears, len(self._gears)].index(gear))
        return chosen

    def for_chosen(self, choices: Value) -> Value:
        """The chosen gear's entry of a vector that has one for each gear."""
        entry: Value = self._builder.Gather(choices, self._builder.Gather(self._gears, self._position))
        return entry

    def gear_size(self, place: Place) -> Value:
        size: Value = self._builder.Gather([route.most[place] for route in self._routes], self._position)
        return size

    def _first_fit(self, sizes: Value, expected: Value | None) -> Value:
        """Each route scores the places at which it takes the sizes. A miss scores just below a whole fit."""
        b, places = self._builder, len(self._places)
        fits = self._fits(sizes) if expected is None else b.And(self._fits(sizes), b.Equal(sizes, expected))
        scores = b.MatMul(b.Cast(fits, to=TensorProto.FLOAT), np.ones(places, np.float32))
        position: Value = b.ArgMax(b.Concat(scores, [places - 0.5], axis=0), axis=0, keepdims=0)
        return position

    def _fits(self, sizes: Value) -> Value:
        """For each route and place, whether the route takes the size there."""
        b = self._builder
        least = self._matrix([route.least for route in self._routes])
        most = self._matrix([route.most for route in self._routes])
        if np.array_equal(least, most):  # Opset 7 has no Less for integers.
            is_equal: Value = b.Equal(most, sizes)
            return is_equal
        is_within: Value = b.Not(b.Or(b.Less(sizes, least), b.Greater(sizes, most)))
        return is_within

    def _matrix(self, rows: Sequence[Mapping[Place, int]]) -> Array:
        return np.array([[row[place] for place in self._places] for row in rows], np.int64)


def checked_inner_size(b: Builder, size: Value, name: str, largest: int) -> Value:
    """The size, or a refusal. The error of the lookup gives its index, and so the size that was needed."""
    reason = f'the inner size "{name}" is past its largest gear, {largest}'
    zero = b.Gather(b.Expand(0, [largest + 1]), size, name=f"{reason}. It is the index")
    is_past = b.Cast(b.Less(largest, size), to=TensorProto.INT64)
    checked: Value = b.Add(size, also_failing_on_openvino(b, zero, is_past, reason))
    return checked
