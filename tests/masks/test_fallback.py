"""Masks with `fallback=True`: what no gear serves runs on the CPU, and is counted."""

import json

import numpy as np
import pytest
from support import plain_driver
from support.models import assert_same, noise, parse, run, saved

import graphgear

PAIRS = """g (float[b, n] x) => (float[b, ?, 3] y) <int64[3] pairs = {0, -1, 2}> {
    s = Softmax<axis = 0>(x) p = Reshape(s, pairs) y = MatMul(p, w) }"""
FILLED = "filled = ConstantOfShape<value = float[1] {1}>(count) sums = CumSum(filled, zero) %s = ReduceSum(sums)"
IN_A_BRANCH = f"""y = If(flag)<then_branch = t () => (float[1] a) {{ {FILLED % "a"} }},
    else_branch = e () => (float[1] b) {{ b = ReduceSum(x) }}>"""


def pairs():
    return parse(PAIRS, w=noise(2, 3))


@pytest.mark.parametrize("target", [None, "qnn"])
def test_what_no_gear_serves_runs_on_the_host_and_is_a_miss(tmp_path, target):
    graphgear.compile(pairs(), dims={"b": 2, "n": 8}, on_miss="mask", fallback=True, target=target).save(
        tmp_path / "out"
    )
    session = graphgear.Session(tmp_path / "out")
    for shape, gear in (((2, 8), 0), ((1, 4), 0), ((2, 10), None), ((3, 4), None)):
        feeds = {"x": noise(*shape)}
        assert session.gear_for(feeds) == gear
        assert_same(session.run(None, feeds), run(pairs(), feeds), 1e-5)
        assert_same(list(plain_driver.run(tmp_path / "out", feeds).values()), run(pairs(), feeds), 1e-5)
    assert [counter.total() for counter in session.counts] == [1, 1, 2]
    for odd in (7, 11):
        with pytest.raises(graphgear.RunError):
            session.run(None, {"x": noise(1, odd)})
    blocks = json.loads((tmp_path / "out" / "plan.json").read_text())["blocks"]
    assert all(block.get("static", True) or block.get("host") for block in blocks)
    verification = graphgear.verify(pairs(), tmp_path / "out")
    assert (verification.passed, verification.fallback) == (True, 1)


@pytest.mark.parametrize("body", [FILLED % "y", IN_A_BRANCH], ids=["at the top", "in a branch"])
def test_an_inner_size_past_its_last_gear_falls_back_also_on_a_state(tmp_path, body):
    text = f"""g (float[n] x, int64[1] count, bool flag, float[past] old) => (float[1] y, float[?] new) {{
        new = Concat<axis = 0>(old, x) {body} }}"""
    options = {"dims": {"n": 4, "past": 8}, "inner_dims": [4], "carry": {"new": "old"}, "fallback": True}
    graphgear.compile(parse(text, zero=0), on_miss="mask", **options).save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out")
    state, fed = session.new_state(), noise(0)
    for count in (3, 9, 4, 2):  # The last step has outgrown the cache.
        feeds = {"x": noise(3, seed=count), "count": np.int64([count]), "flag": np.array(True)}
        wanted = [np.float32([count * (count + 1) / 2]), np.concatenate([fed, feeds["x"]])]
        assert_same(state.run(None, feeds), wanted)
        assert_same(session.run(None, feeds | {"old": fed}), wanted)
        assert_same(list(plain_driver.run(tmp_path / "out", feeds | {"old": fed}).values()), wanted)
        fed = wanted[1]
    assert (session.counts.padded.total(), session.counts.misses.total()) == (4, 4)


def test_a_quantised_model_has_a_fallback_too(tmp_path):
    quantise = graphgear.Quantisation([{"x": noise(2, 8, seed=seed)} for seed in range(40)], 8)
    graphgear.compile(pairs(), dims={"b": 2, "n": 8}, on_miss="mask", fallback=True, quantise=quantise).save(
        tmp_path / "out"
    )
    feeds = {"x": noise(2, 12)}
    assert_same(graphgear.Session(tmp_path / "out").run(None, feeds), run(pairs(), feeds), 0.05)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "out.onnx", "--on-miss", "mask"], "Write a bundle"),
        (["-o", "out", "--on-miss", "mask", "--require-static"], "rules out --fallback"),
        (["-o", "out"], "Add --on-miss mask"),
    ],
)
def test_where_there_can_be_no_fallback_the_compile_says_so(cli, flags, message):
    assert message in cli("compile", saved(pairs(), "m.onnx"), "--gear", "b=2,n=8", "--fallback", *flags, code=2).err
