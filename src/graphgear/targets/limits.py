"""Kinds of node that toolchains cannot take. Each is a test for `Target.limits`."""

import math
from collections.abc import Collection

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node
from graphgear.core.types import TensorType
from graphgear.operators.table import operator_of
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE, grid_of, is_group
from graphgear.targets.rewrites.queries import dtype_of, highest_rank
from graphgear.targets.target import Limit

_WIDE_INTEGERS = (TensorProto.INT32, TensorProto.INT64)


def random_numbers(node: Node) -> bool:
    return operator_of(node.op).is_random([None if value is ABSENT else value.type for value in node.inputs])


def empty_tensors(node: Node) -> bool:
    """An empty constant does not count: that is how old opsets leave an operand out."""
    computed = [value for value in (*node.inputs, *node.outputs) if value.graph is not None and value.is_used]
    return any(isinstance(v.type, TensorType) and math.prod(v.type.shape or ()) == 0 for v in computed)


def high_ranks(node: Node) -> bool:
    """Tensors of six axes or more, and those of five that hold indices or the like."""
    types = [value.type for value in (*node.inputs, *node.outputs) if isinstance(value.type, TensorType)]
    return any(len(each.dims or ()) > (4 if each.dtype in _WIDE_INTEGERS else 5) for each in types)


def quantised_lookups(node: Node) -> bool:
    """Rows that are picked from a table of bytes, and their dequantising unless it is part of a group."""
    if node.kind == "DequantizeLinear" and all(map(is_group, node.output.users)):
        return False
    picker = node.inputs[0].producer if node.kind == "DequantizeLinear" else node
    if picker is None or picker.kind != "Gather" or not isinstance(table := picker.inputs[0], Constant):
        return False
    return table.type.dtype in (TensorProto.INT8, TensorProto.UINT8)


def other_domains(node: Node) -> bool:
    """Operators outside ONNX's default domain, such as onnxruntime's own."""
    return bool(node.op.domain)


def operators_other_than(kinds: Collection[str]) -> Limit:
    """For a toolchain whose operators are more easily listed than those that it lacks."""
    return lambda node: node.kind not in kinds


def reducing_scatters(node: Node) -> bool:
    """Scatters that combine their updates with the data, as by adding."""
    return node.kind in ("ScatterElements", "ScatterND") and node.attrs.get("reduction", "none") != "none"


def floored_remainders(node: Node) -> bool:
    """A Mod whose result has the sign of the divisor, as in Python and not as in C."""
    return node.kind == "Mod" and not node.attrs.get("fmod")


def rare_pools(node: Node) -> bool:
    """Pools of volumes, averages of dilated windows, and the indices of maxima."""
    if node.kind not in ("AveragePool", "MaxPool"):
        return False
    is_dilated_average = node.kind == "AveragePool" and max(node.attrs.get("dilations", [1])) > 1
    return len(node.attrs["kernel_shape"]) > 2 or is_dilated_average or any(v.is_used for v in node.outputs[1:])


def rare_samples(node: Node) -> bool:
    """QNN refuses a GridSample of a volume. Halfway between two pixels, it takes the wrong one for the nearest."""
    return node.kind == "GridSample" and (node.attrs.get("mode") == "nearest" or highest_rank(node) > 4)


def rare_quantising(node: Node) -> bool:
    """Anything but one scale and one stated zero point of 8 bits, unless a scheme file can take its place."""
    if node.kind not in (DEQUANTISE, QUANTISE) or _becomes_a_range(node):
        return False
    numbers = [value for value in node.inputs[1:] if isinstance(value, Constant) and value.tensor.shape in ((), (1,))]
    return len(numbers) < 2 or numbers[1].type.dtype not in (TensorProto.INT8, TensorProto.UINT8)


def _becomes_a_range(node: Node) -> bool:
    """Whether it is a weight's, or one of a pair that rounds an activation."""
    integers = node.output if node.kind == QUANTISE else node.inputs[0]
    if all(isinstance(value, Constant) for value in node.inputs):
        return dtype_of(integers).kind in "iu"
    return bool(grid_of(integers.producer, QUANTISE)) and all(grid_of(user, DEQUANTISE) for user in integers.users)


def integer_divisions(node: Node) -> bool:
    """Those with a computed divisor. RKNN tries a block on integers that are all 0."""
    return node.kind in ("Div", "Mod") and node.inputs[1].graph is not None and dtype_of(node.output).kind in "iu"


def integer_scalars(node: Node) -> bool:
    """Nodes that give one, such as a size. RKNN takes [] and [1] for one shape, and drops results as copies."""
    results = [value.type for value in node.outputs if isinstance(value.type, TensorType)]
    return any(type_.shape == () and type_.dtype in (TensorProto.INT32, TensorProto.INT64) for type_ in results)


def products_with_zero(node: Node) -> bool:
    """As of noise that is turned off. RKNN folds them, and fails if nothing else reads one of the block's inputs."""
    return node.kind == "Mul" and any(isinstance(each, Constant) and not each.numpy().any() for each in node.inputs)


def fixed_picks_of_integers(node: Node) -> bool:
    """A GatherElements of integers by constant indices. RKNN crashes on it."""
    return node.kind == "GatherElements" and node.inputs[1].graph is None and dtype_of(node.output).kind in "iu"


def training_norms(node: Node) -> bool:
    """A BatchNormalization by the statistics of the batch itself."""
    return node.kind == "BatchNormalization" and bool(node.attrs.get("training_mode"))


def antialiased_cubic_resizes(node: Node) -> bool:
    """RKNN crashes on them, unless they leave out the samples beyond the edge."""
    is_cubic = node.kind == "Resize" and node.attrs.get("mode") == "cubic"
    return is_cubic and bool(node.attrs.get("antialias")) and not node.attrs.get("exclude_outside")
