"""The bundle and the one file follow one table of routes."""

import itertools
import random
import warnings

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, session, unoptimised

import graphgear

# "seen" gives away the gear, and "total" the filler, so that the two outputs cannot agree by taking different routes.
TELLING = """g (float[rows,columns] x, float[rows] bias, float[extra] other) =>
    (float[rows,columns] y, float[rows,?] halved, int64[3] seen, float total) {
    column = Unsqueeze(bias, one)
    y = Add(x, column)
    halved = Slice(y, zero, far, one, two)
    of_x = Shape(x)
    of_other = Shape(other)
    seen = Concat<axis=0>(of_x, of_other)
    total = ReduceSum<keepdims=0>(other)
}"""
MODEL = parse(TELLING, zero=[0], one=[1], two=[2], far=[99])


def request(rows, columns, extra, bias_rows=None):
    bias = noise(rows if bias_rows is None else bias_rows)
    return {"x": noise(rows, columns), "bias": bias, "other": np.ones(extra, np.float32)}


def answer(runner, feeds):
    """None if the request is refused."""
    try:
        return runner.run(None, feeds)
    except Exception as error:  # A model of one gear refuses by its declared shapes.
        assert "no gear takes" in str(error) or "Got invalid dimensions" in str(error)
        return None


def runners(folder, model, **options):
    """The bundle, the one file under `Session`, and the one file under plain onnxruntime."""
    with warnings.catch_warnings(action="ignore", category=graphgear.GraphgearWarning):
        compiled = graphgear.compile(model, **options)
    compiled.save(folder / "out.gears")
    compiled.save(folder / "out.onnx")
    sessions = [graphgear.Session(folder / name, unoptimised()) for name in ("out.gears", "out.onnx")]
    return *sessions, session(folder / "out.onnx")


@pytest.mark.parametrize("seed", range(18))
def test_both_outputs_serve_and_refuse_the_same_requests_with_the_same_answers(tmp_path, seed):
    choose = random.Random(seed)
    on_miss = ("pad", "pad", "pad", "pad", "error", "dynamic")[seed % 6]
    sizes = choose.sample(list(itertools.product((1, 2, 4), (2, 3, 6), (0, 2, 3))), choose.randint(1, 5))
    options = {"pad_anyway": True, "pad_values": {"other": 10}} if on_miss == "pad" else {}
    dims = [dict(zip(("rows", "columns", "extra"), gear)) for gear in sizes]
    bundle, file, plain = runners(tmp_path, MODEL, dims=dims, on_miss=on_miss, **options)
    for size in itertools.product(range(6), range(8), range(5)):
        feeds = request(*size)
        wanted = answer(bundle, feeds)
        assert_same(answer(file, feeds), wanted)
        is_split = wanted is not None and wanted[2][0] < size[0]
        assert_same(answer(plain, feeds), None if is_split else wanted)
        if size in sizes or on_miss == "dynamic":
            assert_same(wanted, run(MODEL, feeds))
        elif on_miss == "error":
            assert wanted is None
        elif min(size) > 0 and any(np.all(np.less_equal(size, gear)) for gear in sizes) and wanted is not None:
            assert_same(wanted[0], run(MODEL, feeds)[0])
    for runner in (bundle, file, plain) if on_miss != "dynamic" else ():
        assert answer(runner, request(2, 2, 2, bias_rows=1)) is None


def test_a_gear_of_size_zero_is_served_also_where_another_axis_is_padded(tmp_path):
    model = parse("""g (float[past] cache, float[new] x) => (float y) {
        all = Concat<axis=0>(cache, x)
        y = ReduceSum<keepdims=0>(all)
    }""")
    for runner in runners(tmp_path, model, dims={"past": [0, 8], "new": [2, 4]}, on_miss="pad"):
        for past, new in [(0, 2), (0, 3), (5, 3)]:
            feeds = {"cache": noise(past), "x": noise(new)}
            assert_same(runner.run(None, feeds), run(model, feeds), 1e-5)


def test_a_gear_takes_its_own_shapes_before_another_of_no_more_elements(tmp_path):
    model = parse("g (float[rows,columns] x) => (int64[2] seen) { seen = Shape(x) }")
    for runner in runners(tmp_path, model, gears=[{"x": [0, 8]}, {"x": [0, 4]}], on_miss="pad", pad_anyway=True):
        assert runner.run(None, {"x": noise(0, 4)})[0].tolist() == [0, 4]


def test_a_default_that_is_not_fed_is_routed_by_its_own_shape(tmp_path):
    model = parse("g (float[n] x, float[n] bias) => (float[n] y) { y = Add(x, bias) }", bias=noise(3))
    for runner in runners(tmp_path, model, gears=[{"x": [size], "bias": [size]} for size in (2, 3)]):
        assert_same(runner.run(None, {"x": noise(3)}), run(model, {"x": noise(3)}))
        assert answer(runner, {"x": noise(2)}) is None
