"""Reading shapes, sizes and values from flags, in ATC's spellings and in our own."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphgear.errors import GearError, UsageError

Template = dict[str, list[int]]
"""Input shapes in which -1 marks a size that moves."""

# A Chinese or Japanese keyboard gives the wide forms.
_PLAIN_PUNCTUATION = str.maketrans("\uff0c\uff1b\uff1a\uff5e", ",;:~")
_QUOTES = "'\"\u2018\u2019\u201c\u201d"
_IMAGE_AXES = {"NCHW": (2, 3), "NHWC": (1, 2)}


def entries(text: str, separators: str = ";") -> list[str]:
    """The parts of a list, without the quotes that some shells leave on it."""
    parts = re.split(f"[{separators}]", text.translate(_PLAIN_PUNCTUATION).strip().strip(_QUOTES))
    return [part.strip() for part in parts if part.strip()]


def parse_sizes(text: str, flag: str, *, least: int = 0) -> list[int]:
    plain = text.translate(_PLAIN_PUNCTUATION).strip().strip(_QUOTES + "[]() ").removesuffix(";").removesuffix(",")
    words = [word.strip() for word in plain.split(",")] if plain.strip() else []
    for word in words:
        if re.fullmatch(r"\d+\s*(~|-|\.\.)\s*\d+", word):
            raise GearError(
                f'{flag} holds the range "{word}", but a gear has one size',
                fix="List the sizes that you need, and serve those between with --on-miss pad.",
            )
        if not re.fullmatch(r"[+-]?\d{1,18}", word) or int(word) < least:
            raise GearError(
                f'{flag} holds "{word}", which is not a size', fix="Give whole numbers, with commas between."
            )
    return [int(word) for word in words]


def parse_input_shape(texts: Sequence[str]) -> Template:
    template: Template = {}
    for entry in (entry for text in texts for entry in entries(text)):
        name, colon, sizes = entry.rpartition(":")  # Names may hold colons.
        name = name.strip()
        if not colon or not name:
            raise GearError(
                f'--input-shape holds "{entry}", which names no input', fix='Write it as "x:1,3,-1,-1;y:1".'
            )
        if name in template:
            raise GearError(
                f'--input-shape gives "{name}" twice', fix="Give it once, with -1 for each size that moves."
            )
        template[name] = parse_sizes(sizes, f'--input-shape for "{name}"', least=-1)
    return template


def dynamic_dims_gears(template: Template, text: str) -> list[Template]:
    places = _moving(template, "--dynamic-dims")
    return [_filled(template, dict(zip(places, row))) for row in _rows(text, "--dynamic-dims", len(places))]


def batch_gears(template: Template, text: str) -> list[Template]:
    places = _moving(template, "--dynamic-batch-size")
    if not any(axis == 0 for _, axis in places):
        raise GearError("--dynamic-batch-size needs a -1 on axis 0", fix="For other axes use --dynamic-dims or --dim.")
    sizes = [size for entry in entries(text) for size in parse_sizes(entry, "--dynamic-batch-size")]
    return [_filled(template, {place: size for place in places if place[1] == 0}) for size in sizes]


def image_gears(template: Template, text: str, layout: str | None) -> list[Template]:
    places = _moving(template, "--dynamic-image-size")
    if layout not in _IMAGE_AXES:
        is_channels_last = any(
            len(shape) == 4 and shape[1:3] == [-1, -1] and shape[3] > 0 for shape in template.values()
        )
        layout = "NHWC" if is_channels_last else "NCHW"
    axes = _IMAGE_AXES[layout]
    images = [name for name, shape in template.items() if len(shape) == 4 and all((name, a) in places for a in axes)]
    if not images:
        raise GearError(
            f"--dynamic-image-size needs an input of rank 4 with -1 for the height and the width of {layout}",
            fix='Write it as --input-shape "x:1,3,-1,-1", or as "x:1,-1,-1,3" with --input-format NHWC.',
        )
    return [
        _filled(template, {(name, axis): size for name in images for axis, size in zip(axes, row)})
        for row in _rows(text, "--dynamic-image-size", len(axes))
    ]


def parse_assignments(texts: Sequence[str], flag: str, example: str, *, of_sizes: bool = False) -> dict[str, str]:
    """A size never holds an equals sign, so there a name may."""
    found: dict[str, str] = {}
    for text in texts:
        plain = re.sub(r"^'(.*)'$", r"\1", text.strip())
        name, equals, value = (part.strip() for part in (plain.rpartition if of_sizes else plain.partition)("="))
        if not (name and equals and value):
            raise UsageError(f'{flag} cannot be "{text}"', fix=f"Write it as {flag} {example}.")
        if name in found:
            raise UsageError(f'{flag} gives "{name}" twice', fix=f"Give it once, as in {flag} {example}.")
        found[name] = value
    return found


def parse_dims(texts: Sequence[str]) -> dict[str, list[int]]:
    given = parse_assignments(texts, "--dim", "length=16,32", of_sizes=True)
    return {name: parse_sizes(sizes, f"--dim {name}") for name, sizes in given.items()}


def parse_gear(text: str) -> dict[str, int]:
    given = parse_assignments(entries(text, ",;"), "--gear", "height=320,width=640", of_sizes=True)
    return {name: _rows(size, f"--gear {name}", 1)[0][0] for name, size in given.items()}


def parse_value(text: str) -> Any:
    """A number, true or false, a list of those with or without brackets, a .npy file, or else a string."""
    if text.lower().endswith(".npy"):
        from graphgear.cli.array_files import read_array

        return read_array(Path(text))
    spelled = re.sub(r"(?i)\b(true|false)\b", lambda match: match[0].lower(), text)
    for convert in (int, float, json.loads, lambda items: json.loads(f"[{items}]")):
        try:
            return convert(spelled)
        except ValueError:
            continue
    return text


def _moving(template: Template, flag: str) -> list[tuple[str, int]]:
    places = [(name, axis) for name, shape in template.items() for axis, size in enumerate(shape) if size == -1]
    if not places:
        raise GearError(f"{flag} is given, but no size moves", fix="Write -1 in --input-shape for each size that does.")
    return places


def _rows(text: str, flag: str, width: int) -> list[list[int]]:
    rows = [parse_sizes(entry, flag) for entry in entries(text)] or [[]]
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise GearError(
                f"row {number} of {flag} is too {'short' if len(row) < width else 'long'}: "
                f"it has {len(row)} sizes, and {width} are needed",
                fix="Give one size for each -1, with commas between the sizes and semicolons between the gears.",
            )
    return rows


def _filled(template: Template, sizes: dict[tuple[str, int], int]) -> Template:
    return {
        name: [sizes.get((name, axis), size) for axis, size in enumerate(shape)] for name, shape in template.items()
    }
