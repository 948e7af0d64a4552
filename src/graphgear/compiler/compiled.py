"""The result of a compile."""

import os
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from graphgear.compiler.emit.bundle import write_bundle
from graphgear.compiler.emit.one_file.root import write_one_file
from graphgear.compiler.partition.partition import partition_gears
from graphgear.compiler.partition.placement import Placer
from graphgear.core.program import Program
from graphgear.errors import OutputError, UsageError
from graphgear.passes.masking.sections import Section, in_one_section
from graphgear.plan.findings import InnerFinding, TileFinding
from graphgear.plan.schema import Plan, gear_shapes
from graphgear.targets.target import Target


class Compiled:
    """A model's gears, ready to be saved in either form. Large weights are still in the source's files."""

    def __init__(
        self,
        plan: Plan,
        programs: Sequence[Program],
        sections: Sequence[Sequence[Section]] = (),
        require_static: bool = False,
        target: Target | None = None,
        stages: Sequence[Program] = (),
    ) -> None:
        self._stages = stages
        self._target = target
        self._require_static = require_static
        self._plan = plan
        self._programs = programs
        self._sections = [*sections, *map(in_one_section, programs[len(sections) :])]

    @property
    def gears(self) -> list[dict[str, tuple[int, ...]]]:
        """The input shapes of each gear."""
        return [gear_shapes(gear) for gear in self._plan.gears]

    @property
    def programs(self) -> list[Program]:
        """The specialised program of each gear, for reading."""
        return list(self._programs[: len(self._plan.gears)])

    @property
    def dynamic(self) -> dict[str, str]:
        """Each node from which on a size is not static, with the cause."""
        return {entry.node: entry.cause for entry in self._plan.report.dynamic}

    @property
    def inner_sizes(self) -> list[InnerFinding]:
        """Under masks, each size that data decides, with its `name`, `node`, `gears` and `bound`."""
        return deepcopy(self._plan.report.inner)

    @property
    def tiles(self) -> list[TileFinding]:
        """Under `tile`, each axis with its `name`, and its `gear`, `overlaps` and `work` or else its `obstacle`."""
        return deepcopy(self._plan.report.tiles)

    def save(self, path: str | os.PathLike[str]) -> int:
        """Write one ONNX file if the path ends in .onnx, or else a bundle. Return the bytes written.

        `require_static` is judged here, since a loop that is dynamic in one file may be static blocks in a bundle.
        """
        output, plan, programs, sections = Path(path).expanduser(), self._plan, self._programs, self._sections
        if output.suffix.lower() != ".onnx":
            placer = Placer(self._target, with_host_blocks=bool(self._target or plan.masking))
            partition = partition_gears(plan, programs, sections, placer, self._stages)
            return write_bundle(output, partition, self._target, require_static=self._require_static)
        if plan.masking and plan.fallback:
            raise UsageError(
                "one file cannot hold both masks and --fallback", fix="Write a bundle, such as model.gears."
            )
        if plan.report.tiles:
            raise UsageError(
                "--tile needs a bundle, and one file cannot tile", fix="Write to one, such as model.gears."
            )
        if output.is_dir():
            raise OutputError(f"{output} is a folder, and will not be overwritten", fix="Choose another output path.")
        return write_one_file(output, plan, programs, sections, require_static=self._require_static)
