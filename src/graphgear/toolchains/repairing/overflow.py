"""The values of a block that float16 cannot hold. A run on onnxruntime shows them, with no emulator."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from graphgear.core.graph import Constant, Node, Value, element_type
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.engines.messages import EngineFailed
from graphgear.ir.clones import clone_with_map
from graphgear.ir.edits import Edit
from graphgear.probing.choices import FLOATS
from graphgear.probing.judge import LARGEST_HALF
from graphgear.toolchains.checking.runners import Runners

_SMALLEST_HALF = 2.0**-14
"""Below it, float16 has fewer digits, and accelerators flush it to 0."""
_LEAST_FED_BLOCKER = 1e9


def out_of_range(program: Program, inputs: Sequence[Any], runners: Runners) -> list[Value]:
    """In order. A mask's blockers are left out, with all that they are added to: those may saturate."""
    main = program.main
    values = [*main.parameters, *(value for node in main.nodes for value in node.outputs)]
    floats = [value for value in values if value.is_used and element_type(value) in FLOATS]
    try:
        peaks = dict(zip(floats, map(float, runners.on_cpu(_with_peaks(program, floats), inputs)))) if floats else {}
    except EngineFailed:
        return []
    blockers: set[Value] = set()
    for value, peak in peaks.items():
        operands = value.producer.inputs if value.producer else []
        has_blocker = any(each in blockers or _is_blocker(each) for each in operands)
        if peak > LARGEST_HALF and (has_blocker or (not operands and peak >= _LEAST_FED_BLOCKER)):
            blockers.add(value)
    return [v for v, peak in peaks.items() if v not in blockers and (peak > LARGEST_HALF or 0 < peak < _SMALLEST_HALF)]


def joined_by(values: Collection[Value], nodes: Sequence[Node]) -> list[Node]:
    """The nodes, and all that are linked to them by such values. No cut may lie between them."""
    found = list(nodes)
    for node in found:
        for value in (value for value in (*node.inputs, *node.outputs) if value in values):
            found += [each for each in (value.producer, *value.users) if each and each.outputs and each not in found]
    return found


def _with_peaks(program: Program, values: Sequence[Value]) -> Program:
    copy, peaks = clone_with_map(program.main), []
    with Edit() as edit:
        for value in values:
            sizes = edit.add(copy.graph, Op("Abs"), [copy.lookup(value)]).output
            peaks.append(edit.add(copy.graph, Op("ReduceMax", {"keepdims": 0}), [sizes]).output)
            edit.set_type(peaks[-1], TensorType(element_type(value), ()))
        edit.set_outputs(copy.graph, peaks, [f"peak_{at}" for at in range(len(peaks))])
    return replace(program, main=copy.graph)


def _is_blocker(value: Value) -> bool:
    if not isinstance(value, Constant) or element_type(value) not in FLOATS:
        return False
    return bool((value.numpy() < -LARGEST_HALF).any())
