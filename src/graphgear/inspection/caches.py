"""Recognising a cache: inputs that the model gives back with more rows."""

from collections.abc import Mapping
from typing import NamedTuple

from graphgear.base.name_groups import SEPARATOR
from graphgear.compiler.frontend.carry import extended_inputs, resolve_carry
from graphgear.core.graph import Graph
from graphgear.errors import UsageError
from graphgear.plan.routes import Place


class Cache(NamedTuple):
    patterns: dict[str, str]
    """From outputs to inputs, as `carry=` takes them."""
    old_rows: Place
    """One input, and the axis on which it grows."""
    output: str
    """The output that extends that input."""
    switches: dict[str, bool]
    """The inputs that must have these values for the cache to be read, as in a merged decoder."""


def find_cache(main: Graph) -> Cache | None:
    """Needs: calls are inlined."""
    found = [
        Cache({port.name: place[0]}, place, port.name, switches)
        for port, value in zip(main.ports, main.outputs)
        for place, switches in extended_inputs(main, value, {})
    ]
    pairs = {cache.output: cache.old_rows[0] for cache in found}
    if not pairs or len(set(pairs.values())) < len(pairs):
        return None
    return found[0]._replace(patterns=_as_patterns(main, pairs))


def _as_patterns(main: Graph, pairs: Mapping[str, str]) -> dict[str, str]:
    """With stars, if those match all the pairs. They may match more, such as what a decoder keeps of its encoder."""
    patterns = dict(_starred(output, name) for output, name in pairs.items())
    try:
        return patterns if len(pairs) > 1 and pairs.items() <= resolve_carry(main, patterns).items() else dict(pairs)
    except UsageError:
        return dict(pairs)


def _starred(output: str, name: str) -> tuple[str, str]:
    """A star for the words with which both names end."""
    ours, theirs = SEPARATOR.split(output), SEPARATOR.split(name)
    while min(len(ours), len(theirs)) > 2 and ours[-2:] == theirs[-2:]:
        separator = ours[-2]
        ours, theirs = ours[:-2], theirs[:-2]
        output, name = ("".join(words) + separator + "*" for words in (ours, theirs))
    return output, name
