"""What only the C API shows: failed steps, truncation, pieces, limits, threads, and files that change."""

import ctypes as c
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.callbacks import CallbackSession, NativeError, Options, Tensor, Tensors
from support.models import assert_same, noise, parse, run
from support.qdq import Network

import graphgear

OnPiece = c.CFUNCTYPE(c.c_int, c.c_void_p, Tensors, c.c_size_t)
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


def as_tensors(feeds):
    return (Tensor * len(feeds))(*(Tensor.of(name, array) for name, array in feeds.items())), c.c_size_t(len(feeds))


class Session(CallbackSession):
    def __init__(self, release, folder, **options):
        super().__init__(release, folder, None)
        if options:
            self._library.gg_close(self._handle)
            self._check(self._library.gg_open(bytes(folder), c.byref(Options(**options)), c.byref(self._handle)))

    def new_state(self):
        state = c.c_void_p()
        self._check(self._library.gg_new_state(self._handle, c.byref(state)))
        return state

    def step(self, state, feeds, with_carried=True):
        outputs, count = c.c_void_p(), c.c_size_t()
        self._check(self._library.gg_step(state, *as_tensors(feeds), with_carried, c.byref(outputs)))
        views = [each.array() for each in self._library.gg_tensors(outputs, c.byref(count))[: count.value]]
        arrays = [view.copy() for view in views]
        for view in views:
            view[...] = 99  # They are the caller's, so this must not reach the state.
        self._library.gg_free_outputs(outputs)
        return arrays

    def truncate(self, state, length):
        self._check(self._library.gg_truncate(state, c.c_int64(length)))

    def pieces(self, feeds, most=None):
        found = []

        def on_piece(_, outputs, count):
            found.append([each.array().copy() for each in outputs[:count]])
            return len(found) == most

        self._check(self._library.gg_run_in_pieces(self._handle, *as_tensors(feeds), OnPiece(on_piece), None))
        return found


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
def test_a_long_prompt_is_fed_in_pieces(release, decoder, lengths, batch):
    with Session(release, decoder) as session:
        assert_steps(session, session.new_state(), noise(batch, 0, 4), lengths)


def test_a_step_that_fails_half_way_leaves_the_state_as_it_was(release, decoder):
    with Session(release, decoder) as session:
        state = session.new_state()
        cache, bad = assert_steps(session, state, noise(1, 0, 4), [1]), prompt(1, 17)
        bad["tokens"][0, -1] = 200
        for feeds, cause in ((bad, "out of data bounds"), (prompt(1, 40), "whole or in pieces"), ({}, "is missing")):
            with pytest.raises(NativeError, match=cause):
                session.step(state, feeds)
        cache = assert_steps(session, state, cache, [2, 1, 24])
        with pytest.raises(NativeError, match='the state is full: "old" has grown to 28'):
            session.step(state, prompt(28, 1))


def test_a_state_is_cut_back_and_a_given_cache_replaces_its_own(release, decoder):
    with Session(release, decoder) as session:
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


def test_threads_share_a_session(release, decoder):
    with Session(release, decoder) as session, ThreadPoolExecutor(4) as pool:

        def talk(seed):
            return assert_steps(session, session.new_state(), noise(1, 0, 4), [9, *[1] * 8], seed).shape

        assert list(pool.map(talk, range(8))) == [(1, 17, 4)] * 8


def test_a_placeholder_keeps_what_was_carried(release, tmp_path):
    text = """g (float[m] source, float[m] memory, bool[1] is_later) => (float[1] y, float[m] next) {
        y, next = If(is_later) <
            then_branch = t () => (a, b) { a = ReduceMax(memory) b = Constant<value = float[0] {}>() },
            else_branch = e () => (c, d) { d = Neg(source) c = ReduceMin(d) }> }"""
    options = {"dims": {"m": 5, "is_later": [False, True]}, "on_miss": "mask", "carry": {"next": "memory"}}
    bundle = compiled(tmp_path, parse(text), **options)
    with Session(release, bundle) as session:
        state, wanted = session.new_state(), graphgear.Session(bundle).new_state()
        for step in range(3):
            feeds = {"source": noise(3, seed=step), "is_later": np.array([step > 0])}
            assert_same(session.step(state, feeds), wanted.run(None, feeds))


def test_a_cache_in_float16_is_converted_as_numpy_does_it(release, tmp_path):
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
    with Session(release, bundle) as session:
        assert_same(session.run(feeds), wanted)
        assert_same(session.step(session.new_state(), feeds), wanted)
        with pytest.raises(NativeError, match="beyond 65,504"):
            session.run(feeds | {"old": np.float32([65520])})


def test_tiles_give_the_pieces_that_session_does(release, tmp_path):
    text = """g (float[1, 2, n] x) => (float[1, 2, ?] y) {
        c = Conv<pads = [2, 2]>(x, w) y = ConvTranspose<strides = [2]>(c, w) }"""
    bundle = compiled(tmp_path, parse(text, w=noise(2, 2, 5)), dims={"n": 32}, on_miss="mask", tile=True)
    with Session(release, bundle) as session:
        for length, count in ((20, 1), (101, 4)):
            feeds = {"x": noise(1, 2, length)}
            wanted = list(graphgear.Session(bundle).run_in_pieces(None, feeds))
            assert len(wanted) >= count
            assert_same(session.pieces(feeds), wanted, 1e-5)
        with pytest.raises(NativeError, match="stopped"):
            session.pieces(feeds, most=2)


def test_sums_of_large_products_do_not_saturate_on_any_cpu(release, tmp_path):
    net = Network()
    weight = net.node("DequantizeLinear", *map(net.constant, [np.full((64, 16), 127, np.int8), np.float32(2**-13)]))
    result = net.rounded(net.node("MatMul", net.rounded("x", 0.0, 1.0), weight), 0.0, 1.0)
    bundle = compiled(tmp_path, net.model("(float[n, 64] x) => (float[n, 16] y)", result), dims={"n": [8, 16]})
    with Session(release, bundle) as session:
        np.testing.assert_allclose(session.run({"x": np.ones((8, 64), np.float32)})[0], 127 / 128, atol=0.005)


def test_a_loop_ends_at_max_trips(release, tmp_path):
    text = """g (float[1] x, int64 n) => (float[1] y) {
        y = Loop(n, "", x)<body = b (int64 i, bool go, old) => (bool on, new) { on = Identity(go) new = Neg(old) }> }"""
    with Session(release, compiled(tmp_path, parse(text)), max_trips=5) as session:
        assert_same(session.run({"x": np.float32([1]), "n": np.array(5)}), [np.float32([-1])])
        with pytest.raises(NativeError, match="has not ended after 5 trips"):
            session.run({"x": np.float32([1]), "n": np.array(6)})


def test_weights_that_are_cut_short_under_a_session_are_not_read(release, tmp_path):
    model = parse("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=noise(64, 64))
    bundle, feeds = compiled(tmp_path, model), {"x": noise(1, 64)}
    with Session(release, bundle) as session:
        assert_same(session.run(feeds), run(model, feeds), 1e-5)
        (bundle / "weights.bin").write_bytes(b"")
        with pytest.raises(NativeError, match="was replaced"):
            session.run(feeds)
