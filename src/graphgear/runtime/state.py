"""`State`, which feeds a step's carried outputs to the next step."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from graphgear.errors import NoGearError, UsageError
from graphgear.plan.data import Array
from graphgear.plan.pieces import cut_pieces, join_pieces
from graphgear.plan.routes import Place, Route, sizes_by_place
from graphgear.runtime.counts import Visit
from graphgear.runtime.prompts import Pieces
from graphgear.runtime.router import Padded
from graphgear.runtime.server import Choice, Server


class _Held(NamedTuple):
    """A carried value in the leading corner of a buffer, whose other elements are zeros."""

    buffer: Array
    shape: tuple[int, ...]

    @property
    def value(self) -> Array:
        return self.buffer[tuple(map(slice, self.shape))] if self.shape else self.buffer

    def within(self, shape: Sequence[int]) -> "_Held":
        if self.buffer.shape == tuple(shape):
            return self
        moved = _Held(_zeros(shape, self.buffer.dtype), self.shape)
        moved.value[...] = self.value
        return moved

    def clear_padding(self) -> None:
        for axis, size in enumerate(self.shape):
            if size < self.buffer.shape[axis]:
                self.buffer[(slice(None),) * axis + (slice(size, None),)] = _zeros((), self.buffer.dtype)


class State:
    """What one conversation or stream carries from step to step. `Session.new_state` makes one.

    States are independent of each other, and each may be used on a thread of its own.
    """

    def __init__(self, server: Server, start: Mapping[str, Any]) -> None:
        if not server.plan.carry:
            raise UsageError(
                "nothing is carried, so there is no state",
                fix='Compile with --carry OUTPUT=INPUT, such as --carry "present.*=past_key_values.*".',
            )
        self._server = server
        self._inputs = {each.output: each.input for each in server.plan.carry}
        self._carried = frozenset(self._inputs.values())
        self._overridable = {port.name for port in server.plan.inputs if port.overridable} & self._carried
        self._held: dict[str, _Held] = {}
        self.reset(start)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """As `Session.run`, without the carried inputs. One that is fed all the same replaces what was carried.

        A step that fails leaves the state as it was. Asking for a carried output copies it.
        """
        server, names = self._server, output_names or self._server.interface.outputs
        server.interface.require_outputs(names)
        feeds = server.interface.checked(input_feed, self._carried)
        fed = {name: feeds[name] for name in self._carried if input_feed.get(name) is not None}
        held = self._held | self._copies(fed)
        if len(held) < len(self._carried):
            held |= self._first_values(feeds, held)
        outputs = self._step(feeds, held, run_options)
        self._held = held
        carried = {output: held[name] for output, name in self._inputs.items() if name in held}
        values = [carried[name].value.copy() if name in carried else outputs[name] for name in names]
        return list(map(server.as_declared, names, values))

    def reset(self, start: Mapping[str, Any] | None = None) -> None:
        """Start again, from the given values of some carried inputs. The others take their defaults, or zeros."""
        if unknown := (start or {}).keys() - self._carried:
            raise UsageError(f'"{min(unknown)}" is no carried input', fix=f"One that is: {min(self._carried)}.")
        self._held = self._copies(self._server.interface.as_arrays(start or {}))

    def truncate(self, length: int) -> None:
        """Keep the first `length` positions of each cache, as if no later one had been fed."""
        plan = self._server.plan
        axes = {each.input: each.cache_axis for each in plan.carry if each.cache_axis is not None}
        constant = {self._inputs[output] for gear in plan.gears for output in gear.placeholders}
        if others := self._carried - axes.keys() - constant:
            raise UsageError(
                f'the state cannot be cut back, as "{min(others)}" is no cache that only gains rows',
                fix="Start again with reset(), and feed the earlier positions once more.",
            )
        lengths = {self._held[name].shape[axis] if name in self._held else 0 for name, axis in axes.items()} or {0}
        if len(lengths) > 1:
            raise UsageError("the state cannot be cut back, as its caches differ in length", fix="Use reset().")
        if not isinstance(length, int | np.integer) or not 0 <= length <= max(lengths):
            raise UsageError(
                f"the state holds {max(lengths)} positions, and cannot be cut back to {length!r}",
                fix="Give a whole number from 0 up to that.",
            )
        for name in axes.keys() & self._held.keys():
            buffer, shape = self._held[name]
            self._held[name] = _Held(buffer, (*shape[: axes[name]], int(length), *shape[axes[name] + 1 :]))
            self._held[name].clear_padding()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of the carried inputs at the next step. Before the first, only those that were given a value."""
        return {name: held.shape for name, held in self._held.items()}

    def _step(self, feeds: dict[str, Any], held: dict[str, _Held], options: Any) -> dict[str, Any]:
        """Change `held` to what the next step takes. If that fails, its earlier buffers are as they were."""
        server, before = self._server, dict(held)
        request = _with_values(feeds, held)
        shapes = server.interface.shapes_of(request)
        choice = server.router.choose(shapes, server.interface.switches_of(feeds))
        if choice is None and not server.router.table.has_fallback:
            self._require_room(held)
        with server.counting(shapes) as visit:
            try:
                return self._serve(request, held, server.choose(request, shapes, visit), options, visit)
            except BaseException as error:  # An interrupt too may come after a piece has written its rows.
                for each in before.values():
                    each.clear_padding()
                if not server.falls_back_on(error, visit):
                    raise
            held.clear()
            held.update(before)
            return self._serve(request, held, None, options, visit)

    def _serve(
        self, request: dict[str, Any], held: dict[str, _Held], choice: Choice, options: Any, visit: Visit
    ) -> dict[str, Any]:
        server = self._server
        if isinstance(choice, Pieces):
            cut = cut_pieces(choice.causal, request, choice.lengths, choice.later_switches)
            pieces = (_with_values(piece, held) for piece in cut)
            answers = (self._serve(piece, held, server.choose_for_part(piece), options, visit) for piece in pieces)
            return join_pieces(choice.causal, answers)
        if not isinstance(choice, Padded):
            outputs = server.whole_outputs(request, choice, options, visit)
            self._carry(outputs, held, {}, server.placeholders_for(request))
            return outputs
        if server.plan.masking is not None and not server.takes_real_sizes:
            held.update({name: each.within(server.router.gears[choice.gear][name]) for name, each in held.items()})
            request = request | {name: each.buffer for name, each in held.items()}
        outputs = server.run_padded(request, choice, options, visit)
        self._carry(outputs, held, server.appended(choice.gear), server.plan.gears[choice.gear].placeholders)
        return outputs

    def _carry(
        self,
        outputs: dict[str, Any],
        held: dict[str, _Held],
        appended: Mapping[str, int],
        placeholders: Collection[str],
    ) -> None:
        for output, name in self._inputs.items():
            if output in appended:
                held[name] = self._extended(name, held[name], outputs[output], appended[output])
            elif output not in placeholders:
                held[name] = _Held(outputs[output], outputs[output].shape)

    def _extended(self, name: str, held: _Held, rows: Array, axis: int) -> _Held:
        start, length = held.shape[axis], held.shape[axis] + rows.shape[axis]
        if length > held.buffer.shape[axis]:
            bounds = [gear[name][axis] for gear in self._server.router.gears]
            room = min((bound for bound in bounds if bound >= length), default=length)
            held = held.within([room if other == axis else size for other, size in enumerate(held.buffer.shape)])
        longer = _Held(held.buffer, (*held.shape[:axis], length, *held.shape[axis + 1 :]))
        longer.value[(slice(None),) * axis + (slice(start, None),)] = rows
        return longer

    def _copies(self, arrays: Mapping[str, Array]) -> dict[str, _Held]:
        """They are held in the types that the gears take, so that no step has to convert them."""
        return {name: _Held(array.copy(), array.shape) for name, array in self._server.as_carried(arrays).items()}

    def _first_values(self, feeds: Mapping[str, Any], held: Mapping[str, _Held]) -> dict[str, _Held]:
        """Of the inputs that are not held. One file keeps its defaults to itself, and those are left unfed."""
        missing = self._carried - held.keys()
        defaults = {name: feeds[name] for name in missing & self._overridable if name in feeds}
        known = {**feeds, **{name: each.value for name, each in held.items()}}
        return self._copies(defaults | self._first_zeros(known, missing - self._overridable))

    def _first_zeros(self, known: dict[str, Any], missing: Collection[str]) -> dict[str, Array]:
        """A size that the request does not settle is the least that a gear takes, which for a cache is 0.

        If the model cannot run on that, it is 1 on each axis that the model broadcasts.
        """
        interface, router = self._server.interface, self._server.router
        shapes = zip(router.names, interface.shapes_of(known))
        given = sizes_by_place({name: shape for name, shape in shapes if name not in missing})
        settled: dict[Place, int] = {}
        for dimension in self._server.plan.dimensions:
            for place in given.keys() & dimension.places:
                settled |= dict.fromkeys(dimension.places, given[place])

        def zeros_for(route: Route, ones: Collection[Place] = ()) -> dict[str, Array]:
            sizes, gear = route.least | dict.fromkeys(ones, 1) | settled, router.gears[route.gear]
            shapes = {name: [sizes[name, axis] for axis in range(len(gear[name]))] for name in missing}
            return {name: _zeros(shape, interface.dtypes[name]) for name, shape in shapes.items()}

        def is_served(zeros: dict[str, Array]) -> bool:
            try:
                return router.choose(interface.shapes_of(known | zeros), interface.switches_of(known)) is not None
            except NoGearError:
                return False

        least = sorted(map(zeros_for, router.table.routes), key=lambda zeros: sum(z.size for z in zeros.values()))
        dummies = (zeros_for(route, self._broadcast_places(route)) for route in router.table.routes)
        return next(filter(is_served, chain(least, dummies)), least[0])

    def _broadcast_places(self, route: Route) -> list[Place]:
        """The axes that may be empty by their route, and on which a gear takes a 1 in place of another size."""
        masking, masks = self._server.plan.masking, self._server.plan.gears[route.gear].masks
        if masking is None or masks is None:
            return []
        ways = [way for requirement in masks.requirements for way in requirement.any_of]
        broadcast = [dimension for dimension in masking.dimensions if (dimension.name, "==", 1) in ways]
        return [place for dimension in broadcast for place in dimension.places if route.least[place] == 0]

    def _require_room(self, held: Mapping[str, _Held]) -> None:
        router = self._server.router
        for name, each in held.items():
            for axis, size in enumerate(each.shape[: len(router.gears[0][name])]):
                if size > (largest := max(gear[name][axis] for gear in router.gears)):
                    raise NoGearError(
                        f'the state is full: "{name}" has grown to {size} on axis {axis}, and the largest gear takes '
                        f"{largest}",
                        fix="Start again with reset(), or compile a larger gear.",
                    )


def _with_values(feeds: dict[str, Any], held: Mapping[str, _Held]) -> dict[str, Any]:
    return feeds | {name: each.value for name, each in held.items()}


def _zeros(shape: Sequence[int], dtype: Any) -> Array:
    return np.full(shape, "", dtype) if np.dtype(dtype).hasobject else np.zeros(shape, dtype)
