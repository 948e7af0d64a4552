"""The cross build that .ci/native makes, under qemu."""

import shutil
from pathlib import Path

from support.graphgear_run import GraphgearRun
from support.models import assert_same, noise, parse, run

import graphgear

ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
CPUINFO = """processor\t: 0
Features\t: fp asimd
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd03
CPU revision\t: 4

"""
MODEL = """g (float[1, 2, n] x) => (float[1, 3, ?] y) {
    filtered = Conv<pads = [1, 1], strides = [2]>(x, w)
    y = Softmax<axis = 2>(filtered)
}"""


def test_a_masked_model_gives_the_right_answer_on_arm(native, tmp_path, unavailable):
    build = native.with_name("native-aarch64")
    libraries = list(build.glob("wheel/onnxruntime/capi/libonnxruntime.so*"))
    if not (shutil.which("qemu-aarch64") and libraries):
        unavailable("it needs qemu, and the build for aarch64 that .ci/native makes")
    # qemu looks here first for any path. onnxruntime crashes if it is shown the host's x86 processor.
    root = tmp_path / "root"
    (root / "proc").mkdir(parents=True)
    (root / "proc" / "cpuinfo").write_text(CPUINFO)
    (root / "lib").symlink_to(ARM_LIBRARIES)
    program = GraphgearRun(["qemu-aarch64", "-L", root, build / "graphgear-run"], tmp_path)

    model, requests = parse(MODEL, w=noise(3, 2, 3)), [noise(1, 2, length) for length in (5, 8, 13)]
    graphgear.compile(model, dims={"n": [8, 16]}, on_miss="mask").save(tmp_path / "bundle")
    answers = program.answers(tmp_path / "bundle", [[x] for x in requests], "--onnxruntime", libraries[0])
    assert_same(answers, [run(model, {"x": x}) for x in requests], 1e-5)
