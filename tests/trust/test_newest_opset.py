"""onnx is often an opset ahead of onnxruntime, whose kernels must serve all the same."""

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse, run

import graphgear

NEWEST = onnx.defs.onnx_opset_version()
LOADABLE = 21


@pytest.mark.parametrize(
    "nodes",
    [
        "k = Erf(c)  y = Add(x, k)",
        "k = Softmax<axis=0>(c)  y = Add(x, k)",  # It meant something else before opset 13.
        "k = ai.onnx.ml.Binarizer(c)  y = Add(x, k)",
        "s = Shape(x)  p = ReduceProd(s)  y = Reshape(x, p)",
        "y = com.microsoft.FusedMatMul<transB=1>(x, c)",
    ],
)
def test_folds_and_sizes_are_those_of_an_opset_that_onnxruntime_loads(nodes):
    text, domains = f"g (float[N,3] x) => (float[] y) {{ {nodes} }}", {"ai.onnx.ml": 3, "com.microsoft": 1}
    older, newest = (parse(text, opset, domains, c=noise(2, 3)) for opset in (LOADABLE, NEWEST))
    (program,) = graphgear.compile(newest, dims={"N": 2}).programs
    feeds = {"x": noise(2, 3, seed=1)}
    wanted = run(older, feeds)
    assert len(program.main.nodes) == 1
    assert program.main.ports[0].type.shape == wanted[0].shape
    assert_same(graphgear.interpret(program, feeds), wanted)


def test_an_operator_that_runs_only_by_a_later_function_body_still_folds():
    # Softsign dates from opset 1 and its body from opset 18, and there is no kernel for doubles.
    text = "g (double[N] x) => (double[N] y) { k = Softsign(c)  y = Add(x, k) }"
    (program,) = graphgear.compile(parse(text, 18, c=np.float64(3)), dims={"N": 1}).programs
    assert [node.kind for node in program.main.nodes] == ["Add"]
    assert program.main.ports[0].type.shape == (1,)
    assert_same(graphgear.interpret(program, {"x": [0]}), [np.array([0.75])])
