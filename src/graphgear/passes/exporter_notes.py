"""Dropping the exporter's notes on nodes. They can outweigh the weights once each gear has a copy."""

import re

from graphgear.core.analyses import all_nodes
from graphgear.core.labels import NO_NOTES, Notes
from graphgear.core.program import Program

_EXPORTER_KEY = re.compile(r"namespace|pkg\.(torch|onnxscript)\..*")


def drop_exporter_notes(program: Program) -> None:
    """Other notes stay, since a runtime may read them, as onnxruntime does to place a layer."""
    for node in all_nodes(program.main):
        if (notes := node.label.notes) is not NO_NOTES:
            is_stack_trace = "\n" in notes.doc and ".py" in notes.doc
            metadata = tuple((key, text) for key, text in notes.metadata if not _EXPORTER_KEY.fullmatch(key))
            kept = Notes("" if is_stack_trace else notes.doc, metadata)
            node.label = node.label._replace(notes=NO_NOTES if kept == NO_NOTES else kept)
