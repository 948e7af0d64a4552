"""The part of the plan that tells a driver how to serve any size from masked gears."""

from collections.abc import Sequence

from graphgear.compiler.gears import GearShapes
from graphgear.compiler.masking import AnalysedGear, Bounds, independent_rows
from graphgear.plan.formulas import as_formula
from graphgear.plan.schema import DerivedSize, GearMasks, MaskedDimension, Masking, Requirement, Splitting
from graphgear.sizes.expressions import Size, polynomial, symbol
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


def describe_gear_masks(bounds: Bounds, shapes: GearShapes, gear: AnalysedGear) -> GearMasks:
    masked = gear.masked
    symbols = {name: polynomial({(atom,): 1}) for name, atom in gear.symbolic.symbols.items()}

    def least_at(name: str, axis: int, size: Size) -> int:
        if isinstance(size, int) or (name, axis) in bounds.exact:
            return shapes[name][axis]
        return max(size.low, 0)

    least = {
        name: [least_at(name, axis, size) for axis, size in enumerate(shape)]
        for name, shape in bounds.shapes(shapes, symbols).items()
    }
    outputs = {
        port.name: [None if size is None else as_formula(size) for size in shape]
        for port, shape in zip(masked.program.main.ports, masked.output_shapes)
        if shape is not None
    }
    requirements = [
        Requirement([(as_formula(left), relation, as_formula(right)) for left, relation, right in each.any_of], *demand)
        for each, demand in masked.requirements.items()
    ]
    return GearMasks(least, outputs, requirements)


def masked_nodes(gears: Sequence[AnalysedGear]) -> dict[str, list[str]]:
    """By operator, the nodes that would have seen the padding in some gear."""
    found: dict[str, dict[str, None]] = {}
    for gear in gears:
        for node in gear.masked.seeing:
            name = node.label._replace(scope="").describe(node.op.name, node.outputs[0].name if node.outputs else "")
            found.setdefault(node.kind, {})[name] = None
    return {kind: list(found[kind]) for kind in sorted(found)}


def _splitting(name: str, gears: Sequence[AnalysedGear]) -> Splitting | None:
    found = [independent_rows(gear, name) for gear in gears if name in gear.symbolic.symbols]
    if not found or found[0] is None or any(axes != found[0] for axes in found):
        return None
    return Splitting(found[0], min(gear.symbolic.symbols[name].high for gear in gears if name in gear.symbolic.symbols))
