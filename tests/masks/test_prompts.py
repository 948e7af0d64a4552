"""`causal=`: long prompts in pieces. And what a state does when a step fails, or when it is cut back."""

import json

import numpy as np
import pytest
from support import plain_driver
from support.decoders import genai_decoder, generate
from support.models import assert_same, noise, parse, saved, session, unoptimised

import graphgear
from graphgear.runtime.backends.contract import Loaded

WEIGHTS = {
    "table": noise(20, 4), "places": noise(40, 4, seed=1), "zero": 0, "one": 1, "first": [0], "second": [1],
    "third": [2], "last": [-1], "window": [-18], "end": [2**63 - 1], "blocked": np.float32(-1e9),
}  # fmt: skip
DECODER = """
    g (int64[b, n] tokens, int64[b, "past + n"] mask, int64[b, n] position_ids, float[b, past, 4] old)
    => (float[b, ?, 4] y, float[b, ?, 4] new) {{
        old_shape = Shape(old) start = Gather(old_shape, one) shape = Shape(tokens) count = Gather(shape, one)
        stop = Add(start, count) asking = Range(start, stop, one) asked = Range(zero, stop, one)
        local = Range(zero, count, one)
        word = Gather(table, tokens) place = Gather(places, {positions}) x = Add(word, place)
        new = Concat<axis = 1>(old, x) turned = Transpose<perm = [0, 2, 1]>(new) scores = MatMul(x, turned)
        column = Unsqueeze(asking, second) earlier = LessOrEqual(asked, column)
        real = Cast<to = 9>(mask) row = Unsqueeze(real, second) both = And(earlier, row)
        kept = Where({seen}, scores, blocked) shares = Softmax(kept) all = MatMul(shares, new)
        y = {y}
    }}"""
GEARS = {"b": 1, "n": [1, 8], "past": 24}
CARRY = {"new": "old"}


def decoder(positions="position_ids", seen="both", y="Identity(all)"):
    return parse(DECODER.format(positions=positions, seen=seen, y=y), **WEIGHTS)


def compiled(path, model, dims=GEARS, carry=CARRY, causal="n", **options):
    graphgear.compile(model, dims=dims, carry=carry, causal=causal, **{"on_miss": "mask"} | options).save(path)
    return graphgear.Session(path, unoptimised())


def step(past, length, batch=1):
    """Without the cache."""
    return {
        "tokens": np.random.default_rng(past).integers(0, 20, (batch, length)),
        "mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }


def assert_conversation(path, model, lengths, batch=1):
    served, original, cache = graphgear.Session(path, unoptimised()), session(model), noise(batch, 0, 4)
    state = served.new_state()
    for length in lengths:
        feeds = step(cache.shape[1], length, batch)
        wanted = original.run(None, feeds | {"old": cache})
        assert_same(served.run(None, feeds | {"old": cache}), wanted, 1e-5)
        assert_same(state.run(None, feeds), wanted, 1e-5)
        assert_same(list(plain_driver.run(path, feeds | {"old": cache}).values()), wanted, 1e-5)
        cache = wanted[1]
    assert served.counts.hits.total() + served.counts.padded.total() == 2 * len(lengths)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "out"
    compiled(path, decoder())
    return path


@pytest.mark.parametrize(("lengths", "batch"), [([11, 1, 10], 1), ([32], 1), ([9, 10], 3)])
def test_a_long_prompt_gets_the_originals_answer(bundle, lengths, batch):
    assert_conversation(bundle, decoder(), lengths, batch)


def test_an_output_of_the_last_position_is_the_last_pieces(tmp_path):
    model = decoder(y="Slice(all, last, end, second)")
    compiled(tmp_path / "out", model, GEARS | {"b": 2})
    assert_conversation(tmp_path / "out", model, [13, 9], batch=3)


def test_rows_that_are_padded_on_the_left_are_right_at_their_real_positions(bundle):
    feeds = step(0, 20, batch=2) | {"old": noise(2, 0, 4)}
    feeds["mask"][1, :10] = 0
    (got, _), (wanted, _) = graphgear.Session(bundle).run(None, feeds), session(decoder()).run(None, feeds)
    assert_same([got[0], got[1, 10:]], [wanted[0], wanted[1, 10:]], 1e-5)


class Watching:
    """A backend that notes the length of each gear that runs, and is interrupted at one of the runs."""

    runs_joined_models = False

    def __init__(self):
        self.lengths, self.interrupt_at = [], None

    def load(self, model):
        block = session(model.source)

        def run(outputs, feeds, _):
            self.lengths.append(feeds["tokens"].shape[1])
            if len(self.lengths) == self.interrupt_at:
                raise KeyboardInterrupt
            return block.run(outputs, feeds)

        return Loaded(run, {})


@pytest.mark.parametrize(("length", "gears"), [(16, [8, 8]), (17, [8, 8, 1]), (14, [8, 8]), (33, []), (10**6, [])])
def test_little_is_padded_and_nothing_runs_of_a_prompt_that_the_cache_cannot_hold(bundle, length, gears):
    backend = Watching()
    state = graphgear.Session(bundle, backend=backend).new_state()
    if gears:
        state.run(["y"], step(0, length))
    else:
        with pytest.raises(graphgear.NoGearError, match=r"(?s)whole or in pieces.*cache"):
            state.run(["y"], step(0, length))
    assert backend.lengths == gears


def test_the_last_piece_is_a_full_one_if_only_that_fits(bundle):
    state = graphgear.Session(bundle).new_state()
    state.run(["y"], step(0, 3))
    state.run(["y"], step(3, 29))
    assert state.shapes == {"old": (1, 32, 4)}


def poisoned(state):
    """Whether anything but zeros lies behind the cache, where the gears rely on them."""
    buffer, shape = state._held["old"]
    return buffer[:, shape[1] :].any()


@pytest.mark.parametrize("failure", ["a bad token", "an interrupt"])
def test_a_step_that_fails_half_way_leaves_the_state_as_it_was(bundle, failure):
    backend = Watching()
    state, undisturbed = graphgear.Session(bundle, backend=backend).new_state(), graphgear.Session(bundle).new_state()
    for each in (state, undisturbed):
        each.run(["y"], step(0, 3))
    bad = step(3, 20)
    if failure == "a bad token":
        bad["tokens"][0, -1] = 99
    else:
        backend.interrupt_at = 3
    with pytest.raises((graphgear.RunError, KeyboardInterrupt)):
        state.run(["y"], bad)
    assert len(backend.lengths) > 2
    assert not poisoned(state)
    assert_same(state.run(None, step(3, 2)), undisturbed.run(None, step(3, 2)), 1e-5)


@pytest.mark.parametrize("length", [0, 5, 12])
def test_a_state_is_cut_back_as_if_the_rest_had_never_been_fed(bundle, length):
    state, prompt = graphgear.Session(bundle).new_state(), step(0, 12)
    (cache,) = state.run(["new"], prompt)
    for too_far in (13, -1, 2.5):
        with pytest.raises(graphgear.UsageError, match="holds 12 positions"):
            state.truncate(too_far)
    state.truncate(length)
    assert not poisoned(state)
    wanted = session(decoder()).run(None, step(length, 9) | {"old": cache[:, :length]})
    assert_same(state.run(None, step(length, 9)), wanted, 1e-5)


RECURRENT = """g (float[n] x, float[1] old) => (float[n] y, float[1] new) {
    sums = CumSum(x, zero) y = Add(sums, old) new = Slice(y, last, end) }"""
SLIDING = """g (float[n] x, float[past] old) => (float[n] y, float[?] new) {
    y = Neg(x) all = Concat<axis = 0>(old, x) new = Slice(all, window, end) }"""


@pytest.mark.parametrize(
    ("text", "past", "on_miss"), [(RECURRENT, {}, "mask"), (RECURRENT, {}, "error"), (SLIDING, {"past": 18}, "mask")]
)
def test_a_state_that_does_not_grow_takes_any_length_and_cannot_be_cut_back(tmp_path, text, past, on_miss):
    model, x = parse(text, **WEIGHTS), noise(103)
    state = compiled(tmp_path / "out", model, {"n": [1, 4]} | past, on_miss=on_miss).new_state()
    wanted = session(model).run(None, {"x": x, "old": np.zeros(0 if past else 1, np.float32)})
    assert_same(state.run(None, {"x": x}), wanted, 1e-5)
    with pytest.raises(graphgear.UsageError, match=r'(?s)"old" is no cache.*reset'):
        state.truncate(1)


MERGED = """
    g (float[n] x, float[past] old, float[m] source, float[m] memory, bool[1] is_later)
    => (float[n] y, float[?] new, float[?] next_memory) {
        y, new, next_memory = If(is_later) <
            then_branch = later () => (float[n] y1, float[?] new1, float[0] nothing) {
                new1 = Concat<axis = 0>(old, x) before = ReduceSum(old) known = Gather(memory, one)
                sum = Add(before, known) y1 = Add(x, sum) nothing = Constant<value = float[0] {}>()
            },
            else_branch = early () => (float[n] y0, float[?] new0, float[m] made) {
                new0 = Identity(x) made = Neg(source) found = Gather(made, one)
                sums = CumSum(x, zero) y0 = Add(sums, found)
            }>
    }"""


def test_a_merged_decoder_switches_after_its_first_piece(tmp_path):
    """Its later branch is right for one position only, so a longer step there must not go in pieces."""
    dims = [{"n": 4, "past": 2, "m": 3, "is_later": 0}, {"n": 1, "past": 16, "m": 3, "is_later": 1}]
    model = parse(MERGED, **WEIGHTS)
    served = compiled(tmp_path / "out", model, dims, CARRY | {"next_memory": "memory"})
    feeds = {"x": noise(9), "source": noise(3, seed=1), "is_later": np.array([False])}
    whole, state = feeds | {"old": noise(0), "memory": noise(0)}, served.new_state()
    wanted = session(model).run(None, whole)
    for got in (served.run(None, whole), state.run(None, feeds), plain_driver.run(tmp_path / "out", whole).values()):
        assert_same(list(got), wanted, 1e-5)
    with pytest.raises(graphgear.NoGearError):
        state.run(None, feeds | {"x": noise(2), "is_later": [True]})
    state.truncate(5)
    (y,) = state.run(["y"], feeds | {"x": feeds["x"][5:6], "is_later": [True]})
    assert_same(y, wanted[0][5:6], 1e-5)


FORGETFUL = """g (float[n] x, float[past] old) => (float[1] y, float[?] new) {
    all = Concat<axis = 0>(old, x) y = ReduceSum(all) new = Slice(all, window, end) }"""


@pytest.mark.parametrize(
    ("model", "dims"),
    [
        (decoder(seen="row"), GEARS),
        (decoder(positions="local"), GEARS),
        (parse(FORGETFUL, **WEIGHTS), {"n": 4, "past": 18}),
    ],
    ids=["bidirectional", "positions that restart", "a window that only the cache has"],
)
def test_a_model_that_is_not_causal_is_refused(tmp_path, model, dims):
    with pytest.raises(graphgear.ModelError, match=r'"n" is not causal.*another "y"'):
        compiled(tmp_path / "out", model, dims)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"carry": {}}, "needs --carry"), ({"causal": "past"}, "a carried input has it"), ({"causal": "m"}, "no free")],
)
def test_a_declaration_that_makes_no_sense_is_refused(tmp_path, options, message):
    with pytest.raises(graphgear.UsageError, match=message):
        compiled(tmp_path / "out", decoder(), **options)


@pytest.mark.recent_runtime
def test_inspect_suggests_pieces_and_fused_attention_takes_them_without_padding(cli, tmp_path):
    model = genai_decoder(layers=1)
    command = json.loads(cli("inspect", saved(model, "m.onnx"), "--json").out)["command"]
    assert "--causal sequence_length" in command
    gear = "batch_size=1,sequence_length=4,past_sequence_length=24,total_sequence_length=28"
    flags = [
        "--gear",
        gear,
        "--on-miss",
        "mask",
        "--carry",
        "present.*=past_key_values.*",
        "--causal",
        "sequence_length",
    ]
    assert 'in pieces, unless "attention_mask" has a zero' in cli("compile", "m.onnx", "-o", "out", *flags).out
    served = graphgear.Session("out", unoptimised())
    assert_same(list(generate(served, [11, 1, 6])), list(generate(session(model), [11, 1, 6])), 1e-4)
    feeds = {"input_ids": np.ones((1, 6), np.int64), "attention_mask": np.int64([[1, 1, 1, 1, 0, 0]])}
    with pytest.raises(graphgear.NoGearError, match="has zeros"):
        served.new_state().run(None, feeds)


def test_inspect_does_not_suggest_pieces_for_a_model_that_is_not_causal(cli):
    command = json.loads(cli("inspect", saved(decoder(seen="row"), "m.onnx"), "--json").out)["command"]
    assert "--carry" in command
    assert "--causal" not in command
