"""Writing a program as standard ONNX. That needs its calls inlined, and so is more than `onnx_io` can do alone."""

import os
from pathlib import Path

from graphgear.core.program import Program
from graphgear.ir.clones import clone
from graphgear.ir.typed import refresh_types
from graphgear.onnx_io.writer import encode_program, model_fields, write_model
from graphgear.passes.inlining import inline_calls


def save(program: Program, path: str | os.PathLike[str]) -> int:
    """Write a program as an ordinary .onnx file, with its functions inlined. Return the bytes written.

    One that holds what ONNX lacks, such as tuples or closures, is refused: `passes.simplify` removes those.
    """
    copy = clone(program)
    inline_calls(copy)
    refresh_types(copy)
    encoded = encode_program(copy)
    return write_model(Path(path).expanduser(), model_fields(copy, encoded.domains), encoded, copy.sources)
