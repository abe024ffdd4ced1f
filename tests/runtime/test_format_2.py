"""These fixtures are never rebuilt. Every later release must open them whole, on both back ends."""

from pathlib import Path

import pytest

import edgernn
from edgernn.verify import verify

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize(
    "name", ["format-2", "format-2-operations", pytest.param("format-2-parts", marks=pytest.mark.needs_onnxruntime)]
)
def test_recorded_keras_outputs(name, backend):
    verdict = verify(FIXTURES / name, "cpu", backend)
    assert verdict.backends == [backend]
    assert verdict.probes > 5


def test_answers(backend):
    text_model = edgernn.load(FIXTURES / "format-2", "cpu", backend=backend)
    assert text_model.predict("The same equations have the same solutions.").label == "Feynman"
    scaled = edgernn.load(FIXTURES / "format-2-operations", "cpu", backend=backend)
    readings = [[2 + step, 1900 + 9 * step, -0.3] for step in range(8)]
    assert scaled.predict(readings).values == pytest.approx([0.34239835, 0.7961327], abs=1e-5)  # Keras's
