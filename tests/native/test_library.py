"""What only the C API shows: wrong arguments, failed steps, truncation, pieces, threads, and files that change."""

import ctypes as c
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run
from support.native_session import NativeError, NativeSession, Tensor
from support.qdq import Network

import graphgear

DECODER = parse(
    """g (int64[b, n] tokens, int64[b, "past + n"] mask, float[b, past, 4] old)
    => (float[b, ?, 4] y, float[b, ?, 4] new) {
        old_shape = Shape(old) start = Gather(old_shape, one) shape = Shape(tokens) count = Gather(shape, one)
        stop = Add(start, count) asking = Range(start, stop, one) asked = Range(zero, stop, one)
        x = Gather(table, tokens) new = Concat<axis = 1>(old, x)
        turned = Transpose<perm = [0, 2, 1]>(new) scores = MatMul(x, turned)
        column = Unsqueeze(asking, second) earlier = LessOrEqual(asked, column)
        real = Cast<to = 9>(mask) row = Unsqueeze(real, second) seen = And(earlier, row)
        kept = Where(seen, scores, blocked) shares = Softmax(kept) y = MatMul(shares, new)
    }""",
    table=noise(200, 4),
    zero=0,
    one=1,
    second=[1],
    blocked=np.float32(-1e9),
)


def compiled(folder, model, **options):
    graphgear.compile(model, **options).save(folder / "bundle")
    return folder / "bundle"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    options = {"dims": {"b": 1, "n": [1, 8], "past": [10, 24]}, "carry": {"new": "old"}, "causal": "n"}
    return compiled(tmp_path_factory.mktemp("decoder"), DECODER, on_miss="mask", **options)


def prompt(past, length, batch=1, seed=0):
    tokens = np.random.default_rng([past, seed]).integers(0, 200, (batch, length))
    return {"tokens": tokens, "mask": np.ones((batch, past + length), np.int64)}


def assert_steps(session, state, cache, lengths, seed=0):
    """With the state and without. It gives the cache that the original ends with."""
    for length in lengths:
        feeds = prompt(cache.shape[1], length, len(cache), seed)
        wanted = run(DECODER, feeds | {"old": cache})
        assert_same(session.step(state, feeds), wanted, 1e-5)
        assert_same(session.run(feeds | {"old": cache}), wanted, 1e-5)
        cache = wanted[1]
    return cache


@pytest.mark.parametrize(("lengths", "batch"), [([11, 1, 10], 1), ([3, 29], 1), ([9, 10], 3)])
def test_a_long_prompt_is_fed_in_pieces(library, decoder, lengths, batch):
    with NativeSession(library, decoder) as session:
        assert_steps(session, session.new_state(), noise(batch, 0, 4), lengths)


def test_a_step_that_fails_half_way_leaves_the_state_as_it_was(library, decoder):
    with NativeSession(library, decoder) as session:
        state = session.new_state()
        cache, bad = assert_steps(session, state, noise(1, 0, 4), [1]), prompt(1, 17)
        bad["tokens"][0, -1] = 200
        for feeds, cause in ((bad, "out of data bounds"), (prompt(1, 40), "whole or in pieces"), ({}, "is missing")):
            with pytest.raises(NativeError, match=cause):
                session.step(state, feeds)
        cache = assert_steps(session, state, cache, [2, 1, 24])
        with pytest.raises(NativeError, match='the state is full: "old" has grown to 28'):
            session.step(state, prompt(28, 1))


def test_a_state_is_cut_back_and_a_given_cache_replaces_its_own(library, decoder):
    with NativeSession(library, decoder) as session:
        state = session.new_state()
        cache = assert_steps(session, state, noise(1, 0, 4), [8, 6])
        with pytest.raises(NativeError, match="holds 14 positions"):
            session.truncate(state, 15)
        session.truncate(state, 12)
        assert_steps(session, state, cache[:, :12].copy(), [1])
        session.truncate(state, 3)
        assert_steps(session, state, cache[:, :3].copy(), [2])
        feeds = prompt(10, 1) | {"old": noise(1, 10, 4)}
        wanted = run(DECODER, feeds)
        assert_same(session.step(state, feeds, with_carried=False), wanted[:1], 1e-5)
        feeds["old"][...] = np.nan
        assert_steps(session, state, wanted[1], [1])


@pytest.mark.parametrize("seed", range(4))
def test_steps_failures_and_cuts_in_any_order_leave_the_originals_cache(library, decoder, seed):
    chance, cache = random.Random(seed), noise(1, 0, 4)
    with NativeSession(library, decoder) as session:
        state = session.new_state()
        for _ in range(40):
            past = cache.shape[1]
            action = chance.choice(["step", "step", "fail", "cut"]) if past < 24 else "cut"
            if action == "cut":
                cache = cache[:, : chance.randint(0, past)].copy()
                session.truncate(state, cache.shape[1])
            elif action == "step":
                cache = assert_steps(session, state, cache, [chance.randint(1, 24 - past)], seed)
            else:
                feeds = prompt(past, 24 - past)
                feeds["tokens"][0, -1] = 200
                with pytest.raises(NativeError, match="out of data bounds"):
                    session.step(state, feeds)


def test_threads_share_a_session(library, decoder):
    with NativeSession(library, decoder) as session, ThreadPoolExecutor(4) as pool:

        def talk(seed):
            return assert_steps(session, session.new_state(), noise(1, 0, 4), [9, *[1] * 8], seed).shape

        assert list(pool.map(talk, range(8))) == [(1, 17, 4)] * 8


def test_a_placeholder_keeps_what_was_carried(library, tmp_path):
    text = """g (float[m] source, float[m] memory, bool[1] is_later) => (float[1] y, float[m] next) {
        y, next = If(is_later) <
            then_branch = t () => (a, b) { a = ReduceMax(memory) b = Constant<value = float[0] {}>() },
            else_branch = e () => (c, d) { d = Neg(source) c = ReduceMin(d) }> }"""
    options = {"dims": {"m": 5, "is_later": [False, True]}, "on_miss": "mask", "carry": {"next": "memory"}}
    bundle = compiled(tmp_path, parse(text), **options)
    with NativeSession(library, bundle) as session:
        state, wanted = session.new_state(), graphgear.Session(bundle).new_state()
        for step in range(3):
            feeds = {"source": noise(3, seed=step), "is_later": np.array([step > 0])}
            assert_same(session.step(state, feeds), wanted.run(None, feeds))


@pytest.mark.filterwarnings("ignore:.*padded without a proof")
def test_a_cache_that_was_cut_back_is_padded_with_the_plans_value(library, tmp_path):
    text = """g (float[1] x, float[past] old) => (float[1] top, float[?] new) {
        new = Concat<axis = 0>(old, x) top = ReduceMax(new) }"""
    options = {"dims": {"past": 4}, "on_miss": "pad", "pad_anyway": ["past"], "pad_values": {"old": -np.inf}}
    with NativeSession(library, compiled(tmp_path, parse(text), carry={"new": "old"}, **options)) as session:
        state = session.new_state()
        session.step(state, {"x": np.float32([-1]), "old": np.float32([-5, -4, -3])})
        session.truncate(state, 2)
        assert session.step(state, {"x": np.float32([-9])})[0] == -4


def test_a_cache_in_float16_is_converted_as_numpy_does_it(library, tmp_path):
    text = "g (float16[n] x, float16[past] old) => (float16[?] new) { new = Concat<axis = 0>(old, x) }"
    bundle = compiled(tmp_path, parse(text), dims={"n": 1, "past": 2**18}, on_miss="mask", carry={"new": "old"})
    plan = json.loads((bundle / "plan.json").read_text())
    plan["inputs"][1]["dtype"] = plan["outputs"][0]["dtype"] = "float32"  # As `build` leaves them.
    plan["carry"][0]["dtype"] = "float16"
    (bundle / "plan.json").write_text(json.dumps(plan))
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    old = np.concatenate([halves, -ties, np.nextafter(ties, np.inf), np.float32([np.inf, np.nan, 65519, 1e-30])])
    feeds = {"x": np.float16([1]), "old": old}
    wanted = [np.append(old, np.float32(1)).astype(np.float16).astype(np.float32)]
    with NativeSession(library, bundle) as session:
        assert_same(session.run(feeds), wanted)
        assert_same(session.step(session.new_state(), feeds), wanted)
        with pytest.raises(NativeError, match="beyond 65,504"):
            session.run(feeds | {"old": np.float32([65520])})


def test_tiles_give_the_pieces_that_session_does(library, tmp_path):
    text = """g (float[1, 2, n] x) => (float[1, 2, ?] y) {
        c = Conv<pads = [2, 2]>(x, w) y = ConvTranspose<strides = [2]>(c, w) }"""
    bundle = compiled(tmp_path, parse(text, w=noise(2, 2, 5)), dims={"n": 32}, on_miss="mask", tile=True)
    with NativeSession(library, bundle) as session:
        for length, count in ((20, 1), (101, 4)):
            feeds = {"x": noise(1, 2, length)}
            wanted = list(graphgear.Session(bundle).run_in_pieces(None, feeds))
            assert len(wanted) >= count
            assert_same(session.pieces(feeds), wanted, 1e-5)
        with pytest.raises(NativeError, match="stopped"):
            session.pieces(feeds, most=2)


def test_sums_of_large_products_do_not_saturate_on_any_cpu(library, tmp_path):
    net = Network()
    weight = net.node("DequantizeLinear", *map(net.constant, [np.full((64, 16), 127, np.int8), np.float32(2**-13)]))
    result = net.rounded(net.node("MatMul", net.rounded("x", 0.0, 1.0), weight), 0.0, 1.0)
    bundle = compiled(tmp_path, net.model("(float[n, 64] x) => (float[n, 16] y)", result), dims={"n": [8, 16]})
    with NativeSession(library, bundle) as session:
        np.testing.assert_allclose(session.run({"x": np.ones((8, 64), np.float32)})[0], 127 / 128, atol=0.005)


@pytest.fixture(scope="module")
def passing_on(tmp_path_factory):
    text = "g (float[n] x) => (float[n] same, float[n] negated) { same = Identity(x) negated = Neg(x) }"
    return compiled(tmp_path_factory.mktemp("passing"), parse(text), dims={"n": 3}, on_miss="mask")


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("name", None, "name is null"),
        ("name", b"y", r'"y" is unknown.*\[x\]'),
        ("dtype", 8, "its type is unknown"),
        ("dtype", -(2**31), "its type is unknown"),
        ("dtype", 6, "it is int32, not float32"),
        ("rank", 2**40, "more than 64 axes"),
        ("shape", None, "has no shape"),
        ("shape", (c.c_int64 * 1)(-3), "negative or too large"),
        ("shape", (c.c_int64 * 1)(2**62 + 3), "negative or too large"),
        ("shape", (c.c_int64 * 1)(4), "needs 16 bytes, and has 12"),
        ("data", None, "needs 12 bytes, and has 0"),
    ],
)
def test_a_wrong_tensor_is_refused(library, passing_on, field, value, cause):
    tensor = Tensor.of("x", x := noise(3))
    setattr(tensor, field, value)
    with NativeSession(library, passing_on) as session:
        with pytest.raises(NativeError, match=cause):
            session.run_tensors(c.byref(tensor), c.c_size_t(1))
        assert_same(session.run({"x": x}), [noise(3), -noise(3)])


def test_an_input_may_lie_anywhere_and_is_never_handed_back(library, passing_on):
    unaligned = np.frombuffer(bytearray(b"\0" + noise(3).tobytes()), np.float32, offset=1)
    with NativeSession(library, passing_on) as session:
        for x in noise(3), unaligned:
            assert_same(session.run({"x": x}), [noise(3), -noise(3)])
            assert x.tolist() == noise(3).tolist()
        with pytest.raises(NativeError, match="inputs is null"):
            session.run_tensors(None, c.c_size_t(1))
    with pytest.raises(NativeError, match="another onnxruntime"):
        NativeSession(library, passing_on, onnxruntime_library=b"libm.so.6")


def test_a_loop_ends_at_max_trips(library, tmp_path):
    text = """g (float[1] x, int64 n) => (float[1] y) {
        y = Loop(n, "", x)<body = b (int64 i, bool go, old) => (bool on, new) { on = Identity(go) new = Neg(old) }> }"""
    with NativeSession(library, compiled(tmp_path, parse(text)), max_trips=5) as session:
        assert_same(session.run({"x": np.float32([1]), "n": np.array(5)}), [np.float32([-1])])
        with pytest.raises(NativeError, match="has not ended after 5 trips"):
            session.run({"x": np.float32([1]), "n": np.array(6)})


def test_weights_that_are_cut_short_under_a_session_are_not_read(library, tmp_path):
    model = parse("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=noise(64, 64))
    bundle, feeds = compiled(tmp_path, model), {"x": noise(1, 64)}
    with NativeSession(library, bundle) as session:
        assert_same(session.run(feeds), run(model, feeds), 1e-5)
        (bundle / "weights.bin").write_bytes(b"")
        with pytest.raises(NativeError, match="was replaced"):
            session.run(feeds)
