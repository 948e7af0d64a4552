"""What a plan's masks serve and where they act, for the summary, `inspect` and the page."""

from collections.abc import Iterable
from dataclasses import dataclass

from graphgear.plan.formulas import value_of
from graphgear.plan.routes import route_table
from graphgear.plan.schema import Plan, Requirement
from graphgear.sizes.expressions import INT64_RANGE, symbol

Span = tuple[int, int]
"""The least size and the most."""


@dataclass(frozen=True)
class ServedDimension:
    name: str
    ranges: list[Span]
    """What some gear takes. The gears tell which sizes go together."""
    splits_up_to: int | None

    def __str__(self) -> str:
        ranges = ", ".join(show_range(*span) for span in self.ranges)
        if self.splits_up_to is not None:
            return f"{self.name}: {ranges}, and up to {self.splits_up_to:,} in parts"
        is_exact = all(least == most for least, most in self.ranges)
        return f"{self.name}: {'exactly ' * is_exact}{ranges}"


@dataclass(frozen=True)
class Need:
    """A request that fails the condition is refused, as the node would refuse it."""

    condition: str
    node: str


@dataclass(frozen=True)
class MaskFacts:
    dimensions: list[ServedDimension]
    requirements: list[Need]
    nodes: dict[str, list[str]]
    """By operator, the nodes that would have seen the padding."""
    why_masked: dict[str, str]
    """If plain padding was asked for, the axes that had no proof, each with the reason."""


def mask_facts(plan: Plan) -> MaskFacts | None:
    if plan.masking is None:
        return None
    routes = route_table(plan).routes
    by_row = {each.name: each.up_to for each in plan.row_by_row}
    dimensions = [
        ServedDimension(
            each.name,
            _merged((route.least[each.places[0]], route.most[each.places[0]]) for route in routes),
            each.splitting.up_to if each.splitting else by_row.get(each.name),
        )
        for each in plan.masking.dimensions
    ]
    names = [each.name for each in dimensions]
    found = [inner.name for gear in plan.gears if gear.masks for inner in gear.masks.inner]
    needs = [
        Need(_condition(each, names, found), each.node)
        for gear in plan.gears
        if gear.masks
        for each in (*gear.masks.requirements, *gear.masks.inner_requirements)
    ]
    return MaskFacts(dimensions, list(dict.fromkeys(needs)), plan.report.masked, plan.report.why_masked)


def show_range(least: int, most: int) -> str:
    return f"{least}..{most}" if least < most else str(most)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for least, most in sorted(spans):
        if merged and least <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(most, merged[-1][1])
        else:
            merged.append((least, most))
    return merged


def _condition(requirement: Requirement, names: Iterable[str], found: Iterable[str]) -> str:
    symbols = {name: symbol(name) for name in names} | {name: symbol(name, *INT64_RANGE) for name in found}
    return " or ".join(
        f"{value_of(left, symbols)} {relation} {value_of(right, symbols)}"
        for left, relation, right in requirement.any_of
    )
