"""Control flow that a gear decides leaves one straight block."""

import numpy as np
import pytest
from support.models import Outputs, noise, operators, parse

CONSTANTS = {"zero": 0, "one": 1, "two": 2, "yes": True, "front": [0], "parts": [1, 2]}
COUNTED = """g (float[N] x) => (float[N] y, float[N,N] all) {
    n = Size(x)
    y, all = Loop(n, yes, x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w, float[N] item) {
        d = Identity(c)
        w = Add(v, x)
        item = Neg(w)
    }>
}"""
MODELS = {
    "counted": COUNTED,
    "ended by its condition": """g (float[N] x) => (float[N] y) {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
            n = Size(v) d = Less(i, n) w = Add(v, x) }> }""",
    "carried shape grows": """g (float[N] x) => (float[?] y) {
        y = Loop(two, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
            d = Identity(c) w = Concat<axis=0>(v, v) }> }""",
    "no trips": """g (float[N] x) => (float[N] y) {
        y = Loop(zero, yes, x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
            d = Identity(c) w = Neg(v) }> }""",
    "scan backwards": """g (float[N] x) => (float total, float[N] sums) {
        start = ReduceMax<keepdims=0>(x)
        total, sums = Scan(start, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_directions=[1],
            body = b (float s, float v) => (float t, float item) { t = Add(s, v) item = Identity(t) }> }""",
    "sequence operators": """g (float[N] x) => (float[?] y, int64 n) {
        e = SequenceEmpty() a = SequenceInsert(e, x) m = Neg(x) b = SequenceInsert(a, m, zero)
        k = SequenceAt(b, one) c = SequenceConstruct(k, m, x) d = SequenceErase(c, one)
        n = SequenceLength(d) y = ConcatFromSequence<axis=0>(d) }""",
    "split and map": """g (float[N] x) => (float[?] y) {
        s = SplitToSequence(x, two)
        t = SequenceMap(s) <body = b (float[?] v) => (float[?] w) { w = Softmax(v) }>
        y = ConcatFromSequence<axis=0>(t) }""",
    "unbind as PyTorch spells it": """g (float[N] x) => (float[?] y) {
        s = SplitToSequence<keepdims=0>(x, one) y = ConcatFromSequence<axis=0, new_axis=1>(s) }""",
    "known optional": """g (float[N] x) => (float[N] y) {
        o = Optional(x) has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[N] a) { v = OptionalGetElement(o) a = Neg(v) },
                     else_branch = e () => (float[N] b) { b = Abs(x) }> }""",
    "untaken arm is ill-shaped": """g (float[N] x) => (float[?] y) {
        n = Size(x) is_pair = Equal(n, two) pair = Unsqueeze(two, front)
        y = If(is_pair) <then_branch = t () => (float[?] a) { a = Reshape(x, pair) },
                         else_branch = e () => (float[?] b) { b = Abs(x) }> }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_what_shapes_decide_is_one_block(tmp_path, name):
    outputs = Outputs(tmp_path, parse(MODELS[name], **CONSTANTS), {"x": noise(2)}, {"x": noise(5)})
    assert outputs.blocks == 2
    assert not outputs.compiled.dynamic
    assert not [op for op in operators(outputs.file) if op in ("Loop", "Scan", "Optional") or "Sequence" in op]


@pytest.mark.parametrize(("limit", "loops"), [(5, 0), (4, 1)])
def test_past_the_unroll_limit_a_loop_is_lowered_and_still_static(tmp_path, limit, loops):
    outputs = Outputs(tmp_path, parse(COUNTED, **CONSTANTS), {"x": noise(5)}, unroll_limit=limit)
    assert operators(outputs.file)["Loop"] == loops
    assert not outputs.compiled.dynamic


def test_a_seeded_generator_in_a_loop_is_not_copied(tmp_path):
    model = parse(
        """g (float[N] x) => (float[2,N] y) {
            y = Loop(two, yes) <body = b (int64 i, bool c) => (bool d, float[N] r) {
                d = Identity(c) r = RandomUniformLike<seed=1.0>(x) }> }""",
        **CONSTANTS,
    )
    draws = Outputs(tmp_path, model, {"x": noise(3)}).sessions[1].run(None, {"x": noise(3)})[0]
    assert not np.array_equal(*draws)
