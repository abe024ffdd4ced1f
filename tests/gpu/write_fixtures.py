"""Write tests/fixtures/gpu: small artifacts with the masks, initial states and cells that no shipped model has.

Usage, with the build extra: python tests/gpu/write_fixtures.py. Existing fixtures are not rebuilt.
"""

from pathlib import Path

import numpy as np

from edgernn_build import convert
from edgernn_build.backend import keras
from edgernn_build.layers.cells import LayerNormCell

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "fixtures" / "gpu"
L = keras.layers


def build_masked_model(*layers):
    return keras.Sequential([keras.Input((None, 3)), L.Masking(), *layers])


def build_initial_state_model():
    sequence, hidden_state, cell_state = keras.Input((None, 3)), keras.Input((8,)), keras.Input((8,))
    lstm = L.LSTM(8, return_sequences=True, return_state=True)
    outputs, *final_states = lstm(L.Masking()(sequence), initial_state=[hidden_state, cell_state])
    last_output = L.GRU(8)(outputs, initial_state=hidden_state)
    return keras.Model([sequence, hidden_state, cell_state], [outputs, *final_states, last_output])


MODEL_BUILDERS = {
    "masked-stack": lambda: build_masked_model(
        L.LSTM(16, return_sequences=True), L.GRU(8, return_sequences=True), L.SimpleRNN(4, return_sequences=True)
    ),
    "masked-bidirectional": lambda: build_masked_model(
        L.Bidirectional(L.GRU(8, return_sequences=True)), L.Bidirectional(L.SimpleRNN(4, return_sequences=True))
    ),
    "masked-backwards": lambda: build_masked_model(L.LSTM(8, go_backwards=True, use_bias=False), L.Dense(2)),
    "initial-state": build_initial_state_model,
    "custom-cell": lambda: build_masked_model(L.RNN(LayerNormCell(8))),
    "reset-before": lambda: build_masked_model(L.GRU(4, reset_after=False)),
}

if __name__ == "__main__":
    for name, build_model in MODEL_BUILDERS.items():
        if (directory := OUTPUT_DIRECTORY / name).exists():
            continue
        model, random = build_model(), np.random.default_rng(0)
        model.set_weights([random.normal(0, 0.2, weight.shape) for weight in model.get_weights()])
        convert(model, directory)
        for file_name in ("model.keras", "README.md"):
            (directory / file_name).unlink(missing_ok=True)
