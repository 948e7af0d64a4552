"""Finding the node for which a toolchain refuses a block, by giving it parts of the block."""

import re
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.compiler.partition.blocks import cut_out
from graphgear.core.graph import Node, Value
from graphgear.core.program import Program
from graphgear.engines.isolated_session import IsolatedSession
from graphgear.engines.vendors.emulator import Emulator
from graphgear.files.npz import read_npz, write_npz
from graphgear.toolchains.attempts import Attempt, Task, try_task
from graphgear.toolchains.plain_blocks import outline_of, write_plain_block


class Culprit(NamedTuple):
    node: Node
    """The last node of the smallest part that fails, as a node of the block."""
    part: Program


def find_culprit(
    emulator: Emulator, block: Program, task: Task, refusal: Attempt, on_try: Callable[[int], None]
) -> Culprit:
    """`task` is the one that gave the toolchain the block. `on_try` is told how many nodes each part has."""
    parts, nodes = _Parts(block, task), block.main.nodes

    @cache
    def fails(start: int, stop: int) -> bool:
        on_try(stop - start)
        return _symptom(parts.attempt(emulator, start, stop)) == _symptom(refusal)

    named = _named_nodes(block, task, refusal.failure)
    if named and fails(named[-1], named[-1] + 1):
        stop = named[-1] + 1
    else:
        stop = bisect_left(range(len(nodes)), True, lo=1, key=lambda stop: fails(0, stop))
    # Mostly the node fails alone or with a few before it, so the part grows from there.
    length = 1
    while length < stop and not fails(stop - length, stop):
        length *= 2
    length = bisect_left(range(min(length, stop)), True, lo=length // 2 + 1, key=lambda n: fails(stop - n, stop))
    return Culprit(nodes[stop - 1], cut_out(block, block.main, nodes[stop - length : stop]).program)


def _named_nodes(block: Program, task: Task, failure: str) -> list[int]:
    """The positions of the nodes that a toolchain's message names, or whose results it names."""
    words = {word.strip("'\".,:;()[]") for word in failure.split()} - {""}
    port_names = dict(zip(block.main.outputs, (port.name for port in task.outline.outputs)))
    return [
        at
        for at, node in enumerate(block.main.nodes)
        if {node.name, *(port_names.get(value, value.name) for value in node.outputs)} & words - {node.op.name}
    ]


def _symptom(attempt: Attempt) -> tuple[bool, str]:
    """A cut can cause a failure of its own, such as a port of a type that the toolchain lacks. That is not ours."""
    return attempt.block is None, re.sub(r"\d+", "", attempt.failure)[:80]


class _Parts:
    """Runs of a block's nodes, each fed what it would be fed when the block runs on its sample."""

    def __init__(self, block: Program, task: Task) -> None:
        self._block = block
        sample = read_npz(task.samples[0])
        self._quantise = task.quantise
        ports = zip(block.main.parameters, task.outline.inputs)
        self._arrays: dict[Value, Any] = {parameter: sample[port.name] for parameter, port in ports}

    def attempt(self, emulator: Emulator, start: int, stop: int) -> Attempt:
        part = cut_out(self._block, self._block.main, self._block.main.nodes[start:stop])
        with tempfile.TemporaryDirectory(prefix="graphgear-") as scratch:
            folder = Path(scratch)
            self._compute(part.inputs, start, folder / "before.onnx")
            model, sample = folder / "part.onnx", folder / "sample.npz"
            written = write_plain_block(part.program, model)
            write_npz(sample, self._feeds(written.inputs, part.inputs).items())
            outline = outline_of(part.program, written.inputs, written.outputs)
            attempt = try_task(emulator, Task(model, outline, [sample], self._quantise))
        if attempt.block is not None:
            emulator.free(attempt.block)
        return attempt

    def _compute(self, values: Sequence[Value], stop: int, model: Path) -> None:
        """Those of the values that are not known yet, by running the nodes before `stop`."""
        if missing := [value for value in values if value not in self._arrays]:
            before = cut_out(self._block, self._block.main, self._block.main.nodes[:stop], missing)
            feeds = self._feeds(write_plain_block(before.program, model).inputs, before.inputs)
            self._arrays |= zip(missing, IsolatedSession(model).run(None, feeds))

    def _feeds(self, names: Sequence[str], values: Sequence[Value]) -> dict[str, Any]:
        return {name: self._arrays[value] for name, value in zip(names, values)}
