"""A bundle as any converter takes it: each block holds its own weights, and its ports have plain names."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from graphgear.base.wording import show_bytes
from graphgear.core.naming import NamePool
from graphgear.errors import LimitError, UsageError
from graphgear.files.checksums import checksum_of
from graphgear.plan.data import Data, to_array
from graphgear.plan.reader import damaged, read_plan, require_intact
from graphgear.plan.schema import PLAN_FILE, WEIGHTS_FILE, Block, Plan

_ALIGNMENT = 64


def read_bundle(bundle: Path) -> Plan:
    plan = read_plan(bundle)
    if not bundle.is_dir():
        raise UsageError(f"{bundle} is one file, and has no blocks", fix="Compile to a bundle, such as -o model.gears.")
    require_intact(bundle, plan)
    return plan


def write_plain_block(bundle: Path, block: Block, target: Path) -> Block:
    model = onnx.load(bundle / block.file, format="protobuf", load_external_data=False)
    _inline_weights(model, bundle, block)
    names = _rename_ports(model.graph)
    target.write_bytes(model.SerializeToString())
    inputs, outputs = [names[name] for name in block.inputs], [names[name] for name in block.outputs]
    return msgspec.structs.replace(block, file=target.name, inputs=inputs, outputs=outputs)


def write_plan(bundle: Path, plan: Plan, blocks: list[Block], folder: Path) -> None:
    """Write the plan for these blocks, with a file of weights that has only the plan's own constants."""
    plan = msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
    with (folder / WEIGHTS_FILE).open("wb") as weights:
        offsets: dict[tuple[int | None, int], int] = {}
        for data in _stored_constants(plan):
            content = to_array(data, bundle / WEIGHTS_FILE).tobytes()
            if (key := (data.offset, len(content))) not in offsets:
                weights.write(bytes(-weights.tell() % _ALIGNMENT))
                offsets[key] = weights.tell()
                weights.write(content)
            data.offset = offsets[key]
        plan.weights_bytes = weights.tell()
    plan.blocks, plan.joined = blocks, []
    plan.checksums = {file.name: checksum_of(file) for file in sorted(folder.iterdir()) if file.is_file()}
    (folder / PLAN_FILE).write_bytes(msgspec.json.encode(plan) + b"\n")


def _stored_constants(plan: Plan) -> Iterator[Data]:
    codes = [gear.code for gear in (*plan.gears, plan.fallback) if gear and gear.code] + plan.sections
    constants = [data for code in codes for data in code.constants.values()]
    constants += [port.default for port in plan.inputs if port.default]
    return (data for data in constants if data.values is None)


def _inline_weights(model: onnx.ModelProto, bundle: Path, block: Block) -> None:
    outside = [(tensor, ExternalDataInfo(tensor)) for tensor in model.graph.initializer if uses_external_data(tensor)]
    size = model.ByteSize() + sum(place.length or 0 for _, place in outside)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise LimitError(
            f"{block.file} would take {show_bytes(size)} with its weights, and one ONNX file holds 2 GB",
            fix=f"Give the converter the bundle's own block, which reads them from {WEIGHTS_FILE}.",
        )
    with (bundle / WEIGHTS_FILE).open("rb") as weights:
        for tensor, place in outside:
            weights.seek(place.offset or 0)
            tensor.raw_data = weights.read(place.length)
            if place.location != WEIGHTS_FILE or len(tensor.raw_data) != place.length:
                raise damaged(bundle, f"a weight of {block.file} lies outside {WEIGHTS_FILE}")
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def _rename_ports(graph: onnx.GraphProto) -> dict[str, str]:
    """Return the new name of each port. One that is plain already stays."""
    ports = [*graph.input, *graph.output]
    pool = NamePool()
    pool.taken.update(name for node in graph.node for name in node.output)
    pool.taken.update([port.name for port in ports], [tensor.name for tensor in graph.initializer])
    old = dict.fromkeys(port.name for port in ports)
    names = {name: name if _plain(name) == name else pool.fresh(_plain(name)) for name in old}
    for value in (*ports, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return names


def _plain(name: str) -> str:
    """Letters, digits and underscores, with a letter first."""
    words = re.sub(r"\W+", "_", name, flags=re.ASCII).lstrip("_")
    return words if words[:1].isalpha() else f"value_{words}"
