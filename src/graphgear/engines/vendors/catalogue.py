"""The toolchains that `build` can drive."""

from typing import NamedTuple

from graphgear.errors import UsageError


class Toolchain(NamedTuple):
    title: str
    script: str
    """A module in `scripts`."""
    suffix: str
    """Of the file that it makes of a block."""
    chips: tuple[str, ...]
    """The first is the default."""
    install: str
    """A command that installs it, and what to do then."""
    quantises: bool = False
    shares_a_binary: bool = False
    simulates_from_onnx: bool = False
    """Whether its simulator cannot load its own file, so that a build keeps the model too."""


TOOLCHAINS = {
    "qnn": Toolchain(
        "QNN",
        "qualcomm",
        ".onnx",
        ("sm8650", "sm8750", "sm8550", "sm8450", "sc8380xp"),
        "Run `pip install 'onnxruntime-qnn>=2.7'`.",
        shares_a_binary=True,
    ),
    "rknn": Toolchain(
        "RKNN",
        "rockchip",
        ".rknn",
        ("rk3588", "rk3576", "rk3568", "rk3566", "rk3562", "rv1126b", "rv1106", "rv1103"),
        "Run `python -m venv rknn && rknn/bin/pip install rknn-toolkit2 'setuptools<80'`, "
        "and pass --python rknn/bin/python.",
        quantises=True,
        simulates_from_onnx=True,
    ),
    "nncase": Toolchain(
        "nncase",
        "canaan",
        ".kmodel",
        ("k230",),
        "Run `pip install nncase nncase-kpu`. It also needs the runtime of .NET 7, with DOTNET_ROOT set to its folder.",
        quantises=True,
    ),
}


def find_toolchain(name: str | None) -> Toolchain:
    choices = "|".join(TOOLCHAINS)
    if name is None:
        raise UsageError("the bundle was compiled for no target", fix=f"Compile it with --target {choices}.")
    if name not in TOOLCHAINS:
        raise UsageError(
            f'there is no toolchain "{name}"', fix=f"Pass --toolchain {choices}. For another, use `graphgear export`."
        )
    return TOOLCHAINS[name]


def find_chip(toolchain: Toolchain, name: str | None) -> str:
    chip = (name or toolchain.chips[0]).lower()
    if chip not in toolchain.chips:
        raise UsageError(f'{toolchain.title} has no chip "{name}"', fix=f"Choose from {', '.join(toolchain.chips)}.")
    return chip
