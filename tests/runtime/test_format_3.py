"""These fixtures are never rebuilt. Every later release must open them whole, on both back ends."""

from pathlib import Path

import pytest

import edgernn
from edgernn.verify import verify

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize("name", ["format-3", "format-3-stateful"])
def test_recorded_keras_outputs(name, backend):
    verdict = verify(FIXTURES / name, "cpu", backend)
    assert verdict.backends == [backend]
    assert verdict.probes > 5


def test_named_columns_are_clipped_and_padded(backend):
    model = edgernn.load(FIXTURES / "format-3", "cpu", backend=backend)
    result = model.predict({"temperature": [0.0, 10, -20], "load": [20.0, 70, 30]})
    assert result.values == pytest.approx([42.011728], abs=1e-4)  # scikit-learn's and Keras's
    assert model.manifest.series.target_columns == ["load"]


def test_stateful_stream(backend):
    model = edgernn.load(FIXTURES / "format-3-stateful", "cpu", backend=backend)
    stream = model.stream()
    actual = [stream.predict(value).values[0] for value in (1.0, -1.0, 0.5)]
    assert actual == pytest.approx([0.9380413, 0.9368275, 0.9510804], abs=1e-5)  # Keras's
    assert model.manifest.stateful
