"""A model that grows by random steps. onnxruntime says which steps fit, and which axes of their results move."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.models import run

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
_OBLONG = [{"batch": 2, "h": 6, "w": 12}, {"batch": 3, "h": 12, "w": 6}]
_SQUARE = [{"batch": 2, "h": 6, "w": 6}, {"batch": 3, "h": 12, "w": 12}]
"""They let through steps that need h and w to be equal, or one of them to be 1."""
_FIRST_OPSET_WITH_INPUT = {"Pad": 11, "ReduceSum": 13, "Split": 13, "Squeeze": 13, "Unsqueeze": 13}
_MAX_ELEMENTS = 20_000


class Unfit(Exception):
    """A step does not apply here."""


class Tensor(NamedTuple):
    name: str
    shape: tuple
    """With None for a size that moves."""

    @property
    def rank(self):
        return len(self.shape)


def feeds_for(inputs, sizes, seed=0):
    generator = np.random.default_rng(seed)
    return {
        name: generator.standard_normal([sizes.get(size, size) for size in shape]).astype(np.float32)
        for name, shape in inputs.items()
    }


class Growing:
    """`g.Add(x, y)` adds a node and gives its result's name. An operand that is no name becomes a constant."""

    def __init__(self, random, opset, inputs):
        self.random, self.opset, self.inputs = random, opset, inputs
        self.probes = self.pick(_OBLONG, _OBLONG, _SQUARE)
        self.nodes, self.weights, self.count = [], [], 0
        self.tensors = [Tensor(name, tuple(n if isinstance(n, int) else None for n in s)) for name, s in inputs.items()]

    def grow(self, step):
        """Add a step, unless it does not run at the probes' sizes."""
        x = self.random.choice([self.tensors[-1]] * 6 + self.tensors)
        kept = len(self.nodes), len(self.weights)
        try:
            name = step(self, x)
            one, other = (self._probe(name, sizes) for sizes in self.probes)
            self.need(one.ndim == other.ndim and min(one.size, other.size) > 0 and one.size < _MAX_ELEMENTS)
        except Unfit:
            del self.nodes[kept[0] :], self.weights[kept[1] :]
            return False
        self.tensors.append(Tensor(name, tuple(a if a == b else None for a, b in zip(one.shape, other.shape))))
        return True

    def model(self, outputs=None):
        """Each step's result is an output, so that no node is dead and a later step cannot hide a fault."""
        outputs = outputs or self.tensors[len(self.inputs) :]
        inputs = [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in self.inputs.items()]
        ends = [helper.make_tensor_value_info(name, FLOAT, shape and [None] * len(shape)) for name, shape in outputs]
        graph = helper.make_graph(self.nodes, "grown", inputs, ends, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def _probe(self, name, sizes):
        try:
            return run(self.model([(name, None)]), feeds_for(self.inputs, sizes))[0]
        except Exception as error:
            raise Unfit from error

    def need(self, condition):
        if not condition:
            raise Unfit

    def fresh(self):
        self.count += 1
        return f"v{self.count}"

    def value(self, operand):
        if isinstance(operand, Tensor):
            return operand.name
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        self.weights.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, self.fresh())
        )
        return self.weights[-1].name

    def op(self, kind, *operands, results=1, **attrs):
        inputs, outputs = list(map(self.value, operands)), [self.fresh() for _ in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attrs))
        return outputs[0] if results == 1 else outputs

    def __getattr__(self, kind):
        return lambda *operands, **attrs: self.op(kind, *operands, **attrs)

    def listing(self, kind, x, name, numbers, **attrs):
        """An operator that takes a list as an attribute in old opsets, and as an input in new ones."""
        if self.opset >= _FIRST_OPSET_WITH_INPUT.get(kind, 18):
            return self.op(kind, x, numbers, **attrs)
        return self.op(kind, x, **{name: numbers}, **attrs)

    def body(self, parameters, build):
        """A graph whose parameters have these element types. `build` gives its results, each with its type."""
        outer, self.nodes = self.nodes, []
        try:
            names = [self.fresh() for _ in parameters]
            results = [(self.Identity(name), dtype) for name, dtype in build(*names)]
            inputs = [
                helper.make_tensor_value_info(n, t, None if t == FLOAT else []) for n, t in zip(names, parameters)
            ]
            outputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in results]
            return helper.make_graph(self.nodes, self.fresh(), inputs, outputs)
        finally:
            self.nodes = outer

    # Random choices.

    def pick(self, *choices):
        return self.random.choice(choices)

    def axis(self, x, first=0):
        """More often than not, one that moves."""
        self.need(x.rank > first)
        axes = range(first, x.rank)
        return self.pick(*axes, *[axis for axis in axes if x.shape[axis] is None] * 2)

    def noise(self, *shape):
        return np.random.default_rng(self.random.getrandbits(32)).standard_normal(shape) / 2

    def size(self, x, axis):
        """As a vector of one."""
        return self.Gather(self.Shape(x), [axis])

    def some_size(self):
        """A formula of an axis of any tensor so far, as a vector of one."""
        x = self.pick(*self.tensors)
        size, number = self.size(x, self.axis(x)), [self.pick(1, 2, 3)]
        return self.pick(lambda *_: size, lambda *_: size, self.Add, self.Sub, self.Div, self.Mod)(size, number)
