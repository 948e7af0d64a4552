"""Positions, angles, extreme constants and means keep their values on an NPU that computes in float16."""

import json

import numpy as np
import onnx
import pytest
from support.float16 import in_float16
from support.models import noise, parse, run, unoptimised

import graphgear
from graphgear import Target

NUMBERS = {"zero": 0, "one": 1, "below": -1, "lowest": np.finfo(np.float32).min, "minus_infinity": -np.inf}
NUMBERS |= {"million": 1e6, "billionth": 1e-9, "faint": 1e-7, "tiny": 1e-12, "small": 1e-4, "thousand": 1000}
WEIGHTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    "eye": np.eye(8, dtype=np.float32),
    "rates": np.float32(1e4 ** -(np.arange(8) / 8))[None],
    "table": noise(5000, 8),
    "column": [1],
    "first": np.int64(0),
    "start": np.int64(4001),
    "three": [3],
}
FEEDS = {
    "given": noise(6, 8),
    "positions": np.arange(4001, 4007),
    "times": np.float32(np.arange(6) * 170.3 + 100),
    "kept": np.int64(noise(6, 8, seed=1) > -0.5),
    "marks": np.where(noise(6, 8, seed=2) > 0.5, WEIGHTS["lowest"], np.float32(0)),
}
INPUTS = "float[n, 8] given, int64[n] positions, float[n] times, int64[n, 8] kept, float[n, 8] marks"
TURNED = "c = Unsqueeze(p, column) a = MatMul(c, rates) s = Sin(a) y = Mul(x, s)"
MASK = "k = Cast<to = 1>(kept) d = Sub(one, k) mask = Mul(d, lowest)"
LATE_MASK = "d = Less(x, zero) mask = Where(d, minus_infinity, zero)"
RESULT = "y = MatMul(z, eye)"

# Each has the operators that must be on the host, and the most turns that the NPU may take.
ON_HOST = {
    "rotary angles": (f"p = Cast<to = 1>(positions) {TURNED}", {"Sin"}, 1),
    "time steps": (f"p = Identity(times) {TURNED}", {"Sin"}, 1),
    "positions that the NPU finds": (
        "i = ArgMax<axis = 1, keepdims = 0>(x) j = Add(i, start) p = Cast<to = 1>(j) c = Unsqueeze(p, column) "
        f"a = Mul(c, rates) z = Cos(a) {RESULT}",
        {"Cos"},
        2,
    ),
    "counted positions": (
        "c = CumSum(kept, first) i = Add(c, start) e = Gather(table, i) y = MatMul(e, eye)",
        {"CumSum", "Add"},
        1,
    ),
    "durations": (
        "s = Sigmoid(x) d = Ceil(s) l = Mul(d, thousand) e = CumSum(l, first) b = Sub(e, l) y = Add(b, one)",
        {"Ceil", "CumSum", "Sub"},
        1,
    ),
    "token ids": (
        "i = Unsqueeze(positions, column) same = Equal(i, start) y = Where(same, zero, x)",
        {"Equal"},
        1,
    ),
    "fed marks": ("d = Less(marks, below) m = Where(d, lowest, x) y = Softmax(m)", {"Less"}, 1),
    "marks found again": (f"{MASK} e = Equal(mask, lowest) m = Where(e, lowest, x) y = Softmax(m)", {"Equal"}, 1),
    "a sum of two masks": (
        f"{LATE_MASK} two = Add(mask, mask) e = Less(two, below) z = Where(e, zero, x) {RESULT}",
        {"Add", "Less"},
        2,
    ),
    "the best of masked scores": (
        f"{MASK} r = Add(x, mask) z, i = TopK(r, three) y = Cast<to = 1>(i)",
        {"TopK"},
        1,
    ),
    "marks for the caller": ("d = Less(x, zero) y = Where(d, minus_infinity, x)", {"Where"}, 1),
    "a huge divisor": (f"l = Mul(x, thousand) z = Div(l, million) {RESULT}", {"Div"}, 2),
    "a huge factor": (f"l = Mul(x, small) z = Mul(l, million) {RESULT}", {"Mul"}, 2),
    "doubles": ("d = Cast<to = 11>(x) y = Exp(d)", {"Exp"}, 1),
}
# Each has the operators that must stay on the NPU.
ON_NPU = {
    "a periodic activation": (f"z = Sin(x) {RESULT}", {"Sin"}),
    "rounded activations": (f"s = Sigmoid(x) c = Ceil(s) z = Mul(c, thousand) {RESULT}", {"Ceil", "Mul"}),
    "a threshold": (f"d = Greater(x, zero) z = Where(d, x, one) {RESULT}", {"Greater"}),
    "a mask before a softmax": (f"{MASK} r = Add(x, mask) z = Softmax(r) {RESULT}", {"Mul", "Add", "Softmax"}),
    "the best of chosen scores": (
        "k = Cast<to = 9>(kept) r = Where(k, x, lowest) y, i = TopK(r, three)",
        {"Where", "TopK"},
    ),
    "a bound": (f"z = Max(x, lowest) {RESULT}", {"Max"}),
    "a tiny factor": (f"l = Mul(x, thousand) f = Mul(faint, l) z = Mul(f, thousand) {RESULT}", {"Mul"}),
    "a guarded logarithm": ("r = Relu(x) e = Add(r, tiny) y = Log(e)", {"Log"}),
    "a guarded division": ("r = Relu(x) e = Clip(r, billionth) y = Div(r, e)", {"Div"}),
    "a guarded root": ("r = Relu(x) e = Max(tiny, r) s = Sqrt(e) y = Div(r, s)", {"Sqrt"}),
}


def checked_blocks(tmp_path, nodes, gear):
    model, bundle = parse(f"g ({INPUTS}) => (y) {{ x = MatMul(given, eye) {nodes} }}", **WEIGHTS), tmp_path / "m.gears"
    graphgear.compile(model, dims={"n": gear}, on_miss="error" if gear == 6 else "mask", target=Target("mine")).save(
        bundle
    )
    (wanted,) = run(model, FEEDS)
    largest = abs(wanted[np.isfinite(wanted)]).max()
    for session, share in ((graphgear.Session(bundle, unoptimised()), 1e-6), (in_float16(bundle), 4e-3)):
        np.testing.assert_allclose(session.run(None, FEEDS)[0], wanted, rtol=0, atol=share * largest, equal_nan=False)
    return placed_operators(bundle)


def placed_operators(bundle):
    """The operators of the host's blocks, and of each of the NPU's."""
    on_host, on_npu = set(), []
    for block in json.loads((bundle / "plan.json").read_text())["blocks"]:
        kinds = {node.op_type for node in onnx.load(bundle / block["file"]).graph.node}
        (on_host.update if block.get("host") else on_npu.append)(kinds)
    return on_host, on_npu


@pytest.mark.parametrize("name", ON_HOST)
@pytest.mark.parametrize("gear", [6, 600], ids=["exact", "padded"])
def test_what_float16_would_spoil_goes_to_the_host(tmp_path, name, gear):
    nodes, kinds, turns = ON_HOST[name]
    on_host, on_npu = checked_blocks(tmp_path, nodes, gear)
    assert kinds <= on_host
    assert "MatMul" not in on_host
    assert len(on_npu) == turns


@pytest.mark.parametrize("name", ON_NPU)
def test_what_float16_can_do_stays_on_the_npu(tmp_path, name):
    nodes, kinds = ON_NPU[name]
    _, (on_npu,) = checked_blocks(tmp_path, nodes, 600)
    assert kinds <= on_npu


@pytest.mark.parametrize(("length", "level"), [(3, 1e-3), (70_000, 1e-3), (70_000, 300)])
def test_the_mean_of_a_clip_neither_vanishes_nor_overflows_in_a_large_gear(tmp_path, length, level):
    model = parse("g (float[8, n] clip) => (y) { x = MatMul(eye, clip) y = ReduceMean(x, column) }", **WEIGHTS)
    graphgear.compile(model, dims={"n": 80_000}, on_miss="mask", target=Target("mine")).save(tmp_path / "m.gears")
    feeds = {"clip": (1 + noise(8, length) / 4) * np.float32(level)}
    np.testing.assert_allclose(in_float16(tmp_path / "m.gears").run(None, feeds)[0], run(model, feeds)[0], rtol=2e-2)


def test_qualcomm_leaves_a_ranking_to_the_host(tmp_path):
    model = parse("g (float[n, 8] given) => (y, i) { x = MatMul(given, eye) y, i = TopK(x, three) }", **WEIGHTS)
    graphgear.compile(model, dims={"n": 6}, target="qnn").save(tmp_path / "m.gears")
    on_host, on_npu = placed_operators(tmp_path / "m.gears")
    assert "TopK" in on_host
    assert on_npu == [{"MatMul"}]
