"""The manual's commands and examples run, and print what it says they do."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def with_examples(page):
    marks = [pytest.mark.public] * ("hf_hub_download" in page.read_text())
    marks += [pytest.mark.qnn] * ("\ngraphgear build" in page.read_text())
    runs = any(not skipped and language != "text" for skipped, language, _ in BLOCK.findall(page.read_text()))
    return [pytest.param(page, id=page.name, marks=marks)] * runs


@pytest.mark.sweep
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("page", [case for page in PAGES for case in with_examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch, public, unavailable):
    text = page.read_text()
    if "hf_hub_download" in text:
        public("minilm")
    if "ONNXRUNTIME_ROOT" in text and "ONNXRUNTIME_ROOT" not in os.environ:
        unavailable("ONNXRUNTIME_ROOT does not name onnxruntime's C++ library")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names, printed = {}, ""
    for skipped, language, code in BLOCK.findall(text):
        if skipped:
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            done = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed = done.stdout
        else:
            for line in code.splitlines():
                assert line == "..." or line in printed


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_pages_that_the_source_names_exist():
    sources = [file for folder in ("src", "examples", "benchmarks") for file in (ROOT / folder).rglob("*.py")]
    pages = {page for file in sources for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert pages
    assert [page for page in pages if not (ROOT / page).exists()] == []
