"""onnxruntime aborts on some inputs. That must end only the worker process, which must not outlive its parent."""

import gc
import os
import select
import signal
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.models import Outputs, assert_same, noise, parse, run, saved

import graphgear

GATES = {"GRU": 3, "LSTM": 4}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def recurrent(kind, before="d = Identity(x)", **constants):
    text = f"g (float[T,B,3] x) => (float[?,1,B,5] y) {{ {before}  y = {kind}<hidden_size=5>(d, w, r) }}"
    return parse(text, w=noise(1, GATES[kind] * 5, 3), r=noise(1, GATES[kind] * 5, 5), **constants)


def elu(shift=0.0):
    """Only onnxruntime can fold it."""
    text = "g (float[N] x) => (float[N] y) { e = Elu(c)  y = Add(x, e) }"
    return parse(text, c=np.float32(0.5 + shift))


def is_folded(model):
    return not graphgear.compile(model, dims={"N": 2}).programs[0].main.find("Erf")


def start_script(folder, body):
    """A script with no guard for __main__. Its `elu` needs the worker."""
    saved(elu(), folder / "elu.onnx")
    prelude = """
        import os, signal, sys, threading, numpy as np, graphgear
        def elu():
            return format(graphgear.interpret(graphgear.load("elu.onnx"), {"x": [0]})[0][0], ".2f")
    """
    (folder / "script.py").write_text(textwrap.dedent(prelude) + textwrap.dedent(body))
    command = [sys.executable, "-W", "error::ResourceWarning", "script.py"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def words_of(folder, body):
    with start_script(folder, body) as script:
        output = script.communicate(timeout=120)[0]
    assert script.returncode == 0, output
    return output.split()


@pytest.mark.parametrize(("kind", "sizes"), [("GRU", {"T": [4, 0], "B": 1}), ("LSTM", {"T": 4, "B": [1, 0]})])
def test_a_gear_on_which_the_runtime_aborts_is_refused_and_the_next_compile_works(kind, sizes):
    with pytest.raises(graphgear.ShapeError, match=f"{kind} cannot run") as refusal:
        graphgear.compile(recurrent(kind), dims=sizes)
    assert refusal.value.where["gear"].startswith("2 of 2")
    assert is_folded(elu())


def test_the_interpreter_names_the_node_that_crashed():
    with pytest.raises(graphgear.RunError, match=r'(?s)GRU failed.*GRU "y"'):
        graphgear.interpret(graphgear.load(recurrent("GRU")), {"x": noise(0, 1, 3)})


@pytest.mark.dynamic("Slice")
def test_verify_goes_on_after_the_original_crashes(tmp_path):
    # Data decides the length, so only a real run meets the empty sequence: on every request but the positive one.
    text = """g (float[2,B,3] x) => (float[2,B,3] z) {
        least = ReduceMin<keepdims=0>(x)  is_positive = GreaterOrEqual(least, zero)
        end = Where(is_positive, all, none)  d = Slice(x, none, end)
        y = GRU<hidden_size=5>(d, w, r)  top = ReduceMax<keepdims=0>(y)  nothing = Mul(top, zero)
        z = Add(x, nothing) }"""
    model = parse(text, w=noise(1, 15, 3), r=noise(1, 15, 5), zero=np.float32(0), all=[2], none=[0])
    graphgear.compile(model, dims={"B": [1, 3]}, on_miss="pad").save(tmp_path / "out.gears")
    assert graphgear.verify(model, tmp_path / "out.gears").passed
    feeds = {"x": np.abs(noise(2, 2, 3))}
    assert_same(graphgear.Session(tmp_path / "out.gears").run(None, feeds), run(model, feeds))


@pytest.mark.dynamic("Slice")
def test_verify_reports_a_gear_that_crashes_and_an_original_that_does(tmp_path):
    def cut_at(end):
        # Data hides the end from the compiler.
        hidden = (
            "top = ReduceMax<keepdims=0>(x)  odd = IsNaN(top)  stop = Where(odd, one, end)  d = Slice(x, zero, stop)"
        )
        return recurrent("GRU", hidden, zero=[0], one=[1], end=[end])

    graphgear.compile(cut_at(0), dims={"T": 2, "B": 1}).save(tmp_path / "out.gears")
    (check,) = graphgear.verify(cut_at(2), tmp_path / "out.gears").outputs
    assert check.verdict == "differs"
    with pytest.raises(graphgear.UsageError, match="the original model refuses"):
        graphgear.verify(cut_at(0), tmp_path / "out.gears")


def test_threads_get_their_own_answers_while_others_crash():
    def job(number):
        if number % 4 == 0:
            with pytest.raises(graphgear.ShapeError):
                graphgear.compile(recurrent("GRU"), dims={"T": 0, "B": 1})
        model, feeds = elu(number / 16), {"x": noise(2)}
        (program,) = graphgear.compile(model, dims={"N": 2}).programs
        assert not program.main.find("Erf")
        assert_same(graphgear.interpret(program, feeds), run(model, feeds))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(12)))


def test_verify_leaves_no_file_of_an_original_that_it_has_cut(tmp_path, monkeypatch):
    model = parse("g (float[N] x) => (float[N] y) { r = Relu(x)  y = Neg(r) }")
    graphgear.compile(model, dims={"N": 2}, outputs=["r"]).save(tmp_path / "out")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert graphgear.verify(model, tmp_path / "out").passed
    gc.collect()
    assert not list(scratch.iterdir())


def test_verify_takes_paths_from_the_current_folder(tmp_path, monkeypatch):
    assert is_folded(elu())  # The worker has started somewhere else.
    monkeypatch.chdir(tmp_path)
    Outputs(tmp_path, saved(elu(), "m.onnx"), {"x": noise(2)})
    assert graphgear.verify("m.onnx", "out.gears").passed


def test_a_script_runs_once_and_never_loads_onnxruntime_itself(tmp_path):
    body = """
        print("started", flush=True)
        graphgear.compile("elu.onnx", dims={"N": [2, 4]}, on_miss="pad").save("out.gears")
        print(graphgear.verify("elu.onnx", "out.gears").passed, "onnxruntime" in sys.modules)
    """
    assert words_of(tmp_path, body) == ["started", "True", "False"]


def test_a_python_that_cannot_be_started_is_named_and_is_not_needed_for_a_plain_model(tmp_path):
    saved(parse("g (float[N] x) => (float[N] y) { s = Shape(x)  y = Reshape(x, s) }"), tmp_path / "plain.onnx")
    body = """
        sys.executable = "no-such-python"
        graphgear.compile("plain.onnx", dims={"N": 2}).save("out.gears")
        try:
            graphgear.compile("elu.onnx", dims={"N": 2})
        except graphgear.UsageError as error:
            print("no-such-python" in error.fix)
        sys.frozen = True
        print(elu())
    """
    assert words_of(tmp_path, body) == ["True", "0.50"]


ENDLESS = """g (float[1] x) => (float[1] y) {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[1] v) => (bool again, float[1] w) {
        w = Abs(v)  again = Identity(c) }> }"""
# The script's own children, whichever thread started them.
CHILDREN = """
        from pathlib import Path
        def children():
            return [int(pid) for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]
        def start_endless_run():
            graphgear.compile("endless.onnx").save("endless.gears")
            running = threading.Event()
            def verify():
                graphgear.verify("endless.onnx", "endless.gears", progress=lambda *_: running.set())
            threading.Thread(target=verify, daemon=True).start()
            running.wait()
            threading.Event().wait(0.5)
"""
needs_proc = pytest.mark.skipif(
    not os.access(f"/proc/self/task/{os.getpid()}/children", os.R_OK), reason="needs Linux's list of children"
)


@needs_proc
def test_a_worker_that_was_killed_is_replaced_without_blaming_the_model(tmp_path):
    body = """
        elu()
        (worker,) = children()
        elu()
        print(children() == [worker])
        os.kill(worker, signal.SIGKILL)
        print(elu(), len(children()))
    """
    assert words_of(tmp_path, CHILDREN + body) == ["True", "0.50", "1"]


@needs_proc
def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path):
    saved(parse(ENDLESS, yes=True), tmp_path / "endless.onnx")
    body = """
        start_endless_run()
        print(*children(), flush=True)
        threading.Event().wait()
    """
    with start_script(tmp_path, CHILDREN + body) as script:
        try:
            pid = int(script.stdout.readline())
            worker = os.pidfd_open(pid)
        finally:
            script.kill()
    has_ended = select.select([worker], [], [], 60)[0]
    if not has_ended:
        os.kill(pid, signal.SIGKILL)
    os.close(worker)
    assert has_ended


@needs_proc
def test_a_fork_has_its_own_worker_even_while_the_parents_is_busy(tmp_path):
    saved(parse(ENDLESS, yes=True), tmp_path / "endless.onnx")
    body = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        start_endless_run()
        before = children()
        if os.fork() == 0:
            print(elu(), flush=True)
            sys.exit()
        os.wait()
        print(children() == before)
    """
    assert words_of(tmp_path, CHILDREN + body) == ["0.50", "True"]


@posix_only
def test_an_interrupt_ends_an_endless_run_and_leaves_no_stale_answer(tmp_path):
    saved(parse(ENDLESS, yes=True), tmp_path / "endless.onnx")
    body = """
        graphgear.compile("endless.onnx").save("endless.gears")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            graphgear.verify("endless.onnx", "endless.gears", progress=lambda *_: signal.alarm(1))
        except KeyboardInterrupt:
            print(elu())
    """
    assert words_of(tmp_path, body) == ["0.50"]
