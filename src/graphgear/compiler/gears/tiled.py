"""`--tile`: which axes of a masked gear may exceed it, and the stages that then serve the request."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import NamedTuple

from graphgear.base.limits import LARGEST_SPLIT, TILED_SIZE_LIMITS
from graphgear.compiler.frontend.options import Options
from graphgear.core.graph import Value
from graphgear.core.program import Program
from graphgear.errors import LimitError, MaskError, ShapeError
from graphgear.passes.masking.domains import gear_domain
from graphgear.passes.masking.gear import GearMasker
from graphgear.passes.masking.symbolic_program import Requirements, Symbolic, symbols_of
from graphgear.passes.reach.rules import ReachRules, sizes_of
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.tiling.cuts import CutFinder, TiledAxis
from graphgear.passes.tiling.dataflow import Dataflow
from graphgear.passes.tiling.locality import Locality, Obstacle
from graphgear.passes.tiling.placing import TilePlacer, Total
from graphgear.passes.tiling.stage_programs import StageMasker
from graphgear.passes.tiling.stages import Stage, find_stages, prelude_values
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom, symbols_in

Widen = Callable[[Mapping[str, int]], Symbolic]
"""Analyses the model anew, for the named dimensions and inner sizes up to these limits."""


class MaskedStage(NamedTuple):
    stage: Stage
    program: Program


class TiledGear(NamedTuple):
    flow: Dataflow
    axes: list[TiledAxis]
    sizes: list[Atom]
    """The dimensions, and then `finds`."""
    finds: list[Atom]
    """The numbers that data decides. The prelude gives them."""
    inner_gears: dict[Atom, tuple[int, ...]]
    requirements: Requirements
    totals: list[Total]
    prelude: MaskedStage | None
    stages: list[MaskedStage]
    untiled: list[MaskedStage]
    """If an inner size is tiled, all that follows the prelude at each of its gears."""
    outputs: list[Value]
    work: dict[TiledAxis, float]

    @property
    def programs(self) -> list[Program]:
        return [each.program for each in (self.prelude, *self.stages, *self.untiled) if each]


class Tiles(NamedTuple):
    gear: TiledGear | None
    obstacles: dict[str, str]
    """By axis, why it is not tiled."""


class _NotAlong(Exception):
    def __init__(self, obstacles: dict[str, str]) -> None:
        self.obstacles = obstacles


def tile_gear(narrow: Symbolic, bounds: Mapping[str, int], widen: Widen, masker: GearMasker, options: Options) -> Tiles:
    """`narrow` holds only up to the gears, so the proof needs an analysis of its own."""
    inner_gears = {atom.text: each.gears for atom, each in narrow.inner.items() if each.gears}
    gears = {name: (bounds[name],) for name in narrow.symbols} | inner_gears
    obstacles: dict[str, str] = {}
    if narrow.carried:
        obstacles = dict.fromkeys(gears, "the model carries a state")
    elif len(inner_gears) > 1:
        obstacles = dict.fromkeys(inner_gears, "the model has several inner sizes with gears")
    while names := [name for name in gears if name not in obstacles]:
        try:
            wide = _widest(narrow, {name: gears[name][-1] for name in names}, widen)
            return Tiles(_Tiler(wide, {name: gears[name] for name in names}, bounds, options).run(masker), obstacles)
        except _NotAlong as found:
            obstacles |= found.obstacles
        except Obstacle as obstacle:
            obstacles[names[0]] = str(obstacle)
        except (LimitError, MaskError, ShapeError) as error:
            obstacles[names[0]] = ": ".join(filter(None, [error.where.get("node"), error.cause]))
    return Tiles(None, obstacles)


def _widest(narrow: Symbolic, gears: Mapping[str, int], widen: Widen) -> Symbolic:
    """Up to the largest limit at which no size loses its formula, as one does past the integers that a float holds."""
    batches = {name: LARGEST_SPLIT for name in gears if "batch" in name.casefold()}
    known = {atom.text for atom in narrow.inner}
    for limit in TILED_SIZE_LIMITS[2 if len(gears) - len(batches) > 1 else 0 :]:  # Models multiply an image's sides.
        wide = widen({name: max(min(limit, batches.get(name, limit)), gear) for name, gear in gears.items()})
        if known.issuperset(atom.text for atom in wide.inner):
            break
    return wide


class _Tiler:
    def __init__(
        self, wide: Symbolic, gears: Mapping[str, tuple[int, ...]], bounds: Mapping[str, int], options: Options
    ) -> None:
        self._wide, self._bounds, self._options = wide, bounds, options
        atoms = wide.symbols | {atom.text: atom for atom in wide.inner}
        if missing := gears.keys() - atoms.keys():
            raise _NotAlong(dict.fromkeys(missing, "its size has no formula above the gear"))
        self._gears = {atoms[name]: sizes for name, sizes in gears.items()}
        self._rules = ReachRules(wide.program.opsets.get("", 0), options.elementwise)
        self._flow = Dataflow(wide)
        known = {*wide.symbols.values(), *wide.elements, *(a for a, each in wide.inner.items() if each.is_bounded)}
        asked = wide.requirements.get(wide.program.main, {})
        self._requirements = {each: demand for each, demand in asked.items() if each.symbols <= known}

    def run(self, masker: GearMasker) -> TiledGear:
        wide, plain = self._wide, self._flow
        localities = self._proved(plain)
        domain = self._domain()
        requirements = {
            each: demand
            for each, demand in self._requirements.items()
            if not each.symbols.isdisjoint(self._gears) or not domain.proves(each)
        }
        finds = [atom for atom in wide.inner if atom in domain.values]
        finds += [atom for atom in wide.elements if any(atom in each.symbols for each in requirements)]
        sizes = [*wide.symbols.values(), *finds]
        prelude = prelude_values(plain, set().union(*(each.dependent for each in localities)))

        flow = copy(plain)
        flow.replaced = {}
        knowledge = Specialiser(wide.program.opsets, self._options.folding, may_assume=True).knowledge
        placer = TilePlacer(flow, knowledge, sizes, localities)
        placer.rewrite()
        axes = self._axes(flow)
        finder = CutFinder(flow, axes, {atom: int(values[-1]) for atom, values in domain.values.items()})
        stages = [_without(stage, placer.tile) for stage in find_stages(flow, prelude, axes, placer.totals, finder)]
        _require_room(stages)

        writer = StageMasker(masker, placer.tile, sizes)
        inner_gears = {atom: gears for atom, gears in self._gears.items() if atom in wide.inner}
        given = {value for stage in stages for value in stage.gives}
        rest = [value for value in dict.fromkeys(plain.outputs) if flow.resolved(value) in given]
        whole = Stage(*plain.needed(rest, prelude.__contains__), rest, {})
        untiled = [
            MaskedStage(whole, writer.run(plain, whole, self._domain({atom: gear})))
            for atom, gears in inner_gears.items()
            for gear in gears
        ]
        first = self._prelude([*stages, *(each.stage for each in untiled)], flow.outputs, prelude, finds)
        return TiledGear(
            flow,
            axes,
            sizes,
            finds,
            inner_gears,
            requirements,
            placer.totals,
            MaskedStage(first, writer.run(plain, first, domain, finds)) if first.gives or finds else None,
            [MaskedStage(stage, writer.run(flow, stage, domain)) for stage in stages],
            untiled,
            flow.outputs,
            {axis: _work(axis, stages, finder) for axis in axes},
        )

    def _proved(self, flow: Dataflow) -> list[Locality]:
        localities, obstacles = [Locality(flow, self._rules, atom) for atom in self._gears], {}
        for locality in localities:
            try:
                for value in flow.outputs:
                    locality.require_local(value)
                    if sizes_of(value) is None:
                        raise Obstacle(value.producer, "gives an output whose shape is not known")
                self._require_sizes_known_first(locality)
            except Obstacle as obstacle:
                obstacles[locality.dimension.text] = str(obstacle)
        if obstacles:
            raise _NotAlong(obstacles)
        return localities

    def _require_sizes_known_first(self, locality: Locality) -> None:
        wide = self._wide
        for atom, inner in wide.inner.items():
            mentioned = symbols_in(inner.formula or 0) | symbols_in(inner.limit or 0)
            if locality.dimension in mentioned or not locality.dependent.isdisjoint(self._sources(atom)):
                raise Obstacle(inner.node, "has a size that the data along the axis decides")
        for atom in {atom for each in self._requirements for atom in each.symbols} & wide.elements.keys():
            if (value := wide.elements[atom][0]) in locality.dependent:
                raise Obstacle(value.producer, "gives a number that must be checked, and that the axis decides")

    def _sources(self, atom: Atom) -> list[Value]:
        """The values from which a number that data decides is read."""
        wide = self._wide
        if atom in wide.elements:
            return [wide.elements[atom][0]]
        if atom not in wide.inner:
            return []
        node, formula = wide.inner[atom][:2]
        if node.graph is not wide.program.main:
            raise Obstacle(node, "has a size that data decides, inside a body")
        if formula is None:
            return [value for value in node.outputs if atom in symbols_of(value.type)]
        return [
            value for part in sorted(symbols_in(formula), key=lambda part: part.text) for value in self._sources(part)
        ]

    def _domain(self, chosen: Mapping[Atom, int] = {}) -> Domain:
        """To a stage, an inner size that is tiled is a dimension like any other."""
        wide = self._wide
        as_dimensions = wide._replace(
            symbols=wide.symbols | {atom.text: atom for atom in self._gears},
            inner={atom: each for atom, each in wide.inner.items() if atom not in self._gears},
        )
        lengths = {atom.text: chosen.get(atom, gears[-1]) for atom, gears in self._gears.items()}
        return gear_domain(as_dimensions, {**self._bounds, **lengths}, with_inner=True)[0]

    def _axes(self, flow: Dataflow) -> list[TiledAxis]:
        nodes, inputs = flow.needed(flow.outputs, lambda _: False)
        values, axes = [*inputs, *(value for node in nodes for value in node.outputs)], []
        for atom, gears in self._gears.items():
            locality = Locality(flow, self._rules, atom)
            stride = locality.stride(values)
            if gears[-1] < (least := locality.shortest_tile(values) + stride - 1):
                raise _NotAlong({atom.text: _too_small(gears[-1], least)})
            axes.append(TiledAxis(locality, gears[-1], stride))
        return axes

    def _prelude(
        self, stages: Sequence[Stage], outputs: Sequence[Value], prelude: Collection[Value], finds: Sequence[Atom]
    ) -> Stage:
        given = {value for stage in stages for value in stage.gives}
        wanted = [value for stage in stages for value in stage.takes if value in prelude]
        wanted += [value for value in outputs if value not in given and (value.producer or value.graph is None)]
        gives = list(dict.fromkeys(wanted))
        sources = [value for atom in finds for value in self._sources(atom)]
        return Stage(*self._flow.needed([*gives, *sources], lambda _: False), gives, {})


def _without(stage: Stage, tile: Value) -> Stage:
    return stage._replace(takes=[value for value in stage.takes if value is not tile])


def _require_room(stages: Sequence[Stage]) -> None:
    needed: dict[TiledAxis, int] = {}
    for axis, overlap in (each for stage in stages for each in stage.overlaps.items()):
        if axis.step(overlap) <= 0:
            needed[axis] = max(needed.get(axis, 0), sum(overlap) + 2 * axis.stride - 1)
    if needed:
        raise _NotAlong({axis.locality.dimension.text: _too_small(axis.gear, least) for axis, least in needed.items()})


def _too_small(gear: int, least: int) -> str:
    return f"the gear of {gear} is too small for the overlap. {least} would do, and {2 * least} would waste less work"


def _work(axis: TiledAxis, stages: Sequence[Stage], finder: CutFinder) -> float:
    """With the overlap on this axis, and with what several passes repeat."""
    tiled = [stage for stage in stages if axis in stage.overlaps]
    once = sum(map(finder.work_of, {node for stage in tiled for node in stage.nodes}))
    done = sum(sum(map(finder.work_of, stage.nodes)) * axis.work(stage.overlaps[axis]) for stage in tiled)
    return round(done / once, 2) if once else 1.0
