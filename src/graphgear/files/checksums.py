"""Checksums of a bundle's files. They find damage, and are no defence against someone who means harm."""

import hashlib
from pathlib import Path

from xxhash import xxh3_64 as new_checksum

__all__ = ["checksum_of", "new_checksum"]


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, new_checksum).hexdigest()
