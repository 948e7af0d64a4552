"""States: carried outputs, caches that stay in place, and switches that choose the gear."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import plain_driver
from support.decoders import genai_decoder, generate
from support.masking import MaskedOutputs
from support.models import assert_same, noise, operators, parse, session, unoptimised

import graphgear

# Four heads of queries share two of keys and values, as exporters write it.
ATTENTION = """
    g (float[b, 4, n, 3] q, float[b, 2, n, 3] k, float[b, 2, n, 3] v,
       float[b, 2, past, 3] old_k, float[b, 2, past, 3] old_v)
    => (float[b, 4, n, 3] y, float[b, 2, total, 3] new_k, float[b, 2, total, 3] new_v)
    <int64[1] third = {2}, int64[5] twice = {1, 1, 2, 1, 1}, int64[4] heads = {0, 4, -1, 3}, float scale = {0.5}> {
        new_k = Concat<axis = -2>(old_k, k)
        new_v = Concat<axis = 2>(old_v, v)
        k1 = Unsqueeze(new_k, third) k2 = Expand(k1, twice) k3 = Reshape(k2, heads)
        v1 = Unsqueeze(new_v, third) v2 = Expand(v1, twice) v3 = Reshape(v2, heads)
        k4 = Transpose<perm = [0, 1, 3, 2]>(k3)
        k5 = Mul(k4, scale)
        scores = MatMul(q, k5)
        weights = Softmax(scores)
        y = MatMul(weights, v3)
    }"""
STANDARD_ATTENTION = (
    ATTENTION[: ATTENTION.index("<int64")]
    + """{ y, new_k, new_v = Attention<is_causal = 1>(q, k, v, "", old_k, old_v) }"""
)
RUNNING_SUM = """
    g (float[b, 2] x, float[b, 2] sum) => (float[b, 2] y, float[b, 2] next) { next = Add(sum, x) y = Neg(next) }"""
# The first step makes the memory. Later ones give a placeholder for it, and read the carried one.
MERGED = """
    g (float[b, m] source, float[b, m] memory, bool[1] is_later) => (float[b, 1] y, float[b, m] next_memory) {
        y, next_memory = If(is_later) <
            then_branch = later () => (float[b, 1] most, float[0, 1] nothing) {
                most = ReduceMax<axes = [1]>(memory)
                nothing = Constant<value = float[0, 1] {}>()
            },
            else_branch = first () => (float[b, 1] least, float[b, m] made) {
                made = Neg(source)
                least = ReduceMin<axes = [1]>(made)
            }>
    }"""
GEARS = {"b": 2, "n": [1, 4], "past": [5, 12]}


def step_feeds(length, seed, batch=1):
    return {name: noise(batch, 4 if name == "q" else 2, length, 3, seed=3 * seed + at) for at, name in enumerate("qkv")}


def conversation(model, lengths, batch=1, seed=0):
    """Each step's own feeds, its whole feeds, and the original's answer."""
    original, cache = session(model), {name: noise(batch, 2, 0, 3) for name in ("old_k", "old_v")}
    for step, length in enumerate(lengths):
        fresh = step_feeds(length, seed + step, batch)
        wanted = original.run(None, fresh | cache)
        yield fresh, fresh | cache, wanted
        cache = {"old_k": wanted[1], "old_v": wanted[2]}


@pytest.fixture
def decoder(tmp_path):
    return MaskedOutputs(tmp_path, parse(ATTENTION), GEARS, carry={"new_*": "old_*"})


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("text", [ATTENTION, STANDARD_ATTENTION], ids=["spelled", "standard"])
def test_a_cache_grows_through_the_gears_with_and_without_a_state(tmp_path, text, batch):
    model = parse(text, 23)
    masked = MaskedOutputs(tmp_path, model, GEARS, carry={"new_*": "old_*"})
    gears = json.loads((masked.bundle / "plan.json").read_text())["gears"]
    assert [gear["masks"]["appends"] for gear in gears] == [{"new_k": 2, "new_v": 2}] * 4
    states = [masked.session.new_state(), graphgear.Session(masked.file, unoptimised()).new_state()]
    for fresh, whole, wanted in conversation(model, [3, 1, 1, 4, 1, 2, 4], batch):
        masked.assert_answers(whole)
        assert_same(list(plain_driver.run(masked.bundle, whole).values()), wanted, 1e-5)
        for state in states:
            assert_same(state.run(None, fresh), wanted, 1e-5)


def test_a_block_never_copies_the_cache(decoder):
    for program in decoder.compiled.programs:
        caches = [parameter for parameter in program.main.parameters if parameter.name.startswith("old_")]
        assert {node.kind for cache in caches for node in cache.users} == {"MatMul"}
    assert "Expand" not in operators(decoder.bundle)


def test_a_cache_that_something_else_reads_is_still_right(tmp_path):
    model = parse("""
        g (float[n] x, float[past] old) => (float[1] y, float[total] new) {
            new = Concat<axis = 0>(old, x)
            y = ReduceMean(new)
        }""")
    state = MaskedOutputs(tmp_path, model, {"n": 3, "past": 6}, carry={"new": "old"}).session.new_state()
    means = [state.run(["y"], {"x": np.float32(x)})[0].item() for x in ([1, 2, 3], [6], [8, 10])]
    assert means == pytest.approx([2, 3, 5])


def test_a_full_cache_says_so_and_a_reset_starts_again(decoder):
    state = decoder.session.new_state()
    for seed in range(4):
        state.run(["y"], step_feeds(4, seed))
    with pytest.raises(graphgear.NoGearError, match=r"(?s)state is full.*16 on axis 2.*takes 12.*reset"):
        state.run(["y"], step_feeds(1, 0))
    state.reset()
    ((fresh, _, wanted),) = conversation(parse(ATTENTION), [2])
    assert_same(state.run(None, fresh), wanted, 1e-5)


def test_a_failed_step_leaves_the_state_as_it_was(decoder):
    state = decoder.session.new_state()
    for fresh, _, wanted in conversation(parse(ATTENTION), [4, 1, 3]):
        for bad in (step_feeds(5, 0), fresh | {"old_k": noise(1, 2, 9, 7)}, fresh | {"k": fresh["q"]}):
            with pytest.raises(graphgear.GraphgearError):
                state.run(["y"], bad)
        assert_same(state.run(None, fresh), wanted, 1e-5)


def test_a_state_starts_from_a_fed_value_and_never_writes_to_it(decoder):
    _, (fresh, whole, wanted), (next_fresh, _, next_wanted) = conversation(parse(ATTENTION), [3, 1, 1], batch=2)
    start = {name: whole[name].copy() for name in ("old_k", "old_v")}
    given, fed = decoder.session.new_state(start), decoder.session.new_state()
    assert_same(given.run(None, fresh), wanted, 1e-5)
    assert_same(fed.run(None, fresh | start), wanted, 1e-5)
    assert_same(list(start.values()), [whole["old_k"], whole["old_v"]])
    start["old_k"][:] = np.nan
    for state in (given, fed):
        assert state.shapes == {"old_k": (2, 2, 4, 3), "old_v": (2, 2, 4, 3)}
        assert_same(state.run(None, next_fresh), next_wanted, 1e-5)


def test_states_on_threads_of_their_own_are_independent(decoder):
    def talk(seed):
        state = decoder.session.new_state()
        for fresh, _, wanted in conversation(parse(ATTENTION), [2, *[1] * 9], seed=100 * seed):
            assert_same(state.run(["y"], fresh), wanted[:1], 1e-5)
        return state.shapes["old_k"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(talk, range(4))) == [(1, 2, 11, 3)] * 4


@pytest.mark.parametrize("on_miss", ["error", "mask", "pad", "dynamic"])
@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_any_recurrent_state_is_carried(tmp_path, on_miss, name):
    graphgear.compile(parse(RUNNING_SUM), dims={"b": [1, 3]}, on_miss=on_miss, carry={"next": "sum"}).save(
        tmp_path / name
    )
    state = graphgear.Session(tmp_path / name).new_state()
    x = noise(3 if on_miss == "error" else 2, 2)
    for count in (1, 2, 3):
        assert_same(state.run(["y"], {"x": x}), [-count * x], 1e-6)


def test_a_decoder_of_contributed_operators_generates_from_a_state(tmp_path):
    dims = [
        {"batch_size": 1, "sequence_length": n, "past_sequence_length": 12, "total_sequence_length": 12 + n}
        for n in (1, 6)
    ]
    model = genai_decoder()
    graphgear.compile(model, dims=dims, on_miss="mask", carry={"present.*": "past_key_values.*"}).save(tmp_path / "out")
    compiled = graphgear.Session(tmp_path / "out", unoptimised())
    state = compiled.new_state()

    class WithState:
        get_inputs, get_outputs = compiled.get_inputs, compiled.get_outputs

        def run(self, names, feeds):
            return state.run(names, {name: array for name, array in feeds.items() if "past" not in name})

    for got, wanted in zip(generate(WithState(), [4, 1, 1, 3, 1]), generate(session(model), [4, 1, 1, 3, 1])):
        assert_same(got, wanted, 1e-4)


def test_a_switch_chooses_the_gear_and_a_placeholder_keeps_what_was_carried(tmp_path):
    dims = {"b": 1, "m": 5, "is_later": [False, True]}
    masked = MaskedOutputs(tmp_path, parse(MERGED, 13), dims, carry={"next_memory": "memory"})
    assert len(list(masked.bundle.glob("*.onnx"))) == 2
    source = noise(1, 3)
    for dummy_length in (0, 1, 3):
        masked.assert_answers({"source": source, "memory": noise(1, dummy_length), "is_later": np.array([False])})
    later = {"source": source, "memory": -source, "is_later": np.array([True])}
    assert plain_driver.run(masked.bundle, later)["y"].item() == -source.min()
    for path in (masked.bundle, masked.file):
        state = graphgear.Session(path).new_state()
        results = [state.run(["y"], {"source": source, "is_later": [step > 0]})[0].item() for step in range(3)]
        assert results == [-source.max(), -source.min(), -source.min()]


def test_the_fallback_keeps_what_was_carried_past_a_placeholder(tmp_path):
    dims = {"b": 1, "m": 5, "is_later": [False, True]}
    compiled = graphgear.compile(parse(MERGED, 13), dims=dims, on_miss="dynamic", carry={"next_memory": "memory"})
    compiled.save(tmp_path / "out")
    state, source = graphgear.Session(tmp_path / "out").new_state(), noise(1, 3)
    results = [state.run(["y"], {"source": source, "is_later": [step > 0]})[0].item() for step in range(3)]
    assert results == [-source.max(), -source.min(), -source.min()]


def assert_steps_as_by_hand(state, model, carry, steps, first):
    """`first` is what the original is fed for the carried inputs at the first step."""
    original, carried = session(model), first
    for feeds in steps:
        wanted = original.run(None, feeds | carried)
        assert_same(state.run(None, feeds), wanted, 1e-6)
        carried = {carry[port.name]: value for port, value in zip(model.graph.output, wanted) if port.name in carry}


@pytest.mark.parametrize("on_miss", ["error", "mask"])
@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_a_value_that_a_step_empties_is_carried_empty(tmp_path, on_miss, name):
    """As a placeholder is, it is an empty constant in the branch that a switch chooses. But its input can take it."""
    model = parse("""
        g (float[n] x, float[p] queue, bool[1] flush) => (float[?] all, float[?] waiting) {
            all = Concat<axis = 0>(queue, x)
            waiting = If(flush) <then_branch = t () => (float[0] none) { none = Constant<value = float[0] {}>() },
                                 else_branch = e () => (float[?] kept) { kept = Identity(all) }>
        }""")
    carry, dims = {"waiting": "queue"}, {"n": 2, "p": [0, 2], "flush": [False, True]}
    graphgear.compile(model, dims=dims, on_miss=on_miss, carry=carry).save(tmp_path / name)
    steps = [{"x": noise(2, seed=step), "flush": np.array([step % 2 == 1])} for step in range(4)]
    assert_steps_as_by_hand(graphgear.Session(tmp_path / name).new_state(), model, carry, steps, {"queue": noise(0)})


def test_an_empty_result_that_no_gear_takes_is_refused_and_not_passed_over(tmp_path):
    """Its input shares a name with one that is fed, but it is computed, and so no placeholder."""
    text = "g (float[n] x, float[n] old) => (float[n] y, float[?] rest) { y = Add(x, old) rest = Slice(y, two, nine) }"
    graphgear.compile(parse(text, two=[2], nine=[9]), dims={"n": 2}, carry={"rest": "old"}).save(tmp_path / "out")
    state = graphgear.Session(tmp_path / "out").new_state()
    state.run(["y"], {"x": noise(2)})
    with pytest.raises(graphgear.NoGearError, match=re.escape("old=[0]")):
        state.run(["y"], {"x": noise(2)})


@pytest.mark.parametrize("on_miss", ["error", "mask"])
@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_a_state_starts_from_a_default_where_there_is_one(tmp_path, on_miss, name):
    text = """g (float[n] x, float[past] old, float[1] sum) => (float[1] y, float[total] new, float[1] next) {
        new = Concat<axis = 0>(old, x)
        y = ReduceSum(new)
        next = Add(sum, y)
    }"""
    model, carry = parse(text, old=np.float32([10, 20])), {"new": "old", "next": "sum"}
    gears = [{"x": [2], "old": [past]} for past in (2, 4, 6)]
    graphgear.compile(model, gears, on_miss=on_miss, carry=carry).save(tmp_path / name)
    state, steps = graphgear.Session(tmp_path / name).new_state(), [{"x": noise(2, seed=step)} for step in range(3)]
    for start in ({}, {}, {"old": np.float32([1, 2])}, {"sum": np.float32([5])}):
        state.reset(start)
        assert_steps_as_by_hand(state, model, carry, steps, {"sum": np.float32([0])} | start)


@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_a_pin_with_several_values_gives_a_gear_for_each(tmp_path, name):
    model = parse("g (int64[1] n) => (float[?] y) { y = ConstantOfShape<value = float[1] {1}>(n) }")
    graphgear.compile(model, pin={"n": [2, 5]}).save(tmp_path / name)
    compiled = graphgear.Session(tmp_path / name)
    assert [compiled.run(None, {"n": [n]})[0].shape for n in (5, 2)] == [(5,), (2,)]
    with pytest.raises(graphgear.NoGearError, match=r"(?s)with n=3.*n=2; n=5"):
        compiled.run(None, {"n": [3]})


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ({"sum": "next"}, 'no output is called "sum"'),
        ({"n*": "s*"}, '"sext", which is no input'),
        ({"n*": "sum"}, "number of stars"),
        ({"next": "sum", "y": "sum"}, "carried twice"),
    ],
)
def test_a_wrong_carry_is_refused(carry, message):
    with pytest.raises(graphgear.UsageError, match=message):
        graphgear.compile(parse(RUNNING_SUM), dims={"b": 1}, carry=carry)


def test_without_a_carry_there_is_no_state(tmp_path):
    graphgear.compile(parse(RUNNING_SUM), dims={"b": 1}).save(tmp_path / "out.gears")
    with pytest.raises(graphgear.UsageError, match="--carry"):
        graphgear.Session(tmp_path / "out.gears").new_state()


def test_messages_group_the_names_of_a_cache(tmp_path):
    dims = {"batch_size": 1, "sequence_length": 4, "past_sequence_length": 8, "total_sequence_length": 12}
    graphgear.compile(genai_decoder(), dims=dims, on_miss="mask").save(tmp_path / "out")
    compiled = graphgear.Session(tmp_path / "out")
    with pytest.raises(graphgear.NoGearError, match=re.escape("past_key_values.*=[1, 2, 0, 16]")) as refusal:
        next(generate(compiled, [5]))
    assert "past_key_values.0" not in str(refusal.value)
    with pytest.raises(graphgear.RunError, match=re.escape("are: input_ids, attention_mask, past_key_values.*.")):
        compiled.run(None, {})


@pytest.mark.parametrize("output", ["m.gears", "m.onnx"])
def test_a_state_that_the_model_broadcasts_starts_as_one_element_and_a_cache_beside_it_empty(tmp_path, output):
    model = parse(
        """g (float[b, 3, h, w] frame, float[rb, rc, rh, rw] memory, float[past] means)
        => (float[b, 3, h, w] next_memory, float[?] next_means) <int64[1] one = {1}> {
            shape = Shape(frame)
            whole = Expand(memory, shape)
            both = Concat<axis = 1>(frame, whole)
            next_memory = Conv<pads = [1, 1, 1, 1]>(both, weight)
            mean = ReduceMean(next_memory)
            flat = Reshape(mean, one)
            next_means = Concat<axis = 0>(means, flat)
        }""",
        weight=noise(3, 6, 3, 3) / 8,
    )
    dims = {"b": 2, "h": 6, "w": 8, "rb": 3, "rc": 3, "rh": 7, "rw": 9, "past": 4}
    carry = {"next_memory": "memory", "next_means": "means"}
    graphgear.compile(model, dims=dims, on_miss="mask", carry=carry).save(tmp_path / output)
    state, original = graphgear.Session(tmp_path / output).new_state(), session(model)
    for shape in [(2, 3, 6, 8), (1, 3, 4, 5), (1, 3, 1, 2)]:
        state.reset()
        wanted = [np.zeros((1, 1, 1, 1), np.float32), np.zeros(0, np.float32)]
        for step in range(3):
            frame = noise(*shape, seed=step)
            wanted = original.run(None, {"frame": frame, "memory": wanted[0], "means": wanted[1]})
            assert_same(state.run(None, {"frame": frame}), wanted, 1e-5)
