"""`graphgear verify`."""

import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphgear
from graphgear.base.name_groups import group_labels
from graphgear.base.wording import counted
from graphgear.cli.common_flags import PATH, backend_option, json_option, python_option, tolerance_option
from graphgear.cli.request_flags import requests_option
from graphgear.cli.terminal import print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from graphgear.verification.verifier import OutputCheck


DIFFERENT = 1
"""The exit code when results differ, or could not be compared."""


@click.command("verify")
@click.argument("original", type=PATH)
@click.argument("compiled", type=PATH)
@click.option("--sample", type=PATH, help="A .npz file of real inputs, cut or repeated to fit each gear.")
@requests_option
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The seed of the made-up inputs.")
@backend_option
@python_option
@tolerance_option
@json_option
def verify_command(original: Path, compiled: Path, sample: Path | None, as_json: bool, **options: Any) -> None:
    """Compare every gear with the original model, and masked gears at sizes in between too.

    Exit 1 if a gear differs or could not be compared, or if a file is damaged.

    \b
    Example:
      graphgear verify model.onnx model.gears --sample inputs.npz
    """
    from graphgear.files.array_files import read_arrays

    arrays = read_arrays(sample) if sample else None
    with progress_bar() as progress:
        result = graphgear.verify(original, compiled, sample=arrays, progress=progress, **options)
    if as_json:
        print_json(result)
    else:
        print_verification(result)
    if not result.passed:
        sys.exit(DIFFERENT)


def print_verification(result: "graphgear.Verification") -> None:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.2g}"

    def gear_name(gear: int) -> str:
        return "fallback" if gear == result.fallback else str(gear + 1)

    rows = [
        (gear_name(check.gear), label, number(check.largest_error), number(check.tolerance), check.verdict, check.note)
        for label, check in _worst_of_each_group(result.outputs)
    ]
    print_table("Against the original", ["gear", "output", "largest error", "tolerance", "verdict", ""], rows)
    print_table("Never reached by these inputs, so not verified", ["branch"], [[name] for name in result.unreached])
    if result.changed_files:
        say(f"DAMAGED: {', '.join(result.changed_files)} changed after the compile. Copy or compile the bundle again.")
    if failed := {check.gear for check in result.outputs if check.verdict == "differs"}:
        say(f"MISMATCH in {_some_gears(result, failed)}")
    if result.untried:
        say(f"NOT VERIFIED: an output was not compared in {_some_gears(result, set(result.untried))}")
    if result.passed:
        say(_what_was_verified(result))


def _gear_count(result: "graphgear.Verification") -> int:
    return len({check.gear for check in result.outputs} - {result.fallback})


def _some_gears(result: "graphgear.Verification", gears: set[int]) -> str:
    count = len(gears - {result.fallback})
    parts = [f"{count} of {counted(_gear_count(result), 'gear')}"] if count else []
    return " and ".join([*parts, "the fallback"] if result.fallback in gears else parts)


def _what_was_verified(result: "graphgear.Verification") -> str:
    total, verdicts = _gear_count(result), [check.verdict for check in result.shapes if check.verdict != "skipped"]
    fallback = "" if result.fallback is None else " and the fallback"
    sizes = f" at {counted(len(verdicts), 'size')}" if len(verdicts) > total else ""
    refusals = f", of which both models refuse {verdicts.count('refused'):,}" if "refused" in verdicts else ""
    but = ", except for the branches above" if result.unreached else ""
    if any(check.verdict == "unmeasured" for check in result.outputs):
        but += ", but not the error of the unmeasured outputs"
    return f"Verified {counted(total, 'gear')}{fallback}{sizes}{refusals}{but}"


def _worst_of_each_group(checks: "list[OutputCheck]") -> "Iterator[tuple[str, OutputCheck]]":
    """Outputs that are numbered alike share a row of their gear, if they have one verdict."""
    for _, of_gear in groupby(checks, key=lambda check: check.gear):
        by_name = {check.output: check for check in of_gear}
        groups: dict[tuple[str, str], list[OutputCheck]] = {}
        for name, label in group_labels({name: check.verdict for name, check in by_name.items()}).items():
            groups.setdefault((label, by_name[name].verdict), []).append(by_name[name])
        for (label, _), group in groups.items():
            yield label, max(group, key=lambda check: check.largest_error or 0)
