"""`Session`, which stands in for `onnxruntime.InferenceSession`."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphgear.errors import BundleError, UsageError
from graphgear.plan.metadata import ModelMetadata, read_metadata
from graphgear.plan.reading import read_plan
from graphgear.plan.schema import METADATA_KEY, WEIGHTS_FILE, Endpoint, code_inputs
from graphgear.runtime.backends import Backend, make_backend
from graphgear.runtime.blocks import Blocks
from graphgear.runtime.counts import Counts
from graphgear.runtime.requests import Interface
from graphgear.runtime.serving import RunGear, Server
from graphgear.runtime.state import State
from graphgear.runtime.streaming import read_ahead
from graphgear.runtime.trampoline import Trampoline


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as onnxruntime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


class Session:
    """Runs a bundle or a compiled .onnx file, choosing the gear by each request's shapes. Safe from several threads.

    `sess_options`, `providers` and `provider_options` reach onnxruntime unchanged. With `backend="openvino"`,
    `providers` names the device. `max_trips` makes a bundle's loop an error once it has made that many trips.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        backend: str = "onnxruntime",
        *,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        max_trips: int | None = None,
    ) -> None:
        self._path = location = Path(path).expanduser().absolute()
        self._plan = plan = read_plan(location)
        self._backend = make_backend(backend, sess_options, providers, provider_options)
        self._interface = Interface(plan, location)
        gears = self._open_bundle(location, max_trips) if location.is_dir() else self._open_file(location, max_trips)
        self._server = Server(plan, self._interface, gears, is_one_file=not location.is_dir())

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Return the named outputs, or all of them. Raise `NoGearError` if no gear serves these shapes."""
        interface = self._interface
        if not output_names:
            return self._server.answer(interface.checked(input_feed), run_options)
        interface.require_outputs(output_names)
        outputs = self._server.answer(interface.checked(input_feed), run_options)
        return [outputs[interface.outputs.index(name)] for name in output_names]

    def new_state(self, start: Mapping[str, Any] | None = None) -> State:
        """A state that feeds the carried outputs back. `start` gives first values, and the others start as zeros."""
        return State(self._server, start or {})

    def stream(
        self, feeds: Iterable[Mapping[str, Any]], output_names: Sequence[str] | None = None, *, prefetch: int = 4
    ) -> Generator[list[Any], None, None]:
        """Yield the outputs for each request in order, while up to `prefetch` more are read from `feeds`."""
        if prefetch < 1:
            raise UsageError("prefetch must be at least 1")
        # Copied, as an iterator may fill the same arrays again before they are run.
        with closing(read_ahead((deepcopy(dict(feed)) for feed in feeds), prefetch)) as requests:
            for request in requests:
                yield self.run(output_names, request)

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self._plan.inputs if not port.overridable]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self._plan.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_describe(port) for port in self._plan.inputs if port.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        files = [self._path / block.file for block in self._plan.blocks] if self._path.is_dir() else [self._path]
        metadata = read_metadata(files[0]) if files else ModelMetadata()
        metadata.custom_metadata_map.pop(METADATA_KEY, None)
        metadata.graph_name = self._plan.report.name
        return metadata

    def get_providers(self) -> list[str]:
        return self._backend.providers()

    @property
    def gears(self) -> list[dict[str, tuple[int, ...]]]:
        """The input shapes of each gear."""
        return deepcopy(self._server.router.gears)

    @property
    def counts(self) -> Counts:
        """The hits, padded runs and misses so far, each counted by the shapes of the tensor inputs."""
        return self._server.tally.snapshot()

    def write_traffic(self, path: str | os.PathLike[str]) -> None:
        """Write all requests so far as a file for `graphgear plan`."""
        self._server.tally.write_traffic(path)

    def _open_bundle(self, folder: Path, max_trips: int | None) -> list[RunGear]:
        plan, blocks = self._plan, Blocks(folder, self._plan, self._backend)
        names = code_inputs(plan)

        def opened(trampoline: Trampoline) -> RunGear:
            return lambda feeds, options: trampoline([feeds.get(name) for name in names], options)

        codes = [gear.code for gear in (*plan.gears, plan.fallback) if gear and gear.code]
        return [opened(Trampoline(code, plan, blocks, folder / WEIGHTS_FILE, max_trips)) for code in codes]

    def _open_file(self, path: Path, max_trips: int | None) -> list[RunGear]:
        if max_trips is not None:
            raise UsageError(
                "max_trips needs a bundle: in one file, the backend runs the loops", fix="Compile to a bundle."
            )
        run = _load_file(self._backend, path)
        return [lambda feeds, options: run(self._interface.outputs, feeds, options)] * (len(self._plan.gears) + 1)


def _load_file(backend: Backend, path: Path) -> Callable[..., list[Any]]:
    try:
        return backend.load(path)
    except Exception as error:
        cause = f"the backend cannot load {path}: {' '.join(str(error).split())}"
        raise BundleError(cause, fix="Compile to a bundle, or use another backend or provider.") from error


def _describe(port: Endpoint) -> NodeArg:
    return NodeArg(port.name, port.type, list(port.dims or []))
