"""Generated nests of If, Loop and Scan agree with onnxruntime before and after lowering."""

import tempfile
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import Outputs, assert_same, noise, session
from support.nests import generate_nest

import graphgear
from graphgear import ir, passes

pytestmark = pytest.mark.sweep
randoms = st.randoms(use_true_random=True)
REQUESTS = [
    {"x": noise(rows, 2, seed=seed), "y": noise(rows, 2, seed=seed + 9), "n": np.array(trips)}
    for seed, (rows, trips) in enumerate([(1, 0), (1, 2), (3, 1), (3, 3)])
]


@given(randoms)
def test_lowering_keeps_the_results(random):
    model = generate_nest(random)
    original, program = session(model), graphgear.load(model)
    wanted = [original.run(None, feeds) for feeds in REQUESTS]
    assert_same([graphgear.interpret(program, feeds) for feeds in REQUESTS], wanted)
    passes.lower_control_flow(program)
    ir.verify(program)
    assert not any(node.op.bodies for node in ir.all_nodes(program.main))
    assert_same([graphgear.interpret(program, feeds) for feeds in REQUESTS], wanted)


@given(randoms, st.sampled_from([0, 2, 256]))
@pytest.mark.dynamic("Loop", "SequenceMap")
def test_both_outputs_keep_the_results(random, unroll_limit):
    with tempfile.TemporaryDirectory() as folder:
        Outputs(Path(folder), generate_nest(random), *REQUESTS, unroll_limit=unroll_limit)


@given(randoms)
@settings(max_examples=settings.default.max_examples // 3)  # A deep nest takes seconds.
@pytest.mark.dynamic("If", "Loop")
def test_a_lowered_program_still_compiles(random):
    model = generate_nest(random)
    program, feeds = graphgear.load(model), REQUESTS[-1]
    passes.lower_control_flow(program)
    with tempfile.TemporaryDirectory() as folder:
        graphgear.compile(program, dims={"N": 3}).save(Path(folder, "out"))
        assert_same(graphgear.Session(Path(folder, "out")).run(None, feeds), session(model).run(None, feeds), 1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_each_stage_of_lowering_survives_a_dump(tmp_path, seed):
    model = generate_nest(Random(seed))
    program, feeds = ir.clone(graphgear.load(model)), REQUESTS[-1]
    for step in (passes.lift_captures, passes.flatten_tuples, passes.lower_control_flow):
        step(program)
        graphgear.dump(program, tmp_path / f"{step.__name__}.onnx")
        program = graphgear.load(tmp_path / f"{step.__name__}.onnx")
        assert_same(graphgear.interpret(program, feeds), session(model).run(None, feeds))
