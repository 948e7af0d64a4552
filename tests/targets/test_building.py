"""Real toolchains on small models. Qualcomm's always runs, and others with `--toolchain NAME=PYTHON`."""

import json
import venv

import numpy as np
import pytest
from support.decoders import VOCABULARY, genai_decoder, generate
from support.models import assert_same, noise, parse, run, saved, session

import graphgear

HALF_PRECISION = 2e-2
CENTRED = """
    g (float[n, 256] x) => (float[n, 256] y) {
        product = MatMul(x, w)
        mean = ReduceMean(product, rows)
        y = Sub(product, mean)
    }"""
NOISY = """
    g (float[n, 4] x) => (float[n, 4] y) {
        product = MatMul(x, w)
        drawn = RandomUniformLike<low=1.0, high=2.0>(product)
        y = Mul(product, drawn)
    }"""
SINGULAR = """
    g (float[n, 4] x) => (float[1] y) {
        product = MatMul(x, w)
        square = Reshape(product, one_matrix)
        [culprit] determinant = Det(square)
        y = Neg(determinant)
    }"""

POOLED = """
    g (float[1, 1, h, w] x) => (float[1, 2, 1, 1] mean, float[1, 2, 1, 1] peak) {
        features = Conv(x, w)
        mean = GlobalAveragePool(features)
        peak = ReduceMax(features, image)
    }"""


def centred():
    return parse(CENTRED, 18, w=noise(256, 256) / 16, rows=np.int64([0]))


def compiled(folder, model, target, **options):
    graphgear.compile(model, target=target, **options).save(folder / "in.gears")
    return folder / "in.gears"


def test_masked_gears_are_taken_and_simulated(tmp_path, toolchain, python):
    bundle = compiled(tmp_path, centred(), toolchain, dims={"n": [4, 8]}, on_miss="mask")
    built = graphgear.build(bundle, tmp_path / "out", python=python, requests=[{"x": noise(3, 256)}])
    taken = [block for block in built.blocks if block.verdict == "taken"]
    assert [block.inputs for block in taken] == ["recorded", "made up"]
    assert all(block.largest_error < HALF_PRECISION for block in taken)
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    assert all((tmp_path / "out" / block["file"]).is_file() for block in plan["blocks"])


def test_random_numbers_are_drawn_on_the_host(tmp_path, toolchain, python):
    bundle = compiled(tmp_path, parse(NOISY, w=noise(4, 4)), toolchain, dims={"n": 2})
    built = graphgear.build(bundle, tmp_path / "out", python=python)
    assert sorted(block.verdict for block in built.blocks) == ["host", "taken"]


def test_a_missing_toolchain_gives_the_line_that_installs_it(tmp_path, cli):
    venv.create("bare")
    bundle = compiled(tmp_path, centred(), "rknn", dims={"n": 4})
    refusal = cli("build", bundle, "-o", "out", "--python", "bare/bin/python", code=2).err
    assert "pip install rknn-toolkit2" in " ".join(refusal.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bare", "in.gears"]


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [(None, [], "--target qnn|rknn|nncase"), ("rknn", ["--chip", "k230"], "Choose from rk3588")],
)
def test_a_build_that_cannot_start_says_why(tmp_path, cli, target, flags, message):
    bundle = compiled(tmp_path, centred(), target, dims={"n": 4})
    assert message in cli("build", bundle, "-o", "out", *flags, code=2).err


def test_a_node_that_the_accelerator_cannot_run_is_named(tmp_path, toolchain, python):
    model = parse(SINGULAR, w=noise(4, 4), one_matrix=np.int64([1, 4, 4]))
    bundle = compiled(tmp_path, model, graphgear.Target(toolchain), dims={"n": 4})  # The built-in one knows better.
    if toolchain != "nncase":  # The others leave it to the CPU.
        assert "Det" in graphgear.build(bundle, tmp_path / "out", python=python).blocks[0].on_cpu
        return
    with pytest.raises(graphgear.BuildError, match="culprit"):
        graphgear.build(bundle, tmp_path / "out", python=python, max_repairs=0)
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.qnn
def test_gears_share_their_weights_in_one_binary_which_the_emulator_refuses(tmp_path):
    bundle = compiled(tmp_path, centred(), "qnn", dims={"n": [2, 4, 6, 8]})
    shared = graphgear.build(bundle, tmp_path / "shared")
    separate = graphgear.build(bundle, tmp_path / "separate", separate=True)
    assert len(list(tmp_path.glob("shared/*_qnn.bin"))) == 1
    assert shared.bytes < separate.bytes / 2
    with pytest.raises(graphgear.UsageError, match="--separate"):
        graphgear.Session(tmp_path / "shared")


@pytest.mark.qnn
def test_session_and_verify_run_a_build_on_the_emulator(cli):
    model = saved(centred(), "model.onnx")
    cli("compile", model, "-o", "in.gears", "--dim", "n=4,8", "--on-miss", "mask", "--target", "qnn")
    cli("build", "in.gears", "-o", "out", "--separate")
    built = graphgear.Session("out")
    for rows in 1, 5, 8:
        request = {"x": noise(rows, 256)}
        assert_same(built.run(None, request), run(centred(), request), HALF_PRECISION)
    assert built.get_providers()[0] == "QNNExecutionProvider"
    assert "Verified 2 gears" in cli("verify", model, "out").out


@pytest.mark.qnn
def test_a_batch_of_columns_is_convolved_as_lines(tmp_path):
    text = "g (float[n, 32, 128, 1] x) => (y) { column = Conv(x, w) y = Squeeze(column, last) }"
    model = parse(text, w=noise(64, 32, 5, 1) / 16, last=np.int64([3]))
    bundle = compiled(tmp_path, model, "qnn", dims={"n": 4})
    (convolution,) = graphgear.load(bundle / "block-000.onnx").main.find("Conv")
    assert convolution.inputs[1].tensor.shape == (64, 32, 5)
    (block,) = graphgear.build(bundle, tmp_path / "out").blocks
    assert not block.on_cpu
    assert block.largest_error < HALF_PRECISION


@pytest.mark.qnn
def test_a_decoder_generates_from_a_state_on_the_emulator(tmp_path):
    model, steps = genai_decoder(layers=1), [3, 1, 1]
    gears = [
        {"batch_size": 1, "sequence_length": n, "past_sequence_length": 8, "total_sequence_length": 8 + n}
        for n in (1, 4)
    ]
    bundle = compiled(tmp_path, model, "qnn", dims=gears, on_miss="mask", carry={"present.*": "past_key_values.*"})
    assert not any(block.on_cpu for block in graphgear.build(bundle, tmp_path / "out", separate=True).blocks)
    state, tokens, seen = graphgear.Session(tmp_path / "out").new_state(), np.random.default_rng(1), 0
    for length, (wanted, *_) in zip(steps, generate(session(model), steps)):
        seen += length
        feeds = {
            "input_ids": tokens.integers(0, VOCABULARY, (1, length)),
            "attention_mask": np.ones((1, seen), np.int64),
        }
        np.testing.assert_allclose(state.run(["logits"], feeds)[0], wanted, atol=HALF_PRECISION * np.abs(wanted).max())


@pytest.mark.qnn
@pytest.mark.parametrize(
    ("gear", "requests"),
    [((1, 2100), [(1, 2049), (1, 2051)]), ((300, 300), [(299, 257), (1, 1)])],
    ids=["counts that float16 rounds", "an area that it cannot hold"],
)
def test_fillers_and_means_are_right_in_float16(tmp_path, gear, requests):
    model = parse(POOLED, 18, w=np.float32([1, 0.5]).reshape(2, 1, 1, 1), image=np.int64([2, 3]))
    bundle = compiled(tmp_path, model, "qnn", dims=dict(zip("hw", gear)), on_miss="mask")
    blocks = graphgear.build(bundle, tmp_path / "out", separate=True).blocks
    assert [block.on_cpu for block in blocks if block.verdict == "taken"] == [{}]
    built = graphgear.Session(tmp_path / "out")
    for shape in requests:
        x = np.full((1, 1, *shape), -2, np.float32)
        x[..., -1, -1] = -0.01  # The maximum shows whether the mask ends at this very element.
        for found, wanted in zip(built.run(None, {"x": x}), run(model, {"x": x})):
            np.testing.assert_allclose(found, wanted, rtol=HALF_PRECISION)
