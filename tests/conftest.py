import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import edgernn
from edgernn.cli import main
from edgernn.extras import is_installed

ROOT = Path(__file__).parent.parent
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
# Only the tests that ask for the `public_data` fixture see the copies of the public data.
_PUBLIC_DATA = os.environ.pop("EDGERNN_DATA", None) or os.environ.get("EDGERNN_TEST_DATA")
if _PUBLIC_DATA:
    os.environ["EDGERNN_TEST_DATA"] = _PUBLIC_DATA


def skip_without_onnxruntime():
    if not is_installed("onnxruntime"):
        pytest.skip("needs onnxruntime")


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_onnxruntime"):
        skip_without_onnxruntime()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EDGERNN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def public_data():
    if not _PUBLIC_DATA:
        pytest.skip("set EDGERNN_DATA to a folder with the public data")
    return Path(_PUBLIC_DATA).resolve()


@pytest.fixture(scope="session")
def artifacts():
    return ROOT / "artifacts"


@pytest.fixture(scope="session")
def shipped(artifacts):
    """Loads a shipped model by name, once."""
    models = {}

    def load_shipped(name):
        if name == "speech":  # it is compiled only in part
            skip_without_onnxruntime()
        return models.get(name) or models.setdefault(name, edgernn.load(artifacts / name, device="cpu"))

    return load_shipped


@pytest.fixture
def cli():
    return lambda *words, **settings: CliRunner().invoke(
        main, list(map(str, words)), catch_exceptions=False, **settings
    )


@pytest.fixture(params=[pytest.param("onnxruntime", marks=pytest.mark.needs_onnxruntime), "jit"])
def backend(request):
    """Runs a test once on each back end."""
    if request.param == "jit":
        pytest.importorskip("llvmlite", reason="needs the jit extra")
    return request.param
