"""A backend gets its ports as the vendor's runtime has them, whatever the plan says of them."""

import json

import numpy as np
import pytest
from support.callbacks import CallbackSession, NativeError
from support.models import noise, parse

import graphgear

MODEL = """
    g (float[2, 3, 4, n] image, float gain, uint8[5] codes, int64[2] unread)
        => (float[2, 3, 4, n] y, uint8[5] new_codes, int64[2] counts) {
        y = Mul(image, gain)
        new_codes = BitwiseNot(codes)
        counts = Neg(unread)
    }"""
ROUNDING = {"scale": 0.5, "zero_point": 100}


def file_ports(width):
    """In another order than the block's, and without its last input."""
    image = {"shape": [2, 4, width, 3], "layout": "NHWC"}
    inputs = [
        {"name": "codes", "dtype": "float32", "shape": [5], **ROUNDING},
        {"name": "gain", "dtype": "float16", "shape": [1]},
        {"name": "image", "dtype": "float16", **image},
    ]
    outputs = [
        {"name": "counts", "dtype": "int32", "shape": [2]},
        {"name": "y", "dtype": "float16", **image},
        {"name": "new_codes", "dtype": "float32", "shape": [1, 5], **ROUNDING},
    ]
    return {"inputs": inputs, "outputs": outputs}


@pytest.fixture
def build(tmp_path):
    """Two gears in one file, which only the backend reads. `change` is given the last one's ports."""
    graphgear.compile(parse(MODEL, 18), dims={"n": [2, 7]}).save(tmp_path / "build")

    def written(change=lambda ports: None):
        plan = json.loads((tmp_path / "build/plan.json").read_text()) | {"built_by": "rknn", "joined": []}
        first, second = plan["blocks"]
        first["file_ports"], second["file_ports"] = file_ports(2), file_ports(7)
        second["file"] = first["file"]
        change(second["file_ports"])
        (tmp_path / "build/plan.json").write_text(json.dumps(plan))
        return tmp_path / "build"

    return written


def request(width):
    image, codes = noise(2, 3, 4, width), np.uint8([0, 99, 100, 101, 255])
    return {"image": image, "gain": np.array(2, np.float32), "codes": codes, "unread": np.int64([1, 2])}


def test_ports_have_the_order_types_and_layouts_of_the_file(release, build):
    seen = []

    def serve(path, inputs, outputs):
        seen[:] = [array.copy() for array in inputs.values()]
        _, gain, image = seen
        counts, y, new_codes = outputs.values()
        counts[:], y[:], new_codes[:] = [-1, 2**31 - 1], image * gain, [-1e9, -0.8, np.nan, 1.25, np.inf]

    with CallbackSession(release, build(), serve) as session:
        for width in 7, 2, 7:
            y, new_codes, counts = session.run(request(width))
            rounded = request(width)["image"].astype(np.float16)
            given = np.float32([-50, -0.5, 0, 0.5, 77.5]), np.float16([2]), rounded.transpose(0, 2, 3, 1)
            taken = np.float32(2 * rounded), np.uint8([0, 98, 0, 102, 255]), np.int64([-1, 2**31 - 1])
            for got, wanted in zip([*seen, y, new_codes, counts], given + taken, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
        ((path, *counts),) = session.loads
        assert counts == [3, 3, 2]
        assert session.unloads == []
    assert session.unloads == [path]


def test_a_backend_that_fails_is_quoted_and_can_go_on(release, build):
    faults = [RuntimeError("the NPU is busy")]

    def serve(path, inputs, outputs):
        if faults:
            raise faults.pop()

    with CallbackSession(release, build(), serve) as session:
        with pytest.raises(NativeError, match="the NPU is busy"):
            session.run(request(2))
        assert session.run(request(2))[0].shape == (2, 3, 4, 2)


def test_a_build_without_a_backend_is_refused(release, build):
    with pytest.raises(NativeError, match="Give gg_open a backend"):
        CallbackSession(release, build(), None)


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
def test_ports_that_do_not_fit_are_refused_when_the_build_opens(release, build, change):
    folder = build(change)
    with pytest.raises(NativeError):
        CallbackSession(release, folder, print)
