"""graphgear is not on PyPI, so a line that installs it by name would fetch whatever a stranger publishes there."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATTERNS = [
    "*.md",
    "dev.py",
    ".ci/*",
    "docs/**/*.md",
    "examples/**/*.py",
    "examples/**/*.md",
    "src/**/*.py",
    "src/**/*.html",
]
TEXTS = {path.relative_to(ROOT): path.read_text() for each in PATTERNS for path in ROOT.glob(each) if path.is_file()}
BY_NAME = re.compile(
    r"""(?<![\w/.-])graphgear\[|\b(pip[3x]?|uv|uv tool|poetry) (install|add) ([^\s`&;,#]+ )*['"]?graphgear(?![\w/-])"""
)


@pytest.mark.parametrize(
    ("line", "is_by_name"),
    [
        ("pip install 'graphgear[qnn]'", True),
        ("Install the extra, `graphgear[openvino]`.", True),
        ("python -m pip install -U onnx graphgear", True),
        ('uv add "graphgear>=0.1"', True),
        ("pip install '.[qnn]' && graphgear --help", False),
        ("pip install ./graphgear[qnn]", False),
    ],
)
def test_a_line_that_installs_by_name_is_told_from_one_that_installs_the_checkout(line, is_by_name):
    assert bool(BY_NAME.search(line)) == is_by_name


def test_no_message_or_page_installs_graphgear_by_name():
    assert {Path("README.md"), Path("src/graphgear/errors.py")} <= TEXTS.keys()
    assert {path: found[0] for path, text in TEXTS.items() if (found := BY_NAME.search(text))} == {}


@pytest.mark.parametrize("extra", ["openvino", "qnn"])
def test_a_line_for_a_backend_installs_what_its_extra_requires(extra):
    (requirement,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    line = re.compile(rf"pip install '?({requirement.partition('>')[0]}[^'`\s]*)")
    assert {given for text in TEXTS.values() for given in line.findall(text)} == {requirement}
