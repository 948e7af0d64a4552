"""A few nodes as a model, to show how a target writes them and that its toolchain then takes them."""

import re
from functools import reduce
from typing import NamedTuple

import numpy as np
import onnx

from support.models import noise, parse, run


class Case(NamedTuple):
    """`nodes` make y of x. In them, {1, 2} is a constant of integers, {0.5} one of floats, and {2x3} is noise."""

    shape: tuple[int, ...]
    nodes: str
    counts: dict[str, int]
    """How many nodes of some operators the blocks must have."""
    opset: int = 19

    def model(self):
        # A block without heavy work would go to the host.
        constants = {"square": noise(2, 2)}

        def named(match):
            name, text = f"constant_{len(constants)}", match[1]
            if "x" in text:
                constants[name] = noise(*map(int, filter(None, text.split("x"))), seed=len(constants))
            else:
                numbers = np.array(text.rstrip(",").split(","), np.float32 if "." in text else np.int64)
                constants[name] = numbers if "," in text else numbers[0]
            return name

        nodes = re.sub(r"\{(.*?)\}", named, self.nodes)
        ports = f"(float{list(self.shape)} x, float[2, 2] aside) => (y, product)"
        model = parse(f"g {ports} {{ product = MatMul(aside, square) {nodes} }}", self.opset, **constants)
        for port, array in zip(model.graph.output, run(model, self.request())):
            port.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            )
        return model

    def request(self):
        return {"x": noise(*self.shape), "aside": noise(2, 2)}


IMAGE, LINE, TABLE = (2, 4, 7, 6), (2, 4, 9), (5, 3)
PICKS = "far = Mul(x, {9.0}) near = Clip(far, {-2.0}, {2.0}) picks = Cast<to = 7>(near)"


def side_by_side(cases):
    """One model and its request, since a toolchain takes seconds to start."""
    models = [onnx.compose.add_prefix(case.model(), f"case_{number}_") for number, case in enumerate(cases)]
    request = {
        port.name: array
        for m, case in zip(models, cases)
        for port, array in zip(m.graph.input, case.request().values())
    }
    return reduce(lambda left, right: onnx.compose.merge_models(left, right, []), models), request
