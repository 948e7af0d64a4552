"""The compiled model as `verify` runs it: in the worker process, where a crash is a finding like any other."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from graphgear.engines.imports import quiet_options
from graphgear.engines.messages import EngineFailed
from graphgear.engines.vendors.process import Python, python_program
from graphgear.engines.worker import Hosted
from graphgear.errors import BundleError, NoGearError, RunError
from graphgear.plan.data import Array
from graphgear.plan.steps import is_past_last_gear
from graphgear.runtime.counts import Visit
from graphgear.runtime.router import Padded
from graphgear.runtime.session import Session

_Result = TypeVar("_Result")


class NeedsLargerGear(RunError):
    """The request needs more of an inner size than was compiled, so it says nothing of the gears."""


class CompiledRuns:
    def __init__(self, path: Path, backend: str, python: Python) -> None:
        self._session = Hosted(partial(_open, path.absolute(), backend, python and python_program(python)))
        try:
            self._outputs = self._session.call(_output_names)
        except EngineFailed as error:
            raise BundleError(
                f"the backend cannot load {path}: {error}", fix="Compile it again, or use another backend."
            ) from error

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Feeds to outputs by name. Raise `RunError` if the run fails."""
        return dict(zip(self._outputs, self._call(_run, feeds)))

    def gear_for(self, feeds: Mapping[str, Any]) -> int | None:
        """None stands for the fallback. Raise `RunError` if nothing serves the request."""
        return self._call(Session.gear_for, feeds)

    def tiled_sizes(self, feeds: Mapping[str, Any]) -> dict[str, int]:
        """The sizes that tiles would have to cover. Only the prelude is run. Raise `RunError` if it fails."""
        return self._call(_tiled_sizes, feeds)

    def largest_inner_sizes(self) -> dict[str, int]:
        """Over the runs so far."""
        return self._session.call(_largest_inner_sizes)

    def run_with_other_padding(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Under masks, the outputs with other numbers in the padding, and those of the next larger gear.

        Each is empty if there is no such run. Carried outputs are left out.
        """
        return self._call(_run_with_other_padding, feeds)

    def _call(self, function: Callable[[Session, Mapping[str, Any]], _Result], feeds: Mapping[str, Any]) -> _Result:
        try:
            return self._session.call(function, feeds)
        except EngineFailed as error:
            raise RunError(str(error)) from error


def _open(path: Path, backend: str, python: Python) -> Session:
    session = Session(path, quiet_options() if backend == "onnxruntime" else None, backend=backend, python=python)
    session._server.falls_back_midway = False  # Or the fallback's answer would pass for a gear's.
    return session


def _run(session: Session, feeds: Mapping[str, Any]) -> list[Any]:
    try:
        return session.run(None, feeds)
    except RunError as error:
        if is_past_last_gear(error):
            raise NeedsLargerGear(error.cause) from None
        raise


def _tiled_sizes(session: Session, given: Mapping[str, Any]) -> dict[str, int]:
    server = session._server
    feeds = server.interface.checked(given)
    choice = server.router.choose(server.interface.shapes_of(feeds), server.interface.switches_of(feeds))
    if not isinstance(choice, Padded) or choice.tiling is None:
        return {}
    return server._tiled_run(feeds, choice, None, Visit()).sizes


def _largest_inner_sizes(session: Session) -> dict[str, int]:
    return {name: max(sizes, default=0) for name, sizes in session.counts.inner.items()}


def _run_with_other_padding(session: Session, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    server = session._server
    feeds = server.as_carried(server.interface.checked(given))
    shapes, switches = server.interface.shapes_of(feeds), server.interface.switches_of(feeds)
    choice = server.router.choose(shapes, switches)
    if server.plan.masking is None or server.takes_real_sizes or not isinstance(choice, Padded) or choice.tiling:
        return {}, {}
    carried = {each.output for each in server.plan.carry}

    def answer(feeds: dict[str, Any], choice: Padded) -> dict[str, Any]:
        outputs = server.run_padded(feeds, choice, None, Visit())
        return {name: value for name, value in outputs.items() if name not in carried}

    buffers, in_noise, in_larger_gear = server.router.gears[choice.gear], {}, {}
    # An inner size may be past the other gear's, and a size may fail its requirements.
    with suppress(NoGearError):
        if shapes != tuple(buffers.values()):
            free = (buffers.keys() & feeds.keys()) - {each.input for each in server.plan.carry}  # Those need zeros.
            in_noise = answer(feeds | {name: _padded_with_itself(feeds[name], buffers[name]) for name in free}, choice)
        larger = server.router.without(choice.gear).choose(shapes, switches)
        if isinstance(larger, Padded) and larger.tiling is None:
            in_larger_gear = answer(feeds, larger)
    return in_noise, in_larger_gear


def _padded_with_itself(array: Array, shape: tuple[int, ...]) -> Array:
    """Its own elements are valid there, also if they are indices."""
    padded = np.resize(array.ravel()[::-1], shape)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _output_names(session: Session) -> list[str]:
    return [output.name for output in session.get_outputs()]
