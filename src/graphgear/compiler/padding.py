"""The padding test: on each moving axis, the padded run against the original at sizes between the gears."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphgear.compiler.crops import Measure, fit_crops, moving_axes, resized, size_on, smallest_size
from graphgear.compiler.dimensions import free_dimensions
from graphgear.compiler.gears import GearShapes, unknown_input
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType, numpy_dtype
from graphgear.errors import PaddingError, RunError, UsageError
from graphgear.plan.padding import crop_outputs, join_outputs, pad_feeds, seams_of, split_feeds
from graphgear.plan.routes import cheapest_first
from graphgear.plan.schema import Crop, Dimension, PaddedAxis, Padding
from graphgear.probing.comparing import Expected
from graphgear.probing.parting import first_parting
from graphgear.probing.probes import Probes
from graphgear.probing.reference import random_outputs, run_program

PadValues = Mapping[str, int | float | str]

_GEARS_TESTED = 3
_SIZES_TESTED = 3
_WAY_OUT = "List a gear for each size, or use --on-miss dynamic. To pad all the same, add --pad-anyway."


@dataclass(frozen=True)
class PadOptions:
    values: PadValues
    anyway: bool
    sample: Mapping[str, Any] | None


def check_padding(
    source: Program,
    gears: list[GearShapes],
    measure: Measure,
    options: PadOptions,
    step: Callable[[str, int, int], None],
) -> Padding:
    """Raise `PaddingError` if padding an axis changes a result, unless the options say to pad anyway."""
    values = {name: _pad_value(source.main, name, value) for name, value in options.values.items()}
    tester = _Tester(source, [gears[index] for index in cheapest_first(gears)], values, options.sample)
    axes, moving = [], moving_axes(free_dimensions(source.main), gears)
    for done, dimension in enumerate(moving):
        step("testing the padding", done, len(moving))
        crops, uncroppable = fit_crops(dimension, gears, measure)
        smallest = smallest_size(dimension, gears, crops, measure)
        axis = PaddedAxis(dimension.name, dimension.places, crops, smallest, "passed", [], 0.0, "", splits=False)
        try:
            tester.test(dimension, axis, uncroppable)
            axis.splits = tester.can_split(dimension, axis)
        except PaddingError as error:
            if not options.anyway:
                raise
            axis.verdict, axis.finding = "failed", error.cause
        axes.append(axis)
    return Padding(axes, values)


class _Tester:
    def __init__(
        self, source: Program, gears: list[GearShapes], values: PadValues, sample: Mapping[str, Any] | None
    ) -> None:
        self.source = source
        self.gears = gears
        self.values = values
        self.probes = Probes(source.main, sample)
        self.original = run_program(source)
        self.random = random_outputs(source.main)
        self.last_refusal = ""

    def test(self, dimension: Dimension, axis: PaddedAxis, uncroppable: Sequence[str]) -> None:
        """Fill in the axis's finding, or raise `PaddingError`."""
        if self.random:
            raise _untestable(axis, f'the output "{min(self.random)}" is random', _WAY_OUT)
        gaps = self._gaps(dimension, axis.smallest)
        for gear, sizes in gaps:
            tested = 0
            for size in sizes:
                answers = list(self._answers(resized(gear, dimension, size)))
                if answers:
                    axis.sizes_tested.append(size)
                    self._compare(axis, answers, gear, size, uncroppable)
                    tested += 1
                if tested == _SIZES_TESTED:
                    break
        if uncroppable:
            raise _untestable(axis, f'no rule tells where to cut the output "{uncroppable[0]}"', _WAY_OUT)
        if gaps and not axis.sizes_tested:
            cause = f"the model runs at no size between the gears: {self.last_refusal}"
            raise _untestable(axis, cause, f"If the made-up inputs are at fault, give --sample. Otherwise: {_WAY_OUT}")
        axis.sizes_tested = sorted(set(axis.sizes_tested))
        shown = ", ".join(map(str, axis.sizes_tested))
        passed = f"passed at sizes {shown}, with a largest error of {axis.largest_error:.2g}"
        axis.finding = passed if gaps else "no size lies between the gears"

    def can_split(self, dimension: Dimension, axis: PaddedAxis) -> bool:
        """Whether a request above the largest gear may be served in parts, as a batch may and a sentence may not."""
        if axis.smallest > 1 or not axis.crops or any(crop != Crop(crop.output, crop.axis) for crop in axis.crops):
            return False
        seams = seams_of(axis)
        part = max(min(size_on(dimension, gear) for gear in self.gears), 1)
        answers = list(self._answers(resized(self.gears[0], dimension, 2 * part + 1)))
        for expected in answers:
            try:
                parts = [self.original(split_feeds(expected.feeds, seams, at, at + part)) for at in (0, part, 2 * part)]
            except RunError:
                return False
            if not all(expected.compare(name, got).is_rounding for name, got in join_outputs(parts, seams).items()):
                return False
        return bool(answers)

    def _gaps(self, dimension: Dimension, smallest: int) -> list[tuple[GearShapes, list[int]]]:
        """Some gears, each with sizes that would be padded up to it, the most telling first."""
        cheapest = {size_on(dimension, gear): gear for gear in reversed(self.gears)}
        tops, gaps = sorted(cheapest), []
        for below, top in zip([0, *tops], tops):
            # A model that halves its input several times may run only at round sizes.
            round_sizes = [(top - 1) // 2**power * 2**power for power in range(1, 8)]
            low = max(below + 1, smallest)
            sizes = [
                size for size in dict.fromkeys([top - 1, low, (low + top) // 2, *round_sizes]) if low <= size < top
            ]
            gaps += [(cheapest[top], sizes)] if sizes else []
        del gaps[_GEARS_TESTED - 1 : -1]
        # Where another axis moves, a gear may be chosen for its sake, and a request be padded far on this one.
        others_move = len({tuple(resized(gear, dimension, 0).values()) for gear in self.gears}) > 1
        if others_move and smallest < tops[-1]:
            gaps.append((cheapest[tops[-1]], [smallest]))
        return gaps

    def _answers(self, shapes: GearShapes) -> Iterator[Expected]:
        for feeds in self.probes.at(shapes):
            try:
                yield Expected(self.original, feeds)
            except RunError as error:
                self.last_refusal = error.cause

    def _compare(
        self, axis: PaddedAxis, answers: list[Expected], gear: GearShapes, size: int, uncroppable: Sequence[str]
    ) -> None:
        port, index = axis.places[0]
        what = f'padding the axis "{axis.name}" from {size} to {gear[port][index]}'
        results = []
        for expected in answers:
            try:
                whole = self.original(pad_feeds(expected.feeds, gear, self.values))
            except RunError as error:
                axis.largest_error = None
                raise PaddingError(
                    f"{what} makes the model fail: {error.cause}", fix=f"Try --pad-value. {_WAY_OUT}"
                ) from None
            outputs = crop_outputs(whole, [axis], [size])
            # These are refused in any case. Cutting them to the right size shows whether their values differ too.
            outputs |= {name: whole[name][tuple(map(slice, expected.outputs[name].shape))] for name in uncroppable}
            results += [(expected.compare(name, got), name, expected.feeds) for name, got in outputs.items()]
        worst, name, feeds = max(results, key=lambda result: result[0].severity)
        axis.largest_error = max(axis.largest_error or 0.0, worst.error) if math.isfinite(worst.error) else None
        if not worst.is_rounding:
            node = first_parting(self.source, feeds, pad_feeds(feeds, gear, self.values))
            amount = f": {worst.note}" if worst.note else f" by up to {worst.error:.2g}"
            start = f", and the runs first part at the node {node.describe()}" if node else ""
            raise PaddingError(f'{what} changes the output "{name}"{amount}{start}', fix=_WAY_OUT)


def _untestable(axis: PaddedAxis, reason: str, fix: str) -> PaddingError:
    axis.largest_error = None
    return PaddingError(f'padding the axis "{axis.name}" cannot be shown to be right: {reason}', fix=fix)


def _pad_value(main: Graph, name: str, value: int | float | str) -> int | float | str:
    """The value as the plan stores it. JSON has no infinities, and numpy reads them back from strings."""
    type_ = next((parameter.type for parameter in main.parameters if parameter.name == name), None)
    if not isinstance(type_, TensorType):
        raise unknown_input(name, main)
    dtype = numpy_dtype(type_.dtype)
    if dtype.hasobject:
        return str(value)
    try:
        number = np.array(value, dtype).item()
        if np.ndim(value) or (dtype.kind in "biu" and number != value):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise UsageError(
            f'"{name}" is {dtype}, and cannot be padded with {value!r}', fix="Give one such value."
        ) from None
    return int(number) if dtype.kind in "biu" else float(number) if math.isfinite(number) else str(number)
