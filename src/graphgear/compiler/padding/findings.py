"""What is said of a padded axis, in the plan or in a refusal."""

import math
from collections.abc import Sequence

from graphgear.base.wording import counted
from graphgear.compiler.padding.analysis import Analysis
from graphgear.compiler.padding.crops import Cuts
from graphgear.compiler.padding.trials import Trial, Trials
from graphgear.errors import PaddingError
from graphgear.plan.schema import PaddedAxis

_MAX_NODES_NAMED = 3
_WAY_OUT = "Use --on-miss mask, or dynamic, or list a gear for each size. To pad all the same, add --pad-anyway."
_OR_A_SAMPLE = f"If real inputs are unlike the made-up ones, give --sample. Otherwise: {_WAY_OUT}"


def proved(axis: PaddedAxis) -> str:
    return f"proved{f' from size {axis.smallest} up' if axis.smallest > 1 else ''}: no node sees the padding"


def passed(axis: PaddedAxis, analysis: Analysis | None) -> str:
    sizes = axis.sizes_tested
    where = f"{len(sizes):,} sizes from {sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else f"size {sizes[0]}"
    result = f"passed a test at {where}, with a largest error of {axis.largest_error:.2g}"
    if analysis is None:
        return f"{result}. The model could not be analysed"
    names = list(dict.fromkeys(node.describe() for node in analysis.seeing(axis.name)))
    if not names:
        return f"{result}. {analysis.caveat}; --on-miss mask is exact"
    more = f" and {counted(len(names) - _MAX_NODES_NAMED, 'more node')}" if len(names) > _MAX_NODES_NAMED else ""
    seen = f"The padding reaches {', '.join(names[:_MAX_NODES_NAMED])}{more}; --on-miss mask keeps it out"
    return ". ".join(filter(None, [result, seen, analysis.caveat]))


def untestable(name: str, reason: str, *, may_need_a_sample: bool = False) -> PaddingError:
    fix = _OR_A_SAMPLE if may_need_a_sample else _WAY_OUT
    return PaddingError(f'padding the axis "{name}" cannot be shown to be right: {reason}', fix=fix)


def uncroppable(name: str, cuts: Cuts) -> PaddingError:
    return PaddingError(f'padding the axis "{name}" {_leaves_uncut(cuts)}', fix=_WAY_OUT)


def changed(name: str, failures: Sequence[Trial], cuts: Cuts, trials: Trials) -> PaddingError:
    worst = max(failures, key=lambda trial: trial.severity)
    steps = {axis: f'"{axis}" from {worst.request[axis]} to {top}' for axis, top in worst.padded.items()}
    what = f"padding the axis {' and '.join([steps.pop(name), *steps.values()])}"
    note, output = worst.difference.note, worst.output
    if output is None:
        return PaddingError(f"{what} makes the model fail: {note}", fix=f"Try --pad-value. {_WAY_OUT}")
    if isinstance(worst.got, list) and len(worst.got) > len(worst.expected.outputs[output]):
        return PaddingError(
            f'{what} leaves the output "{output}" too long: it is a sequence, and only a tensor can be cut back',
            fix="Choose the tensor that it is made from with --out-nodes, or use --on-miss dynamic.",
        )
    amount = f": {note}" if note else f" by up to {worst.difference.error:.3g}"
    if trials.probes.follow(worst.style) and not trials.fails_on_plain_noise(worst.request):
        amount += f" on {worst.style.name}"
    largest = max(failures, key=lambda trial: trial.difference.error)
    if worst.difference.error < largest.difference.error < math.inf:
        amount += f" ({largest.difference.error:.3g} on {largest.style.name})"
    node = trials.first_parting(worst)
    start = f", and the runs first part at the node {node.describe()}" if node else ""
    uncut = f". It also {_leaves_uncut(cuts)}" if cuts.uncroppable else ""
    fix = _OR_A_SAMPLE if trials.probes.made_up else _WAY_OUT
    return PaddingError(f'{what} changes the output "{output}"{amount}{start}{uncut}', fix=fix)


def _leaves_uncut(cuts: Cuts) -> str:
    output, reason = next(iter(cuts.uncroppable.items()))
    is_guessed = any(crop.output == output for crop in cuts.guesses)
    return f'leaves the output "{output}" {"cut by a guess" if is_guessed else "uncut"}: {reason}'
