"""Loading a program from any form that holds one."""

import os
from pathlib import Path

import onnx

from graphgear.core.program import Program
from graphgear.core.protos import read_type
from graphgear.errors import ModelError, UsageError
from graphgear.ir.history import unrecorded
from graphgear.onnx_io.dumps import is_dump, read_dump
from graphgear.onnx_io.files import WeightFiles, read_model
from graphgear.onnx_io.importer import import_model


def load(source: str | os.PathLike[str] | onnx.ModelProto) -> Program:
    """Read a .onnx or .onnxtxt file, a dump or a `ModelProto`. A file's large weights stay there until needed."""
    if isinstance(source, onnx.ModelProto):
        model, files = source, WeightFiles(None)
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        model, files = read_model(path), WeightFiles(path)
    else:
        raise UsageError(f"a model cannot be a {type(source).__name__}", fix="Pass a path or an onnx.ModelProto.")
    return _imported(model, files)


def load_with_recorded_types(path: Path) -> Program:
    """For a file that graphgear wrote. What others record goes stale, but ours tells more than inference may find."""
    model = read_model(path)
    program = _imported(model, WeightFiles(path))
    types = {info.name: read_type(info.type) for info in (*model.graph.value_info, *model.graph.output)}
    for node in program.main.nodes:
        for value in node.outputs:
            value.type = types.get(value.name)
    return program


def _imported(model: onnx.ModelProto, files: WeightFiles) -> Program:
    if not model.graph.output and not is_dump(model):
        raise ModelError("the model has no outputs", fix="Export it again.")
    try:
        with unrecorded():
            return read_dump(model, files) if is_dump(model) else import_model(model, files)
    except (TypeError, ValueError) as error:  # Protobuf hands over a name that is not UTF-8 as bytes.
        raise ModelError(f"the model is damaged: {error}", fix="Download or export it again.") from error
