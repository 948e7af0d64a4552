"""All the ways in which `build` may write a node otherwise."""

import inspect

from graphgear.passes.node_rewrites import Rewrite
from graphgear.targets import rewrites
from graphgear.targets.built_in import TARGETS
from graphgear.targets.rewrites.definitions import spelled_by_definition
from graphgear.targets.target import Target


def decompositions(target: Target) -> list[Rewrite]:
    """The target's own rewrites, then every other that is known, and last ONNX's definition of the operator."""
    listed = [getattr(rewrites, name) for name in rewrites.__all__]
    shared = [each for each in listed if callable(each) and len(inspect.signature(each).parameters) == 2]
    others = [rewrite for other in TARGETS.values() for rewrite in other.rewrites]
    return [*dict.fromkeys([*target.rewrites, *shared, *others, spelled_by_definition])]
