"""The commands of docs/native.md, which the other pages' test leaves to this one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

BLOCK = re.compile(r"<!-- not run: tests/native runs it -->\n```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.qnn
def test_the_commands_run_and_print_what_the_page_says(pytestconfig, tmp_path, monkeypatch):
    for folder in "build", "examples", "native":
        (tmp_path / folder).symlink_to(pytestconfig.rootpath / folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks, printed = BLOCK.findall((pytestconfig.rootpath / "docs/native.md").read_text()), ""
    assert {language for language, _ in blocks} == {"sh", "text"}
    for language, code in blocks:
        if language == "sh":
            done = subprocess.run(["bash", "-e", "-c", code], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            printed = done.stdout
        else:
            assert code in printed
    assert list(tmp_path.glob("centring.qnn/*_qnn.bin")), "the example is too small to be sent to the NPU"
