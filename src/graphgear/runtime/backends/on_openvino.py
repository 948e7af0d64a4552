"""Running blocks on OpenVINO."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphgear.engines.imports import openvino_module
from graphgear.runtime.backends.contract import Loaded, ModelFile


class OpenVino:
    runs_joined_models = False

    def __init__(self, device: str) -> None:
        self._core = openvino_module().Core()
        self._device = device

    def load(self, model: ModelFile) -> Loaded:
        source = self._core.read_model(model.source) if isinstance(model.source, bytes) else str(model.source)
        device = "CPU" if model.is_for_host else self._device
        # Left to itself, OpenVINO computes in 16 bits on processors that can.
        compiled = self._core.compile_model(source, device, {"EXECUTION_MODE_HINT": "ACCURACY"})
        ports = {name: port for port in compiled.inputs for name in port.get_names()}
        local = threading.local()

        def run(names: Sequence[str], feeds: dict[str, Any], _: Any) -> list[Any]:
            if not hasattr(local, "request"):
                local.request = compiled.create_infer_request()
            inputs = {ports[name]: _retyped(array, "O", np.str_) for name, array in feeds.items() if name in ports}
            return [_retyped(array, "U", object) for array in local.request.infer(inputs).to_tuple()]

        return Loaded(run, {device: {}})


def _retyped(array: Any, kind: str, dtype: type) -> Any:
    """OpenVINO holds text in arrays of a fixed width, and onnxruntime in arrays of objects."""
    return array.astype(dtype) if isinstance(array, np.ndarray) and array.dtype.kind == kind else array
