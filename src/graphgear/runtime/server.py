"""Serving one checked request: choosing its gear, padding it, running it, cutting the results back, and counting it."""

import re
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphgear.base.wording import one_line
from graphgear.errors import GraphgearError, NoGearError, RunError
from graphgear.plan.padding import join_outputs, leading_corner, pad_feeds, split_feeds
from graphgear.plan.pieces import cut_pieces, join_pieces
from graphgear.plan.routes import gears_in_brief
from graphgear.plan.schema import Plan, show_shapes
from graphgear.plan.steps import PastLastGear, is_past_last_gear
from graphgear.runtime.counts import Tally, Visit
from graphgear.runtime.prompts import Pieces
from graphgear.runtime.requests import Interface, RequestShapes
from graphgear.runtime.router import Padded, Router, Split, crops_after_run
from graphgear.runtime.tiles import TiledRun

RunGear = Callable[[dict[str, Any], Any], list[Any]]
"""From feeds and run options to what a gear gives."""
RunSection = Callable[[int, list[Any], Any], list[Any]]
"""From a section's number, its inputs and run options to its results."""
Choice = Padded | Split | Pieces | None
"""How a request is served. None stands for the fallback."""

_THROUGH_AN_IF = re.compile(r"Non-zero status code returned while running If node\. Name:'' Status Message: ")


class Server:
    def __init__(
        self, plan: Plan, interface: Interface, gears: Sequence[RunGear], run_section: RunSection | None
    ) -> None:
        """The fallback, if there is one, comes last in `gears`. One file has no sections."""
        self.plan = plan
        self.interface = interface
        self.router = Router(plan)
        self.tally = Tally(self.router.names, plan.dimensions)
        self.takes_real_sizes = run_section is None and plan.masking is not None
        """Whether the gears pad a request and crop its results themselves."""
        self.falls_back_midway = plan.fallback is not None
        """Whether the fallback takes over once an inner size has turned out to be past its last gear."""
        self._gears = gears
        self._run_section = run_section
        self._carried = {each.output: each.input for each in plan.carry}
        self._narrowed = [each for each in plan.carry if each.dtype]
        self._narrowed_outputs = {each.output for each in self._narrowed}
        self._has_only_shapes_to_match = plan.masking is None and not plan.gears[0].switches

    def answer(self, feeds: dict[str, Any], options: Any) -> list[Any]:
        """All outputs, as the original gives them."""
        if not self._narrowed:
            return self.answer_as_carried(feeds, options)
        outputs = self.answer_as_carried(self.as_carried(feeds), options)
        return list(map(self.as_declared, self.interface.outputs, outputs))

    def pieces(self, feeds: dict[str, Any], positions: Sequence[int], options: Any) -> Generator[list[Any], None, None]:
        """These outputs, in parts that follow each other along a tiled axis."""
        shapes = self.interface.shapes_of(feeds)
        choice = self.router.choose(shapes, self.interface.switches_of(feeds))
        if not isinstance(choice, Padded) or choice.tiling is None:
            outputs = self.answer(feeds, options)
            yield [outputs[position] for position in positions]
            return
        with self.counting(shapes) as visit:
            self.choose(feeds, shapes, visit)
            try:
                pieces = self._tiled_run(feeds, choice, options, visit).pieces(positions)
            except RunError as error:
                if not self.falls_back_on(error, visit):
                    raise
                outputs = self._run(-1, feeds, options)
                pieces = iter([[outputs[position] for position in positions]])
        yield from pieces

    def as_carried(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """With the carried inputs in the types that the gears take."""
        given = [each for each in self._narrowed if each.input in feeds]
        return {**feeds, **{each.input: _in_float16(each.input, feeds[each.input]) for each in given}}

    def as_declared(self, output: str, value: Any) -> Any:
        """What a gear gave for an output, in the model's type."""
        return value.astype(np.float32) if output in self._narrowed_outputs else value

    def answer_as_carried(self, feeds: dict[str, Any], options: Any) -> list[Any]:
        """As `answer`, with the carried inputs and outputs in the gears' types."""
        shapes = self.interface.shapes_of(feeds)
        if self._has_only_shapes_to_match and (gear := self.router.exact.get(shapes)) is not None:
            self.tally.add("hits", shapes)
            return self._run(gear, feeds, options)
        with self.counting(shapes) as visit:
            choice = self.choose(feeds, shapes, visit)
            try:
                outputs = self.whole_outputs(feeds, choice, options, visit)
            except RunError as error:
                if not self.falls_back_on(error, visit):
                    raise
                outputs = self.whole_outputs(feeds, None, options, visit)
            return [outputs[name] for name in self.interface.outputs]

    def gear_for(self, feeds: dict[str, Any]) -> int | None:
        """For a request that is served in parts, the gear of the first."""
        choice = self.choose_for_part(feeds)
        if isinstance(choice, Split):
            return self.gear_for(split_feeds(feeds, choice.seams, *choice.parts[0]))
        if isinstance(choice, Pieces):
            return self.gear_for(next(cut_pieces(choice.causal, feeds, choice.lengths, {})))
        return None if choice is None else choice.gear

    def falls_back_on(self, error: BaseException, visit: Visit) -> bool:
        """Whether the fallback is to serve a request on which a gear gave up. It is then counted as a miss."""
        if not (self.falls_back_midway and isinstance(error, RunError) and is_past_last_gear(error)):
            return False
        visit.outcome = "misses"
        visit.inner_sizes |= error.needed if isinstance(error, PastLastGear) else {}
        return True

    @contextmanager
    def counting(self, shapes: RequestShapes) -> Iterator[Visit]:
        visit = Visit()
        try:
            yield visit
        except PastLastGear as error:
            visit.outcome, visit.inner_sizes = "misses", visit.inner_sizes | error.needed
            error.where["tiles"] = self._why_not_tiled(error.needed)
            raise
        finally:
            self.tally.add(visit.outcome, shapes, visit.inner_sizes)

    def choose(self, feeds: Mapping[str, Any], shapes: RequestShapes, visit: Visit) -> Choice:
        """Raise `NoGearError` if nothing serves the request."""
        switches = self.interface.switches_of(feeds)
        choice = self.router.choose(shapes, switches)
        if isinstance(choice, Pieces) and (
            padded := [name for name in choice.causal.unpadded if not feeds[name].all()]
        ):
            if self.router.table.has_fallback:
                return None
            raise NoGearError(
                f'the prompt is longer than any gear, and "{padded[0]}" has zeros, with which this model is not causal',
                fix="Send each row alone and without padding, or compile a gear for the whole prompt.",
            )
        if choice is not None:
            is_hit = isinstance(choice, Padded) and shapes == tuple(self.router.gears[choice.gear].values())
            visit.outcome = "hits" if is_hit else "padded"
        elif not self.router.table.has_fallback:
            settings = "".join(f", with {name}={value}" for name, value in zip(self.plan.gears[0].switches, switches))
            other_ways = ", or compile with --on-miss mask" if self.plan.on_miss == "error" else ""
            if self.plan.causal:
                settings, other_ways = f"{settings}, whole or in pieces", ", or one whose cache holds the whole prompt"
            raise NoGearError(
                f"no gear takes {show_shapes(dict(zip(self.router.names, shapes)))}{settings}",
                gears=gears_in_brief(self.plan),
                tiles=self._why_not_tiled([each.name for each in self.plan.report.tiles]),
                fix=f"Compile a gear for this shape{other_ways}.",
            )
        return choice

    def run_padded(self, feeds: dict[str, Any], choice: Padded, options: Any, visit: Visit) -> dict[str, Any]:
        """The outputs at their real sizes. One that `appended` lists has only its new rows."""
        if choice.tiling is not None:
            names = self.interface.outputs
            return dict(zip(names, self._tiled_run(feeds, choice, options, visit).outputs(range(len(names)))))
        if self.takes_real_sizes:
            return dict(zip(self.interface.outputs, self._run(choice.gear, feeds, options)))
        padded = pad_feeds(feeds, self.router.gears[choice.gear], self.router.table.pad_values)
        results, crops = self._run(choice.gear, padded | choice.more_feeds, options), choice.crops
        outputs, masks = dict(zip(self.interface.outputs, results)), self.plan.gears[choice.gear].masks
        if masks is not None and masks.inner:
            found = {inner.name: size for inner, size in zip(masks.inner, results[len(self.interface.outputs) :])}
            visit.inner_sizes |= {inner.name: int(found[inner.name]) for inner in masks.inner if inner.gears}
            crops = crops_after_run(masks, choice, found)
        return outputs | {name: leading_corner(outputs[name], sizes) for name, sizes in crops.items()}

    def appended(self, gear: int) -> Mapping[str, int]:
        """The outputs of which a gear gives only the new rows, each with its axis."""
        masks = self.plan.gears[gear].masks
        return {} if masks is None or self.takes_real_sizes else masks.appends

    def placeholders_for(self, feeds: Mapping[str, Any]) -> set[str]:
        """Where no one gear serves a request, those that all gears with its switches have."""
        switches = self.interface.switches_of(feeds)
        alike = [set(gear.placeholders) for gear in self.plan.gears if tuple(gear.switches.values()) == switches]
        return set.intersection(*alike) if alike else set()

    def choose_for_part(self, feeds: Mapping[str, Any]) -> Choice:
        """A part or a piece is not counted."""
        return self.choose(feeds, self.interface.shapes_of(feeds), Visit())

    def whole_outputs(self, feeds: dict[str, Any], choice: Choice, options: Any, visit: Visit) -> dict[str, Any]:
        if choice is None:
            return dict(zip(self.interface.outputs, self._run(-1, feeds, options)))
        if isinstance(choice, Pieces):
            return join_pieces(choice.causal, self._piece_by_piece(feeds, choice, options, visit))
        if isinstance(choice, Padded):
            outputs = self.run_padded(feeds, choice, options, visit)
            for name, axis in self.appended(choice.gear).items():
                outputs[name] = np.concatenate([feeds[self._carried[name]], outputs[name]], axis)
            return outputs
        answers = []
        for start, stop in choice.parts:
            part = split_feeds(feeds, choice.seams, start, stop)
            answers.append(self.whole_outputs(part, self.choose_for_part(part), options, visit))
        return join_outputs(answers, choice.seams)

    def _piece_by_piece(
        self, feeds: dict[str, Any], choice: Pieces, options: Any, visit: Visit
    ) -> Iterator[dict[str, Any]]:
        """Each piece's outputs. What an earlier piece gave takes the place of a placeholder."""
        given: dict[str, Any] = {}
        for piece in cut_pieces(choice.causal, feeds, choice.lengths, choice.later_switches):
            piece |= {self._carried[output]: value for output, value in given.items()}
            outputs = self.whole_outputs(piece, self.choose_for_part(piece), options, visit)
            given |= {output: outputs[output] for output in self._carried.keys() - self.placeholders_for(piece)}
            yield outputs | given

    def _run(self, gear: int, feeds: dict[str, Any], options: Any) -> list[Any]:
        return _guarded(self._gears[gear], feeds, options)

    def _tiled_run(self, feeds: dict[str, Any], choice: Padded, options: Any, visit: Visit) -> TiledRun:
        tiling, run_section = choice.tiling, self._run_section
        assert tiling is not None and run_section is not None  # The reader allows tiles only in a bundle.
        outcome, visit.outcome = visit.outcome, "misses"
        run = TiledRun(
            tiling, feeds, choice.real, lambda number, inputs: _guarded(run_section, number, inputs, options)
        )
        visit.outcome = outcome
        visit.inner_sizes |= {inner.name: run.sizes[inner.name] for inner in tiling.inner if inner.gears}
        return run

    def _why_not_tiled(self, names: Collection[str]) -> str:
        findings = [each for each in self.plan.report.tiles if each.obstacle and each.name in names]
        return "; ".join(f'"{each.name}" is not tiled, as {each.obstacle}' for each in findings)


def _guarded(run: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    try:
        return run(*arguments)
    except GraphgearError:
        raise
    except Exception as error:  # The runtimes' exceptions share no base class.
        cause = _THROUGH_AN_IF.sub("", one_line(error))
        raise RunError(f"the run failed: {cause}", fix="Check the inputs' values.") from error


def _in_float16(name: str, cache: Any) -> Any:
    try:
        with np.errstate(over="raise"):
            return cache.astype(np.float16, copy=False)
    except FloatingPointError:
        raise RunError(
            f'"{name}" holds a number beyond 65,504, and this build keeps it in float16, as its NPU computes',
            fix="Feed what an earlier step gave, with zeros where nothing is cached.",
        ) from None
