"""`--quantise`: the shared program goes into integers, so that all gears get the same weights and scales."""

from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.frontend.stage_dumps import StageDumper
from graphgear.core.program import DEFAULT_OPSET
from graphgear.errors import UsageError
from graphgear.passes.opsets import convert_opset
from graphgear.passes.specialiser import Specialiser
from graphgear.quantisation.grids import NARROW, WIDE
from graphgear.quantisation.quantiser import quantise
from graphgear.quantisation.requests import split_requests

_FIRST_OPSET_WITH_CHANNEL_SCALES = 13
_FIRST_OPSET_WITH_16_BITS = 21


def quantise_shared(source: Source, shared: SharedProgram, options: Options, dump: StageDumper) -> SharedProgram:
    if options.quantise is None:
        return shared
    program = shared.program
    opset = _opset(program.opsets.get("", DEFAULT_OPSET), options)
    allowed = options.target.activation_bits if options.target else (NARROW, WIDE)
    allowed = [width for width in allowed if width == NARROW or opset >= _FIRST_OPSET_WITH_16_BITS]
    convert_opset(program, opset)
    specialiser = Specialiser(program.opsets, options.folding)
    program = specialiser.run(program, {})  # A conversion or a user's pass may have left values untyped.

    requests = split_requests(options.quantise.requests, program.main, source.gears.pins)
    outcome = quantise(
        program, options.quantise, requests, carry=source.carry, allowed=allowed, progress=options.progress
    )
    source.report.quantised = outcome.findings
    source.report.warnings += outcome.warnings
    dump("quantised", outcome.program)
    return SharedProgram(outcome.program, Specialiser(program.opsets, options.folding), None, keeps_opset=True)


def _opset(own: int, options: Options) -> int:
    """One that has 16-bit integers, unless the user or the target has set a lower."""
    assert options.quantise is not None
    newest = options.opset or (options.target and options.target.opset)
    if not newest:
        return max(own, _FIRST_OPSET_WITH_16_BITS)
    is_16_by_request = options.opset and options.quantise.bits == WIDE
    needed = _FIRST_OPSET_WITH_16_BITS if is_16_by_request else _FIRST_OPSET_WITH_CHANNEL_SCALES
    if newest < needed:
        raise UsageError(
            f"--quantise {options.quantise.bits} needs opset {needed}, but {newest} is asked for",
            fix="Raise the opset, or leave it open.",
        )
    return options.opset or min(newest, max(own, _FIRST_OPSET_WITH_16_BITS))
