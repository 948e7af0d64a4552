"""The way in: flags, requests, and what is refused."""

import json
import tracemalloc

import numpy as np
import pytest
from support.models import noise, parse, saved
from support.quantising import Quantised, convolutions, encoder, images, matrix, sentences

import graphgear
from graphgear import ModelError, Quantisation, UsageError


@pytest.fixture
def compile_(cli, tmp_path):
    """`graphgear compile` with a model, and with a folder of requests beside it."""
    (tmp_path / "requests").mkdir()
    for number, feeds in enumerate(images(8)):
        np.savez(tmp_path / "requests" / f"{number}.npz", **feeds)
    model = saved(convolutions(), tmp_path / "model.onnx")
    return lambda *flags, code=0: cli("compile", model, "-o", "out", "--dim", "w=12", *flags, code=code)


def test_the_command_quantises_and_can_dump_that_stage(compile_, tmp_path):
    compile_("--quantise", "auto", "--requests", "requests", "--goal", "0.2", "--dump", "stages")
    found = json.loads((tmp_path / "out" / "plan.json").read_text())["report"]["quantised"]
    assert (found["mode"], found["goal"], found["held_out_requests"]) == ("auto", 0.2, 2)
    assert "QuantizeLinear" in (tmp_path / "stages" / "02-quantised.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--requests requests", "no effect without --quantise"),
        ("--goal 0.1", "no effect without --quantise"),
        ("--quantise 8", "needs real requests"),
        ("--quantise 8 --requests requests --goal 0.1", "a goal has no effect at 8 bits"),
        ("--quantise auto --requests requests --goal 5", "such as 0.05 for 5%"),
        ("--quantise 8 --requests requests/0.npz", "1 request cannot calibrate"),
        ("--quantise 16 --requests requests --opset 17", "needs opset 21"),
    ],
)
def test_flags_that_cannot_work_are_refused(compile_, tmp_path, flags, message):
    assert message in compile_(*flags.split(), code=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, 'bad.npz lacks the input "x"'),
        ({"x": noise(1, 3, 6, 6), "y": noise(1)}, 'bad.npz has "y", which is no input'),
        ({"x": noise(1, 4, 6, 6)}, "bad.npz has the shape [1, 4, 6, 6], but the model takes [1, 3, 6, w]"),
        ({"x": np.zeros((1, 3, 6, 6))}, "bad.npz is float64, not float32"),
        ({"x": np.full((1, 3, 6, 6), np.nan, np.float32)}, "bad.npz holds NaN or infinity"),
        ({"x": np.full((1, 3, 6, 6), -np.inf, np.float32)}, "bad.npz holds NaN or infinity"),
    ],
)
def test_a_request_that_does_not_fit_is_named(compile_, tmp_path, feeds, message):
    np.savez(tmp_path / "requests" / "bad.npz", **feeds)
    assert message in compile_("--quantise", "8", "--requests", "requests", code=2).err


def test_a_request_that_the_model_refuses_is_named(tmp_path):
    model = parse("g (int64[n] ids) => (float[n, 8] y) { y = Gather(table, ids) }", table=noise(5, 8))
    with pytest.raises(UsageError, match="the model refuses request 3"):
        Quantised(tmp_path, model, [{"ids": [n]} for n in (0, 1, 7, 2)], dims={"n": 2})


def test_requests_may_hold_an_input_that_is_pinned(tmp_path):
    model = parse(
        "g (float[n, 8] x, float gain) => (float[n, 8] y) { h = Mul(x, gain) y = MatMul(h, w) }", w=matrix(8, 8)
    )
    requests = [{"x": noise(4, 8, seed=seed), "gain": np.float32(2)} for seed in range(8)]
    made = Quantised(tmp_path, model, requests, 16, dims={"n": 4}, pin={"gain": 2.0})
    (y,) = made.session.run(None, {"x": requests[0]["x"]})
    np.testing.assert_allclose(y, 2 * requests[0]["x"] @ matrix(8, 8), atol=0.05)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("(float[n, 8] x) => (float[n, 8] y) { y = Relu(x) }", ModelError, "nothing to quantise"),
        ("(float[n, 8] x, float[8, 8] w) => (float[n, 8] y) { y = MatMul(x, w) }", UsageError, "--freeze-defaults"),
        (
            "(float[n, 8] x) => (float[n, 8] y) <float s = {1}> "
            "{ q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = MatMul(d, w) }",
            ModelError,
            "quantised already",
        ),
    ],
)
def test_a_model_that_cannot_be_quantised_is_refused(tmp_path, text, error, message):
    with pytest.raises(error, match=message):
        Quantised(tmp_path, parse(f"g {text}", w=matrix(8, 8)), [{"x": noise(2, 8)}] * 4, dims={"n": 2})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bits": 4}, "bits cannot be 4"),
        ({"bits": "auto", "score": max}, "needs a goal"),
        ({"score": 1}, "no function"),
    ],
)
def test_arguments_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        Quantisation(images(), **arguments)


def test_each_stage_of_a_masked_compile_for_a_target_can_be_dumped(tmp_path):
    Quantised(tmp_path, encoder(), sentences(4), 16, dims={"n": 12}, target="qnn", dump=tmp_path / "stages")
    assert graphgear.load(tmp_path / "stages" / "03-gear-1.onnx").main.find("QuantizeLinear")


def test_the_long_steps_show_progress(tmp_path):
    seen = set()
    Quantised(tmp_path, convolutions(), images(4), dims={"w": 12}, progress=lambda what, *_: seen.add(what))
    assert {"checking the requests", "calibrating", "correcting biases", "testing"} <= seen


def test_memory_does_not_grow_with_the_requests():
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=matrix(8, 8))

    def peak(count):
        requests = ({"x": noise(2048, 8, seed=seed)} for seed in range(count))
        tracemalloc.start()
        try:
            graphgear.compile(model, dims={"n": 8}, quantise=Quantisation(requests, 16))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(24) > peak(120) - 12 * 2048 * 8 * 4
