"""The plan's description is enough to run a bundle without graphgear."""

import random
import subprocess
import sys

import numpy as np
import pytest
from support import plain_driver
from support.models import assert_same, noise, run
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
