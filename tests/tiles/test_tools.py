"""The commands, and a driver from the manual, on bundles with tiles."""

import json

import numpy as np
import onnx
import pytest
from support import plain_driver
from support.faulty_toolchain import FaultyToolchain
from support.models import assert_same, noise, parse, run
from support.tiling import Tiled

import graphgear

KERNEL = noise(2, 2, 5) / 2
LOCAL = parse(
    """net (float[1,2,h,w] x) => (float[1,2,?,?] y) {
        down = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, kernel) bent = Sin(down)
        y = ConvTranspose<strides = [2, 3]>(bent, kernel) }""",
    kernel=noise(2, 2, 3, 3) / 2,
)
CENTRED = parse(
    """net (float[1,2,n] x) => (float[1,2,n] y) {
        a = Conv<pads = [2, 2]>(x, kernel) mean = GlobalAveragePool(a) centred = Sub(a, mean) bent = Sin(centred)
        y = Conv<pads = [3, 1]>(bent, kernel) }""",
    kernel=KERNEL,
)
REPEATED = parse(
    """net (float[1,2,n] x, int64[n] durations) => (float[1,2,?] y) {
        ends = CumSum(durations, zero) total = ReduceSum<keepdims = 0>(durations) frame = Range(zero, total, one)
        end = Unsqueeze(ends, last) open = Less(frame, end) path = Cast<to = 1>(open) frames = MatMul(x, path)
        y = Conv<pads = [2, 2]>(frames, kernel) }""",
    kernel=KERNEL,
    zero=np.int64(0),
    one=np.int64(1),
    last=np.int64([1]),
)
CASES = {
    "local": (
        LOCAL,
        {"dims": {"h": 16, "w": 12}},
        [{"x": noise(1, 2, *size)} for size in [(9, 9), (17, 5), (42, 31)]],
    ),
    "reduction": (CENTRED, {"dims": {"n": [16, 24]}}, [{"x": noise(1, 2, n)} for n in (20, 25, 101)]),
    "inner size": (
        REPEATED,
        {"dims": {"n": 4}, "inner_dims": [8, 32]},
        [{"x": noise(1, 2, 2), "durations": np.int64(each)} for each in ([3, 2], [9, 7], [50, 41])],
    ),
}
each_case = pytest.mark.parametrize(("model", "options", "requests"), CASES.values(), ids=CASES)


@each_case
def test_a_driver_from_the_documentation_follows_tiles(tmp_path, model, options, requests):
    bundle = Tiled(tmp_path, model, **options).bundle
    for feeds in requests:
        assert_same(list(plain_driver.run(bundle, feeds).values()), run(model, feeds), 1e-4)


@each_case
def test_verify_finds_a_seam(tmp_path, model, options, requests):
    bundle = Tiled(tmp_path, model, **options).bundle
    sound = graphgear.verify(model, bundle)
    assert (sound.passed, sound.unreached) == (True, [])
    plan = json.loads((bundle / "plan.json").read_text())
    for stage in plan["gears"][-1]["tiling"]["stages"]:
        stage["overlaps"] = {
            name: [max(before - 1, 0), after // 2] for name, (before, after) in stage.get("overlaps", {}).items()
        }
    (bundle / "plan.json").write_text(json.dumps(plan))
    assert "differs" in [check.verdict for check in graphgear.verify(model, bundle).outputs]


def test_verify_says_if_no_request_needed_the_tiles_of_an_inner_size(tmp_path):
    bundle = Tiled(tmp_path, REPEATED, {"n": 1}, inner_dims=[4096]).bundle
    assert graphgear.verify(REPEATED, bundle, sample={"durations": np.int64([1])}).unreached == [
        'the tiles of "frame:0"'
    ]


def test_verify_passes_quantised_tiles(tmp_path):
    requests = [{"x": noise(1, 2, 60, seed=seed)} for seed in range(4)]
    bundle = Tiled(tmp_path, CENTRED, {"n": [16, 24]}, quantise=graphgear.Quantisation(requests, 8)).bundle
    assert graphgear.verify(CENTRED, bundle, requests=requests).passed


def test_the_commands_show_the_overlap_or_the_obstacle(cli, tmp_path):
    text = "net (float[1,2,h,w] x) => (float[1,2,h,w] y) { a = Conv<pads = [1, 1, 1, 1]>(x, k) y = CumSum(a, last) }"
    onnx.save(parse(text, k=noise(2, 2, 3, 3), last=np.int64(3)), "net.onnx")
    assert "above the largest gear on h, add --tile" in cli("inspect", "net.onnx").out.replace('"', "")
    flags = ["--dim", "h=10", "--dim", "w=8", "--on-miss", "mask", "--tile"]
    summary = cli("compile", "net.onnx", "-o", "net.gears", *flags).out
    cli("report", "net.gears", "-o", "net.html")
    for shown in (summary, cli("inspect", "net.gears").out, (tmp_path / "net.html").read_text()):
        assert "tiles of 10 overlap by 2, in 1 stage, for about 1.2 times the work" in shown
        assert "not tiled, as CumSum" in shown


def test_inspect_does_not_suggest_tiles_under_attention(cli):
    text = "net (float[batch,n,4] x) => (y) { k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, k) y = MatMul(s, x) }"
    onnx.save(parse(text), "net.onnx")
    assert "--tile" not in cli("inspect", "net.onnx").out


@pytest.mark.qnn
def test_a_build_on_qualcomms_emulator_serves_tiles(tmp_path):
    model, options, requests = CASES["reduction"]
    graphgear.build(Tiled(tmp_path, model, target="qnn", **options).bundle, tmp_path / "built", separate=True)
    with graphgear.Session(tmp_path / "built") as built:
        assert_same(built.run(None, requests[-1]), run(model, requests[-1]), 2e-2)


def test_a_repair_reaches_the_stages(tmp_path):
    toolchain, request = FaultyToolchain(tmp_path, {"Sin": "Cos"}), {"x": noise(1, 2, 70)}
    bundle = Tiled(tmp_path, CENTRED, {"n": 24}, target=graphgear.Target("nncase")).bundle
    assert graphgear.build(bundle, tmp_path / "built", python=toolchain.python).repairs
    with graphgear.Session(tmp_path / "built", python=toolchain.python) as built:
        assert_same(built.run(None, request), run(CENTRED, request), 2e-2)


def test_an_export_has_the_stages_and_their_samples(tmp_path):
    requests = [{"x": noise(1, 2, n)} for n in (20, 70)]
    blocks = graphgear.export(Tiled(tmp_path, CENTRED, {"n": 24}).bundle, tmp_path / "out", requests=requests)
    assert all(block.samples for block in blocks)
    assert_same(list(plain_driver.run(tmp_path / "out", requests[1]).values()), run(CENTRED, requests[1]), 1e-4)
