"""What a model or a compiled model holds, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphgear.compiler.dimensions import free_dimensions
from graphgear.compiler.findings import count_operators, weight_bytes
from graphgear.core.analyses import all_nodes
from graphgear.core.types import TensorType, Type
from graphgear.onnx_io.loading import load
from graphgear.operators.inference import SIZED_BY_DATA
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.inlining import inline_calls
from graphgear.plan.reading import read_plan
from graphgear.plan.schema import Block, Dimension, Dynamic, Endpoint, Gear, OnMiss, PaddedAxis
from graphgear.reports.deciders import Decided, Deciders
from graphgear.reports.suggesting import suggest_command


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
    free_dimensions: list[Dimension]
    opsets: dict[str, int]
    nodes: int
    operators: dict[str, int]
    weight_bytes: int
    control_flow: list[Decided]
    data_dependent_sizes: dict[str, str]
    """Each node from which on the input shapes do not give the sizes, with the cause."""
    command: str
    command_compiles: bool
    kind: Literal["model"] = "model"


@dataclass(frozen=True)
class CompiledFacts:
    kind: Literal["bundle", "file"]
    format: int
    bytes: int
    inputs: list[Endpoint]
    outputs: list[Endpoint]
    gears: list[Gear]
    blocks: list[Block]
    operators: dict[str, int]
    """In all blocks of a bundle, or in the first gear of a file."""
    on_miss: OnMiss
    padding: list[PaddedAxis]
    pinned: list[str]
    dynamic: list[Dynamic]
    warnings: list[str]


def inspect_model(path: Path) -> ModelFacts:
    program = load(path)
    main, operators, weights = program.main, count_operators(program.graphs), weight_bytes(program.graphs)
    inline_calls(program)
    remove_dead_code(program)
    control_flow = Deciders(main).control_flow
    suggestion = suggest_command(path, program, control_flow)
    certain = {node.describe(): "data decides the size" for node in all_nodes(main) if node.kind in SIZED_BY_DATA}
    return ModelFacts(
        inputs=[_declared(p.name, p.type, p.default is not None) for p in main.parameters],
        outputs=[_declared(port.name, port.type) for port in main.ports],
        free_dimensions=free_dimensions(main),
        opsets={domain or "ai.onnx": version for domain, version in program.opsets.items()},
        nodes=sum(operators.values()),
        operators=operators,
        weight_bytes=weights,
        control_flow=control_flow,
        data_dependent_sizes=certain if suggestion.dynamic is None else suggestion.dynamic,
        command=suggestion.command,
        command_compiles=suggestion.dynamic is not None,
    )


def inspect_compiled(path: Path) -> CompiledFacts:
    plan = read_plan(path)
    operators = sum((Counter(block.operators) for block in plan.blocks), Counter()) or plan.report.operators_after
    return CompiledFacts(
        kind="bundle" if path.is_dir() else "file",
        format=plan.format,
        bytes=stored_bytes(path),
        inputs=plan.inputs,
        outputs=plan.outputs,
        gears=[Gear(gear.inputs, gear.outputs, gear.nodes) for gear in plan.gears],
        blocks=plan.blocks,
        operators=dict(sorted(operators.items())),
        on_miss=plan.on_miss,
        padding=plan.padding.axes if plan.padding else [],
        pinned=list(plan.pins),
        dynamic=plan.report.dynamic,
        warnings=plan.report.warnings,
    )


def stored_bytes(path: Path) -> int:
    if path.is_dir():
        return sum(file.stat().st_size for file in path.iterdir())
    return sum(file.stat().st_size for file in load(path).sources)


def _declared(name: str, type_: Type | None, has_default: bool = False) -> Declared:
    return Declared(name, str(type_ or "?"), type_.dims if isinstance(type_, TensorType) else None, has_default)
