"""What the analysis behind masks tells of plain padding.

If the masked program never reads the real size of an axis, it cannot tell a request from the same request padded on
that axis, and it gives the original's answer to both. So the answers agree. That is the proof.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.compiler.masking import AnalysedGear, MaskCompiler
from graphgear.compiler.padding.axes import Axes
from graphgear.core.analyses import all_nodes, needed_nodes
from graphgear.core.graph import Graph, Node
from graphgear.core.program import Program
from graphgear.core.types import Array, TensorType
from graphgear.errors import GraphgearError
from graphgear.passes.masking.spelling import ElementwiseAxes
from graphgear.passes.specialiser import Specialiser
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Expr, Size, symbol, symbols_in


class Analyser:
    def __init__(
        self, shared: Program, specialiser: Specialiser, axes: Axes, values: Mapping[str, Any], own: ElementwiseAxes
    ) -> None:
        self._shared, self._specialiser, self._axes, self._own = shared, specialiser, axes, own
        texts = {p.name for p in shared.main.parameters if getattr(p.type, "dtype", None) == TensorProto.STRING}
        numbers = {name: values.get(name, 0) for name in axes.gears[0] if name not in texts}
        self._fillers = {name: float(n) if isinstance(n, str) else n for name, n in numbers.items()}

    def run(self, unbounded: Collection[str] = ()) -> "Analysis | None":
        """None if the model is beyond it. The axes in `unbounded` are followed far past their gears."""
        bounds = self._axes.bounds()
        bounds.batches = set(unbounded)
        compiler = MaskCompiler(self._shared, bounds, self._specialiser, self._own)
        try:
            compiler.make(bounds.gears[0], self._fillers)
        except GraphgearError:
            return None
        return Analysis(self._axes, compiler.gears[0], bounds.shapes(bounds.gears[0], _symbols(compiler.gears[0])))


class Analysis:
    def __init__(self, axes: Axes, gear: AnalysedGear, inputs: Mapping[str, tuple[Size, ...]]) -> None:
        self._axes = axes
        self.gear = gear
        self._atoms = gear.symbolic.symbols
        self._main = gear.symbolic.program.main
        self.outputs = dict(zip((port.name for port in self._main.ports), gear.masked.output_shapes))
        """The outputs' sizes. What is None is not known."""
        self.derived = {inputs[each.places[0][0]][each.places[0][1]]: each.name for each in axes.derived}
        """The derived axes, by their sizes."""

    def sizes_that_run(self, name: str) -> Array:
        """Ascending, up to the largest gear. One may still fail together with a size on another axis."""
        sizes: Array = self.gear.masked.domain.values[self._atoms[name]] if name in self._atoms else np.array([1])
        return sizes

    def axes_in(self, size: Size) -> set[str]:
        return {name for name, atom in self._atoms.items() if atom in symbols_in(size)}

    def value_of(self, size: Size, requests: Mapping[str, Any]) -> Array:
        """For many requests at once."""
        return np.asarray(evaluate(size, {atom: requests[n] for n, atom in self._atoms.items() if n in requests}))

    def seeing(self, name: str) -> list[Node]:
        """The nodes that see the padding of an axis, or the gear's size in place of the request's."""
        return [node for node, atoms in self.gear.masked.seeing.items() if self._atoms.get(name) in atoms]

    def proves(self, name: str) -> bool:
        return not self.caveat and not self.seeing(name)

    @cached_property
    def caveat(self) -> str:
        """Why some request that is padded lies outside what was analysed. Nothing is then proved."""
        if self._axes.derived:
            return f'Nothing checks that a request\'s size at "{self._axes.derived[0].name}" fits that name'
        domain = self.gear.masked.domain
        for axis in self._axes.free:
            running, tops = self.sizes_that_run(axis.name), self._axes.tops(axis)
            if tops[0] < running[0]:
                return f'The analysis does not cover the size {tops[0]} of "{axis.name}"'
            if axis.name in self._atoms:
                domain = domain.with_values(self._atoms[axis.name], np.arange(running[0], tops[-1] + 1))
        unmet = [demand for need, demand in self.gear.masked.requirements.items() if not domain.proves(need)]
        return f"Padding also serves sizes that {unmet[0].node} refuses in the original" if unmet else ""

    @cached_property
    def conditions(self) -> list[Expr]:
        """The truth values that sizes decide, as 0 or 1."""
        types = [value.type for node in all_nodes(self._main) for value in node.outputs]
        flags = [type_ for type_ in types if isinstance(type_, TensorType) and type_.dtype == TensorProto.BOOL]
        elements = dict.fromkeys(element for type_ in flags for element in type_.elements or ())
        return [each for each in elements if isinstance(each, Expr) and self.gear.masked.domain.covers(each)]

    def outputs_after(self, nodes: Collection[Node]) -> dict[Node, list[str]]:
        """For each of these nodes, the outputs that depend on it."""
        after: dict[Node, list[str]] = {node: [] for node in nodes}
        for port, output in zip(self._main.ports, self._main.outputs):
            needed = needed_nodes(self._main, [output])
            bodies = [value for node in needed for value in node.inputs if isinstance(value, Graph)]
            for node in after.keys() & {*needed, *(node for body in bodies for node in all_nodes(body))}:
                after[node].append(port.name)
        return after


def _symbols(gear: AnalysedGear) -> dict[str, Size]:
    return {name: symbol(atom.text, atom.low, atom.high) for name, atom in gear.symbolic.symbols.items()}
