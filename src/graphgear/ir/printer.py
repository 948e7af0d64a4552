"""Programs as readable text. There is no parser: a dump that must load again is ONNX."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from graphgear.core.analyses import reachable_graphs
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Parameter, Value
from graphgear.core.naming import NamePool
from graphgear.core.op import DOMAIN, RawAttribute
from graphgear.core.program import Program
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType
from graphgear.ir.arguments import require_choice

Detail = Literal["weights", "no-weights", "structure"]

_MAX_PRINTED_ELEMENTS = 8
_PLAIN_NAME = re.compile(r"[\w./:-]+")


def to_text(program: Program | Graph, detail: Detail = "no-weights") -> str:
    """Print a program, or a graph and all that it uses.

    A large constant shows its name and type, and with "weights" a digest of its bytes too. "structure" leaves out
    types, attributes and provenance.
    """
    require_choice(detail, Detail, "detail")
    root = program.main if isinstance(program, Program) else program
    printer = _Printer(detail)
    lines = [line for graph in reachable_graphs(root) for line in printer.graph(graph)]
    if isinstance(program, Program):
        lines.insert(0, f"opsets {', '.join(f'{json.dumps(d)}: {v}' for d, v in sorted(program.opsets.items()))}\n")
    return "\n".join(lines)


class _Printer:
    def __init__(self, detail: Detail) -> None:
        self.detail = detail
        self.is_full = detail != "structure"
        self.pool = NamePool()
        self.names: dict[Value | Node, str] = {}

    def graph(self, graph: Graph) -> Iterator[str]:
        head = f"graph {self.name(graph)}({', '.join(map(self.parameter, graph.parameters))})"
        if graph.parent is not None:
            head += f" in {self.name(graph.parent)}"
        yield head + (f" {json.dumps(graph.flags, sort_keys=True)} {{" if graph.flags else " {")
        yield from (f"  {self.node(node)}" for node in graph.nodes)
        outputs = [
            self.operand(value) + (f" as {_quoted(port.name)}" if port.name != value.name else "")
            for value, port in zip(graph.outputs, graph.ports)
        ]
        yield f"  return {', '.join(outputs)}{self.control(graph.result)}\n}}\n"

    def node(self, node: Node) -> str:
        op = node.op
        results = ", ".join("_" if slot in op.omitted else self.typed(v) for slot, v in enumerate(node.outputs))
        attrs = ", ".join(f"{name}={self.attribute(value)}" for name, value in op.attrs.items()) if self.is_full else ""
        operands = [self.operand(value) for value in node.arguments]
        operands += [f"{role}={self.operand(body)}" for role, body in zip(op.bodies, node.bodies)]
        kind = op.name if op.domain == DOMAIN else op.kind
        call = f"{kind}{f'<{attrs}>' if attrs else ''}({', '.join(operands)})"
        remark = _remark(node) if self.is_full else ""
        return f"{results or self.handle(node)} = {call}{self.control(node)}{f'  # {remark}' if remark else ''}"

    def control(self, node: Node) -> str:
        return f" after {', '.join(map(self.handle, node.after))}" if node.after else ""

    def handle(self, node: Node) -> str:
        if node.outputs:
            return self.name(node.output)
        return self.names.get(node) or self.names.setdefault(node, "^" + self.pool.fresh(node.op.name))

    def parameter(self, parameter: Parameter) -> str:
        return self.typed(parameter) + (f" = {self.operand(parameter.default)}" if parameter.default else "")

    def typed(self, value: Value) -> str:
        known = " ".join(str(part) for part in (value.type, value.layout and _quoted(value.layout)) if part)
        return self.name(value) + (f": {known}" if known and self.is_full else "")

    def operand(self, value: Value) -> str:
        if value is ABSENT:
            return "_"
        if not isinstance(value, Constant):
            return self.name(value)
        is_short = self.is_full and value.tensor.size <= _MAX_PRINTED_ELEMENTS
        if is_short:
            return self.tensor(value.tensor)
        return self.name(value) + (f": {self.tensor(value.tensor)}" if self.is_full else "")

    def tensor(self, tensor: Tensor) -> str:
        kind = TensorType(tensor.dtype, tensor.shape)
        if tensor.size <= _MAX_PRINTED_ELEMENTS:
            items = (json.dumps(item) if isinstance(item, str) else str(item) for item in tensor.numpy().flat)
            return f"{kind}{{{', '.join(items)}}}"
        return f"{kind}#{tensor.digest().hex()[:12]}" if self.detail == "weights" else str(kind)

    def attribute(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self.tensor(value)
        if isinstance(value, tuple):
            return f"[{', '.join(map(self.attribute, value))}]"
        return f"<{len(value.proto)} bytes>" if isinstance(value, RawAttribute) else json.dumps(value)

    def name(self, value: Value) -> str:
        if value not in self.names:
            sigil = "@" if isinstance(value, Graph) else "$" if isinstance(value, Constant) else "%"
            self.names[value] = sigil + _quoted(self.pool.fresh(value.name or "v"))
        return self.names[value]


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)


def _remark(node: Node) -> str:
    parts = [_quoted(node.name)] if node.name else []
    if node.scope:
        parts.append(f"in {_quoted(node.scope)}")
    own_names = {(), (node.name,), tuple(value.name for value in node.outputs[:1])}
    if node.origin.names not in own_names:
        parts.append(f"from {' '.join(map(_quoted, node.origin.names))}")
    if node.origin.made_by:
        parts.append(f"by {node.origin.made_by}")
    return " ".join(parts)
