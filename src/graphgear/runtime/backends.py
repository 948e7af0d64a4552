"""The runtimes that run blocks."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from graphgear.engines.imports import onnxruntime_module, openvino_module
from graphgear.errors import UsageError

Runner = Callable[[Sequence[str], dict[str, Any], Any], list[Any]]
"""(output names, feeds, run options) to outputs, as `InferenceSession.run`. Safe from several threads."""

_CPU = "CPUExecutionProvider"
# Static shapes set these fusions off, and on a CPU what they make is slower than the nodes that they replace.
_SLOW_ON_CPU = ["SkipLayerNormFusion", "MatMulAddFusion"]


class Backend(Protocol):
    def load(self, path: Path) -> Runner: ...

    def providers(self) -> list[str]: ...


class OnnxRuntime:
    def __init__(self, sess_options: Any, providers: Sequence[Any] | None, provider_options: Any) -> None:
        self._ort = onnxruntime_module()
        self._options = sess_options
        self._providers = providers
        self._provider_options = provider_options
        self.is_cpu = self.providers()[0] == _CPU

    def providers(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry[0] for entry in self._providers or [_CPU]]

    def load(self, path: Path) -> Runner:
        return self._session(path, self._options or self._sharing_options())

    def load_joined(self, path: Path) -> Runner:
        """The one session that holds every gear, and so has nothing to share with others."""
        return self._session(path, self._options)

    def _session(self, path: Path, options: Any) -> Runner:
        disabled = _SLOW_ON_CPU if self.is_cpu else []
        session = self._ort.InferenceSession(
            str(path), options, self._providers, self._provider_options, disabled_optimizers=disabled
        )
        return session.run  # type: ignore[no-any-return]

    def _sharing_options(self) -> Any:
        options = self._ort.SessionOptions()
        # Otherwise each gear would keep an arena of its own, and its idle threads would spin while another runs.
        _share_one_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False
        return options


@cache
def _share_one_arena() -> None:
    ort = onnxruntime_module()
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    try:
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))
    except Exception as error:
        if "already been registered" not in str(error):  # The program's own shared arena serves as well.
            raise


class OpenVino:
    def __init__(self, device: str) -> None:
        self._core = openvino_module().Core()
        self._device = device

    def providers(self) -> list[str]:
        return [self._device]

    def load(self, path: Path) -> Runner:
        # Left to itself, OpenVINO computes in 16 bits on processors that can.
        compiled = self._core.compile_model(str(path), self._device, {"EXECUTION_MODE_HINT": "ACCURACY"})
        ports = {name: port for port in compiled.inputs for name in port.get_names()}
        local = threading.local()

        def run(names: Sequence[str], feeds: dict[str, Any], _: Any) -> list[Any]:
            if not hasattr(local, "request"):
                local.request = compiled.create_infer_request()
            return list(local.request.infer({ports[name]: feeds[name] for name in feeds if name in ports}).to_tuple())

        return run


def make_backend(name: str, sess_options: Any, providers: Sequence[Any] | None, provider_options: Any) -> Backend:
    if name == "onnxruntime":
        return OnnxRuntime(sess_options, providers, provider_options)
    if name != "openvino":
        raise UsageError(f'there is no backend "{name}"', fix="Choose onnxruntime or openvino.")
    if sess_options is not None or provider_options is not None:
        raise UsageError("sess_options and provider_options are onnxruntime's", fix="Leave them out with openvino.")
    return OpenVino(providers[0] if providers else "CPU")
