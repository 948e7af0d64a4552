"""The original model on onnxruntime, with its optimiser off and in the worker process."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import EncodeError

from graphgear.base.wording import one_line
from graphgear.core.analyses import all_nodes, needed_nodes
from graphgear.core.graph import Graph, Node
from graphgear.core.program import Program
from graphgear.engines.isolated_session import IsolatedSession
from graphgear.engines.messages import EngineFailed
from graphgear.errors import GraphgearError, ModelError, RunError
from graphgear.interpreting.interpreter import Interpreter
from graphgear.operators.table import Effect, effect_of
from graphgear.passes.export import save

Run = Callable[[Mapping[str, Any]], dict[str, Any]]
"""Feeds to outputs by name. It raises `RunError` if the model refuses them, or crashes on them."""


def run_as_written(model: Path | onnx.ModelProto, outputs: Sequence[str]) -> Run:
    """onnxruntime reads the model itself, so that a fault in our own reading cannot hide."""
    try:
        session = IsolatedSession(model if isinstance(model, Path) else model.SerializeToString())
    except (EngineFailed, EncodeError, ValueError) as error:  # Protobuf cannot serialise 2 GB.
        raise ModelError(
            f"onnxruntime cannot load the original model: {' '.join(str(error).split())[:400]}",
            fix="Results can be compared only for a model that it runs.",
        ) from error

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(outputs, session.run(outputs, feeds)))
        except EngineFailed as error:
            raise RunError(one_line(error)[:400]) from error

    return run


def run_program(program: Program) -> Run:
    """A program that ONNX cannot hold is interpreted."""
    outputs = [port.name for port in program.main.ports]
    try:
        return _SavedProgram(program, outputs)
    except GraphgearError:
        interpreter = Interpreter(program)
        return lambda feeds: dict(zip(outputs, interpreter.run(feeds)))


class _SavedProgram:
    """A `Run` that keeps its file for as long as it lives, since the model is loaded again after a crash."""

    def __init__(self, program: Program, outputs: Sequence[str]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="graphgear-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        save(program, folder / "original.onnx", check=False)  # onnxruntime is the judge here.
        self._run = run_as_written(folder / "original.onnx", outputs)

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return self._run(feeds)


def random_outputs(main: Graph) -> set[str]:
    """The outputs that depend on a random operator."""
    return outputs_after(main, lambda node: effect_of(node.op, [each.type for each in node.inputs]) is Effect.RANDOM)


def outputs_after(main: Graph, is_source: Callable[[Node], bool]) -> set[str]:
    """The outputs that depend on such a node."""
    names = set()
    for port, output in zip(main.ports, main.outputs):
        nodes = needed_nodes(main, [output])
        graphs = {value for node in nodes for value in node.inputs if isinstance(value, Graph)}
        nodes += [node for graph in graphs for node in all_nodes(graph)]
        if any(map(is_source, nodes)):
            names.add(port.name)
    return names
