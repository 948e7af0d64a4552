"""What the analysis behind masks tells of plain padding.

If the masked program never reads the real size of an axis, it cannot tell a request from the same request padded on
that axis, and it gives the original's answer to both. So the answers agree. That is the proof.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.base.wording import counted
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.gears.masked import AnalysedGear, MaskCompiler, at_masking_opset
from graphgear.compiler.gears.padded_axes import PaddedAxes
from graphgear.core.analyses import all_nodes
from graphgear.core.graph import Node
from graphgear.core.types import Array
from graphgear.errors import GraphgearError
from graphgear.operators.table import has_own_stream
from graphgear.passes.masking.symbolic_program import symbols_of
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Size, symbol, symbols_in


class PaddingAnalyser:
    def __init__(self, shared: SharedProgram, axes: PaddedAxes, values: Mapping[str, Any], options: Options) -> None:
        self._shared, self._axes, self._options = shared, axes, options
        inputs = shared.program.main.parameters
        texts = {p.name for p in inputs if getattr(p.type, "dtype", None) == TensorProto.STRING}
        numbers = {name: values.get(name, 0) for name in axes.gears[0] if name not in texts}
        self._fillers = {name: float(n) if isinstance(n, str) else n for name, n in numbers.items()}
        self.failure = ""
        """Why the last run gave nothing."""

    def run(self, unbounded: Collection[str] = ()) -> "PaddingAnalysis | None":
        """None if the model is beyond it. The axes in `unbounded` are followed far past their gears."""
        bounds = self._axes.bounds()
        bounds.batches = set(unbounded)
        try:
            compiler = MaskCompiler(at_masking_opset(self._shared), bounds, self._options, carry={})
            compiler.make(bounds.gears[0], self._fillers)
        except GraphgearError as error:
            self.failure = error.cause
            return None
        return PaddingAnalysis(
            self._axes, compiler.gears[0], bounds.shapes(bounds.gears[0], _symbols(compiler.gears[0]))
        )


class PaddingAnalysis:
    def __init__(self, axes: PaddedAxes, gear: AnalysedGear, inputs: Mapping[str, tuple[Size, ...]]) -> None:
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

    def obstacle(self, name: str) -> str:
        """Why padding an axis is not proved to leave the real elements as they were. Empty if it is."""
        nodes = list(dict.fromkeys(node.describe() for node in self._seeing(name)))
        if not nodes:
            return self.uncovered_size() or self._unchecked_request()
        more = f" and {counted(len(nodes) - 1, 'more node')}" if len(nodes) > 1 else ""
        return f"the padding reaches {nodes[0]}{more}"

    def uncovered_size(self) -> str:
        """A gear that lies outside what was analysed, if there is one."""
        for axis in self._axes.free:
            if (least := self._axes.tops(axis)[0]) < self.sizes_that_run(axis.name)[0]:
                return f'the analysis does not cover the size {least} of "{axis.name}"'
        return ""

    def _seeing(self, name: str) -> list[Node]:
        """The nodes that see the padding of an axis, or the gear's size in place of the request's."""
        atom = self._atoms.get(name)
        nodes = [node for node, atoms in self.gear.masked.seeing.items() if atom in atoms]
        # A seeded generator draws numbers for the padding too, which moves all that follow.
        seeded = [node for node in all_nodes(self._main) if has_own_stream(node.op)]
        return nodes + [node for node in seeded if any(atom in symbols_of(value.type) for value in node.outputs)]

    def _unchecked_request(self) -> str:
        """Plain padding checks only the range of each size, so it would answer requests that masks refuse."""
        if self._axes.derived:
            return f'nothing would check that a size fits its name "{self._axes.derived[0].name}"'
        domain = self.gear.masked.domain
        for axis in self._axes.free:
            if axis.name in self._atoms:
                served = np.arange(self.sizes_that_run(axis.name)[0], self._axes.tops(axis)[-1] + 1)
                domain = domain.with_values(self._atoms[axis.name], served)
        unmet = [demand for need, demand in self.gear.masked.requirements.items() if not domain.proves(need)]
        return f"padding would serve sizes that {unmet[0].node} refuses" if unmet else ""


def _symbols(gear: AnalysedGear) -> dict[str, Size]:
    return {name: symbol(atom.text, atom.low, atom.high) for name, atom in gear.symbolic.symbols.items()}
