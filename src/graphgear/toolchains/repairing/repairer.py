"""Repair: until the check passes, find the node that fails, and write it otherwise or move it to the host."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from graphgear.compiler.analysis.census import is_heavy
from graphgear.core.graph import Node
from graphgear.core.program import Program
from graphgear.passes.node_rewrites import Rewrite, name_of
from graphgear.plan.findings import Repair
from graphgear.toolchains.checking.check import Check, Failure
from graphgear.toolchains.checking.rig import Case, Stretch
from graphgear.toolchains.repairing.overflow import joined_by
from graphgear.toolchains.repairing.search import Culprit, find_culprit
from graphgear.toolchains.repairing.twins import (
    move_twins,
    rewrite_twins,
    rewritten,
    surroundings,
    surroundings_and_name,
)

_MAX_SUSPECTS = 6
_MAX_TRIED_REWRITES = 8
_MAX_SPREAD_OUT = 2
"""Rounding that gathers over many nodes is seldom cured by moving one, and each try cuts the blocks up further."""
_PATTERN_NODES = 24
"""A rewrite of a pattern, such as a norm, is shown the pattern's last node. That is looked for among so many."""


class Unrepaired(NamedTuple):
    failure: Failure
    culprit: Culprit | None


class _Candidate(NamedTuple):
    rewrite: Rewrite
    node: Node
    stretch: Stretch
    """What takes the place of the suspects, in a rewritten clone."""


class Repairer:
    def __init__(self, check: Check, rewrites: Sequence[Rewrite], max_repairs: int) -> None:
        self.repairs: list[Repair] = []
        self._check = check
        self._rewrites = rewrites
        self._max_repairs = max_repairs
        self._tried: set[tuple[Hashable, Rewrite]] = set()
        """Each is tried once, since one rewrite may undo another."""
        self._first_nodes: set[str] = set()
        self._spread_out = 0

    def run(self) -> Unrepaired | None:
        """None once the check's partition is right."""
        check = self._check
        while True:
            may_repair = len(self.repairs) < self._max_repairs
            if failure := check.first_failure():
                culprit = find_culprit(check, failure)
                if culprit is None or not may_repair:
                    return Unrepaired(failure, culprit)
                self._spread_out += culprit.is_spread_out and not failure.outcome.refusal
                if culprit.is_hopeless or self._spread_out > _MAX_SPREAD_OUT:
                    return Unrepaired(failure, culprit)
                self._mend(culprit)
            elif not may_repair or not self._bring_heavy_work_back():
                return None

    def _mend(self, culprit: Culprit) -> None:
        check, nodes, problem = self._check, culprit.stretch.nodes, culprit.problem
        linked = joined_by(set(culprit.out_of_range), nodes[-1:])
        if overflows := len(linked) > 1:
            problem += ", as float16 cannot hold a value there"
        suspects = nodes[::-1] if len(nodes) <= _MAX_SUSPECTS else [nodes[-1], nodes[0]]
        for candidate in self._candidates(culprit.stretch.program, suspects, [*nodes, *linked]):
            if check.attempt(culprit.case, {culprit.block: candidate.stretch}, culprit.bar).excess <= culprit.bar:
                return self._adopt(candidate, problem)
        moving = linked if overflows else [self._end_to_move(nodes[0], nodes[-1])]
        if not check.rig.partition.blocks[culprit.block].census.is_static:
            moving = culprit.stretch.program.main.nodes
        # Another layer's numbers may well fit, and heavy work is too dear to move on a guess.
        likeness = surroundings_and_name if overflows and any(map(is_heavy, moving)) else surroundings
        partition, moved = move_twins(check.rig.partition, moving, likeness)
        heavy = [*dict.fromkeys(node.describe() for node in moved if is_heavy(node))]
        self.repairs.append(Repair(moving[0].describe(), problem, None, len(moved), heavy))
        return check.move_to(partition)

    def _end_to_move(self, first: Node, last: Node) -> Node:
        """A stretch needs both to fail, so the lighter will do. A node that starts two such stretches is the cause."""
        ends = (first, last) if first.describe() in self._first_nodes else (last, first)
        self._first_nodes.add(first.describe())
        return min(ends, key=is_heavy)

    def _bring_heavy_work_back(self) -> bool:
        """Decompose one heavy node that the toolchain leaves on the CPU, if any way of writing it stays on the NPU."""
        check = self._check
        for number, case, node in self._heavy_nodes_left():
            program = check.rig.partition.blocks[number].program
            at = program.main.nodes.index(node)
            alone = Stretch(program, at, at + 1)
            for candidate in self._candidates(program, [node], [node]):
                if not self._is_right(case, number, alone) or not self._leaves_heavy_work(alone):
                    break  # It was another node of this operator.
                if self._is_right(case, number, candidate.stretch) and not self._leaves_heavy_work(candidate.stretch):
                    self._adopt(candidate, "the toolchain leaves it on the CPU")
                    return True
        return False

    def _heavy_nodes_left(self) -> Iterator[tuple[int, Case, Node]]:
        """One of each set of twins, with its block and a case that runs it. A toolchain tells only the operators."""
        check, seen = self._check, set[Hashable]()
        for case, outcome in check.passed.items():
            for number, block in enumerate(check.rig.partition.blocks):
                if not block.on_host and block.program in outcome.blocks:
                    left = check.runners.compiled(block.program).on_cpu
                    for node in block.census.heavy_nodes:
                        if node.op.name in left and surroundings(node) not in seen:
                            seen.add(surroundings(node))
                            yield number, case, node

    def _is_right(self, case: Case, block: int, stretch: Stretch) -> bool:
        return self._check.attempt(case, {block: stretch}).excess <= 1

    def _leaves_heavy_work(self, stretch: Stretch) -> bool:
        emulated = [cutout.program for cutout, is_emulated in stretch.pieces if is_emulated]
        left = {name for program in emulated for name in self._check.runners.compiled(program).on_cpu}
        return any(node.op.name in left for node in stretch.nodes if is_heavy(node))

    def _candidates(self, program: Program, suspects: list[Node], failing: list[Node]) -> Iterator[_Candidate]:
        """The rewrites after which a suspect is gone. Each is to be tried with all that is left of `failing`."""
        nearby, count = _with_readers(suspects), 0
        for rewrite in self._rewrites:
            anywhere = rewritten(program, rewrite, nearby)
            for node in anywhere.taken if anywhere else ():
                result = None if (surroundings(node), rewrite) in self._tried else rewritten(program, rewrite, [node])
                if result and any(each not in result.copies for each in suspects) and count < _MAX_TRIED_REWRITES:
                    self._tried.add((surroundings(node), rewrite))
                    self._check.progress(f"trying {name_of(rewrite)}", 0, 1)
                    others = {copy for old, copy in result.copies.items() if old not in failing}
                    places = [at for at, each in enumerate(result.program.main.nodes) if each not in others] or [0]
                    count += 1
                    yield _Candidate(rewrite, node, Stretch(result.program, places[0], places[-1] + 1))

    def _adopt(self, candidate: _Candidate, problem: str) -> None:
        partition, taken = rewrite_twins(self._check.rig.partition, candidate.node, candidate.rewrite)
        self.repairs.append(Repair(candidate.node.describe(), problem, name_of(candidate.rewrite), len(taken)))
        self._check.move_to(partition)


def _with_readers(nodes: list[Node]) -> list[Node]:
    """The nodes, and the nearest of those that depend on them."""
    found = list(nodes)
    for node in found:
        readers = {user: None for value in node.outputs for user in value.users if user.outputs and user not in found}
        found += [*readers][: max(_PATTERN_NODES - len(found), 0)]
    return found
