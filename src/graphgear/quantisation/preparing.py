"""Fewer nodes, so that there are fewer roundings. The floats change only in their last bits."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from graphgear.core.graph import Constant, Value, constant
from graphgear.core.program import Program
from graphgear.core.types import dims_of
from graphgear.ir.builder import Builder
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.ir.rewriting import rewrite
from graphgear.passes.dead_code import remove_dead_code
from graphgear.quantisation.layers import Layer, along, own_layers
from graphgear.quantisation.roles import is_float
from graphgear.quantisation.tying import tie_embeddings

_TOLERANCE = 1e-3
"""Exporters write constants such as the root of 2 to as few as four digits."""
_LARGEST_SHIFT = 1e3


def prepare(source: Program) -> Program:
    """A copy in which activations and norms are single nodes, and scalar factors have gone into weights."""
    program, opset = clone(source), source.opsets[""]
    kinds = {node.kind for graph in program.graphs for node in graph.nodes}
    if opset >= 14 and kinds & {"Clip", "HardSigmoid"}:
        _fuse_hard_swish(program)
    if opset >= 18 and "Sqrt" in kinds:
        _fuse_layer_norm(program)
    if opset >= 20 and kinds & {"Erf", "Tanh"}:
        _fuse_gelu(program)
    if "BatchNormalization" in kinds:
        _spell_out_batch_norm(program)
    tie_embeddings(program)
    for layer in own_layers(program).values():
        _fold_scalars(layer)
    remove_dead_code(program)
    return program


def _fuse(program: Program, spelling: Callable[[Builder, Value], Any], kind: str, **attrs: Any) -> None:
    rewrite(program, spelling, lambda b, x: b.op(kind, x, **attrs), when=lambda x: is_float(x), tolerance=_TOLERANCE)


def _fuse_hard_swish(program: Program) -> None:
    def ramp(b: Builder, x: Value) -> Any:
        return b.Clip(b.Add(x, 3.0), 0.0, 6.0)

    for spelling in (
        lambda b, x: b.Div(b.Mul(x, ramp(b, x)), 6.0),
        lambda b, x: b.Mul(b.Mul(x, ramp(b, x)), 1 / 6),
        lambda b, x: b.Mul(x, b.Div(ramp(b, x), 6.0)),
        lambda b, x: b.Mul(x, b.Mul(ramp(b, x), 1 / 6)),
        lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6)),
    ):
        _fuse(program, spelling, "HardSwish")


def _fuse_gelu(program: Program) -> None:
    def tanh(b: Builder, x: Value, cube: Value) -> Any:
        return b.Tanh(b.Mul(b.Add(x, b.Mul(cube, 0.044715)), math.sqrt(2 / math.pi)))

    curves: list[tuple[str, Callable[[Builder, Value], Any]]] = [
        ("none", lambda b, x: b.Erf(b.Div(x, math.sqrt(2)))),
        ("none", lambda b, x: b.Erf(b.Mul(x, math.sqrt(0.5)))),
        ("tanh", lambda b, x: tanh(b, x, b.Pow(x, 3.0))),
        ("tanh", lambda b, x: tanh(b, x, b.Mul(x, b.Mul(x, x)))),
    ]
    halvings: list[Callable[[Builder, Value, Value], Any]] = [
        lambda b, x, gate: b.Mul(b.Mul(x, gate), 0.5),
        lambda b, x, gate: b.Mul(b.Mul(x, 0.5), gate),
        lambda b, x, gate: b.Mul(x, b.Mul(gate, 0.5)),
    ]

    def spelling(curve: Callable[..., Any], halving: Callable[..., Any], b: Builder, x: Value) -> Any:
        return halving(b, x, b.Add(curve(b, x), 1.0))

    for (approximate, curve), halving in product(curves, halvings):
        _fuse(program, partial(spelling, curve, halving), "Gelu", approximate=approximate)


def _fuse_layer_norm(program: Program) -> None:
    def spelling(
        square: Callable[..., Any], b: Builder, x: Value, axes: Constant, epsilon: float, gain: Constant, bias: Constant
    ) -> Any:
        centred = b.Sub(x, b.ReduceMean(x, axes))
        deviation = b.Sqrt(b.Add(b.ReduceMean(square(b, centred), axes), epsilon))
        return b.Add(b.Mul(b.Div(centred, deviation), gain), bias)

    def fused(b: Builder, x: Value, axes: Constant, epsilon: float, gain: Constant, bias: Constant) -> Any:
        dims = dims_of(x.type) or ()
        is_on_last_axis = axes.numpy().tolist() in ([-1], [len(dims) - 1])
        if is_float(x) and is_on_last_axis and gain.tensor.shape == bias.tensor.shape == dims[-1:]:
            return b.LayerNormalization(x, gain, bias, epsilon=epsilon)
        return None

    for square in (lambda b, x: b.Pow(x, 2.0), lambda b, x: b.Mul(x, x)):
        rewrite(program, partial(spelling, square), fused)


def _spell_out_batch_norm(program: Program) -> None:
    """One that follows no convolution. Its four vectors would each be rounded, and a variance cannot bear that."""

    def spelling(
        b: Builder, x: Value, gain: Constant, bias: Constant, mean: Constant, var: Constant, epsilon: Any, rate: Any
    ) -> Any:
        return b.BatchNormalization(x, gain, bias, mean, var, epsilon=epsilon, momentum=rate)

    def affine(b: Builder, x: Value, epsilon: float, rate: float, **vectors: Constant) -> Any:
        gain, bias, mean, variance = (vectors[name].numpy() for name in ("gain", "bias", "mean", "var"))
        rank, scale = len(dims_of(x.type) or ()), gain / np.sqrt(variance + epsilon)
        if rank < 2 or not is_float(x) or scale.dtype != np.float32:
            return None
        return b.Add(b.Mul(x, along(scale, 1, rank)), along(bias - mean * scale, 1, rank))

    rewrite(program, spelling, affine)


def _fold_scalars(layer: Layer) -> None:
    """A layer that reads `a * x + b` can read `x + b / a`. The shift stays, as the layer's padding does not have it."""
    node, edit = layer.node, Edit()
    shifted = _with_scalar(node.inputs[0], "Add")
    scaled = _with_scalar(shifted[0] if shifted else node.inputs[0], "Mul")
    if scaled is None or not 0 < abs(scaled[1]) < math.inf:
        return
    operand, factor = scaled
    if shifted:
        if not abs(shifted[1] / factor) < _LARGEST_SHIFT:
            return
        shift = constant(shifted[1] / factor, np.float32)
        operand = edit.add(node.graph, "Add", [operand, shift], node.label.derived("prepare")).output
    weight = constant(layer.weight.numpy() * np.float32(factor), name=layer.weight.name)
    edit.set_inputs(node, [operand, weight, *node.inputs[2:]])


def _with_scalar(value: Value, kind: str) -> tuple[Value, float] | None:
    """The other operand and the number, if the value is such a node's result and has one reader."""
    node = value.producer
    if node is None or node.kind != kind or len(value.uses) != 1:
        return None
    for operand, number in (node.inputs, node.inputs[::-1]):
        if isinstance(number, Constant) and number.tensor.size == 1 and operand.type == value.type:
            return operand, float(number.numpy().item())
    return None
