"""A small network with padded convolutions and a mean, as graphgear quantises it."""

import numpy as np

import graphgear
from support.models import parse

_TEXT = """
    g (float[1, 4, 6, width] x) => (float[1, 8, 6, width] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        rectified = Relu(first)
        second = Conv<pads = [1, 1, 1, 1], group = 2>(rectified, w2, b2)
        mean = GlobalAveragePool(second)
        [gate] share = Sigmoid(mean)
        gated = Mul(second, share)
        y = Conv<pads = [1, 1, 1, 1]>(gated, w3)
    }"""


def cnn(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"w1": (16, 4, 3, 3), "w2": (16, 8, 3, 3), "w3": (8, 16, 3, 3)}
    weights = {name: random.normal(size=shape) / np.sqrt(np.prod(shape[1:])) for name, shape in shapes.items()}
    biases = {name: random.normal(size=16) for name in ("b1", "b2")}
    return parse(_TEXT, 18, **{name: array.astype(np.float32) for name, array in (weights | biases).items()})


def requests(*widths, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.normal(size=(1, 4, 6, width)).astype(np.float32)} for width in widths]


def quantised_bundle(path, model, widths=(8, 16), bits=8, **options):
    quantisation = graphgear.Quantisation(requests(*range(3, 17)), bits)
    graphgear.compile(model, dims={"width": list(widths)}, on_miss="mask", quantise=quantisation, **options).save(path)
    return path


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
