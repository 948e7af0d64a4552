"""Loading a program from any form that holds one."""

import os
from pathlib import Path

import onnx

from graphgear.core.program import Program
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
    if not model.graph.output and not is_dump(model):
        raise ModelError("the model has no outputs", fix="Export it again.")
    try:
        with unrecorded():
            return read_dump(model, files) if is_dump(model) else import_model(model, files)
    except (TypeError, ValueError) as error:  # Protobuf hands over a name that is not UTF-8 as bytes.
        raise ModelError(f"the model is damaged: {error}", fix="Download or export it again.") from error
