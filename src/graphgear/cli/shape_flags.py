"""Reading shapes and sizes from flags, in ATC's spellings and in our own."""

import re
from collections.abc import Sequence, Set

from graphgear.cli.name_parser import QUOTES, Names, bare, plain_punctuation
from graphgear.cli.value_flags import assignments
from graphgear.errors import GearError

Template = dict[str, list[int]]
"""Input shapes in which -1 marks a size that moves."""
_Place = tuple[str, int]

INPUT_FORMATS = ("NCHW", "NHWC", "NCDHW", "NDHWC", "ND")


def split_list(text: str, separators: str = ";") -> list[str]:
    """The parts of a list that holds none of the model's names."""
    parts = re.split(f"[{separators}]", bare(plain_punctuation(text)))
    return [part.strip() for part in parts if part.strip()]


def parse_sizes(text: str, flag: str, *, least: int = 0) -> list[int]:
    plain = plain_punctuation(text).strip().strip(QUOTES + "[]() ").removesuffix(";").removesuffix(",")
    words = [word.strip() for word in plain.split(",")] if plain.strip() else []
    for word in words:
        if re.fullmatch(r"\d+\s*(~|-|\.\.)\s*\d+", word):
            raise GearError(
                f'{flag} holds the range "{word}", but a gear has one size',
                fix="List the sizes that you need, and serve those between with --on-miss mask.",
            )
        if not re.fullmatch(r"[+-]?\d{1,18}", word) or int(word) < least:
            raise GearError(
                f'{flag} holds "{word}", which is not a size', fix="Give whole numbers, with commas between."
            )
    return [int(word) for word in words]


def parse_input_shape(texts: Sequence[str], inputs: Names) -> Template:
    template: Template = {}
    for name, sizes, _ in (entry for text in texts for entry in inputs.entries(text, ";", ":")):
        if sizes is None or not name:
            typed = name if sizes is None else f":{sizes}"
            raise GearError(
                f'--input-shape holds "{typed}", which is no input with its shape', fix='Write it as "x:1,3,-1,-1;y:1".'
            )
        if name in template:
            raise GearError(
                f'--input-shape gives "{name}" twice', fix="Give it once, with -1 for each size that moves."
            )
        template[name] = parse_sizes(sizes, f'--input-shape for "{name}"', least=-1)
    return template


def parse_dims(texts: Sequence[str], dimensions: Names) -> dict[str, list[int]]:
    given = assignments([dimensions.entry(text, "=") for text in texts], "--dim", "length=16,32")
    return {name: parse_sizes(_as_numbers(sizes), f"--dim {name}") for name, sizes in given.items()}


def parse_gear(text: str, dimensions: Names) -> dict[str, int]:
    given = assignments(dimensions.entries(text, ",;", "="), "--gear", "height=320,width=640")
    return {name: _rows(_as_numbers(size), f"--gear {name}", 1)[0][0] for name, size in given.items()}


def dynamic_dims_gears(template: Template, derived: Set[_Place], text: str) -> list[Template]:
    """The rows give a size for every -1, or for every -1 that follows from no formula."""
    places = _moving_places(template, "--dynamic-dims")
    independent = _without_derived(places, derived)
    if all(len(parse_sizes(row, "--dynamic-dims")) == len(independent) for row in split_list(text)):
        places = independent
    return [_filled(template, dict(zip(places, row))) for row in _rows(text, "--dynamic-dims", len(places))]


def batch_gears(template: Template, derived: Set[_Place], text: str) -> list[Template]:
    places = [(name, axis) for name, axis in _moving_places(template, "--dynamic-batch-size") if axis == 0]
    if not places:
        raise GearError("--dynamic-batch-size needs a -1 on axis 0", fix="For other axes use --dynamic-dims or --dim.")
    sizes = [size for part in split_list(text) for size in parse_sizes(part, "--dynamic-batch-size")]
    return [_filled(template, dict.fromkeys(_without_derived(places, derived), size)) for size in sizes]


def image_gears(template: Template, derived: Set[_Place], text: str, input_format: str | None) -> list[Template]:
    moving = _moving_places(template, "--dynamic-image-size")
    layout = _likely_layout(template) if input_format is None or input_format == "ND" else input_format
    axes = (layout.index("H"), layout.index("W"))
    places = [
        (name, axis)
        for name, shape in template.items()
        if len(shape) == len(layout) and all((name, axis) in moving for axis in axes)
        for axis in axes
    ]
    if not places:
        raise GearError(
            f"--dynamic-image-size needs an input of rank {len(layout)} "
            f"with -1 for the height and the width of {layout}",
            fix='Write it as --input-shape "x:1,3,-1,-1". For another layout, such as NHWC, add --input-format.',
        )
    places = _without_derived(places, derived)
    images = [dict(zip(axes, row)) for row in _rows(text, "--dynamic-image-size", len(axes))]
    return [_filled(template, {(name, axis): image[axis] for name, axis in places}) for image in images]


def _as_numbers(text: str) -> str:
    """A switch is given beside the sizes, and may be a boolean."""
    return re.sub(r"(?i)\b(true|false)\b", lambda word: "1" if word[0].lower() == "true" else "0", text)


def _likely_layout(template: Template) -> str:
    is_channels_last = any(len(shape) == 4 and shape[1:3] == [-1, -1] and shape[3] > 0 for shape in template.values())
    return "NHWC" if is_channels_last else "NCHW"


def _moving_places(template: Template, flag: str) -> list[_Place]:
    places = [(name, axis) for name, shape in template.items() for axis, size in enumerate(shape) if size == -1]
    if not places:
        raise GearError(f"{flag} is given, but no size moves", fix="Write -1 in --input-shape for each size that does.")
    return places


def _without_derived(places: list[_Place], derived: Set[_Place]) -> list[_Place]:
    """If all are derived, the flag can only mean those."""
    return [place for place in places if place not in derived] or places


def _rows(text: str, flag: str, width: int) -> list[list[int]]:
    rows = [parse_sizes(row, flag) for row in split_list(text)] or [[]]
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise GearError(
                f"row {number} of {flag} is too {'short' if len(row) < width else 'long'}: "
                f"it has {len(row)} sizes, and {width} are needed",
                fix="Give one size for each -1, with commas between the sizes and semicolons between the gears.",
            )
    return rows


def _filled(template: Template, sizes: dict[_Place, int]) -> Template:
    return {
        name: [sizes.get((name, axis), size) for axis, size in enumerate(shape)] for name, shape in template.items()
    }
