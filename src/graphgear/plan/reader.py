"""Reading the plan of a bundle or of a one-file output, and checking it before anything runs."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from graphgear.errors import BundleError
from graphgear.files import wire
from graphgear.files.checksums import checksum_of
from graphgear.files.paths import file_beside
from graphgear.plan.data import Data
from graphgear.plan.formulas import number_of
from graphgear.plan.metadata import read_metadata
from graphgear.plan.migration import migrate
from graphgear.plan.routes import VALUE, own_sizes, routes_of
from graphgear.plan.schema import (
    FORMAT,
    METADATA_KEY,
    PLAN_FILE,
    WEIGHTS_FILE,
    Block,
    Branch,
    Code,
    Gear,
    JoinedBlock,
    Jump,
    Plan,
    Return,
    Tiling,
    code_inputs,
    gear_shapes,
)
from graphgear.plan.steps import Call, Run
from graphgear.plan.tile_checks import tiling_faults

RECOMPILE = "Copy it again in full, or compile the model again."


class _Signature(NamedTuple):
    parameters: int
    results: int


class _Version(msgspec.Struct):
    format: int


def read_plan(path: Path | bytes) -> Plan:
    """The plan of a bundle's folder or of a compiled .onnx file, which may be given as its bytes."""
    text = plan_text(path)
    if text is None:
        raise BundleError(
            f"{shown(path)} is truncated, or was not written by graphgear", fix="Run `graphgear compile`."
        )
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version > FORMAT:
            raise BundleError(
                f"{shown(path)} has format {version}, which is newer than the format {FORMAT} that this graphgear "
                "reads",
                fix="Upgrade graphgear.",
            )
        plan = msgspec.json.decode(text, type=Plan) if version == FORMAT else migrate(text)
        fault = next(_faults(plan, path), None)
    except (msgspec.MsgspecError, ValueError, TypeError, OSError, RecursionError) as error:
        fault = f"its plan cannot be read: {error}"
    if fault is not None:
        raise damaged(path, fault)
    return plan


def stored_format(path: Path) -> int:
    """The format that a plan was written in. Needs: `read_plan` accepts it."""
    return msgspec.json.decode(plan_text(path) or b"", type=_Version).format


def shown(source: Path | bytes) -> str:
    return "the model that was given as bytes" if isinstance(source, bytes) else str(source)


def damaged(path: Path | bytes, fault: str) -> BundleError:
    return BundleError(f"{shown(path)} is damaged: {fault}", fix=RECOMPILE)


def changed_files(folder: Path, plan: Plan) -> list[str]:
    """Those whose checksums are not the plan's. It reads all the weights, a piece at a time."""
    return _differing(folder, plan.checksums)


def changed_simulator_files(folder: Path, plan: Plan) -> list[str]:
    return _differing(folder, plan.simulator_checksums)


def _differing(folder: Path, checksums: dict[str, str]) -> list[str]:
    return [name for name, checksum in checksums.items() if _checksum_in(folder, name) != checksum]


def require_intact(folder: Path, plan: Plan) -> None:
    if changed := changed_files(folder, plan):
        raise damaged(folder, f"{changed[0]} is missing, has changed, or is from another compile than {PLAN_FILE}")


def _checksum_in(folder: Path, name: str) -> str | None:
    file = file_beside(folder / PLAN_FILE, name)
    try:
        return checksum_of(file) if file is not None and file.is_file() else None
    except OSError:
        return None


def plan_text(path: Path | bytes) -> bytes | None:
    """None if the path is neither a bundle nor a compiled file."""
    try:
        if isinstance(path, Path) and path.is_dir():
            if (path / WEIGHTS_FILE).exists() and not (path / PLAN_FILE).exists():
                raise damaged(path, f"{PLAN_FILE} is missing")
            return (path / PLAN_FILE).read_bytes() if (path / PLAN_FILE).exists() else None
        return read_metadata(path).custom_metadata_map.get(METADATA_KEY, "").encode() or None
    except OSError as error:
        raise BundleError(
            f"cannot read {shown(path)}: {error.strerror}", fix="Give a bundle or a compiled .onnx file."
        ) from error
    except ValueError:
        return None


def _faults(plan: Plan, path: Path | bytes) -> Iterator[str]:
    """What msgspec cannot see: parts that disagree. Each check relies on those before it, so take only the first."""
    inputs, outputs = {port.name for port in plan.inputs}, {port.name for port in plan.outputs}
    ranks = {name: len(shape) for name, shape in gear_shapes(plan.gears[0]).items()}
    for gear in plan.gears:
        if gear.inputs.keys() != inputs or {n: len(shape) for n, shape in gear_shapes(gear).items()} != ranks:
            yield "a gear does not match the plan's inputs"
    axes = plan.padding.axes if plan.padding else []
    places = [place for owner in plan.dimensions for place in owner.places] + [p for a in axes for p in a.places]
    if any(axis >= ranks.get(name, 0) for name, axis in places) or any(not axis.places for axis in axes):
        yield "a dimension names an axis that no input has"
    if any(crop.output not in outputs for axis in axes for crop in axis.crops):
        yield "a padded axis names an unknown output"
    yield from _mask_faults(plan, ranks)
    yield from _carry_faults(plan, ranks)
    yield from _split_faults(plan, ranks)
    yield from _route_faults(plan)
    if isinstance(path, Path) and path.is_dir():
        yield from _file_faults(plan, path)
        for block in plan.blocks:
            if (len(block.input_types), len(block.output_types)) != (len(block.inputs), len(block.outputs)):
                yield f"the types of {block.file} do not match its ports"
            yield from _type_faults(block.input_types + block.output_types, plan)
        if not all(_matches(branch, plan.blocks) for each in plan.joined for branch in each.branches):
            yield "a joined model does not match the blocks"
        for gear in [*plan.gears, *filter(None, [plan.fallback])]:
            results = len(plan.outputs) + (len(gear.masks.inner) if gear.masks else 0)
            signature = _Signature(len(code_inputs(plan) if gear.masks else plan.inputs), results)
            yield from _code_faults(gear.code, signature, plan) if gear.code else ["a gear has no code"]
        for gear in plan.gears:
            yield from _stage_faults(gear.tiling, plan) if gear.tiling else ()
        for port in plan.inputs:
            yield from _data_faults(port.default, plan) if port.default else ()
    elif any(gear.tiling for gear in plan.gears):
        yield "it has tiles, and is no bundle"


def _stage_faults(tiling: Tiling, plan: Plan) -> Iterator[str]:
    yield from tiling_faults(tiling, plan)
    for stage in filter(None, [tiling.prelude, *tiling.stages, *tiling.untiled]):
        results = len(stage.outputs) + (len(tiling.inner) if stage is tiling.prelude else 0)
        if stage.section >= len(plan.sections):
            yield "a stage runs a section that is not there"
        yield from _code_faults(plan.sections[stage.section], _Signature(1 + len(stage.inputs), results), plan)


def _route_faults(plan: Plan) -> Iterator[str]:
    columns, rows = plan.routing.columns, plan.routing.routes
    if sorted(row.gear for row in rows) != list(range(len(plan.gears))):
        yield "it has not one route for each gear"
    if sorted(place for column in columns for place in column) != sorted(own_sizes(plan.gears[0])):
        yield "the columns of its routes do not match its inputs"
    if any(not len(row.least) == len(row.most) == len(columns) for row in rows):
        yield "a route has not one range for each column"
    for route in routes_of(plan.gears, plan.routing):
        if route.most != own_sizes(plan.gears[route.gear]):
            yield "a route does not match its gear"
        if any(size < 0 and axis != VALUE for (_, axis), size in route.least.items()):
            yield "a route takes a negative size"


def _carry_faults(plan: Plan, ranks: dict[str, int]) -> Iterator[str]:
    carry = {each.output: each.input for each in plan.carry}
    if not carry.keys() <= {port.name for port in plan.outputs} or not ranks.keys() >= set(carry.values()):
        yield "what is carried is not among its outputs and inputs"
    for gear in plan.gears:
        if list(gear.switches) != list(plan.gears[0].switches) or not gear.switches.keys() <= ranks.keys():
            yield "a gear's switches do not match the plan's inputs"
        if not carry.keys() <= gear.outputs.keys():
            yield "a gear lacks an output that is carried"
        appends = gear.masks.appends if gear.masks else {}
        if any(axis >= ranks.get(carry.get(output, ""), 0) for output, axis in appends.items()):
            yield "a gear appends to something that is not carried"


def _split_faults(plan: Plan, ranks: dict[str, int]) -> Iterator[str]:
    places = [place for each in plan.row_by_row for place in each.places]
    places += [(each.input, each.cache_axis) for each in plan.carry if each.cache_axis is not None]
    if causal := plan.causal:
        places += [*causal.places, *causal.totals, *causal.pasts, *((name, 0) for name in causal.unpadded)]
        if not causal.output_axes.keys() <= plan.gears[0].outputs.keys():
            yield "its pieces name an unknown output"
        if any(turn.later.keys() != plan.gears[0].switches.keys() for turn in causal.turns):
            yield "the switches of its pieces do not match the gears"
    if any(axis >= ranks.get(name, 0) for name, axis in places):
        yield "a batch, a cache or a piece names an axis that no input has"
    if any(each.output_axes.keys() != plan.gears[0].outputs.keys() for each in plan.row_by_row):
        yield "the rows of a batch do not match the plan's outputs"


def _mask_faults(plan: Plan, ranks: dict[str, int]) -> Iterator[str]:
    masking, masks = plan.masking, [gear.masks for gear in plan.gears if gear.masks is not None]
    if len(masks) != (len(plan.gears) if masking else 0):
        yield "only some of its gears are masked"
    if masking is None:
        return
    places = [place for each in masking.dimensions for place in each.places]
    places += [place for each in masking.derived for place in each.places]
    if any(axis >= ranks.get(name, 0) for name, axis in places):
        yield "a masked dimension names an axis that no input has"
    formulas = [derived.size for derived in masking.derived]
    for each in masks:
        formulas += [size for shape in each.outputs.values() for size in shape if size is not None]
        formulas += [
            size
            for need in each.requirements + each.inner_requirements
            for left, _, right in need.any_of
            for size in (left, right)
        ]
    joins = [each.splitting.output_axes for each in masking.dimensions if each.splitting]
    if not all(_fits_outputs(gear, joins) for gear in plan.gears):
        yield "a crop or a split does not match the plan's outputs"
    ones = {dimension.name: 1 for dimension in masking.dimensions}
    ones |= {inner.name: 1 for each in masks for inner in each.inner}
    try:
        for formula in formulas:
            number_of(formula, ones)
    except KeyError as error:
        yield f"a formula uses {error}, which is no dimension"


def _fits_outputs(gear: Gear, joins: list[dict[str, int]]) -> bool:
    crops = gear.masks.outputs if gear.masks else {}
    if not crops.keys() <= gear.outputs.keys() or any(axes.keys() != gear.outputs.keys() for axes in joins):
        return False
    return all(
        len(crops.get(name, buffer.shape)) == len(buffer.shape)
        and all(axes[name] < len(buffer.shape) for axes in joins)
        for name, buffer in gear.outputs.items()
        if buffer.shape is not None
    )


def _file_names(plan: Plan) -> list[str]:
    return [WEIGHTS_FILE, *(block.file for block in plan.blocks), *(joined.file for joined in plan.joined)]


def _file_faults(plan: Plan, folder: Path) -> Iterator[str]:
    for name in _file_names(plan):
        file = file_beside(folder / PLAN_FILE, name)
        if file is None:
            yield f'its plan names "{name}", which is outside the bundle'
        elif not file.is_file():
            yield f"{name} is missing"
        elif name == WEIGHTS_FILE:
            if file.stat().st_size != plan.weights_bytes:
                yield f"{name} has {file.stat().st_size:,} bytes, not {plan.weights_bytes:,}"
        elif plan.built_by and file.suffix != ".onnx":
            continue  # A vendor's file is checked by its checksum alone.
        elif not _is_whole_model(file.read_bytes()):
            yield f"{name} is truncated, or is not an ONNX model"


def _matches(use: Run | JoinedBlock, blocks: list[Block]) -> bool:
    if use.block >= len(blocks):
        return False
    return (len(use.inputs), len(use.outputs)) == (len(blocks[use.block].inputs), len(blocks[use.block].outputs))


def _is_whole_model(data: bytes) -> bool:
    try:
        return {wire.Model.GRAPH, wire.Model.OPSET} <= {field[0] for field in wire.fields(data, 0, len(data))}
    except ValueError:
        return False


def _code_faults(code: Code, signature: _Signature, plan: Plan) -> Iterator[str]:
    if len(code.segments[0].parameters) != signature.parameters:
        yield "a gear's code does not take the plan's inputs"
    slots: list[int | None] = [*code.constants]
    for data in code.constants.values():
        yield from _data_faults(data, plan)
    for segment in code.segments:
        slots += segment.parameters
        for step in segment.steps:
            slots += [*step.inputs, *step.outputs]
            if isinstance(step, Call):
                slots += [selector.slot for selector in step.selectors]
                yield from _call_faults(step, plan)
            elif isinstance(step, Run) and not _matches(step, plan.blocks):
                yield "a step does not match its block"
        match segment.exit:
            case Return(values):
                slots += values
                is_sound = len(values) == signature.results
            case Jump(target, values):
                slots += values
                is_sound = target < len(code.segments) and len(values) == len(code.segments[target].parameters)
            case Branch(condition, if_true, if_false):
                slots.append(condition)
                is_sound = max(if_true, if_false) < len(code.segments)
        if not is_sound:
            yield f'the segment "{segment.name}" ends wrongly'
    if any(slot is not None and slot >= len(code.slots) for slot in slots):
        yield "a slot is out of range"
    yield from _type_faults(code.slots, plan)


def _call_faults(call: Call, plan: Plan) -> Iterator[str]:
    if len(call.sections) != math.prod(selector.gears for selector in call.selectors):
        yield "a step has not one section for each choice of inner gears"
    for number in call.sections:
        if number >= len(plan.sections):
            yield "a step calls a section that is not there"
        elif any(isinstance(step, Call) for segment in plan.sections[number].segments for step in segment.steps):
            yield "a section calls another"
        else:
            yield from _code_faults(plan.sections[number], _Signature(len(call.inputs), len(call.outputs)), plan)


def _type_faults(numbers: list[int], plan: Plan) -> Iterator[str]:
    if numbers and max(numbers) >= len(plan.types):
        yield "a slot or a port has a type that is not listed"


def _data_faults(data: Data, plan: Plan) -> Iterator[str]:
    if data.values is None:
        dtype = np.dtype(data.dtype)
        # Python objects are never made from a file's bytes.
        if (
            dtype.hasobject
            or (data.offset or 0) + dtype.itemsize * np.prod(data.shape, dtype=object) > plan.weights_bytes
        ):
            yield f"a constant lies outside {WEIGHTS_FILE}"
