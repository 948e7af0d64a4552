"""The bundle: a folder of blocks, one file of weights, and the plan."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path

import msgspec

from graphgear.compiler.analysis.census import Census, by_operator, is_light
from graphgear.compiler.analysis.cost import WorkTally
from graphgear.compiler.emit.bundle_folder import require_replaceable
from graphgear.compiler.emit.joined_model import Member, can_be_joined, join_blocks
from graphgear.compiler.partition.blocks import cut_gear
from graphgear.compiler.partition.placement import Placer
from graphgear.compiler.partition.sections import link_sections
from graphgear.compiler.partition.slot_types import TypeTable
from graphgear.core.graph import Constant, Graph
from graphgear.core.program import Program
from graphgear.core.types import numpy_dtype
from graphgear.errors import ModelError
from graphgear.files.staging import staged
from graphgear.onnx_io.encoder import EncodedGraph, Encoder
from graphgear.onnx_io.writer import (
    Pieces,
    WeightFile,
    interface_names,
    model_fields,
    model_pieces,
    size_of,
    write_pieces,
    write_with_checksum,
)
from graphgear.passes.masking.sections import Section
from graphgear.plan.data import Data, written_out
from graphgear.plan.schema import PLAN_FILE, WEIGHTS_FILE, Block, Code, Joined, Plan
from graphgear.targets.target import Target

_MAX_WRITTEN_OUT = 16


def write_bundle(
    path: Path,
    plan: Plan,
    gears: Sequence[Program],
    sections: Sequence[Sequence[Section]],
    target: Target | None,
    *,
    require_static: bool,
) -> int:
    """Write `gears`, which end with the fallback if the plan has one. Return the bytes written."""
    require_replaceable(path)
    tally = WorkTally(plan)
    writer = _BundleWriter(gears, tally, Placer(target, with_host_blocks=bool(target or plan.masking)))
    coded = [
        msgspec.structs.replace(entry, code=writer.add_gear(gear, parts))
        for entry, gear, parts in zip(plan.gears, gears, sections)
    ]
    if require_static:
        tally.require_static()
    report = msgspec.structs.replace(plan.report, work=copy(tally.work))  # Before the fallback is counted.
    fallback = plan.fallback and msgspec.structs.replace(plan.fallback, code=writer.add_gear(gears[-1], sections[-1]))
    inputs = [
        msgspec.structs.replace(entry, default=writer.add_constant(parameter.default))
        if isinstance(parameter.default, Constant)
        else entry
        for entry, parameter in zip(plan.inputs, gears[0].main.parameters)
    ]
    full = msgspec.structs.replace(
        plan,
        inputs=inputs,
        gears=coded,
        report=report,
        fallback=fallback,
        blocks=writer.blocks,
        types=writer.types.listed,
        sections=writer.sections,
        weights_bytes=writer.weights.size,
        joined=writer.join_blocks(),
    )
    files = writer.files | {WEIGHTS_FILE: writer.weights.pieces}
    with staged(path, keep=gears[0].sources) as draft:
        draft.mkdir()
        full.checksums = {name: write_with_checksum(draft / name, pieces) for name, pieces in files.items()}
        return sum(map(size_of, files.values())) + write_pieces(draft / PLAN_FILE, [msgspec.json.encode(full), b"\n"])


class _BundleWriter:
    def __init__(self, gears: Sequence[Program], tally: WorkTally, placer: Placer) -> None:
        self.program = gears[0]
        self.encoder = Encoder(name for gear in gears for name in interface_names(gear.main))
        self.weights = WeightFile(WEIGHTS_FILE, self.encoder.tensors)
        self.blocks: list[Block] = []
        self.types = TypeTable()
        self.sections: list[Code] = []
        self.files: dict[str, Pieces] = {}
        self._tally = tally
        self._placer = placer
        self._members: list[Member] = []
        self._fields: dict[frozenset[str], bytes] = {}
        self._section_numbers: dict[Graph, int] = {}
        self._block_numbers: dict[bytes, int] = {}

    def add_gear(self, gear: Program, sections: Sequence[Section]) -> Code:
        if len(sections) > 1:
            return link_sections(gear, sections, self._add_section, self.types)
        return cut_gear(gear, self, self._placer)

    def add_block(self, block: Census, *, is_whole_gear: bool, on_host: bool = False) -> int:
        """Equal blocks are stored once. The encoder gives a weight the same name in all, so their nodes tell."""
        encoded = self.encoder.encode(block.graph, is_interface=is_whole_gear, with_defaults=False)
        number = len(self.blocks) if is_whole_gear else self._block_numbers.setdefault(encoded.fields, len(self.blocks))
        if number == len(self.blocks):
            name = f"block-{number:03}.onnx"
            self.files[name] = self._model(encoded)
            is_host = on_host and not block.heavy_nodes
            multiply_adds = self._tally.add_block(block)
            light = is_host or is_light(block.graph, encoded.initializers.values(), multiply_adds)
            operators = by_operator({op: len(nodes) for op, nodes in block.by_op.items()})
            input_types = self.types.numbers(value.type for value in block.graph.parameters)
            output_types = self.types.numbers(value.type for value in block.graph.outputs)
            ports = encoded.inputs, encoded.outputs, input_types, output_types
            self.blocks.append(Block(name, *ports, operators, block.is_static, is_host, light))
            if not light and can_be_joined(block.graph):
                self._members.append(Member(number, block, encoded))
        return number

    def add_constant(self, constant: Constant) -> Data:
        tensor = constant.tensor
        dtype = numpy_dtype(tensor.dtype)
        if dtype.isbuiltin != 1:
            raise ModelError(
                f'the {dtype} constant "{constant.name}" would have to be fed to a block, which numpy cannot do',
                fix="Write one .onnx file instead of a bundle.",
            )
        if dtype.hasobject or (tensor.size <= _MAX_WRITTEN_OUT and dtype.kind in "biu"):
            return written_out(tensor.numpy())
        return Data(dtype.name, list(tensor.shape), self.weights.add(tensor))

    def join_blocks(self) -> list[Joined]:
        if "" not in self.program.opsets:  # Then there is no If.
            return []
        joined = list(join_blocks(self._members, self.weights, self.program.opsets[""]))
        self.files |= {entry.file: self._model(graph) for entry, graph in joined}
        return [entry for entry, _ in joined]

    def _add_section(self, section: Program) -> int:
        if section.main not in self._section_numbers:
            self._section_numbers[section.main] = len(self.sections)
            self.sections.append(cut_gear(section, self, self._placer, is_section=True))
        return self._section_numbers[section.main]

    def _model(self, graph: EncodedGraph) -> Pieces:
        domains = frozenset(graph.domains)
        if domains not in self._fields:
            self._fields[domains] = model_fields(self.program, domains)
        return model_pieces(self._fields[domains], graph, self.weights)
