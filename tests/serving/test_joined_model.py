"""A bundle of matrix products holds one more model, in which its blocks share their packed weights."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support.models import assert_same, noise, operators, parse, run

import graphgear

PRODUCT = """g (float[rows,512] x) => (float[rows,512] y, float[?] flat) {
    p = MatMul(x, w)
    y = Add(p, half)
    flat = Reshape(x, all)
}"""
WEIGHTS = {"w": noise(512, 512), "half": np.float32(0.5), "all": [-1]}
MODEL = parse(PRODUCT, **WEIGHTS)


@pytest.fixture
def bundle(tmp_path):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}).save(tmp_path / "out")
    return tmp_path / "out"


def assert_serves(session, model=MODEL, rows=(2, 4)):
    for count in rows:
        feeds = {"x": noise(count, 512)}
        assert_same(session.run(None, feeds), run(model, feeds), 1e-4)


def change_plan(bundle, change):
    plan = json.loads((bundle / "plan.json").read_text())
    change(plan)
    (bundle / "plan.json").write_text(json.dumps(plan))


def test_it_is_no_block_and_holds_no_second_copy_of_the_weights(bundle):
    assert sorted(file.name for file in bundle.glob("*.onnx")) == ["block-000.onnx", "block-001.onnx"]
    assert (bundle / "joined.pb").stat().st_size < 2000
    assert (bundle / "weights.bin").stat().st_size == WEIGHTS["w"].nbytes
    assert_serves(graphgear.Session(bundle))


def test_the_fallback_shares_the_session(tmp_path):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}, on_miss="dynamic").save(tmp_path / "out")
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "seen.onnx")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert_serves(graphgear.Session(tmp_path / "out", options), rows=(2, 3, 4))
    assert operators(tmp_path / "seen.onnx")["If"] == 3


def test_a_bundle_from_before_joined_models_runs_block_by_block(bundle):
    (bundle / "joined.pb").unlink()
    change_plan(bundle, lambda plan: plan.update(blocks_nest=bool(plan.pop("joined"))))
    assert_serves(graphgear.Session(bundle))


def test_it_is_replaced_with_its_bundle(bundle):
    graphgear.compile(MODEL, dims={"rows": 2}).save(bundle)
    assert not (bundle / "joined.pb").exists()


def test_one_that_does_not_load_is_reported_and_the_blocks_serve(bundle):
    model = onnx.ModelProto.FromString((bundle / "joined.pb").read_bytes())
    model.graph.node[0].op_type = "NoSuchOperator"
    (bundle / "joined.pb").write_bytes(model.SerializeToString())
    with pytest.warns(graphgear.GraphgearWarning, match="takes more memory.*NoSuchOperator"):
        assert_serves(graphgear.Session(bundle))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"file": "gone.pb"}, "gone.pb is missing"),
        ({"file": "../joined.pb"}, "outside the bundle"),
        ({"switches": []}, "does not match the blocks"),
        ({"outputs": [[], []]}, "does not match the blocks"),
    ],
)
def test_a_damaged_entry_is_refused(bundle, damage, message):
    change_plan(bundle, lambda plan: plan["joined"].update(damage))
    with pytest.raises(graphgear.BundleError, match=message):
        graphgear.Session(bundle)


@pytest.mark.parametrize(
    "model",
    [
        parse(PRODUCT, 10, **WEIGHTS),
        parse(
            "g (float[rows,512] x) => (float[rows,2048] y) { w = DequantizeLinear(q, scale) y = MatMul(x, w) }",
            q=np.eye(512, 2048, dtype=np.int8),
            scale=np.float32(0.5),
        ),
    ],
    ids=["an old If", "a dequantised weight"],
)
def test_blocks_that_cannot_stand_in_a_branch_are_not_joined(tmp_path, model):
    graphgear.compile(model, dims={"rows": [2, 4]}).save(tmp_path / "out")
    assert not (tmp_path / "out" / "joined.pb").exists()
    feeds = {"x": noise(2, 512)}
    wanted = ort.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(graphgear.Session(tmp_path / "out").run(None, feeds), wanted, 1e-4)
