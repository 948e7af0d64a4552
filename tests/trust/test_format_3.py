"""What was written as format 3 keeps running, and its plan tells a driver the types, the steps and the routes."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import plain_driver
from support.models import assert_same, noise, parse, run
from support.nests import generate_nest
from support.stored_format_3 import BUNDLES, FIXTURES, SINGLE_FILES, originals_answers

import graphgear

TWO_INNER_SIZES = Path(__file__).parent / "format-2/two-inner/model.onnxtxt"
SOFTMAX = "g (float[2, n] x, float[2, n] bias) => (float[2, n] y) { sum = Add(x, bias) y = Softmax(sum) }"


def plan_of(bundle):
    return json.loads((bundle / "plan.json").read_text())


@pytest.fixture(scope="module")
def sectioned(tmp_path_factory):
    bundle = tmp_path_factory.mktemp("sectioned") / "out"
    graphgear.compile(TWO_INNER_SIZES, on_miss="mask", inner_dims={"down:0": [2, 4], "across:0": [1, 3, 5]}).save(
        bundle
    )
    return bundle


@pytest.mark.parametrize(("name", "requests", "tolerance"), BUNDLES + SINGLE_FILES)
def test_it_still_gives_the_originals_answers(name, requests, tolerance):
    session = graphgear.Session(FIXTURES / name)
    assert_same([session.run(None, feeds) for feeds in requests], originals_answers(name, requests), tolerance)


def test_the_ports_of_each_block_have_the_types_that_its_file_declares(sectioned):
    plan = plan_of(sectioned)
    for block in plan["blocks"]:
        graph = onnx.load(sectioned / block["file"]).graph
        for port, number in zip(
            [*graph.input, *graph.output], block["input_types"] + block["output_types"], strict=True
        ):
            declared = port.type.tensor_type
            shape = [size.dim_value if size.HasField("dim_value") else None for size in declared.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name
            assert plan["types"][number] == {"dtype": dtype, "shape": shape}


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 4), (3, 1), (3, 2), (4, 5)])
def test_a_call_finds_its_section_by_two_inner_sizes(sectioned, height, width):
    feeds = {"height": np.array(height, np.float32), "width": np.array(width, np.float32)}
    wanted = [np.outer(np.arange(height), np.arange(width)).astype(np.float32)]
    assert_same(list(plain_driver.run(sectioned, feeds).values()), wanted)
    assert_same(graphgear.Session(sectioned).run(None, feeds), wanted)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.dynamic("Loop", "SequenceMap")
def test_every_slot_of_a_nest_of_loops_has_a_type(tmp_path, seed):
    """That the types are true is checked by the plain driver, whenever it runs."""
    graphgear.compile(generate_nest(random.Random(seed)), dims={"N": 3}, unroll_limit=0).save(tmp_path / "out")
    assert [each for each in plan_of(tmp_path / "out")["types"] if "dtype" not in each] == []


def test_drivers_try_the_routes_in_the_stored_order(tmp_path):
    bundle, model = tmp_path / "out", parse(SOFTMAX)
    graphgear.compile(model, dims={"n": [8, 4]}, on_miss="mask").save(bundle)
    plan, feeds = plan_of(bundle), {"x": noise(2, 3), "bias": noise(2, 3, seed=1)}
    assert plan["routing"]["columns"] == [[["x", 0], ["bias", 0]], [["x", 1], ["bias", 1]]]
    assert [(route["gear"], route["most"]) for route in plan["routing"]["routes"]] == [(1, [2, 4]), (0, [2, 8])]
    assert graphgear.Session(bundle).gear_for(feeds) == 1

    plan["routing"]["routes"].reverse()
    (bundle / "plan.json").write_text(json.dumps(plan))
    assert graphgear.Session(bundle).gear_for(feeds) == 0
    assert plain_driver.first_gear(plan, feeds) is plan["gears"][0]
    assert_same(graphgear.Session(bundle).run(None, feeds), run(model, feeds), 1e-6)


def step(plan, op):
    codes = [plan["gears"][0]["code"], *plan["sections"]]
    return [step for code in codes for step in code["segments"][0]["steps"] if step["op"] == op][-1]


def route(plan):
    return plan["routing"]["routes"][0]


DAMAGE = {
    "no such step": (lambda plan: step(plan, "Choose").update(op="Guess"), "'Guess'"),
    "a step without its field": (lambda plan: step(plan, "Choose").pop("gears"), "`gears`"),
    "a step with an input too many": (lambda plan: step(plan, "Choose")["inputs"].append(0), "length <= 1"),
    "an absent input of a block": (lambda plan: step(plan, "Run")["inputs"].append(None), "got `null`"),
    "no such block": (lambda plan: step(plan, "Run").update(block=99), "does not match its block"),
    "a section too few": (lambda plan: step(plan, "Call")["sections"].pop(), "one section for each"),
    "no such section": (lambda plan: step(plan, "Call").update(sections=[99] * 6), "not there"),
    "no such selector": (lambda plan: step(plan, "Call")["selectors"][0].update(slot=99), "out of range"),
    "a slot too few": (lambda plan: plan["sections"][0]["slots"].pop(), "out of range"),
    "no such type of a slot": (lambda plan: plan["sections"][0]["slots"].append(99), "not listed"),
    "a type too few": (lambda plan: plan["types"].pop(), "not listed"),
    "a port without a type": (lambda plan: plan["blocks"][0]["input_types"].pop(), "do not match its ports"),
    "no route": (lambda plan: plan["routing"]["routes"].clear(), "one route for each gear"),
    "a route to no gear": (lambda plan: route(plan).update(gear=1), "one route for each gear"),
    "a column of no input": (lambda plan: plan["routing"]["columns"].append([["gone", 0]]), "columns"),
    "a range too many": (lambda plan: route(plan)["most"].append(1), "one range for each column"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_plan_is_refused_before_anything_runs(tmp_path, sectioned, damage, cause):
    assert cause in refusal(shutil.copytree(sectioned, tmp_path / "out"), damage)


@pytest.mark.parametrize(("change", "cause"), [({"most": [2, 9]}, "match its gear"), ({"least": [2, -1]}, "negative")])
def test_a_route_takes_only_what_fits_in_its_gear(tmp_path, change, cause):
    graphgear.compile(parse(SOFTMAX), dims={"n": 8}, on_miss="mask").save(tmp_path / "out")
    assert cause in refusal(tmp_path / "out", lambda plan: route(plan).update(change))


def refusal(bundle, damage):
    plan = plan_of(bundle)
    damage(plan)
    (bundle / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(graphgear.BundleError, match="is damaged") as caught:
        graphgear.Session(bundle)
    return str(caught.value)
