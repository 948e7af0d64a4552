"""Small Q/DQ networks, and what a runtime would leave in floats."""

import json

import numpy as np
import onnx

from support.models import parse

HEAVY = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Network:
    """It writes ONNX's text. Every value that it gives comes of a DequantizeLinear."""

    def __init__(self, dtype=np.uint8, seed=0):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(seed)
        self.lines, self.constants, self.grids = [], {}, {}

    def constant(self, array):
        name = f"k{len(self.constants)}"
        self.constants[name] = array
        return name

    def node(self, op, *inputs):
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def rounded(self, value, low=-4.0, high=4.0, like=None):
        limits = np.iinfo(self.dtype)
        scale = (high - low) / (limits.max - limits.min)
        zero = self.dtype.type(round(limits.min - low / scale))
        grid = self.grids[like] if like else (self.constant(np.float32(scale)), self.constant(zero))
        result = self.node("DequantizeLinear", self.node("QuantizeLinear", value, *grid), *grid)
        self.grids[result] = grid
        return result

    def weight(self, *shape, axis=None):
        """Its scales are powers of two."""
        integers = self.constant(self.random.integers(-60, 61, shape).astype(np.int8))
        scales = (2.0 ** -self.random.integers(7, 9, () if axis is None else shape[axis])).astype(np.float32)
        grid = self.constant(scales), self.constant(np.zeros_like(scales, np.int8))
        return self.node("DequantizeLinear" if axis is None else f"DequantizeLinear<axis={axis}>", integers, *grid)

    def model(self, signature, result, opset=21):
        return parse(f"g {signature} {{ {' '.join(self.lines)} y = Identity({result}) }}", opset, **self.constants)


def blocks_of(bundle):
    """Each block's graph, and whether it is the host's."""
    listed = json.loads((bundle / "plan.json").read_text())["blocks"]
    return [(onnx.load(bundle / b["file"], load_external_data=False).graph, bool(b.get("host"))) for b in listed]


def outside_groups(graph):
    """The nodes that read or give floats, but not straight from a DequantizeLinear or to a QuantizeLinear."""
    floats = {v.name for v in (*graph.input, *graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 1}
    floats |= {tensor.name for tensor in graph.initializer if tensor.data_type == 1 and np.prod(tensor.dims) > 4}
    loose = floats - {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    read = {name for node in graph.node if node.op_type != "QuantizeLinear" for name in node.input}
    read |= {value.name for value in graph.output}
    others = [node for node in graph.node if node.op_type not in ("DequantizeLinear", "QuantizeLinear")]
    return [node.op_type for node in others if loose.intersection(node.input) or floats & read & set(node.output)]


def float_work(bundle):
    """What the accelerator's blocks do outside groups."""
    return [kind for graph, is_host in blocks_of(bundle) if not is_host for kind in outside_groups(graph)]


def assert_heavy_work_in_groups(bundle):
    assert not set(float_work(bundle)).intersection(HEAVY)
    on_host = [node.op_type for graph, is_host in blocks_of(bundle) if is_host for node in graph.node]
    assert not [kind for kind in on_host if any(heavy in kind for heavy in HEAVY)]
