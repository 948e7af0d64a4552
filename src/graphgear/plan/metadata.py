"""A model's descriptive fields, read without onnx and without its weights."""

import mmap
from dataclasses import dataclass, field
from pathlib import Path

from graphgear.files import wire

_MODEL_TEXTS = {wire.Model.PRODUCER: "producer_name", wire.Model.DOMAIN: "domain", wire.Model.DOC: "description"}
_GRAPH_TEXTS = {wire.Graph.NAME: "graph_name", wire.Graph.DOC: "graph_description"}
_KEY, _VALUE = 1, 2


@dataclass
class ModelMetadata:
    """As onnxruntime's class of this name."""

    producer_name: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    graph_name: str = ""
    graph_description: str = ""
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def read_metadata(model: Path | bytes) -> ModelMetadata:
    """Raise ValueError if the file is not a whole protobuf message."""
    if isinstance(model, bytes):
        return _metadata_in(model)
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _metadata_in(data)


def _metadata_in(data: bytes | mmap.mmap) -> ModelMetadata:
    found = ModelMetadata()
    for number, _, start, end in wire.fields(data, 0, len(data)):
        if number in _MODEL_TEXTS:
            setattr(found, _MODEL_TEXTS[number], _text(data[start:end]))
        elif number == wire.Model.VERSION:
            found.version = wire.read_varint(data, start, end)[0]
        elif number == wire.Model.METADATA:
            entry = wire.payloads(data[start:end])
            key, value = (_text(entry.get(part, [b""])[-1]) for part in (_KEY, _VALUE))
            found.custom_metadata_map[key] = value
        elif number == wire.Model.GRAPH:
            for inner, _, text_start, text_end in wire.fields(data, start, end):
                if inner in _GRAPH_TEXTS:
                    setattr(found, _GRAPH_TEXTS[inner], _text(data[text_start:text_end]))
    return found


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
