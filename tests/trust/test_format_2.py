"""What was written as format 2 keeps running, and is refused if it is damaged.

The files are never written again. The .onnxtxt files say what they compute.
"""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import plain_driver
from support.models import assert_same, noise, session

import graphgear

FIXTURES = Path(__file__).parent / "format-2"
READERS = ["bundle", "one-file.onnx"]


def request(batch, past, n):
    return {"old": noise(batch, past), "new": noise(batch, n, seed=1), "weights": noise(past + n, seed=2)}


def answer(old, new, weights):
    weighted = np.concatenate([old, new], 1)[:, ::2] * weights.reshape(-1, 2).sum(1)
    return weighted - weighted.mean(1, keepdims=True) if len(weights) > 4 else -weighted


@cache
def reader(name, folder=FIXTURES):
    opened = session(folder / "one-file.onnx") if name == "onnxruntime" else graphgear.Session(folder / name)
    return lambda feeds: opened.run(None, feeds)


@pytest.mark.parametrize("name", [*READERS, "onnxruntime"])
@pytest.mark.parametrize("sizes", [(1, 0, 2), (2, 1, 3), (2, 2, 4), (1, 3, 1), (2, 5, 3), (2, 6, 4)], ids=str)
def test_it_still_runs(name, sizes):
    assert_same(reader(name)(request(*sizes)), [answer(**request(*sizes))], 1e-5)


@pytest.mark.parametrize("name", READERS)
def test_a_large_batch_is_still_split(name):
    assert_same(reader(name)(request(5, 3, 3)), [answer(**request(5, 3, 3))], 1e-5)


@pytest.mark.parametrize("name", [*READERS, "onnxruntime"])
@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        (request(1, 2, 3), "Reshape|Mul"),
        (request(1, 7, 1), "no gear takes"),
        (request(1, 2, 2) | {"weights": noise(2)}, "no gear takes|formula"),
        (request(1, 2, 2) | {"old": noise(2, 2)}, "no gear takes|differ"),
    ],
    ids=["a requirement", "too long", "a derived size", "unequal batches"],
)
def test_it_still_refuses(name, feeds, cause):
    with pytest.raises(Exception, match=cause):
        reader(name)(feeds)


@pytest.mark.parametrize("name", [*READERS, "onnxruntime"])
def test_inner_sizes_still_choose_their_gears(name):
    run = reader(name, FIXTURES / "inner")
    for values, count in [([2], 1), ([3, 1, 3], 3), ([1, 2], 4), ([4, 1, 2, 3], 8)]:
        x = np.float32(values)
        wanted = [np.arange(count, dtype=np.float32) * x.sum() - (count - 1), np.unique(x)]
        assert_same(run({"x": x, "count": np.array([count])}), wanted, 1e-6)
    with pytest.raises(Exception, match="largest gear"):
        run({"x": x, "count": np.array([9])})


def test_a_stored_placeholder_still_keeps_what_was_carried():
    state, source = graphgear.Session(FIXTURES / "states/merged").new_state(), np.float32([[1, 2, 3]])
    results = [state.run(["y"], {"source": source, "is_later": [step > 0]})[0].item() for step in range(3)]
    assert results == [-3, -1, -1]


def test_a_stored_plan_that_calls_a_real_output_a_placeholder_is_not_believed():
    state = graphgear.Session(FIXTURES / "states/pairs").new_state()
    assert [state.run(["paired"], {"x": [step]})[0].tolist() for step in range(4)] == [[], [0, 1], [], [2, 3]]


@pytest.mark.parametrize(("n", "in_fours"), [(3, False), (2, True), (5, False)])
def test_sequence_steps_and_the_fallback_still_run(n, in_fours):
    x = noise(2, n)
    feeds = {"x": x, "at": np.array(1), "in_fours": np.array(in_fours)}
    wanted = [np.delete(x, 1, 1), x[:, 1], np.array(n - 1), x.reshape(-1, 4) if in_fours else -x]
    assert_same(reader("bundle", FIXTURES / "steps")(feeds), wanted)


def test_a_branch_that_cannot_run_still_says_why():
    with pytest.raises(graphgear.RunError, match="cannot run at this gear: cannot reshape"):
        reader("bundle", FIXTURES / "steps")({"x": noise(2, 3), "at": np.array(0), "in_fours": np.array(True)})


@pytest.mark.parametrize("height", [1, 4])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_two_inner_sizes_still_choose_their_section(height, width):
    feeds = {"height": np.float32(height), "width": np.float32(width)}
    wanted = np.outer(np.arange(height), np.arange(width)).astype(np.float32)
    assert_same(reader("bundle", FIXTURES / "two-inner")(feeds), [wanted])


@pytest.mark.parametrize("name", ["export", pytest.param("built", marks=pytest.mark.qnn)])
def test_an_export_and_a_build_still_run(name):
    x = noise(3, 4)
    product = x[:, :2] + x[:, 2:] * np.float32([0.5, -0.5])
    assert_same(reader(name, FIXTURES / "target")({"x": x}), [product - product.max(0)], 1e-2)


@pytest.mark.parametrize("folder", [FIXTURES, FIXTURES / "inner"], ids=["masks", "inner sizes"])
def test_export_writes_it_in_the_newest_format(tmp_path, folder):
    graphgear.export(folder / "bundle", tmp_path / "out")
    feeds = request(5, 3, 3) if folder == FIXTURES else {"x": np.float32([3, 1, 3]), "count": np.array([5])}
    assert_same(list(plain_driver.run(tmp_path / "out", feeds).values()), reader("bundle", folder)(feeds), 1e-5)


def test_inspect_names_the_format_that_is_stored(cli):
    assert "Format 2." in cli("inspect", FIXTURES / "bundle").out


def masks(plan):
    return plan["gears"][0]["masks"]


def splitting(plan):
    return plan["masking"]["dimensions"][0]["splitting"]


DAMAGE = {
    "a gear without masks": (lambda plan: plan["gears"][0].pop("masks"), "only some of its gears are masked"),
    "masks without masking": (lambda plan: plan.pop("masking"), "only some of its gears are masked"),
    "no such axis": (lambda plan: plan["masking"]["dimensions"][0].update(places=[["old", 2]]), "no input has"),
    "no such input": (lambda plan: plan["masking"]["derived"][0].update(places=[["gone", 0]]), "no input has"),
    "no place": (lambda plan: plan["masking"]["dimensions"][0].update(places=[]), "cannot be read"),
    "least of another rank": (lambda plan: masks(plan)["least"].update(old=[0]), "do not match"),
    "negative least": (lambda plan: masks(plan)["least"].update(old=[-1, 0]), "cannot be read"),
    "no such dimension": (lambda plan: masks(plan)["outputs"].update(y=["batch", "gone"]), "'gone'"),
    "no such operation": (lambda plan: plan["masking"]["derived"][0].update(size=["**", "n", 2]), "'**'"),
    "a short formula": (lambda plan: plan["masking"]["derived"][0].update(size=["+", "n"]), "cannot be read"),
    "a fraction": (lambda plan: plan["masking"]["derived"][0].update(size=["+", "n", 0.5]), "cannot be read"),
    "no such relation": (lambda plan: masks(plan)["requirements"][0].update(any_of=[["n", "<", 1]]), "cannot be read"),
    "a crop of no output": (lambda plan: masks(plan)["outputs"].update(gone=["n"]), "outputs"),
    "a crop of another rank": (lambda plan: masks(plan)["outputs"].update(y=["batch"]), "outputs"),
    "an output that is not joined": (lambda plan: splitting(plan).update(output_axes={}), "outputs"),
    "joined on no axis": (lambda plan: splitting(plan).update(output_axes={"y": 2}), "outputs"),
    "a gear of other inputs": (lambda plan: plan["gears"][1]["inputs"].pop("old"), "do not match"),
    "endless slots": (lambda plan: plan["gears"][0]["code"].update(slots=10**12), "more slots"),
    "no sizes input": (lambda plan: plan["gears"][0]["code"]["segments"][0]["parameters"].pop(), "does not take"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_plan_is_refused_before_anything_runs(cli, damage, cause):
    shutil.copytree(FIXTURES / "bundle", "out")
    plan = json.loads(Path("out/plan.json").read_text())
    damage(plan)
    Path("out/plan.json").write_text(json.dumps(plan))
    with pytest.raises(graphgear.BundleError, match="is damaged"):
        graphgear.Session("out")
    assert cause in cli("inspect", "out", code=2).err
