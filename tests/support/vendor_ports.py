"""A build that only a backend can read, whose ports differ from its blocks' in each way that a vendor's do."""

import json

import numpy as np

from support.models import noise, parse

MODEL = """
    g (float[2, 3, 4, n] image, float gain, uint8[5] codes, int64[2] unread)
        => (float[2, 3, 4, n] y, uint8[5] new_codes, int64[2] counts) {
        y = Mul(image, gain)
        new_codes = BitwiseNot(codes)
        counts = Neg(unread)
    }"""
ROUNDING = {"scale": 0.5, "zero_point": 100}
WIDTHS = [2, 7]


def ports_model():
    return parse(MODEL, 18)


def ports_request(width):
    image, codes = noise(2, 3, 4, width), np.uint8([0, 99, 100, 101, 255])
    return {"image": image, "gain": np.array(2, np.float32), "codes": codes, "unread": np.int64([1, 2])}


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


def turn_into_build(bundle, change=lambda ports: None):
    """Its two gears then share one file. `change` is given the last one's ports."""
    plan = json.loads((bundle / "plan.json").read_text()) | {"built_by": "rknn", "joined": []}
    first, second = plan["blocks"]
    first["file_ports"], second["file_ports"] = map(file_ports, WIDTHS)
    second["file"] = first["file"]
    change(second["file_ports"])
    (bundle / "plan.json").write_text(json.dumps(plan))
    return bundle
