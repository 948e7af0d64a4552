"""Generated models at random sizes from 0 up, against onnxruntime. `--hypothesis-profile hunt` tries far more."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.blocks import obstacles
from support.growing_model import feeds_for
from support.growth_steps import generate_model
from support.masking import MaskedOutputs, NaNPadded
from support.models import all_nodes, assert_same

import graphgear

pytestmark = pytest.mark.recent_runtime

TOLERANCE = 1e-3
REQUESTS = 10
LARGE_BATCH = 7


def random_sizes(random, bounds):
    sizes = {
        name: random.choice([random.randint(0, 2), *random.choices(range(1, n + 1), k=3)]) for name, n in bounds.items()
    }
    if random.random() < 0.3 and {"h", "w"} <= sizes.keys():
        sizes["h"] = sizes["w"] = min(sizes["h"], sizes["w"])
    return sizes


def outcome(run, feeds):
    try:
        return run(None, feeds)
    except Exception as error:
        return error


def is_oddly_empty(model, tensors):
    """Here onnxruntime skips checks that it makes otherwise, or takes a computed 0 for "copy this size"."""
    zeros = max(tensor.shape.count(0) for tensor in tensors)
    return zeros > 1 or (zeros and any(node.op_type in ("Pad", "Reshape") for node in all_nodes(model.graph)))


def assert_agrees(model, feeds, got, wanted):
    if isinstance(wanted, Exception):
        # A -1 beside a 0 is undefined, but a Reshape that was simplified no longer has it.
        assert isinstance(got, Exception) or "size != 0" in str(wanted), f"the original refuses: {wanted}"
    elif isinstance(got, Exception):
        assert is_oddly_empty(model, [*feeds.values(), *wanted]), f"the original runs: {got}"
    else:
        assert_same(got, wanted, TOLERANCE)


@given(st.randoms(use_true_random=True))
def test_every_size_gets_the_originals_answer_or_refusal(random):
    model, inputs = generate_model(random)
    names = sorted({size for shape in inputs.values() for size in shape if isinstance(size, str)})
    bounds = {name: random.choice([2, 3] if name == "batch" else [6, 7, 8, 12, 13]) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        masked = MaskedOutputs(Path(folder), model, bounds)
        assert not [obstacle for obstacle in obstacles(masked.bundle) if "is fed a size" in obstacle]
        runs = [*masked.runs, NaNPadded(model, bounds).run]
        for seed in range(REQUESTS):
            feeds = feeds_for(inputs, random_sizes(random, bounds), seed)
            wanted = outcome(masked.original.run, feeds)
            for run in runs:
                assert_agrees(model, feeds, outcome(run, feeds), wanted)
        feeds = feeds_for(inputs, bounds | {"batch": LARGE_BATCH})
        in_parts = outcome(masked.session.run, feeds)
        if not isinstance(in_parts, graphgear.errors.NoGearError):
            assert_agrees(model, feeds, in_parts, outcome(masked.original.run, feeds))
