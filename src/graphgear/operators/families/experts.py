"""Mixtures of experts, which send each token through a few of many networks."""

from graphgear.core.types import TensorType
from graphgear.operators.call import OpCall, like_first
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, remainder
from graphgear.sizes.conditions import equal
from graphgear.sizes.expressions import product

_ROUTER_SLOTS = (1, 14)
"""The scores that choose each token's experts, and the weights that mix them. They have one row a token."""


def _mixture(call: OpCall) -> TensorType:
    for slot in filter(call.has, _ROUTER_SLOTS):
        message = f"the router's {{{slot}}} has not one row for each token of {{0}}"
        call.assume(equal(call.dims(slot)[0], product(call.dims()[:-1])), otherwise=message)
    return like_first(call)


def _mask_mixture(call: MaskCall, m: Masks) -> Masked:
    tokens = call.buffer()
    m.require_exact(tokens, tokens.axes[-1:])
    for slot in set(call.slots) - {0, *_ROUTER_SLOTS}:
        m.require_exact(call.buffer(slot))
    return call.native({slot: _routes(m, call.buffer(slot), tokens) for slot in _ROUTER_SLOTS if call.has(slot)})


def _routes(m: Masks, router: Buffer, tokens: Buffer) -> Buffer:
    """A row for each token of the buffer. None has a NaN, by which no expert could be chosen."""
    m.require_exact(router, [1])
    router, rows = m.fill_all(router, 0), m.bound(product(tokens.shape[:-1]))
    if len(tokens.sizes) == 2 or tokens.shape[0] == 1 or not m.padded_axes(tokens, [1]):
        return m.resized(router, 0, rows)
    length, room = tokens.sizes[1], tokens.shape[1]
    return m.take(router, 0, rows, lambda row: floor_div(row, room) * length + remainder(row, room))


def _reach_of_mixture(call: ReachCall) -> Reaches:
    return same_axes(call, [0], (0, *_ROUTER_SLOTS)) if len(call.dims()) == 2 else {}


OPERATORS = dict.fromkeys(
    ("com.microsoft.MoE", "com.microsoft.QMoE"), Operator(_mixture, mask=_mask_mixture, reach=_reach_of_mixture)
)
