"""The sizes that one gear serves, and what must be checked of a request."""

from collections.abc import Mapping

import numpy as np

from graphgear.base.limits import MAX_MASKED_SIZE
from graphgear.errors import LimitError, ShapeError
from graphgear.passes.masking.symbolic_program import Requirements, Symbolic
from graphgear.passes.specialiser.symbols import Demand
from graphgear.passes.specialiser.walk import CANNOT_RUN
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom


def gear_domain(symbolic: Symbolic, bounds: Mapping[str, int], *, with_inner: bool) -> tuple[Domain, Requirements]:
    """The sizes up to `bounds` that may run, and the requirements that a request must be checked against."""
    domain = Domain.up_to({atom: bounds[name] for name, atom in symbolic.symbols.items()})
    if domain.is_empty:
        raise ShapeError("the model runs at no size up to this gear", fix=CANNOT_RUN)
    for atom, inner in symbolic.inner.items():
        if with_inner and inner.is_bounded:
            domain = domain.with_values(atom, np.arange(_bound(symbolic, atom, domain) + 1))
    main, kept = symbolic.program.main, {}
    for requirement, demand in open_requirements(symbolic, symbolic.requirements.get(main, {}), domain).items():
        if not domain.proves(requirement) and (with_inner or domain.decides(requirement)):
            domain, kept[requirement] = domain.under(requirement), demand
            if domain.is_empty:
                raise ShapeError(f"at every size up to this gear, {demand.message}", node=demand.node, fix=CANNOT_RUN)
    return domain, kept


def at_inner_gears(symbolic: Symbolic, domain: Domain, chosen: Mapping[Atom, int]) -> Domain:
    """The part of a gear's domain that these gears of its inner sizes serve."""
    for atom in symbolic.inner if chosen else ():
        if atom in domain.values:
            bound, values = min(_bound(symbolic, atom, domain), chosen.get(atom, atom.high)), domain.values[atom]
            domain = domain.with_values(atom, values[values <= max(bound, values[0])])
    return domain


def open_requirements(symbolic: Symbolic, requirements: Requirements, domain: Domain) -> dict[Requirement, Demand]:
    """Those that some request may fail. One on a size that has no bound is left to the operator, which gets it real."""
    return {
        requirement: demand
        for requirement, demand in requirements.items()
        if all(atom in domain.values or atom in symbolic.elements for atom in requirement.symbols)
        and not domain.proves(requirement)
    }


def _bound(symbolic: Symbolic, atom: Atom, domain: Domain) -> int:
    limit = symbolic.inner[atom].limit
    bound = atom.high if limit is None else min(max(domain.extremes(limit)[1], 0), atom.high)
    if bound > MAX_MASKED_SIZE:
        raise LimitError(
            f'the inner size "{atom.text}" may be {bound:,}, and the limit is {MAX_MASKED_SIZE:,}',
            node=symbolic.inner[atom].node.describe(),
            fix=f'Give it smaller gears, as in --inner-dim "{atom.text}=256,1024".',
        )
    return bound
