"""One file for all the gears of a block, where the toolchain can compile a model for several input shapes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.program import Program
from graphgear.engines.vendors.block_files import kept_model
from graphgear.engines.vendors.emulator import Emulator, ToolchainFailed, VendorBlock
from graphgear.targets.rewrites.queries import dtype_of, integers, shape_of
from graphgear.targets.target import Rewriter
from graphgear.toolchains.checking.check import Check
from graphgear.toolchains.plain_blocks import write_plain_block
from graphgear.toolchains.repairing.twins import rewritten
from graphgear.toolchains.siblings import Sibling, find_siblings, write_merged


def share_weights(check: Check, emulator: Emulator) -> None:
    """Needs: the check has passed. It passes afterwards too, with the blocks that `check.runners` then gives.

    Siblings keep a file each if their merged model is refused, wrong or in any way worse.
    """
    programs = [block.program for block in check.rig.partition.blocks if not block.on_host]
    separate = {program: check.runners.compiled(program) for program in programs}
    if len(separate) < 2:
        return
    by_model = {_model_to_merge(program, block): program for program, block in separate.items()}
    groups, shared = find_siblings(list(by_model)), []
    for done, group in enumerate(groups):
        check.progress("sharing the weights", done, len(groups))
        siblings = {by_model[sibling.model]: separate[by_model[sibling.model]] for sibling in group}
        if blocks := _compile_merged(emulator, group, siblings, check.rig.folder / "merged.onnx"):
            shared.append(blocks)
    passed = dict(check.passed)
    while True:
        stand_ins = {program: block for blocks in shared for program, block in blocks.items()}
        check.runners.stand_ins = stand_ins
        check.passed = {case: outcome for case, outcome in passed.items() if outcome.blocks.isdisjoint(stand_ins)}
        if not shared or (failure := check.first_failure()) is None:
            return
        suspects = passed[failure.case].blocks if failure.case in passed else frozenset(stand_ins)
        cleared = [blocks for blocks in shared if suspects.isdisjoint(blocks)]
        shared = cleared if len(cleared) < len(shared) else []


def _model_to_merge(program: Program, block: VendorBlock) -> Path:
    result = rewritten(program, _reduction_as_product, program.main.nodes)
    if result is None:
        return kept_model(block.file)
    write_plain_block(result.program, model := block.file.with_name("to-merge.onnx"))
    return model


def _reduction_as_product(b: Rewriter, node: Node) -> Value | None:
    """RKNN does this itself for one shape. For several it does not, and leaves a sum over the last axis to the CPU."""
    if node.kind not in ("ReduceMean", "ReduceSum") or dtype_of(node.output).kind != "f":
        return None
    shape = shape_of(node.inputs[0])
    if len(shape) < 2 or 0 in shape or integers(node, "axes", 1) not in ((-1,), (len(shape) - 1,)):
        return None
    column = np.full((shape[-1], 1), 1 / shape[-1] if node.kind == "ReduceMean" else 1, dtype_of(node.output))
    product: Value = b.MatMul(node.inputs[0], b.constant(column, column.dtype))
    return product if node.attrs.get("keepdims", 1) else b.along("Squeeze", product, len(shape) - 1)


def _compile_merged(
    emulator: Emulator, group: list[Sibling], siblings: Mapping[Program, VendorBlock], model: Path
) -> dict[Program, VendorBlock]:
    """For each sibling, its block with the merged file in place of its own. It is empty if that gains nothing."""
    blocks = list(siblings.values())
    nodes, work = sum(each.outline.nodes for each in blocks), sum(each.outline.multiply_adds for each in blocks)
    write_merged(group, model)
    try:
        merged = emulator.compile(model, blocks[0].outline._replace(nodes=nodes, multiply_adds=work))
    except ToolchainFailed:
        return {}
    finally:
        model.unlink()
    if (
        merged.file.stat().st_size < sum(block.file.stat().st_size for block in blocks)
        and Counter(merged.on_cpu) <= Counter(operator for block in blocks for operator in block.on_cpu)
        and all(_ports_but_for_sizes(block) == _ports_but_for_sizes(merged) for block in blocks)
    ):
        return {program: replace(block, file=merged.file) for program, block in siblings.items()}
    emulator.free(merged)
    return {}


def _ports_but_for_sizes(block: VendorBlock) -> list[object]:
    return [(port.name, port.dtype, len(port.shape), port.layout) for port in (*block.inputs, *block.outputs)]
