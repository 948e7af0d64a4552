"""Which batches the analysis shows to have independent rows, and so lets a session split."""

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run

import graphgear

CONSTANTS = {
    "zero": 0, "one": 1, "three": 3, "first": [0], "second": [1], "end": [2**63 - 1], "yes": True,
    "heads": [-1, 2, 2], "rows": [-1, 4], "flat": [-1], "across": [4, -1], "before": [1, 0, 0, 0],
}  # fmt: skip
COUNT = "shape = Shape(x) count = Gather(shape, zero)"
ZEROS = "shape = Shape(x) zeros = ConstantOfShape(shape)"


def loop(trip, limit="three", start="x"):
    return f"""y = Loop({limit}, yes, {start})<body = b (int64 i, bool go, old) => (bool on, new) {{
        on = Identity(go) {trip} }}>"""


def branch(condition, otherwise):
    return f"""y = If({condition})<
        then_branch = t () => (a) {{ a = Neg(x) }}, else_branch = e () => (b) {{ b = {otherwise} }}>"""


def scan(axis):
    return f"""start = ReduceSum<keepdims=0>(x, {("first", "second")[axis]})
        last, y = Scan(start, x)<num_scan_inputs=1, scan_input_axes=[{axis}], scan_output_axes=[{axis}],
            body = b (old, item) => (new, out) {{ new = Add(old, item) out = Neg(new) }}>"""


INDEPENDENT = {
    "merged with heads": "h = Reshape(x, heads) m = Flatten<axis=2>(h) s = Softmax(m) y = Reshape(s, rows)",
    "merged last": "t = Transpose(x) f = Reshape(t, flat) s = Sin(f) u = Reshape(s, across) y = Transpose(u)",
    "zeros of its size": f"{ZEROS} y = Max(x, zeros)",
    "another size as a number": "shape = Shape(x) n = Gather(shape, one) f = Cast<to=1>(n) y = Div(x, f)",
    "a branch on another input": branch("flag", "Softmax(x)"),
    "a loop from zeros": f"{ZEROS} " + loop("sum = Add(old, x) new = Softmax(sum)", start="zeros"),
    "a scan along another axis": scan(1),
}
INTERACTING = {
    "parted in the wrong order": "f = Reshape(x, flat) u = Reshape(f, across) y = Transpose(u)",
    "its size as a number": f"{COUNT} f = Cast<to=1>(count) y = Div(x, f)",
    "positions": f"{COUNT} at = Range(zero, count, one) f = Cast<to=1>(at) c = Unsqueeze(f, second) y = Add(x, c)",
    "a count of its zeros": f"{ZEROS} ones = Cos(zeros) n = ReduceSum(ones, first) y = Div(x, n)",
    "a triangle": "y = Trilu(x)",
    "a border": "rest = Slice(x, second, end, first) y = Pad(rest, before)",
    "a seed": "drawn = RandomUniformLike<seed=1.0>(x) y = Add(x, drawn)",
    "one draw for all rows": "drawn = RandomUniform<shape=[4]>() y = Add(x, drawn)",
    "a branch on its data": "sum = ReduceSum<keepdims=0>(x) c = Cast<to=9>(sum) " + branch("c", "Abs(x)"),
    "one arm": branch("flag", "Softmax<axis=0>(x)"),
    "its size as the trips": f"{COUNT} " + loop("new = Sin(old)", limit="count"),
    "a later trip": loop("top = ReduceMax(old, first) new = Sub(x, top)"),
    "a scan along it": scan(0),
}


def compiled(tmp_path, body):
    model = parse(f"g (float[batch,4] x, bool flag) => (y) {{ {body} }}", **CONSTANTS)
    graphgear.compile(model, dims={"batch": 3}, on_miss="mask", unroll_limit=0).save(tmp_path / "out.gears")
    return model, graphgear.Session(tmp_path / "out.gears")


def feeds(rows):
    return {"x": noise(rows, 4), "flag": np.array(False)}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_served_in_parts(tmp_path, name):
    model, session = compiled(tmp_path, INDEPENDENT[name])
    assert_same(session.run(None, feeds(7)), run(model, feeds(7)), 1e-5)


@pytest.mark.dynamic("RandomUniformLike")
@pytest.mark.parametrize("name", INTERACTING)
def test_rows_that_may_interact_are_not(tmp_path, name):
    _, session = compiled(tmp_path, INTERACTING[name])
    session.run(None, feeds(2))
    with pytest.raises(graphgear.errors.NoGearError):
        session.run(None, feeds(7))
