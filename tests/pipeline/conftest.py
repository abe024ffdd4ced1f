import pytest

import edgernn


@pytest.fixture
def build(cli, tmp_path):
    """Runs `edgernn build`, and loads what it wrote. `build.output` is what it printed."""

    def build(recipe, *options, name=None):
        result = cli("build", recipe, "--out", tmp_path / "out", *(["--name", name] if name else []), *options)
        assert result.exit_code == 0, result.stderr
        build.output, build.folder = result.stdout + result.stderr, tmp_path / "out" / (name or recipe)
        return edgernn.load(build.folder, device="cpu")

    return build
