import html
import json
from pathlib import Path

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, saved, session, unoptimised

import graphgear
from benchmarks.corpus import MODELS

STORED = Path(__file__).parents[1] / "trust"
POOLED = """g (int64[B,L] ids, int64[B,L] mask) => (float[B,L,4] each, float[B,4] pooled) {
    each = Gather(table, ids)
    m = Cast<to=1>(mask)
    weights = Unsqueeze(m, last)
    kept = Mul(each, weights)
    pooled = ReduceSum<keepdims=0>(kept, second)
}"""
CENTRED = """g (float[B,L] x) => (float[B,L] y) {
    [double] d = Add(x, x)
    [average] m = ReduceMean(d, second)
    y = Sub(d, m)
}"""
CONSTANTS = {"table": noise(50, 4), "last": [-1], "second": [1]}


def sentence(batch, length):
    return {"ids": np.arange(batch * length).reshape(batch, length) % 50, "mask": np.ones((batch, length), np.int64)}


def both(tmp_path, model, **options):
    compiled = graphgear.compile(model, **{"on_miss": "pad", **options})
    compiled.save(tmp_path / "out.onnx")
    compiled.save(tmp_path / "out")
    return session(tmp_path / "out.onnx"), graphgear.Session(tmp_path / "out", unoptimised())


def plan_of(bundle):
    return json.loads((bundle / "plan.json").read_text())


def test_both_outputs_pad_and_slice_back(tmp_path):
    model = parse(POOLED, **CONSTANTS)
    for compiled in both(tmp_path, model, dims={"B": [1, 4], "L": [8, 16]}):
        for size in [(1, 1), (1, 8), (2, 5), (4, 9), (3, 16)]:
            assert_same(compiled.run(None, sentence(*size)), run(model, sentence(*size)), 1e-5)
        with pytest.raises(Exception, match="no gear takes"):
            compiled.run(None, sentence(1, 17))
        with pytest.raises(Exception, match="no gear takes"):
            compiled.run(None, sentence(1, 5) | {"mask": sentence(1, 4)["mask"]})
    axes = plan_of(tmp_path / "out")["padding"]["axes"]
    assert [(axis["name"], axis["proved"], axis["splits"]) for axis in axes] == [("B", True, True), ("L", True, False)]


def test_the_cheapest_gear_that_fits_is_taken(tmp_path):
    model = parse("g (float[H,W] x) => (int64[2] s) { s = Shape(x) }")
    gears = [{"x": shape} for shape in ([8, 8], [2, 9], [9, 3])]
    with pytest.warns(graphgear.GraphgearWarning):
        sessions = both(tmp_path, model, gears=gears, pad_anyway=True)
    for compiled in sessions:
        taken = [compiled.run(None, {"x": noise(*shape)})[0].tolist() for shape in ((2, 2), (3, 3), (3, 4))]
        assert taken == [[2, 9], [9, 3], [8, 8]]


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_a_batch_above_the_largest_gear_is_split(tmp_path, name):
    model = parse(POOLED, **CONSTANTS)
    both(tmp_path, model, dims={"B": [1, 4], "L": [8, 16]})
    assert_same(graphgear.Session(tmp_path / name).run(None, sentence(10, 5)), run(model, sentence(10, 5)), 1e-5)


def test_an_output_that_shrinks_by_a_stride_is_cut_by_its_rule(tmp_path):
    model = parse("g (float[1,1,L] x) => (float[1,1,?] y) { y = Conv<strides=[3]>(x, w) }", w=noise(1, 1, 4))
    for compiled in both(tmp_path, model, dims={"L": [12, 20]}):
        for length in range(4, 21):
            assert_same(compiled.run(None, {"x": noise(1, 1, length)}), run(model, {"x": noise(1, 1, length)}), 1e-5)
        with pytest.raises(Exception, match="no gear takes"):
            compiled.run(None, {"x": noise(1, 1, 2)})


def test_masks_take_the_place_of_padding_that_has_no_proof_and_every_report_says_so(cli, tmp_path):
    model = parse(CENTRED, **CONSTANTS)
    arguments = ["compile", saved(model, "m.onnx"), "--on-miss", "pad", "--dim", "B=1,2", "--dim", "L=4,8"]
    reason = 'the padding reaches ReduceMean "average"'
    for name in ("out", "out.onnx"):
        said = cli(*arguments, "-o", name, "--pad-value", "x=9", "--report", "page.html", "--verify")
        assert f"L: masks are used, as {reason}" in said.out
        assert "warning" not in said.err
        assert reason in cli("inspect", name).out
        assert reason in html.unescape((tmp_path / "page.html").read_text())
        assert_same(graphgear.Session(name).run(None, {"x": noise(5, 3)}), run(model, {"x": noise(5, 3)}), 1e-5)


def test_only_pad_anyway_pads_without_a_proof(cli, tmp_path):
    model, x = parse(CENTRED, **CONSTANTS), noise(2, 3)
    flags = ["--on-miss", "pad", "--dim", "B=1,2", "--dim", "L=4,8", "--pad-anyway"]
    assert '"L" is padded without a proof' in cli("compile", saved(model, "m.onnx"), "-o", "out", *flags).err
    assert [axis["verdict"] for axis in plan_of(tmp_path / "out")["padding"]["axes"]] == ["passed", "failed"]
    (padded,) = run(model, {"x": np.pad(x, [(0, 0), (0, 1)])})
    assert_same(graphgear.Session("out").run(None, {"x": x}), [padded[:, :3]], 1e-5)


def test_an_axis_with_no_size_between_its_gears_needs_a_proof_only_if_another_axis_can_force_it_up(tmp_path):
    """A request of [1, 6] goes to the gear [2, 8] if there is no [1, 8], and a second row changes the mean."""
    model = parse("g (float[B,L] x) => (float[B,L] y) { m = ReduceMean(x, first) y = Sub(x, m) }", first=[0])
    for gears, policy in (([[1, 4], [2, 8]], "mask"), ([[1, 4], [1, 8], [2, 8]], "pad")):
        for compiled in both(tmp_path, model, gears=[{"x": gear} for gear in gears]):
            assert_same(compiled.run(None, {"x": noise(1, 6)}), run(model, {"x": noise(1, 6)}), 1e-5)
        assert plan_of(tmp_path / "out")["on_miss"] == policy


@pytest.mark.parametrize(("flags", "policy"), [([], "mask"), (["--pad-value", "x=-inf"], "pad")])
def test_a_pad_value_can_make_masks_needless(cli, tmp_path, flags, policy):
    model = parse("g (float[1,L] x) => (float[1,1] y) { y = ReduceMax(x, second) }", **CONSTANTS)
    feeds = {"x": -1 - abs(noise(1, 3))}
    for name in ("out", "out.onnx"):
        cli("compile", saved(model, "m.onnx"), "-o", name, "--dim", "L=4,8", "--on-miss", "pad", *flags)
        assert_same(graphgear.Session(name).run(None, feeds), run(model, feeds))
    assert plan_of(tmp_path / "out")["on_miss"] == policy


def test_verify_checks_a_proof_between_the_gears(tmp_path):
    model = parse("g (float[B,L] x) => (float[B,1] y) { y = ReduceSum(x, second) }", **CONSTANTS)
    graphgear.compile(model, dims={"B": 3, "L": 4}, on_miss="pad").save(tmp_path / "out")
    result = graphgear.verify(model, tmp_path / "out")
    assert result.passed
    assert {check.shapes["x"] for check in result.shapes} == {(3, 4), (2, 4), (1, 4), (3, 3), (3, 1), (2, 3), (1, 1)}
    plan = plan_of(tmp_path / "out")
    plan["padding"]["values"] = {"x": 1}
    (tmp_path / "out" / "plan.json").write_text(json.dumps(plan))
    assert "at x=[" in graphgear.verify(model, tmp_path / "out").outputs[0].note


@pytest.mark.parametrize("name", ["bundle", "one-file.onnx"])
@pytest.mark.parametrize(("folder", "axis"), [("format-1", "rows"), ("format-2/tested-padding", "length")])
def test_stored_padding_that_passed_a_test_still_verifies_and_reports(cli, tmp_path, folder, axis, name):
    stored = str(STORED / folder / name)
    cli("verify", str(STORED / folder / "model.onnxtxt"), stored)
    assert [axis, "passed"] in [line.split()[:2] for line in cli("inspect", stored).out.splitlines()]
    cli("report", stored, "-o", "page.html")
    assert "with a largest error of 0" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", ["bundle", "one-file.onnx"])
def test_stored_padding_that_passed_a_test_still_serves(name):
    feeds = {"signal": np.float32([[1, -3, 2], [0, 1, 0]]), "before": np.float32([[4], [4]])}
    power, peak = graphgear.Session(STORED / "format-2" / "tested-padding" / name).run(None, feeds)
    assert (power.tolist(), peak.tolist()) == ([[1, 9, 4], [0, 1, 0]], [[9], [4]])


def test_the_dynamic_fallback_shares_the_weights(tmp_path):
    model = parse("g (float[B,256] x) => (float[B,256] y) { y = MatMul(x, w) }", w=noise(256, 256))
    for compiled in both(tmp_path, model, dims={"B": [1, 2]}, on_miss="dynamic"):
        for rows in (1, 2, 7):
            assert_same(compiled.run(None, {"x": noise(rows, 256)}), run(model, {"x": noise(rows, 256)}), 1e-4)
    assert (tmp_path / "out" / "weights.bin").stat().st_size == 256 * 256 * 4
    assert (tmp_path / "out.onnx").stat().st_size < 1.05 * 256 * 256 * 4


@pytest.mark.public
@pytest.mark.parametrize(("name", "policy"), [("minilm", "mask"), ("magika", "pad")])
def test_minilm_needs_masks_for_its_length_and_magika_none_for_its_batch(public, tmp_path, name, policy):
    tokens = {"input_ids": np.arange(2000, 2021)[None], "attention_mask": np.ones((1, 21), np.int64)}
    feeds = {
        "minilm": tokens | {"token_type_ids": np.zeros((1, 21), np.int64)},
        "magika": {"bytes": np.random.default_rng(0).integers(0, 257, (5, 2048), np.int32)},
    }[name]
    graphgear.compile(public(name), MODELS[name].gears[:4:2], on_miss="pad").save(tmp_path / name)
    assert plan_of(tmp_path / name)["on_miss"] == policy
    assert_same(graphgear.Session(tmp_path / name).run(None, feeds), run(public(name), feeds), 1e-4)
