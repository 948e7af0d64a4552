"""Every refusal that graphgear makes."""

from typing import Any

__all__ = [
    "BuildError",
    "BundleError",
    "EditError",
    "GearError",
    "GraphgearError",
    "GraphgearWarning",
    "InvariantError",
    "LimitError",
    "MaskError",
    "ModelError",
    "NoGearError",
    "NotStaticError",
    "OutputError",
    "PaddingError",
    "QuantisationError",
    "RunError",
    "ShapeError",
    "TrafficError",
    "UsageError",
]


class GraphgearError(Exception):
    """A refusal: its cause, labelled lines that say where, and the way out."""

    def __init__(self, cause: str, *, fix: str = "", **where: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.where = where
        self.fix = fix

    def __str__(self) -> str:
        lines = {label: text for label, text in {**self.where, "fix": self.fix}.items() if text}
        width = max(map(len, lines), default=0) + 1
        return "\n".join([self.cause, *(f"  {label + ':':<{width}} {text}" for label, text in lines.items())])


class GraphgearWarning(UserWarning):
    """Something that the user should know, and that did not stop the job."""


class UsageError(GraphgearError):
    """An argument or flag cannot be used as given."""


class GearError(UsageError):
    """The gears or pins do not fit the model's inputs."""


class ModelError(GraphgearError):
    """The model cannot be read, or holds something that cannot be compiled."""


class ShapeError(GraphgearError):
    """The model cannot run at a gear."""


class LimitError(GraphgearError):
    """The job is past a stated limit."""


class PaddingError(GraphgearError):
    """Plain padding is not proved right and masks cannot take its place, or an output cannot be cut back."""


class MaskError(GraphgearError):
    """The padding of a request cannot be kept out of a node's result."""


class NotStaticError(GraphgearError):
    """Static output was required, and a node outside the host blocks is not."""


class QuantisationError(GraphgearError):
    """In integers, the model no longer gives its answers."""


class TrafficError(GraphgearError):
    """A traffic file cannot be read."""


class OutputError(GraphgearError):
    """A result cannot be written. Whatever was at its path is unchanged."""


class BundleError(GraphgearError):
    """A compiled model is damaged, or of a newer format."""


class BuildError(GraphgearError):
    """A vendor's toolchain refuses a block or computes it wrongly, and it could not be repaired."""

    build: Any = None
    """The `Build`, with a report on every block."""


class RunError(GraphgearError):
    """A request cannot be answered."""


class NoGearError(RunError):
    """No gear takes the request's shapes."""


class EditError(GraphgearError):
    """An edit would break the graph, and was not made."""


class InvariantError(GraphgearError):
    """A program breaks an invariant of the IR."""
