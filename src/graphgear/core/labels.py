"""What a node is called and where it came from. None of this changes what a program computes."""

from typing import NamedTuple

from graphgear.core.types import Type


class Notes(NamedTuple):
    """ONNX's doc_string and metadata_props."""

    doc: str = ""
    metadata: tuple[tuple[str, str], ...] = ()


NO_NOTES = Notes()


class Origin(NamedTuple):
    names: tuple[str, ...] = ()
    """The nodes of the user's model that this one stands for. One without a name goes by its first output."""
    made_by: str = ""
    """The pass that made the node, or "" if it is the user's own."""
    within: str = ""
    """Where it stood in the user's model, as in 'the body of Loop "layers"'."""


class Label(NamedTuple):
    name: str = ""
    origin: Origin = Origin()
    scope: str = ""
    """The calls and trips through which it was inlined, outermost first and joined by slashes."""
    notes: Notes = NO_NOTES

    def under(self, scope: str) -> "Label":
        return Label(self.name, self.origin, f"{scope}/{self.scope}" if self.scope else scope, self.notes)

    def derived(self, made_by: str) -> "Label":
        """The label of a new node that does part of this one's work."""
        return Label("", Origin(self.origin.names, made_by, self.origin.within), self.scope)

    @property
    def source_name(self) -> str:
        return self.origin.names[0] if self.origin.names else self.name

    def describe(self, operator: str, fallback_name: str = "") -> str:
        within = f", in {self.origin.within}" if self.origin.within else ""
        return f'{operator} "{self.source_name or fallback_name}"{within}{f" ({self.scope})" if self.scope else ""}'


NO_LABEL = Label()


class Port(NamedTuple):
    """An output as its graph declares it. The type is a claim of the model's, and may be stale."""

    name: str
    type: Type | None = None
    notes: Notes = NO_NOTES
