"""Telling a near tie from a fault.

The plan runs once more on the emulator, and shows the numbers by which it chooses. Then it runs on onnxruntime, which
chooses by those numbers. If they are close to its own, its answer is the one that the emulator should have given.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from graphgear.core.program import Program
from graphgear.errors import RunError
from graphgear.probing.choices import choice_operands, with_operands_fed, with_operands_shown
from graphgear.probing.judge import judge, unblocked
from graphgear.toolchains.rig import RunProgram
from graphgear.toolchains.runners import Runners


def with_the_emulators_choices(
    answer: Callable[[RunProgram], dict[str, Any]], runners: Runners, tolerance: float
) -> dict[str, Any]:
    """`answer` runs the plan. Raise `RunError` if the emulator chooses by numbers that are wrong."""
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
        operands = shown.popleft()[1]
        results = runners.on_cpu(runners.variant(program, with_operands_fed), [*inputs, *operands])
        for own, emulated in zip(results[len(program.main.outputs) :], operands):
            if not judge(unblocked(own), unblocked(emulated), tolerance).is_rounding:
                raise RunError("the numbers before a choice differ")
        return results[: len(program.main.outputs)]

    answer(showing)
    return answer(following)
