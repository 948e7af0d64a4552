"""Generated models that compute with their own shapes, and that run at any sizes."""

import numpy as np
import onnx
from onnx import TensorProto, helper


def generate_model(random):
    generator = _Generator(random, random.choice([13, 15, 18, 21]))
    steps = [getattr(generator, name) for name in vars(_Generator) if name.startswith("step_")]
    tensors = [("x", 3)]
    for _ in range(random.randint(2, 9)):
        tensors.append(random.choice(steps)(*random.choice(tensors[-2:])))
    chosen = dict([tensors[-1], random.choice(tensors[1:])])
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank) for name, rank in chosen.items()]
    outputs.append(helper.make_tensor_value_info(generator.number(*tensors[-1]), TensorProto.INT64, [1]))
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "length", 4])]
    graph = helper.make_graph(generator.nodes, "generated", inputs, outputs, generator.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", generator.opset)])


class _Generator:
    """Each step takes a tensor's name and rank, and returns those of a new tensor that is not empty."""

    def __init__(self, random, opset):
        self.random = random
        self.opset = opset
        self.nodes = []
        self.weights = []

    def op(self, kind, *inputs, **attrs):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attrs))
        return self.nodes[-1].output[0]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(onnx.numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def axis(self, rank):
        return self.random.randint(-rank, rank - 1)

    def size(self, x, axis):
        if self.opset >= 15 and axis != -1 and self.random.random() < 0.5:
            return self.op("Shape", x, start=axis, end=axis + 1)
        return self.op("Gather", self.op("Shape", x), [axis])

    def number(self, x, rank):
        """Any integer, as a vector of one."""
        value = self.size(x, self.axis(rank))
        for _ in range(self.random.randint(0, 3)):
            small = [self.random.choice([-3, -2, -1, 1, 2, 3, 5])]
            kind = self.random.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where", "float", "Neg"])
            if kind == "Where":
                value = self.op("Where", self.op("Less", value, [3]), value, small)
            elif kind == "float":
                scaled = self.op("Mul", self.op("Cast", value, to=TensorProto.FLOAT), self.random.choice([0.3, -1.5]))
                value = self.op("Cast", self.op(self.random.choice(["Ceil", "Identity", "Round"]), scaled), to=7)
            else:
                other = self.size(x, self.axis(rank)) if self.random.random() < 0.3 else small
                value = self.op(kind, value, *([] if kind == "Neg" else [other]))
        return value

    def small(self, x, rank):
        """1, 2 or 3."""
        return self.op("Add", self.op("Mod", self.number(x, rank), [3]), [1])

    def step_scale(self, x, rank):
        return self.op("Add", x, self.op("Cast", self.number(x, rank), to=TensorProto.FLOAT)), rank

    def step_near_identity(self, x, rank):
        kind, operand = self.random.choice([("Mul", 1.0), ("Add", 0.0), ("Add", -0.0), ("Sub", 0.0), ("Div", 3.0)])
        return self.op(kind, x, np.full((1,) * self.random.randint(0, rank), operand)), rank

    def step_reshape(self, x, rank):
        first = self.random.choice([self.size(x, self.axis(rank)), [0], [1]])
        ones = self.random.randint(0, 2)
        return self.op("Reshape", x, self.op("Concat", first, *[[1]] * ones, [-1], axis=0)), 2 + ones

    def step_flatten(self, x, rank):
        return self.op("Flatten", x, axis=self.random.randint(-rank, rank)), 2

    def step_transpose(self, x, rank):
        return self.op("Transpose", x, perm=self.random.sample(range(rank), rank)), rank

    def step_slice(self, x, rank):
        axis, step = self.axis(rank), self.random.choice([1, 2, -1, -2])
        part = self.op("Slice", x, self.number(x, rank), self.number(x, rank), [axis], [step])
        return self.op("Concat", part, x, axis=axis), rank

    def step_reverse(self, x, rank):
        return self.op("Slice", x, [-1], [-(2**63)], [self.axis(rank)], [-1]), rank

    def step_expand(self, x, rank):
        shape = self.op("Concat", self.small(x, rank), self.random.choice([self.op("Shape", x), [1] * rank]), axis=0)
        return self.op("Expand", x, shape), rank + 1

    def step_tile(self, x, rank):
        return self.op("Tile", x, self.op("Concat", *[[1]] * (rank - 1), self.small(x, rank), axis=0)), rank

    def step_pad(self, x, rank):
        pads = self.op("Concat", self.small(x, rank), [0] * (2 * rank - 1), axis=0)
        return self.op("Pad", x, pads, mode=self.random.choice(["constant", "edge"])), rank

    def step_positions(self, x, rank):
        positions = self.op("Range", 0, self.op("Squeeze", self.size(x, -1), [0]), 1)
        return self.op("Sub", x, self.op("Cast", positions, to=TensorProto.FLOAT)), rank

    def step_gather(self, x, rank):
        axis = self.axis(rank)
        return self.op("Gather", x, self.op("Mod", self.number(x, rank), self.size(x, axis)), axis=axis), rank

    def step_fill(self, x, rank):
        value = helper.make_tensor("value", TensorProto.FLOAT, [1], [0.5])
        return self.op("Max", x, self.op("ConstantOfShape", self.op("Shape", x), value=value)), rank

    def step_reduce(self, x, rank):
        keep = self.random.randint(rank == 1, 1)
        return self.op("ReduceSum", x, [self.axis(rank)], keepdims=keep), rank - 1 + keep

    def step_squeeze(self, x, rank):
        axis = self.axis(rank + 1)
        return self.op("Squeeze", self.op("Neg", self.op("Unsqueeze", x, [axis])), [axis]), rank

    def step_count_positives(self, x, rank):
        hits = self.op("Transpose", self.op("NonZero", self.op("Greater", self.op("Reshape", x, [-1]), 0.0)))
        return self.op("Add", x, self.op("Cast", self.size(hits, self.axis(2)), to=TensorProto.FLOAT)), rank

    def step_pool(self, x, rank):
        row = self.op("Pad", self.op("Reshape", x, [1, 1, -1]), [0, 0, 2, 0, 0, 0])
        window, stride, pad = self.random.randint(2, 3), self.random.randint(1, 3), self.random.randint(0, 1)
        attrs = {"kernel_shape": [window], "strides": [stride], "pads": [pad, pad]}
        return self.op(
            self.random.choice(["MaxPool", "AveragePool"]), row, ceil_mode=self.random.randint(0, 1), **attrs
        ), 3

    def step_resize(self, x, rank):
        return self.op("Resize", self.op("Reshape", x, [1, 1, -1]), "", [1, 1, self.random.choice([1.1, 1.5, 2.0])]), 3
