"""Attention, and the position encodings that go with it."""

from graphgear.operators.families.attention import grouped, linear, multi_head, rotary, standard

OPERATORS = {
    **standard.OPERATORS,
    **multi_head.OPERATORS,
    **grouped.OPERATORS,
    **linear.OPERATORS,
    **rotary.OPERATORS,
}
