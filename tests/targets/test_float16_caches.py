"""A build takes a carried cache in the NPU's own type, and its caller sees the model's."""

import json

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run

import graphgear

HALF_PRECISION = 2e-2
CACHED = """
    g (float[1, n, 8] x, float[1, past, 8] cache, float[1, 1, 8] total)
        => (float[1, n, 8] y, float[1, longer, 8] new_cache, float[1, 1, 8] new_total) {
        keys = MatMul(x, w)
        new_cache = Concat<axis = 1>(cache, keys)
        columns = Transpose<perm = [0, 2, 1]>(new_cache)
        scores = MatMul(x, columns)
        weights = Softmax(scores)
        y = MatMul(weights, new_cache)
        peak = ReduceMax<axes = [1]>(keys)
        new_total = Add(total, peak)
    }"""


def built(folder, model, target, toolchain, python):
    options = {"dims": {"n": 2, "past": 8}, "on_miss": "mask", "carry": {"new_cache": "cache", "new_total": "total"}}
    graphgear.compile(model, target=target, **options).save(folder / "in.gears")
    report = graphgear.build(folder / "in.gears", folder / "out", toolchain=toolchain, python=python, separate=True)
    plan = json.loads((folder / "out/plan.json").read_text())
    assert plan["gears"][0]["masks"]["appends"] == {"new_cache": 1}
    return report, plan


def first_request():
    return {"x": noise(1, 2, 8), "cache": noise(1, 3, 8, seed=1), "total": noise(1, 1, 8, seed=2)}


def test_a_cache_crosses_in_float16_and_a_running_total_does_not(tmp_path, toolchain, python):
    model = parse(CACHED, 17, w=noise(8, 8) / 4)
    report, plan = built(tmp_path, model, toolchain, toolchain, python)
    is_narrow = toolchain != "nncase"
    assert [each.get("dtype") for each in plan["carry"]] == ["float16" if is_narrow else None, None]
    taken = [plan["types"][number] for block in plan["blocks"] for number in block["input_types"]]
    assert {each["dtype"] for each in taken if each["shape"] == [1, 8, 8]} == {"float16" if is_narrow else "float32"}
    assert not any("Cast" in block.on_cpu for block in report.blocks)

    with graphgear.Session(tmp_path / "out", python=python) as session:
        request = first_request()
        assert {port.type for port in (*session.get_inputs(), *session.get_outputs())} == {"tensor(float)"}
        assert_same(session.run(None, request), run(model, request), HALF_PRECISION)
        state = session.new_state({name: request[name] for name in ("cache", "total")})
        for step in range(3):
            request["x"] = noise(1, 1 + step % 2, 8, seed=step)
            wanted = run(model, request)
            assert_same(state.run(None, {"x": request["x"]}), wanted, HALF_PRECISION)
            request["cache"], request["total"] = wanted[1:]
        if is_narrow:
            with pytest.raises(graphgear.RunError, match='"cache" holds a number beyond'):
                session.run(None, first_request() | {"cache": np.full((1, 3, 8), 1e5, np.float32)})


@pytest.mark.qnn
def test_a_cache_that_the_host_writes_keeps_its_range(tmp_path):
    text = CACHED.replace("keys = MatMul(x, w)", "product = MatMul(x, w)  keys = Neg(product)")
    _, plan = built(tmp_path, parse(text, 17, w=noise(8, 8) / 4), graphgear.Target("mine", lacks=["Neg"]), "qnn", None)
    assert not any("dtype" in each for each in plan["carry"])


@pytest.mark.qnn
@pytest.mark.filterwarnings("ignore:heavy work left the NPU")
def test_a_cache_that_float16_cannot_hold_stays_in_float32(tmp_path):
    text = """g (float[1, n, 8] x, float[1, past, 8] cache, float[1, 1, 8] total)
        => (float[1, 1, 8] y, float[1, longer, 8] new_cache, float[1, 1, 8] new_total) {
        product = MatMul(x, w)
        keys = Mul(product, large)
        new_cache = Concat<axis = 1>(cache, keys)
        y = ReduceMax<axes = [1]>(product)
        new_total = Add(total, y)
    }"""
    model = parse(text, 17, w=noise(8, 8) * 8, large=np.float32(3e4))
    _, plan = built(tmp_path, model, "qnn", "qnn", None)
    assert not any("dtype" in each for each in plan["carry"])
    request = first_request()
    (found,), wanted = graphgear.Session(tmp_path / "out").run(["new_cache"], request), run(model, request)[1]
    assert np.abs(wanted).max() > 2e5
    np.testing.assert_allclose(found, wanted, atol=HALF_PRECISION * np.abs(wanted).max())
