"""A quantised operator must find its zero point in the padding, as that is the number which stands for 0."""

from itertools import product

import numpy as np
import pytest
from support.masking import MaskedOutputs
from support.models import parse

CONSTANTS = {
    "zero": np.uint8(131),
    "weight_zero": np.uint8(120),
    "middle": np.uint8(128),
    "step": np.float32(0.05),
    "coarse": np.float32(2),
    "kernel": np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8),
}
QUANTISED = "x, step, zero, {}, step, weight_zero, coarse, middle"
SIGNAL, MATRICES = "uint8[1, 3, n] x", "uint8[2, n] x, uint8[n, 3] w"
CHANNELS = "uint8[1, c, n] x, uint8[2, c, 3] w"
CASES = {
    "ConvInteger": (SIGNAL, "ConvInteger<pads = [1, 1]>(x, kernel, zero, weight_zero)"),
    "ConvInteger without a zero point": (SIGNAL, "ConvInteger<pads = [1, 1]>(x, kernel)"),
    "ConvInteger under pads that move": (
        SIGNAL,
        'ConvInteger<auto_pad = "SAME_UPPER", strides = [2]>(x, kernel, zero)',
    ),
    "ConvInteger over padded channels": (CHANNELS, "ConvInteger<pads = [1, 1]>(x, w, zero, weight_zero)"),
    "QLinearConv": (SIGNAL, f"QLinearConv<pads = [1, 1]>({QUANTISED.format('kernel')})"),
    "QLinearConv over padded channels": (CHANNELS, f"QLinearConv<pads = [1, 1]>({QUANTISED.format('w')})"),
    "MatMulInteger": (MATRICES, "MatMulInteger(x, w, zero, weight_zero)"),
    "QLinearMatMul": (MATRICES, f"QLinearMatMul({QUANTISED.format('w')})"),
}


@pytest.mark.parametrize(("inputs", "node"), CASES.values(), ids=CASES)
def test_the_padding_adds_nothing_to_a_quantised_sum(tmp_path, inputs, node):
    model, random = parse(f"g ({inputs}) => (y) {{ y = {node} }}", **CONSTANTS), np.random.default_rng(1)
    bounds = {"n": 5, "c": 3} if inputs == CHANNELS else {"n": 5}
    masked = MaskedOutputs(tmp_path, model, bounds)
    for row in product(*(range(1, bound + 1) for bound in bounds.values())):
        sizes, feeds = dict(zip(bounds, row)), {}
        for info in model.graph.input:
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in info.type.tensor_type.shape.dim]
            feeds[info.name] = random.integers(0, 256, shape, np.uint8)
        masked.assert_answers(feeds)
