"""The runtimes that run blocks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from graphgear.engines.vendors.process import Python
from graphgear.errors import UsageError
from graphgear.plan.schema import Plan
from graphgear.runtime.backends.contract import Backend
from graphgear.runtime.backends.on_onnxruntime import OnnxRuntime
from graphgear.runtime.backends.on_openvino import OpenVino
from graphgear.runtime.backends.on_qnn import backend_for_build, split_providers
from graphgear.runtime.backends.on_simulator import Simulator
from graphgear.runtime.compiled_files import CompiledFiles


def make_backend(
    files: CompiledFiles,
    name: str | Backend,
    sess_options: Any,
    providers: Sequence[Any] | None,
    provider_options: Any,
    disabled: Collection[str],
    python: Python,
) -> Backend:
    npu_options: Mapping[str, Any] = {}
    if files.plan.built_by == "qnn":
        (providers, npu_options), provider_options = split_providers(providers, provider_options), None
    named = (
        _named(name, files.plan, sess_options, providers, provider_options, disabled) if isinstance(name, str) else name
    )
    if files.plan.built_by not in (None, "qnn"):
        return Simulator(files, named, python)
    if python is not None:
        raise UsageError(
            "python names the toolchain of a build for rknn or nncase, and this is no such build", fix="Leave it out."
        )
    if files.folder and files.plan.built_by:
        return backend_for_build(files.folder, files.plan, named, npu_options)
    return named


def _named(
    name: str,
    plan: Plan,
    sess_options: Any,
    providers: Sequence[Any] | None,
    provider_options: Any,
    disabled: Collection[str],
) -> Backend:
    if isinstance(provider_options, str):  # onnxruntime ignores it if there are no providers.
        raise UsageError(
            "provider_options is a text, and must be a list with a dict for each provider",
            fix='A backend is chosen by keyword, as in backend="openvino".',
        )
    if name == "onnxruntime":
        return OnnxRuntime(plan, sess_options, providers, provider_options, disabled)
    if name != "openvino":
        raise UsageError(f'there is no backend "{name}"', fix="Choose onnxruntime or openvino.")
    if sess_options is not None or provider_options is not None or disabled:
        raise UsageError(
            "sess_options, provider_options and disabled_optimizers are onnxruntime's",
            fix="Leave them out with openvino.",
        )
    return OpenVino(providers[0] if providers else "CPU")
