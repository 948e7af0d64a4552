"""What a one-file output does after a masked gear: it refuses what the model would, and cuts the outputs back."""

from collections.abc import Mapping, Sequence
from functools import reduce

from graphgear.compiler.emit.one_file.choice import checked_inner_size
from graphgear.compiler.emit.one_file.dispatch import BEYOND_ANY_END, Dispatch
from graphgear.compiler.emit.runtime_quirks import after_check, zero_or_refusal
from graphgear.core.graph import Value
from graphgear.errors import ModelError
from graphgear.ir.builder import Builder
from graphgear.operators.masks.size_nodes import SizeNodes, one_if_unmet
from graphgear.plan import schema
from graphgear.plan.formulas import value_of
from graphgear.sizes.conditions import Comparison, Requirement
from graphgear.sizes.expressions import INT64_RANGE, Atom, Size, symbol


class Unmasking:
    """`found` holds, by name, the numbers that the gears give after their outputs."""

    def __init__(
        self, builder: Builder, dispatch: Dispatch, plan: schema.Plan, opset: int, found: Mapping[str, Value]
    ) -> None:
        self._builder, self._dispatch, self._plan = builder, dispatch, plan
        self._masks = [gear.masks for gear in plan.gears if gear.masks is not None]
        self._symbols = {each.name: symbol(each.name) for each in (plan.masking.dimensions if plan.masking else ())}
        self._symbols |= {name: symbol(name, *INT64_RANGE) for name in found}

        def read(atom: Atom) -> Value:
            return found[atom.text] if atom.text in found else dispatch.real_size(atom.text)

        self._nodes = SizeNodes(builder, opset, read)
        largest = {inner.name: inner.gears[-1] for masks in self._masks for inner in masks.inner if inner.gears}
        zeros = [builder.Mul(checked_inner_size(builder, found[name], name, most), 0) for name, most in largest.items()]
        zeros += self._checks()
        self._zero = reduce(builder.Add, zeros) if zeros else None
        """Computing it fails for a request that is refused, so each output is made to depend on it."""

    def cropped(self, value: Value, output: str) -> Value:
        b, shapes = self._builder, [masks.outputs.get(output, []) for masks in self._masks]
        axes = sorted({axis for shape in shapes for axis, size in enumerate(shape) if not isinstance(size, int | None)})
        if axes and min(map(len, shapes)) <= axes[-1]:
            raise ModelError(f'the rank of the output "{output}" differs between gears', fix="Write a bundle.")
        if axes:
            ends = b.Concat(*(b.Reshape(self._end([shape[axis] for shape in shapes]), [1]) for axis in axes), axis=0)
            value = b.Slice(value, [0] * len(axes), ends if self._zero is None else b.Add(ends, self._zero), axes)
        elif self._zero is not None:
            value = after_check(b, value, self._zero)
        return self._after_old_rows(value, output)

    def _after_old_rows(self, new: Value, output: str) -> Value:
        """A gear that gives only the new rows of a carried output leaves it to us to put the input's before them."""
        for axis in sorted({masks.appends[output] for masks in self._masks if output in masks.appends}):
            (old,) = [self._dispatch.given[each.input] for each in self._plan.carry if each.output == output]
            ends = [BEYOND_ANY_END if masks.appends.get(output) == axis else 0 for masks in self._masks]
            if 0 in ends:
                old = self._builder.Slice(old, [0], self._builder.Reshape(self._of_chosen(ends), [1]), [axis])
            new = self._builder.Concat(old, new, axis=axis)
        return new

    def _end(self, by_gear: Sequence[schema.Formula | None]) -> Value:
        return self._of_chosen([BEYOND_ANY_END if size is None else self._size(size) for size in by_gear])

    def _checks(self) -> list[Value]:
        """Each gives 0, or fails if the chosen gear's requirement is not met."""
        unmet: dict[tuple[Size, str], list[Size]] = {}
        for gear, masks in enumerate(self._masks):
            for need in (*masks.requirements, *masks.inner_requirements):
                any_of = tuple(Comparison(self._size(a), relation, self._size(b)) for a, relation, b in need.any_of)
                size = one_if_unmet(Requirement(any_of, need.message))
                reason = f"the model cannot run on this request: {need.message}, at {need.node}"
                unmet.setdefault((size, reason), [0] * len(self._masks))[gear] = size
        return [zero_or_refusal(self._builder, self._of_chosen(sizes), reason) for (_, reason), sizes in unmet.items()]

    def _of_chosen(self, by_gear: Sequence[Size]) -> Value:
        if len(set(by_gear)) == 1:
            return self._nodes.of(by_gear[0])
        return self._dispatch.choice.for_chosen(self._nodes.vector(by_gear))

    def _size(self, formula: schema.Formula) -> Size:
        return value_of(formula, self._symbols)
