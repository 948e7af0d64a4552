"""The native library beside Session: routes, padding, splits, the fallback, control flow, and plans that lie."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, unoptimised
from support.nests import generate_nest
from support.speech import spread_model, spread_request
from support.stored_format_3 import BUNDLES, FIXTURES, originals_answers

import graphgear

STORED = Path(__file__).parents[1] / "trust"
SOFTMAX = "g (float[b, n] x) => (float[n, b] y) { s = Softmax(x) y = Transpose(s) }"


def compiled(folder, model, **options):
    graphgear.compile(model, **options).save(folder / "bundle")
    return folder / "bundle"


def plan_of(bundle):
    return json.loads((bundle / "plan.json").read_text())


def in_order(bundle, feeds):
    return [feeds.get(port["name"]) for port in plan_of(bundle)["inputs"]]


@pytest.fixture
def compare(graphgear_run):
    def assert_as_session(bundle, *requests):
        session = graphgear.Session(bundle, unoptimised())
        got = graphgear_run.answers(bundle, [in_order(bundle, feeds) for feeds in requests])
        assert_same(got, [session.run(None, feeds) for feeds in requests], 1e-6)

    return assert_as_session


@pytest.fixture
def refusal(graphgear_run):
    return lambda bundle, feeds: graphgear_run.refusal(bundle, graphgear_run.request(*in_order(bundle, feeds)))


def test_padding_is_cropped_and_a_large_batch_is_split(tmp_path, compare, refusal):
    model = parse("g (float[b, 2, n] x) => (float[b, 3, ?] y) { y = Conv<strides = [2]>(x, w) }", w=noise(3, 2, 3))
    bundle = compiled(tmp_path, model, dims={"b": [1, 2], "n": [8, 13]}, on_miss="pad")
    assert [axis["splits"] for axis in plan_of(bundle)["padding"]["axes"]] == [True, False]
    compare(bundle, *({"x": noise(b, 2, n)} for b, n in [(1, 3), (2, 8), (2, 10), (5, 12)]))
    assert "no gear takes x=[1, 2, 14]" in refusal(bundle, {"x": noise(1, 2, 14)})
    assert "x=[1, 2, 3..8]" in refusal(bundle, {"x": noise(1, 2, 2)})


@pytest.mark.filterwarnings("ignore:.*padded without a proof")
def test_padding_has_the_plans_value(tmp_path, compare):
    model = parse("g (float[n] x) => (float[1] y) { y = ReduceMax(x) }")
    bundle = compiled(tmp_path, model, dims={"n": 7}, on_miss="pad", pad_anyway=["n"], pad_values={"x": -np.inf})
    compare(bundle, {"x": np.float32([-3, -2])})


def test_a_batch_is_served_row_by_row(cli, tmp_path, compare, refusal):
    (tmp_path / "m.onnx").write_bytes(parse(SOFTMAX).SerializeToString())
    cli("compile", "m.onnx", "-o", "out", "--input-shape", "x:1,-1", "--dynamic-dims", "8", "--on-miss", "mask")
    assert plan_of(tmp_path / "out")["row_by_row"]
    compare(tmp_path / "out", {"x": noise(3, 5)}, {"x": noise(1, 8)})
    assert "no gear takes" in refusal(tmp_path / "out", {"x": noise(0, 8)})


def test_an_output_that_is_listed_twice_is_joined_twice(tmp_path, graphgear_run):
    model, x = parse(SOFTMAX.replace("y) {", "y, float[n, b] y) {")), noise(5, 3)
    bundle = compiled(tmp_path, model, dims={"b": 2, "n": 4}, on_miss="mask")
    assert_same(graphgear_run.answers(bundle, [[x]]), [run(model, {"x": x})], 1e-6)


def test_switches_choose_the_gear_and_a_default_stands_in(tmp_path, compare, refusal):
    text = """g (int64[1] n, float[64] terms) => (float[?] y) {
        ones = ConstantOfShape<value = float[1] {1}>(n) sum = ReduceSum(terms) y = Mul(ones, sum) }"""
    bundle = compiled(tmp_path, parse(text, terms=noise(64)), pin={"n": [2, 5]})
    compare(bundle, {"n": np.int64([5])}, {"n": np.int64([2]), "terms": noise(64, seed=1)})
    assert "with n=3" in refusal(bundle, {"n": np.int64([3])})


def test_the_fallback_serves_other_shapes_and_an_inner_size_past_its_gears(tmp_path, compare, refusal):
    options = {"dims": {"n": 4}, "inner_dims": [4, 8], "on_miss": "mask"}
    requests = [spread_request(1, 2), spread_request(3, 4), spread_request(5, 6), spread_request(1, 1, 1, 1, 1)]
    compare(compiled(tmp_path, spread_model(), fallback=True, **options), *requests)
    assert "needs 11 for the inner size" in refusal(compiled(tmp_path, spread_model(), **options), requests[2])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.dynamic("Loop", "SequenceMap")
def test_nests_of_loops_branches_and_sequences(tmp_path, compare, seed):
    bundle = compiled(tmp_path, generate_nest(random.Random(seed)), dims={"N": 3}, unroll_limit=0)
    compare(bundle, *({"x": noise(3, 2), "y": noise(3, 2, seed=1), "n": np.array(trips)} for trips in (0, 3)))


@pytest.mark.dynamic
def test_each_step_on_sequences_and_optionals(tmp_path, compare, refusal):
    text = """g (float[4, 3] x, int64[2] sizes, int64 at, bool has)
        => (float[?, 3] joined, float[4, ?] stacked, float[4] column, int64 length, bool full, float[4, 3] content) {
        parts = SplitToSequence(x, sizes) more = SequenceInsert(parts, x, at) fewer = SequenceErase(more)
        joined = ConcatFromSequence<axis = -2>(fewer)
        columns = SplitToSequence<axis = -1, keepdims = 0>(x) rest = SequenceErase(columns, at)
        stacked = ConcatFromSequence<axis = -1, new_axis = 1>(rest)
        column = SequenceAt(rest, at) length = SequenceLength(more)
        maybe = If(has)<then_branch = t () => (a) { a = Optional(x) },
                        else_branch = e () => (b) { b = Optional<type = float[4, 3]>() }>
        full = OptionalHasElement(maybe) content = OptionalGetElement(maybe) }"""
    bundle = compiled(tmp_path, parse(text))
    feeds = {"x": noise(4, 3), "sizes": np.int64([1, 3]), "at": np.array(1), "has": np.array(True)}
    compare(bundle, feeds, feeds | {"sizes": np.int64([4, 0]), "at": np.array(-2)})
    assert "outside a sequence" in refusal(bundle, feeds | {"at": np.array(-(2**63))})
    assert "do not add up to 4" in refusal(bundle, feeds | {"sizes": np.int64([5, -1])})
    assert "optional value is empty" in refusal(bundle, feeds | {"has": np.array(False)})


@pytest.mark.dynamic
def test_a_split_into_parts_of_one_size_needs_that_to_be_positive(tmp_path, compare, refusal):
    text = """g (float[5] x, int64 size) => (float[?] last) <int64 end = {-1}> {
        parts = SplitToSequence(x, size) last = SequenceAt(parts, end) }"""
    bundle = compiled(tmp_path, parse(text))
    compare(bundle, *({"x": noise(5), "size": np.array(size)} for size in (1, 3, 2**63 - 1)))
    for size in 0, -1:
        assert f"parts of {size}" in refusal(bundle, {"x": noise(5), "size": np.array(size)})


def test_strings_and_one_file_are_refused_when_they_are_opened(tmp_path, graphgear_run):
    text = "g (float[2] x) => (string[2] y) { y = Cast<to = 8>(x) }"
    request = graphgear_run.request(noise(2))
    assert "tensors of strings" in graphgear_run.refusal(compiled(tmp_path, parse(text)), request)
    assert "one-file output" in graphgear_run.refusal(STORED / "format-2" / "one-file.onnx", request)


@pytest.mark.parametrize(("name", "requests", "tolerance"), BUNDLES)
def test_what_was_stored_as_format_3_gives_the_originals_answers(graphgear_run, name, requests, tolerance):
    answers = graphgear_run.answers(FIXTURES / name, [in_order(FIXTURES / name, feeds) for feeds in requests])
    assert_same(answers, originals_answers(name, requests), tolerance)


@pytest.mark.parametrize("name", ["format-1/bundle", "format-2/bundle", "format-2/target/export"])
def test_an_old_bundle_runs_after_the_command_that_its_refusal_names(tmp_path, graphgear_run, name):
    assert "`graphgear export BUNDLE -o NEW`" in graphgear_run.refusal(STORED / name, graphgear_run.request())
    graphgear.export(STORED / name, tmp_path / "new")
    session, plan = graphgear.Session(STORED / name, unoptimised()), plan_of(tmp_path / "new")
    feeds = {port["name"]: np.ones(session.gears[0][port["name"]], port["dtype"]) for port in plan["inputs"]}
    assert_same(graphgear_run.answers(tmp_path / "new", [list(feeds.values())]), [session.run(None, feeds)], 1e-5)


def test_an_old_build_has_to_be_built_again(tmp_path, graphgear_run):
    build = STORED / "format-2" / "target" / "built"
    assert "run `graphgear build` again on its bundle" in graphgear_run.refusal(build, graphgear_run.request())
    with pytest.raises(graphgear.UsageError, match="is a build"):
        graphgear.export(build, tmp_path / "new")


def test_links_may_lead_only_to_where_the_plan_lies(tmp_path, compare, refusal):
    model = parse("g (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=noise(32, 32))
    bundle, feeds = compiled(tmp_path, model, dims={"n": [2, 4]}), {"x": noise(2, 32)}
    linked = shutil.copytree(bundle, tmp_path / "linked", copy_function=os.symlink)
    compare(linked, feeds)
    (linked / "plan.json").unlink()
    shutil.copy(bundle / "plan.json", linked)
    assert "links to a file outside the bundle" in refusal(linked, feeds)
    (bundle / "weights.bin").unlink()
    os.mkfifo(bundle / "weights.bin")
    assert "weights.bin cannot be read" in refusal(bundle, feeds)


SEGMENT, SHAPE = ("gears", 0, "code", "segments", 0), ("gears", 0, "masks", "outputs", "y")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (("blocks", 0, "file"), "../bundle/block-000.onnx", "outside the bundle"),
        (("blocks", 0, "inputs", 0), "other", "other"),
        (("blocks", 0, "outputs"), lambda plan: plan["blocks"][0]["outputs"] * 2, "2 values are to fill 1 slots"),
        (("blocks", 0, "host"), "yes", '"host" is missing, out of range or of the wrong kind'),
        (("outputs",), lambda plan: plan["outputs"] * 2, "gives 1 results, not 2"),
        (("gears", 0, "masks", "appends"), {"y": 0}, "appends to something that is not carried"),
        (("gears", 0, "masks"), None, "only a part of its plan has masks"),
        (("outputs", 0, "dtype"), "float64", "is float32, not float64"),
        ((*SEGMENT, "parameters", 0), 10**6, "position 1000000 in a list of"),
        ((*SEGMENT, "parameters", 0), -1, '"parameters" is missing, out of range'),
        ((*SEGMENT, "steps"), [], "read before a tensor is written"),
        ((*SHAPE, 0), ["*", "n", 2**62], "does not fit in 64 bits"),
        ((*SHAPE, 0), ["//", -(2**63), -1], "does not fit in 64 bits"),
        ((*SHAPE, 0), "m", '"m", which is not there'),
        (("gears", 0, "inputs", "x", "shape", 0), -2, "a gear is not static"),
        (("routing", "columns", 0, 0, 1), 5, '"places" is missing, out of range'),
        ((*SEGMENT[:3], "constants"), {"0": {"dtype": "int8", "shape": [2**40]}}, "damaged: the shape"),
        ((*SEGMENT[:3], "constants"), {"0": {"dtype": "int8", "offset": 2**40}}, '"offset" is missing, out of range'),
        (("weights_bytes",), 2**64, '"weights_bytes" is missing, out of range'),
    ],
)
def test_a_plan_that_lies_is_refused(tmp_path, graphgear_run, path, value, cause):
    bundle, x = compiled(tmp_path, parse(SOFTMAX), dims={"b": 2, "n": 8}, on_miss="mask"), noise(2, 5)
    assert_same(graphgear_run.answers(bundle, [[x]]), [run(parse(SOFTMAX), {"x": x})], 1e-6)
    owner = plan = plan_of(bundle)
    for key in path[:-1]:
        owner = owner[key]
    owner[path[-1]] = value(plan) if callable(value) else value
    (bundle / "plan.json").write_text(json.dumps(plan))
    assert cause in graphgear_run.refusal(bundle, graphgear_run.request(x))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tiling: tiling["stages"].pop(), "read before it is written"),
        (lambda tiling: tiling["stages"].reverse(), "read before it is written"),
        (lambda tiling: tiling["stages"].append(tiling["stages"][0]), "written twice"),
        (lambda tiling: tiling["stages"][-1]["overlaps"].update(n=[7, 7]), "overlap too much"),
        (lambda tiling: tiling["axes"][0].update(stride=3), "starts between two positions"),
        (lambda tiling: tiling.update(sizes=["m"]), '"m", which is not there'),
    ],
)
def test_tiles_that_do_not_fit_together_are_refused(tmp_path, compare, refusal, damage, cause):
    text = """g (float[1, 2, n] x) => (float[1, 2, ?] y) {
        a = Conv<pads = [1, 1], strides = [2]>(x, w) mean = GlobalAveragePool(a) y = Sub(a, mean) }"""
    bundle = compiled(tmp_path, parse(text, w=noise(2, 2, 3)), dims={"n": 16}, on_miss="mask", tile=True)
    compare(bundle, feeds := {"x": noise(1, 2, 41)})
    plan = plan_of(bundle)
    damage(plan["gears"][0]["tiling"])
    (bundle / "plan.json").write_text(json.dumps(plan))
    assert cause in refusal(bundle, feeds)
