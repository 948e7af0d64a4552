"""New nodes get their types, whoever adds them."""

import gc
import sys

import numpy as np
import onnx
from support.models import noise, parse, run

import graphgear
from graphgear import ir


def test_the_builder_infers_types_and_keeps_names(tmp_path):
    b = ir.Builder()
    x = b.parameter("x", ir.tensor_type("float32", ["n", None, 4]))
    joined = b.Concat(x, x, axis=0)
    product = b.MatMul(joined, noise(4, 3))
    assert str(joined.type) == "float[2 * n, ?, 4]"
    b.returns(b.ArgMax(product, axis=-1), names=["y"])
    assert str(b.graph.outputs[0].type) == "int64[2 * n, ?, 1]"
    graphgear.save(b.program(), tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)


def test_a_node_that_cannot_run_or_has_untyped_inputs_stays_untyped():
    b = ir.Builder()
    assert b.Add(noise(2), noise(3)).type is None
    assert b.Relu(b.parameter("x")).type is None


def test_types_that_an_edit_left_stale_are_not_saved(tmp_path):
    b = ir.Builder()
    cast = b.Cast(b.parameter("x", ir.tensor_type("float32", [2])), to=onnx.TensorProto.INT32)
    b.returns(b.Neg(cast), names=["y"])
    ir.Edit().set_attrs(cast.producer, to=onnx.TensorProto.INT64)
    graphgear.save(b.program(), tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", {"x": noise(2)})[0].dtype == np.int64


def test_a_pass_runs_under_the_programs_own_interpreter_settings():
    seen = []
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    graphgear.compile(model, dims={"n": 2}, passes=[lambda _: seen.append((sys.getrecursionlimit(), gc.isenabled()))])
    assert seen == [(sys.getrecursionlimit(), gc.isenabled())]


def test_the_command_leaves_the_collector_as_it_found_it(cli):
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "m.onnx")
    before = gc.get_threshold()
    cli("compile", "m.onnx", "-o", "out", "--dim", "n=2")
    cli("compile", "m.onnx", "-o", "out", "--dim", "unknown=2", code=2)
    assert gc.get_threshold() == before


def test_calls_nest_deeper_than_pythons_stack_allows(tmp_path):
    depth = 450
    header = '<domain: "lab", opset_import: ["": 18, "lab": 1]>'
    functions = [f"{header} F{n} (v) => (r) {{ w = Neg(v) r = lab.F{n + 1}(w) }}" for n in range(depth)]
    last = f"{header} F{depth} (v) => (r) {{ r = Abs(v) }}"
    model = parse(
        f"g (float[n] x) => (float[n] y) {{ y = lab.F0(x) }} {' '.join(functions)} {last}", domains={"lab": 1}
    )
    graphgear.compile(model, dims={"n": 2}).save(tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", {"x": np.float32([-1, 2])})[0].tolist() == [1, 2]
