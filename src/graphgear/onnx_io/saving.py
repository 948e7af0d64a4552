"""Writing a program as it is."""

import os
from pathlib import Path

from graphgear.core.program import Program
from graphgear.errors import UsageError
from graphgear.files.staging import write_text
from graphgear.ir.arguments import require_choice
from graphgear.ir.printer import Detail, to_text
from graphgear.onnx_io.dumps import require_within, write_dump
from graphgear.onnx_io.files import is_text


def dump(
    program: Program, path: str | os.PathLike[str], detail: Detail = "weights", *, max_bytes: int | None = None
) -> None:
    """Write any stage of a program: as readable text if the path ends in .txt, or else as ONNX.

    With the detail "weights", `load` reads the ONNX back whole. A file larger than `max_bytes` is refused.
    """
    require_choice(detail, Detail, "detail")
    target = Path(path).expanduser()
    if is_text(target):
        raise UsageError(
            "ONNX's text format cannot hold a dump",
            fix="Give the suffix .txt for text to read, or .onnx for a file that loads again. save writes .onnxtxt.",
        )
    if target.suffix.lower() != ".txt":
        write_dump(program, target, detail, max_bytes)
        return
    text = to_text(program, detail)
    require_within(len(text.encode()), max_bytes)
    write_text(target, text, keep=program.sources)
