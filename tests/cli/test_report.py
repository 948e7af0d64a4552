import os
import random
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest
from support.models import parse, saved
from support.nests import generate_nest

NAME = '</title><script>document.title="run"</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag):
        return sum(name == tag for name, _ in self.tags)


@pytest.fixture
def browser(unavailable, tmp_path):
    """Open a page in headless Chromium, and return what it has made of it."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or unavailable("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += [
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)

    def show(page):
        shot = tmp_path / "shot.png"
        command = [
            program,
            *flags,
            "--window-size=1200,1500",
            f"--screenshot={shot}",
            "--dump-dom",
            page.resolve().as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
        assert shot.stat().st_size > 20_000  # A blank page compresses to less.
        return Page(dom)

    return show


def named_model():
    model = parse("g (float[N] x) => (int64[1,?] y) { y = NonZero(x) }")
    model.graph.name = model.graph.node[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    model.graph.output[0].name = model.graph.node[0].output[0] = NAME
    return saved(model, "m.onnx")


def test_the_page_has_each_section_and_needs_no_network(cli):
    Path("t.csv").write_text("n,count\n1,10\n2,5\n9,5\n")
    saved(generate_nest(random.Random(3)), "m.onnx")
    cli("compile", "m.onnx", "-o", "out", "--dim", "N=1,3", "--unroll-limit", "0")
    cli("report", "out", "-o", "r.html", "--traffic", "t.csv")
    page = Page(Path("r.html").read_text())
    for heading in ("Nodes by operator", "Bytes on disk", "Gears", "Control flow", "Static work", "Requests by N"):
        assert heading in page.text
    assert "25% of requests are above the largest gear" in page.text
    assert re.search(r"block-\d+: \d+ node", page.text)
    assert not [attrs for _, attrs in page.tags if "src" in attrs or "href" in attrs]


@pytest.mark.browser
@pytest.mark.dynamic("NonZero")
def test_a_models_names_stay_text(cli, browser):
    cli("compile", named_model(), "-o", "out.onnx", "--input-shape", "x:4", "--report")
    page = browser(Path("report.html"))
    assert (page.count("script"), page.count("img")) == (0, 0)
    assert page.text.count(NAME) == 3


def test_the_names_of_masked_nodes_and_dimensions_stay_text(cli):
    model = parse("g (float[N] x) => (float[?,2] y) { s = Softmax(x) y = Reshape(s, pairs) }", pairs=[-1, 2])
    model.graph.node[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "x:0=4", "--on-miss", "mask", "--report")
    page = Page(Path("report.html").read_text())
    assert (page.count("script"), page.count("img")) == (0, 0)
    assert all(text in page.text for text in (f"{NAME}: 0..4", f"{NAME} % 2", f'Softmax "{NAME}"'))


@pytest.mark.browser
def test_256_gears_and_thousands_of_nodes_make_a_small_page(cli, browser):
    model = parse("g (float[N] v0) => (float[N] v2000) { v1 = Neg(v0) }")
    model.graph.node.extend(onnx.helper.make_node("Sin", [f"v{i}"], [f"v{i + 1}"]) for i in range(1, 2000))
    sizes = ",".join(map(str, range(1, 257)))
    cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", f"N={sizes}", "--report", "r.html")
    assert Path("r.html").stat().st_size < 150_000
    assert browser(Path("r.html")).count("tr") == 1 + 256 + 1 + 2
