"""A bundle of any format as a partition again. The weights stay in their files."""

from pathlib import Path

import numpy as np

from graphgear.compiler.partition.blocks import BlockProgram
from graphgear.compiler.partition.partition import Partition
from graphgear.compiler.partition.routines import Routine
from graphgear.core.graph import Constant
from graphgear.core.tensor import FileSlice, SourceFile, Tensor
from graphgear.core.types import byte_size, dtype_code
from graphgear.errors import ModelError, UsageError
from graphgear.onnx_io.loading import load_with_recorded_types
from graphgear.onnx_io.writer import interface_names
from graphgear.plan.data import Data, to_array
from graphgear.plan.reader import damaged, read_plan, require_intact
from graphgear.plan.schema import WEIGHTS_FILE, Block, Code, Plan, code_inputs


def read_partition(bundle: Path) -> Partition:
    plan = read_plan(bundle)
    if not bundle.is_dir():
        raise UsageError(f"{bundle} is one file, and has no blocks", fix="Compile to a bundle, such as -o model.gears.")
    if plan.built_by:
        raise UsageError(
            f"{bundle} is a build, whose blocks are compiled", fix="Give the bundle that it was built from."
        )
    weights = SourceFile.at(bundle / WEIGHTS_FILE)
    require_intact(bundle, plan)
    blocks = [_read_block(bundle, plan, block) for block in plan.blocks]
    interface = {*code_inputs(plan), *(port.name for port in plan.outputs)}
    interface.update(name for block in blocks if block.is_whole_gear for name in interface_names(block.program.main))
    return Partition(
        plan,
        blocks,
        [_routine(plan, gear.code, weights) for gear in (*plan.gears, plan.fallback) if gear and gear.code],
        [_routine(plan, code, weights) for code in plan.sections],
        {port.name: _constant(port.default, weights, port.name) for port in plan.inputs if port.default},
        frozenset(interface),
        [weights.path, *(bundle / block.file for block in plan.blocks)],
    )


def _read_block(bundle: Path, plan: Plan, block: Block) -> BlockProgram:
    file = bundle / block.file
    try:
        program = load_with_recorded_types(file)
    except ModelError as error:
        raise damaged(bundle, f"{block.file} cannot be read: {error.cause}") from error
    if set(program.sources) - {file.resolve(), (bundle / WEIGHTS_FILE).resolve()}:
        raise damaged(bundle, f"a weight of {block.file} lies outside {WEIGHTS_FILE}")
    if interface_names(program.main) != [*block.inputs, *block.outputs]:
        raise damaged(bundle, f"{block.file} does not have the ports that the plan lists")
    gives_the_outputs = block.outputs[: len(plan.outputs)] == [port.name for port in plan.outputs]
    return BlockProgram(program, block.host, is_whole_gear=gives_the_outputs and block.inputs == code_inputs(plan))


def _routine(plan: Plan, code: Code, weights: SourceFile) -> Routine:
    constants = {slot: _constant(data, weights, f"slot {slot}") for slot, data in code.constants.items()}
    return Routine([plan.types[number] for number in code.slots], constants, code.segments)


def _constant(data: Data, weights: SourceFile, name: str) -> Constant:
    if data.values is not None:
        return Constant(Tensor.of(to_array(data)), name)
    dtype, shape = dtype_code(np.dtype(data.dtype)), tuple(data.shape)
    return Constant(Tensor(dtype, shape, FileSlice(weights, data.offset or 0, byte_size(dtype, shape))), name)
