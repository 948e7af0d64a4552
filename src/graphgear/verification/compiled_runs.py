"""The compiled model as `verify` runs it: in the worker process, where a crash is a finding like any other."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from graphgear.engines.imports import quiet_options
from graphgear.engines.messages import EngineFailed
from graphgear.engines.vendors.process import Python, python_program
from graphgear.engines.worker import Hosted
from graphgear.errors import BundleError, RunError
from graphgear.plan.steps import PastLastGear
from graphgear.runtime.session import Session

_PAST_LAST_GEAR = re.compile(r'the inner size ".*" is past its largest gear')
"""One file, and a check inside a branch, can tell it only in words."""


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
        try:
            return dict(zip(self._outputs, self._session.call(_run, feeds)))
        except EngineFailed as error:
            raise RunError(str(error)) from error


def _open(path: Path, backend: str, python: Python) -> Session:
    return Session(path, quiet_options() if backend == "onnxruntime" else None, backend=backend, python=python)


def _run(session: Session, feeds: Mapping[str, Any]) -> list[Any]:
    try:
        return session.run(None, feeds)
    except RunError as error:
        if isinstance(error, PastLastGear) or _PAST_LAST_GEAR.search(error.cause):
            raise NeedsLargerGear(error.cause) from None
        raise


def _output_names(session: Session) -> list[str]:
    return [output.name for output in session.get_outputs()]
