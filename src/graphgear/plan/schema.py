"""The contents of plan.json. docs/formats.md describes each field for those who write a driver."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from graphgear.base.name_groups import grouped
from graphgear.files.outputs import PLAN_FILE as PLAN_FILE
from graphgear.files.outputs import WEIGHTS_FILE as WEIGHTS_FILE
from graphgear.plan.data import Count, Data, ValueType
from graphgear.plan.findings import Report
from graphgear.plan.steps import Slot, Step

FORMAT = 3
METADATA_KEY = "graphgear.plan"
"""Where a one-file output keeps its plan, which has no blocks or code."""

TypeNumber = Count
"""A position in the plan's `types`, which lists each type once."""
Positive = Annotated[int, Meta(gt=0)]
Initial = Literal["0", "inf", "-inf"]
OnMiss = Literal["error", "pad", "dynamic", "mask"]


class Operation(Struct, array_like=True, forbid_unknown_fields=True):
    name: Literal["+", "*", "//", "%", "min", "max"]
    left: "Formula"
    right: "Formula"


Formula = int | str | Operation
"""A text is the name of a dimension or of an inner size."""


class Endpoint(Struct, omit_defaults=True):
    name: str
    type: str
    """As onnxruntime spells it, such as "tensor(float)"."""
    dtype: str | None
    """As numpy spells it. None if this is no tensor."""
    dims: list[int | str | None] | None
    max_shape: list[int | None] | None = None
    max_bytes: int | None = None
    overridable: bool = False
    default: Data | None = None
    default_shape: list[Count] | None = None
    """In a one-file output, where the default itself is an initializer."""


class Extent(Struct):
    shape: list[int | None] | None
    bytes: int | None


class FilePort(Struct, omit_defaults=True):
    """A port as the vendor's runtime takes or gives it."""

    name: str
    dtype: str
    shape: list[Count]
    """In the order of the layout."""
    layout: Literal["NHWC"] | None = None
    """None if the axes are in ONNX's order."""
    scale: float | None = None
    zero_point: int = 0
    """With `scale`: the block has integers here, and the vendor's runtime the numbers that they stand for."""


class FilePorts(Struct):
    """In the order in which the vendor's runtime numbers them. An input that the file does not need is left out."""

    inputs: list[FilePort]
    outputs: list[FilePort]


class Block(Struct, omit_defaults=True):
    file: str
    inputs: list[str]
    outputs: list[str]
    input_types: list[TypeNumber]
    output_types: list[TypeNumber]
    operators: dict[str, int]
    static: bool = True
    """Whether it declares every shape, and each operand that sets a size is a constant."""
    host: bool = False
    """Whether it is meant for the CPU. It holds heavy work only if a repair of `build` has moved that there."""
    light: bool = False
    """Whether it does too little to be worth threads of its own."""
    on_cpu: dict[str, int] = {}
    """Unless it is the host's, the operators that the toolchain leaves on the CPU. In a bundle it is a forecast."""
    file_ports: FilePorts | None = None
    """Of a block that a toolchain has compiled."""


class JoinedBlock(Struct):
    block: Count
    switch: str
    """The boolean input that makes it run."""
    inputs: list[str]
    outputs: list[str]
    """What the block's inputs and outputs are called in the joined model."""


class Joined(Struct):
    """A model that holds several blocks in branches, where they share threads, memory and packed weights."""

    file: str
    branches: list[JoinedBlock]
    branches_read_weights: bool
    """Whether a branch refers to the file of weights itself, and not only through the root."""


class Return(Struct, tag="return", tag_field="kind"):
    values: list[Slot]


class Jump(Struct, tag="jump", tag_field="kind"):
    target: Count
    values: list[Slot]


class Branch(Struct, tag="branch", tag_field="kind"):
    condition: Slot
    if_true: Count
    if_false: Count


class Segment(Struct):
    name: str
    parameters: list[Slot]
    steps: list[Step]
    exit: Return | Jump | Branch


class Code(Struct):
    """Values live in numbered slots. The first segment's parameters are the plan's inputs."""

    slots: list[TypeNumber]
    constants: dict[Slot, Data]
    segments: Annotated[list[Segment], Meta(min_length=1)]


class Requirement(Struct):
    """The model runs only if one of these comparisons holds."""

    any_of: list[tuple[Formula, Literal["==", "<="], Formula]]
    node: str
    message: str


class InnerSize(Struct, omit_defaults=True):
    """A number that data decides."""

    name: str
    gears: list[Count] = []
    """A request is refused past the last of these, if there are any."""


class GearMasks(Struct, omit_defaults=True):
    """What a masked gear requires of a request's sizes, and how much of each output is then real."""

    outputs: dict[str, list[Formula | None]]
    """An output that is not listed, and an axis that is None, are real as they come."""
    requirements: list[Requirement]
    appends: dict[str, Count] = {}
    """The carried outputs of which it gives only the rows that follow their input's on this axis."""
    inner: list[InnerSize] = []
    """What the gear's code returns after the model's outputs. Formulas may use these names too."""
    inner_requirements: list[Requirement] = []
    """Those that can be checked only after the run."""


class TiledAxis(Struct):
    """A dimension or an inner size on which a request may exceed the gear."""

    name: str
    gear: Positive
    stride: Positive
    """Each tile starts at a multiple of it."""
    up_to: Count


class StoredTensor(Struct, omit_defaults=True):
    """What a driver holds at the whole request's size, between stages."""

    dtype: str
    shape: list[Formula]
    follows: dict[str, tuple[Count, Positive, Positive]] = {}
    """By tiled axis: its own axis, and how many of its positions it has for how many of the tiled axis."""
    input: str | None = None
    """The model's input that it is."""
    initial: Initial | None = None
    """What a total holds before the first tile."""


class Stage(Struct, omit_defaults=True):
    """One pass over the tiles. Its section takes a tile's vector, and then its inputs."""

    section: Count
    inputs: list[Count]
    buffers: list[list[Count]]
    """The shape up to which each input is filled."""
    outputs: list[Count]
    overlaps: dict[str, tuple[Count, Count]] = {}
    """The axes that it tiles, each with how much of a tile is lost at its start and at its end."""


class Tiling(Struct, omit_defaults=True):
    """How a gear serves a request that exceeds it. Stages and outputs give tensors by position."""

    axes: Annotated[list[TiledAxis], Meta(min_length=1)]
    sizes: list[str]
    """The columns of a tile's vector."""
    tensors: list[StoredTensor]
    stages: list[Stage]
    outputs: list[Count]
    requirements: list[Requirement]
    prelude: Stage | None = None
    """What no tiled axis bears on. After its outputs it gives a scalar for each of `inner`."""
    inner: list[InnerSize] = []
    inner_requirements: list[Requirement] = []
    untiled: list[Stage] = []
    """If an inner size is tiled, one for each of its gears. It replaces `stages` for a request that fits."""


class Gear(Struct, omit_defaults=True):
    inputs: dict[str, Extent]
    outputs: dict[str, Extent]
    nodes: int
    code: Code | None = None
    masks: GearMasks | None = None
    switches: dict[str, int] = {}
    """The inputs whose values choose the gear, each with the value that this one takes."""
    placeholders: list[str] = []
    """The carried outputs that hold nothing in this gear. A state keeps what it has of those."""
    tiling: Tiling | None = None


class RouteRow(Struct):
    """A gear, and the range of sizes that it takes in each column. The most are the gear's own."""

    gear: Count
    least: list[int]
    most: list[int]


class Routing(Struct):
    """Which gear serves which request."""

    columns: list[list[tuple[str, int]]]
    """Each axis of a tensor input, and each switch, is in one. Those that always have the same range share it."""
    routes: list[RouteRow]
    """In the order in which they are tried."""


class Dimension(Struct):
    """A free dimension of the source model, and the input axes that have it."""

    name: str
    places: list[tuple[str, Count]]


class Crop(Struct):
    """An output axis whose size is (size * scale + offset) // divisor, for the size of a padded axis."""

    output: str
    axis: Count
    scale: int = 1
    offset: int = 0
    divisor: Annotated[int, Meta(gt=0)] = 1


class PaddedAxis(Struct, omit_defaults=True):
    name: str
    places: list[tuple[str, Count]]
    crops: list[Crop]
    smallest: int
    verdict: Literal["passed", "failed"]
    sizes_tested: list[int]
    largest_error: float | None
    """These two are empty, except in a stored plan whose padding was accepted on a test."""
    finding: str
    splits: bool
    proved: bool = False
    """Whether it passed because no node sees the padding, and not on a test."""


class Padding(Struct):
    axes: list[PaddedAxis]
    values: dict[str, int | float | str]


class Splitting(Struct):
    """A request that is too large on a dimension may be served in parts."""

    output_axes: dict[str, Count]
    """The axis on which each output's parts are joined."""
    up_to: Count


class RowByRow(Struct):
    """A batch that the gears with a size of 1 on it serve one row at a time."""

    name: str
    places: Annotated[list[tuple[str, Count]], Meta(min_length=1)]
    output_axes: dict[str, Count]
    up_to: Count


class MaskedDimension(Struct, omit_defaults=True):
    name: str
    places: Annotated[list[tuple[str, Count]], Meta(min_length=1)]
    splitting: Splitting | None = None


class DerivedSize(Struct):
    """Input axes whose size follows from the dimensions."""

    places: Annotated[list[tuple[str, Count]], Meta(min_length=1)]
    size: Formula


class Masking(Struct):
    sizes_input: str
    """Each gear takes one input after the model's: an int64 vector with the request's size on each dimension."""
    dimensions: list[MaskedDimension]
    derived: list[DerivedSize]


class Carry(Struct, omit_defaults=True):
    """An output that a state feeds to the next step."""

    output: str
    input: str
    dtype: Literal["float16"] | None = None
    """The type in which the gears' code takes and gives it, if that is not the model's, which is then float32."""
    cache_axis: Count | None = None
    """If the output is the input with more rows, their axis. Dropping the last rows then undoes a step."""


class Turn(Struct):
    """The switches of a request, and so of its first piece, and those of its later pieces."""

    first: dict[str, int]
    later: dict[str, int]


class Causal(Struct, omit_defaults=True):
    """A dimension on which a request may be fed in pieces, with the carried values passed on."""

    name: str
    places: Annotated[list[tuple[str, Count]], Meta(min_length=1)]
    totals: list[tuple[str, Count]]
    """The axes that cover the past and the new positions, as an attention mask's does."""
    pasts: list[tuple[str, Count]]
    """The axes of carried inputs whose size may change from piece to piece."""
    output_axes: dict[str, Count]
    """The outputs that are joined. Any other is the last piece's."""
    turns: list[Turn]
    unpadded: list[str] = []
    """The attention masks in which a zero rules pieces out."""


class Plan(Struct, omit_defaults=True):
    format: int
    inputs: list[Endpoint]
    outputs: list[Endpoint]
    dimensions: list[Dimension]
    gears: Annotated[list[Gear], Meta(min_length=1)]
    routing: Routing
    on_miss: OnMiss
    pins: dict[str, Data]
    report: Report
    padding: Padding | None = None
    fallback: Gear | None = None
    blocks: list[Block] = []
    types: list[ValueType] = []
    weights_bytes: Count = 0
    joined: list[Joined] = []
    checksums: dict[str, str] = {}
    """XXH3 of 64 bits, by file."""
    masking: Masking | None = None
    sections: list[Code] = []
    carry: list[Carry] = []
    causal: Causal | None = None
    row_by_row: list[RowByRow] = []
    target: str | None = None
    """The name of the target for which the blocks were rewritten and cut."""
    built_by: str | None = None
    """The toolchain that has compiled each block that is not the host's."""
    chip: str | None = None
    """The chip for which it has compiled them."""
    simulator_checksums: dict[str, str] = {}
    """Those of the files that only a simulator reads, and that a build may be shipped without."""
    shared_binary: bool = False
    """Whether it has put several blocks into one binary, with one copy of their weights."""


def show_shapes(shapes: dict[str, Any]) -> str:
    known = {name: tuple(shape) for name, shape in shapes.items() if shape is not None}
    return ", ".join(f"{label}={list(shape)}" for label, shape in grouped(known))


def gear_shapes(gear: Gear) -> dict[str, tuple[int, ...]]:
    """The shapes of a gear's tensor inputs."""
    return {name: tuple(size or 0 for size in b.shape) for name, b in gear.inputs.items() if b.shape is not None}


def code_inputs(plan: Plan) -> list[str]:
    """The names of what a gear's code takes."""
    names = [entry.name for entry in plan.inputs]
    return [*names, plan.masking.sizes_input] if plan.masking else names
