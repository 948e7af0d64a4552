"""A partition as any converter takes it: each block holds its own weights, and its ports have plain names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import onnx

from graphgear.base.progress import OnProgress
from graphgear.base.wording import show_bytes
from graphgear.compiler.analysis.census import Census, is_static_node
from graphgear.compiler.analysis.cost import WorkTally, multiply_adds
from graphgear.compiler.emit.code import CodeWriter, TypeTable, block_file, describe_block
from graphgear.compiler.partition.partition import Partition
from graphgear.core.graph import Value
from graphgear.core.naming import NamePool
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.engines.vendors.block_files import SIMULATOR_FOLDER
from graphgear.engines.vendors.emulator import WHOLE_BLOCK, Outline, Port, VendorBlock
from graphgear.errors import LimitError
from graphgear.files.checksums import checksum_of
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.writer import (
    WeightFile,
    encode_program,
    interface_names,
    model_fields,
    model_pieces,
    size_of,
    write_pieces,
)
from graphgear.plan.schema import PLAN_FILE, WEIGHTS_FILE, Block, FilePort, FilePorts, Plan


def write_plain_bundle(partition: Partition, folder: Path, progress: OnProgress) -> Plan:
    """The blocks keep their numbers, and the file of weights has only the code's constants and the defaults."""
    weights, types, tally, blocks = WeightFile(WEIGHTS_FILE), TypeTable(), WorkTally(partition.plan), []
    for number, block in enumerate(partition.blocks):
        progress("writing blocks", number, len(partition.blocks))
        encoded = write_plain_block(block.program, folder / block_file(number))
        blocks.append(describe_block(number, block, encoded, types, tally))
    plan = CodeWriter(partition, weights, types, lambda number: number).plan()
    plan.blocks = blocks
    write_pieces(folder / WEIGHTS_FILE, weights.pieces)
    write_plan(plan, folder)
    return plan


def write_plain_block(program: Program, target: Path) -> EncodedGraph:
    return write_block(with_plain_ports(program), target)


def write_block(program: Program, target: Path) -> EncodedGraph:
    """With its weights inside, and its ports as they are."""
    encoded = encode_program(program)
    pieces = model_pieces(model_fields(program, encoded.domains), encoded)
    if (size := size_of(pieces)) > onnx.checker.MAXIMUM_PROTOBUF:
        raise LimitError(
            f"{target.name} would take {show_bytes(size)} with its weights, and one ONNX file holds 2 GB",
            fix=f"Give the converter the bundle's own block, which reads them from {WEIGHTS_FILE}.",
        )
    write_pieces(target, pieces)
    return encoded


def outline_of(program: Program, inputs: Sequence[str], outputs: Sequence[str]) -> Outline:
    """What an emulator needs to know of a block, whose ports were written under these names."""
    main = program.main
    work = sum(multiply_adds(node) or 0 for node in Census(main).heavy_nodes if is_static_node(node))
    return Outline([*map(_port, inputs, main.parameters)], [*map(_port, outputs, main.outputs)], len(main.nodes), work)


def _port(name: str, value: Value) -> Port:
    if not isinstance(value.type, TensorType):
        return Port(name, None, None)
    return Port(name, onnx.helper.tensor_dtype_to_np_dtype(value.type.dtype).name, value.type.shape)


def built_entry(block: Block, compiled: VendorBlock, file: str) -> Block:
    """A block's entry in the plan of a build, where `file` holds what the toolchain has made of it."""
    inputs, outputs = ([FilePort(**port._asdict()) for port in side] for side in (compiled.inputs, compiled.outputs))
    on_cpu = block.operators if compiled.on_cpu == [WHOLE_BLOCK] else dict(Counter(compiled.on_cpu).most_common())
    return msgspec.structs.replace(block, file=file, on_cpu=on_cpu, file_ports=FilePorts(inputs, outputs))


def write_plan(plan: Plan, folder: Path) -> None:
    """With the checksums of all the files that are in the folder now."""

    def checksums(paths: Iterable[Path]) -> dict[str, str]:
        return {path.relative_to(folder).as_posix(): checksum_of(path) for path in sorted(paths) if path.is_file()}

    for_simulator = checksums(folder.glob(f"{SIMULATOR_FOLDER}/**/*"))
    plan = msgspec.structs.replace(plan, checksums=checksums(folder.iterdir()), simulator_checksums=for_simulator)
    (folder / PLAN_FILE).write_bytes(msgspec.json.encode(plan) + b"\n")


def with_plain_ports(program: Program) -> Program:
    """A clone in which each port has a name of its own and no default. A name that is plain already stays."""
    copy = clone(program)
    main, pool = copy.main, NamePool()
    old = interface_names(main)
    pool.taken.update(old)
    names = [
        name if name == _plain(name) and name not in old[:at] else pool.fresh(_plain(name))
        for at, name in enumerate(old)
    ]
    with Edit() as edit:
        for parameter, name in zip(main.parameters, names):
            edit.assign(parameter, "name", name)
            edit.set_default(parameter, None)
        outputs = names[len(main.parameters) :]
        edit.assign(main, "ports", tuple(port._replace(name=name) for port, name in zip(main.ports, outputs)))
    return copy


def _plain(name: str) -> str:
    """Letters, digits and underscores, with a letter first."""
    words = re.sub(r"\W+", "_", name, flags=re.ASCII).lstrip("_")
    return words if words[:1].isalpha() else f"value_{words}"
