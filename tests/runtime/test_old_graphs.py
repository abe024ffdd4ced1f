"""Format 1 had kinds of graph that are no longer written. The fixtures hold what that release answered."""

from pathlib import Path

import numpy as np
import pytest

import edgernn
from edgernn.verify import verify

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize("kind", ["leading-zeros", "int8"])
@pytest.mark.needs_onnxruntime
def test_retired_kinds_of_graph_give_their_recorded_answers(kind):
    folder = FIXTURES / f"format-1-{kind}"
    model, recorded = edgernn.load(folder, device="cpu"), np.load(folder / "answers.npz")
    x, stream = recorded["x"], model.stream()
    assert model.manifest.batching.trim is None
    np.testing.assert_allclose(model.run(x), recorded["batch"], atol=1e-5)
    np.testing.assert_allclose(np.concatenate([model.run(row[None]) for row in x]), recorded["alone"], atol=1e-5)
    np.testing.assert_allclose([stream.run(half) for half in np.split(x, 2, axis=1)], recorded["streamed"], atol=1e-5)
    assert verify(folder, "cpu").probes > 5
