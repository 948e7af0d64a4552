"""Finding the nodes that are to blame for a failed case, by giving the emulator less and less of one block.

All the rest runs on onnxruntime, and only the model's own outputs are judged. So padding that differs harmlessly
misleads no search, and a fault that needs several nodes together keeps them all.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from graphgear.compiler.partition.blocks import cut_out
from graphgear.core.graph import Node, Value
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.engines.messages import EngineFailed
from graphgear.engines.vendors.emulator import ToolchainFailed
from graphgear.probing.judge import judge, unblocked
from graphgear.toolchains.checking.check import Check, Failure, Outcome
from graphgear.toolchains.checking.rig import Case, Refused, Stretch
from graphgear.toolchains.repairing.overflow import out_of_range

_MAX_HINTS = 3
_HINTED_NODES = 12
"""A fault that needs several nodes mostly lies within so many."""
_MAX_TRACED_BYTES = 1 << 28
_MAX_TRACED_VALUES = 600
_MAX_SKIPPED_CUTS = 3


class Culprit(NamedTuple):
    case: Case
    block: int
    stretch: Stretch
    """It fails, and neither of its ends can be left out."""
    bar: float
    """The excess above which it counts as failing."""
    out_of_range: Sequence[Value] = ()


def find_culprit(check: Check, failure: Failure) -> Culprit | None:
    """None if no block does any harm on its own."""
    case, outcome = failure
    inputs = check.rig.inputs_by_block(case)
    number, outcome = (outcome.refusal.block, outcome) if outcome.refusal else _worst_block(check, case, [*inputs])
    if number is None or not outcome.excess:
        return None
    program = check.rig.partition.blocks[number].program
    # An error that is barely too large may have gathered over many nodes. Then the search is for the most of it.
    culprit = Culprit(case, number, Stretch.whole(program), min(1, outcome.excess / 2))
    if number not in inputs:  # Only the emulator took the branch with this block.
        return None
    if outcome.refusal:
        return _narrowed(check, culprit, outcome.refusal, iter(_named_nodes(program, outcome.problem)))
    unfit = out_of_range(program, inputs[number], check.runners)

    def hints() -> Iterator[Node]:
        yield from [value.producer or value.users[0] for value in unfit][:1]
        if program.main.node_count > _HINTED_NODES:
            yield from _traced_nodes(check, program, inputs[number])[:_MAX_HINTS]

    return _narrowed(check, culprit._replace(out_of_range=unfit), None, hints())


def _worst_block(check: Check, case: Case, reached: list[int]) -> tuple[int | None, Outcome]:
    """The first that fails when no other is emulated, or else the one that comes nearest to it."""
    blocks = check.rig.partition.blocks
    found: tuple[int | None, Outcome] = None, Outcome(0)
    for number in (number for number in reached if not blocks[number].on_host and found[1].excess <= 1):
        outcome = check.attempt(case, {number: Stretch.whole(blocks[number].program)})
        found = max(found, (number, outcome), key=lambda each: each[1].excess)
    return found


def _narrowed(check: Check, culprit: Culprit, refusal: Refused | None, hints: Iterator[Node]) -> Culprit:
    program, nodes = culprit.stretch.program, culprit.stretch.nodes

    @cache
    def verdict(start: int, stop: int) -> bool | None:
        """None if the cut has a failure of its own, such as a port of a type that the toolchain lacks."""
        check.progress(f"bisecting {check.rig.name_of(culprit.block)}: {stop - start} nodes", 0, 1)
        layout = {culprit.block: Stretch(program, start, stop)}
        outcome = check.attempt(culprit.case, layout, math.inf if refusal else culprit.bar)
        if outcome.refusal:
            return True if refusal and _symptom(outcome.refusal) == _symptom(refusal) else None
        return not refusal and outcome.excess > culprit.bar

    def fails(start: int, stop: int) -> bool:
        """Where a cut tells nothing, one a little further on may."""
        stops = range(stop, min(stop + _MAX_SKIPPED_CUTS, len(nodes) + 1))
        return next((found for each in stops if (found := verdict(start, each)) is not None), False)

    first, last = 0, len(nodes)
    for at in (nodes.index(hint) for hint in hints if hint.outputs):
        if verdict(at, at + 1):
            return culprit._replace(stretch=Stretch(program, at, at + 1))
        if at > 0 and verdict(max(at - _HINTED_NODES, 0), at + 1):
            first, last = max(at - _HINTED_NODES, 0), at + 1
            break
    stop = bisect_left(range(last), True, lo=first + 1, key=lambda stop: fails(first, stop))
    stop = next((each for each in range(stop, last) if verdict(first, each)), last)
    # Mostly the node fails alone or with a few before it, so the stretch grows from there.
    most, length = stop - first, 1
    while length < most and not verdict(stop - length, stop):
        length *= 2
    length = bisect_left(
        range(min(length, most)), True, lo=length // 2 + 1, key=lambda n: bool(verdict(stop - n, stop))
    )
    return culprit._replace(stretch=Stretch(program, stop - min(length, most), stop))


def _named_nodes(program: Program, message: str) -> list[Node]:
    """Those that a toolchain's message names, or whose results it names. The last comes first."""
    words = {word.strip("'\".,:;()[]") for word in message.split()} - {""}
    nodes = reversed(program.main.nodes)
    return [n for n in nodes if {n.name, *(value.name for value in n.outputs)} & words - {n.op.name}][:_MAX_HINTS]


def _symptom(refusal: Refused) -> tuple[str, str, str]:
    failure = refusal.failure
    return failure.kind, failure.step, re.sub(r"\d+", "", failure.message)[:80]


def _traced_nodes(check: Check, program: Program, inputs: Sequence[Any]) -> list[Node]:
    """Those that turn right operands into a wrong result, in one run that gives many inner values.

    They are only hints. Giving a value may stop the toolchain from fusing nodes wrongly, and padding may differ.
    """
    nodes, values, size = list[Node](), list[Value](), 0
    for node in program.main.nodes:
        used = [value for value in node.outputs if value.is_used and isinstance(value.type, TensorType)]
        size += sum(getattr(value.type, "nbytes", 0) or 0 for value in used)
        if size > _MAX_TRACED_BYTES or len(values) > _MAX_TRACED_VALUES:
            break
        nodes.append(node)
        values += used
    if not values:
        return []
    traced, fed = cut_out(program, program.main, nodes, values), dict[Value, Any](zip(program.main.parameters, inputs))
    try:
        results = [check.runners.run(traced.program, [fed[v] for v in traced.inputs], each) for each in (False, True)]
    except (ToolchainFailed, EngineFailed):
        return []
    wrong = {
        value
        for value, wanted, got in zip(values, *results)
        if not judge(unblocked(wanted), unblocked(got), check.tolerance).is_rounding
    }
    return [node for node in nodes if wrong.isdisjoint(node.inputs) and not wrong.isdisjoint(node.outputs)]
