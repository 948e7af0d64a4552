"""The plan's description is enough to run a bundle without graphgear."""

import random
import subprocess
import sys

import numpy as np
import pytest
from support import plain_driver
from support.models import assert_same, noise, parse, run
from support.nests import generate_nest

import graphgear

FEEDS = {"x": noise(3, 2), "y": noise(3, 2, seed=1), "n": np.array(3)}


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.dynamic("Loop", "SequenceMap")
def test_a_driver_from_the_documentation_runs_generated_nests(tmp_path, seed):
    model = generate_nest(random.Random(seed))
    graphgear.compile(model, dims={"N": [1, 3]}, unroll_limit=0).save(tmp_path / "out")
    assert_same(list(plain_driver.run(tmp_path / "out", FEEDS).values()), run(model, FEEDS), 1e-5)


@pytest.mark.dynamic("Loop", "SequenceMap")
def test_the_driver_needs_no_graphgear(tmp_path):
    model = generate_nest(random.Random(0))
    graphgear.compile(model, dims={"N": 3}, unroll_limit=0).save(tmp_path / "out")
    np.savez(tmp_path / "in.npz", **FEEDS)
    subprocess.run([sys.executable, plain_driver.__file__, "out", "in.npz", "out.npz"], cwd=tmp_path, check=True)
    assert_same(list(np.load(tmp_path / "out.npz").values()), run(model, FEEDS), 1e-5)


def test_the_driver_serves_any_size_under_masks(tmp_path):
    text = """g (float[batch, 2, n] x, float gain) => (float[batch, 3, half] y, float[batch, 2] last) {
        features = Conv<pads = [1, 1], strides = [2]>(x, w)
        scaled = Mul(features, gain)
        y = Softmax<axis = 2>(scaled)
        last = Gather<axis = 2>(x, end)
    }"""
    model = parse(text, w=noise(3, 2, 3), end=-1)
    graphgear.compile(model, dims={"batch": [1, 3], "n": [9, 4]}, on_miss="mask").save(tmp_path / "out")
    for batch, n in [(1, 1), (1, 4), (2, 5), (3, 9), (7, 3)]:
        feeds = {"x": noise(batch, 2, n), "gain": noise()}
        assert_same(list(plain_driver.run(tmp_path / "out", feeds).values()), run(model, feeds), 1e-5)
    for n in (0, 10):
        with pytest.raises(plain_driver.Refused):
            plain_driver.run(tmp_path / "out", {"x": noise(1, 2, n), "gain": noise()})
