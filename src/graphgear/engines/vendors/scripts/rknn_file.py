"""Reading the ports of a .rknn file, which the toolkit has no call for."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .server import Port

# The compiled network has a table of JSON for its inputs and one for its outputs. The file ends in a graph of JSON.
# Stale memory may follow a table, so it ends at its first pair of braces.
_TABLE = re.compile(rb'\{"\w+": \{"dtype": "\w+", "layout": [^\0]*?\}\}')
_GRAPH = b'{"connection":'


def read_ports(file: Path) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs, in the order in which the board's runtime numbers them."""
    data = file.read_bytes()
    formats = {name: entry for table in _TABLE.findall(data) for name, entry in json.loads(table).items()}
    if _GRAPH not in data or not formats:
        raise RuntimeError(f"{file.name} does not list its ports in a form that graphgear knows")
    graph, _ = json.JSONDecoder().raw_decode(data[data.rindex(_GRAPH) :].decode(errors="replace"))
    tensors = {tensor["tensor_id"]: tensor for tensor in graph["norm_tensor"]}
    links = sorted(graph["graph"], key=lambda link: link["left_tensor_id"])
    inputs, outputs = (
        [_port(tensors[link["right_tensor_id"]], formats) for link in links if link["left"] == side]
        for side in ("input", "output")
    )
    return inputs, outputs


def _port(tensor: dict[str, Any], formats: dict[str, Any]) -> Port:
    name, shape = tensor["url"], tensor["size"]
    if formats[name]["layout"] == "NHWC" and len(shape) == 4:
        return Port(name, formats[name]["dtype"], [shape[axis] for axis in (0, 2, 3, 1)], "NHWC")
    return Port(name, formats[name]["dtype"], shape)
