"""Equalisation. An activation has one scale, so a few large channels leave no steps for the others.

A node with a constant for each channel can divide its result by a factor for each, at no cost. The division passes
through some nodes, until a layer takes the factors into its weight. Any other reader gets a Mul that restores them.
Such a stretch of values is a region. The floats change only in their last bits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphgear.core.graph import Constant, Node, Use, Value, constant
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import Array, dims_of
from graphgear.ir.clones import Clone, clone_with_map
from graphgear.ir.edits import Edit
from graphgear.passes.dead_code import remove_dead_code
from graphgear.quantisation.layers import Layer, along, own_layers, varies_by_channel_at_most
from graphgear.quantisation.ranges import visible_part
from graphgear.quantisation.roles import Role, readers_of
from graphgear.quantisation.scheme import FLOAT, Scheme
from graphgear.quantisation.statistics import POOLS

_STEPS = 255
"""Factors are multiples of one over this, which both widths hold exactly."""
_SMALLEST_FACTOR = 2 / _STEPS
_STRENGTH = 0.85
"""At 1 all channels would fill the grid, and a quiet one that is louder in another request would saturate."""
_WORTH_A_NODE = 0.25
"""A region that needs new nodes must bring the power of its rounding noise down to this."""


@dataclass
class _Region:
    source: Node | None
    """The node that divides. None stands for a new Mul, which only the absorbing layers read."""
    values: list[Value]
    axis: int
    channels: int
    passing: list[Use] = field(default_factory=list)
    absorbing: list[Layer] = field(default_factory=list)
    restoring: list[Use] = field(default_factory=list)

    @property
    def needs_nodes(self) -> bool:
        has_gate = any(use.node.kind == "HardSwish" for use in self.passing)
        return has_gate or bool(self.restoring) or self.source is None


def equalise(scheme: Scheme) -> Program | None:
    """A copy of the scheme's float program whose channels are more alike, or None if no region gains."""
    layers, taken = own_layers(scheme.program), set[Value]()
    copy = clone_with_map(scheme.program.main, graphs="used")
    for region in _sources(scheme, layers):
        if region.values[0] not in taken:
            _grow(region, scheme, layers, taken)
            factors = _factors(region, scheme)
            if _is_worthwhile(region, factors, scheme):
                taken.update(region.values)
                _divide(region, factors, copy, layers)
    program = replace(scheme.program, main=copy.graph)
    remove_dead_code(program)
    return program if taken else None


# Finding regions.


def _sources(scheme: Scheme, layers: Mapping[Node, Layer]) -> Iterator[_Region]:
    for node, width in scheme.widths.items():
        seen = scheme.statistics.extremes.get(node.output)
        if width == FLOAT or seen is None or seen.high.size < 2:
            continue
        if node in layers:
            can_divide = node.kind == "MatMul" or layers[node].bias_place is not None
        elif node.kind == "LayerNormalization":
            can_divide = node.attrs.get("axis", -1) == -1 and all(isinstance(v, Constant) for v in node.inputs[1:])
        else:
            is_fixed = (dims_of(node.output.type) or ())[-seen.high.ndim :][:1] == (seen.high.size,)
            has_constant = any(varies_by_channel_at_most(value, seen.high.shape) for value in node.inputs)
            can_divide = node.kind == "Mul" and is_fixed and has_constant
        if can_divide:
            yield _Region(node, [node.output], -seen.high.ndim, seen.high.size)
    for value, layer in {node.inputs[0]: layer for node, layer in layers.items()}.items():
        seen = scheme.statistics.extremes.get(value)
        if value.producer and seen is not None and seen.high.size > 1 and seen.high.ndim == -layer.channel_axis:
            yield _Region(None, [value], layer.channel_axis, seen.high.size)


def _grow(region: _Region, scheme: Scheme, layers: Mapping[Node, Layer], taken: set[Value]) -> None:
    shape = scheme.statistics.extremes[region.values[0]].high.shape
    for value in region.values:
        for use in value.uses:
            node = use.node
            if node in layers and use.slot == 0 and layers[node].channel_axis == region.axis:
                region.absorbing.append(layers[node])
            elif region.source is None:
                continue
            elif _passes(use, shape, scheme) and node.output not in taken and node.output not in region.values:
                region.passing.append(use)
                region.values.append(node.output)
            elif node in readers_of(value):
                region.restoring.append(use)


def _passes(use: Use, shape: tuple[int, ...], scheme: Scheme) -> bool:
    """Whether a node's result is divided by the factors if this operand is."""
    node = use.node
    seen = scheme.statistics.extremes.get(node.output) if node in scheme.roles.of else None
    if seen is None or seen.high.shape != shape:
        return False
    if node.kind == "Add":
        return varies_by_channel_at_most(node.inputs[1 - use.slot], shape)
    if node.kind in POOLS:
        return len(shape) == len(dims_of(node.output.type) or ()) - 1
    return node.kind in ("HardSwish", "LeakyRelu", "Mul", "Relu")


# Choosing factors.


def _factors(region: _Region, scheme: Scheme) -> Array:
    """The largest is 1."""
    shares = np.zeros(region.channels)
    for value in region.values:
        seen = visible_part(value, scheme.statistics.extremes[value])
        shares = np.maximum(shares, _shares(np.maximum(seen.high, -seen.low).ravel(), least=1e-6))
    if mixing := [layer.input_sizes for layer in region.absorbing if not layer.is_depthwise]:
        # A factor that evens out the activation makes such a weight uneven, so the two meet halfway.
        factors = np.sqrt(shares / _shares(np.max(mixing, axis=0), least=0.01))
    else:
        factors = shares**_STRENGTH
    return np.asarray(np.ceil(_shares(factors, _SMALLEST_FACTOR) * _STEPS) / _STEPS, np.float32)


def _shares(sizes: Array, least: float) -> Array:
    """Each as a share of the largest."""
    largest = sizes.max()
    return np.asarray((sizes / largest).clip(least)) if 0 < largest < np.inf else np.ones(sizes.shape)


def _is_worthwhile(region: _Region, factors: Array, scheme: Scheme) -> bool:
    roles = scheme.roles
    outside = [taker for use in region.restoring for taker in roles.takers(use.node)]
    if region.source is None and (maker := roles.maker(region.values[0])):
        outside.append(maker)
    if any(roles.of.get(node) is Role.HEAVY for node in outside):
        return False  # That node would round the uneven channels all the same.
    return not region.needs_nodes or float(np.mean(factors**2)) < _WORTH_A_NODE


# Rewriting.


def _divide(region: _Region, factors: Array, copy: Clone, layers: Mapping[Node, Layer]) -> None:
    edit, spread = Edit(), along(factors, region.axis)

    def scale(original: Node, slot: int, by: Array) -> None:
        node = copy.lookup(original)
        if isinstance(old := node.inputs[slot], Constant):
            edit.set_input(node, slot, constant(old.numpy() * by, name=old.name))

    restored: dict[Value, Value] = {}

    def restore(value: Value) -> Value:
        if value not in restored:
            assert value.producer is not None
            label = value.producer.label.derived("equalise")
            restored[value] = edit.add(value.producer.graph, "Mul", [value, constant(spread)], label).output
        return restored[value]

    source = region.source
    if source is None:
        readers = [copy.lookup(layer.node) for layer in region.absorbing]
        edit.insert_after(readers[0].inputs[0], "Mul", constant(1 / spread), users=readers)
    elif source in layers:
        scale(source, 1, 1 / along(factors, layers[source].axis, len(layers[source].weight.tensor.shape)))
        for slot in range(2, len(source.inputs)):
            scale(source, slot, 1 / factors)
    else:
        for slot in range(len(source.inputs)):
            scale(source, slot, 1 / spread)

    for layer in region.absorbing:
        scale(layer.node, 1, layer.on_inputs(factors))
    for original, slot in region.restoring:
        node = copy.lookup(original)
        edit.set_input(node, slot, restore(node.inputs[slot]))
    for original, slot in region.passing:
        node = copy.lookup(original)
        if node.kind == "Add":
            scale(original, 1 - slot, 1 / spread)
        elif node.kind == "HardSwish":  # Only the gate needs the true values.
            x, label = node.inputs[0], node.label.derived("equalise")
            gate = edit.add(node.graph, Op("HardSigmoid", {"alpha": 1 / 6}), [restore(x)], label).output
            edit.replace_uses(node.output, edit.add(node.graph, "Mul", [x, gate], node.label).output)
