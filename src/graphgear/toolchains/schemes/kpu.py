"""Respelling what nncase would refuse, get wrong or keep off the KPU in a float block with ranges."""

import math

import numpy as np
from onnx import TensorProto

from graphgear.compiler.analysis.census import is_heavy
from graphgear.core.graph import Constant, Graph, Value, constant, element_type
from graphgear.core.op import Op
from graphgear.core.types import TensorType
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE, grid_of
from graphgear.targets.rewrites.queries import shape_of
from graphgear.toolchains.schemes.ranges import Range, Ranges

_WIDE_INTEGERS = (TensorProto.INT16, TensorProto.UINT16)
_WIDEST_WEIGHTS = 255
_FUSED = ("Add", "Clip", "HardSigmoid", "LeakyRelu", "Max", "Min", "Mul", "Neg", "PRelu", "Relu", "Reshape", "Sub")


def hold_wide_integers_in_floats(main: Graph, ranges: Ranges) -> None:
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
            ranges[spelled[node.output]] = Range.of(grid)
        else:
            steps = b.Div(b.Clip(value, np.float32(grid.lowest), np.float32(grid.highest)), scale)
            spelled[node.output] = b.Floor(b.Add(steps, zero + np.float32(0.5)))
    edit.set_outputs(main, [spelled.get(value, value) for value in main.outputs], [port.name for port in main.ports])
    for old, new in spelled.items():
        edit.replace_uses(old, new)


def shrink_large_weights(main: Graph, ranges: Ranges) -> None:
    """nncase leaves a node on the CPU if its weights span too much. The factor becomes part of the kernel again."""
    b, edit = Builder.extending(main), Edit()
    for node in main.find("Conv", "ConvTranspose", "Gemm", "MatMul"):
        constants = [value for value in node.inputs[1:] if isinstance(value, Constant)]
        if len(constants) < len(node.inputs) - 1 or constants[0] not in ranges or node.output not in ranges:
            continue
        weights = ranges[constants[0]]
        if (span := np.ptp(weights.limits)) < _WIDEST_WEIGHTS:
            continue
        factor = 2.0 ** math.ceil(math.log2(2 * span / _WIDEST_WEIGHTS))
        edit.set_inputs(node, [node.inputs[0], *(constant(value.numpy() / factor) for value in constants)])
        edit.replace_uses(node.output, restored := b.Mul(node.output, np.float32(factor)))
        restored.type, ranges[restored] = node.output.type, ranges[node.output]
        ranges[node.inputs[1]], ranges[node.output] = weights.over(factor), ranges[restored].over(factor)


def fit_arithmetic_to_the_kpu(main: Graph, ranges: Ranges) -> None:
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
