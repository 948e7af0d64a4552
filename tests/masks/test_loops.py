"""What loops gather, carry and scan has the request's sizes, whatever decides the trips."""

import json

import numpy as np
import pytest
from support.masking import MaskedOutputs
from support.models import noise, parse

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "six": np.array(6),
    "most": np.array(2**63 - 1),
    "go": np.array(True),
    "half": np.array(0.5, np.float32),
    "small": np.array(0.3, np.float32),
    "w": noise(3, 3),
}


def host_operators(masked):
    blocks = json.loads((masked.bundle / "plan.json").read_text())["blocks"]
    return {name for block in blocks if block.get("host") for name in block["operators"]}


def recurrent(limit, first, again):
    """As tf2onnx writes a Keras layer that returns sequences."""
    text = f"""g (float[batch, time, 3] x) => (float[?, ?, 3] y, float[batch, 3] last) {{
        shape = Shape(x)
        steps = Gather(shape, one)
        start = ReduceSum<keepdims = 0>(x, along)
        any = Less(zero, steps)
        end, last, states = Loop({limit}, {first}, zero, start) <
          body = b (int64 trip, bool going, int64 t, float[batch, 3] state)
              => (bool more, int64 next, float[batch, 3] new, float[batch, 3] item) {{
            row = Gather<axis = 1>(x, t)
            mixed = MatMul(state, w)
            sum = Add(mixed, row)
            new = Tanh(sum)
            item = Identity(new)
            {again}
        }}>
        y = Softmax<axis = 0>(states)
    }}"""
    return parse(text, along=np.array([1]), **CONSTANTS)


STEP = "next = Add(t, one) "


@pytest.mark.parametrize(
    ("limit", "first", "again"),
    [
        ('""', "any", STEP + "more = Less(next, steps)"),
        ("most", "go", STEP + "more = Greater(steps, next)"),
        ("two", "any", STEP + "more = Less(next, steps)"),
        ('""', "any", "next = Add(t, two) more = Less(next, steps)"),
        ('""', "go", STEP + "a = Less(next, steps) b = LessOrEqual(trip, one) more = And(a, b)"),
    ],
)
def test_a_loop_that_counts_up_to_a_size_needs_no_inner_size(tmp_path, limit, first, again):
    masked = MaskedOutputs(tmp_path, recurrent(limit, first, again), {"batch": 4, "time": 6})
    assert not masked.compiled.inner_sizes
    assert not host_operators(masked)
    for batch, time in [(4, 6), (1, 5), (3, 1), (2, 2), (3, 4)]:
        masked.assert_answers({"x": noise(batch, time, 3)})


@pytest.mark.dynamic
@pytest.mark.parametrize(
    "again",
    [
        STEP + "square = Mul(next, next) more = Less(square, steps)",
        STEP + "a = Less(next, steps) top = ReduceMax<keepdims = 0>(new) b = Greater(top, half) more = And(a, b)",
    ],
)
def test_a_condition_that_is_no_plain_count_is_run(tmp_path, again):
    masked = MaskedOutputs(tmp_path, recurrent('""', "any", again), {"batch": 4, "time": 6})
    assert masked.compiled.inner_sizes
    for batch, time in [(4, 6), (1, 5), (3, 1), (2, 4)]:
        masked.assert_answers({"x": noise(batch, time, 3)})


def halving(limit="", item="r = Identity(h)", after="y = Softmax<axis = 1>(rows)", first="go"):
    text = f"""g (float[n, 2] x, int64 trips, bool flag) => (float[?, ?, ?] y) {{
        last, rows = Loop({limit or '""'}, {first}, x) <body = b (int64 i, bool c, float[n, 2] v) => (bool on, h, r) {{
            h = Mul(v, half)
            {item}
            size = ReduceL1<keepdims = 0>(h)
            on = {"Identity(c)" if limit == "trips" else "Greater(size, small)"}
        }}>
        {after}
    }}"""
    return parse(text, **CONSTANTS)


SELECTED = "top = ReduceMax<keepdims = 0>(x, last_axis) hit = Greater(top, small) r = Compress<axis = 0>(h, hit)"
SCANNED = """y = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [-1],
    body = s (row) => (out) { out = Softmax<axis = 0>(row) }>(rows)"""
LISTED = """none = SequenceEmpty()
    all = Loop(trips, go, none) <body = l (int64 j, bool d, seq(float[n, 2]) some) => (bool e, seq(float[n, 2]) more) {
        e = Identity(d)
        shares = Softmax<axis = 0>(last)
        more = SequenceInsert(some, shares)
    }>
    joined = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    y = Softmax<axis = 1>(joined)"""
GROWN = """grown = Loop(trips, go, rows) <body = l (int64 j, bool d, float[?, n, 2] some) => (bool e, more) {
        e = Identity(d)
        more = Concat<axis = 0>(some, rows)
    }>
    y = Softmax<axis = 1>(grown)"""


@pytest.mark.dynamic
@pytest.mark.parametrize("inner_dims", [None, [40]])
@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"limit": "trips"},
        {"limit": "most", "first": "flag"},
        {"item": "last_axis = Constant<value_ints = [1]>() " + SELECTED},
        {"after": SCANNED},
        {"after": LISTED},
        {"after": GROWN},
    ],
    ids=["no limit", "fed limit", "fed start", "selected items", "scanned", "listed", "grown"],
)
def test_the_padding_of_an_item_is_never_taken_for_real(tmp_path, parts, inner_dims):
    masked = MaskedOutputs(tmp_path, halving(**parts), {"n": 5}, inner_dims=inner_dims)
    for n in (1, 3, 5):
        masked.assert_answers({"x": noise(n, 2) + 1, "trips": np.array(2), "flag": np.array(True)})


@pytest.mark.dynamic
@pytest.mark.parametrize(
    "loop",
    [
        "y = Scan<num_scan_inputs = 1, body = s (row) => (out) { out = Compress<axis = 0>(row, hit) }>(x)",
        "y = Scan<num_scan_inputs = 1, body = s (row) => (out) { out = Slice(row, from, to) }>(x)",
        """shape = Shape(x) steps = Gather(shape, zero)
           y = Loop(steps, go) <body = b (int64 i, bool c) => (bool on, out) {
               on = Identity(c) row = Gather(x, i) out = Compress<axis = 0>(row, hit) }>""",
    ],
    ids=["selected by a scan", "cut by a scan", "selected by a loop"],
)
def test_a_body_may_decide_the_size_of_its_items(tmp_path, loop):
    text = f"g (float[time, n] x, bool[n] hit, int64[1] to) => (float[time, ?] y) {{ {loop} }}"
    masked = MaskedOutputs(tmp_path, parse(text, **CONSTANTS, **{"from": np.array([0])}), {"time": 4, "n": 5})
    for time, n in [(4, 5), (2, 3), (1, 4)]:
        masked.assert_answers({"x": noise(time, n), "hit": np.arange(n) % 2 == 0, "to": np.array([2])})


@pytest.mark.dynamic
@pytest.mark.parametrize("parts", [{"limit": "trips"}, {"first": "flag"}, {"limit": "six", "first": "flag"}])
def test_after_no_trip_the_items_have_the_requests_sizes(tmp_path, parts):
    masked = MaskedOutputs(tmp_path, halving(**parts, after="y = Neg(rows)"), {"n": 5})
    for run in masked.runs:
        assert run(None, {"x": noise(3, 2), "trips": np.array(0), "flag": np.array(False)})[0].shape == (0, 3, 2)
