"""What a model or a compiled model holds, as plain data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from graphgear.compiler.analysis.branch_conditions import BranchCondition, BranchConditions
from graphgear.compiler.analysis.census import count_operators
from graphgear.compiler.frontend.dimensions import free_dimensions, input_types, required_dimensions, symbolic_shapes
from graphgear.core.analyses import all_nodes, weight_bytes
from graphgear.core.program import Program
from graphgear.core.types import TensorType, Type, spelled_out
from graphgear.errors import GraphgearError
from graphgear.files.request_files import Requests
from graphgear.inspection.builds import BuildFacts, build_facts
from graphgear.inspection.caches import find_cache
from graphgear.inspection.cpu_work import CpuWork, cpu_work
from graphgear.inspection.decoder_suggestion import suggest_for_decoder
from graphgear.inspection.inner_sizes import InnerSizeFacts
from graphgear.inspection.masks import MaskFacts, mask_facts
from graphgear.inspection.real_requests import RealRequests
from graphgear.inspection.request_suggestion import suggest_for_requests
from graphgear.inspection.static_parts import StaticFacts, static_facts
from graphgear.inspection.suggestion import suggest_command
from graphgear.onnx_io.loading import load
from graphgear.operators.table import operator_of
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.inlining import inline_calls
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.plan.findings import Dynamic, Quantised
from graphgear.plan.reader import read_plan, stored_format
from graphgear.plan.schema import Block, Dimension, Endpoint, Gear, OnMiss, PaddedAxis, Routing
from graphgear.sizes.expressions import Expr, symbol

_GEARS_FOR_REQUESTS = 4
_LARGEST_FOR_FORMULAS = 1 << 20
"""Up to here, a product of three sizes cannot overflow, and a doubled size is exact as a float."""


@dataclass(frozen=True)
class Declared:
    name: str
    type: str
    dims: Sequence[int | str | None] | None
    has_default: bool = False


@dataclass(frozen=True)
class ModelFacts:
    inputs: list[Declared]
    outputs: list[Declared]
    output_sizes: dict[str, list[int | str | None]]
    """Each size as a number or a formula of the free dimensions, for sizes of 1 and more. None if none tells it."""
    free_dimensions: list[Dimension]
    opsets: dict[str, int]
    nodes: int
    operators: dict[str, int]
    weight_bytes: int
    control_flow: list[BranchCondition]
    data_dependent_sizes: dict[str, str]
    """Each node from which on the input shapes do not give the sizes, with the cause."""
    inner_sizes: list[InnerSizeFacts]
    cache: list[str]
    """The outputs that extend an input, as --carry takes them."""
    command: str
    command_compiles: bool
    mask_refusal: str | None
    """Why the command has no `--on-miss mask`, though it compiles and has sizes to mask."""
    guess: str | None
    """What the command's sizes rest on, unless requests or a sample gave them."""
    tileable: list[str]
    """The axes on which the command would serve requests above its gears, with `--tile`."""
    kind: Literal["model"] = "model"


@dataclass(frozen=True)
class CompiledFacts:
    kind: Literal["bundle", "build", "file"]
    format: int
    bytes: int
    inputs: list[Endpoint]
    outputs: list[Endpoint]
    gears: list[Gear]
    routing: Routing
    blocks: list[Block]
    operators: dict[str, int]
    """In all blocks of a bundle, or in the first gear of a file."""
    on_miss: OnMiss
    padding: list[PaddedAxis]
    masks: MaskFacts | None
    static: StaticFacts
    pinned: list[str]
    carry: dict[str, str]
    dynamic: list[Dynamic]
    warnings: list[str]
    target: str | None
    on_cpu: CpuWork | None
    build: BuildFacts | None
    quantised: Quantised | None


def inspect_model(path: Path, sample: Mapping[str, Any] | None = None, requests: Requests | None = None) -> ModelFacts:
    program = load(path)
    main, operators, weights = program.main, count_operators(program.graphs), weight_bytes(program.graphs)
    inline_calls(program)
    remove_dead_code(program)
    control_flow = BranchConditions(main).control_flow
    cache = find_cache(main)
    if requests:
        real = RealRequests(program, requests, _GEARS_FOR_REQUESTS)
        suggestion = suggest_for_requests(path, program, real, cache.patterns if cache else {})
    else:
        for_cache = cache and suggest_for_decoder(path, program, cache, sample)
        suggestion = for_cache or suggest_command(path, program, control_flow, sample)
    certain = {
        node.describe(): "data decides the size" for node in all_nodes(main) if operator_of(node.op).sized_by_data
    }
    return ModelFacts(
        inputs=[_declared(p.name, p.type, p.default is not None) for p in main.parameters],
        outputs=[_declared(port.name, port.type) for port in main.ports],
        output_sizes=_output_sizes(program),
        free_dimensions=free_dimensions(main),
        opsets={domain or "ai.onnx": version for domain, version in program.opsets.items()},
        nodes=sum(operators.values()),
        operators=operators,
        weight_bytes=weights,
        control_flow=control_flow,
        data_dependent_sizes=certain if suggestion.dynamic is None else suggestion.dynamic,
        inner_sizes=list(suggestion.inner_sizes),
        cache=[f"{output}={name}" for output, name in cache.patterns.items()] if cache else [],
        command=suggestion.command,
        command_compiles=suggestion.dynamic is not None,
        mask_refusal=suggestion.mask_refusal,
        guess=suggestion.guess,
        tileable=list(suggestion.tileable),
    )


def inspect_compiled(path: Path) -> CompiledFacts:
    plan = read_plan(path)
    operators = sum((Counter(block.operators) for block in plan.blocks), Counter()) or plan.report.operators_after
    return CompiledFacts(
        kind="build" if plan.built_by else "bundle" if path.is_dir() else "file",
        format=stored_format(path),
        routing=plan.routing,
        bytes=stored_bytes(path),
        inputs=plan.inputs,
        outputs=plan.outputs,
        gears=[replace(gear, code=None) for gear in plan.gears],
        blocks=plan.blocks,
        operators=dict(sorted(operators.items())),
        on_miss=plan.on_miss,
        padding=plan.padding.axes if plan.padding else [],
        masks=mask_facts(plan),
        static=static_facts(plan),
        pinned=list(plan.pins),
        carry={each.output: each.input for each in plan.carry},
        dynamic=plan.report.dynamic,
        warnings=plan.report.warnings,
        target=plan.target,
        on_cpu=cpu_work(plan),
        build=build_facts(path, plan),
        quantised=plan.report.quantised,
    )


def stored_bytes(path: Path) -> int:
    if path.is_dir():
        return sum(file.stat().st_size for file in path.iterdir() if file.is_file())
    return sum(file.stat().st_size for file in load(path).sources)


def _declared(name: str, type_: Type | None, has_default: bool = False) -> Declared:
    return Declared(name, str(type_ or "?"), _plain_dims(type_), has_default)


def _plain_dims(type_: Type | None) -> list[int | str | None] | None:
    if not isinstance(type_, TensorType) or type_.dims is None:
        return None
    return [str(size) if isinstance(size, Expr) else size for size in type_.dims]


def _output_sizes(program: Program) -> dict[str, list[int | str | None]]:
    dimensions = required_dimensions(program)
    sizes = {each.name: symbol(each.name, 1, _LARGEST_FOR_FORMULAS) for each in dimensions.independent}
    inputs = input_types(program, symbolic_shapes(program.main, dimensions, sizes))
    try:
        main = Specialiser(program.opsets, FoldOptions()).run_symbolically(program, inputs, Symbols()).main
    except GraphgearError:
        return {}  # The suggested command shows the cause.
    found = {port.name: _plain_dims(spelled_out(port.type, sizes)) for port in main.ports}
    return {name: dims for name, dims in found.items() if dims is not None}
