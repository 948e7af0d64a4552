"""What counts as a cache, and what may lie between one and the product that reads it."""

import numpy as np
import pytest
from support.masking import MaskedOutputs
from support.models import assert_same, noise, parse

SCALES = {"half": np.float32(0.5), "triple": np.float32([3]), "by_column": np.float32([2, -1, 4])}


def stepped(folder, nodes):
    """A model that carries `new` to `old`, checked over some steps with and without a state."""
    inputs = "float[2, n, 3] x, float[2, past, 3] old, float[2, past, 3] other"
    model = parse(f"g ({inputs}) => (float[2, ?, ?] y, float[2, ?, 3] new) {{ {nodes} }}", **SCALES)
    masked = MaskedOutputs(folder, model, {"n": 3, "past": 12}, carry={"new": "old"})
    old = noise(2, 1, 3)
    state = masked.session.new_state({"old": old})
    for step, length in enumerate([2, 1, 3], 1):
        fresh = {"x": noise(2, length, 3, seed=step), "other": noise(*old.shape, seed=10 + step)}
        masked.assert_answers(fresh | {"old": old})
        wanted = masked.original.run(None, fresh | {"old": old})
        assert_same(state.run(None, fresh), wanted, 1e-5)
        old = wanted[1]
    return masked


def readers(masked, name):
    """The kinds of node that read an input."""
    (program,) = masked.compiled.programs
    return {node.kind for each in program.main.parameters if each.name == name for node in each.users}


@pytest.mark.parametrize(
    "nodes",
    [
        "new = Concat<axis = 1>(other, x)",
        "new = Concat<axis = 1>(x, old)",
        "new = Concat<axis = 1>(other, old)",
        "changed = Neg(old) new = Concat<axis = 1>(changed, x)",
        "new = Concat<axis = 1>(old, x, x)",
        "joined = Concat<axis = 1>(old, x) new = Neg(joined)",
    ],
)
def test_a_carried_output_keeps_the_old_rows_only_if_it_starts_with_them(tmp_path, nodes):
    stepped(tmp_path, f"{nodes} y = Abs(old)")


SWAP = "Transpose<perm = [0, 2, 1]>"


@pytest.mark.parametrize(
    ("nodes", "is_in_place"),
    [
        (f"a = Mul(new, half) b = {SWAP}(a) keys = Mul(b, triple) y = MatMul(x, keys)", True),
        (f"a = Mul(new, half) b = Mul(a, half) keys = {SWAP}(b) y = MatMul(x, keys)", True),
        (f"k = {SWAP}(new) s = MatMul(x, k) a = Mul(new, triple) values = Mul(a, half) y = MatMul(s, values)", True),
        (f"a = Mul(new, by_column) b = {SWAP}(a) keys = Mul(b, half) y = MatMul(x, keys)", False),
        (f"a = Add(new, half) b = {SWAP}(a) keys = Mul(b, triple) y = MatMul(x, keys)", False),
    ],
    ids=["two scales", "one scale twice", "two scales of the values", "a scale for each column", "a shift"],
)
def test_a_product_with_a_cache_keeps_all_that_was_done_to_it(tmp_path, nodes, is_in_place):
    masked = stepped(tmp_path, f"new = Concat<axis = 1>(old, x) {nodes}")
    assert ("MatMul" in readers(masked, "old")) == is_in_place


def test_a_product_is_not_split_for_an_input_that_is_not_carried(tmp_path):
    nodes = f"new = Concat<axis = 1>(old, x) all = Concat<axis = 1>(other, x) keys = {SWAP}(all) y = MatMul(x, keys)"
    assert "MatMul" not in readers(stepped(tmp_path, nodes), "other")
