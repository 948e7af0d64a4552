"""The two outputs: their interface, their shared weights and their choice of gear."""

import json

import numpy as np
import onnx
import pytest
from support.models import Outputs, all_nodes, assert_same, noise, operators, parse, run, saved, session

import graphgear
from benchmarks.corpus import MODELS

LAYER = "g (float[N,256] x) => (float[N,256] y) { h = MatMul(x, w) k = Add(h, odd) y = MatMul(k, twin) }"


def layer():
    return parse(LAYER, w=noise(256, 256), odd=np.float32(np.nan), twin=noise(256, 256))


def size_of(path):
    return sum(file.stat().st_size for file in ([path] if path.is_file() else path.iterdir()))


def test_gears_share_one_copy_of_equal_weights(tmp_path):
    outputs = Outputs(tmp_path, layer(), *({"x": noise(rows, 256)} for rows in range(1, 9)))
    assert outputs.blocks == 8
    assert max(size_of(outputs.file), size_of(outputs.bundle)) < 1.1 * 256 * 256 * 4


def test_one_gear_is_a_plain_static_model(tmp_path):
    assert operators(Outputs(tmp_path, layer(), {"x": noise(2, 256)}).file) == {"MatMul": 2, "Add": 1}


def test_gears_stand_side_by_side_in_one_file(tmp_path):
    file = Outputs(tmp_path, layer(), *({"x": noise(rows, 256)} for rows in (1, 2, 3))).file
    assert [node.op_type for node in onnx.load(file).graph.node].count("If") == operators(file)["If"] == 3


def test_an_unlisted_shape_is_an_error_that_gives_the_gears(tmp_path):
    in_file, in_bundle = Outputs(tmp_path, layer(), {"x": noise(1, 256)}, {"x": noise(4, 256)}).sessions
    with pytest.raises(graphgear.NoGearError, match=r"(?s)x=\[2, 256\].*x=\[1, 256\]; x=\[4, 256\]"):
        in_bundle.run(None, {"x": noise(2, 256)})
    with pytest.raises(Exception, match=r"no gear takes these input shapes. The gears are x=\[1, 256\]; x=\[4, 256\]"):
        in_file.run(None, {"x": noise(2, 256)})


def test_a_size_of_zero_is_a_gear(tmp_path):
    assert Outputs(tmp_path, layer(), {"x": noise(0, 256)}, {"x": noise(1, 256)}).blocks == 2


def test_equal_gears_are_refused():
    with pytest.raises(graphgear.GearError, match="gears 1 and 3 are duplicates"):
        graphgear.compile(layer(), dims={"N": [1, 2, 1]})


def test_the_plan_gives_each_ports_own_peak(tmp_path):
    model = parse("g (float[A] a, int64[B] b) => (float[A] c, int64[B] d) { c = Neg(a) d = Neg(b) }")
    graphgear.compile(model, [{"a": [100], "b": [1]}, {"a": [2], "b": [30]}]).save(tmp_path / "out")
    plan = json.loads((tmp_path / "out" / "plan.json").read_text())
    assert [port["max_bytes"] for port in plan["inputs"] + plan["outputs"]] == [400, 240, 400, 240]
    assert plan["gears"][1]["outputs"]["d"] == {"shape": [30], "bytes": 240}


def test_an_output_that_is_an_input_or_a_constant_bypasses_the_gears(tmp_path):
    text = (
        "g (float[N] x) => (float[N] same, float[2] fixed, float[N] y) { same = Identity(x) fixed = Neg(w) y = Abs(x) }"
    )
    outputs = Outputs(tmp_path, parse(text, w=noise(2)), {"x": noise(1)}, {"x": noise(2)})
    assert [len(node.output) for node in onnx.load(outputs.file).graph.node if node.op_type == "If"] == [1, 1]


@pytest.mark.parametrize("outputs", ["float[N] x", "float[N] y, float[N] x, float[N] y"])
@pytest.mark.parametrize("on_miss", ["error", "pad"])
def test_an_output_may_have_an_inputs_name_or_be_listed_twice(tmp_path, outputs, on_miss):
    model = parse(f"g (float[N] x) => ({outputs}) {{ y = Neg(x) }}")
    for compiled in Outputs(tmp_path, model, {"x": noise(1)}, {"x": noise(3)}, on_miss=on_miss).sessions:
        with pytest.raises(Exception, match="no gear takes"):
            compiled.run(None, {"x": noise(0)})


def test_equal_input_gives_equal_bytes(tmp_path):
    def contents(name):
        compiled = graphgear.compile(layer(), dims={"N": [1, 2]})
        compiled.save(tmp_path / name / "out.onnx")
        compiled.save(tmp_path / name / "out")
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.*")}

    assert contents("first") == contents("second")


def test_the_exporters_notes_on_a_node_are_left_out_and_others_stay(tmp_path):
    model = layer()
    for node in model.graph.node:
        node.doc_string = "/lab/net.py(12): forward\n/lab/export.py(3): <module>\n"
        for key in ("namespace", "pkg.torch.onnx.stack_trace", "pkg.onnxscript.rewriter.rule_name"):
            node.metadata_props.add(key=key, value="from /lab/net.py")
        node.metadata_props.add(key="layer_ann", value="on_the_npu")
    outputs = Outputs(tmp_path, model, {"x": noise(1, 256)}, {"x": noise(2, 256)})
    for path in (outputs.file, *outputs.bundle.glob("*.onnx")):
        assert b"/lab/net.py" not in path.read_bytes()
        assert b"on_the_npu" in path.read_bytes()


def test_metadata_and_the_names_of_untouched_nodes_are_kept(tmp_path):
    model = layer()
    model.doc_string, model.domain, model.model_version = "about", "lab.models", 7
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    model.graph.input[0].doc_string, model.graph.node[0].name, model.graph.node[0].doc_string = "rows", "first", "why"
    outputs = Outputs(tmp_path, model, {"x": noise(1, 256)}, {"x": noise(2, 256)})
    for path in (outputs.file, outputs.bundle / "block-001.onnx"):
        result = onnx.load(path)
        assert (result.doc_string, result.domain, result.model_version) == ("about", "lab.models", 7)
        assert (result.metadata_props[0].value, result.graph.input[0].doc_string) == ("cat,dog", "rows")
        assert ("first", "why") in [(node.name, node.doc_string) for node in all_nodes(result.graph)]
        assert list(result.opset_import) == list(model.opset_import)


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 21, 25])
def test_every_opset_gets_a_dispatch_that_it_can_spell(tmp_path, opset):
    model = parse("g (float[N,2] x) => (float[N,2] y) { s = Shape(x) r = Relu(x) y = Reshape(r, s) }", opset)
    assert Outputs(tmp_path, model, {"x": noise(1, 2)}, {"x": noise(3, 2)}).operators == {"Relu": 2}


def test_an_initializer_that_is_an_input_stays_overridable_unless_frozen(tmp_path):
    model = parse("g (float[N] x, float[1] gain) => (float[N] y) { y = Mul(x, gain) }", gain=np.float32([1]))
    outputs = Outputs(tmp_path, model, {"x": noise(2)}, {"x": noise(3)})
    for compiled in outputs.sessions:
        assert [port.name for port in compiled.get_overridable_initializers()] == ["gain"]
        assert_same(compiled.run(None, {"x": noise(2), "gain": np.float32([2])}), [2 * noise(2)])
    assert not Outputs(tmp_path, model, {"x": noise(2)}, freeze_defaults=True).operators["Mul"]


def test_a_pin_removes_the_input_and_the_branch_it_decides(tmp_path):
    model = parse("""g (float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) }, else_branch = e () => (float[N] b) { b = Abs(x) }>
    }""")
    outputs = Outputs(tmp_path, model, {"x": noise(2)}, pin={"c": False})
    assert outputs.operators == {"Abs": 1}
    assert [port.name for port in outputs.sessions[0].get_inputs()] == ["x"]


def test_a_pin_reaches_an_output_and_a_branch_that_captures_it(tmp_path):
    model = parse("""g (float[N] x, float[1] gain, bool c) => (float[N] y, float[1] gain) {
        y = If(c) <then_branch = t () => (a) { a = Mul(x, gain) }, else_branch = e () => (b) { b = Add(x, gain) }>
    }""")
    requests = [{"x": noise(2), "c": np.array(choice)} for choice in (True, False)]
    outputs = Outputs(tmp_path, model, *requests, pin={"gain": np.float32([3])})
    for compiled in outputs.sessions:
        assert_same(compiled.run(None, requests[0]), [3 * noise(2), np.float32([3])])


def test_a_program_that_is_passed_in_is_not_changed():
    program = graphgear.load(layer())
    before = graphgear.ir.to_text(program)
    graphgear.compile(program, pin={"x": noise(1, 256)})
    assert graphgear.ir.to_text(program) == before


def test_a_gear_that_cannot_run_names_the_gear_the_node_and_the_shapes():
    model = parse(
        """g (float[N,3] x) => (float[4,3] y) { y = lab.Fix(x) }
        <domain: "lab", opset_import: ["": 18]>
        Fix (v) => (r) { target = Constant<value_ints=[4, 3]>() [squash] r = Reshape(v, target) }""",
        domains={"lab": 1},
    )
    with pytest.raises(graphgear.ShapeError) as refusal:
        graphgear.compile(model, dims={"N": [4, 5]})
    assert refusal.value.cause == "cannot reshape [5, 3] to [4, 3]: the element counts differ"
    assert refusal.value.where == {"node": 'Reshape "squash", in the function "Fix" (y)', "gear": "2 of 2, x=[5, 3]"}


def test_external_weights_behind_symlinks_load(tmp_path):
    """The Hugging Face cache links each file of a model to a blob that is named by its hash."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(layer(), blobs / "model.onnx", save_as_external_data=True, location="model.data")
    for name, blob in (("model.onnx", "aaaa"), ("model.data", "bbbb")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    graphgear.compile(snapshot / "model.onnx", dims={"N": 1}).save(tmp_path / "out.onnx")
    assert_same(run(tmp_path / "out.onnx", {"x": noise(1, 256)}), run(layer(), {"x": noise(1, 256)}))


def test_nodes_out_of_order_are_sorted(tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { y = Neg(h) h = Abs(x) }")
    graphgear.compile(saved(model, tmp_path / "in.onnx"), dims={"N": 2}).save(tmp_path / "out.onnx")
    assert_same(session(tmp_path / "out.onnx").run(None, {"x": noise(2)}), [-abs(noise(2))])


@pytest.mark.public
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.dynamic("NonZero", "Range")
def test_public_models_verify(public, tmp_path, name):
    gears = sorted(MODELS[name].gears, key=lambda gear: sum(map(np.prod, gear.values())))[:2]
    graphgear.compile(public(name), gears, pin=MODELS[name].pin).save(tmp_path / "out")
    assert not {"If", "Loop"} & set(operators(tmp_path / "out"))
    assert size_of(tmp_path / "out") < 1.05 * public(name).stat().st_size
    assert graphgear.verify(public(name), tmp_path / "out").passed


@pytest.mark.public
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("minilm", {"dims": {"batch_size": 1, "sequence_length": 600}}, r"(?s)600.*512.*/embeddings/Add_1.*1 of 1"),
        ("ocr_detect", {"gears": [{"x": [1, 3, 650, 650]}]}, r"(?s)cannot broadcast.*node: Add.*650, 650"),
        ("magika", {"gears": [{"bytes": [1, 1024]}]}, "2048"),
    ],
)
def test_shapes_that_public_models_cannot_run_are_refused(public, name, options, message):
    with pytest.raises(graphgear.GraphgearError, match=message):
        graphgear.compile(public(name), **options)
