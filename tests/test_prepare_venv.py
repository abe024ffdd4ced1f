"""The errors of scripts/prepare_venv.sh. `.ci/check-installs` tests its repairs, which need a package index."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def run_script(tmp_path):
    """Run a copy of the script with a PATH that has no Python, and only the given stand-in for uv."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / ".python-version", tmp_path)
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for program in ("bash", "cat", "dirname", "ls", "mkdir", "rm", "uname"):
        (bin_directory / program).symlink_to(shutil.which(program))

    def run_with_uv(uv_script, venv=".venv"):
        if uv_script:
            (bin_directory / "uv").write_text(f"#!/bin/sh\n{uv_script}\n")
            (bin_directory / "uv").chmod(0o755)
        command = [tmp_path / "scripts" / "prepare_venv.sh", venv, "cpu"]
        process = subprocess.run(command, env={"PATH": str(bin_directory)}, capture_output=True, text=True)
        assert process.returncode == 1
        return process.stderr

    return run_with_uv


@pytest.mark.parametrize(
    ("uv_script", "remedy"),
    [
        (None, "Install uv"),
        ('[ "$1" != venv ]', "put python3.14 on PATH"),
        ('[ "$1" != pip ] && mkdir -p .venv', "UV_DEFAULT_INDEX"),
    ],
    ids=["no uv", "no Python 3.14", "no wheels"],
)
def test_error_names_what_to_install(uv_script, remedy, run_script):
    assert remedy in run_script(uv_script)


def test_directory_that_is_not_a_venv_is_preserved(run_script, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "notes.txt").write_text("keep")
    assert "neither empty nor a virtual environment" in run_script("true", venv="data")
    assert (tmp_path / "data" / "notes.txt").read_text() == "keep"
