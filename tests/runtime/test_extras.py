"""The runtime with only the compiled kernels, as on Python 3.15, and the errors for what is missing there."""

import json
import re
import shutil
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from tampering import resign

import edgernn
from edgernn import extras
from edgernn.backends.onnx import library

ROOT = Path(__file__).parents[2]


@pytest.fixture
def jit_only(monkeypatch):
    """Simulate Python 3.15 on any version."""
    pytest.importorskip("llvmlite", reason="needs the jit extra")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(extras, "sys", SimpleNamespace(version_info=(3, 15, 1)))
    library.onnxruntime.cache_clear()


def test_verify_checks_the_compiled_kernels(jit_only, cli, artifacts):
    result = cli("verify", artifacts / "quotes")
    assert (result.exit_code, result.stdout.split()[-1]) == (0, "(jit)")


def test_bench_measures_the_compiled_kernels(jit_only, cli, artifacts):
    report = json.loads(cli("bench", artifacts / "quotes", "--seconds", 0, "--json").stdout)
    assert {row["backend"] for row in report["results"]} == {"jit"}
    assert (report["failures"], "onnxruntime" in report) == ([], False)


@pytest.mark.parametrize(
    ("artifact", "options", "cause"),
    [
        ("artifacts/speech", {}, "not compiled whole"),
        ("artifacts/speech", {"backend": "jit"}, "not compiled whole"),
        ("tests/fixtures/format-1", {}, "convert the model again"),
        ("artifacts/quotes", {"backend": "onnxruntime"}, r"\[cpu\]"),
        ("artifacts/quotes", {"device": "cuda"}, r"^CUDA needs the gpu extra"),
    ],
)
def test_missing_onnxruntime_names_the_python_that_has_it(artifact, options, cause, jit_only):
    with pytest.raises(edgernn.DeviceError, match=cause) as raised:
        edgernn.load(ROOT / artifact, **options)
    assert re.search(r"on Python 3\.14, because onnxruntime(-gpu)? has no build for 3\.15", str(raised.value))


def test_kernel_mismatch_is_not_reported_as_missing_onnxruntime(jit_only, artifacts, tmp_path):
    directory = shutil.copytree(artifacts / "quotes", tmp_path / "quotes")
    program = directory / "program.json"
    program.write_text(program.read_text().replace('"tanh"', '"sigmoid"', 1))
    resign(directory)
    with pytest.raises(edgernn.ArtifactError, match=r"differs from Keras.*Python 3\.14"):
        edgernn.load(directory)


@pytest.mark.parametrize(
    ("extra_names", "version", "names_python"),
    [("cpu,build", (3, 15, 0), True), ("cpu,build", (3, 14, 9), False), ("media", (3, 15, 0), False)],
)
def test_hint_names_another_python_only_if_that_helps(extra_names, version, names_python, monkeypatch):
    monkeypatch.setattr(extras, "sys", SimpleNamespace(version_info=version))
    hint = extras.format_install_hint(extra_names)
    assert hint.startswith(f'pip install ".[{extra_names}]"')
    assert ("Python 3.14" in hint) == names_python


def test_python_version_matches_the_packaging():
    major, minor = extras.FULL_SUPPORT_PYTHON
    assert (ROOT / ".python-version").read_text() == f"{major}.{minor}\n"
    project = str(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"])
    assert set(re.findall(r"python_version [<>]=? '([\d.]+)'", project)) == {f"{major}.{minor + 1}"}
