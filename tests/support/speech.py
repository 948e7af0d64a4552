"""The shape of a speech model: data decides how long its output is."""

import numpy as np

from support.models import noise, parse

# Each item is repeated as often as its length says, as in speech synthesis.
SPREAD = """
    g (float[1, 2, n] x, int64[n] lengths) => (float[1, 2, ?] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        ends = CumSum(lengths, zero)
        starts = Sub(ends, lengths)
        total = ReduceSum<keepdims = 0>(lengths)
        frames = Range(zero, total, one)
        from = Unsqueeze(starts, last)
        to = Unsqueeze(ends, last)
        begun = GreaterOrEqual(frames, from)
        running = Less(frames, to)
        inside = And(begun, running)
        path = Cast<to = 1>(inside)
        spread = MatMul(x, path)
        lifted = Cos(spread)
        y = Conv<pads = [1, 1]>(lifted, w)
    }"""


def spread_model():
    return parse(SPREAD, w=noise(2, 2, 3))


def spread_request(*lengths):
    return {"x": noise(1, 2, len(lengths)), "lengths": np.array(lengths)}
