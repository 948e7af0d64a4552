"""A backend gets its ports as the vendor's runtime has them, whatever the plan says of them."""

import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
from support.models import assert_same, noise, parse, run
from support.native_session import NativeError, NativeSession
from support.vendor_ports import WIDTHS, ports_model, ports_request, turn_into_build

import graphgear


@pytest.fixture
def build(tmp_path):
    graphgear.compile(ports_model(), dims={"n": WIDTHS}).save(tmp_path / "build")
    return partial(turn_into_build, tmp_path / "build")


def test_ports_have_the_order_types_and_layouts_of_the_file(library, build):
    seen = []

    def serve(path, inputs, outputs):
        seen[:] = [array.copy() for array in inputs.values()]
        _, gain, image = seen
        counts, y, new_codes = outputs.values()
        counts[:], y[:], new_codes[:] = [-1, 2**31 - 1], image * gain, [-1e9, -0.8, np.nan, 1.25, np.inf]

    with NativeSession(library, build(), serve) as session:
        for width in 7, 2, 7:
            y, new_codes, counts = session.run(ports_request(width))
            rounded = ports_request(width)["image"].astype(np.float16)
            given = np.float32([-50, -0.5, 0, 0.5, 77.5]), np.float16([2]), rounded.transpose(0, 2, 3, 1)
            taken = np.float32(2 * rounded), np.uint8([0, 98, 0, 102, 255]), np.int64([-1, 2**31 - 1])
            for got, wanted in zip([*seen, y, new_codes, counts], given + taken, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
        ((path, *counts),) = session.loads
        assert counts == [3, 3, 2]
        assert session.unloads == []
    assert session.unloads == [path]


def test_a_backend_that_fails_is_quoted_and_can_go_on(library, build):
    faults = [RuntimeError("the NPU is busy")]

    def serve(path, inputs, outputs):
        if faults:
            raise faults.pop()

    with NativeSession(library, build(), serve) as session:
        with pytest.raises(NativeError, match="the NPU is busy"):
            session.run(ports_request(2))
        assert session.run(ports_request(2))[0].shape == (2, 3, 4, 2)


def test_a_cache_reaches_the_backend_from_the_same_memory_at_each_step(library, tmp_path):
    text = """g (float[1, n] x, float[1, past] old) => (float[1, 1] y, float[1, ?] new) {
        new = Concat<axis = 1>(old, x) y = ReduceL2<axes = [1]>(new) }"""
    model, build, addresses = parse(text, 17), tmp_path / "build", []
    graphgear.compile(model, dims={"n": 1, "past": 9}, on_miss="mask", carry={"new": "old"}).save(build)
    plan = json.loads((build / "plan.json").read_text()) | {"built_by": "rknn", "joined": []}
    (block,) = plan["blocks"]
    block["file_ports"] = {
        f"{side}s": [{"name": name} | plan["types"][n] for name, n in zip(block[f"{side}s"], block[f"{side}_types"])]
        for side in ("input", "output")
    }
    (build / "plan.json").write_text(json.dumps(plan))

    def serve(path, inputs, outputs):
        addresses.append(inputs["old"].ctypes.data)
        for output, result in zip(outputs.values(), onnxruntime.InferenceSession(path).run(list(outputs), inputs)):
            output[...] = result

    with NativeSession(library, build, serve) as session:
        state, cache = session.new_state(), noise(1, 0)
        for step in range(7):
            if step == 4:
                session.truncate(state, 2)
                cache = cache[:, :2]
            feeds = {"x": noise(1, 1, seed=step)}
            _, cache = wanted = run(model, feeds | {"old": cache})
            assert_same(session.step(state, feeds), wanted, 1e-6)
    assert addresses == addresses[:1] * 7


def test_a_build_without_a_backend_is_refused(library, build):
    with pytest.raises(NativeError, match="Give gg_open a backend"):
        NativeSession(library, build())


@pytest.mark.parametrize(
    "change",
    [
        lambda ports: ports["inputs"][2].update(shape=[2, 4, 8, 3]),
        lambda ports: ports["outputs"][1].update(shape=[2, 4, 6, 3]),
        lambda ports: ports["outputs"][1].update(shape=[-2, -4, 7, 3]),
        lambda ports: ports["outputs"][1].update(shape=[2**40] * 4),
        lambda ports: ports["inputs"][0].update(layout="NHWC"),
        lambda ports: ports["inputs"][0].update(name="other"),
        lambda ports: ports["inputs"][0].update(dtype="object"),
        lambda ports: ports["outputs"][2].update(scale=0),
        lambda ports: ports["outputs"].pop(),
        lambda ports: ports["outputs"].append(ports["outputs"][0]),
        lambda ports: ports["inputs"].pop(),  # The file's other gear has it.
    ],
)
def test_ports_that_do_not_fit_are_refused_when_the_build_opens(library, build, change):
    folder = build(change)
    with pytest.raises(NativeError):
        NativeSession(library, folder, print)
