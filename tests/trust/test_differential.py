"""Generated models with shape arithmetic, against onnxruntime. `--hypothesis-profile hunt` tries far more."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import Outputs, assert_same, noise, run
from support.shape_arithmetic import generate_model

shapes = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 7)), min_size=1, max_size=3, unique=True)


@settings(max_examples=3 * settings().max_examples)
@given(st.randoms(use_true_random=True), shapes, st.sampled_from(["error", "dynamic"]))
@pytest.mark.dynamic("NonZero")
def test_both_outputs_agree_with_the_original_bit_for_bit(random, sizes, on_miss):
    model, requests = generate_model(random), [{"x": noise(*size, 4)} for size in sizes]
    with tempfile.TemporaryDirectory() as folder:
        outputs = Outputs(Path(folder), model, *requests, on_miss=on_miss)
        unlisted = {"x": noise(2, 9, 4)}
        for session in outputs.sessions if on_miss == "dynamic" else ():
            assert_same(session.run(None, unlisted), run(model, unlisted))
