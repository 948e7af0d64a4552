"""A compile command for a model with a cache: gears for a prompt and for one token, each with two sizes of cache."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from graphgear.base.wording import compile_command_line, gear_flags
from graphgear.compiler.frontend.dimensions import declared_dimensions
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.inspection.caches import Cache
from graphgear.inspection.real_requests import looks_like_batch
from graphgear.inspection.suggestion import Suggestion, sample_sizes, try_compile

# A prompt's length and the sizes of the cache. The later ones are for models whose tables of positions are short.
_USUAL_SIZES = ((64, (256, 1024)), (64, (128, 512)), (16, (64, 256)), (4, (8, 32)))
_EXAMPLE_LENGTH = 64
_DUMMY_PAST = 2
"""The first step of a merged decoder is fed a past of no rows or of one, and a size of 1 would be exact."""


class _Limits(msgspec.Struct):
    """What the config.json of a Hugging Face export tells, and the model itself does not."""

    max_source_positions: int = _EXAMPLE_LENGTH
    max_target_positions: int | None = None
    max_position_embeddings: int | None = None


def suggest_for_decoder(
    path: Path, program: Program, cache: Cache, sample: Mapping[str, Any] | None
) -> Suggestion | None:
    """None if no such command compiles."""
    dimensions, limits = declared_dimensions(program.main).independent, _limits_beside(path)
    past = next((each.name for each in dimensions if cache.old_rows in each.places), None)
    total = _name_of_all_rows(program.main, cache)
    lengths = [each.name for each in dimensions if not looks_like_batch(each) and each.name not in (past, total)]
    if past is None or not lengths:
        return None
    fixed = {each.name: 1 if looks_like_batch(each) else limits.max_source_positions for each in dimensions}
    fixed |= sample_sizes(sample, dimensions) if sample else {}
    longest = limits.max_target_positions or limits.max_position_embeddings
    for prompt, caches in _USUAL_SIZES:
        sizes = sorted({min(size, longest or size) for size in caches})
        rows = [fixed | row for row in _rows(lengths[0], prompt, past, sizes, cache.switches)]
        if total in fixed and total != past:
            rows = [row | {total: row[past] + row[lengths[0]]} for row in rows]
        for causal in (lengths[0], None):
            compiled = try_compile(program, dims=rows, on_miss="mask", carry=cache.patterns, causal=causal)
            if not isinstance(compiled, str):
                flags = [("--carry", f"{output}={name}") for output, name in cache.patterns.items()]
                flags += [("--causal", causal)] if causal else []
                command = compile_command_line(path, [*gear_flags(rows), ("--on-miss", "mask"), *flags])
                return Suggestion(command, compiled.dynamic, guess="the model looks like a decoder")
    return None


def _rows(new: str, prompt: int, past: str, sizes: list[int], switches: Mapping[str, bool]) -> list[dict[str, int]]:
    if not switches:
        return [{new: length, past: size} for length in (1, prompt) for size in sizes]
    first = {new: prompt, past: _DUMMY_PAST} | {name: int(not value) for name, value in switches.items()}
    later = {name: int(value) for name, value in switches.items()}
    return [first, *({new: 1, past: size} | later for size in sizes)]


def _name_of_all_rows(main: Graph, cache: Cache) -> str:
    """What the model calls the length of the extended cache. An input that has it too must be given the sum."""
    dims = next(getattr(port.type, "dims", None) for port in main.ports if port.name == cache.output)
    return str(dims[cache.old_rows[1]]) if dims else ""


def _limits_beside(model: Path) -> _Limits:
    try:
        return msgspec.json.decode(model.with_name("config.json").read_bytes(), type=_Limits)
    except (OSError, msgspec.MsgspecError):
        return _Limits()
