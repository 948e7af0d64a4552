"""Finding the nodes that are to blame for a failed case, by giving the emulator less and less of one block.

All the rest runs on onnxruntime, and only the model's own outputs are judged. So padding that differs harmlessly
misleads no search, and a fault that needs several nodes together keeps them all.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnx import TensorProto

from graphgear.compiler.partition.blocks import cut_out
from graphgear.core.graph import Node, Value, element_type
from graphgear.core.program import Program
from graphgear.core.types import TensorType, dims_of
from graphgear.engines.messages import EngineFailed
from graphgear.engines.vendors.emulator import ToolchainFailed
from graphgear.probing.judge import judge, unblocked
from graphgear.toolchains.checking.check import MILD_EXCESS, Check, Failure, Outcome
from graphgear.toolchains.checking.rig import Case, Refused, Stretch
from graphgear.toolchains.repairing.overflow import out_of_range

_MAX_HINTS = 3
_HINTED_NODES = 12
"""A fault that needs several nodes mostly lies within so many."""
_MAX_TRACED_BYTES = 1 << 28
_MAX_TRACED_VALUES = 600
_MAX_SKIPPED_CUTS = 3
_DEEP_BLOCK_NODES = 500
"""A search in such a block takes hours, so it does not start if there is little hope."""
_LEAST_SHARE_OF_A_HALF = 0.3


class Culprit(NamedTuple):
    case: Case
    block: int
    stretch: Stretch
    """It fails, and neither of its ends can be left out."""
    bar: float
    """The excess above which it counts as failing."""
    problem: str
    out_of_range: Sequence[Value] = ()
    is_hopeless: bool = False
    """Whether the error comes from all over a deep block, which was therefore not searched."""

    @property
    def is_spread_out(self) -> bool:
        """Whether it takes many nodes to fail, as it does when rounding gathers."""
        return len(self.stretch.nodes) > 2 * _HINTED_NODES


def find_culprit(check: Check, failure: Failure) -> Culprit | None:
    """None if no block does any harm on its own."""
    case, outcome = failure
    inputs = check.rig.inputs_by_block(case)
    number, outcome = (outcome.refusal.block, outcome) if outcome.refusal else _worst_block(check, failure, [*inputs])
    if number is None or not outcome.excess:
        return None
    program = check.rig.partition.blocks[number].program
    # An error that is barely too large may have gathered over many nodes. Then the search is for the most of it.
    culprit = Culprit(case, number, Stretch.whole(program), min(1, outcome.excess / 2), failure.outcome.problem)
    if number not in inputs:  # Only the emulator took the branch with this block.
        return None
    if outcome.refusal:
        return _Bisection(check, culprit, outcome.refusal).run(iter(_named_nodes(program, outcome.problem)))
    is_deep_and_mild = program.main.node_count > _DEEP_BLOCK_NODES and outcome.excess <= MILD_EXCESS
    if is_deep_and_mild and (failure.outcome.is_rounding or _both_halves_add(check, culprit, outcome.excess)):
        return culprit._replace(is_hopeless=True)
    unfit = out_of_range(program, inputs[number], check.runners)

    def hints() -> Iterator[Node]:
        yield from [value.producer or value.users[0] for value in unfit][:1]
        # Inner values of a quantised block are rightly off by steps.
        if program.main.node_count > _HINTED_NODES and not check.is_quantised:
            yield from _traced_nodes(check, program, inputs[number])[:_MAX_HINTS]

    return _Bisection(check, culprit._replace(out_of_range=unfit), None).run(hints())


def _both_halves_add(check: Check, culprit: Culprit, excess: float) -> bool:
    """Whether each half of the block causes a good share of the error."""
    program, stop = culprit.stretch.program, culprit.stretch.stop
    halves = Stretch(program, 0, stop // 2), Stretch(program, stop // 2, stop)
    outcomes = (check.attempt(culprit.case, {culprit.block: half}) for half in halves)
    return all(not each.refusal and each.excess > _LEAST_SHARE_OF_A_HALF * excess for each in outcomes)


def _worst_block(check: Check, failure: Failure, reached: list[int]) -> tuple[int | None, Outcome]:
    """The first that fails when no other is emulated, or else the one that comes nearest to it."""
    blocks = check.rig.partition.blocks
    emulated = [number for number in reached if not blocks[number].on_host]
    if len(emulated) == 1 and failure.outcome.blocks == {blocks[number].program for number in reached}:
        return emulated[0], failure.outcome  # It has just run alone.
    found: tuple[int | None, Outcome] = None, Outcome(0)
    for number in emulated:
        outcome = check.attempt(failure.case, {number: Stretch.whole(blocks[number].program)})
        found = max(found, (number, outcome), key=lambda each: each[1].excess)
        if outcome.excess > 1:
            break
    return found


class _Bisection:
    """Shrinks the stretch of a culprit. With a `refusal` it looks for what is refused, and else for what is wrong."""

    def __init__(self, check: Check, culprit: Culprit, refusal: Refused | None) -> None:
        self._check = check
        self._culprit = culprit
        self._refusal = refusal
        self._program = culprit.stretch.program
        self._nodes = culprit.stretch.nodes
        self._outcomes: dict[tuple[int, int], Outcome] = {}

    def run(self, hints: Iterator[Node]) -> Culprit:
        first, last = self._around(hints)
        stop = self._earliest_stop(first, last)
        start, problem = self._latest_start(first, stop), self._culprit.problem
        if self._refusal and (start, stop) in self._outcomes:
            problem = self._outcomes[start, stop].problem  # The whole block may have had another fault's.
        return self._culprit._replace(stretch=Stretch(self._program, start, stop), problem=problem)

    def _around(self, hints: Iterator[Node]) -> tuple[int, int]:
        """A short stretch that fails and ends with a hint, or else the whole block."""
        for at in (self._nodes.index(hint) for hint in hints if hint.outputs):
            for start in (at, max(at - _HINTED_NODES, 0)):
                if self._verdict(start, at + 1):
                    return start, at + 1
        return 0, len(self._nodes)

    def _earliest_stop(self, start: int, last: int) -> int:
        def fails(stop: int) -> bool:
            """Where a cut tells nothing, one a little further on may."""
            verdicts = (self._verdict(start, each) for each in range(stop, last + 1)[:_MAX_SKIPPED_CUTS])
            return next((verdict for verdict in verdicts if verdict is not None), False)

        found = bisect_left(range(last), True, lo=start + 1, key=fails)
        return next((stop for stop in range(found, last) if self._verdict(start, stop)), last)

    def _latest_start(self, first: int, stop: int) -> int:
        """Mostly a node fails alone or with a few before it, so the stretch grows from its end."""

        def fails(length: int) -> bool:
            return bool(self._verdict(stop - length, stop))

        longest, length = stop - first, 1
        while length < longest and not fails(length):
            length *= 2
        return stop - bisect_left(range(min(length, longest)), True, lo=length // 2 + 1, key=fails)

    def _verdict(self, start: int, stop: int) -> bool | None:
        """Whether these nodes fail. None if the cut itself may be what is refused."""
        check, culprit, stretch = self._check, self._culprit, Stretch(self._program, start, stop)
        if (start, stop) not in self._outcomes:
            check.progress(f"bisecting {check.rig.name_of(culprit.block)}: {stop - start} nodes", 0, 1)
            bar = math.inf if self._refusal else culprit.bar
            self._outcomes[start, stop] = check.attempt(culprit.case, {culprit.block: stretch}, bar)
        outcome = self._outcomes[start, stop]
        if outcome.refusal is None:
            return self._refusal is None and outcome.excess > culprit.bar
        # One fault, such as a wrong shape, crashes a toolchain in another way at each cut.
        if self._refusal and (_symptom(outcome.refusal) == _symptom(self._refusal) or _has_usual_ports(stretch)):
            return True
        return None


def _has_usual_ports(stretch: Stretch) -> bool:
    """Whether their types and ranks are those of the whole block's, or such as every toolchain takes."""
    main = stretch.program.main
    own = [*main.parameters, *main.outputs]
    types, ranks = {TensorProto.FLOAT, *map(element_type, own)}, {1, 2, 3, 4, *map(_rank, own)}
    ports = [value for cut, is_emulated in stretch.pieces if is_emulated for value in (*cut.inputs, *cut.outputs)]
    return all(element_type(value) in types and _rank(value) in ranks for value in ports)


def _rank(value: Value) -> int:
    return len(dims_of(value.type) or ())


def _named_nodes(program: Program, message: str) -> list[Node]:
    """Those that a toolchain's message names, or whose results it names. The last comes first."""
    words = {word.strip("'\".,:;()[]") for word in message.split()} - {""}

    def is_named(node: Node) -> bool:
        names = {node.name, *(value.name for value in node.outputs)} - {node.op.name}
        return not names.isdisjoint(words)

    return [*filter(is_named, reversed(program.main.nodes))][:_MAX_HINTS]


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
