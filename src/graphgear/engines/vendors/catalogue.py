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
    computes_in_float16: bool = False
    """Where a block is not quantised."""
    needs_quantising: bool = False
    """Whether it leaves all of a block to the chip's CPU unless that is quantised."""
    takes_a_scheme: bool = False
    """Whether it wants a quantised block as floats, with the ranges in a file beside it."""
    shares_a_binary: bool = False
    chips_with_several_shapes: tuple[str, ...] = ()
    """Those whose runtime takes one file that was compiled for several input shapes."""
    simulates_from_onnx: bool = False
    """Whether its simulator cannot load its own file, so that a build keeps the model too."""


# A binary for v73 of the HTP, as in the first of these, loads on each later version too. One for v69 does not.
_QUALCOMM_PHONES = ("sm8550", "sm8450", "sm8475", "sm8650", "sm8750", "sm8845", "sm8850")
_QUALCOMM_BOARDS = ("qcs8275", "qcs8300", "qcs8550", "qcs9075", "qcs9100", "sa8255")
_ROCKCHIP_WITH_SEVERAL_SHAPES = ("rk3588", "rk3576", "rk3568", "rk3566", "rk3562")
_ROCKCHIP_WITHOUT_FLOATS = ("rv1106", "rv1106b", "rv1103", "rv1103b")

TOOLCHAINS = {
    "qnn": Toolchain(
        "QNN",
        "qualcomm",
        ".onnx",
        (*_QUALCOMM_PHONES, "sc8380xp", "sc8480xp", *_QUALCOMM_BOARDS),
        "Run `pip install 'onnxruntime-qnn>=2.7'`.",
        computes_in_float16=True,
        shares_a_binary=True,
    ),
    "rknn": Toolchain(
        "RKNN",
        "rockchip",
        ".rknn",
        (*_ROCKCHIP_WITH_SEVERAL_SHAPES, "rk2118", "rv1126b", *_ROCKCHIP_WITHOUT_FLOATS),
        "Run `python -m venv rknn && rknn/bin/pip install rknn-toolkit2 'setuptools<80'`, "
        "and pass --python rknn/bin/python.",
        computes_in_float16=True,
        chips_with_several_shapes=_ROCKCHIP_WITH_SEVERAL_SHAPES,
        simulates_from_onnx=True,
    ),
    "nncase": Toolchain(
        "nncase",
        "canaan",
        ".kmodel",
        ("k230",),
        "Run `pip install nncase nncase-kpu onnx`, and set DOTNET_ROOT to the folder of .NET 7's runtime.",
        needs_quantising=True,
        takes_a_scheme=True,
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
