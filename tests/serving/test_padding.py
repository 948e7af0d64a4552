import json

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, saved, session, unoptimised

import graphgear
from benchmarks.corpus import MODELS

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


def verdicts(bundle):
    return {axis["name"]: axis for axis in json.loads((bundle / "plan.json").read_text())["padding"]["axes"]}


def test_both_outputs_pad_and_slice_back(tmp_path):
    model = parse(POOLED, **CONSTANTS)
    for compiled in both(tmp_path, model, dims={"B": [1, 4], "L": [8, 16]}):
        for size in [(1, 1), (1, 8), (2, 5), (4, 9), (3, 16)]:
            assert_same(compiled.run(None, sentence(*size)), run(model, sentence(*size)), 1e-5)
        with pytest.raises(Exception, match="no gear takes"):
            compiled.run(None, sentence(1, 17))
        with pytest.raises(Exception, match="no gear takes"):
            compiled.run(None, sentence(1, 5) | {"mask": sentence(1, 4)["mask"]})
    assert {name: (a["verdict"], a["splits"]) for name, a in verdicts(tmp_path / "out").items()} == {
        "B": ("passed", True),
        "L": ("passed", False),
    }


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


def test_wrong_padding_is_refused_with_the_axis_output_error_and_node(cli, tmp_path):
    arguments = ["compile", saved(parse(CENTRED, **CONSTANTS), "m.onnx"), "-o", "out", "--on-miss", "pad"]
    arguments += ["--dim", "B=1,2", "--dim", "L=4,8"]
    error = cli(*arguments, code=2).err
    for part in ('axis "L"', 'output "y" by up to', 'node ReduceMean "average"', "--pad-anyway"):
        assert part in error
    assert not (tmp_path / "out").exists()
    assert "padded although the test failed" in cli(*arguments, "--pad-anyway").err
    assert [axis["verdict"] for axis in verdicts(tmp_path / "out").values()] == ["passed", "failed"]


def test_an_axis_with_no_size_between_its_gears_is_tested_if_another_axis_can_force_it_up():
    """A request of [1, 6] would go to the gear [2, 8], whose second row changes the mean."""
    model = parse("g (float[B,L] x) => (float[B,L] y) { m = ReduceMean(x, first) y = Sub(x, m) }", first=[0])
    with pytest.raises(graphgear.PaddingError, match='axis "B" from 1 to 2'):
        graphgear.compile(model, [{"x": [1, 4]}, {"x": [2, 8]}], on_miss="pad")


def test_a_pad_value_can_make_padding_right(cli, tmp_path):
    model = parse("g (float[1,L] x) => (float[1,1] y) { y = ReduceMax(x, second) }", **CONSTANTS)
    feeds = {"x": -1 - abs(noise(1, 3))}
    np.savez("sample.npz", **feeds)
    arguments = ["compile", saved(model, "m.onnx"), "--dim", "L=4,8", "--on-miss", "pad", "--sample", "sample.npz"]
    cli(*arguments, "-o", "out", code=2)
    for name in ("out", "out.onnx"):
        cli(*arguments, "-o", name, "--pad-value", "x=-inf")
        assert_same(graphgear.Session(name).run(None, feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("r = RandomUniformLike(x) y = Add(x, r)", "is random"),
        ("y = Reshape(x, last)", 'axis "L"'),
        ("m = Softmax<axis=0>(x) y = Mul(m, tiny)", 'axis "B"'),
    ],
)
def test_padding_that_cannot_be_shown_right_is_refused(body, reason):
    model = parse(f"g (float[B,L] x) => (float[] y) {{ {body} }}", tiny=np.float32(1e-9), **CONSTANTS)
    with pytest.raises(graphgear.PaddingError, match=reason):
        graphgear.compile(model, dims={"B": 2 if "L" in reason else [2, 4], "L": [4, 8]}, on_miss="pad")


def test_the_dynamic_fallback_shares_the_weights(tmp_path):
    model = parse("g (float[B,256] x) => (float[B,256] y) { y = MatMul(x, w) }", w=noise(256, 256))
    for compiled in both(tmp_path, model, dims={"B": [1, 2]}, on_miss="dynamic"):
        for rows in (1, 2, 7):
            assert_same(compiled.run(None, {"x": noise(rows, 256)}), run(model, {"x": noise(rows, 256)}), 1e-4)
    assert (tmp_path / "out" / "weights.bin").stat().st_size == 256 * 256 * 4
    assert (tmp_path / "out.onnx").stat().st_size < 1.05 * 256 * 256 * 4


@pytest.mark.public
def test_minilm_pads_its_length_and_magika_its_batch(public, tmp_path):
    tokens = {"input_ids": np.arange(2000, 2021)[None], "attention_mask": np.ones((1, 21), np.int64)}
    requests = {
        "minilm": tokens | {"token_type_ids": np.zeros((1, 21), np.int64)},
        "magika": {"bytes": np.random.default_rng(0).integers(0, 257, (5, 2048), np.int32)},
    }
    for name, feeds in requests.items():
        graphgear.compile(public(name), MODELS[name].gears[:4:2], on_miss="pad").save(tmp_path / name)
        assert_same(graphgear.Session(tmp_path / name).run(None, feeds), run(public(name), feeds), 1e-4)


@pytest.mark.public
@pytest.mark.parametrize(
    ("name", "gears", "message"),
    [
        ("minilm_int8", MODELS["minilm"].gears[1:3], '"sequence_length".*"last_hidden_state".*DynamicQuantizeLinear'),
        ("ocr_detect", [{"x": (1, 3, 96, 96)}, {"x": (1, 3, 64, 64)}], "DynamicDimension"),
        ("ocr_recognise", [{"x": (1, 3, 48, 160)}, {"x": (1, 3, 48, 80)}], "DynamicDimension.1.*Conv"),
    ],
)
def test_int8_minilm_and_the_ocr_sizes_are_refused(public, name, gears, message):
    with pytest.raises(graphgear.PaddingError, match=message):
        graphgear.compile(public(name), gears, on_miss="pad")
