"""Compile ONNX models into static gears that share one copy of their weights, and run them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphgear.errors import (
    BuildError,
    BundleError,
    EditError,
    GearError,
    GraphgearError,
    GraphgearWarning,
    InvariantError,
    LimitError,
    MaskError,
    ModelError,
    NoGearError,
    NotStaticError,
    OutputError,
    PaddingError,
    QuantisationError,
    RunError,
    ShapeError,
    TrafficError,
    UsageError,
)

if TYPE_CHECKING:
    from graphgear import ir, passes, targets
    from graphgear.compiler.compiled import Compiled
    from graphgear.compiler.frontend.stage_dumps import DumpOptions
    from graphgear.compiler.pipeline import compile
    from graphgear.inspection.request_suggestion import gears_for_requests
    from graphgear.interpreting.interpreter import interpret
    from graphgear.onnx_io.loading import load
    from graphgear.onnx_io.saving import dump
    from graphgear.passes.export import save
    from graphgear.quantisation.options import Quantisation
    from graphgear.runtime.session import Session
    from graphgear.runtime.state import State
    from graphgear.targets.target import Target
    from graphgear.toolchains.build import build
    from graphgear.toolchains.build_report import Build
    from graphgear.toolchains.export import export
    from graphgear.traffic.choice import GearChoice, choose_gears
    from graphgear.verification.verifier import Verification, verify

__all__ = [
    "Build", "BuildError", "BundleError", "Compiled", "DumpOptions", "EditError", "GearChoice", "GearError",
    "GraphgearError", "GraphgearWarning", "InvariantError", "LimitError", "MaskError", "ModelError", "NoGearError",
    "NotStaticError", "OutputError", "PaddingError", "Quantisation", "QuantisationError", "RunError", "Session",
    "ShapeError", "State", "Target", "TrafficError", "UsageError", "Verification", "build", "choose_gears", "compile",
    "dump", "export", "gears_for_requests", "interpret", "ir", "load", "passes", "save", "targets", "verify",
]  # fmt: skip

__version__ = "0.1.0"

# Imported on first use: onnx takes half a second to import, and neither `Session` nor `--help` needs it.
_HOMES = {
    "Build": "toolchains.build_report",
    "Compiled": "compiler.compiled",
    "DumpOptions": "compiler.frontend.stage_dumps",
    "GearChoice": "traffic.choice",
    "Quantisation": "quantisation.options",
    "Session": "runtime.session",
    "State": "runtime.state",
    "Target": "targets.target",
    "Verification": "verification.verifier",
    "build": "toolchains.build",
    "choose_gears": "traffic.choice",
    "compile": "compiler.pipeline",
    "dump": "onnx_io.saving",
    "export": "toolchains.export",
    "gears_for_requests": "inspection.request_suggestion",
    "interpret": "interpreting.interpreter",
    "load": "onnx_io.loading",
    "save": "passes.export",
    "verify": "verification.verifier",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"graphgear.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"graphgear.{name}")
        raise AttributeError(f"module 'graphgear' has no attribute '{name}'")
