"""File names that come from inside a file, and so cannot be trusted."""

from pathlib import Path, PureWindowsPath


def file_beside(owner: Path, name: str) -> Path | None:
    """The path that `owner` means by `name`, or None if that leaves the folder of `owner`.

    Where `owner` is a symlink, the folder that it leads to counts too: the Hugging Face cache links every file of a
    model into one folder of blobs.
    """
    spelled = PureWindowsPath(name)  # Which knows both kinds of slash, and drives.
    if not name or "\0" in name or spelled.anchor or ".." in spelled.parts:
        return None
    path = owner.parent / name
    real = path.resolve()
    return path if real.is_relative_to(owner.parent.resolve()) or real.is_relative_to(owner.resolve().parent) else None
