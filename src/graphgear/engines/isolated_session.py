"""An onnxruntime session that cannot take this process down with it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphgear.engines.imports import onnxruntime_module, quiet_options
from graphgear.engines.worker import Hosted


class IsolatedSession:
    """A model in the worker process, on the CPU and with the optimiser off. It raises `EngineFailed`.

    A model's files must stay in place, as it is loaded again after a crash. One that `is_safe` runs in this process.
    """

    def __init__(self, model: Path | bytes, threads: int = 0, *, is_safe: bool = False) -> None:
        source = str(model.absolute()) if isinstance(model, Path) else model
        self._session = Hosted(partial(_load, source, threads), is_safe=is_safe)
        self.output_types = self._session.call(_output_types)
        """As onnxruntime spells them, such as "tensor(float)"."""

    def run(self, outputs: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        return self._session.call(_run, outputs, dict(feeds))


def _load(model: str | bytes, threads: int) -> Any:
    return onnxruntime_module().InferenceSession(model, quiet_options(threads), ["CPUExecutionProvider"])


def _output_types(session: Any) -> list[str]:
    return [output.type for output in session.get_outputs()]


def _run(session: Any, outputs: Sequence[str] | None, feeds: dict[str, Any]) -> list[Any]:
    return list(session.run(outputs, feeds))
