"""Reading flags of the form NAME=VALUE."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from graphgear.cli.name_parser import Entry, Names
from graphgear.errors import UsageError


def parse_values(texts: Sequence[str], inputs: Names, flag: str, example: str) -> dict[str, Any]:
    entries = [inputs.entry(_unquoted(text), "=", value_may_hold_mark=True) for text in texts]
    return {name: _parse_value(text) for name, text in assignments(entries, flag, example).items()}


def assignments(entries: Iterable[Entry], flag: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries:
        value = (entry.value or "").strip()
        if not entry.name or not value:
            typed = entry.name if entry.value is None else f"{entry.name}={value}"
            raise UsageError(f'{flag} cannot be "{typed}"', fix=f"Write it as {flag} {example}.")
        if entry.name in found:
            raise UsageError(f'{flag} gives "{entry.name}" twice', fix=f"Give it once, as in {flag} {example}.")
        found[entry.name] = value
    return found


def _unquoted(text: str) -> str:
    """The Windows shell leaves single quotes on."""
    return re.sub(r"^\s*'(.*)'\s*$", r"\1", text)


def _parse_value(text: str) -> Any:
    """A number, true or false, a list of those with or without brackets, a .npy file, or else a string."""
    if text.lower().endswith(".npy"):
        from graphgear.files.array_files import read_array

        return read_array(Path(text))
    spelled = re.sub(r"(?i)\b(true|false)\b", lambda match: match[0].lower(), text)
    for convert in (int, float, json.loads, lambda items: json.loads(f"[{items}]")):
        try:
            return convert(spelled)
        except ValueError:
            continue
    return text
