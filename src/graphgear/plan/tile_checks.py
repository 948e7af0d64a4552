"""Whether the parts of a gear's tiling agree with each other and with the plan."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphgear.plan.formulas import number_of
from graphgear.plan.schema import Plan, Stage, Tiling


def tiling_faults(tiling: Tiling, plan: Plan) -> Iterator[str]:
    """Each check relies on those before it, so take only the first."""
    if plan.masking is None:
        yield "it has tiles without masks"
        return
    axes = {axis.name: axis for axis in tiling.axes}
    names = {each.name for each in plan.masking.dimensions} | {each.name for each in tiling.inner}
    if not names >= {*axes, *tiling.sizes} or (tiling.inner and tiling.prelude is None):
        yield "its tiles name a size that nothing gives"
    formulas = [size for tensor in tiling.tensors for size in tensor.shape]
    for requirement in (*tiling.requirements, *tiling.inner_requirements):
        formulas += [size for left, _, right in requirement.any_of for size in (left, right)]
    try:
        for formula in formulas:
            number_of(formula, dict.fromkeys(names, 1))
    except KeyError as error:
        yield f"a formula uses {error}, which is no dimension"
    for tensor in tiling.tensors:
        if tensor.input not in (None, *plan.gears[0].inputs) or np.dtype(tensor.dtype).kind == "V":
            yield "a stored tensor is an unknown input, or has an unknown type"
        for name, (axis, times, over) in tensor.follows.items():
            if name not in axes or axis >= len(tensor.shape) or axes[name].stride * times % over:
                yield "a stored tensor does not match the tiled axes"
    for stage in tiling.stages:
        for name, overlap in stage.overlaps.items():
            if name not in axes or sum(overlap) + 2 * axes[name].stride - 1 > axes[name].gear:
                yield "a stage's overlap does not fit its tiles"
    if len(tiling.untiled) != sum(len(each.gears) for each in tiling.inner if each.name in axes):
        yield "its tiles have not one untiled stage for each inner gear"
    if len(tiling.outputs) != len(plan.outputs):
        yield "its tiles do not give the plan's outputs"
    for stages in (tiling.stages, *([stage] for stage in tiling.untiled)):
        yield from _order_faults(tiling, [*filter(None, [tiling.prelude]), *stages])


def _order_faults(tiling: Tiling, stages: Sequence[Stage]) -> Iterator[str]:
    tensors = tiling.tensors
    stored = {number for number, tensor in enumerate(tensors) if tensor.input is not None}
    for stage in stages:
        if max([-1, *stage.inputs, *stage.outputs]) >= len(tensors) or not stored.isdisjoint(stage.outputs):
            yield "a stage names a tensor that is not listed, or writes one a second time"
        if not stored.union(number for number in stage.outputs if tensors[number].initial) >= set(stage.inputs):
            yield "a stage reads a tensor that no earlier stage has written"
        if [len(tensors[number].shape) for number in stage.inputs] != list(map(len, stage.buffers)):
            yield "a stage's buffers do not match its inputs"
        stored.update(stage.outputs)
    if not stored.issuperset(tiling.outputs):
        yield "no stage writes one of the outputs"
