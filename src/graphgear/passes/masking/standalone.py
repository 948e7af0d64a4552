"""`mask_padding`: masking one program for a user of the graph library, with no gears and no plan."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from graphgear.core.graph import Constant, Graph, Parameter
from graphgear.core.program import Program
from graphgear.core.types import Dim, TensorType
from graphgear.errors import GearError
from graphgear.ir.edits import Edit
from graphgear.passes.masking.decompositions import ElementwiseAxes, elementwise_axes
from graphgear.passes.masking.gear import GearMasker
from graphgear.passes.masking.least_opset import raise_opset
from graphgear.passes.masking.primitives import lower_primitives
from graphgear.passes.masking.symbolic_program import analyse
from graphgear.passes.qdq.groups import IntegerForms, has_groups, restore_groups
from graphgear.passes.simplify import simplify
from graphgear.passes.specialiser import FoldOptions
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.sizes.expressions import Size
from graphgear.sizes.formulas import evaluate_formula


class RealSizes(NamedTuple):
    """What the caller of a masked program must know. Formulas are Python expressions of the dimensions' names."""

    input: str
    """The name of the new, last input: an int64 vector with the real size of each dimension."""
    outputs: dict[str, tuple[int | str | None, ...] | None]
    """The real shape of each output, which is its leading corner. What is None is not padded."""
    requirements: list[str]
    """The results mean nothing unless all of these hold."""
    inner: list[str]
    """The numbers that data decides and the formulas use. The program gives them after its own outputs."""


def mask_padding(
    program: Program, bounds: Mapping[str, int], *, elementwise: ElementwiseAxes | Collection[str] = ()
) -> RealSizes:
    """Make a program static, and keep the padding of its inputs, whatever that holds, out of its real results.

    Needs: each free axis of an input is named in `bounds`, or by a formula of such names.
    After: the inputs have their shapes at the bounds, and one more gives the real sizes in the order of `bounds`.
    Raise `MaskError` at a node that would see the padding and has no rule.
    """
    axes, options = elementwise_axes(elementwise), FoldOptions()

    def inputs_for(sizes: Mapping[str, Size]) -> dict[str, TensorType]:
        return _input_types(program.main, {**bounds, **sizes})

    with Edit() as edit:
        shapes = {name: type_.shape or () for name, type_ in inputs_for({}).items()}
        raise_opset(program)
        simplify(program)
        symbolic = analyse(program, inputs_for, {name: n for name, n in bounds.items() if n > 1}, options, axes)
        knowledge = Knowledge(program.opsets, options)
        gear = GearMasker(knowledge, axes).run(symbolic, bounds, shapes)
        if has_groups(gear.program):
            restore_groups(gear.program, knowledge, IntegerForms())
        lower_primitives(gear.program, knowledge)
        edit.assign(program, "main", gear.program.main)
    outputs = {
        port.name: None if shape is None else tuple(map(_spelled, shape))
        for port, shape in zip(program.main.ports, gear.output_shapes)
    }
    requirements = [f"{atom.low} <= {name}" for name, atom in symbolic.symbols.items() if atom.low]
    requirements += [f"{name} == {size}" for name, size in bounds.items() if name not in symbolic.symbols]
    requirements += [" or ".join(" ".join(map(str, each)) for each in need.any_of) for need in gear.requirements]
    return RealSizes(program.main.parameters[-1].name, outputs, requirements, [atom.text for atom in gear.reported])


def _input_types(main: Graph, sizes: Mapping[str, Size]) -> dict[str, TensorType]:
    return {
        parameter.name: TensorType(parameter.type.dtype, _shape(parameter, parameter.type, sizes))
        for parameter in main.parameters
        if isinstance(parameter.type, TensorType)
    }


def _shape(parameter: Parameter, type_: TensorType, sizes: Mapping[str, Size]) -> tuple[Dim, ...]:
    if isinstance(parameter.default, Constant):
        return parameter.default.tensor.shape
    shape = tuple(
        sizes.get(size, evaluate_formula(size, sizes)) if isinstance(size, str) else size for size in type_.dims or ()
    )
    if type_.dims is None or None in shape:
        raise GearError(
            f'the input "{parameter.name}" is {type_}, and the bounds do not give all its sizes',
            fix="Name each free axis in the input's type, and give a bound for each name.",
        )
    return shape


def _spelled(size: Size | None) -> int | str | None:
    return size if size is None or isinstance(size, int) else str(size)
