"""One node under the masking pass, held against onnxruntime at many sizes and with harmful padding."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import graphgear
from support.models import assert_same, session

_FAR_OUT_OF_RANGE = 10_000
_HAS_STRICT_KERNELS = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)


class Fed:
    """An input. A size is a number or a formula of dimensions. So is `below`, the limit of an integer's values."""

    def __init__(self, *shape, dtype=np.float32, below=None, make=None):
        self.shape, self.dtype, self.below, self.make = shape, np.dtype(dtype), below, make

    def at(self, sizes):
        return [eval(str(size), dict(sizes)) for size in self.shape]

    def values(self, sizes, rng):
        if self.make:
            return np.asarray(self.make(rng, self.at(sizes), sizes), self.dtype)
        if self.dtype.kind == "f":
            return rng.standard_normal(self.at(sizes)).astype(self.dtype)
        below = 2 if self.dtype.kind == "b" else eval(str(self.below or np.iinfo(self.dtype).max), dict(sizes))
        return rng.integers(0, max(below, 1), self.at(sizes)).astype(self.dtype)

    def padded(self, array, bounds):
        harmful = np.nan if self.dtype.kind == "f" else _FAR_OUT_OF_RANGE if self.dtype.itemsize > 1 else 99
        buffer = np.full(self.at(bounds), harmful, self.dtype)
        buffer[tuple(map(slice, array.shape))] = array
        return buffer


class LengthOf:
    """An int32 scalar that the model computes from the length of one more input."""

    def __init__(self, size):
        self.input = Fed(size)


class ShapeOf:
    """A shape that the model reads from one more input."""

    def __init__(self, *shape):
        self.input = Fed(*shape)


class SingleNode:
    """Each operand is `Fed`, `LengthOf`, `ShapeOf`, None if it is absent, or a constant."""

    def __init__(self, kind, *operands, results=1, model_opset=21, **attrs):
        self.inputs, nodes, weights = {}, [], []
        names = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(operands)]
        for name, operand in zip(names, operands):
            if isinstance(operand, Fed):
                self.inputs[name] = operand
            elif isinstance(operand, LengthOf):
                self.inputs[f"{name}_ruler"] = operand.input
                nodes.append(helper.make_node("Size", [f"{name}_ruler"], [f"{name}_size"]))
                nodes.append(helper.make_node("Cast", [f"{name}_size"], [name], to=onnx.TensorProto.INT32))
            elif isinstance(operand, ShapeOf):
                self.inputs[f"{name}_ruler"] = operand.input
                nodes.append(helper.make_node("Shape", [f"{name}_ruler"], [name]))
            elif name:
                weights.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        domain, _, op_type = kind.rpartition(".")
        outputs = [f"y{slot}" for slot in range(results)]
        nodes.append(helper.make_node(op_type, names, outputs, domain=domain, **attrs))
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(fed.dtype), fed.shape)
            for name, fed in self.inputs.items()
        ]
        graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], weights)
        opsets = [helper.make_opsetid("", model_opset), helper.make_opsetid("com.microsoft", 1)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, folder, tolerance=2e-5, **choices):
        """Try every combination of the sizes that are listed for each dimension, in a gear for the largest.

        What the original refuses must be refused. Return how many requests both answered.
        """
        if not _HAS_STRICT_KERNELS:
            pytest.skip("older kernels lack some operators, and crash on some sizes that newer ones refuse")
        bounds = {name: max(sizes) for name, sizes in choices.items()}
        original, program = session(self.model), graphgear.load(self.model)
        real = graphgear.passes.mask_padding(program, bounds)
        graphgear.save(program, folder / "masked.onnx")
        masked, rng, answered = session(folder / "masked.onnx"), np.random.default_rng(0), 0
        for combination in itertools.product(*choices.values()):
            sizes = dict(zip(choices, combination))
            feeds = {name: fed.values(sizes, rng) for name, fed in self.inputs.items()}
            padded = {name: self.inputs[name].padded(array, bounds) for name, array in feeds.items()}
            got = None
            if all(eval(requirement, dict(sizes)) for requirement in real.requirements):
                got = _unless_refused(masked, padded | {real.input: np.int64(combination)})
            wanted = _unless_refused(original, feeds)
            assert (got is None) == (wanted is None), f"only the {'original' if got else 'gear'} refuses {sizes}"
            if got is not None:
                corners = [tuple(slice(eval(str(n), dict(sizes))) for n in shape) for shape in real.outputs.values()]
                assert_same([array[corner] for array, corner in zip(got, corners)], wanted, tolerance)
                answered += 1
        assert answered
        return answered


def _unless_refused(runner, feeds):
    try:
        return runner.run(None, feeds)
    except Exception:
        return None
