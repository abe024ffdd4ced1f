"""Every `console` and `python` block of the README and docs runs as written, in order, and every link works."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    shutil.copytree(ROOT / "artifacts", tmp_path / "artifacts")
    shutil.copytree(ROOT / "examples" / "inputs", tmp_path / "examples" / "inputs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {}
    for language, block in re.findall(r"^```(console|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, namespace)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            result = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            assert not shown or result.stdout.split() == shown.split()
