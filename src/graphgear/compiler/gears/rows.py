"""Whether the rows of a batch interact. If they do not, a batch that no gear takes is served in parts."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphgear.base.limits import LARGEST_SPLIT
from graphgear.compiler.frontend.dimensions import input_types
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.frontend.switches import Setting, with_setting
from graphgear.compiler.gears.masked import MaskedGears
from graphgear.passes.masking.domains import gear_domain
from graphgear.passes.masking.symbolic_program import Symbolic, analyse
from graphgear.passes.reach.analysis import row_axis
from graphgear.passes.reach.tracks import Track
from graphgear.plan.schema import RowByRow
from graphgear.sizes.domain import Domain


def independent_rows(symbolic: Symbolic, domain: Domain, name: str) -> dict[str, int] | None:
    """If each position on a dimension gives its own part of every output, the axis on which each output has it."""
    atom = symbolic.symbols[name]
    if atom.high < LARGEST_SPLIT or atom.low > 1:
        return None
    any_batch = domain.with_values(atom, np.arange(1, LARGEST_SPLIT + 1))
    for requirements in symbolic.requirements.values():
        if not all(any_batch.proves(each) for each in requirements if atom in each.symbols and any_batch.decides(each)):
            return None
    main, axes = symbolic.program.main, {}
    for port, output, dependence in zip(main.ports, main.outputs, symbolic.trace(atom)):
        axis = row_axis(output, dependence, atom)
        if axis is None or not isinstance(dependence, Track) or dependence.run != 1:
            return None
        axes[port.name] = axis
    return axes


def batches_by_row(
    shared: SharedProgram, masks: MaskedGears, settings: Sequence[Setting], options: Options
) -> list[RowByRow]:
    """The batches that the gears with a size of 1 can serve.

    Those gears were made for that size alone, which keeps their blocks lean. So this takes an analysis of its own.
    """
    dimensions, found = masks.bounds.dimensions, []
    candidates = masks.bounds.batches - {name for each in dimensions.derived for name in each.formula.operands}
    for batch in (each for each in dimensions.independent if each.name in candidates):
        try:
            axes = [
                _rows_in_group(shared, masks, group, settings[group[0]], batch.name, options)
                for group in _groups(masks, settings, batch.name)
            ]
        except Exception:  # The gears are sound without this analysis, so nothing in it may stop the compile.
            continue
        if axes and axes[0] is not None and all(each == axes[0] for each in axes):
            found.append(RowByRow(batch.name, batch.places, axes[0], LARGEST_SPLIT))
    return found


def _groups(masks: MaskedGears, settings: Sequence[Setting], batch: str) -> list[list[int]]:
    """The gears with a batch of 1, by number. Those that have the same switches and exact sizes share an analysis."""
    bounds = masks.bounds
    exact = [each.name for each in bounds.dimensions.independent if not bounds.exact.isdisjoint(each.places)]
    groups: dict[object, list[int]] = {}
    for number, sizes in enumerate(map(bounds.sizes, bounds.gears)):
        if sizes[batch] == 1:
            groups.setdefault((*settings[number].values(), *(sizes[name] for name in exact)), []).append(number)
    return list(groups.values())


def _rows_in_group(
    shared: SharedProgram, masks: MaskedGears, group: list[int], setting: Setting, batch: str, options: Options
) -> dict[str, int] | None:
    bounds = masks.bounds
    gear_sizes = [bounds.sizes(bounds.gears[number]) for number in group]
    least_sizes = [_least(masks.gears[number].symbolic, sizes) for number, sizes in zip(group, gear_sizes)]
    least = {name: min(sizes[name] for sizes in least_sizes) for name in gear_sizes[0]}
    most = {name: max(sizes[name] for sizes in gear_sizes) for name in least} | {batch: LARGEST_SPLIT}
    symbolic = analyse(
        with_setting(shared.program, setting),
        lambda sizes: input_types(shared.program, bounds.shapes(bounds.gears[group[0]], sizes)),
        {name: size for name, size in most.items() if size > least[name]},
        options.folding,
        options.elementwise,
        least=least,
    )
    axes = None
    for sizes in gear_sizes:
        domain, _ = gear_domain(symbolic, sizes, with_inner=False)
        # A walk may rule a size of 1 out, as under a Squeeze without axes. It then tells nothing of this gear.
        covers_gear = all(sizes[name] != 1 or 1 in domain.values[atom] for name, atom in symbolic.symbols.items())
        if not covers_gear or (axes := independent_rows(symbolic, domain, batch)) is None:
            return None
    return axes


def _least(symbolic: Symbolic, sizes: Mapping[str, int]) -> dict[str, int]:
    """The smallest size that a gear serves on each dimension."""
    return {**sizes, **{name: atom.low for name, atom in symbolic.symbols.items()}}
