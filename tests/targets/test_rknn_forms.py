"""Forms of single operators on which RKNN fails. With `--toolchain rknn=PYTHON` they are also built, with no repair."""

import pytest
from support.forms import IMAGE, LINE, PICKS, TABLE, Case, side_by_side
from support.models import Outputs, assert_same, run

import graphgear
from graphgear.targets import TARGETS

VOLUME, STEPS = (2, 2, 6, 7, 5), (4, 2, 3)
WINDOW = "kernel_shape = [2, 3, 2], strides = [2, 1, 2], pads = [1, 0, 1, 0, 2, 1]"
OVERHANGING = "kernel_shape = [3, 2], strides = [3, 2], ceil_mode = 1, count_include_pad = 1"
NARROW = f"{PICKS} narrow = Cast<to = 6>(picks) filler = Cast<to = 6>({{7}})"

FAULTS = {
    "cubic": Case(IMAGE, 'y = Resize<mode = "cubic", cubic_coeff_a = -0.5>(x, , {1.0, 1.0, 2.0, 0.7})', {"Resize": 0}),
    "sized by auto_pad": Case(
        IMAGE, 'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, {4x2x3x3})', {"Slice": 2}
    ),
    "maximum of a volume": Case(VOLUME, f"y = MaxPool<{WINDOW}, ceil_mode = 1>(x)", {"MaxPool": 2}),
    "dilated average": Case(VOLUME, f"y = AveragePool<{WINDOW}, dilations = [2, 1, 2]>(x)", {"AveragePool": 2}),
    "overhanging average": Case(
        VOLUME,
        "y = AveragePool<kernel_shape = [2, 3, 2], strides = [2, 3, 3], dilations = [2, 2, 2], ceil_mode = 1,"
        " count_include_pad = 1>(x)",
        {"AveragePool": 2},
    ),
    "overhang of many channels": Case((1, 32, 7, 7), f"y = AveragePool<{OVERHANGING}>(x)", {"Concat": 0}),
    "overhang beyond pads": Case(
        (1, 32, 7, 7), f"y = AveragePool<{OVERHANGING}, pads = [1, 1, 0, 0]>(x)", {"Concat": 2}
    ),
    "uneven split": Case(LINE, "a, y = Split<axis = -1, num_outputs = 2>(x)", {"Split": 0}),
    "empty part": Case(LINE, "a, none, b = Split<axis = 1>(x, {2, 0, 2}) y = Sub(a, b)", {"Split": 0}),
    "narrow pad": Case(TABLE, f"{NARROW} y = Pad(narrow, {{-1, 0, 1, 2}}, filler)", {"Cast": 4}),
    "product of integers": Case(TABLE, f"{PICKS} y = MatMul(picks, {{5, -2, 3}})", {"MatMul": 1}),
    "statistics": Case(
        LINE,
        "n, mean, inverse = LayerNormalization<epsilon = 0.1>(x, {9x}) s = Mul(n, mean) y = Add(s, inverse)",
        {"LayerNormalization": 0},
    ),
    "broadcast gain": Case(LINE, "y = LayerNormalization<axis = 1>(x, {9x}, {4x9})", {"LayerNormalization": 0}),
    "last state of an lstm": Case(STEPS, '"", y = LSTM<hidden_size = 4>(x, {1x16x3}, {1x16x4})', {"LSTM": 1}),
    "last state of a gru": Case(STEPS, '"", y = GRU<hidden_size = 4>(x, {1x12x3}, {1x12x4})', {"Slice": 1}),
    "last states both ways": Case(
        STEPS, 'unread, y = GRU<hidden_size = 4, direction = "bidirectional">(x, {2x12x3}, {2x12x4})', {"Concat": 1}
    ),
    "unstated zeros": Case((2, 64, 40), "z = ConstantOfShape({2, 64, 40}) y = Sub(z, x)", {"ConstantOfShape": 1}),
    "two norms": Case(
        LINE,
        "i = InstanceNormalization(x, {4x}, {4x}) l = LayerNormalization(x, {9x}, {9x}) y = Sub(i, l)",
        {"InstanceNormalization": 1, "LayerNormalization": 1},
    ),
}
NEAR_MISSES = {
    "linear": Case(IMAGE, 'y = Resize<mode = "linear">(x, , {1.0, 1.0, 2.0, 0.5})', {"Resize": 1}),
    "stated size": Case(IMAGE, "y = ConvTranspose<strides = [2, 2]>(x, {4x2x3x3})", {"Slice": 0}),
    "plain average": Case(VOLUME, "y = AveragePool<kernel_shape = [2, 2, 2]>(x)", {"AveragePool": 1}),
    "stated parts": Case(LINE, "a, y = Split<axis = 1>(x, {1, 3})", {"Split": 1}),
    "whole gain": Case(LINE, "y = LayerNormalization<axis = 1>(x, {4x9})", {"LayerNormalization": 1}),
    "steps of a gru": Case(STEPS, "y, h = GRU<hidden_size = 4>(x, {1x12x3}, {1x12x4})", {"Slice": 0}),
}
FOR_THE_HOST = {
    "BatchNormalization": Case(
        LINE, "y, mean, variance = BatchNormalization<training_mode = 1>(x, {4x}, {4x}, {4x}, {4x})", {}
    ),
    "GatherElements": Case((5,), f"{PICKS} y = GatherElements(picks, {{4, 0, 0}})", {}),
    "Resize": Case(IMAGE, 'y = Resize<mode = "cubic", antialias = 1>(x, , {1.0, 1.0, 0.6, 0.6})', {}),
}


def refused_kinds(made):
    return [node.kind for node in made.compiled.programs[0].main.nodes if TARGETS["rknn"].refuses(node)]


@pytest.mark.parametrize("name", FAULTS | NEAR_MISSES)
@pytest.mark.recent_runtime
def test_the_target_keeps_the_values(tmp_path, name):
    case = (FAULTS | NEAR_MISSES)[name]
    made = Outputs(tmp_path, case.model(), case.request(), tolerance=1e-4, full_check=False, target="rknn")
    assert {kind: made.operators[kind] for kind in case.counts} == case.counts
    assert not refused_kinds(made)


@pytest.mark.parametrize("kind", FOR_THE_HOST)
def test_what_rknn_fails_on_is_refused(tmp_path, kind):
    case = FOR_THE_HOST[kind]
    assert refused_kinds(Outputs(tmp_path, case.model(), case.request(), tolerance=1e-4, target="rknn")) == [kind]


def test_rknn_computes_them_without_repair(tmp_path, toolchain, python):
    if toolchain != "rknn":
        pytest.skip("these are the faults of RKNN")
    model, request = side_by_side((FAULTS | NEAR_MISSES | FOR_THE_HOST).values())
    graphgear.compile(model, target="rknn").save(tmp_path / "in.gears")
    graphgear.build(tmp_path / "in.gears", tmp_path / "out", python=python, requests=[request], max_repairs=0)
    with graphgear.Session(tmp_path / "out", python=python) as session:
        assert_same(session.run(None, request), run(model, request), 3e-2)
