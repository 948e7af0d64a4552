"""What the summary, `inspect` and the report tell of --quantise, and which request files it reads."""

import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from support.models import noise, parse, saved

import graphgear

NAME = '</title><script>document.title="run"</script>'
COMPILE = ["compile", "m.onnx", "-o", "out", "--dim", "n=4", "--requests", "my requests", "--quantise"]


@pytest.fixture
def files(cli):
    text = "g (float[n, 16] x) => (float[n, 16] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"
    model = parse(text, a=noise(16, 16, seed=20), b=noise(16, 16, seed=21))
    model.graph.node[0].name = NAME
    saved(model, "m.onnx")
    Path("my requests").mkdir()
    for seed in range(8):
        np.savez(f"my requests/{seed}.npz", x=noise(64, 16, seed=seed))


def test_the_summary_and_inspect_give_the_figures_of_the_plan(cli, files):
    summary = cli(*COMPILE, "8").out
    found = json.loads(cli("inspect", "out", "--json").out)["quantised"]
    assert found == json.loads(cli(*COMPILE, "8", "--json").out)["quantised"]
    for text in (summary, cli("inspect", "out").out):
        shown = re.search(r"error +([\d.]+)% on 2 held-out requests, after calibration on 6", text)
        assert float(shown[1]) == pytest.approx(100 * found["error"], rel=0.01)
        assert re.search("8 bits +100% of the multiply-adds", text)
        assert re.search(r"weights +2.0 kB before, \d+ B after", text)
        assert "goal" not in text


@pytest.mark.parametrize(
    ("goal", "line"), [(0.5, "met: an error of at most 50%"), (1e-5, "missed: an error of at most 0.001%")]
)
def test_the_summary_says_whether_the_goal_is_met(cli, files, goal, line):
    assert line in cli(*COMPILE, "auto", "--goal", goal).out


def test_a_score_meets_its_goal_from_above(cli, files):
    asked = graphgear.Quantisation("my requests", "auto", goal=0.5, score=lambda wanted, got: 0.75)
    graphgear.compile("m.onnx", dims={"n": 4}, quantise=asked).save("out")
    assert re.search(r"score +0.75 .*\n +goal +met: a score of at least 0.5", cli("inspect", "out").out)


def test_the_report_draws_each_layers_width_and_error(cli, files):
    cli(*COMPILE, "8")
    plan = json.loads(Path("out/plan.json").read_text())
    first, second = plan["report"]["quantised"]["layers"]
    layers = [first | {"error": 0.05}, second | {"error": 0.01, "bits": 16}, second | {"error": 0.2, "bits": 32}]
    plan["report"]["quantised"]["layers"] = layers
    Path("out/plan.json").write_text(json.dumps(plan))
    cli("report", "out", "-o", "r.html")
    page = Path("r.html").read_text()
    bars = re.findall(r'class="layer bits-(\d+)".*?<rect x=.*?height="([\d.]+)"', page, re.DOTALL)
    assert bars == [("8", "42.5"), ("16", "8.5"), ("32", "170.0")]
    assert re.findall(r'<tr><td class="count">(\d)</td><td class="name">', page) == ["3", "1"]
    assert "<script" not in page
    assert unescape(page).count(NAME) == 2


def test_a_misspelt_folder_is_not_counted_as_a_request(cli, files):
    Path("my requests").rename("requests")
    assert "cannot read my requests: no such file or folder" in cli(*COMPILE, "8", code=2).err


def test_a_folder_of_requests_may_come_from_another_system(cli, files):
    Path("my requests/0.npz").rename("my requests/0.NPZ")
    Path("my requests/._1.npz").write_bytes(b"\0\5\x16\7Mac OS X")
    Path("my requests/notes.txt").write_text("From the camera")
    np.savez_compressed("my requests/2.npz", x=noise(3, 16))
    assert "on 2 held-out requests, after calibration on 6" in cli(*COMPILE, "8").out
