"""The part of the plan that tells a driver how to serve any size from masked gears."""

import shlex
from collections.abc import Sequence
from functools import cache, partial

from graphgear.compiler.analysis.census import is_heavy
from graphgear.compiler.analysis.dynamic_sizes import source_node
from graphgear.compiler.frontend.bounds import Bounds
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.compiler.gears.masked import AnalysedGear
from graphgear.compiler.gears.rows import independent_rows
from graphgear.core.analyses import all_nodes
from graphgear.core.types import is_static
from graphgear.passes.masking.state import buffer_type
from graphgear.passes.masking.symbolic_program import Requirements, Symbolic, symbols_of
from graphgear.plan.findings import Dynamic, InnerFinding
from graphgear.plan.formulas import as_formula
from graphgear.plan.schema import DerivedSize, GearMasks, InnerSize, MaskedDimension, Masking, Requirement, Splitting
from graphgear.sizes.expressions import Atom, Size, polynomial, symbol
from graphgear.sizes.formulas import evaluate_formula


def describe_masking(bounds: Bounds, gears: Sequence[AnalysedGear]) -> Masking:
    independent = bounds.dimensions.independent
    symbols = {dimension.name: symbol(dimension.name) for dimension in independent}
    formulas = [(each, evaluate_formula(each.formula.text, symbols)) for each in bounds.dimensions.derived]
    derived = [DerivedSize(each.places, as_formula(size)) for each, size in formulas if size is not None]
    operands = {name for each in bounds.dimensions.derived for name in each.formula.operands}
    dimensions = [
        MaskedDimension(each.name, each.places, None if each.name in operands else _splitting(each.name, gears))
        for each in independent
    ]
    return Masking(gears[0].masked.program.main.parameters[-1].name, dimensions, derived)


def least_shapes_of(bounds: Bounds, shapes: GearShapes, gear: AnalysedGear) -> dict[str, list[int]]:
    """The smallest that a gear takes for each tensor input."""
    symbols = {name: polynomial({(atom,): 1}) for name, atom in gear.symbolic.symbols.items()}

    def least_at(name: str, axis: int, size: Size) -> int:
        if isinstance(size, int) or (name, axis) in bounds.exact:
            return shapes[name][axis]
        return max(size.low, 0)

    return {
        name: [least_at(name, axis, size) for axis, size in enumerate(shape)]
        for name, shape in bounds.shapes(shapes, symbols).items()
    }


def describe_gear_masks(gear: AnalysedGear) -> GearMasks:
    masked = gear.masked
    outputs = {
        port.name: [None if size is None else as_formula(size) for size in shape]
        for port, shape in zip(masked.program.main.ports, masked.output_shapes)
        if shape is not None
    }
    before, after = split_requirements(masked.requirements, masked.reported)
    known = gear.symbolic.inner
    inner = [InnerSize(atom.text, list(known[atom].gears) if atom in known else []) for atom in masked.reported]
    return GearMasks(outputs, before, dict(gear.symbolic.appended), inner, after)


def split_requirements(
    requirements: Requirements, found: Sequence[Atom]
) -> tuple[list[Requirement], list[Requirement]]:
    """Those that can be checked before a run, and those that need the numbers that it has found."""
    before: list[Requirement] = []
    after: list[Requirement] = []
    for each, demand in requirements.items():
        any_of = [(as_formula(left), relation, as_formula(right)) for left, relation, right in each.any_of]
        (before if each.symbols.isdisjoint(found) else after).append(Requirement(any_of, *demand))
    return before, after


def inner_findings(gears: Sequence[AnalysedGear]) -> list[InnerFinding]:
    found: dict[str, InnerFinding] = {}
    for symbolic, masked in gears:
        for atom, inner in symbolic.inner.items():
            entry = found.setdefault(atom.text, InnerFinding(atom.text, inner.node.describe(), list(inner.gears), None))
            if atom in masked.domain.values:
                entry.bound = max(entry.bound or 0, int(masked.domain.values[atom][-1]))
    return list(found.values())


def heavy_and_dynamic(gears: Sequence[AnalysedGear]) -> list[Dynamic]:
    """What is light may run on the host. So only a heavy node that is not static is a finding, once for each cause."""
    found: dict[str, Dynamic] = {}
    for index, (symbolic, masked) in enumerate(gears):
        held_as = cache(partial(buffer_type, domain=masked.domain))
        for node in filter(is_heavy, all_nodes(symbolic.program.main)):
            for value in (*node.arguments, *node.outputs):
                if value.is_used and not is_static(held_as(value.type)):
                    cause = _why_unbounded(symbolic, symbols_of(value.type) - masked.domain.values.keys())
                    entry = found.setdefault(cause, Dynamic(source_node(node), cause, str(value.type), []))
                    entry.gears += [] if index in entry.gears else [index]
    return list(found.values())


def _why_unbounded(symbolic: Symbolic, symbols: set[Atom]) -> str:
    names = [atom.text for atom in symbolic.inner if atom in symbols]
    if not names:
        return "the shape of an operand is not known"
    flag = shlex.join(["--inner-dim", f"{names[0]}=64,256"])
    return f'data decides the size "{names[0]}", which has no bound. Give it gears, as in {flag}'


def masked_nodes(gears: Sequence[AnalysedGear]) -> dict[str, list[str]]:
    """By operator, the nodes that would have seen the padding in some gear."""
    found: dict[str, dict[str, None]] = {}
    for gear in gears:
        for node in gear.masked.seeing:
            found.setdefault(node.kind, {})[source_node(node)] = None
    return {kind: list(found[kind]) for kind in sorted(found)}


def _splitting(name: str, gears: Sequence[AnalysedGear]) -> Splitting | None:
    found = [independent_rows(symbolic, masked.domain, name) for symbolic, masked in gears if name in symbolic.symbols]
    if not found or found[0] is None or any(axes != found[0] for axes in found):
        return None
    return Splitting(found[0], min(gear.symbolic.symbols[name].high for gear in gears if name in gear.symbolic.symbols))
