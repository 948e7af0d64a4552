"""Writing a program as standard ONNX. That needs its calls inlined, and so is more than `onnx_io` can do alone."""

import os
from collections.abc import Sequence
from pathlib import Path

from graphgear.core.graph import Constant, Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType, Type, contradicts, join, map_dims
from graphgear.errors import ModelError
from graphgear.ir.arguments import require_kind
from graphgear.ir.clones import clone
from graphgear.ir.conformance import TypeCheck
from graphgear.ir.verifier import refuse_invalid, verify
from graphgear.onnx_io.checking import UNCHECKED, output_types_by_onnx
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.files import is_text
from graphgear.onnx_io.text import write_as_text
from graphgear.onnx_io.writer import encode_program, model_fields, model_pieces, write_model
from graphgear.operators.table import is_known
from graphgear.passes.inlining import inline_calls


def save(program: Program, path: str | os.PathLike[str], *, check: bool = True) -> int:
    """Write a program as an ordinary ONNX file, with its functions inlined. Return the bytes written.

    A path that ends in .onnxtxt gets text. What ONNX's checker would refuse is refused here, unless `check` is off.
    So is what ONNX lacks, such as tuples or closures: `passes.simplify` removes those.
    """
    require_kind(program, Program, "save")
    if check:
        verify(program, types=False)
    copy = clone(program)
    inline_calls(copy)
    encoded = _checked(copy) if check else encode_program(copy)
    target, fields = Path(path).expanduser(), model_fields(copy, encoded.domains)
    if is_text(target):
        return write_as_text(target, model_pieces(fields, encoded), copy.sources)
    return write_model(target, fields, encoded, copy.sources)


def _checked(program: Program) -> EncodedGraph:
    """Encode a program, with its stale types put right and its outputs declared."""
    main = program.main
    _correct_types(program)
    encoded = encode_program(program)
    try:
        inferred = output_types_by_onnx(model_fields(program, encoded.domains), encoded)
    except ModelError:  # It may object only to a type that we recorded.
        _forget_inner_types(program)
        encoded = encode_program(program)
        inferred = output_types_by_onnx(model_fields(program, encoded.domains), encoded)
    ports = main.ports
    _declare(main, [_agreed(port.type, theirs) for port, theirs in zip(ports, inferred)])
    _require_typed_interface(program, may_lack_ranks=bool(program.extra_operators or encoded.domains - {""}))
    return encoded if main.ports == ports else encode_program(program)


def _correct_types(program: Program) -> None:
    for parameter in program.main.parameters:
        if parameter.type is None and isinstance(parameter.default, Constant):
            parameter.type = TensorType(parameter.default.type.dtype, (None,) * len(parameter.default.tensor.shape))
    check = TypeCheck(program)
    refuse_invalid(check.faults)
    for value, type_ in check.found.items():
        if contradicts(value.type, type_):
            value.type = type_
    for graph in program.graphs:
        known = [_completed(value.type, check.type_of(value)) for value in graph.outputs]
        _declare(graph, [_completed(port.type, type_) for port, type_ in zip(graph.ports, known)])


def _forget_inner_types(program: Program) -> None:
    for graph in program.graphs:
        for value in [value for node in graph.nodes if is_known(node.op) for value in node.outputs]:
            value.type = None
        if graph is not program.main:
            _declare(graph, [TensorType(p.type.dtype) if isinstance(p.type, TensorType) else None for p in graph.ports])


def _declare(graph: Graph, types: Sequence[Type | None]) -> None:
    graph.ports = tuple(port._replace(type=type_) for port, type_ in zip(graph.ports, types))


def _completed(claimed: Type | None, inferred: Type | None) -> Type | None:
    """A claim stands, unless inference contradicts it or knows a rank that it lacks."""
    if isinstance(claimed, TensorType) and isinstance(inferred, TensorType):
        alike = TensorType(inferred.dtype or claimed.dtype, claimed.dims)
        if claimed.dims is not None and not contradicts(alike, inferred):
            return alike
        return TensorType(alike.dtype, inferred.dims)
    is_void = claimed is None or contradicts(claimed, inferred)
    return map_dims(inferred, lambda size: size) if is_void else claimed


def _agreed(ours: Type | None, theirs: Type | None) -> Type | None:
    """Where onnx disputes a size, neither can be declared: a checker or a runtime would object."""
    completed = _completed(ours, theirs)
    if isinstance(ours, TensorType) and isinstance(completed, TensorType) and ours.dims is not None:
        common = join(ours._replace(dtype=completed.dtype), completed)
        return common if isinstance(common, TensorType) and common.dims is not None else completed
    return completed


def _require_typed_interface(program: Program, *, may_lack_ranks: bool) -> None:
    """Behind an operator that only a runtime defines, nothing may tell a rank. Such a model is for that runtime."""
    main = program.main
    entries = [("input", parameter.name, parameter.type, parameter.producer) for parameter in main.parameters]
    entries += [("output", port.name, port.type, value.producer) for port, value in zip(main.ports, main.outputs)]
    for side, name, type_, node in entries:
        is_untyped = type_ is None or (isinstance(type_, TensorType) and not type_.dtype)
        if is_untyped or (isinstance(type_, TensorType) and type_.dims is None and not may_lack_ranks):
            raise ModelError(
                f'ONNX needs the {"type" if is_untyped else "rank"} of the {side} "{name}", which is not known',
                node=node.describe() if node else "",
                fix=f'Give it one, as in edit.set_type(value, ir.tensor_type("float32", [None, 4])). {UNCHECKED}',
            )
