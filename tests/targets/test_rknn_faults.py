"""Small models on which RKNN's toolkit fails unless it is steered. These run with `--toolchain rknn=PYTHON`."""

import json

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run

import graphgear
from graphgear.engines.vendors.scripts.rknn_file import read_ports
from graphgear.engines.vendors.scripts.server import Port

# The faults share one model, since the toolkit takes seconds to start.
MODEL = """
    g (float[1, n, 16] x, int64[1, 4] one, int64[1, 4] other, float[1, 1, n] hidden) =>
      (float[1, n, 16] attended, float[1, 1, 4, 16] picked, float[1, n, 16] shifted) {
        q = MatMul(x, w)
        k = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(q, k)
        marks = Mul(hidden, huge)
        masked = Sub(scores, marks)
        shares = Softmax(masked)
        mixed = MatMul(shares, x)
        attended = LayerNormalization(mixed, gain)

        first = Gather<axis = 1>(q, one)
        second = Gather<axis = 1>(q, other)
        picked = Sub(first, second)

        head = Slice(q, zero, step, step)
        rest = Slice(q, zero, last, step)
        shifted = Concat<axis = 1>(head, rest)
    }"""


def test_known_faults_need_no_repair(tmp_path, toolchain, python):
    if toolchain != "rknn":
        pytest.skip("these are faults of RKNN")
    model = parse(MODEL, w=noise(16, 16) / 4, gain=noise(16), huge=np.float32(1e30), zero=[0], step=[1], last=[-1])
    feeds = {
        "x": noise(1, 6, 16, seed=1),
        "one": np.array([[0, 1, 2, 3]]),
        "other": np.array([[5, 4, 0, 1]]),
        "hidden": np.float32([[[0, 1, 0, 0, 1, 0]]]),
    }
    graphgear.compile(model, dims={"n": 16}, on_miss="mask", target="rknn").save(tmp_path / "in.gears")
    report = graphgear.build(tmp_path / "in.gears", tmp_path / "out", requests=[feeds], python=python)
    assert not report.repairs
    assert {kind for block in report.blocks for kind in block.on_cpu} <= {"Gather", "Reshape"}
    with graphgear.Session(tmp_path / "out", python=python) as session:
        assert_same(session.run(None, feeds), run(model, feeds), 3e-2)


@pytest.mark.parametrize("stale", [b"", b'WC"}}', b"\xda\x01}}"])
def test_stale_memory_after_a_table_of_ports_is_not_read(tmp_path, stale):
    """The toolkit leaves it there in some runs, and not in others."""
    graph = {
        "connection": [],
        "norm_tensor": [{"tensor_id": 0, "url": "x", "size": [1, 2, 3, 4]}, {"tensor_id": 1, "url": "y", "size": [5]}],
        "graph": [
            {"left": side, "left_tensor_id": 0, "right_tensor_id": n} for n, side in enumerate(["input", "output"])
        ],
    }
    tables = [{"x": {"dtype": "float16", "layout": "NHWC"}}, {"y": {"dtype": "int64", "layout": "UNDEFINED"}}]
    (tmp_path / "a.rknn").write_bytes(b"".join(json.dumps(each).encode() + stale + b"\0" for each in (*tables, graph)))
    assert read_ports(tmp_path / "a.rknn") == ([Port("x", "float16", [1, 3, 4, 2], "NHWC")], [Port("y", "int64", [5])])
