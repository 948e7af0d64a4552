"""`Session`, which stands in for `onnxruntime.InferenceSession`."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.errors import BundleError, GraphgearError, NoGearError, RunError, UsageError
from graphgear.plan.data import to_array
from graphgear.plan.host import PastLastGear
from graphgear.plan.metadata import ModelMetadata, read_metadata
from graphgear.plan.padding import join_outputs, leading_corner, pad_feeds, split_feeds
from graphgear.plan.reading import read_plan
from graphgear.plan.routes import list_gears
from graphgear.plan.schema import METADATA_KEY, WEIGHTS_FILE, Endpoint, code_inputs, show_shapes
from graphgear.runtime.backends import Backend, make_backend
from graphgear.runtime.blocks import Blocks
from graphgear.runtime.counts import Counts, Outcome, Tally
from graphgear.runtime.routing import Padded, RequestShapes, Router, Split, crops_after_run
from graphgear.runtime.streaming import read_ahead
from graphgear.runtime.trampoline import Trampoline

_Gear = Callable[[dict[str, Any], Any], list[Any]]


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
        self._router = Router(plan)
        self._tally = Tally(self._router.names, plan.dimensions)
        self._output_names = [port.name for port in plan.outputs]
        self._dtypes = {port.name: _numpy_dtype(port.dtype or "") for port in plan.inputs}
        self._defaults = {p.name: to_array(p.default, location / WEIGHTS_FILE) for p in plan.inputs if p.default}
        # For the defaults that one file keeps to itself. Where its plan gives no shape, the first gear's is the guess.
        self._default_shapes = self._router.gears[0] | {
            p.name: tuple(p.default_shape) for p in plan.inputs if p.default_shape is not None
        }
        self._required = {p.name for p in plan.inputs if not p.overridable and not p.type.startswith("optional")}
        self._file_masks_itself = plan.masking is not None and not location.is_dir()
        # The fallback, if there is one, comes last.
        self._gears = (
            self._open_bundle(location, max_trips) if location.is_dir() else self._open_file(location, max_trips)
        )

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Return the named outputs, or all of them. Raise `NoGearError` if no gear serves these shapes."""
        feeds = self._checked(input_feed)
        shapes = self._shapes_of(feeds)
        try:
            if self._plan.masking is None and (index := self._router.exact.get(shapes)) is not None:
                self._tally.add("hits", shapes)
                outputs = self._gears[index](feeds, run_options)
            else:
                outputs = self._run_unlisted(feeds, shapes, run_options)
        except GraphgearError:
            raise
        except Exception as error:  # The runtimes' exceptions share no base class.
            raise RunError(
                f"the run failed: {' '.join(str(error).split())}", fix="Check the inputs' values."
            ) from error
        if not output_names:
            return outputs
        if unknown := [name for name in output_names if name not in self._output_names]:
            raise RunError(
                f'there is no output "{unknown[0]}"', fix=f"The outputs are: {', '.join(self._output_names)}."
            )
        return [outputs[self._output_names.index(name)] for name in output_names]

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
        return deepcopy(self._router.gears)

    @property
    def counts(self) -> Counts:
        """The hits, padded runs and misses so far, each counted by the shapes of the tensor inputs."""
        return self._tally.snapshot()

    def write_traffic(self, path: str | os.PathLike[str]) -> None:
        """Write all requests so far as a file for `graphgear plan`."""
        self._tally.write_traffic(path)

    def _checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        dtypes, feeds = self._dtypes, {**self._defaults, **given}
        if not self._required <= feeds.keys() <= dtypes.keys():
            unknown, missing = feeds.keys() - dtypes.keys(), self._required - feeds.keys()
            name = min(unknown or missing)
            cause = (
                "was pinned at compile time" if name in self._plan.pins else "is unknown" if unknown else "is missing"
            )
            raise RunError(f'the input "{name}" {cause}', fix=f"The inputs are: {', '.join(dtypes)}.")
        for name, value in given.items():
            dtype = dtypes[name]
            if dtype is None:
                continue
            if not isinstance(value, np.ndarray | np.generic) or (dtype.hasobject and value.dtype.kind == "U"):
                feeds[name] = _converted(name, value, dtype)
            elif value.dtype != dtype:
                raise RunError(
                    f'the input "{name}" is {value.dtype}, not {dtype}', fix=f'Convert it with .astype("{dtype}").'
                )
            elif isinstance(value, np.generic):
                feeds[name] = np.asarray(value)
        return feeds

    def _shapes_of(self, feeds: dict[str, Any]) -> RequestShapes:
        unfed = self._default_shapes
        return tuple([feeds[name].shape if name in feeds else unfed[name] for name in self._router.names])

    def _run_unlisted(self, feeds: dict[str, Any], shapes: RequestShapes, options: Any) -> list[Any]:
        outcome: Outcome = "misses"
        inner_sizes: dict[str, int] = {}
        try:
            if (choice := self._router.choose(shapes)) is None:
                if self._router.table.has_fallback:
                    return self._gears[-1](feeds, options)
                raise self._no_gear(shapes)
            outcome = "hits" if shapes in self._router.exact else "padded"
            outputs = self._run_padded(feeds, choice, options, inner_sizes)
            return [outputs[name] for name in self._output_names]
        except PastLastGear as error:
            outcome, inner_sizes = "misses", inner_sizes | error.needed
            raise
        finally:
            self._tally.add(outcome, shapes, inner_sizes)

    def _no_gear(self, shapes: RequestShapes) -> NoGearError:
        other_ways = ", or compile with --on-miss mask" if self._plan.on_miss == "error" else ""
        return NoGearError(
            f"no gear takes {show_shapes(dict(zip(self._router.names, shapes)))}",
            gears=list_gears(self._plan),
            fix=f"Compile a gear for this shape{other_ways}.",
        )

    def _run_padded(
        self, feeds: dict[str, Any], choice: Padded | Split, options: Any, inner_sizes: dict[str, int]
    ) -> dict[str, Any]:
        """It notes in `inner_sizes` what the request needed of each that has gears."""
        if isinstance(choice, Split):
            return self._run_in_parts(feeds, choice, options, inner_sizes)
        run = self._gears[choice.gear]
        if self._file_masks_itself:
            return dict(zip(self._output_names, run(feeds, options)))
        padded = pad_feeds(feeds, self._router.gears[choice.gear], self._router.table.pad_values)
        results, crops = run(padded | choice.more_feeds, options), choice.crops
        outputs, masks = dict(zip(self._output_names, results)), self._plan.gears[choice.gear].masks
        if masks is not None and masks.inner:
            found = {inner.name: size for inner, size in zip(masks.inner, results[len(outputs) :])}
            inner_sizes.update({inner.name: int(found[inner.name]) for inner in masks.inner if inner.gears})
            crops = crops_after_run(masks, choice, found)
        return outputs | {name: leading_corner(outputs[name], sizes) for name, sizes in crops.items()}

    def _run_in_parts(
        self, feeds: dict[str, Any], split: Split, options: Any, inner_sizes: dict[str, int]
    ) -> dict[str, Any]:
        answers = []
        for start, stop in split.parts:
            part = split_feeds(feeds, split.seams, start, stop)
            choice = self._router.choose(self._shapes_of(part))
            assert choice is not None  # Only a dimension that is served from a size of 1 up is split.
            answers.append(self._run_padded(part, choice, options, inner_sizes))
        return join_outputs(answers, split.seams)

    def _open_bundle(self, folder: Path, max_trips: int | None) -> list[_Gear]:
        plan, blocks = self._plan, Blocks(folder, self._plan, self._backend)
        names = code_inputs(plan)

        def opened(trampoline: Trampoline) -> _Gear:
            return lambda feeds, options: trampoline([feeds.get(name) for name in names], options)

        codes = [gear.code for gear in (*plan.gears, plan.fallback) if gear and gear.code]
        return [opened(Trampoline(code, plan, blocks, folder / WEIGHTS_FILE, max_trips)) for code in codes]

    def _open_file(self, path: Path, max_trips: int | None) -> list[_Gear]:
        if max_trips is not None:
            raise UsageError(
                "max_trips needs a bundle: in one file, the backend runs the loops", fix="Compile to a bundle."
            )
        run = _load_file(self._backend, path)
        return [lambda feeds, options: run(self._output_names, feeds, options)] * (len(self._plan.gears) + 1)


def _load_file(backend: Backend, path: Path) -> Callable[..., list[Any]]:
    try:
        return backend.load(path)
    except Exception as error:
        cause = f"the backend cannot load {path}: {' '.join(str(error).split())}"
        raise BundleError(cause, fix="Compile to a bundle, or use another backend or provider.") from error


def _numpy_dtype(name: str) -> np.dtype[Any] | None:
    """None for types that numpy lacks, such as bfloat16. Whether those can be fed is the backend's affair."""
    return np.dtype(name) if name in np.sctypeDict and np.dtype(name).isbuiltin == 1 else None


def _converted(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return np.asarray(value, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise RunError(f'the input "{name}" is no array of {dtype}: {error}', fix="Pass a numpy array.") from error


def _describe(port: Endpoint) -> NodeArg:
    return NodeArg(port.name, port.type, list(port.dims or []))
