"""Converting a program to another opset."""

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, operators, parse, run, saved, session
from support.node_cases import assert_expected, cases, passed_by_onnxruntime

import graphgear
from graphgear import ir, passes

IN_BODIES = """g (float[n, 4] x, bool on) => (float[n, 1] y) {
    y = If(on) <then_branch = a () => (float[n, 1] most) { s = Softmax<axis = 0>(x) most = ReduceMax<axes = [1]>(s) },
                else_branch = b () => (float[n, 1] sum) { sum = ReduceSum<axes = [1]>(x) }>
}"""


def converted(model, opset, path):
    program = graphgear.load(model)
    passes.convert_opset(program, opset)
    graphgear.save(program, path)
    return path


@pytest.mark.sweep
@pytest.mark.parametrize(("opset", "least"), [(11, 0.6), (13, 0.7), (19, 0.8), (23, 0.9)])
def test_onnxs_node_cases_keep_their_results_or_are_refused(tmp_path, opset, least):
    faults, kept, tried = [], 0, 0
    for case, feeds, wanted in passed_by_onnxruntime(cases()[opset % 3 :: 3]):
        tried += 1
        try:
            path = converted(case.model, opset, tmp_path / "m.onnx")
        except graphgear.ModelError:
            continue
        try:
            assert_expected(session(path).run(None, feeds), list(wanted), case)
            kept += 1
        except Exception as error:
            if "NOT_IMPLEMENTED" not in str(error):  # onnxruntime lacks some types in old opsets.
                faults.append(f"{case.name}: {' '.join(repr(error).split())[:200]}")
    assert not faults, "\n".join(faults)
    assert kept > least * tried


def test_bodies_are_converted_up_and_down_again(tmp_path):
    model = parse(IN_BODIES, 11)
    newer = converted(model, 21, tmp_path / "newer.onnx")
    for path, opset in ((newer, 21), (converted(newer, 11, tmp_path / "older.onnx"), 11)):
        onnx.checker.check_model(path, full_check=True)
        assert onnx.load(path).opset_import[0].version == opset
        for feeds in ({"x": noise(3, 4), "on": np.array(on)} for on in (True, False)):
            assert_same(run(path, feeds), run(model, feeds), 1e-6)


def test_no_weight_is_read(tmp_path):
    model = parse("g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w) y = Softmax(p) }", 11, w=noise(64, 64))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    program = graphgear.load(tmp_path / "m.onnx")
    (tmp_path / "weights").unlink()
    passes.convert_opset(program, 21)
    assert program.opsets[""] == 21


def test_a_node_without_an_older_form_is_named_and_nothing_changes():
    text = "g (float[4] x, int64[1] axes) => (float[?] y) { a = Gelu(x) y = ReduceSum(a, axes) }"
    program = graphgear.load(parse(text, 20))
    before = ir.to_text(program)
    with pytest.raises(graphgear.ModelError, match=r'(?s)ReduceSum cannot be converted from opset 20 to 11.*"y"'):
        passes.convert_opset(program, 11)
    assert (ir.to_text(program), program.opsets[""]) == (before, 20)


def test_compile_writes_the_opset_that_is_asked_for(cli, tmp_path):
    model = saved(parse("g (float[n, 4] x) => (float[n, 4] y) { a = Gelu(x) y = Softmax<axis = 0>(a) }", 20), "m.onnx")
    cli("compile", model, "-o", "out", "--dim", "n=5", "--opset", 12, "--on-miss", "mask", "--verify")
    assert onnx.load("out/block-000.onnx").opset_import[0].version == 12
    assert "Gelu" not in operators(tmp_path / "out")
    assert "Give a number from 11" in cli("compile", model, "-o", "out", "--dim", "n=5", "--opset", 99, code=2).err


@pytest.mark.parametrize(
    ("node", "starts"),
    [
        ("TensorScatter(cache, new, at)", [0, 3]),
        ("TensorScatter(cache, new)", [0, 0]),
        ('TensorScatter<mode = "circular">(cache, new, at)', [4, 11]),
        ("TensorScatter<axis = 1>(cache, new, at)", [0, 0]),
    ],
)
@pytest.mark.recent_runtime
def test_a_static_cache_is_written_in_an_older_opset(tmp_path, node, starts):
    steps = 5 if "axis" in node else 2
    model = parse(f"g (float[2, 3, 5, 4] cache, float[2, 3, n, 4] new, int64[2] at) => (y) {{ y = {node} }}", 24)
    feeds = {"cache": noise(2, 3, 5, 4), "new": noise(2, 3, steps, 4, seed=1), "at": np.array(starts)}
    assert_same(run(converted(model, 19, tmp_path / "older.onnx"), feeds), run(model, feeds), 0)
