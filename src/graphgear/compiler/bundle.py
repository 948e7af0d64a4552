"""The bundle: a folder of blocks, one file of weights, and the plan."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from graphgear.compiler.cutting import cut_gear
from graphgear.compiler.findings import count_operators
from graphgear.core.graph import Constant, Graph
from graphgear.core.program import Program
from graphgear.core.types import numpy_dtype
from graphgear.errors import ModelError, OutputError
from graphgear.files.staging import staged
from graphgear.onnx_io.encoder import Encoder
from graphgear.onnx_io.writer import Pieces, WeightFile, interface_names, model_fields, model_pieces, write_pieces
from graphgear.plan.data import written_out
from graphgear.plan.schema import PLAN_FILE, WEIGHTS_FILE, Block, Data, Plan

_MAX_WRITTEN_OUT = 16
_MAX_NESTED_BLOCKS = 32
_MIN_NESTED_BYTES = 1 << 20
# Inside a branch, convolutions lose onnxruntime's layout rewrite.
_SLOWER_IN_A_BRANCH = ("Conv", "QLinearConv", "ConvInteger", "com.microsoft.FusedConv", "QuantizeLinear")
_PACKERS = ("MatMul", "Gemm", "MatMulInteger", "LSTM", "GRU", "com.microsoft.MatMulNBits", "com.microsoft.Attention")


def write_bundle(target: Path, plan: Plan, gears: Sequence[Program]) -> int:
    """Write `gears`, which end with the fallback if the plan has one. Return the bytes written."""
    _require_replaceable(target)
    writer = _BundleWriter(gears[0])
    described = [*plan.gears, *filter(None, [plan.fallback])]
    coded = [
        msgspec.structs.replace(entry, code=cut_gear(gear, writer.add_block, writer.add_constant))
        for entry, gear in zip(described, gears)
    ]
    inputs = [
        msgspec.structs.replace(port, default=writer.add_constant(p.default))
        if isinstance(p.default, Constant)
        else port
        for port, p in zip(plan.inputs, gears[0].main.parameters)
    ]
    full = msgspec.structs.replace(
        plan,
        inputs=inputs,
        gears=coded[: len(plan.gears)],
        fallback=coded[-1] if plan.fallback else None,
        blocks=writer.blocks,
        weights_bytes=writer.weights.size,
        blocks_nest=writer.nests(plan),
    )
    files = writer.files | {WEIGHTS_FILE: writer.weights.pieces}
    files[PLAN_FILE] = [msgspec.json.encode(full), b"\n"]
    with staged(target, keep=gears[0].sources) as draft:
        draft.mkdir()
        return sum(write_pieces(draft / name, pieces) for name, pieces in files.items())


class _BundleWriter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.encoder = Encoder(interface_names(program.main))
        self.weights = WeightFile(WEIGHTS_FILE)
        self.blocks: list[Block] = []
        self.files: dict[str, Pieces] = {}
        self._whole_gears: list[Graph] = []
        self._fields: dict[frozenset[str], bytes] = {}

    def add_block(self, graph: Graph, is_whole_gear: bool) -> int:
        encoded = self.encoder.encode(graph, is_interface=is_whole_gear, with_defaults=False)
        name, domains = f"block-{len(self.blocks):03}.onnx", frozenset(encoded.domains)
        if domains not in self._fields:
            self._fields[domains] = model_fields(self.program, domains)
        self.files[name] = model_pieces(self._fields[domains], encoded, self.weights)
        self.blocks.append(Block(name, encoded.inputs, encoded.outputs, count_operators([graph])))
        self._whole_gears += [graph] * is_whole_gear
        return len(self.blocks) - 1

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

    def nests(self, plan: Plan) -> bool:
        """Whether running all blocks as branches of one session saves memory and costs no time."""
        operators = {name for block in self.blocks for name in block.operators}
        names = [port.name for port in (*plan.inputs, *plan.outputs)]
        return (
            1 < len(self._whole_gears) == len(self.blocks) <= _MAX_NESTED_BLOCKS
            and self.weights.size >= _MIN_NESTED_BYTES
            and not operators.isdisjoint(_PACKERS)
            and operators.isdisjoint(_SLOWER_IN_A_BRANCH)
            and len(set(names)) == len(names)
            and all(port.dtype for port in (*plan.inputs, *plan.outputs))
            # onnxruntime refuses to load a branch that multiplies by an outer weight which it dequantises.
            and not any(
                isinstance(n.inputs[0], Constant) for g in self._whole_gears for n in g.find("DequantizeLinear")
            )
        )


def _require_replaceable(target: Path) -> None:
    """Only an empty folder may be replaced, or one that holds a bundle and nothing else."""
    if not target.exists():
        return
    fix = "Choose another output path, or remove it yourself."
    if not target.is_dir():
        raise OutputError(f"{target} is a file, and a bundle is a folder", fix=fix)
    present = {entry.name for entry in target.iterdir()} - {".DS_Store", "Thumbs.db"}
    if not present:
        return
    try:
        earlier = msgspec.json.decode((target / PLAN_FILE).read_bytes(), type=_Earlier)
    except (OSError, msgspec.MsgspecError) as error:
        raise OutputError(f"{target} is a folder that is not a bundle, and will not be overwritten", fix=fix) from error
    if others := present - {PLAN_FILE, WEIGHTS_FILE, *(block.file for block in earlier.blocks)}:
        raise OutputError(f"{target} holds {min(others)}, which is no part of the bundle and would be lost", fix=fix)


class _EarlierBlock(msgspec.Struct):
    file: str


class _Earlier(msgspec.Struct):
    """What marks a bundle of any format."""

    format: int
    gears: list[msgspec.Raw]
    blocks: list[_EarlierBlock] = []
