"""The symbolic program that masking starts from: each size is a formula of the request's, and its limits are known."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import Type
from graphgear.errors import ShapeError, UsageError
from graphgear.passes.masking import float_sizes
from graphgear.passes.masking.spelling import ElementwiseAxes, by_definition, declared_elementwise
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.passes.specialiser.symbols import Demand, Symbols
from graphgear.passes.specialiser.walk import CANNOT_RUN
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom, Size, symbol, symbols_in

OLDEST_OPSET = 9
_MAX_FORMULA_LENGTH = 400

Requirements = Mapping[Requirement, Demand]
InputsFor = Callable[[Mapping[str, Size]], Mapping[str, Type]]
"""From a size for each named dimension to the inputs' types."""


class Symbolic(NamedTuple):
    program: Program
    symbols: dict[str, Atom]
    """By dimension. None of them is below its `low` in a request that can run."""
    requirements: Mapping[Graph, Requirements]


def analyse(
    program: Program, inputs_for: InputsFor, largest: Mapping[str, int], options: FoldOptions, own: ElementwiseAxes
) -> Symbolic:
    """The result holds for sizes up to `largest`, each of which is at least 2."""
    opset = program.opsets.get("", 0)
    if opset < OLDEST_OPSET:
        raise UsageError(
            f"masks need opset {OLDEST_OPSET}, and the model has {opset}", fix="Convert it with onnx.version_converter."
        )
    kinds = {node.kind for node in all_nodes(program.main)}
    handlers = {**by_definition(kinds, opset), **float_sizes.HANDLERS, **declared_elementwise(own)}
    specialiser = Specialiser(program.opsets, options, may_assume=True)

    def walk(least: Mapping[str, int]) -> Symbolic:
        sizes, symbols = (
            {name: symbol(name, least[name], largest[name]) for name in largest},
            Symbols(_MAX_FORMULA_LENGTH),
        )
        result = specialiser.run_symbolically(program, inputs_for(sizes), symbols, handlers)
        return Symbolic(
            result, {name: atom for name in sizes for atom in symbols_in(sizes[name])}, symbols.requirements
        )

    first = walk(dict.fromkeys(largest, 0))
    # Formulas are much simpler once it is known that, say, an image is not empty.
    domain, _ = narrowed(first, largest)
    least = {name: min(int(domain.values[atom][0]), largest[name] - 1) for name, atom in first.symbols.items()}
    return walk(least) if any(least.values()) else first


def narrowed(symbolic: Symbolic, bounds: Mapping[str, int]) -> tuple[Domain, dict[Requirement, Demand]]:
    """The sizes up to `bounds` that may run, and the requirements that a request must be checked against."""
    domain = Domain({atom: np.arange(atom.low, bounds[name] + 1) for name, atom in symbolic.symbols.items()})
    if domain.is_empty:
        raise ShapeError("the model runs at no size up to this gear", fix=CANNOT_RUN)
    kept = {}
    for requirement, demand in open_requirements(symbolic.requirements.get(symbolic.program.main, {}), domain).items():
        if not domain.proves(requirement):
            domain, kept[requirement] = domain.under(requirement), demand
            if domain.is_empty:
                raise ShapeError(f"at every size up to this gear, {demand.message}", node=demand.node, fix=CANNOT_RUN)
    return domain, kept


def open_requirements(requirements: Requirements, domain: Domain) -> dict[Requirement, Demand]:
    """Those that some request may fail. One on a size that data decides is left to the operator."""
    return {
        requirement: demand
        for requirement, demand in requirements.items()
        if domain.decides(requirement) and not domain.proves(requirement)
    }
