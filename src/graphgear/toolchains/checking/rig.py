"""A partition's whole plan, run with any of its nodes on the emulator and the others on onnxruntime."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.base.progress import no_progress
from graphgear.base.wording import one_line
from graphgear.compiler.partition.blocks import Cutout, cut_out
from graphgear.compiler.partition.partition import Partition
from graphgear.core.graph import Constant, Node, Value
from graphgear.core.program import Program
from graphgear.engines.messages import EngineFailed
from graphgear.engines.vendors.emulator import ToolchainFailed
from graphgear.errors import GraphgearError, RunError
from graphgear.files.request_files import Feeds
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE
from graphgear.plan.schema import Plan
from graphgear.runtime.backends.contract import Loaded, ModelFile
from graphgear.runtime.session import Session
from graphgear.toolchains.checking.runners import Runners
from graphgear.toolchains.plain_blocks import write_plain_bundle


@dataclass(frozen=True, eq=False)
class Case:
    """One request of the check."""

    name: str
    read: Callable[[], Feeds]
    is_given: bool = False
    block: int | None = None
    """If no request reaches a block, it is fed directly."""
    earlier_steps: Sequence[Feeds] = ()
    """If there are any, a state takes them and then the request. None of them has the carried inputs."""
    spares: Callable[[], Iterable["Case"]] = tuple
    """Made-up requests like this one, with other random numbers."""

    def with_feeds(self, feeds: Feeds) -> "Case":
        return replace(self, read=dict(feeds).copy)


@dataclass(frozen=True, eq=False)
class Stretch:
    """The nodes of a block from `start` to `stop`, which run on the emulator."""

    program: Program
    start: int
    stop: int

    @classmethod
    def whole(cls, program: Program) -> "Stretch":
        return cls(program, 0, program.main.node_count)

    @property
    def nodes(self) -> list[Node]:
        return self.program.main.nodes[self.start : self.stop]

    @cached_property
    def pieces(self) -> list[tuple[Cutout, bool]]:
        """All of the block in order, each piece with whether it is emulated."""
        main, nodes = self.program.main, self.program.main.nodes
        if (self.start, self.stop) == (0, len(nodes)):
            return [(Cutout(self.program, [*main.parameters], main.outputs), True)]
        piece_of = self._piece_of_each_node()
        groups = [([node for node in nodes if piece_of[node] == piece], piece == 1) for piece in range(3)]
        pieces = [(cut_out(self.program, main, group), is_emulated) for group, is_emulated in groups]
        return [(cutout, is_emulated) for cutout, is_emulated in pieces if cutout.outputs]

    def _piece_of_each_node(self) -> dict[Node, int]:
        """0 before the stretch, 1 in it and 2 after it. Without its Q/DQ nodes, an operator would run in floats."""
        nodes = self.program.main.nodes
        piece_of = {node: (at >= self.start) + (at >= self.stop) for at, node in enumerate(nodes)}
        for node in nodes:
            if node.kind == QUANTISE and (makers := [value.producer for value in node.inputs if value.producer]):
                piece_of[node] = max(piece_of[maker] for maker in makers)
        for node in reversed(nodes):
            if node.kind == DEQUANTISE:
                piece_of[node] = min((piece_of.get(user, 2) for user in node.output.users), default=2)
        return piece_of


Layout = Mapping[int, Stretch]
"""By block, what is emulated. A block that is not listed runs on onnxruntime."""
RunProgram = Callable[[Program, Sequence[Any], bool], list[Any]]
"""From a program, its inputs and whether it is to be emulated, to its outputs."""


class Refused(GraphgearError):
    """The toolchain refused a block, crashed on it, or gave no answer."""

    def __init__(self, block: int, failure: ToolchainFailed) -> None:
        super().__init__(failure.message if failure.step == "compile" else f"on the emulator, {failure.message}")
        self.block = block
        self.failure = failure


class Answer(NamedTuple):
    outputs: dict[str, Any]
    runs: Counter[int]
    """How often each block ran."""


class Rig:
    """A request goes through a `Session`, and so takes the way that it will take in the build."""

    def __init__(self, partition: Partition, folder: Path, runners: Runners) -> None:
        folder.mkdir()
        self.partition = partition
        self.folder = folder
        self.runners = runners
        self.plan = write_plain_bundle(partition, folder, no_progress)
        self.session = Session(folder, backend=_Backend(folder, self.plan))

    def answer(
        self, case: Case, layout: Layout | None = None, run: RunProgram | None = None, max_runs: float = math.inf
    ) -> Answer:
        """Raise `Refused`, or `RunError`, as when a block runs more than `max_runs` times."""
        runs, run_program = Counter[int](), run or self.runners.run

        def run_block(number: int, inputs: list[Any]) -> list[Any]:
            runs[number] += 1
            if runs[number] > max_runs:
                raise RunError("a loop does not end")
            try:
                if layout and number in layout:
                    return _run_pieces(layout[number], inputs, run_program)
                return run_program(self.partition.blocks[number].program, inputs, False)
            except ToolchainFailed as failure:
                raise Refused(number, failure) from None
            except EngineFailed as error:
                raise RunError(f"the run failed: {one_line(error)}", fix="Check the inputs' values.") from error

        self.runners.restart()
        if case.block is not None:
            outputs = run_block(case.block, [*case.read().values()])
            return Answer(dict(zip(self.plan.blocks[case.block].outputs, outputs)), runs)
        server = self.session.new_state() if case.earlier_steps else self.session
        for feeds in (*case.earlier_steps, case.read()):
            outputs = server.run(None, feeds, run_block)
        return Answer({port.name: value for port, value in zip(self.plan.outputs, outputs)}, runs)

    def inputs_by_block(self, case: Case) -> dict[int, list[Any]]:
        """What onnxruntime last feeds each block that the case reaches, in the order of their first runs."""
        numbers = {block.program: number for number, block in enumerate(self.partition.blocks)}
        found: dict[int, list[Any]] = {}

        def recording(program: Program, inputs: Sequence[Any], _: bool) -> list[Any]:
            found[numbers[program]] = [*inputs]
            return self.runners.on_cpu(program, inputs)

        self.answer(case, run=recording)
        return found

    def name_of(self, block: int) -> str:
        return Path(self.plan.blocks[block].file).stem


class _Backend:
    """It loads nothing. The run options of each request are the function that runs a block, by its number."""

    runs_joined_models = False

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._blocks: dict[Path | bytes, tuple[int, list[str]]] = {
            folder / block.file: (number, block.inputs) for number, block in enumerate(plan.blocks)
        }

    def load(self, model: ModelFile) -> Loaded:
        number, inputs = self._blocks[model.source]
        return Loaded(lambda _, feeds, run_block: run_block(number, [feeds.get(name) for name in inputs]), {})


def _run_pieces(stretch: Stretch, inputs: list[Any], run: RunProgram) -> list[Any]:
    main = stretch.program.main
    arrays: dict[Value, Any] = dict(zip(main.parameters, inputs))
    for (program, taken, given), is_emulated in stretch.pieces:
        arrays.update(zip(given, run(program, [arrays[value] for value in taken], is_emulated)))
    return [
        value.numpy() if value not in arrays and isinstance(value, Constant) else arrays[value]
        for value in main.outputs
    ]
