"""A model's inner sizes as `inspect` shows them: what a sample needs of each, and gears for those that lack a bound."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphgear.core.program import Program
from graphgear.errors import RunError, UsageError
from graphgear.ir.clones import clone
from graphgear.ir.finding import tensors_by_name
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.extraction import choose_outputs
from graphgear.probing.reference import run_program

_EXAMPLE_GEARS = [64, 256]


@dataclass(frozen=True)
class InnerSizeFacts:
    name: str
    """As --inner-dim takes it."""
    node: str
    bound: int | None
    """At the suggested gears, those of earlier inner sizes included. None if it needs gears of its own."""
    in_sample: int | None
    suggested_gears: list[int]


def size_in_sample(program: Program, name: str, sample: Mapping[str, Any]) -> int | None:
    """It runs the model up to the tensor that has the size. None if that is not in the main graph."""
    tensor, _, axis = name.rpartition(":")
    if tensor not in tensors_by_name(program.main) or not axis.isdigit():
        return None
    head = clone(program)
    choose_outputs(head.main, [tensor])
    remove_dead_code(head)
    try:
        return int(run_program(head)(sample)[tensor].shape[int(axis)])
    except RunError as error:
        raise UsageError(
            f"the model refuses the sample: {error.cause}", fix="Give an array for each input, of its type."
        ) from error


def gears_around(size: int | None) -> list[int]:
    """The power of two that holds a size, and one on either side."""
    if size is None:
        return _EXAMPLE_GEARS
    fitting = 1 << max(size - 1, 1).bit_length()
    return [fitting // 2, fitting, fitting * 2]
