"""A quantised block as nncase takes it: in floats, with a scheme file that gives each tensor's range and width."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from onnx import TensorProto

from graphgear.compiler.analysis.census import is_heavy
from graphgear.core.graph import Constant, Graph, Node, Value, constant, element_type
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import Array, TensorType
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit
from graphgear.operators.kernels import Kernels
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE, Grid, grid_of, is_only_quantised, moved_slots
from graphgear.passes.type_inference import infer_types
from graphgear.targets.rewrites.queries import shape_of
from graphgear.toolchains.plain_blocks import with_plain_ports, write_block

_WIDTHS = {1: "u8", 2: "i16"}
"""nncase's name for the integers of so many bytes."""
_WIDE_INTEGERS = (TensorProto.INT16, TensorProto.UINT16)
_CUTTING = ("Clip", "HardSigmoid", "Relu", "Sigmoid", "Softmax")
_FUSED = ("Add", "Clip", "HardSigmoid", "LeakyRelu", "Max", "Min", "Mul", "Neg", "PRelu", "Relu", "Reshape", "Sub")
_KEEPING_SIGNS = ("Add", "AveragePool", "Div", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Mul", "ReduceMean")


class _Range(NamedTuple):
    width: str
    limits: list[tuple[float, float]]
    """One pair, or one for each channel of a weight."""

    @classmethod
    def of(cls, grid: Grid) -> "_Range":
        return cls(_WIDTHS[grid.dtype.itemsize], [(grid.lowest, grid.highest)])


_Ranges = dict[Value, _Range]


def write_with_scheme(program: Program, target: Path) -> Path:
    """Write the float block, and return the scheme file that is written beside it."""
    floats = with_plain_ports(program)
    ranges = _dequantise_constants(floats) | _drop_rounding(floats.main)
    remove_dead_code(floats)
    _hold_wide_integers_in_floats(floats.main, ranges)
    remove_dead_code(floats)
    infer_types(floats)
    _fit_arithmetic_to_the_kpu(floats.main, ranges)
    _add_plain_ranges(floats.main, ranges)
    names = write_block(floats, target).names
    entries = {names[value]: _entry(names[value], each) for value, each in ranges.items() if value in names}
    scheme = target.with_suffix(".json")
    scheme.write_bytes(msgspec.json.encode({"Version": "1.0", "Outputs": [*entries.values()]}))
    return scheme


def _entry(name: str, range_: _Range) -> dict[str, Any]:
    return {
        "Name": name,
        "DataType": range_.width,
        "DataRangeMode": "by_channel" if len(range_.limits) > 1 else "by_tensor",
        "DataRange": [{"Min": low, "Max": high, "IsFull": False} for low, high in range_.limits],
    }


def _dequantise_constants(program: Program) -> _Ranges:
    """A weight's range is that of its integers' type, so that nncase rounds it to the integers that it had."""
    kernels, ranges = Kernels(program.opsets), _Ranges()
    for node in [*program.main.nodes]:
        operands = [value.numpy() for value in node.inputs if isinstance(value, Constant)]
        if node.kind not in (QUANTISE, DEQUANTISE) or len(operands) < len(node.inputs):
            continue
        result = constant(kernels.run(node.op, operands)[0], name=node.output.name)
        integers, *scaling = operands
        if node.kind == DEQUANTISE and integers.itemsize in _WIDTHS and integers.size:
            ends = np.iinfo(integers.dtype).min, np.iinfo(integers.dtype).max
            low, high = (_rows(kernels.run(node.op, [np.full_like(integers, end), *scaling])[0], node) for end in ends)
            ranges[result] = _Range(_WIDTHS[integers.itemsize], [*zip(low.min(1).tolist(), high.max(1).tolist())])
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


def _drop_rounding(main: Graph) -> _Ranges:
    """A quantiser stays only if its integers leave the block, and a dequantiser only if they come from outside."""
    b, ranges = Builder.extending(main), _Ranges()
    for node in [*main.nodes]:
        if (grid := grid_of(node, QUANTISE)) is None:
            if grid := grid_of(node, DEQUANTISE):
                ranges[node.output] = _Range.of(grid)
            continue
        value, own = node.inputs[0], _Range.of(grid)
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
            ranges.setdefault(floats, _Range.of(read_as))
    return ranges


def _may_be_a_relu(value: Value, grid: Grid, ranges: _Ranges) -> bool:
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


def _hold_wide_integers_in_floats(main: Graph, ranges: _Ranges) -> None:
    """nncase has no ports of 16-bit integers. The file takes and gives the same whole numbers as floats."""
    b, edit, spelled = Builder.extending(main), Edit(), dict[Value, Value]()
    grids = {node: grid_of(node, node.kind) for node in main.find(QUANTISE, DEQUANTISE)}
    for parameter in main.parameters:
        if element_type(parameter) in _WIDE_INTEGERS:
            edit.assign(parameter, "type", TensorType(TensorProto.FLOAT, shape_of(parameter)))
    for node, grid in grids.items():
        if grid is None or grid.dtype.itemsize == 1:
            continue
        value, scale, zero = node.inputs[0], np.float32(grid.scale), np.float32(grid.zero)
        if node.kind == DEQUANTISE:
            spelled[node.output] = b.Mul(b.Sub(value, zero), scale)
            ranges[spelled[node.output]] = _Range.of(grid)
        else:
            steps = b.Div(b.Clip(value, np.float32(grid.lowest), np.float32(grid.highest)), scale)
            spelled[node.output] = b.Floor(b.Add(steps, zero + np.float32(0.5)))
    edit.set_outputs(main, [spelled.get(value, value) for value in main.outputs], [port.name for port in main.ports])
    for old, new in spelled.items():
        edit.replace_uses(old, new)


def _fit_arithmetic_to_the_kpu(main: Graph, ranges: _Ranges) -> None:
    """The KPU does not divide. And where it does a sum or a product together with a Conv, it forgets to broadcast."""
    b, edit, expanded = Builder.extending(main), Edit(), dict[tuple[Value, tuple[int, ...]], Value]()
    for node in main.find("Div"):
        dividend, divisor = node.inputs
        if isinstance(divisor, Constant) and node.output in ranges and divisor.numpy().all():
            product = edit.add(main, Op("Mul"), [dividend, constant(1 / divisor.numpy())])
            ranges[product.output], product.output.type = ranges[node.output], node.output.type
            edit.replace(node, product)
    for node in main.find("Add", "Mul", "Sub"):
        if node.output not in ranges:
            continue
        shape = shape_of(node.output)
        for slot, (own, other) in enumerate([node.inputs, node.inputs[::-1]]):
            if _is_broadcast(own, shape) and shape_of(other) == shape and _is_fused_with_heavy_work(other):
                if (own, shape) not in expanded:
                    expanded[own, shape] = b.Expand(own, np.array(shape, np.int64))
                edit.set_input(node, slot, expanded[own, shape])


def _is_broadcast(value: Value, shape: tuple[int, ...]) -> bool:
    """A constant with one number for each channel does not count, as nncase makes it part of the Conv."""
    own = shape_of(value)
    is_by_channel = isinstance(value, Constant) and math.prod(own) in (1, *own[-3:-2], *own[-1:] * (len(shape) < 4))
    return math.prod(own) < math.prod(shape) and not is_by_channel


def _is_fused_with_heavy_work(value: Value) -> bool:
    while (node := value.producer) is not None and len(value.users) == 1:
        operands = [each for each in node.inputs if each.graph is not None]
        if is_heavy(node) or node.kind not in _FUSED or len(operands) != 1:
            return is_heavy(node)
        (value,) = operands
    return False


def _add_plain_ranges(main: Graph, ranges: _Ranges) -> None:
    """Those of constants, and of what is only moved. A node stays on the CPU unless all its tensors have one."""
    for node in main.nodes:
        for value in node.inputs:
            if isinstance(value, Constant) and element_type(value) == TensorProto.FLOAT and value not in ranges:
                numbers = value.numpy()
                if np.isfinite(numbers).all():
                    ranges[value] = _Range("i16", [(float(numbers.min(initial=0)), float(numbers.max(initial=0)))])
        moved = [node.inputs[slot] for slot in moved_slots(node)]
        if len(moved) == 1 and moved[0] in ranges and len(ranges[moved[0]].limits) == 1:
            for value in node.outputs:
                ranges.setdefault(value, ranges[moved[0]])
