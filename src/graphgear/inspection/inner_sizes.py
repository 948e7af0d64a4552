"""A model's inner sizes as `inspect` shows them: what requests need of each, and gears for those that lack a bound."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphgear.core.program import Program
from graphgear.errors import RunError, UsageError
from graphgear.files.request_files import Feeds
from graphgear.inspection.real_requests import RealRequests
from graphgear.ir.clones import clone
from graphgear.ir.finding import tensors_by_name
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.extraction import choose_outputs
from graphgear.probing.reference import run_program
from graphgear.traffic.choice import choose_with_room

_EXAMPLE_GEARS = [64, 256]


@dataclass(frozen=True)
class InnerSizeFacts:
    name: str
    """As --inner-dim takes it."""
    node: str
    bound: int | None
    """At the suggested gears, those of earlier inner sizes included. None if it needs gears of its own."""
    in_sample: int | None
    """The largest in the sample or the requests."""
    suggested_gears: list[int]


class InnerChooser:
    """Gears for inner sizes: from real requests, around a sample, or else the `usual` ones."""

    def __init__(self, program: Program, given: RealRequests | Sequence[Feeds], usual: Sequence[int] = ()) -> None:
        self._program, self._given, self._usual = program, given, list(usual) or _EXAMPLE_GEARS
        self._sizes: dict[str, list[int]] = {}
        self.waste: dict[str, float] = {}
        """For each size whose gears came from real requests."""

    def sizes(self, name: str) -> list[int]:
        if name not in self._sizes:
            self._sizes[name] = _measured(self._program, name, self._given) if self._given else []
        return self._sizes[name]

    def gears(self, name: str) -> list[int]:
        if not (sizes := self.sizes(name)):
            return self._usual
        if not isinstance(self._given, RealRequests):
            return _gears_around(max(sizes))
        choice = choose_with_room([{name: max(size, 1)} for size in sizes], self._given.gears, [name])
        self.waste[name] = choice.waste
        return [gear[name] for gear in choice.gears]


def _measured(program: Program, name: str, requests: Iterable[Feeds]) -> list[int]:
    """It runs the model up to the tensor that has the size. There are no sizes if that is not in the main graph."""
    tensor, _, axis = name.rpartition(":")
    if tensor not in tensors_by_name(program.main) or not axis.isdigit():
        return []
    head = clone(program)
    choose_outputs(head.main, [tensor])
    remove_dead_code(head)
    run, sizes = run_program(head), []
    for number, feeds in enumerate(requests, 1):
        try:
            sizes.append(int(run(feeds)[tensor].shape[int(axis)]))
        except RunError as error:
            what = f"request {number}" if isinstance(requests, RealRequests) else "the sample"
            raise UsageError(
                f"the model refuses {what}: {error.cause}", fix="Give an array for each input, of its type."
            ) from error
    return sizes


def _gears_around(size: int) -> list[int]:
    """The power of two that holds a size, and one on either side."""
    fitting = 1 << max(size - 1, 1).bit_length()
    return [fitting // 2, fitting, fitting * 2]
