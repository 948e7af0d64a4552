"""A bundle holds one more model, in which its heavy blocks share threads, memory and packed weights."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support.models import assert_same, forget_checksums, noise, operators, parse, run

import graphgear

PRODUCT = """g (float[rows,512] x) => (float[rows,512] y, float[?] flat) {
    p = MatMul(x, w)
    y = Add(p, half)
    flat = Reshape(x, all)
}"""
BRANCHING = """g (float[rows,512] x) => (float[rows,512] y, int64[2,?] hits) {
    p = MatMul(x, w)
    total = ReduceSum<keepdims = 0>(p)
    is_large = Greater(total, half)
    y = If(is_large) <then_branch = twice () => (float[rows,512] a) { a = MatMul(p, w) },
                      else_branch = once () => (float[rows,512] b) { b = Neg(p) }>
    is_hit = Greater(p, half)
    hits = NonZero(is_hit)
}"""
WEIGHTS = {"w": noise(512, 512) / 20, "half": np.float32(0.5), "all": [-1]}
MODEL = parse(PRODUCT, **WEIGHTS)


@pytest.fixture
def bundle(tmp_path):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}).save(tmp_path / "out")
    return tmp_path / "out"


def assert_serves(session, model=MODEL, rows=(2, 4)):
    for count in rows:
        for sign in (1, -1):
            feeds = {"x": sign * noise(count, 512)}
            assert_same(session.run(None, feeds), run(model, feeds), 1e-4)


def plan_of(bundle):
    return json.loads((bundle / "plan.json").read_text())


def change_plan(bundle, change):
    plan = plan_of(bundle)
    change(plan)
    (bundle / "plan.json").write_text(json.dumps(plan))


def recording(path, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.graph_optimization_level = str(path), level
    return options


def test_it_is_no_block_and_holds_no_second_copy_of_the_weights(bundle):
    assert sorted(file.name for file in bundle.glob("*.onnx")) == ["block-000.onnx", "block-001.onnx"]
    assert (bundle / "joined-0.pb").stat().st_size < 3000
    assert (bundle / "weights.bin").stat().st_size == WEIGHTS["w"].nbytes
    assert_serves(graphgear.Session(bundle))


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 18])
@pytest.mark.parametrize("on_miss", ["error", "mask", "dynamic"])
def test_any_number_of_gears_and_the_fallback_share_one_session(tmp_path, on_miss, opset):
    model, rows = parse(PRODUCT, opset, **WEIGHTS), range(2, 80, 2)
    graphgear.compile(model, dims={"rows": rows}, on_miss=on_miss).save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out", recording(tmp_path / "seen.onnx"))
    assert_serves(session, model, rows if on_miss == "error" else range(1, 79))
    assert operators(tmp_path / "seen.onnx")["MatMul"] == len(plan_of(tmp_path / "out")["blocks"]) >= len(rows)


@pytest.mark.dynamic("NonZero")
@pytest.mark.parametrize("on_miss", ["error", "mask"])
def test_the_heavy_blocks_of_branches_are_joined_and_the_light_ones_are_not(tmp_path, on_miss):
    model = parse(BRANCHING, **WEIGHTS)
    graphgear.compile(model, dims={"rows": [2, 4, 6]}, on_miss=on_miss).save(tmp_path / "out")
    plan = plan_of(tmp_path / "out")
    (joined,) = plan["joined"]
    with_products = {index for index, block in enumerate(plan["blocks"]) if "MatMul" in block["operators"]}
    light = {index for index, block in enumerate(plan["blocks"]) if block.get("light")}
    assert with_products <= {branch["block"] for branch in joined["branches"]} == {*range(len(plan["blocks"]))} - light
    assert light
    assert_serves(graphgear.Session(tmp_path / "out"), model, (2, 4, 6))


def test_a_branch_gets_the_rewrites_that_its_block_would(tmp_path):
    text = """g (float[rows,512] x) => (float[rows,2048] y) { w = DequantizeLinear(q, scale) y = MatMul(x, w) }"""
    model = parse(text, q=np.eye(512, 2048, dtype=np.int8), scale=np.float32(0.5))
    graphgear.compile(model, dims={"rows": [2, 4]}).save(tmp_path / "out")
    extended, feeds = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, {"x": noise(2, 512)}
    alone = ort.InferenceSession(tmp_path / "out/block-000.onnx", recording(tmp_path / "alone.onnx", extended))
    joined = graphgear.Session(tmp_path / "out", recording(tmp_path / "joined.onnx", extended))
    assert_same(joined.run(None, feeds), alone.run(None, feeds))
    for name, count in operators(tmp_path / "alone.onnx").items():
        assert operators(tmp_path / "joined.onnx")[name] == 2 * count


def test_a_bundle_without_one_runs_block_by_block(bundle):
    (bundle / "joined-0.pb").unlink()
    forget_checksums(bundle)
    change_plan(bundle, lambda plan: plan.update(blocks_nest=bool(plan.pop("joined"))))
    assert_serves(graphgear.Session(bundle))


def test_it_is_replaced_with_its_bundle(bundle):
    graphgear.compile(MODEL, dims={"rows": 2}).save(bundle)
    assert not (bundle / "joined-0.pb").exists()


def test_one_that_does_not_load_is_reported_and_the_blocks_serve(bundle):
    model = onnx.ModelProto.FromString((bundle / "joined-0.pb").read_bytes())
    model.graph.node[0].op_type = "NoSuchOperator"
    (bundle / "joined-0.pb").write_bytes(model.SerializeToString())
    forget_checksums(bundle)
    with pytest.warns(graphgear.GraphgearWarning, match="takes more memory.*NoSuchOperator"):
        assert_serves(graphgear.Session(bundle))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda joined: joined.update(file="gone.pb"), "gone.pb is missing"),
        (lambda joined: joined.update(file="../joined-0.pb"), "outside the bundle"),
        (lambda joined: joined["branches"][0].update(block=2), "does not match the blocks"),
        (lambda joined: joined["branches"][0].update(outputs=[]), "does not match the blocks"),
    ],
)
def test_a_damaged_entry_is_refused(bundle, damage, message):
    change_plan(bundle, lambda plan: damage(plan["joined"][0]))
    with pytest.raises(graphgear.BundleError, match=message):
        graphgear.Session(bundle)
