"""What graphgear knows of one toolchain."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphgear.core.graph import Node
from graphgear.errors import UsageError
from graphgear.passes.node_rewrites import Rewrite
from graphgear.passes.specialiser.emitter import Emitter

Rewriter: TypeAlias = Emitter
"""A `Builder` that types, folds and merges what it is given, at the program's opset."""
Limit: TypeAlias = Callable[[Node], bool]
"""Whether the toolchain cannot take a node, whose shapes are static."""


@dataclass(frozen=True)
class Target:
    """Nodes are rewritten first. What the target still cannot take goes to host blocks."""

    name: str
    opset: int | None = None
    """The newest that it takes. A newer model is converted."""
    oldest_opset: int | None = None
    """The same for an older model."""
    lacks: Collection[str] = ()
    """Operators that it cannot take, as "RandomNormalLike" or "com.microsoft.Gelu"."""
    limits: Sequence[Limit] = ()
    rewrites: Sequence[Rewrite] = ()
    """They are shown each node whose shapes are static. The first to take it wins, and its nodes are shown in turn."""
    on_cpu: Collection[str] = ()
    """Operators that it takes, but runs on the CPU. This changes no block, and is only for the summary."""
    activation_bits: Collection[int] = (8, 16)
    """The integer widths in which it takes activations. What a quantised model needs wider stays in floats."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError("a target needs a name", fix='Give one, as in Target("my-npu").')
        if not all(map(callable, (*self.limits, *self.rewrites))):
            raise UsageError(
                f'the limits and rewrites of the target "{self.name}" must be functions',
                fix="Take them from graphgear.targets.limits and graphgear.targets.rewrites, or write your own.",
            )
        if not isinstance(self.activation_bits, Collection) or not set(self.activation_bits) <= {8, 16}:
            raise UsageError(
                f'the activation_bits of the target "{self.name}" are {self.activation_bits!r}',
                fix="Give (8,), (16,) or (8, 16).",
            )
        for field, kinds in (("lacks", self.lacks), ("on_cpu", self.on_cpu)):
            object.__setattr__(self, field, frozenset([kinds] if isinstance(kinds, str) else kinds))
        object.__setattr__(self, "activation_bits", tuple(sorted(self.activation_bits)))
        object.__setattr__(self, "limits", tuple(self.limits))
        object.__setattr__(self, "rewrites", tuple(self.rewrites))

    def opset_for(self, own: int) -> int | None:
        """The opset to which a model must be converted, if to any."""
        if self.opset is not None and own > self.opset:
            return self.opset
        return self.oldest_opset if self.oldest_opset is not None and own < self.oldest_opset else None

    def refuses(self, node: Node) -> bool:
        return node.kind in self.lacks or any(limit(node) for limit in self.limits)

    def leaves_on_cpu(self, node: Node) -> bool:
        """Of a node in a block for the toolchain. Heavy work stays in such a block even if it is refused."""
        return node.kind in self.on_cpu or self.refuses(node)
