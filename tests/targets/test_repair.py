"""`build` finds the node on which a toolchain fails, and does without it."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.models import assert_same, noise, operators, parse, run

import graphgear

HALF_PRECISION = 2e-2
LAYER = """
    product{n} = MatMul(x{n}, w)
    positive{n} = Exp(product{n})
    root{n} = Sqrt(positive{n})
    [inverse_{n}] inverse{n} = Reciprocal(root{n})
    [sine_{n}] wave{n} = Sin(inverse{n})
    x{next} = MatMul(wave{n}, w)"""
REQUEST = {"x0": noise(3, 8, seed=1)}
GEARS = {"dims": {"n": [4, 8]}, "on_miss": "mask"}


def layers(count):
    body = "".join(LAYER.format(n=n, next=n + 1) for n in range(count))
    return parse(f"g (float[n, 8] x0) => (float[n, 8] x{count}) {{ {body} }}", w=noise(8, 8) / 4)


def assert_right(folder, model, python=None, request=REQUEST):
    with graphgear.Session(folder, python=python) as built:
        assert_same(built.run(None, request), run(model, request), HALF_PRECISION)


@pytest.mark.parametrize(
    ("fault", "problem"),
    [("refuse", "cannot be built"), ("crash", "crashed"), ("hang", "no answer in 1 s"), ("Cos", '"x1" is off by')],
)
def test_a_node_with_no_decomposition_goes_to_the_host(tmp_path, bundle_of, faulty, fault, problem):
    toolchain, bundle = faulty({"Sin": fault}), bundle_of(layers(1), dims={"n": 3})
    timeout = 1 if fault == "hang" else None
    (repair,) = graphgear.build(bundle, tmp_path / "out", python=toolchain.python, timeout=timeout).repairs
    assert (repair.node, repair.rewrite, repair.heavy) == ('Sin "sine_0"', None, [])
    assert problem in repair.problem
    assert operators(tmp_path / "out") == {"Sin": 1}
    assert_right(tmp_path / "out", layers(1), toolchain.python)


def test_a_pair_that_is_refused_is_decomposed(tmp_path, bundle_of, faulty):
    toolchain, bundle = faulty({"Sqrt Reciprocal": "refuse"}), bundle_of(layers(1), dims={"n": 3})
    built = graphgear.build(bundle, tmp_path / "out", python=toolchain.python)
    assert [(each.node, each.rewrite) for each in built.repairs] == [
        ('Reciprocal "inverse_0"', "reciprocal_as_division")
    ]
    assert [block.verdict for block in built.blocks] == ["taken"]
    assert_right(tmp_path / "out", layers(1), toolchain.python)


def test_twins_in_other_layers_and_gears_need_no_search(tmp_path, bundle_of, faulty):
    toolchain, bundle = faulty({"Reciprocal": "Abs"}), bundle_of(layers(6), **GEARS)
    (repair,) = graphgear.build(bundle, tmp_path / "out", python=toolchain.python).repairs
    assert repair.nodes == 12
    assert len(toolchain.compiles) < 16  # One bisection of 36 nodes, and each gear again.
    assert_right(tmp_path / "out", layers(6), toolchain.python)


def test_a_fault_is_found_though_the_whole_block_fails_in_another_way(tmp_path, bundle_of, faulty):
    toolchain = faulty({"Sin Reciprocal": "crash", "Reciprocal": "refuse"})
    (repair,) = graphgear.build(bundle_of(layers(1), dims={"n": 3}), tmp_path / "out", python=toolchain.python).repairs
    assert (repair.node, repair.problem) == ('Reciprocal "inverse_0"', "it cannot be built")


def test_a_node_that_fails_with_each_of_its_readers_is_moved(tmp_path, bundle_of, faulty):
    text = "g (float[2, 8] x) => (a, b, c) { p = MatMul(x, w) s = Sin(p) a = Cos(s) b = Tan(s) c = Atan(s) }"
    toolchain = faulty({f"Sin {reader}": "refuse" for reader in ("Cos", "Tan", "Atan")})
    built = graphgear.build(bundle_of(parse(text, w=noise(8, 8))), tmp_path / "out", python=toolchain.python)
    assert [repair.node for repair in built.repairs] == ['Cos "a"', 'Sin "s"']


def test_two_faults_are_repaired_and_told(cli, bundle_of, faulty):
    toolchain = faulty({"Sin": "Cos", "Reciprocal": "refuse"})
    said = cli("build", bundle_of(layers(1), **GEARS), "-o", "out", "--python", toolchain.python).out
    assert 'Rewrote Reciprocal "inverse_0" by reciprocal_as_division, with 1 other node: it cannot be built' in said
    assert 'Moved Sin "sine_0" to the host' in said
    assert_right("out", layers(1), toolchain.python)


def test_heavy_work_leaves_the_npu_with_a_warning(tmp_path, bundle_of, faulty):
    model = parse("g (float[1, 2, 6, 6] x) => (y) { [up] y = ConvTranspose(x, w) }", w=noise(2, 2, 3, 3))
    toolchain = faulty({"ConvTranspose": "refuse", "Conv": "refuse", "MatMul": "refuse"})
    with pytest.warns(graphgear.GraphgearWarning, match='heavy work left the NPU.*"up"'):
        graphgear.build(bundle_of(model), tmp_path / "out", python=toolchain.python)
    assert_right(tmp_path / "out", model, toolchain.python, {"x": noise(1, 2, 6, 6)})


@pytest.mark.parametrize(("fault", "cause"), [("refuse", "refuses block-000"), ("Cos", 'wrongly: "x1" is off by')])
def test_without_repairs_the_node_is_named_and_nothing_is_written(tmp_path, bundle_of, faulty, fault, cause):
    bundle = bundle_of(layers(1), dims={"n": 3})
    with pytest.raises(graphgear.BuildError, match=cause) as caught:
        graphgear.build(bundle, tmp_path / "out", python=faulty({"Sin": fault}).python, max_repairs=0)
    assert caught.value.where["node"] == 'Sin "sine_0"'
    (block,) = caught.value.build.blocks
    assert "Sin(" in block.smallest_graph
    assert "MatMul" not in block.smallest_graph
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_build_leaves_no_file_and_no_process(tmp_path, bundle_of, faulty, stop):
    toolchain, bundle = faulty({"Sin": "hang"}), bundle_of(layers(1), dims={"n": 3})
    command = [sys.executable, "-m", "graphgear", "build", bundle, "-o", tmp_path / "out", "--python", toolchain.python]
    # A shell's background job ignores SIGINT, and so would its children.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while not toolchain.compiles:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(stop)
        assert process.wait()
    assert list(tmp_path.iterdir()) == [bundle]
    with pytest.raises(ProcessLookupError):
        os.kill(toolchain.compiles[0], 0)


@pytest.mark.qnn
def test_a_norm_that_overflows_is_right_though_the_target_lacks_its_rewrite(tmp_path, bundle_of):
    text = """
        g (float[2, 64] x) => (float[2, 64] y) {
            hidden = MatMul(x, w)
            squares = Pow(hidden, two)
            mean = ReduceMean(squares, last)
            safe = Add(mean, epsilon)
            root = Sqrt(safe)
            unit = Div(hidden, root)
            y = MatMul(unit, w)
        }"""
    model = parse(text, w=noise(64, 64) / 8, two=np.float32(2), last=np.int64([-1]), epsilon=np.float32(1e-6))
    request = {"x": noise(2, 64) * 1000}
    built = graphgear.build(bundle_of(model, "qnn"), tmp_path / "out", requests=[request], separate=True)
    assert [bool(repair.rewrite) for repair in built.repairs] == [True]
    assert [block.verdict for block in built.blocks] == ["taken"]
    assert_right(tmp_path / "out", model, request=request)


@pytest.mark.qnn
def test_values_that_float16_cannot_hold_stay_on_the_host(tmp_path, bundle_of):
    text = """
        g (float[2, 16] x) => (float[2, 16] y) {
            hidden = MatMul(x, w)
            huge = Exp(hidden)
            more = Add(huge, one)
            soft = Log(more)
            y = MatMul(soft, w)
        }"""
    model = parse(text, w=np.eye(16, dtype=np.float32), one=np.float32(1))
    request = {"x": noise(2, 16) + 40}
    (repair,) = graphgear.build(bundle_of(model, "qnn"), tmp_path / "out", requests=[request], separate=True).repairs
    assert "float16 cannot hold" in repair.problem
    assert not repair.heavy
    assert_right(tmp_path / "out", model, request=request)
