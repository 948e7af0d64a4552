"""File names that come from inside a file, and so cannot be trusted."""

from pathlib import Path, PureWindowsPath

_BLOBS = "blobs"


def file_beside(owner: Path, name: str) -> Path | None:
    """The path that `owner` means by `name`, or None if that leaves the folder of `owner`.

    Where `owner` is a symlink, the folders that the Hugging Face cache links a model's files into count too.
    """
    spelled = PureWindowsPath(name)  # Which knows both kinds of slash, and drives.
    if not name or "\0" in name or spelled.anchor or ".." in spelled.parts:
        return None
    path, folders = owner.parent / name, [owner.parent.resolve(), owner.resolve().parent, *_blob_stores(owner)]
    return path if any(map(path.resolve().is_relative_to, folders)) else None


def _blob_stores(file: Path) -> list[Path]:
    """A snapshot's file links into HUB/REPOSITORY/blobs. What lies there may link on into HUB/blobs."""
    linked = (file.parent / file.readlink()).parent.resolve() if file.is_symlink() else None
    return [linked, linked.parent.parent / _BLOBS] if linked is not None and linked.name == _BLOBS else []
