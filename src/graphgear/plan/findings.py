"""The report in plan.json: what a compile and a build found. It is for people, and a driver needs none of it."""

from typing import Literal

from msgspec import Struct

from graphgear.plan.data import Count


class Dynamic(Struct):
    """A node from which on some size is not known."""

    node: str
    cause: str
    type: str
    gears: list[int]


class InnerFinding(Struct):
    """A size that data decides."""

    name: str
    node: str
    gears: list[Count]
    bound: Count | None
    """The most that any gear has room for. None if it has no bound, and what depends on it is not static."""


class TileFinding(Struct, omit_defaults=True):
    """What --tile made of a dimension or an inner size."""

    name: str
    obstacle: str = ""
    """Why it is not tiled. Then the other fields are empty."""
    gear: Count = 0
    overlaps: list[tuple[Count, Count]] = []
    """For each stage, what is lost at the start and at the end of a tile."""
    work: float = 0
    """A rough forecast for a request that is long on this axis, as a multiple of the original's work."""


class Work(Struct):
    """Multiply-adds. Each node that was written counts once, however often it runs, and the fallback not at all."""

    static: Count = 0
    dynamic: Count = 0
    """Those of static nodes in blocks that are not static."""
    uncounted_nodes: Count = 0
    """The heavy nodes that have no static shapes to count by."""


class Repair(Struct):
    """A change by which `build` got round a fault of the toolchain."""

    node: str
    problem: str
    rewrite: str | None
    """The name of the decomposition that took the node's place. None if it went to the host."""
    nodes: int
    """How many were changed, with the twins in other layers and gears."""
    heavy: list[str] = []
    """The convolutions, matrix products and the like that left the NPU."""


class Checked(Struct):
    """How a build was found to be right on the emulator."""

    version: str
    """The toolchain's."""
    tolerance: float
    given_requests: Count
    made_up_requests: Count
    repairs: list[Repair]


class QuantisedLayer(Struct):
    """A heavy node."""

    name: str
    operator: str
    bits: Count
    """The width of its activations. 32 stands for floats."""
    multiply_adds: Count
    """For the mean request."""
    error: float
    """The relative error of its result, with what it inherits from the nodes before it."""


class Quantised(Struct, omit_defaults=True):
    """What --quantise did. A relative error is the norm of a difference over the norm of the float model's values."""

    mode: Literal["8", "16", "auto"]
    calibration_requests: Count
    held_out_requests: Count
    error: float
    """The relative error of the worst output, on the held-out requests."""
    multiply_adds_in_8_bits: float
    elements_in_8_bits: float
    """These two are shares, from 0 to 1. The elements are those of activations."""
    weight_bytes_before: Count
    weight_bytes_after: Count
    steps: list[str]
    """The optional steps that lowered the error, and so were kept."""
    layers: list[QuantisedLayer]
    goal: float | None = None
    """Under "auto", the largest error, or the least score if there is one."""
    score: float | None = None
    """The mean of the user's score on the held-out requests."""

    @property
    def meets_goal(self) -> bool:
        if self.goal is None:
            return False
        return self.error <= self.goal if self.score is None else self.score >= self.goal


class Report(Struct, omit_defaults=True):
    name: str
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    source_bytes: int
    dynamic: list[Dynamic]
    branches: list[str]
    warnings: list[str]
    overridden: list[tuple[str, Count]] = []
    """The input axes whose sizes the source fixes, and --override-shape changed."""
    inner: list[InnerFinding] = []
    masked: dict[str, list[str]] = {}
    """By operator, the nodes from which masks keep the padding."""
    why_masked: dict[str, str] = {}
    """If masks took the place of --on-miss pad, the axes that had no proof, each with the reason."""
    work: Work | None = None
    new_inputs: list[str] = []
    """The tensors that --in-nodes made inputs."""
    checked: Checked | None = None
    quantised: Quantised | None = None
    tiles: list[TileFinding] = []
