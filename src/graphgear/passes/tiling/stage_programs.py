"""Masking one stage for the bounds of its tiles."""

import dataclasses
from collections.abc import Sequence

from graphgear.core.graph import Graph, Value
from graphgear.core.labels import Port
from graphgear.core.program import Program
from graphgear.core.types import is_static
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.masking.control import CONTROL_RULES
from graphgear.passes.masking.gear import GearMasker
from graphgear.passes.masking.masker import Masker
from graphgear.passes.masking.state import MaskState, buffer_type
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.passes.tiling.dataflow import Dataflow, read_by
from graphgear.passes.tiling.locality import Obstacle
from graphgear.passes.tiling.stages import Stage
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom


@dataclasses.dataclass
class StageMasker:
    shared: GearMasker
    tile: Value
    sizes: Sequence[Atom]
    """Those with which the tile's vector begins."""

    def run(self, flow: Dataflow, stage: Stage, domain: Domain, finds: Sequence[Atom] = ()) -> Program:
        """The program takes the tile's vector and `stage.takes`. It gives `stage.gives`, and then what it `finds`."""
        symbolic, symbols = flow.symbolic, Symbols(names_elements=False)
        out = Emitter(Graph(symbolic.program.main.name), self.shared.knowledge, symbols)
        state = MaskState(symbolic, domain, self.shared.elementwise, self.shared.on_host)
        masker = Masker(out, state, CONTROL_RULES)
        for number, value in enumerate([self.tile, *stage.takes]):
            parameter = out.add_parameter(f"stage_input_{number}", buffer_type(value.type, domain))
            _require_static(value, parameter)
            state.buffers[value] = masker.adopt(value, parameter)
        tile = out.graph.parameters[0]
        state.scalars |= {atom: out.Gather(tile, slot) for slot, atom in enumerate(self.sizes) if atom not in finds}
        for node in stage.nodes:
            state.buffers |= {old: state.buffers[flow.replaced[old]] for old in read_by(node) if old in flow.replaced}
            masker.copy([node])
        outputs = list(map(masker.value_of, stage.gives))
        for old, new in zip(stage.gives, outputs):
            _require_static(old, new)
        outputs += map(masker.needed, finds)
        out.graph.finish(outputs, [Port(f"stage_output_{number}", value.type) for number, value in enumerate(outputs)])
        program = dataclasses.replace(symbolic.program, main=out.graph)
        remove_dead_code(program)
        symbols.spell_out(program.graphs if symbols.are_in_use else [])
        return program


def _require_static(value: Value, buffer: Value) -> None:
    if not is_static(buffer.type):
        raise Obstacle(None, f'"{value.name}" would have to pass between stages, and has no static shape')
