"""Turning a block's Q/DQ nodes into ranges, and writing both."""

from pathlib import Path

import msgspec
import numpy as np
from onnx import TensorProto

from graphgear.compiler.analysis.census import is_heavy
from graphgear.core.graph import Constant, Graph, Node, Value, constant, element_type
from graphgear.core.program import Program
from graphgear.core.types import Array
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit
from graphgear.operators.kernels import Kernels
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE, Grid, grid_of, is_only_quantised, moved_slots
from graphgear.passes.type_inference import infer_types
from graphgear.toolchains.plain_blocks import with_plain_ports, write_block
from graphgear.toolchains.schemes.kpu import (
    fit_arithmetic_to_the_kpu,
    hold_wide_integers_in_floats,
    shrink_large_weights,
)
from graphgear.toolchains.schemes.ranges import WIDTHS, Range, Ranges, add_plain_ranges, scheme_entry

_CUTTING = ("Clip", "HardSigmoid", "Relu", "Sigmoid", "Softmax")
_KEEPING_SIGNS = ("Add", "AveragePool", "Div", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Mul", "ReduceMean")


def write_with_scheme(program: Program, target: Path) -> Path:
    """Write the float block, and return the scheme file that is written beside it."""
    floats = with_plain_ports(program)
    ranges = _dequantise_constants(floats) | _drop_rounding(floats.main)
    remove_dead_code(floats)
    hold_wide_integers_in_floats(floats.main, ranges)
    remove_dead_code(floats)
    infer_types(floats)
    shrink_large_weights(floats.main, ranges)
    fit_arithmetic_to_the_kpu(floats.main, ranges)
    add_plain_ranges(floats.main, ranges)
    names = write_block(floats, target).names
    entries = {names[value]: scheme_entry(names[value], each) for value, each in ranges.items() if value in names}
    scheme = target.with_suffix(".json")
    scheme.write_bytes(msgspec.json.encode({"Version": "1.0", "Outputs": [*entries.values()]}))
    return scheme


def _dequantise_constants(program: Program) -> Ranges:
    """A weight's range is that of its integers' type, so that nncase rounds it to the integers that it had."""
    kernels, ranges = Kernels(program.opsets), Ranges()
    for node in [*program.main.nodes]:
        operands = [value.numpy() for value in node.inputs if isinstance(value, Constant)]
        if node.kind not in (QUANTISE, DEQUANTISE) or len(operands) < len(node.inputs):
            continue
        result = constant(kernels.run(node.op, operands)[0], name=node.output.name)
        integers, *scaling = operands
        if node.kind == DEQUANTISE and integers.itemsize in WIDTHS and integers.size:
            ends = np.iinfo(integers.dtype).min, np.iinfo(integers.dtype).max
            low, high = (_rows(kernels.run(node.op, [np.full_like(integers, end), *scaling])[0], node) for end in ends)
            ranges[result] = Range(WIDTHS[integers.itemsize], [*zip(low.min(1).tolist(), high.max(1).tolist())])
        Edit().replace_uses(node.output, result)
    return ranges


def _rows(array: Array, dequantiser: Node) -> Array:
    """One for each output channel if it is a weight, and else one in all."""
    for reader, slot in dequantiser.output.uses:
        if slot == 1 and array.ndim > 1 and (axis := _channel_axis(reader)) is not None:
            return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    return array.reshape(1, -1)


def _channel_axis(reader: Node) -> int | None:
    if reader.kind == "Gemm":
        return 0 if reader.attrs.get("transB") else 1
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": -1}.get(reader.kind)


def _drop_rounding(main: Graph) -> Ranges:
    """A quantiser stays only if its integers leave the block, and a dequantiser only if they come from outside."""
    b, ranges = Builder.extending(main), Ranges()
    for node in [*main.nodes]:
        if (grid := grid_of(node, QUANTISE)) is None:
            if grid := grid_of(node, DEQUANTISE):
                ranges[node.output] = Range.of(grid)
            continue
        value, own = node.inputs[0], Range.of(grid)
        readers = {user: read_as for user in node.output.users if (read_as := grid_of(user, DEQUANTISE))}
        # A tensor has one range, the first. Only heavy work needs its own, as the width sets its speed.
        needs_own = any(is_heavy(user) for reader in readers for user in reader.output.users)
        if value not in ranges or (needs_own and is_only_quantised(value)):
            ranges[value] = own
        if (needs_own and ranges[value] != own) or _may_be_a_relu(value, grid, ranges):
            value = b.Clip(value, np.float32(grid.lowest), np.float32(grid.highest))
            ranges[value] = own
        for reader, read_as in readers.items():
            Edit().replace_uses(reader.output, floats := _rescaled(b, value, grid, read_as))
            ranges.setdefault(floats, Range.of(read_as))
    return ranges


def _may_be_a_relu(value: Value, grid: Grid, ranges: Ranges) -> bool:
    """Whether the model may count on this grid to cut negative numbers off. nncase rounds only between some kernels.

    A Clip for every quantiser would be simpler, but its search for what to fuse would then not end.
    """
    maker = value.producer
    if grid.lowest < 0 or maker is None or maker.kind in _CUTTING:
        return False
    if not (maker.kind in _KEEPING_SIGNS or moved_slots(maker)):
        return True
    operands = [each for each in maker.inputs if element_type(each) == TensorProto.FLOAT]
    return not all(each in ranges and ranges[each].limits[0][0] >= 0 for each in operands)


def _rescaled(b: Builder, value: Value, old: Grid, new: Grid) -> Value:
    """What its integers stand for on another grid."""
    if new.scale != old.scale:
        value = b.Mul(value, np.float32(new.scale / old.scale))
    if new.zero != old.zero:
        value = b.Add(value, np.float32((old.zero - new.zero) * new.scale))
    return value
