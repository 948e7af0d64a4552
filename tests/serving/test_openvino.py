import random

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, saved
from support.nests import generate_nest

import graphgear
from benchmarks.corpus import MODELS


@pytest.mark.parametrize("seed", range(10))
def test_it_runs_bundles_with_control_flow(tmp_path, seed):
    model = generate_nest(random.Random(seed))
    graphgear.compile(model, dims={"N": [1, 3]}).save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out", backend="openvino")
    for rows, trips in ((1, 0), (3, 3)):
        feeds = {"x": noise(rows, 2), "y": noise(rows, 2, seed=1), "n": np.array(trips)}
        assert_same(session.run(None, feeds), run(model, feeds), 1e-5)


@pytest.mark.parametrize("name", ["out", "out.onnx"])
@pytest.mark.parametrize("on_miss", ["pad", "dynamic"])
def test_it_serves_a_miss_from_the_command_line(cli, name, on_miss):
    text = """g (float[N,64] x, float[1] unused) => (float[N,64] y, float[N,64] same) {
        y = MatMul(x, w) same = Identity(x) }"""
    model, feeds = parse(text, w=noise(64, 64)), {"x": noise(3, 64), "unused": noise(1)}
    np.savez("in.npz", **feeds)
    cli("compile", saved(model, "m.onnx"), "-o", name, "--dim", "N=1,4", "--on-miss", on_miss)
    cli("run", name, "in.npz", "-o", "out.npz", "--backend", "openvino")
    assert_same(list(np.load("out.npz").values()), run(model, feeds), 1e-4)


@pytest.mark.public
@pytest.mark.parametrize("name", ["minilm", "silero_vad"])
def test_public_models_verify_on_it(public, tmp_path, name):
    graphgear.compile(public(name), MODELS[name].gears[1:3], pin=MODELS[name].pin).save(tmp_path / "out")
    assert graphgear.verify(public(name), tmp_path / "out", backend="openvino").passed
