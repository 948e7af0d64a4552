"""Choosing the gear for a request."""

from collections.abc import Mapping

from graphgear.errors import NoGearError
from graphgear.plan.padding import cheapest_first
from graphgear.plan.schema import PaddedAxis, Plan, gear_shapes, show_shapes

RequestShapes = tuple[tuple[int, ...], ...]
"""The shapes of the tensor inputs, in the plan's order."""

_MAX_GEARS_SHOWN = 16


class Router:
    def __init__(self, plan: Plan) -> None:
        self.gears = [gear_shapes(gear) for gear in plan.gears]
        self.names = list(self.gears[0])
        self.exact = {tuple(gear[name] for name in self.names): index for index, gear in enumerate(self.gears)}
        self.axes = plan.padding.axes if plan.padding else []
        self._cheapest_first = cheapest_first(self.gears)
        self._padded_places = {place for axis in self.axes for place in axis.places}

    def sizes(self, shapes: Mapping[str, tuple[int, ...]]) -> list[int] | None:
        """The request's size on each padded axis. None if its inputs disagree, or if it cannot be padded at all."""
        if not self.axes or any(len(shapes[name]) != len(shape) for name, shape in self.gears[0].items()):
            return None
        found = [{shapes[name][index] for name, index in axis.places} for axis in self.axes]
        is_sound = all(len(sizes) == 1 and min(sizes) >= axis.smallest for sizes, axis in zip(found, self.axes))
        return [sizes.pop() for sizes in found] if is_sound else None

    def cheapest_fit(self, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
        return next((index for index in self._cheapest_first if self._fits(shapes, index, None)), None)

    def split(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[PaddedAxis, int] | None:
        """An axis along which the request can be served in parts, and the size of a part."""
        for axis in self.axes:
            name, place = axis.places[0]
            sizes = [
                gear[name][place] for i, gear in enumerate(self.gears) if axis.splits and self._fits(shapes, i, axis)
            ]
            if any(sizes):
                return axis, max(sizes)
        return None

    def refusal(self, shapes: Mapping[str, tuple[int, ...]]) -> NoGearError:
        listed = "; ".join(show_shapes(gear) for gear in self.gears[:_MAX_GEARS_SHOWN])
        more = len(self.gears) - _MAX_GEARS_SHOWN
        return NoGearError(
            f"no gear takes {show_shapes(dict(shapes))}",
            gears=listed + (f"; and {more} more" if more > 0 else ""),
            fix="Compile a gear for this shape" + ("." if self.axes else ", or compile with --on-miss pad or dynamic."),
        )

    def _fits(self, shapes: Mapping[str, tuple[int, ...]], index: int, free: PaddedAxis | None) -> bool:
        return all(
            size == room
            or ((name, place) in self._padded_places and (size < room or bool(free and (name, place) in free.places)))
            for name, shape in self.gears[index].items()
            for place, (size, room) in enumerate(zip(shapes[name], shape))
        )
