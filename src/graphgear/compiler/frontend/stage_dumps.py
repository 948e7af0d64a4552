"""Numbered dumps of a compile's stages."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphgear.core.program import Program
from graphgear.errors import GraphgearError, GraphgearWarning, UsageError
from graphgear.ir.arguments import require_choice
from graphgear.ir.printer import Detail
from graphgear.onnx_io.saving import dump

STAGES = ("imported", "prepared", "simplified", "shared", "quantised", "gear", "lowered")
_GROUPS = {
    "all": STAGES,
    "main": ("imported", "shared", "quantised", "gear"),
    "first": ("imported",),
    "final": ("gear",),
}


@dataclass(frozen=True)
class DumpOptions:
    """`stages` holds stage names, or "all", "main", "first" or "final". `max_bytes` caps each file."""

    folder: str | os.PathLike[str]
    stages: Sequence[str] = ("main",)
    detail: Detail = "weights"
    max_files: int = 100
    max_bytes: int = 256 << 20


def _from_environment() -> DumpOptions | None:
    """For compiles that a program makes out of the user's reach. Each gets the first numbered folder that is free."""
    root = os.environ.get("GRAPHGEAR_DUMP")
    if not root:
        return None
    stages = (os.environ.get("GRAPHGEAR_DUMP_STAGES") or "main").lower().replace(",", " ").split()
    detail: Any = (os.environ.get("GRAPHGEAR_DUMP_DETAIL") or "weights").lower()
    try:
        return DumpOptions(_new_folder(Path(root).expanduser()), stages, detail)
    except OSError as error:
        warnings.warn(f"nothing is dumped to GRAPHGEAR_DUMP={root}: {error.strerror}", GraphgearWarning, 2)
        return None


def _new_folder(root: Path) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        try:
            (root / str(number)).mkdir()  # Making it claims it, against other processes too.
            return root / str(number)
        except FileExistsError:
            number += 1


class StageDumper:
    def __init__(self, options: DumpOptions | str | os.PathLike[str] | None) -> None:
        given = _from_environment() if options is None else options
        self._options = given if given is None or isinstance(given, DumpOptions) else DumpOptions(given)
        self._chosen: set[str] = set()
        self._stages_written = self._files_written = 0
        if self._options is None:
            return
        names = [self._options.stages] if isinstance(self._options.stages, str) else self._options.stages
        self._chosen = {stage for name in names for stage in _GROUPS.get(name, (name,))}
        if unknown := self._chosen - set(STAGES):
            raise UsageError(
                f'there is no stage "{min(unknown)}"', fix=f"Choose from: {', '.join((*_GROUPS, *STAGES))}."
            )
        require_choice(self._options.detail, Detail, "detail")

    def __call__(self, stage: str, program: Program | Callable[[], Program], suffix: str = "") -> None:
        """Write a stage if it is chosen. A dump that cannot be written warns, and the compile goes on."""
        options = self._options
        if options is None or stage not in self._chosen:
            return
        stem = Path(options.folder) / f"{self._stages_written:02}-{stage}{suffix}"
        self._stages_written += 1
        made = program if isinstance(program, Program) else program()
        for path in (stem.with_suffix(".txt"), stem.with_suffix(".onnx")):
            if self._files_written >= options.max_files:
                self._options = None
                warnings.warn(f"no more stages are dumped: the cap is {options.max_files} files", GraphgearWarning, 2)
                return
            try:
                dump(made, path, options.detail, max_bytes=options.max_bytes)
                self._files_written += 1
            except GraphgearError as error:
                warnings.warn(f"the dump {path.name} was not written: {error.cause}", GraphgearWarning, 2)
