"""The part of the plan that describes the interface and the gears, which both outputs share."""

from collections.abc import Sequence

from graphgear.compiler.analysis.census import count_operators
from graphgear.compiler.analysis.dynamic_sizes import DynamicParts
from graphgear.compiler.emit.carry_plan import describe_carry
from graphgear.compiler.emit.causal_plan import describe_causal
from graphgear.compiler.emit.mask_plan import (
    describe_gear_masks,
    describe_masking,
    heavy_and_dynamic,
    inner_findings,
    least_shapes_of,
    masked_nodes,
)
from graphgear.compiler.emit.tile_plan import describe_tiling, tile_findings
from graphgear.compiler.frontend.dimensions import confirmed_dimensions
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.gears.policies import GearPrograms
from graphgear.core.graph import Graph
from graphgear.core.types import OptionalType, SequenceType, TensorType, Type, dtype_name, numpy_dtype
from graphgear.plan.data import written_out
from graphgear.plan.routes import Place, make_routing
from graphgear.plan.schema import (
    FORMAT,
    Endpoint,
    Extent,
    Gear,
    Padding,
    Plan,
    Routing,
)
from graphgear.sizes.dimension_names import is_placeholder


def describe_plan(source: Source, made: GearPrograms, options: Options) -> Plan:
    main, listed, carry, report = source.program.main, source.gears, source.carry, source.report
    report.why_masked = made.why_masked
    report.warnings += made.warnings
    gears, programs, padding, masks = listed.shapes, made.programs, made.padding, made.masks
    findings, described = DynamicParts(), []
    for index, program in enumerate(programs):
        graphs = program.graphs
        described.append(_gear(main, program.main, sum(graph.node_count for graph in graphs)))
        if index < len(gears):
            findings.add_gear(index, graphs)
        if index == 0:
            report.operators_after = count_operators(graphs)
    report.dynamic, report.branches = list(findings.dynamic.values()), list(findings.branches)
    report.warnings += findings.warnings()
    least = None
    if masks is not None:
        report.masked, report.inner = masked_nodes(masks.gears), inner_findings(masks.gears)
        report.dynamic = heavy_and_dynamic(masks.gears)
        report.warnings += [f"{entry.node} is not static: {entry.cause}" for entry in report.dynamic]
        for entry, analysed in zip(described, masks.gears):
            entry.masks = describe_gear_masks(analysed)
        for entry, tiles in zip(described, masks.tiles):
            entry.tiling = describe_tiling(tiles.gear, made.stages) if tiles and tiles.gear else None
        report.tiles = tile_findings(masks.tiles)
        report.warnings += [f'"{each.name}" is not tiled, as {each.obstacle}' for each in report.tiles if each.obstacle]
        least = [least_shapes_of(masks.bounds, shapes, analysed) for shapes, analysed in zip(gears, masks.gears)]
    for entry, setting in zip(described, listed.settings):
        entry.switches = setting
    routing = make_routing(described[: len(gears)], least, padding)
    inputs, outputs = _ports(main, [program.main for program in programs], *_moving(padding, described, routing))
    plan = Plan(
        FORMAT,
        inputs,
        outputs,
        confirmed_dimensions(main, gears).independent,
        described[: len(gears)],
        routing,
        made.on_miss,
        {name: written_out(array) for name, array in listed.pins.items()},
        report,
        padding,
        described[-1] if made.has_fallback else None,
        masking=describe_masking(masks.bounds, masks.gears) if masks else None,
    )
    plan.target = options.target.name if options.target else None
    plan.row_by_row = list(made.row_by_row)
    describe_carry(plan, main, carry)
    if source.causal is not None:
        options.progress("checking a prompt in pieces", 0, 1)
        plan.causal = describe_causal(plan, source, source.causal)
    return plan


def _gear(source: Graph, graph: Graph, nodes: int) -> Gear:
    inputs = {parameter.name: _extent(parameter.type) for parameter in graph.parameters[: len(source.parameters)]}
    return Gear(inputs, {port.name: _extent(port.type) for port in graph.ports[: len(source.ports)]}, nodes)


def _moving(padding: Padding | None, gears: Sequence[Gear], routing: Routing) -> tuple[set[Place], set[Place]]:
    """The axes of the inputs and of the outputs that need not have a gear's size."""
    axes = padding.axes if padding else []
    padded, cropped = {p for a in axes for p in a.places}, {(c.output, c.axis) for a in axes for c in a.crops}
    for number, column in enumerate(routing.columns):
        if any(route.least[number] < route.most[number] for route in routing.routes):
            padded.update(column)
    for gear in gears:
        if gear.masks is not None:
            cropped |= set(gear.masks.appends.items())
            for name, shape in gear.masks.outputs.items():
                cropped |= {(name, axis) for axis, size in enumerate(shape) if not isinstance(size, int)}
    return padded, cropped


def _ports(
    source: Graph, gears: Sequence[Graph], padded: set[Place], cropped: set[Place]
) -> tuple[list[Endpoint], list[Endpoint]]:
    """The inputs and the outputs."""
    inputs = [
        _port(parameter.name, [gear.parameters[slot].type for gear in gears], parameter.type, padded)
        for slot, parameter in enumerate(source.parameters)
    ]
    for port, parameter in zip(inputs, source.parameters):
        port.overridable = parameter.default is not None
    outputs = [
        _port(port.name, [gear.ports[slot].type for gear in gears], port.type, cropped)
        for slot, port in enumerate(source.ports)
    ]
    return inputs, outputs


def _port(name: str, types: Sequence[Type | None], declared: Type | None, moving: set[tuple[str, int]]) -> Endpoint:
    """The largest size is found for each port apart, as ports peak in different gears."""
    first, extents = types[0], [_extent(type_) for type_ in types]
    dtype = numpy_dtype(first.dtype).name if isinstance(first, TensorType) and first.dtype else None
    port = Endpoint(name, _runtime_name(first), dtype, None, max_bytes=_largest([extent.bytes for extent in extents]))
    rows = [extent.shape for extent in extents if extent.shape is not None]
    if len(rows) == len(types) and len({len(row) for row in rows}) == 1:
        names = declared.dims if isinstance(declared, TensorType) and len(declared.dims or ()) == len(rows[0]) else None
        port.dims, port.max_shape = [], [_largest(sizes) for sizes in zip(*rows)]
        for axis, sizes in enumerate(zip(*rows)):
            is_fixed = len(set(sizes)) == 1 and sizes[0] is not None and (name, axis) not in moving
            port.dims.append(sizes[0] if is_fixed else _dimension_name(names[axis]) if names else None)
    return port


def _dimension_name(size: object) -> str | None:
    """Runtimes take axes with one name to be equal, so a placeholder must not pass for a name."""
    return size if isinstance(size, str) and not is_placeholder(size) else None


def _extent(type_: Type | None) -> Extent:
    if not isinstance(type_, TensorType) or type_.dims is None:
        return Extent(None, None)
    is_text = type_.dtype and numpy_dtype(type_.dtype).hasobject
    return Extent([size if isinstance(size, int) else None for size in type_.dims], None if is_text else type_.nbytes)


def _largest(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else max(size or 0 for size in sizes)


def _runtime_name(type_: Type | None) -> str:
    if isinstance(type_, TensorType):
        return f"tensor({dtype_name(type_.dtype)})"
    if isinstance(type_, SequenceType | OptionalType):
        return f"{'seq' if isinstance(type_, SequenceType) else 'optional'}({_runtime_name(type_.item)})"
    return str(type_)
