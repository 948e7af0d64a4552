"""`--in-nodes`: the tail of a model, in which tensors from its middle are the inputs."""

from collections.abc import Sequence

from graphgear.base.limits import LARGEST_ASSUMED_SIZE
from graphgear.compiler.frontend.dimensions import input_types, place_name, required_dimensions, symbolic_shapes
from graphgear.core.graph import Parameter
from graphgear.core.program import Program
from graphgear.core.types import Dim, TensorType, Type
from graphgear.errors import UsageError
from graphgear.ir.clones import clone
from graphgear.ir.finding import find_tensors
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.extraction import choose_outputs, make_inputs
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.sizes.expressions import Size, symbol


def choose_inputs(program: Program, names: Sequence[str]) -> list[str]:
    """Make inputs of tensors, each given by its name or as NODE:INDEX. Return their names.

    Needs: the outputs are chosen.
    After: the new inputs come first, and only those of the model's own that the outputs still need are left.
    """
    chosen = find_tensors(program.main, names)
    cut = [name for name, value in chosen.items() if not isinstance(value, Parameter)]
    make_inputs(program, _inferred_types(program, cut))
    return list(chosen)


def _inferred_types(program: Program, names: list[str]) -> dict[str, Type]:
    """A size that is one of the model's dimensions keeps its name. Any other is named after the first axis with it."""
    head = clone(program)
    choose_outputs(head.main, names)
    remove_dead_code(head)
    dimensions = required_dimensions(program)
    sizes = {each.name: symbol(each.name, 1, LARGEST_ASSUMED_SIZE) for each in dimensions.independent}
    inputs = input_types(head, symbolic_shapes(head.main, dimensions, sizes))
    specialiser = Specialiser(head.opsets, FoldOptions(), may_assume=True)
    outputs = specialiser.run_symbolically(head, inputs, Symbols()).main.outputs
    spelled: dict[Size | str, str] = {size: name for name, size in sizes.items()}

    def named(size: Dim, name: str, axis: int) -> Dim:
        return size if size is None or isinstance(size, int) else spelled.setdefault(size, place_name((name, axis)))

    types: dict[str, Type] = {}
    for name, type_ in zip(names, (value.type for value in outputs)):
        if not isinstance(type_, TensorType) or not type_.dtype:
            raise UsageError(
                f'"{name}" is no tensor of a known element type, so it cannot be an input',
                fix="Give --in-nodes a tensor before or after it.",
            )
        dims = type_.dims and tuple(named(size, name, axis) for axis, size in enumerate(type_.dims))
        types[name] = TensorType(type_.dtype, dims)
    return types
