"""The part of the plan that tells a driver how to serve a request in tiles."""

import math
from collections.abc import Sequence

from graphgear.compiler.emit.mask_plan import split_requirements
from graphgear.compiler.gears.tiled import MaskedStage, TiledGear, Tiles
from graphgear.core.graph import Parameter, Value, element_type
from graphgear.core.program import Program
from graphgear.core.types import numpy_dtype
from graphgear.operators.masks.buffers import Buffer
from graphgear.passes.reach.rules import sizes_of
from graphgear.plan.findings import TileFinding
from graphgear.plan.formulas import as_formula
from graphgear.plan.schema import Initial, InnerSize, Stage, StoredTensor, TiledAxis, Tiling

_INITIAL: dict[float, Initial] = {0: "0", math.inf: "inf", -math.inf: "-inf"}


def describe_tiling(gear: TiledGear, sections: Sequence[Program]) -> Tiling:
    """`sections` are the programs of all gears' stages, with which the plan's sections begin."""
    numbers: dict[Value, int] = {}
    tensors: list[StoredTensor] = []
    # A total is one tensor before and after a tile. So is an output, whether tiles make it or not.
    same = {total.before: total.after for total in gear.totals}
    same |= dict(zip(gear.flow.symbolic.program.main.outputs, gear.outputs))

    def number(value: Value) -> int:
        value = same.get(value, value)
        if value not in numbers:
            numbers[value] = len(tensors)
            tensors.append(_tensor(gear, value))
        return numbers[value]

    def described(masked: MaskedStage) -> Stage:
        stage, program = masked
        return Stage(
            sections.index(program),
            list(map(number, stage.takes)),
            [list(Buffer(parameter, ()).shape) for parameter in program.main.parameters[1:]],
            list(map(number, stage.gives)),
            {axis.locality.dimension.text: overlap for axis, overlap in stage.overlaps.items()},
        )

    before, after = split_requirements(gear.requirements, gear.finds)
    inner = gear.flow.symbolic.inner
    gears = {atom: each.gears for atom, each in inner.items()} | gear.inner_gears
    return Tiling(
        axes=[TiledAxis(a.locality.dimension.text, a.gear, a.stride, a.locality.dimension.high) for a in gear.axes],
        sizes=[atom.text for atom in gear.sizes],
        tensors=tensors,
        prelude=described(gear.prelude) if gear.prelude else None,
        stages=list(map(described, gear.stages)),
        untiled=list(map(described, gear.untiled)),
        outputs=list(map(number, gear.outputs)),
        requirements=before,
        inner=[InnerSize(atom.text, list(gears.get(atom, ()))) for atom in gear.finds],
        inner_requirements=after,
    )


def tile_findings(gears: Sequence[Tiles | None]) -> list[TileFinding]:
    """For each axis, what holds at its largest gear that tiles it, or else the obstacle."""
    found: dict[str, TileFinding] = {}
    for tiles in filter(None, gears):
        for name, obstacle in tiles.obstacles.items():
            found.setdefault(name, TileFinding(name, obstacle))
        for axis, work in tiles.gear.work.items() if tiles.gear else ():
            name = axis.locality.dimension.text
            stages = [each.stage for each in tiles.gear.stages] if tiles.gear else []
            overlaps = [stage.overlaps[axis] for stage in stages if axis in stage.overlaps]
            if name not in found or found[name].gear < axis.gear:
                found[name] = TileFinding(name, "", axis.gear, overlaps, work)
    return list(found.values())


def _tensor(gear: TiledGear, value: Value) -> StoredTensor:
    follows = {
        axis.locality.dimension.text: (local.axis, local.scale.numerator, local.scale.denominator)
        for axis in gear.axes
        if (local := axis.locality.local.get(value))
    }
    return StoredTensor(
        numpy_dtype(element_type(value)).name,
        list(map(as_formula, sizes_of(value) or ())),
        follows,
        value.name if isinstance(value, Parameter) else None,
        next((_INITIAL[total.initial] for total in gear.totals if total.after is value), None),
    )
