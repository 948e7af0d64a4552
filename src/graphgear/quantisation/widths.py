"""Choosing each node's width, by its sensitivity and by what it costs to be wide."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import TypeAlias

from graphgear.core.graph import Constant, Node, Value
from graphgear.quantisation.bench import Bench
from graphgear.quantisation.grids import NARROW, WIDE
from graphgear.quantisation.roles import Role, Roles, readers_of, results_of
from graphgear.quantisation.scheme import FLOAT, Scheme
from graphgear.quantisation.sensitivity import Group

Goal: TypeAlias = Callable[[Scheme], bool]

_LIGHT_NOISE = 0.2
"""The noise that light nodes may add by being narrow, as a share of the power of all other noise."""
_NEGLIGIBLE_ERROR = 0.005
_SHARE_STEP = 0.04


def widen_heavy_nodes(narrow: Scheme, wide: Scheme, bench: Bench, meets_goal: Goal, largest_share: float) -> Scheme:
    """Give the most sensitive nodes the widths that they have in `wide`, until the goal is met.

    It stops short of the goal where more than `largest_share` of the multiply-adds would be wide.
    """
    if meets_goal(narrow):
        return narrow
    work = narrow.statistics.multiply_adds
    noise = bench.sweep(narrow, [(node,) for node in _heavy_nodes(narrow, NARROW)], NARROW)
    order = [node for (node,) in _by_noise_per_cost(noise, work)]
    shares = [done / (work.total() or 1) for done in accumulate((work[node] for node in order), initial=0)]
    # Each trial is a run, so of the counts that cost about the same only the highest is tried.
    by_cost = {math.ceil(share / _SHARE_STEP): count for count, share in enumerate(shares) if share <= largest_share}
    counts = list(by_cost.values())

    def widened(count: int) -> Scheme:
        return replace(narrow, widths={**wide.widths, **dict.fromkeys(order[count:], NARROW)})

    enough = bisect_left(counts[:-1], True, lo=1, key=lambda count: meets_goal(widened(count)))
    return widened(counts[min(enough, len(counts) - 1)])


def narrow_light_nodes(scheme: Scheme, bench: Bench) -> Scheme:
    """Narrow the light nodes between narrow heavy ones, as far as that hardly adds to the error."""
    roles, narrow = scheme.roles, set(_heavy_nodes(scheme, NARROW))
    wide = set(scheme.roles.nodes(Role.HEAVY)) - narrow
    candidates = [node for node in _light_nodes(scheme) if not roles.is_delicate(node)]
    groups = [group for group in _connected(candidates, roles) if wide.isdisjoint(_neighbours(group, roles))]

    values = {value for node in candidates for value in roles.activations(node)}
    exempt = {value for value in values if _loses_nothing(value, narrow, roles)}
    rounding = [group for group in groups if any(set(roles.activations(node)) - exempt for node in group)]
    noise = dict.fromkeys(groups, 0.0) | bench.sweep(scheme, rounding, NARROW, exempt)
    power = max(bench.noise(scheme), _NEGLIGIBLE_ERROR) ** 2
    for share in (_LIGHT_NOISE, _LIGHT_NOISE / 4):
        harmless = _within(share * power, noise, scheme.statistics.elements)
        leaner = with_width(scheme, (node for group in harmless for node in group), NARROW)
        # The sweep saw only a few requests, and picking its lowest figures picks its luck too.
        if bench.noise(leaner) ** 2 <= (1 + 2 * _LIGHT_NOISE) * power:
            return leaner
    return scheme


def float_what_16_bits_spoil(scheme: Scheme, bench: Bench, *, heavy_too: bool) -> Scheme:
    """A few activations, such as a language model's residual stream, span more than any grid can."""
    groups = _connected(_light_nodes(scheme), scheme.roles)
    groups += [(node,) for node in _heavy_nodes(scheme, WIDE) if heavy_too]
    everything = tuple(node for group in groups for node in group)
    total = bench.sweep(scheme, [everything], WIDE)[everything]
    if total <= _NEGLIGIBLE_ERROR**2 or total <= _LIGHT_NOISE * bench.noise(scheme) ** 2:
        return scheme
    allowance = _LIGHT_NOISE * max(bench.noise(with_width(scheme, everything, FLOAT)), _NEGLIGIBLE_ERROR) ** 2
    harmless = _within(allowance, bench.sweep(scheme, groups, WIDE), scheme.statistics.elements)
    return with_width(scheme, (node for group in groups if group not in harmless for node in group), FLOAT)


def all_wide(scheme: Scheme) -> Scheme:
    return with_width(scheme, _heavy_nodes(scheme, NARROW), WIDE)


def with_width(scheme: Scheme, nodes: Iterable[Node], width: int) -> Scheme:
    return replace(scheme, widths={**scheme.widths, **dict.fromkeys(nodes, width)})


def _heavy_nodes(scheme: Scheme, width: int) -> list[Node]:
    return [node for node in scheme.roles.nodes(Role.HEAVY) if scheme.widths.get(node) == width]


def _light_nodes(scheme: Scheme) -> list[Node]:
    """Those that are wide."""
    return [node for node in scheme.roles.nodes(Role.LIGHT) if scheme.widths.get(node) == WIDE]


def _by_noise_per_cost(noise: Mapping[Group, float], costs: Mapping[Node, int]) -> list[Group]:
    """The group that gains the most from being wide comes first."""
    return sorted(noise, key=lambda group: -noise[group] / max(sum(costs[node] for node in group), 1))


def _within(allowance: float, noise: Mapping[Group, float], costs: Mapping[Node, int]) -> list[Group]:
    """The costliest groups whose noise together stays within the allowance."""
    chosen = []
    for group in reversed(_by_noise_per_cost(noise, costs)):
        if noise[group] <= allowance:
            allowance -= noise[group]
            chosen.append(group)
    return chosen


def _loses_nothing(value: Value, narrow: Collection[Node], roles: Roles) -> bool:
    """A scalar lies on its grid, and what a narrow heavy node gives or takes is rounded anyway."""
    if isinstance(value, Constant):
        return value.tensor.size == 1
    return roles.maker(value) in narrow or all(reader in narrow for reader in _takers(value, roles))


def _connected(nodes: list[Node], roles: Roles) -> list[Group]:
    """The nodes in groups that hand their results to each other."""
    waiting, groups = set(nodes), []
    for first in nodes:
        if first in waiting:
            waiting.remove(first)
            group = [first]
            for node in group:
                joined = [other for other in _neighbours([node], roles) if other in waiting]
                waiting.difference_update(joined)
                group += joined
            groups.append(tuple(group))
    return groups


def _neighbours(nodes: Iterable[Node], roles: Roles) -> list[Node]:
    found: list[Node | None] = []
    for node in nodes:
        found += [roles.maker(value) for value in node.inputs]
        found += [taker for value in results_of(node) for taker in _takers(value, roles)]
    return [node for node in dict.fromkeys(found) if node]


def _takers(value: Value, roles: Roles) -> list[Node]:
    return [taker for reader in readers_of(value) for taker in roles.takers(reader)]
