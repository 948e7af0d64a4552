"""Cases on an emulator. Many share a block, which is split only if that does not show whose fault a finding is."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import graphgear
from benchmarks.survey.cases import Case
from graphgear.base.wording import one_line
from graphgear.compiler.analysis.census import is_static_node
from graphgear.core.graph import Graph, Value
from graphgear.core.labels import Port
from graphgear.core.program import Program
from graphgear.engines.vendors.emulator import WHOLE_BLOCK, Emulator, ToolchainFailed
from graphgear.ir.clones import append_body
from graphgear.targets.target import Target
from graphgear.toolchains.plain_blocks import outline_of

Verdict = Literal["right", "folded", "on the host", "not compiled", "on the CPU", "refused", "hung", "wrong"]

_SHARE_OF_LARGEST = 0.02


class Finding(NamedTuple):
    case: Case
    verdict: Verdict
    detail: str = ""


class _Fitted(NamedTuple):
    """A case after the target's rewrites."""

    case: Case
    program: Program


class Survey:
    def __init__(self, target: Target, emulator: Emulator, scratch: Path) -> None:
        self.blocks = 0
        """How many the toolchain has been given."""
        self._target = target
        self._emulator = emulator
        self._file = scratch / "block.onnx"

    def findings(self, cases: Sequence[Case]) -> Iterator[Finding]:
        """One for each case."""
        by_opset: defaultdict[int, list[_Fitted]] = defaultdict(list)
        for case in cases:
            fitted = self._fit(case)
            if isinstance(fitted, Finding):
                yield fitted
            else:
                by_opset[fitted.program.opsets[""]].append(fitted)
        for batch in by_opset.values():
            yield from self._try(batch)

    def _fit(self, case: Case) -> _Fitted | Finding:
        try:
            with warnings.catch_warnings(action="ignore"):
                (program,) = graphgear.compile(case.model(), target=self._target).programs
        except graphgear.GraphgearError as error:
            return Finding(case, "not compiled", one_line(error))
        nodes = program.main.nodes
        if kinds := {node.kind for node in nodes if not is_static_node(node) or self._target.refuses(node)}:
            return Finding(case, "on the host", ", ".join(sorted(kinds)))
        return _Fitted(case, program) if _computed(program.main) else Finding(case, "folded")

    def _try(self, batch: list[_Fitted]) -> Iterator[Finding]:
        try:
            results, on_cpu = self._run(batch)
        except ToolchainFailed as failure:
            verdict: Verdict = "hung" if failure.kind == "timed out" else "refused"
            yield from self._split(batch) if batch[1:] else [Finding(batch[0].case, verdict, failure.message)]
            return
        if batch[1:] and on_cpu and sorted(on_cpu) != sorted(kind for each in batch for kind in _kinds(each)):
            yield from self._split(batch)
            return
        for each in batch:
            errors = [_error(each.case.wanted[slot], next(results)) for slot in _computed(each.program.main)]
            if error := next(filter(None, errors), ""):
                # Alone it may be right, if the toolchain has mixed it up with a neighbour.
                yield from self._try([each]) if batch[1:] else [Finding(each.case, "wrong", error)]
            elif on_cpu:
                yield Finding(each.case, "on the CPU", ", ".join(sorted(set(_kinds(each) if batch[1:] else on_cpu))))
            else:
                yield Finding(each.case, "right")

    def _split(self, batch: list[_Fitted]) -> Iterator[Finding]:
        yield from self._try(batch[: len(batch) // 2])
        yield from self._try(batch[len(batch) // 2 :])

    def _run(self, batch: list[_Fitted]) -> tuple[Iterator[Any], list[str]]:
        """The results in order, and the operators that were left on the CPU."""
        self.blocks += 1
        program, inputs = _side_by_side(batch)
        graphgear.save(program, self._file, check=False)  # ONNX's checker refuses some of ONNX's own cases.
        names = [parameter.name for parameter in program.main.parameters], [port.name for port in program.main.ports]
        block = self._emulator.compile(self._file, outline_of(program, *names))
        try:
            return iter(self._emulator.run(block, inputs)), [kind for kind in block.on_cpu if kind != WHOLE_BLOCK]
        finally:
            self._emulator.free(block)


def _side_by_side(batch: list[_Fitted]) -> tuple[Program, list[Any]]:
    """One program that does them all, and its inputs."""
    main, inputs = Graph("survey"), []
    outputs: list[Value] = []
    for case, program in batch:
        arguments = []
        for old in program.main.parameters:
            arguments.append(main.add_parameter(f"input_{len(inputs)}", old.type))
            inputs.append(case.feeds[old.name])
        results = append_body(program.main, main, arguments)
        outputs += [results[slot] for slot in _computed(program.main)]
    main.finish(outputs, [Port(f"output_{number}", value.type) for number, value in enumerate(outputs)])
    return dataclasses.replace(batch[0].program, main=main), inputs


def _computed(main: Graph) -> list[int]:
    """The positions of the outputs that are not just an input or a constant."""
    return [slot for slot, value in enumerate(main.outputs) if value.producer is not None]


def _kinds(fitted: _Fitted) -> list[str]:
    return [node.kind for node in fitted.program.main.nodes]


def _error(wanted: Any, got: Any) -> str:
    """Empty if float16 explains it."""
    allowed = _SHARE_OF_LARGEST * max(np.abs(wanted).max(), 0.01) if wanted.dtype.kind == "f" else 0
    errors = np.nan_to_num(np.abs(got.astype(float) - wanted.astype(float)), nan=np.inf)
    worst = errors.argmax()
    return "" if errors.max() <= allowed else f"{float(got.flat[worst]):g} for {float(wanted.flat[worst]):g}"
