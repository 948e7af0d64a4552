"""What the commands say of static work and inner sizes, and what they do with them."""

import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.detectors import tiny_detector
from support.models import assert_same, noise, parse, run, saved
from support.speech import spread_model, spread_request

import graphgear

FORMS = ["out.gears", "out.onnx"]
MASKS = ["--on-miss", "mask"]

SELECTING = """g (float[n, 4] x, bool[n] wanted) => (float[?, 4] y) {
    first = MatMul(x, w)
    some = Compress<axis = 0>(first, wanted)
    y = MatMul(some, w)
}"""
HALVING = """g (float[n, 4] x) => (float[?, n, 4] rows) <bool go = {1}, float one = {1}> {
    last, rows = Loop("", go, x) <body = b (int64 i, bool c, float[n, 4] v) => (bool on, float[n, 4] u, float[n, 4] r) {
        u = MatMul(v, w)
        r = Identity(u)
        size = ReduceL1<keepdims = 0>(u)
        on = Greater(size, one)
    }>
}"""


def model(text):
    return saved(parse(text, w=np.eye(4, dtype=np.float32) / 2), "m.onnx")


def static_facts(cli, *arguments):
    return json.loads(cli(*arguments, "--json").out)["static"]


@pytest.mark.parametrize("name", FORMS)
def test_the_share_is_counted_in_multiply_adds(cli, name):
    facts = static_facts(cli, "compile", model(SELECTING), "-o", name, "--dim", "n=3", *MASKS, "--require-static")
    assert (facts["share"], facts["multiply_adds"]["static"]) == (1, 2 * 3 * 4 * 4)
    assert facts["inner_sizes"] == [{"name": "some:0", "node": 'Compress "some"', "gears": [], "bound": 3}]
    assert static_facts(cli, "inspect", name) == facts
    assert "100% of the multiply-adds" in cli("inspect", name).out


@pytest.mark.dynamic("Compress")
def test_a_mixed_block_is_marked_and_none_of_its_work_counts(cli):
    facts = static_facts(cli, "compile", model(SELECTING), "-o", "out", "--dim", "n=3")
    assert (facts["share"], facts["multiply_adds"]) == (0, {"static": 0, "dynamic": 48, "uncounted_nodes": 1})
    plan = json.loads(Path("out/plan.json").read_text())
    assert (plan["format"], plan["blocks"][0]["static"], "host" in plan["blocks"][0]) == (3, False, False)
    assert "an unknown share" in cli("compile", "m.onnx", "-o", "out.onnx", "--dim", "n=3").out


def test_the_fallback_is_no_part_of_the_share(cli):
    path = model("g (float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }")
    flags = ["compile", path, "-o", "out", "--dim", "n=3", "--on-miss", "dynamic"]
    facts = static_facts(cli, *flags)
    assert (facts["share"], facts["dynamic_blocks"]) == (1, [])
    assert "fallback" in cli(*flags, "--require-static", code=2).err


@pytest.mark.dynamic("Compress")
@pytest.mark.parametrize("name", FORMS)
def test_without_masks_a_dynamic_node_is_refused_by_name(cli, name):
    error = cli("compile", model(SELECTING), "-o", name, "--dim", "n=3", "--require-static", code=2).err
    assert 'Compress "some"' in error
    assert "--on-miss mask" in error
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


@pytest.mark.dynamic("MatMul")
@pytest.mark.filterwarnings("ignore:.*is not static")
@pytest.mark.parametrize("name", FORMS)
def test_a_size_without_a_bound_is_refused_with_its_flag(tmp_path, name):
    compiled = graphgear.compile(spread_model(), dims={"n": 4}, on_miss="mask", require_static=True)
    with pytest.raises(graphgear.NotStaticError, match=r'(?s)--inner-dim frames:0=.*MatMul "spread"'):
        compiled.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.dynamic("Loop")
def test_a_bundle_is_judged_and_reported_by_its_blocks(cli):
    flags = [model(HALVING), "--dim", "n=3", "--require-static"]
    assert 'Loop "' in cli("compile", *flags, "-o", "out.onnx", code=2).err
    assert "dynamic  nothing" in cli("compile", *flags, "-o", "out", "--report").out
    assert "Still dynamic" not in cli("inspect", "out").out + Path("report.html").read_text()
    assert (
        '<td class="name">Loop</td><td class="count">1</td><td class="count">0</td>' in Path("report.html").read_text()
    )


def test_host_blocks_and_inner_sizes_are_listed(cli):
    sizes = ["--dim", "height=16", "--dim", "width=16", "--inner-dim", "likely_row=4,16"]
    printed = cli("compile", saved(tiny_detector(), "m.onnx"), "-o", "out", *sizes, *MASKS, "--report", "--verify").out
    page = Path("report.html").read_text()
    assert "likely_row:1: gears 4, 16" in printed
    assert "gears 4, 16" in page
    assert "Control flow between blocks" in page
    hosts = static_facts(cli, "inspect", "out")["host_blocks"]
    assert any("NonMaxSuppression" in block["operators"] for block in hosts)
    assert all(block["file"] in page for block in hosts)
    assert hosts[0]["file"] in printed


@pytest.mark.dynamic("Range", "MatMul")
@pytest.mark.parametrize(("sample", "gears"), [([], [64, 256]), (["--sample", "in.npz"], [16, 32, 64])])
def test_inspect_suggests_inner_gears_that_make_the_model_static(cli, sample, gears):
    np.savez("in.npz", **spread_request(7, 8, 9))
    facts = json.loads(cli("inspect", saved(spread_model(), "m.onnx"), *sample, "--json").out)
    (inner,) = facts["inner_sizes"]
    assert (inner["name"], inner["bound"], inner["suggested_gears"]) == ("frames:0", None, gears)
    assert inner["in_sample"] == (24 if sample else None)
    cli(*shlex.split(facts["command"])[1:], "--require-static")
    cli("run", "m.gears", "in.npz")


@pytest.mark.dynamic("NonZero")
def test_inspect_gives_the_bound_that_a_size_has_of_its_own(cli):
    printed = cli("inspect", model("g (float[3, 4] x) => (int64[2, ?] at) { at = NonZero(x) }")).out
    assert ["at:1", "12", "NonZero", '"at"'] in [line.split() for line in printed.splitlines()]
    assert printed.endswith("--on-miss mask\n")


def test_traffic_gives_the_inner_gears_apart_from_the_outer(cli):
    original = spread_model()
    for node in original.graph.node:  # The columns of dimensions lose their letter case, and these must not.
        node.input[:] = [name.replace("frames", "Frames") for name in node.input]
        node.output[:] = [name.replace("frames", "Frames") for name in node.output]
    cli("compile", saved(original, "m.onnx"), "-o", "first", "--dim", "n=4", *MASKS, "--inner-dim", "12")
    session = graphgear.Session("first")
    for lengths in [(1, 2)] * 9 + [(9, 2), (1, 1, 1, 0)]:
        session.run(None, spread_request(*lengths))
    for lengths in [(10, 10), (1,) * 5]:
        with pytest.raises(graphgear.NoGearError) as refusal:
            session.run(None, spread_request(*lengths))
        assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    session.write_traffic("t.csv")
    planned = json.loads(cli("plan", "t.csv", "--gears", "2", "--json").out)
    assert (planned["gears"], planned["inner_gears"]) == ([{"n": 2}, {"n": 5}], {"Frames:0": [3, 20]})
    command = cli("plan", "t.csv", "--gears", "2", "--model", "m.onnx").out.splitlines()[-1]
    by_traffic = ["compile", "m.onnx", "-o", "out", "--traffic", "t.csv", "--gears", "2", *MASKS, "--report"]
    for arguments, gears in [
        (shlex.split(command)[1:], [3, 20]),
        ([*by_traffic, "--inner-dim", "Frames=7"], [7]),
        (by_traffic, [3, 20]),
    ]:
        assert static_facts(cli, *arguments)["inner_sizes"][0]["gears"] == gears
    assert "Requests by Frames:0" in Path("report.html").read_text()


def test_traffic_may_hold_nothing_but_an_inner_size(cli):
    Path("t.csv").write_text("inner y:0,count\n0,50\n4,9\n9,1\n")
    assert cli("plan", "t.csv", "--gears", "2").out.endswith("--on-miss mask --inner-dim y:0=4,9\n")


TWO_PARTS = """g (float[batch, 2, n] x, float gain, float shift) => (float[batch, 2, ?] y) {
    loud = Mul(x, gain)
    short = Conv<strides = [2]>(loud, w)
    [halves] left, right = Split<axis = 1, num_outputs = 2>(short)
    swapped = Concat<axis = 1>(right, left)
    moved = Add(swapped, shift)
    y = Softmax(moved)
}"""


@pytest.mark.parametrize("name", FORMS)
def test_a_tail_takes_its_inputs_by_their_inferred_types(cli, name):
    original = parse(TWO_PARTS, w=noise(2, 2, 3))
    flags = ["--in-nodes", "left;halves:1", "--dim", "batch=2", "--dim", "left:2=4,8", *MASKS, "--verify"]
    cli("compile", saved(original, "m.onnx"), "-o", name, *flags)
    session = graphgear.Session(name)
    shape = ["batch", 1, "left:2"]
    assert [(port.name, port.shape) for port in session.get_inputs()] == [
        ("left", shape),
        ("right", shape),
        ("shift", []),
    ]
    feeds = {"x": noise(2, 2, 11), "gain": noise(), "shift": noise(seed=1)}
    graphgear.compile(original, dims={"batch": 2, "n": 11}, outputs=["left", "right"]).save("head")
    left, right = graphgear.Session("head").run(None, feeds)
    assert_same(session.run(None, {"left": left, "right": right, "shift": feeds["shift"]}), run(original, feeds), 1e-5)


def test_a_cut_may_leave_an_input_in_use_and_be_pinned_and_cut_again(cli):
    saved(parse(TWO_PARTS, w=noise(2, 2, 3)), "m.onnx")
    flags = ["--in-nodes", "left", "--out-nodes", "swapped", "--pin", "gain=2", "--input-shape", "left:1,1,2;x:1,2,5"]
    cli("compile", "m.onnx", "-o", "out.onnx", *flags, "--verify")
    assert graphgear.Session("out.onnx").gears == [{"left": (1, 1, 2), "x": (1, 2, 5)}]


@pytest.mark.parametrize(
    ("names", "cause"), [("lefd", "Did you mean left"), ("loud;moved", 'no output depends on "loud"')]
)
def test_a_bad_cut_is_refused(cli, names, cause):
    saved(parse(TWO_PARTS, w=noise(2, 2, 3)), "m.onnx")
    assert cause in cli("compile", "m.onnx", "-o", "out", "--in-nodes", names, code=2).err


@pytest.mark.parametrize("name", FORMS)
def test_verify_passes_over_requests_past_the_inner_gears_and_says_if_none_is_left(cli, name):
    flags = ["compile", saved(spread_model(), "m.onnx"), "-o", name, "--dim", "n=4", *MASKS, "--inner-dim", "3,6"]
    assert "Verified 1 gear at" in cli(*flags, "--verify").out
    text = """g (float[n] x) => (float[?] y) <float[1] least = {50}> {
        size = ReduceL1(x) more = Add(size, least) count = Cast<to = 7>(more) y = Expand(size, count) }"""
    printed = cli("compile", model(text), *flags[2:], "--verify", code=1).out
    assert "NOT VERIFIED: an output was not compared in 1 of 1 gear" in printed
    assert "Verified" not in printed


@pytest.mark.parametrize(
    ("other", "cause"), [("y = Concat<axis = 0>(r, r)", "the shapes"), ("s = Abs(r) t = Neg(s) y = Log(t)", "NaNs")]
)
def test_verify_compares_the_shapes_and_finiteness_of_random_outputs(cli, other, cause):
    text = "g (float[n] x) => (float[?] y) {{ r = RandomNormalLike(x) {} }}"
    cli("compile", model(text.format(other)), "-o", "out", "--dim", "n=4", *MASKS, "--verify")
    assert cause in cli("verify", model(text.format("y = Neg(r)")), "out", code=1).out


def test_verify_allows_a_size_that_is_random(cli):
    text = "g (float[n] x) => (float[?] y) { r = RandomNormalLike(x) hit = Less(r, x) y = Compress(x, hit) }"
    assert "Verified" in cli("compile", model(text), "-o", "out", "--dim", "n=9", *MASKS, "--verify").out


def test_attention_counts_as_heavy_work(cli):
    text = """g (float[1, n, 8] x) => (float[1, n, 8] y) {
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x)
    }"""
    path = saved(parse(text, domains={"com.microsoft": 1}), "m.onnx")
    assert static_facts(cli, "compile", path, "-o", "out", "--dim", "n=5")["multiply_adds"]["static"] == 2 * 5 * 5 * 8
