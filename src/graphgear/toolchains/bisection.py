"""Finding the node for which a toolchain refuses a block, by giving it parts of the block."""

import re
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from graphgear.engines.isolated_session import IsolatedSession
from graphgear.files.npz import read_npz, write_npz
from graphgear.toolchains.process import Driver, Outcome, Task


class Culprit(NamedTuple):
    node: str
    """The last node of the smallest part that fails."""
    part: onnx.ModelProto


def find_culprit(driver: Driver, task: Task, outcome: Outcome, on_try: Callable[[int], None]) -> Culprit:
    """`on_try` is told how many nodes each part has."""
    block = _Block(task)

    @cache
    def fails(start: int, stop: int) -> bool:
        on_try(stop - start)
        return _symptom(block.tried(driver, start, stop)) == _symptom(outcome)

    nodes = block.model.graph.node
    words = {word.strip("'\".,:;()[]") for word in outcome.failure.split()}
    named = [at for at, node in enumerate(nodes) if {node.name, *node.output} & words - {"", node.op_type}]
    if named and fails(named[-1], named[-1] + 1):
        stop = named[-1] + 1
    else:
        stop = bisect_left(range(len(nodes)), True, lo=1, key=lambda stop: fails(0, stop))
    # Mostly the node fails alone or with a few before it, so the part grows from there.
    length = 1
    while length < stop and not fails(stop - length, stop):
        length *= 2
    length = bisect_left(range(min(length, stop)), True, lo=length // 2 + 1, key=lambda n: fails(stop - n, stop))
    last = nodes[stop - 1]
    return Culprit(f'{last.op_type} "{last.name or last.output[0]}"', block.part(stop - length, stop))


def _symptom(outcome: Outcome) -> tuple[bool, str]:
    """A cut can cause a failure of its own, such as a port of a type that the toolchain lacks. That is not ours."""
    return outcome.file is None, re.sub(r"\d+", "", outcome.failure)[:80]


class _Block:
    def __init__(self, task: Task) -> None:
        self.model = onnx.load(task.model)
        graph = self.model.graph
        self._infos = {info.name: info for info in (*graph.value_info, *graph.input, *graph.output)}
        self._sample = read_npz(task.samples[0])

    def part(self, start: int, stop: int, outputs: list[str] | None = None) -> onnx.ModelProto:
        """These nodes as a model. Unless `outputs` are given, it gives all that the rest of the block reads."""
        graph = self.model.graph
        nodes = graph.node[start:stop]
        made = dict.fromkeys(name for node in nodes for name in node.output if name in self._infos)
        read = dict.fromkeys(name for node in nodes for name in node.input if name)
        weights = {tensor.name: tensor for tensor in graph.initializer if tensor.name in read}
        wanted = {name for node in graph.node[stop:] for name in node.input} | {port.name for port in graph.output}
        outputs = outputs or [name for name in made if name in wanted]
        part = onnx.helper.make_graph(
            nodes,
            "part",
            [self._infos[name] for name in read if name not in made and name not in weights],
            [self._infos[name] for name in outputs],
            list(weights.values()),
            value_info=[self._infos[name] for name in made if name not in outputs],
        )
        return onnx.helper.make_model(part, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)

    def tried(self, driver: Driver, start: int, stop: int) -> Outcome:
        part = self.part(start, stop)
        inputs, outputs = [port.name for port in part.graph.input], [port.name for port in part.graph.output]
        with tempfile.TemporaryDirectory(prefix="graphgear-") as scratch:
            folder = Path(scratch)
            task = Task(folder / "part.onnx", inputs, outputs, [folder / "sample.npz"], folder / "results.npz")
            onnx.save(part, task.model)
            write_npz(task.samples[0], self._values(inputs, start).items())
            (folder / "built").mkdir()
            return driver.run([task], folder / "built")[0]

    def _values(self, names: list[str], start: int) -> dict[str, Any]:
        """What these values hold before the node at `start`, when the block runs on its sample."""
        values = dict(self._sample)
        if inner := [name for name in names if name not in values]:
            before = self.part(0, start, inner)
            feeds = {port.name: values[port.name] for port in before.graph.input}
            values |= zip(inner, IsolatedSession(before.SerializeToString()).run(inner, feeds))
        return {name: values[name] for name in names}
