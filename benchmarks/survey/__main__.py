"""`python dev.py survey TOOLCHAIN [OPERATOR...]`. It exits 1 if a case is refused, hung or wrong."""

import dataclasses
import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import click

from benchmarks.survey.cases import survey_cases
from benchmarks.survey.trials import Finding, Survey
from graphgear.engines.vendors.catalogue import TOOLCHAINS, find_chip
from graphgear.engines.vendors.emulator import Emulator
from graphgear.targets.built_in import find_target

_SECONDS_A_STEP = 30
_MAX_DETAIL = 120
_FAULTS = ("refused", "hung", "wrong")


@click.command()
@click.argument("name", metavar="TOOLCHAIN", type=click.Choice(list(TOOLCHAINS)))
@click.argument("operators", nargs=-1)
@click.option("--most", type=click.IntRange(1), help="Start from no more of ONNX's cases for each operator.")
@click.option("--chip", help="By default that of `build`.")
@click.option("--bare", is_flag=True, help="Leave out the target's rewrites and limits, to see which are needed.")
def main(name: str, operators: tuple[str, ...], most: int | None, chip: str | None, bare: bool) -> None:
    """Print which of ONNX's node cases a toolchain refuses, hangs on, gets wrong or leaves on the CPU.

    RKNN_PYTHON or NNCASE_PYTHON names the Python that has the toolchain.
    """
    toolchain, python = TOOLCHAINS[name], os.environ.get(f"{name.upper()}_PYTHON")
    target = dataclasses.replace(find_target(name), lacks=(), limits=(), rewrites=()) if bare else find_target(name)
    counts: Counter[str] = Counter()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Emulator(toolchain, find_chip(toolchain, chip), python, _SECONDS_A_STEP) as emulator,
    ):
        survey = Survey(target, emulator, Path(scratch))
        for cases in survey_cases(operators, most):
            findings = list(survey.findings(cases))
            counts.update(finding.verdict for finding in findings)
            _print_operator(findings)
    if not counts:
        raise click.UsageError(f"ONNX has no usable case of {', '.join(operators)}")
    totals = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())
    print(f"{toolchain.title} {emulator.version}, {counts.total():,} cases in {survey.blocks:,} blocks: {totals}")
    sys.exit(any(counts[verdict] for verdict in _FAULTS))


def _print_operator(findings: list[Finding]) -> None:
    operator = findings[0].case.node.op_type
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for case, verdict, detail in findings:
        if verdict in _FAULTS:
            operands = ", ".join(f"{array.dtype}{list(array.shape)}" for array in case.operands.values())
            print(f"{operator}: {verdict.upper()}: {case.name} ({operands}): {detail:.{_MAX_DETAIL}}", flush=True)
        elif verdict not in ("right", "folded"):
            alike[f"{verdict} ({detail:.{_MAX_DETAIL}})"].append(case.name)
    for what, names in alike.items():
        which = "all cases" if len(names) == len(findings) else "; ".join(names)
        print(f"{operator}: {what}: {which}", flush=True)


if __name__ == "__main__":
    main()
