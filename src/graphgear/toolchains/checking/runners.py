"""Running a block, or a part of one, on onnxruntime or on the emulator. Each program is written and compiled once."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from graphgear.core.graph import Node
from graphgear.core.program import Program
from graphgear.engines.isolated_session import IsolatedSession
from graphgear.engines.vendors.emulator import Emulator, Outline, ToolchainFailed, VendorBlock
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.operators.table import operator_of
from graphgear.probing.dither import is_quantised
from graphgear.toolchains.plain_blocks import outline_of, write_plain_block
from graphgear.toolchains.schemes.writing import write_with_scheme


@dataclass
class _Written:
    model: Path
    outline: Outline
    is_random: bool
    session: IsolatedSession | None = None
    compiled: VendorBlock | None = None
    failure: ToolchainFailed | None = None


class Runners:
    def __init__(self, emulator: Emulator, folder: Path) -> None:
        self.stand_ins: dict[Program, VendorBlock] = {}
        """Each takes the place of what was compiled from the program alone."""
        self._emulator = emulator
        self._folder = folder
        self._numbers = count()
        self._written: dict[Program, _Written] = {}
        self._variants: dict[tuple[Program, object], Program] = {}

    def run(self, program: Program, inputs: Sequence[Any], is_emulated: bool) -> list[Any]:
        return self.on_emulator(program, inputs) if is_emulated else self.on_cpu(program, inputs)

    def variant(self, program: Program, make: Callable[[Program], Program]) -> Program:
        """What `make` gives for the program, made once."""
        if (program, make) not in self._variants:
            self._variants[program, make] = make(program)
        return self._variants[program, make]

    def on_cpu(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        """Raise `EngineFailed`. Random numbers are the same after each `restart`."""
        written = self._write(program)
        if written.session is None:
            seeded = written.model.with_suffix(".seeded.onnx")
            if written.is_random and not seeded.exists():
                write_plain_block(_with_seeds(program), seeded)
            written.session = IsolatedSession(seeded if written.is_random else written.model)
        return written.session.run(None, _by_name(written.outline, inputs))

    def on_emulator(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        """Raise `ToolchainFailed`."""
        return self._emulator.run(self.compiled(program), inputs)

    def compiled(self, program: Program) -> VendorBlock:
        """Raise `ToolchainFailed`."""
        if program in self.stand_ins:
            return self.stand_ins[program]
        written = self._write(program)
        if written.failure is not None:
            raise written.failure
        if written.compiled is None:
            try:
                model, scheme = written.model, None
                if self._emulator.toolchain.takes_a_scheme and is_quantised(program):
                    scheme = write_with_scheme(program, model := model.with_suffix(".floats.onnx"))
                written.compiled = self._emulator.compile(model, written.outline, scheme)
            except ToolchainFailed as failure:
                written.failure = failure
                raise
        return written.compiled

    def restart(self) -> None:
        for written in self._written.values():
            if written.is_random:
                written.session = None

    def keep_only(self, programs: set[Program]) -> None:
        """Give back the memory and the files of all others."""
        self._variants = {key: variant for key, variant in self._variants.items() if key[0] in programs}
        for program in self._written.keys() - programs - set(self._variants.values()):
            written = self._written.pop(program)
            if written.compiled is not None:
                self._emulator.free(written.compiled)
            for file in self._folder.glob(f"{written.model.stem}.*"):
                file.unlink()

    def _write(self, program: Program) -> _Written:
        if program not in self._written:
            model = self._folder / f"part-{next(self._numbers)}.onnx"
            encoded = write_plain_block(program, model)
            outline = outline_of(program, encoded.inputs, encoded.outputs)
            self._written[program] = _Written(model, outline, any(map(_is_random, program.main.nodes)))
        return self._written[program]


def _by_name(outline: Outline, inputs: Sequence[Any]) -> dict[str, Any]:
    return {port.name: value for port, value in zip(outline.inputs, inputs)}


def _is_random(node: Node) -> bool:
    return operator_of(node.op).is_random([value.type for value in node.inputs])


def _with_seeds(program: Program) -> Program:
    """A seed follows from the name, so that a node draws the same numbers however its block is cut."""
    copy = clone(program)
    with Edit() as edit:
        for node in filter(_is_random, copy.main.nodes):
            if "seed" not in node.attrs:
                seed = zlib.crc32(node.describe().encode(errors="replace")) >> 12
                edit.set_attrs(node, seed=seed if node.op.name == "Dropout" else float(seed))
    return copy
