"""Many nodes, many bytes, many requests, and the time to start."""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.clocks import Row, cpu_seconds, cpu_seconds_once, isolated, peak_bytes

_SIDE = 2500
_LAYER_BYTES = 4 * _SIDE * _SIDE


def node_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [isolated(_write_layers, Path(folder, f"{nodes}.onnx"), nodes) for nodes in (10_000, 100_000)]
        by_command, from_python = (isolated(_seconds_by_size, way, *paths) for way in (_by_command, _from_python))
        ours, theirs = isolated(_clone_seconds, paths[1])
    return [
        _growth("Compiling 100,000 nodes against 10,000, with the command", *by_command, at_most=13),
        _growth("The same from Python, where the collector is left as it is", *from_python, at_most=None),
        Row(
            "Cloning 100,000 nodes against onnx-ir",
            theirs / ours,
            "x as fast",
            3,
            None,
            f"{ours:.2f} s against {theirs:.2f} s",
        ),
    ]


def memory_rows() -> list[Row]:
    rows = []
    for layers, is_external in ((100, True), (40, False)):
        with tempfile.TemporaryDirectory() as folder:
            path = isolated(_write_weights, Path(folder, "big.onnx"), layers, is_external)
            peak = isolated(_peak_bytes, path)
        if is_external:
            rows.append(Row("Peak memory for 2.5 GB of external weights, four gears", peak / 1e6, "MB", None, 400))
        else:
            ratio = peak / (layers * _LAYER_BYTES)
            rows.append(
                Row(
                    "Peak memory for a 1 GB inline model, four gears",
                    ratio,
                    "x its size",
                    None,
                    1.3,
                    f"{peak / 1e6:.0f} MB",
                )
            )
    return rows


def start_rows() -> list[Row]:
    commands = [[str(Path(sys.executable).with_name("graphgear")), "--help"], [sys.executable, "-c", "import numpy"]]
    ours, numpy = np.min([[_wall_seconds(command) for command in commands] for _ in range(10)], axis=0)
    detail = f"{ours * 1e3:.0f} ms against {numpy * 1e3:.0f} ms"
    return [Row("graphgear --help against importing numpy", ours / numpy, "x", None, 2, detail)]


def planner_rows() -> list[Row]:
    from graphgear import choose_gears

    lengths = np.random.default_rng(0).lognormal(np.log(30), 0.8, 1_000_000).round().clip(1, 512).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traffic.csv")
        np.savetxt(path, lengths, "%d", header="length", comments="")
        seconds, choice = cpu_seconds(lambda: choose_gears(path, 4)), choose_gears(path, 4)
    sizes = ", ".join(str(gear["length"]) for gear in choice.gears)
    detail = f"{sizes}; the best 4 powers of two {choice.powers_of_two_waste:.1%}, one gear {choice.one_gear_waste:.1%}"
    return [
        Row("Waste of 4 planned gears on log-normal lengths", 100 * choice.waste, "%", detail=detail),
        Row("Planning them from a million rows", seconds, "s"),
    ]


def _write_layers(path: Path, size: int) -> Path:
    """Layers of five nodes, each with a weight of its own and some shape arithmetic."""
    nodes, weights, random = [], [], np.random.default_rng(0)
    for layer in range(size // 5):
        x, (w, shape, product, active, total) = f"x{layer}", (f"{part}{layer}" for part in "wspat")
        weights.append(onnx.numpy_helper.from_array(random.random((8, 8), np.float32), w))
        nodes += [
            helper.make_node("Shape", [x], [shape]),
            helper.make_node("MatMul", [x, w], [product]),
            helper.make_node("Tanh", [product], [active]),
            helper.make_node("Add", [active, x], [total]),
            helper.make_node("Reshape", [total, shape], [f"x{layer + 1}"]),
        ]
    return _save(path, nodes, weights, 8)


def _write_weights(path: Path, layers: int, is_external: bool) -> Path:
    nodes, weights, random = [], [], np.random.default_rng(0)
    with path.with_suffix(".data").open("wb") as data:
        for layer in range(layers):
            nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"]))
            weight = onnx.numpy_helper.from_array(random.random((_SIDE, _SIDE), np.float32), f"w{layer}")
            if is_external:
                onnx.external_data_helper.set_external_data(weight, Path(data.name).name, data.tell(), _LAYER_BYTES)
                data.write(weight.raw_data)
                weight.ClearField("raw_data")
            weights.append(TensorProto.FromString(weight.SerializeToString()))  # The copy lets the bytes go.
    return _save(path, nodes, weights, _SIDE)


def _save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> Path:
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]
        for name in ("x0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "layers", *ends, weights)
    path.write_bytes(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
    )
    return path


def _growth(what: str, small: float, large: float, at_most: float | None) -> Row:
    return Row(what, large / small, "x", None, at_most, f"{large:.2f} s against {small:.2f} s")


def _seconds_by_size(compile_: Callable[[Path, Path], object], small: Path, large: Path) -> tuple[float, float]:
    """The mean of each. Ten small runs take turns with a large one, so both meet as many slow spells of the machine.

    The best runs would not compare: a short one can fall wholly in a fast spell, and a long one cannot.
    """
    out = small.with_name("out")

    def seconds(path: Path) -> float:
        return cpu_seconds_once(lambda: compile_(path, out), out)

    seconds(small)  # For the imports.
    turns = [(np.mean([seconds(small) for _ in range(10)]), seconds(large)) for _ in range(5)]
    return tuple(np.mean(turns, axis=0))


def _by_command(path: Path, out: Path) -> None:
    from graphgear.cli import graphgear

    with redirect_stdout(io.StringIO()):
        graphgear(["compile", str(path), "-o", str(out), "--dim", "rows=1,2"], standalone_mode=False)


def _from_python(path: Path, out: Path) -> None:
    from graphgear import compile

    compile(path, dims={"rows": [1, 2]}).save(out)


def _clone_seconds(path: Path) -> tuple[float, float]:
    import onnx_ir

    import graphgear

    program = graphgear.load(path)
    pairs = zip(program.main.find("MatMul"), graphgear.ir.clone(program).main.find("MatMul"))
    assert all(old.inputs[1] is new.inputs[1] for old, new in pairs), "a weight was copied"
    ours = cpu_seconds(lambda program=program: graphgear.ir.clone(program))
    del program, pairs  # Or the collector would scan them on onnx-ir's time.
    return ours, cpu_seconds(onnx_ir.load(path).clone)


def _peak_bytes(path: Path) -> int:
    import graphgear

    compiled = graphgear.compile(path, dims={"rows": [1, 2, 4, 8]})
    compiled.save(path.with_name("out.gears"))
    compiled.save(path.with_name("out.onnx"))
    return peak_bytes()


def _wall_seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start
