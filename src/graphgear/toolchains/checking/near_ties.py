"""Telling a near tie from a fault.

The plan runs once more on the emulator, and shows the numbers by which it chooses. Then it runs on onnxruntime, which
chooses by those numbers where they are close to its own. Its answer is the one that the emulator should have given.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphgear.core.program import Program
from graphgear.core.types import Array
from graphgear.errors import RunError
from graphgear.probing.choices import choice_operands, with_operands_fed, with_operands_shown
from graphgear.probing.judge import is_close, unblocked
from graphgear.toolchains.checking.rig import RunProgram
from graphgear.toolchains.checking.runners import Runners


def with_the_emulators_choices(
    answer: Callable[[RunProgram], dict[str, Any]], runners: Runners, tolerance: float
) -> dict[str, Any]:
    """`answer` runs the plan. Raise `RunError` if the emulator has gone a way that no near tie explains."""
    shown: deque[tuple[Program, list[Any]]] = deque()

    def showing(program: Program, inputs: Sequence[Any], is_emulated: bool) -> list[Any]:
        if not choice_operands(program.main):
            return runners.run(program, inputs, is_emulated)
        results = runners.run(runners.variant(program, with_operands_shown), inputs, is_emulated)
        shown.append((program, results[len(program.main.outputs) :]))
        return results[: len(program.main.outputs)]

    def following(program: Program, inputs: Sequence[Any], _: bool) -> list[Any]:
        if not choice_operands(program.main):
            return runners.on_cpu(program, inputs)
        if not shown or shown[0][0] is not program:
            raise RunError("the emulator takes another branch")
        return _choosing_by(shown.popleft()[1], program, inputs, runners, tolerance)

    answer(showing)
    return answer(following)


def _choosing_by(
    emulated: list[Any], program: Program, inputs: Sequence[Any], runners: Runners, tolerance: float
) -> list[Any]:
    """A block's results on onnxruntime. An element that is not close, be it a fault or padding, is not taken over."""
    variant, outputs, operands = runners.variant(program, with_operands_fed), len(program.main.outputs), emulated
    # A choice changes the operands of later ones. Each round settles at least one more.
    for _ in range(len(emulated) + 1):
        results = runners.on_cpu(variant, [*inputs, *operands])
        taken = [_close_part(own, other, tolerance) for own, other in zip(results[outputs:], emulated)]
        if all(np.array_equal(old, new, equal_nan=True) for old, new in zip(operands, taken)):
            break
        operands = taken
    return results[:outputs]


def _close_part(own: Array, emulated: Array, tolerance: float) -> Array:
    if own.shape != emulated.shape:
        raise RunError("the emulator chooses among other elements")
    if (own == np.round(own)).all():  # Counts must be exact: two that are equal are no near tie.
        return own
    return np.where(is_close(unblocked(own), unblocked(emulated), tolerance), emulated, own)
