"""The caller may write to any array that it fed or was given, and nothing else changes."""

from itertools import combinations

import numpy as np
import pytest
from support.models import assert_same, noise, parse, session

import graphgear

FORMS = pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
# How a request of two rows is served.
WAYS = pytest.mark.parametrize(("on_miss", "gear"), [("error", 2), ("mask", 2), ("mask", 3), ("dynamic", 3)])
PASSING_ON = {
    "an input": "y = Identity(x) z = Neg(x)",
    "only inputs": "y = Identity(x) z = Identity(x)",
    "a view of an input": "y = Unsqueeze(x, second) z = Neg(x)",
    "one result twice": "y = Neg(x) z = Identity(y)",
    "a constant": "y = Identity(weight) z = Neg(x)",
    "an input, by a branch": """z = Neg(x) y = If(yes) <
        then_branch = same () => (float[b, 2] kept) { kept = Identity(x) },
        else_branch = other () => (float[b, 2] made) { made = Abs(x) }>""",
    "an input, by a loop of no trips": """z = Neg(x) y = Loop(trips, yes, x) <
        body = trip (int64 i, bool go, float[b, 2] old) => (bool on, float[b, 2] new) {
            on = Identity(go) new = Abs(old) }>""",
}
CARRYING = {
    "a sum": "new = Add(old, x) y = Neg(new)",
    "a sum that is also the result": "new = Add(old, x) y = Identity(new)",
    "the input": "new = Identity(x) y = Add(old, x)",
    "a delay": "new = Identity(x) y = Identity(old)",
    "itself": "new = Identity(old) y = Identity(old)",
}


def opened(path, model, **options):
    graphgear.compile(model, **options).save(path)
    return graphgear.Session(path)


def spoil(arrays):
    for array in arrays:
        array[...] = 77


def assert_each_step_stands_alone(state, model, requests, old):
    original = session(model)
    for x in requests:
        wanted = [array.copy() for array in original.run(None, {"x": x, "old": old})]
        got = state.run(None, {"x": x})
        assert_same(got, wanted)
        spoil([x, *got])
        old = wanted[1]


@FORMS
@WAYS
@pytest.mark.parametrize("nodes", PASSING_ON.values(), ids=PASSING_ON)
def test_an_output_shares_memory_with_nothing(tmp_path, nodes, on_miss, gear, name):
    text = f"g (float[b, 2] x, bool yes, int64 trips) => (y, z) {{ {nodes} }}"
    model = parse(text, weight=noise(2), second=[1])
    compiled = opened(tmp_path / name, model, dims={"b": gear}, on_miss=on_miss)
    feeds = {"x": noise(2, 2), "yes": np.array(True), "trips": np.array(0)}
    wanted = [array.copy() for array in session(model).run(None, feeds)]
    got = compiled.run(None, feeds)
    assert not any(np.shares_memory(*pair) for pair in combinations([feeds["x"], *got], 2))
    spoil(got)
    assert_same(compiled.run(None, feeds), wanted)


@pytest.mark.dynamic("Loop")
def test_what_a_loop_gathers_shares_memory_with_nothing(tmp_path):
    model = parse("""g (float[2] x, int64 trips) => (seq(float[2]) items, float[?, 2] rows, float[?, 2] again) {
        none = SequenceEmpty()
        items, rows = Loop(trips, "", none) <
            body = trip (int64 i, bool go, seq(float[2]) old) => (bool on, seq(float[2]) new, float[2] row) {
                on = Identity(go) new = SequenceInsert(old, x) row = Neg(x) }>
        again = Identity(rows) }""")
    x = noise(2)
    items, *stacks = opened(tmp_path / "out.gears", model).run(None, {"x": x, "trips": np.array(2)})
    assert_same([*items, *stacks], [x, x, np.stack([-x, -x]), np.stack([-x, -x])])
    assert not any(np.shares_memory(*pair) for pair in combinations([x, *items, *stacks], 2))


@FORMS
@WAYS
@pytest.mark.parametrize("nodes", CARRYING.values(), ids=CARRYING)
def test_a_state_shares_memory_with_nothing(tmp_path, nodes, on_miss, gear, name):
    model = parse(f"g (float[b, 2] x, float[b, 2] old) => (float[b, 2] y, float[b, 2] new) {{ {nodes} }}")
    compiled = opened(tmp_path / name, model, dims={"b": gear}, on_miss=on_miss, carry={"new": "old"})
    start = noise(2, 2, seed=9)
    state = compiled.new_state({"old": start})
    spoil([start])
    assert_each_step_stands_alone(state, model, [noise(2, 2, seed=seed) for seed in range(3)], noise(2, 2, seed=9))


@FORMS
@pytest.mark.parametrize("result", ["Neg(new)", "Identity(new)", "Identity(old)"])
def test_a_cache_shares_memory_with_nothing(tmp_path, result, name):
    model = parse(f"""g (float[n, 2] x, float[past, 2] old) => (float[?, 2] y, float[?, 2] new) {{
        new = Concat<axis = 0>(old, x) y = {result} }}""")
    compiled = opened(tmp_path / name, model, dims={"n": 2, "past": 4}, on_miss="mask", carry={"new": "old"})
    requests = [noise(length, 2, seed=seed) for seed, length in enumerate([2, 1, 1, 2])]
    assert_each_step_stands_alone(compiled.new_state(), model, requests, noise(0, 2))
