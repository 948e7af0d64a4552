"""The referee's small models through the whole library. These run only where the cases lie beside the checkout."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import assert_same, run

import graphgear
from graphgear import ir, passes

CASES = Path(__file__).parents[3] / "shared" / "acceptance" / "cases"
MODELS = [path for folder in ("plain", "control") for path in sorted(CASES.glob(f"{folder}/*.onnx*"))]


def requests(model, case):
    dtypes = {i.name: onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in model.graph.input}
    random = np.random.default_rng(0)
    for gear in case["gears"]:
        for given in case.get("feeds") or [{}]:
            feeds = {
                name: random.standard_normal(shape)
                if dtypes[name].kind not in "biu"
                else random.integers(*case.get("ints", {}).get(name, (0, 2)), shape)
                for name, shape in gear.items()
            }
            yield {name: np.array(value, dtypes[name]) for name, value in (feeds | given | case.get("pin", {})).items()}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_load_clone_lift_flatten_dump_load_and_interpret(path, tmp_path):
    model, case = onnx.load(path), json.loads(path.with_suffix(".json").read_text())
    program = ir.clone(graphgear.load(path))
    for step in (passes.lift_captures, passes.flatten_tuples, passes.lower_control_flow):
        step(program)
        graphgear.dump(program, tmp_path / f"{step.__name__}.onnx")
        program = graphgear.load(tmp_path / f"{step.__name__}.onnx")
        for feeds in requests(model, case):
            got, wanted = graphgear.interpret(program, feeds), run(model, feeds)
            if case.get("compare", "values") == "values":
                assert_same(got, wanted, case.get("atol", 1e-5))
            else:
                assert [(a.dtype, a.shape) for a in got] == [(a.dtype, a.shape) for a in wanted]
