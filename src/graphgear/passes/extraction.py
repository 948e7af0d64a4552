"""The part of a program between named values. `--in-nodes` and `--out-nodes` cut with the same functions."""

from collections.abc import Mapping, Sequence

from graphgear.core.graph import Graph, Parameter
from graphgear.core.program import Program
from graphgear.core.types import Type
from graphgear.errors import UsageError
from graphgear.ir.arguments import require_kind
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.ir.finding import find_tensors
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.type_inference import infer_types


def extract(program: Program, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Program:
    """A new program that computes `outputs` from `inputs`. Both name values of the entry graph.

    By default it has the program's own outputs. Those of its own inputs that are still needed follow the given ones.
    """
    require_kind([inputs, outputs], Sequence[Sequence[str]], "extract")
    part = clone(program)
    infer_types(part)
    types = {name: value.type for name, value in find_tensors(part.main, inputs).items()}
    if outputs:
        choose_outputs(part.main, outputs)
    make_inputs(part, types)
    return part


def choose_outputs(graph: Graph, names: Sequence[str]) -> None:
    chosen = find_tensors(graph, names)
    Edit().set_outputs(graph, list(chosen.values()), list(chosen))


def make_inputs(program: Program, types: Mapping[str, Type | None]) -> None:
    """Put an input of the given type in the place of each named value, and drop all that no output needs then."""
    main = program.main
    old, new = list(main.parameters), []
    with Edit(program) as edit:
        for name, value in find_tensors(main, list(types)).items():
            if isinstance(value, Parameter):
                continue
            new.append(Parameter(name, types[name], main))
            edit.set_parameters(main, [*new, *old])
            edit.replace_uses(value, new[-1])
        remove_dead_code(program)
        if unused := [parameter.name for parameter in new if not parameter.is_used]:
            raise UsageError(
                f'no output depends on "{unused[0]}" once the model is cut',
                fix="Leave it out of --in-nodes, or of `inputs`.",
            )
        edit.set_parameters(main, [*new, *(parameter for parameter in old if parameter.is_used)])
