"""Serving one checked request: choosing its gear, padding it, running it, cutting the results back, and counting it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphgear.base.wording import one_line
from graphgear.errors import GraphgearError, NoGearError, RunError
from graphgear.plan.padding import join_outputs, leading_corner, pad_feeds, split_feeds
from graphgear.plan.routes import gears_in_brief
from graphgear.plan.schema import Plan, show_shapes
from graphgear.plan.steps import PastLastGear
from graphgear.runtime.counts import Tally, Visit
from graphgear.runtime.requests import Interface, RequestShapes
from graphgear.runtime.router import Padded, Router, Split, crops_after_run

RunGear = Callable[[dict[str, Any], Any], list[Any]]
"""From feeds and run options to what a gear gives."""

_THROUGH_AN_IF = re.compile(r"Non-zero status code returned while running If node\. Name:'' Status Message: ")


class Server:
    def __init__(self, plan: Plan, interface: Interface, gears: Sequence[RunGear], *, is_one_file: bool) -> None:
        """The fallback, if there is one, comes last in `gears`."""
        self.plan = plan
        self.interface = interface
        self.router = Router(plan)
        self.tally = Tally(self.router.names, plan.dimensions)
        self.takes_real_sizes = is_one_file and plan.masking is not None
        """Whether the gears pad a request and crop its results themselves."""
        self._gears = gears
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
            if choice is None:
                return self._run(-1, feeds, options)
            outputs = self._whole_outputs(feeds, choice, options, visit)
            return [outputs[name] for name in self.interface.outputs]

    def gear_for(self, feeds: dict[str, Any]) -> int | None:
        """For a request that is served in parts, the gear of the first."""
        choice = self.choose(feeds, self.interface.shapes_of(feeds), Visit())
        if isinstance(choice, Split):
            return self.gear_for(split_feeds(feeds, choice.seams, *choice.parts[0]))
        return None if choice is None else choice.gear

    @contextmanager
    def counting(self, shapes: RequestShapes) -> Iterator[Visit]:
        visit = Visit()
        try:
            yield visit
        except PastLastGear as error:
            visit.outcome, visit.inner_sizes = "misses", visit.inner_sizes | error.needed
            raise
        finally:
            self.tally.add(visit.outcome, shapes, visit.inner_sizes)

    def choose(self, feeds: Mapping[str, Any], shapes: RequestShapes, visit: Visit) -> Padded | Split | None:
        """None stands for the fallback. Raise `NoGearError` if nothing serves the request."""
        switches = self.interface.switches_of(feeds)
        choice = self.router.choose(shapes, switches)
        if choice is not None:
            is_hit = isinstance(choice, Padded) and shapes == tuple(self.router.gears[choice.gear].values())
            visit.outcome = "hits" if is_hit else "padded"
        elif not self.router.table.has_fallback:
            settings = "".join(f", with {name}={value}" for name, value in zip(self.plan.gears[0].switches, switches))
            other_ways = ", or compile with --on-miss mask" if self.plan.on_miss == "error" else ""
            raise NoGearError(
                f"no gear takes {show_shapes(dict(zip(self.router.names, shapes)))}{settings}",
                gears=gears_in_brief(self.plan),
                fix=f"Compile a gear for this shape{other_ways}.",
            )
        return choice

    def run_padded(self, feeds: dict[str, Any], choice: Padded, options: Any, visit: Visit) -> dict[str, Any]:
        """The outputs at their real sizes. One that `appended` lists has only its new rows."""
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

    def _whole_outputs(
        self, feeds: dict[str, Any], choice: Padded | Split, options: Any, visit: Visit
    ) -> dict[str, Any]:
        if isinstance(choice, Padded):
            outputs = self.run_padded(feeds, choice, options, visit)
            for name, axis in self.appended(choice.gear).items():
                outputs[name] = np.concatenate([feeds[self._carried[name]], outputs[name]], axis)
            return outputs
        answers = []
        for start, stop in choice.parts:
            part = split_feeds(feeds, choice.seams, start, stop)
            for_part = self.router.choose(self.interface.shapes_of(part), self.interface.switches_of(part))
            assert for_part is not None  # Only a dimension that is served from a size of 1 up is split.
            answers.append(self._whole_outputs(part, for_part, options, visit))
        return join_outputs(answers, choice.seams)

    def _run(self, gear: int, feeds: dict[str, Any], options: Any) -> list[Any]:
        try:
            return self._gears[gear](feeds, options)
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
