"""The original model on onnxruntime, with its optimiser off."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from graphgear.core.analyses import all_nodes, needed_nodes
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.engines.imports import onnxruntime_module, quiet_options
from graphgear.errors import GraphgearError, ModelError, RunError
from graphgear.interpreting.interpreter import Interpreter
from graphgear.operators.effects import Effect, effect_of
from graphgear.passes.exporting import save

Run = Callable[[Mapping[str, Any]], dict[str, Any]]
"""Feeds to outputs by name. It raises `RunError` if the model refuses them."""


def run_as_written(model: Path | onnx.ModelProto, outputs: Sequence[str]) -> Run:
    """onnxruntime reads the model itself, so that a fault in our own reading cannot hide."""
    try:
        session = onnxruntime_module().InferenceSession(
            str(model) if isinstance(model, Path) else model.SerializeToString(),
            quiet_options(),
            ["CPUExecutionProvider"],
        )
    except Exception as error:  # onnxruntime's exceptions share no base class.
        raise ModelError(
            f"onnxruntime cannot load the original model: {' '.join(str(error).split())[:400]}",
            fix="Results can be compared only for a model that it runs.",
        ) from error

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(outputs, session.run(outputs, dict(feeds))))
        except Exception as error:
            raise RunError(" ".join(str(error).split())[:400]) from error

    return run


def run_program(program: Program) -> Run:
    """A program that ONNX cannot hold is interpreted."""
    outputs = [port.name for port in program.main.ports]
    with tempfile.TemporaryDirectory(prefix="graphgear-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "original.onnx")
        try:
            save(program, path)
            return run_as_written(path, outputs)
        except GraphgearError:
            interpreter = Interpreter(program)
            return lambda feeds: dict(zip(outputs, interpreter.run(feeds)))


def random_outputs(main: Graph) -> set[str]:
    """The outputs that depend on a random operator."""
    names = set()
    for port, output in zip(main.ports, main.outputs):
        nodes = needed_nodes(main, [output])
        graphs = {value for node in nodes for value in node.inputs if isinstance(value, Graph)}
        nodes += [node for graph in graphs for node in all_nodes(graph)]
        if any(effect_of(node.op, [value.type for value in node.inputs]) is Effect.RANDOM for node in nodes):
            names.add(port.name)
    return names
