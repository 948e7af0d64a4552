"""The input shapes at which `verify` compares: each gear's own, and others where a fault would show.

Under masks it tries these sizes, on each masked dimension alone and on all together:

- one below the gear, one above the gear before it, and one that the seed picks;
- 0, 1 and 2, as far as the gear takes them, and one below the least that it takes;
- for a size that fails a requirement, also the nearest size that meets it;
- for a batch that is split, one row more than the largest gear;
- with tiles, one above the gear, and one that the seed picks above twice the gear, which has a tile in the middle.

Proved plain padding is tried one below each gear, and at the least size that is padded.

The dynamic fallback counts as a gear. It is tried at the smallest gear's shapes, made longer by 1 and by the first
factor that misses the gears. It is also tried at the sample's shapes, and with a switch's value that no gear has.
Beside masks, it is tried just above the largest gear.
"""

import random
from collections.abc import Iterator, Mapping
from itertools import count, islice, product, takewhile
from typing import Any, NamedTuple

import numpy as np

from graphgear.errors import NoGearError
from graphgear.plan.formulas import is_met, number_of
from graphgear.plan.routes import Place, Route, sizes_by_place
from graphgear.plan.schema import Masking, Plan, gear_shapes
from graphgear.runtime.router import Padded, Router

Shapes = dict[str, tuple[int, ...]]
NamedSizes = dict[str, int]

_SMALL_SIZES = (0, 1, 2)
_MAX_STEPS = 128
"""How far to look for a size that meets the model's requirements, such as the next multiple of 32."""


class Trial(NamedTuple):
    gear: int
    """The one that serves it. If none does, or several do in parts, the one that it was chosen for."""
    shapes: Shapes
    is_served: bool = True
    """By what the plan says."""
    switches: Mapping[str, int] | None = None
    """If they are not its gear's."""
    is_above_gear: bool = False
    """Then tiles serve it."""

    @property
    def is_empty(self) -> bool:
        """onnxruntime runs some such requests that ONNX does not define, and fails or aborts on some that it does."""
        return any(0 in shape for shape in self.shapes.values())


def choose_trials(plan: Plan, seed: int, sample: Mapping[str, Any]) -> list[Trial]:
    if plan.masking is None:
        own = [Trial(index, gear_shapes(gear)) for index, gear in enumerate(plan.gears)]
        return own + (_for_fallback(plan, sample) if can_reach_fallback(plan) else _for_padding(plan))
    chooser, trials = _Chooser(plan, plan.masking, seed), {}
    for route in chooser.router.table.routes:
        for trial in (*chooser.for_gear(route), *chooser.for_tiles(route)):
            trials[*trial.shapes.values(), *plan.gears[trial.gear].switches.values()] = trial
    beyond = chooser.beyond_the_gears() if plan.fallback else []
    return sorted(trials.values(), key=lambda trial: trial.gear) + beyond


def can_reach_fallback(plan: Plan) -> bool:
    """Whether there is one, and the model takes some request that no gear does."""
    if plan.fallback is not None and plan.masking is not None:
        return bool(_Chooser(plan, plan.masking, 0).beyond_the_gears())
    return plan.fallback is not None and (bool(_free_places(plan)) or _other_switches(plan) is not None)


def _for_fallback(plan: Plan, sample: Mapping[str, Any]) -> list[Trial]:
    """The smallest gear with one dimension or all longer, with the sample's shapes, and with other switches."""
    gears = [gear_shapes(gear) for gear in plan.gears]
    smallest, rows = gears[plan.routing.routes[0].gear], []
    sizes = sizes_by_place(smallest)
    for places in filter(None, [*(dimension.places for dimension in plan.dimensions), _free_places(plan)]):
        longer = _resized(smallest, {place: sizes[place] + 1 for place in places})
        multiples = (_resized(smallest, {place: max(sizes[place], 1) * n for place in places}) for n in count(2))
        rows += [longer, next(row for row in multiples if row not in gears)]
    rows.append(smallest | {name: np.shape(sample[name]) for name in smallest if name in sample})
    trials = [Trial(len(gears), row) for at, row in enumerate(rows) if row not in [*gears, *rows[:at]]]
    switches = _other_switches(plan)
    return trials if switches is None else [*trials, Trial(len(gears), smallest, switches=switches)]


def _free_places(plan: Plan) -> list[Place]:
    """The axes on which the fallback takes any size."""
    shapes = {name: buffer.shape for name, buffer in plan.fallback.inputs.items()} if plan.fallback else {}
    places = sizes_by_place(gear_shapes(plan.gears[0]))
    return [(name, axis) for name, axis in places if (shape := shapes.get(name)) is None or shape[axis] is None]


def _resized(shapes: Shapes, sizes: Mapping[Place, int]) -> Shapes:
    return {
        name: tuple(sizes.get((name, axis), size) for axis, size in enumerate(shape)) for name, shape in shapes.items()
    }


def _other_switches(plan: Plan) -> dict[str, int] | None:
    """A setting that no gear has, if changing one switch makes one."""
    settings = [gear.switches for gear in plan.gears]
    booleans = {port.name for port in plan.inputs if port.dtype == "bool"}
    for setting in settings:
        for name, value in setting.items():
            other = setting | {name: 1 - value if name in booleans else value + 1}
            if other not in settings:
                return other
    return None


def _for_padding(plan: Plan) -> list[Trial]:
    """A check of the proof, if all padding has one: each gear with its axes shorter by 1, and as short as they get."""
    axes = plan.padding.axes if plan.padding else []
    if not axes or not all(axis.proved for axis in axes):
        return []
    router, trials = Router(plan), {}
    groups = [*(axis.places for axis in axes), [place for axis in axes for place in axis.places]]
    for route, places in product(router.table.routes, groups):
        shorter = {place: max(route.most[place] - 1, route.least[place]) for place in places}
        for sizes in (shorter, {place: route.least[place] for place in places}):
            shapes = {
                name: tuple(sizes.get((name, axis), size) for axis, size in enumerate(shape))
                for name, shape in router.gears[route.gear].items()
            }
            choice = router.choose(tuple(shapes.values()), ())
            if isinstance(choice, Padded) and shapes not in router.gears:
                trials[*shapes.values()] = Trial(choice.gear, shapes)
    return list(trials.values())


class _Chooser:
    def __init__(self, plan: Plan, masking: Masking, seed: int) -> None:
        self.router = Router(plan)
        self._gears = plan.gears
        self._masking = masking
        self._places = {dimension.name: dimension.places[0] for dimension in masking.dimensions}
        self._random = random.Random(seed)

    def for_gear(self, route: Route) -> Iterator[Trial]:
        most = {name: route.most[place] for name, place in self._places.items()}
        least = {name: route.least[place] for name, place in self._places.items() if route.least[place] < most[name]}
        yield from self._from(route, most, least, -1)
        for moved, step in self._starts(least, most):
            yield from self._from(route, most | moved, moved, step)
            yield from self._balanced(route, most | moved, [name for name in least if name not in moved] or list(least))
        for name in (each.name for each in self._masking.dimensions if each.splitting and each.name in least):
            in_parts = self._trial(route, most | {name: self._sizes_on(name)[-1] + 1})
            if in_parts.is_served:
                yield in_parts

    def for_tiles(self, route: Route) -> Iterator[Trial]:
        """Each tiled dimension alone, and all together."""
        tiling, most = self._gears[route.gear].tiling, {name: route.most[at] for name, at in self._places.items()}
        above = {
            axis.name: self._sizes_on(axis.name)[-1] + 1
            for axis in (tiling.axes if tiling else ())
            if axis.name in most
        }
        rows = [{name: size} for name, size in above.items()]
        rows += [{name: size + most[name] + self._random.randrange(size)} for name, size in above.items()]
        for row in filter(None, [*rows, above]):
            longer = ({name: size + steps for name, size in row.items()} for steps in range(_MAX_STEPS))
            trials = (self._trial(route, most | sizes) for sizes in longer)
            yield from islice((trial._replace(is_above_gear=True) for trial in trials if trial.is_served), 1)

    def beyond_the_gears(self) -> list[Trial]:
        """For the fallback: the largest gear with one dimension longer, and with all that are masked doubled."""
        route = self.router.table.routes[-1]
        most = {name: route.most[place] for name, place in self._places.items()}
        masked = [name for name, place in self._places.items() if route.least[place] < most[name]]
        rows = [most | {name: self._sizes_on(name)[-1] + 1} for name in most]
        rows.append(most | {name: 2 * most[name] for name in masked})
        switches, trials = self._gears[route.gear].switches, [self._trial(route, row) for row in rows]
        return [Trial(len(self._gears), each.shapes, switches=switches) for each in trials if not each.is_served]

    def _starts(self, least: NamedSizes, most: NamedSizes) -> Iterator[tuple[NamedSizes, int]]:
        """Sizes for each masked dimension alone and for all together, with the way to go if they are not served."""
        rows = [
            ({name: most[name] - 1 for name in least}, -1),
            ({name: self._gear_before(name, most[name]) + 1 for name in least}, 1),
            ({name: self._random.randrange(least[name], most[name]) for name in least}, 1),
            ({name: max(least[name] - 1, 0) for name in least}, 1),
            *(({name: min(max(size, least[name]), most[name]) for name in least}, 1) for size in _SMALL_SIZES),
        ]
        for row, step in rows:
            yield from (({name: size}, step) for name, size in row.items())
            yield row, step

    def _from(self, route: Route, start: NamedSizes, moving: NamedSizes, step: int) -> Iterator[Trial]:
        """These sizes. If they are to be refused, also the nearest that are served."""
        rows = (start | {name: start[name] + step * steps for name in moving} for steps in range(_MAX_STEPS))
        trials = (self._trial(route, row) for row in rows)
        for steps, trial in enumerate(takewhile(lambda trial: _is_within(trial.shapes, route), trials)):
            if trial.is_served:
                yield trial
                return
            if steps == 0 and not trial.is_empty:
                yield trial

    def _balanced(self, route: Route, sizes: NamedSizes, free: list[str]) -> Iterator[Trial]:
        """Where the model needs a sum such as total = past + new, these sizes with one changed so that it holds."""
        masks = self._gears[route.gear].masks
        failed = [each for each in masks.requirements if not is_met(each, sizes)] if masks else []
        equations = [(left, right) for each in failed for left, relation, right in each.any_of if relation == "=="]
        for (left, right), name in product(equations[:1], free):
            gap = number_of(left, sizes) - number_of(right, sizes)
            for size in (sizes[name] - gap, sizes[name] + gap):
                trial = self._trial(route, sizes | {name: max(size, 0)})
                if trial.is_served and _is_within(trial.shapes, route):
                    yield trial
                    return

    def _trial(self, route: Route, sizes: NamedSizes) -> Trial:
        at = {place: sizes[each.name] for each in self._masking.dimensions for place in each.places}
        at |= {place: number_of(each.size, sizes) for each in self._masking.derived for place in each.places}
        shapes = {
            name: tuple(at.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in self.router.gears[route.gear].items()
        }
        try:
            choice = self.router.choose(tuple(shapes.values()), tuple(self._gears[route.gear].switches.values()))
        except NoGearError:
            choice = None
        return Trial(choice.gear if isinstance(choice, Padded) else route.gear, shapes, choice is not None)

    def _sizes_on(self, name: str) -> list[int]:
        return sorted(route.most[self._places[name]] for route in self.router.table.routes)

    def _gear_before(self, name: str, size: int) -> int:
        return max((other for other in self._sizes_on(name) if other < size), default=0)


def _is_within(shapes: Mapping[str, tuple[int, ...]], route: Route) -> bool:
    """Whether masks promise the original's behaviour here: up to each bound, with each exact axis at its size."""
    return all(
        size == route.most[place] or (0 <= size < route.most[place] and route.least[place] < route.most[place])
        for place, size in sizes_by_place(shapes).items()
    )
