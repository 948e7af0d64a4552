"""What a session asks of a backend."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

Runner = Callable[[Sequence[str], dict[str, Any], Any], list[Any]]
"""(output names, feeds, run options) to outputs, as `InferenceSession.run`. Safe from several threads."""


class ModelFile(NamedTuple):
    """A model to load, and what the plan knows of it."""

    source: Path | bytes
    is_light: bool = False
    """Whether it does too little to be worth threads of its own."""
    is_joined: bool = False
    branches_read_weights: bool = False
    is_alone: bool = True
    """Whether no other model of the session has threads."""
    is_for_host: bool = False
    """Whether it is meant for the CPU, whatever device runs the others."""


class Loaded(NamedTuple):
    run: Runner
    providers: dict[str, dict[str, str]]
    """What really runs it, in order, each with its options."""
    session: Any = None
    """onnxruntime's `InferenceSession`, if that runs it."""


class Backend(Protocol):
    """One that holds more than its models, such as a process, also has a method `close`."""

    runs_joined_models: bool

    def load(self, model: ModelFile) -> Loaded: ...
