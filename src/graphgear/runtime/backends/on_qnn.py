"""Running a build for Qualcomm: on the HTP, or on its emulator where there is none."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.engines.imports import onnxruntime_module
from graphgear.errors import UsageError
from graphgear.plan.schema import Plan
from graphgear.runtime.backends.contract import Backend, Loaded, ModelFile
from graphgear.runtime.backends.on_onnxruntime import CPU, OnnxRuntime

_PROVIDER = "QNNExecutionProvider"
_ERRORS_ONLY = 3
_LOADING = threading.Lock()


class _Sessions(dict[Path, Any]):
    """They share one binary, and so each that is in use keeps all alive."""

    def run(self, file: Path, names: Sequence[str], feeds: dict[str, Any], options: Any) -> list[Any]:
        results: list[Any] = self[file].run(names, feeds, options)
        return results

    def __del__(self) -> None:
        """The first owns the context in which the others' graphs live, so it is freed last."""
        while self:
            self.popitem()


class Qnn:
    """Host blocks run on `host`. `options` are the provider's."""

    runs_joined_models = False

    def __init__(
        self, files: Sequence[Path], host: Backend, options: Mapping[str, Any], *, shared_binary: bool
    ) -> None:
        self._files = files
        self._shared_binary = shared_binary
        self._host = host
        self._sessions: weakref.ref[_Sessions] | None = None
        with _LOADING:
            self._devices, library = _provider()
        self._options = {name: str(value) for name, value in options.items()}
        if "backend_type" not in options:  # The provider takes that or a path, and not both.
            self._options.setdefault("backend_path", library)
        if shared_binary and not any(map(_is_npu, self._devices)):  # Trying would crash the process.
            raise UsageError(
                "this machine has no Qualcomm NPU, and the emulator cannot load a binary whose blocks share weights",
                fix="To run on the emulator, build with --separate.",
            )

    def load(self, model: ModelFile) -> Loaded:
        if not isinstance(model.source, Path) or model.source not in self._files:
            return self._host.load(model)
        providers = {_PROVIDER: self._options, CPU: {}}
        if not self._shared_binary:
            return Loaded(self._session(model.source).run, providers)
        # The first session reads the whole binary, and leaves its other graphs in a table of the process. They die
        # with that session, so none may be left there for another `Session` to find.
        with _LOADING:
            sessions = None if self._sessions is None else self._sessions()
            if sessions is None:
                sessions = _Sessions()
                sessions.update((file, self._session(file)) for file in self._files)
                self._sessions = weakref.ref(sessions)
        return Loaded(partial(sessions.run, model.source), providers)

    def _session(self, path: Path) -> Any:
        ort = onnxruntime_module()
        options = ort.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.add_session_config_entry("ep.share_ep_contexts", str(int(self._shared_binary)))
        options.add_provider_for_devices(self._devices, self._options)
        return ort.InferenceSession(str(path), options, enable_fallback=False)


class Providers(NamedTuple):
    """A caller's providers, with Qualcomm's set apart."""

    for_host: list[tuple[str, Mapping[str, Any]]] | None
    npu_options: Mapping[str, Any]


def split_providers(providers: Sequence[Any] | None, provider_options: Any) -> Providers:
    """As onnxruntime takes them: each provider is a name, or a name with its options."""
    pairs: list[tuple[str, Mapping[str, Any]]]
    pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers or ()]
    if provider_options is not None:
        if len(provider_options) != len(pairs) or not all(isinstance(each, Mapping) for each in provider_options):
            raise UsageError(
                "provider_options must be a list with a dict for each provider",
                fix=f'Write providers=["{_PROVIDER}"], provider_options=[{{"htp_performance_mode": "burst"}}].',
            )
        pairs = [(name, {**own, **given}) for (name, own), given in zip(pairs, provider_options)]
    for_host = [(name, options) for name, options in pairs if name != _PROVIDER]
    return Providers(for_host or None, dict(pairs).get(_PROVIDER, {}))


def backend_for_build(folder: Path, plan: Plan, host: Backend, options: Mapping[str, Any]) -> Backend:
    if not isinstance(host, OnnxRuntime):
        raise UsageError("a build for qnn runs on onnxruntime", fix="Leave the backend out.")
    files = [folder / block.file for block in plan.blocks if not block.host]
    return Qnn(files, host, options, shared_binary=plan.shared_binary)


@cache
def _provider() -> tuple[list[Any], str]:
    """Its devices, and the path of the HTP's library."""
    ort = onnxruntime_module()
    try:
        import onnxruntime_qnn as qnn
    except ImportError as error:
        raise UsageError(
            "Qualcomm's provider is not installed", fix="Run `pip install 'onnxruntime-qnn>=2.7'`."
        ) from error
    if all(device.ep_name != _PROVIDER for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(_PROVIDER, qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]
    return [*filter(_is_npu, devices)] or devices, qnn.get_qnn_htp_path()


def _is_npu(device: Any) -> bool:
    return bool(device.device.type == onnxruntime_module().OrtHardwareDeviceType.NPU)
