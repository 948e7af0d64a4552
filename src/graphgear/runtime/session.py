"""`Session`, which stands in for `onnxruntime.InferenceSession`."""

import os
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from graphgear.engines.imports import onnxruntime_module
from graphgear.errors import UsageError
from graphgear.files.outputs import compiled_paths
from graphgear.plan.metadata import ModelMetadata, read_metadata
from graphgear.plan.schema import METADATA_KEY, Endpoint
from graphgear.runtime.backends import make_backend
from graphgear.runtime.backends.contract import Backend
from graphgear.runtime.backends.on_onnxruntime import CPU
from graphgear.runtime.compiled_files import CompiledFiles
from graphgear.runtime.counts import Counts
from graphgear.runtime.loader import open_gears
from graphgear.runtime.models import LoadedModels
from graphgear.runtime.prefetch import read_ahead
from graphgear.runtime.requests import Interface
from graphgear.runtime.server import Server
from graphgear.runtime.state import State


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as onnxruntime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


_NOT_OFFERED = frozenset(
    {"io_binding", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector", "run_async", "end_profiling"}
)


class _NotOffered(UsageError, AttributeError):
    """It is an AttributeError too, so that `hasattr` tells the truth."""


class Session:
    """Runs a bundle or a compiled .onnx file, choosing the gear by each request's shapes. Safe from several threads.

    It takes the arguments of `onnxruntime.InferenceSession`. With `backend="openvino"`, `providers` names the device.
    `max_trips` makes a bundle's loop an error once it has made that many trips. `max_loaded` bounds the models that
    are loaded at a time. A build for RKNN or nncase runs on the simulator, under the `python` that has the toolchain.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backend: str | Backend = "onnxruntime",
        disabled_optimizers: Collection[str] | None = None,
        max_trips: int | None = None,
        max_loaded: int | None = None,
        python: str | os.PathLike[str] | None = None,
    ) -> None:
        if max_loaded is not None and max_loaded < 1:
            raise UsageError("max_loaded must be at least 1")
        self._files = files = CompiledFiles(path if isinstance(path, bytes) else Path(path).expanduser().absolute())
        self._plan = files.plan
        self._model_path = None if isinstance(path, bytes) else str(files.source)  # Clients read onnxruntime's.
        self._sess_options = sess_options
        self._backend_for = partial(
            make_backend, files, backend, sess_options, disabled=disabled_optimizers or (), python=python
        )
        self._models = LoadedModels(files, self._backend_for(providers, provider_options), max_loaded)
        self._opened = open_gears(files, self._models, max_trips)
        self._interface = Interface(files)
        self._server = Server(files.plan, self._interface, self._opened.gears, self._opened.run_section)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

        def __getattr__(self, name: str) -> Any:
            if name in _NOT_OFFERED:
                raise _NotOffered(
                    f"graphgear's Session does not offer {name}",
                    fix="Use run(), or compile to one .onnx file and open that with onnxruntime itself.",
                )
            raise AttributeError(f"'Session' object has no attribute '{name}'")

    def close(self) -> None:
        """Free the loaded models and their threads. Dropping the session and its states does the same."""
        self._models.close()
        self._files.close()

    def warm_up(self) -> None:
        """Load every block now, and not when a request first needs it."""
        self._opened.load_all()

    def gear_for(self, input_feed: Mapping[str, Any]) -> int | None:
        """The index in `gears` of the one that serves this request. None stands for the dynamic fallback."""
        return self._server.gear_for(self._interface.checked(input_feed))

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

    def run_in_pieces(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> Generator[list[Any], None, None]:
        """Yield the outputs in parts, as the tiles make them. Joined along the tiled axis, they are `run`'s answer.

        There is one piece if the request needs no tiles, or if a named output does not lie along that axis.
        """
        interface = self._interface
        interface.require_outputs(output_names or ())
        positions = list(map(interface.outputs.index, output_names or interface.outputs))
        return self._server.pieces(interface.checked(input_feed), positions, run_options)

    def new_state(self, start: Mapping[str, Any] | None = None) -> State:
        """A state that feeds the carried outputs back. What `start` does not give is its default, or zeros."""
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
        folder, names = self._files.folder, [block.file for block in self._plan.blocks]
        if self._plan.built_by:
            names = [name for name in (*names, *self._plan.simulator_checksums) if name.endswith(".onnx")]
        models = [folder / name for name in names[:1]] if folder else [self._files.source]
        metadata = read_metadata(models[0]) if models else ModelMetadata()
        self._files.require_unchanged(*models)
        metadata.custom_metadata_map.pop(METADATA_KEY, None)
        metadata.graph_name = self._plan.report.name
        return metadata

    def get_providers(self) -> list[str]:
        """Those that really run the model. To tell, it loads a block."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        loaded = self._opened.load_main()
        return deepcopy(loaded.providers) if loaded else {CPU: {}}

    def get_session_options(self) -> Any:
        return self._sess_options or onnxruntime_module().SessionOptions()

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """The blocks are loaded again. No request may be running meanwhile."""
        self._opened.move_to(self._backend_for(providers, provider_options))

    @property
    def _sess(self) -> Any:
        """optimum makes an `IOBinding` of each session, which takes this. On a CPU it never uses the binding."""
        loaded = self._opened.load_main()
        if loaded is None or loaded.session is None:
            raise AttributeError("_sess")
        return loaded.session._sess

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
        source = self._files.source
        self._server.tally.write_traffic(path, keep=compiled_paths(source) if isinstance(source, Path) else ())


def _describe(port: Endpoint) -> NodeArg:
    return NodeArg(port.name, port.type, list(port.dims or []))
