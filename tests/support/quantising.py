"""Small models with the uneven channels that training leaves, and a way to quantise and question them."""

import json

import numpy as np
import onnx

import graphgear
from support.models import noise, parse, run, unoptimised

BITS = {onnx.TensorProto.INT8: 8, onnx.TensorProto.UINT8: 8, onnx.TensorProto.UINT16: 16, onnx.TensorProto.INT32: 32}


def weight(*shape, seed=0, fan_in=None):
    return noise(*shape, seed=seed + 100) / np.float32(np.sqrt(fan_in or np.prod(shape[1:])))


def matrix(rows, columns, seed=0):
    return weight(rows, columns, seed=seed, fan_in=rows)


def convolutions(activation="Relu(c)", loudness=60, opset=18):
    """One channel is far louder than the others, and the depthwise convolution after it makes up for that."""
    gains = np.float32([loudness, 1, 1, 1, 1, 1, 1, 1]).reshape(8, 1, 1, 1)
    return parse(
        f"""g (float[1, 3, 6, w] x) => (float[1, 4, 6, w] y)
        <float three = {{3}}, float zero = {{0}}, float six = {{6}}> {{
            c = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
            {activation if "=" in activation else f"a = {activation}"}
            d = Conv<pads = [1, 1, 1, 1], group = 8>(a, w2)
            r = Relu(d)
            y = Conv(r, w3, b3)
        }}""",
        opset,
        w1=weight(8, 3, 3, 3) * gains,
        b1=noise(8) / 4,
        w2=weight(8, 1, 3, 3, seed=1) / gains,
        w3=weight(4, 8, 1, 1, seed=2),
        b3=noise(4, seed=3) / 4,
    )


def images(count=12, first=0):
    return [{"x": noise(1, 3, 6, 5 + seed % 8, seed=seed)} for seed in range(first, first + count)]


def encoder(masking="bias = Mul(padding, lowest) masked = Add(scores, bias)", lowest=-3.4e38):
    """One layer of BERT as exporters spell it. A column of the last product is an outlier."""
    down = matrix(32, 16, seed=5) * np.float32([40] + [1] * 15)
    return parse(
        f"""g (int64[1, n] ids, int64[1, n] mask) => (float[1, n, 16] y)
        <float one = {{1}}, float two = {{2}}, float half = {{0.5}}, float root = {{1.4142135}}, float tiny = {{1e-5}},
         int64[1] last = {{-1}}, int64[1] second = {{1}}> {{
            x = Gather(table, ids)
            q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
            keys = Transpose<perm = [0, 2, 1]>(k)
            scores = MatMul(q, keys)
            row = Unsqueeze(mask, second) is_real = Cast<to = 9>(row) real = Cast<to = 1>(row) padding = Sub(one, real)
            {masking}
            shares = Softmax(masked)
            attended = MatMul(shares, v)
            sum = Add(x, attended)
            mean = ReduceMean(sum, last) centred = Sub(sum, mean) squares = Pow(centred, two)
            variance = ReduceMean(squares, last) safe = Add(variance, tiny) deviation = Sqrt(safe)
            unit = Div(centred, deviation) gained = Mul(unit, gain) normal = Add(gained, shift)
            product = MatMul(normal, up) h = Add(product, up_bias)
            scaled = Div(h, root) curve = Erf(scaled) gate = Add(curve, one) gated = Mul(h, gate) g = Mul(gated, half)
            update = MatMul(g, down)
            stream = Add(normal, update)
            y = Mul(stream, quiet)
        }}""",
        lowest=np.float32(lowest),
        table=noise(200, 16) * np.float32([[20]] + [[1]] * 199),
        wq=matrix(16, 16, seed=1) / 2,
        wk=matrix(16, 16, seed=2) / 2,
        wv=matrix(16, 16, seed=3),
        gain=1 + noise(16, seed=6) / 4,
        shift=noise(16, seed=7) / 4,
        up=matrix(16, 32, seed=4),
        up_bias=noise(32, seed=8) / 4,
        down=down,
        quiet=np.float32([1 / 40] + [1] * 15),
    )


def sentences(count=16, first=0, pads=0):
    requests = []
    for seed in range(first, first + count):
        ids = np.random.default_rng(seed).integers(1, 200, (1, 5 + seed % 8))
        requests.append({"ids": ids, "mask": np.int64([np.arange(ids.size) < ids.size - pads])})
    return requests


class Quantised:
    """A bundle. Keywords that are not those of `Quantisation` go to `compile`."""

    def __init__(self, folder, model, requests, bits=8, goal=None, score=None, on_miss="mask", **options):
        asked = graphgear.Quantisation(requests, bits, goal, score)
        self.model, self.path = model, folder / "out.gears"
        self.compiled = graphgear.compile(model, quantise=asked, on_miss=on_miss, **options)
        self.compiled.save(self.path)
        self.plan = json.loads((self.path / "plan.json").read_text())
        self.found = self.plan["report"]["quantised"]
        self.session = graphgear.Session(self.path, unoptimised())

    def error(self, requests, output=0):
        """The relative error, measured here and not by the compiler."""
        pairs = [(run(self.model, feeds)[output], self.session.run(None, feeds)[output]) for feeds in requests]
        assert all(wanted.shape == got.shape for wanted, got in pairs)
        return float(np.sqrt(sum(((a - b) ** 2).sum() for a, b in pairs) / sum((a**2).sum() for a, _ in pairs)))

    def widths(self, *kinds):
        """For each such node in the blocks, the bits of each operand that a DequantizeLinear gives, or else None."""
        found = []
        for block in self.plan["blocks"]:
            graph = onnx.load(self.path / block["file"], load_external_data=False).graph
            types = {tensor.name: tensor.data_type for tensor in graph.initializer}
            bits = {n.output[0]: BITS[types[n.input[2]]] for n in graph.node if n.op_type == "DequantizeLinear"}
            found += [tuple(map(bits.get, node.input)) for node in graph.node if node.op_type in kinds]
        return found
