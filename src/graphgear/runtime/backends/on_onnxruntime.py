"""Running blocks on onnxruntime, with the caller's options and without a change to anything in the process."""

import os
import shutil
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from graphgear.engines.imports import onnxruntime_module
from graphgear.errors import GraphgearWarning
from graphgear.plan.schema import WEIGHTS_FILE, Plan
from graphgear.runtime.backends.contract import Loaded, ModelFile
from graphgear.runtime.backends.integer_kernels import integer_kernels_saturate

CPU = "CPUExecutionProvider"
_ONLY_FOR_REMOTE_OPERATORS = "AzureExecutionProvider"
_DISABLED_OPTIMISERS = "optimization.disable_specified_optimizers"
# Static shapes set these fusions off, and on a CPU what they make is slower than the nodes that they replace.
_SLOW_ON_CPU = ("SkipLayerNormFusion", "MatMulAddFusion")
# Without it, a Q/DQ group runs in floats. The setting session.x64quantprecision fails where weights share a zero point.
_INTEGER_FUSIONS = "QDQSelectorActionTransformer"
_UNSET, _WARNINGS, _ERRORS = -1, 2, 3

_borrowing_locks: dict[int, threading.Lock] = {}
"""By process, as a forked child may inherit a lock that is held. Several sessions may share one set of options."""


class OnnxRuntime:
    def __init__(
        self,
        plan: Plan,
        sess_options: Any,
        providers: Sequence[Any] | None,
        provider_options: Any,
        disabled: Collection[str],
    ) -> None:
        self._ort = onnxruntime_module()
        self._options = sess_options
        self._providers = providers
        self._provider_options = provider_options
        self._disabled = [*disabled, *_disabled_in(sess_options)]
        asked = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
        self._asked = [name for name in asked if name != _ONLY_FOR_REMOTE_OPERATORS]
        available = [name for name in self._asked if name in self._ort.get_available_providers()]
        has_own_providers = not providers and sess_options is not None and sess_options.has_providers()
        self._is_cpu = available[:1] in ([], [CPU]) and not has_own_providers
        if self._is_cpu and "QuantizeLinear" in plan.report.operators_after and integer_kernels_saturate():
            self._disabled.append(_INTEGER_FUSIONS)
        # Other providers may compile a graph as a whole, and take no branches.
        self.runs_joined_models = self._is_cpu

    def load(self, model: ModelFile) -> Loaded:
        disabled = [*self._disabled, *(_SLOW_ON_CPU if self._is_cpu else ())]
        source, copy = _without_links(model)
        options = self._options or self._own_options(model)
        with _borrowed(options, model):
            session = self._ort.InferenceSession(
                source, options, self._providers, self._provider_options, disabled_optimizers=disabled
            )
        self._warn_of_fallback(session.get_providers())
        given = session.get_provider_options()
        session.copied_files = copy  # Set last, so that they are deleted only after the session has unmapped them.
        return Loaded(session.run, {name: given.get(name, {}) for name in session.get_providers()}, session)

    def _own_options(self, model: ModelFile) -> Any:
        options = self._ort.SessionOptions()
        if not model.is_alone:  # Or its idle threads would spin while another model runs.
            options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _warn_of_fallback(self, running: Sequence[str]) -> None:
        if missing := [name for name in self._asked if name not in running]:
            self._asked = [name for name in self._asked if name in running]
            warnings.warn(f"{', '.join(missing)} cannot be used, so {running[0]} runs the model", GraphgearWarning, 2)


def _without_links(model: ModelFile) -> tuple[str | bytes, TemporaryDirectory[str] | None]:
    """onnxruntime reads a model's own weights through a link, as in the Hugging Face cache, but not a branch's."""
    if isinstance(model.source, bytes):
        return model.source, None
    weights = model.source.with_name(WEIGHTS_FILE)
    if not model.branches_read_weights or not (weights.is_symlink() or weights.stat().st_nlink > 1):
        return str(model.source), None
    folder = TemporaryDirectory(prefix="graphgear-", ignore_cleanup_errors=True)
    shutil.copy(weights, folder.name)
    return shutil.copy(model.source, folder.name), folder


def _settings_for(model: ModelFile, options: Any) -> dict[str, Any]:
    if model.is_light:
        return {"intra_op_num_threads": 1, "inter_op_num_threads": 1, "enable_cpu_mem_arena": False}
    if not model.is_joined:
        return {}
    # Each block's pattern would take a piece of the arena that no larger block can use. And each input's default
    # would be logged as a warning, which only a caller who asks for more than warnings gets.
    level = options.log_severity_level
    return {"enable_mem_pattern": False, "log_severity_level": _ERRORS if level in (_UNSET, _WARNINGS) else level}


@contextmanager
def _borrowed(options: Any, model: ModelFile) -> Iterator[None]:
    """Options cannot be copied. So they are changed while a session is made, which keeps a copy of its own."""
    with _borrowing_locks.setdefault(os.getpid(), threading.Lock()):
        settings = _settings_for(model, options)
        before = {name: getattr(options, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(options, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(options, name, value)


def _disabled_in(options: Any) -> list[str]:
    """A list that is passed to a session replaces the one in its options, so the two are joined."""
    try:
        listed: str = options.get_session_config_entry(_DISABLED_OPTIMISERS) if options else ""
    except RuntimeError:  # There is no such entry.
        return []
    return listed.replace(";", " ").replace(",", " ").split()
