"""The bundle: a folder of blocks, one file of weights, and the plan."""

import dataclasses
from collections import Counter
from copy import copy
from functools import cache
from pathlib import Path

import msgspec

from graphgear.compiler.analysis.census import by_operator, is_static_node
from graphgear.compiler.analysis.cost import WorkTally
from graphgear.compiler.emit.code import CodeWriter, TypeTable, describe_block
from graphgear.compiler.emit.joined_model import Member, can_be_joined, join_blocks
from graphgear.compiler.partition.partition import Partition
from graphgear.core.program import Program
from graphgear.errors import OutputError
from graphgear.files.outputs import MADE_BY_FILE_BROWSERS, bundle_files
from graphgear.files.staging import staged
from graphgear.onnx_io.encoder import EncodedGraph, Encoder
from graphgear.onnx_io.writer import (
    Pieces,
    WeightFile,
    model_fields,
    model_pieces,
    size_of,
    write_pieces,
    write_with_checksum,
)
from graphgear.plan.schema import PLAN_FILE, WEIGHTS_FILE, Block, Joined
from graphgear.targets.target import Target


def write_bundle(
    path: Path, partition: Partition, target: Target | None = None, *, require_static: bool = False
) -> int:
    """Return the bytes written."""
    _require_replaceable(path)
    store = _BlockStore(partition, target)
    writer = CodeWriter(partition, store.weights, store.types, cache(store.add))
    for routine in partition.gears[: len(partition.plan.gears)]:
        writer.write(routine)
    if require_static:
        store.tally.require_static()
    report = msgspec.structs.replace(partition.plan.report, work=copy(store.tally.work))  # Without the fallback's.
    plan = writer.plan()
    plan.report, plan.blocks, plan.joined = report, store.blocks, store.join_blocks()
    files = store.files | {WEIGHTS_FILE: store.weights.pieces}
    with staged(path, keep=partition.sources) as draft:
        draft.mkdir()
        plan.checksums = {name: write_with_checksum(draft / name, pieces) for name, pieces in files.items()}
        return sum(map(size_of, files.values())) + write_pieces(draft / PLAN_FILE, [msgspec.json.encode(plan), b"\n"])


def _require_replaceable(target: Path) -> None:
    """Only an empty folder may be replaced, or one that holds a bundle and nothing else."""
    if not target.exists():
        return
    fix = "Choose another output path, or remove it yourself."
    if not target.is_dir():
        raise OutputError(f"{target} is a file, and a bundle is a folder", fix=fix)
    present = {entry.name for entry in target.iterdir()} - MADE_BY_FILE_BROWSERS
    if not present:
        return
    if not (ours := bundle_files(target)):
        raise OutputError(f"{target} is a folder that is not a bundle, and will not be overwritten", fix=fix)
    if others := present - ours:
        raise OutputError(f"{target} holds {min(others)}, which is no part of the bundle and would be lost", fix=fix)


class _BlockStore:
    """The files of a bundle's blocks. One encoder gives a weight the same name in all."""

    def __init__(self, partition: Partition, target: Target | None) -> None:
        self._partition = partition
        self._target = target
        self._encoder = Encoder(partition.interface)
        self.weights = WeightFile(WEIGHTS_FILE, self._encoder.tensors)
        self.types = TypeTable()
        self.tally = WorkTally(partition.plan)
        self.blocks: list[Block] = []
        self.files: dict[str, Pieces] = {}
        self._members: list[Member] = []
        self._fields: dict[frozenset[str], bytes] = {}
        self._numbers: dict[tuple[bytes, bool], int] = {}

    def add(self, index: int) -> int:
        """Store one of the partition's blocks, unless an equal one is there. Return its number in the bundle."""
        block, new = self._partition.blocks[index], len(self.blocks)
        encoded = self._encoder.encode(block.program.main, is_interface=block.is_whole_gear, with_defaults=False)
        number = new if block.is_whole_gear else self._numbers.setdefault((encoded.fields, block.on_host), new)
        if number == new:
            entry = describe_block(number, block, encoded, self.types, self.tally)
            if self._target is not None and not block.on_host:
                left = filter(self._target.leaves_on_cpu, filter(is_static_node, block.program.main.nodes))
                entry.on_cpu = by_operator(Counter(node.op for node in left))
            self.blocks.append(entry)
            self.files[entry.file] = self._model(block.program, encoded)
            if not entry.light and can_be_joined(block.program.main):
                self._members.append(Member(number, block.census, encoded))
        return number

    def join_blocks(self) -> list[Joined]:
        programs = [block.program for block in self._partition.blocks]
        # A block that was read from a bundle knows only the opsets that it uses.
        opsets = {domain: version for program in programs for domain, version in program.opsets.items()}
        if "" not in opsets:  # Then there is no If.
            return []
        joined = list(join_blocks(self._members, self.weights, opsets[""]))
        for entry, graph in joined:
            self.files[entry.file] = self._model(dataclasses.replace(programs[0], opsets=opsets), graph)
        return [entry for entry, _ in joined]

    def _model(self, program: Program, graph: EncodedGraph) -> Pieces:
        domains = frozenset(graph.domains)
        if domains not in self._fields:
            self._fields[domains] = model_fields(program, domains)
        return model_pieces(self._fields[domains], graph, self.weights)
