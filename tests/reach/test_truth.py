"""The reach rules and their analysis, held against onnxruntime. `--hypothesis-profile hunt` tries far more models.

A twentieth of ONNX's node tests runs by default, and `--node-cases 1/1` runs all.
"""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.growing_model import feeds_for
from support.growth_steps import generate_model
from support.models import session
from support.node_cases import cases, passed_by_onnxruntime
from support.node_trials import trials

import graphgear
from graphgear.core.types import TensorType
from graphgear.operators.reach import ONE_POSITION
from graphgear.passes.masking.symbolic_program import analyse
from graphgear.passes.reach.analysis import row_axis
from graphgear.passes.reach.rules import ReachRules
from graphgear.passes.reach.tracks import Everything
from graphgear.passes.specialiser import FoldOptions
from graphgear.sizes.arithmetic import substitute

pytestmark = pytest.mark.recent_runtime

LARGEST = 64


def changed(array, axis, position):
    """Another array, but only at one position of an axis. Integers get others of the array's, to stay in range."""
    result, place = array.copy(), (slice(None),) * axis + (position,)
    if array.dtype.kind == "f":
        result[place] = 0.75 - 1.5 * array[place]
    elif array.dtype.kind in "biu" and array.size:
        result[place] = np.where(array[place] == array.max(), array.min(), array.max())
    return result


def moved_positions(before, after, axis):
    differs = ~((before == after) | ((before != before) & (after != after)))
    return np.flatnonzero(np.moveaxis(differs, axis, 0).any(tuple(range(1, before.ndim))))


def reads(stencil, index, position):
    stride, first, last = stencil or ONE_POSITION
    return stride * index + first <= position <= stride * index + last


def answer(run, feeds):
    try:
        return run(None, feeds)
    except Exception:
        return None


def symbolic(model, inputs, names):
    """The program with a symbol for each of these names among the inputs' shapes."""
    program = graphgear.load(model)
    dtypes = {parameter.name: parameter.type.dtype for parameter in program.main.parameters if parameter.name in inputs}

    def types(sizes):
        return {name: TensorType(dtypes[name], tuple(sizes.get(n, n) for n in shape)) for name, shape in inputs.items()}

    return analyse(program, types, dict.fromkeys(names, LARGEST), FoldOptions(), {}, least=dict.fromkeys(names, 1))


def check_analysis(model, inputs, sizes, feeds, tolerance):
    """Return how many claims were checked."""
    run, count = session(model).run, 0
    if (before := answer(run, feeds)) is None:
        return 0
    found = symbolic(model, inputs, list(sizes))
    numbers = {atom: sizes[name] for name, atom in found.symbols.items()}
    for name, atom in found.symbols.items():
        axes = {key: shape.index(name) for key, shape in inputs.items() if name in shape}
        claims = {slot: each for slot, each in enumerate(found.trace(atom)) if not isinstance(each, Everything)}
        for position in range(sizes[name]) if claims else ():
            after = answer(run, feeds | {key: changed(feeds[key], axis, position) for key, axis in axes.items()})
            for slot, track in claims.items() if after else ():
                count += 1
                if track is None:
                    np.testing.assert_array_equal(after[slot], before[slot])
                    continue
                length, cells = (substitute(size, numbers) for size in (track.run, track.cells))
                for index in moved_positions(before[slot], after[slot], track.axis):
                    assert reads(track.stencil, index // length % cells, position), f"{name}, output {slot}: {track}"
        # Rows that are independent must not know their places or their number either.
        rest = answer(run, feeds | {key: np.delete(feeds[key], 0, axis) for key, axis in axes.items()})
        for slot, track in claims.items() if rest and sizes[name] > 1 else ():
            axis = row_axis(found.program.main.outputs[slot], track, atom)
            if track is None or axis is not None:
                wanted = (
                    before[slot]
                    if track is None
                    else np.delete(before[slot], range(substitute(track.run, numbers)), axis)
                )
                assert_close(rest[slot], wanted, tolerance)
    return count


def assert_close(got, wanted, tolerance):
    if np.asarray(wanted).dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted)


def check_rules(model, feeds):
    """Each axis that the rule of a model's one node lists. Return how many claims were checked."""
    run, count = session(model).run, 0
    program = symbolic(model, {name: value.shape for name, value in feeds.items()}, []).program
    before, rules = run(None, feeds), ReachRules(program.opsets.get("", 0), {})
    for slot, result in enumerate(program.main.outputs):
        if (node := result.producer) is None or any(value.producer for value in node.inputs):
            continue
        for axis, followed in (rules.of(node, node.outputs.index(result)) or {}).items():
            for reach in followed:
                name = node.inputs[reach.slot].name
                length = feeds[name].shape[reach.axis] if name in feeds else 0
                for position in {0, length // 2, length - 1} if length else ():
                    if after := answer(run, feeds | {name: changed(feeds[name], reach.axis, position)}):
                        count += 1
                        moved = moved_positions(before[slot], after[slot], axis)
                        assert all(reads(reach.stencil, index, position) for index in moved), f"axis {axis}: {reach}"
    return count


@given(st.randoms(use_true_random=True))
def test_nothing_moves_outside_its_reach_in_a_generated_model(random):
    model, inputs = generate_model(random)
    names = sorted({size for shape in inputs.values() for size in shape if isinstance(size, str)})
    sizes = {name: 3 if name == "batch" else random.choice([6, 7, 12]) for name in names}
    check_analysis(model, inputs, sizes, feeds_for(inputs, sizes), 1e-3)


@pytest.mark.sweep
def test_nothing_moves_outside_its_reach_in_a_node_test(pytestconfig):
    part, parts = map(int, pytestconfig.getoption("--node-cases").split("/"))
    chosen = [case for case in cases() if len(case.model.graph.node) == 1]
    by_rules = by_analysis = 0
    wrong = []
    for case, feeds, _ in passed_by_onnxruntime(random.Random(0).sample(chosen, len(chosen))[part - 1 :: parts]):
        if not all(isinstance(value, np.ndarray) for value in feeds.values()) or "training_dropout" in case.name:
            continue
        for index, trial in enumerate(trials(case, feeds)):
            inputs = {name: ["n" if n == trial.size else n for n in value.shape] for name, value in trial.feeds.items()}
            try:
                by_analysis += check_analysis(trial.model, inputs, {"n": trial.size}, trial.feeds, 2e-3)
                by_rules += 0 if index else check_rules(trial.model, trial.feeds)
            except graphgear.errors.UsageError:
                break  # Its opset is too old for a symbolic walk.
            except AssertionError as error:
                wrong.append(f"{trial.name}: {' '.join(str(error).split())[:200]}")
    print(f"{by_rules} claims of rules and {by_analysis} of the analysis were checked")
    assert not wrong, "\n".join(wrong)
    assert min(by_rules, by_analysis) > 3000 / parts
