"""Score a speech artifact on four-digit strings, spoken without pauses by eSpeak NG, which it never trained on.

python scripts/score_fluent_speech.py artifacts/speech
"""

import io
import subprocess
import sys

import numpy as np

import edgernn
from edgernn.features.audio import read_audio
from edgernn.results import Transcript
from edgernn_build.datasets.public import DIGIT_NAMES

VOICES = ["en-us", "en-gb", "en-gb-x-rp", "en-us+f2", "en-us+f3", "en-us+m1", "en+m7", "en+f4"]
STRINGS_A_VOICE = 25


def accuracy(model: edgernn.Model, voice: str, generator: np.random.Generator) -> float:
    right = 0
    for _ in range(STRINGS_A_VOICE):
        words = " ".join(generator.choice(DIGIT_NAMES, 4))
        spoken = subprocess.run(["espeak-ng", "--stdout", "-v", voice, words], capture_output=True, check=True).stdout
        result = model.predict(read_audio(io.BytesIO(spoken)))
        right += isinstance(result, Transcript) and result.text == words
    return right / STRINGS_A_VOICE


if __name__ == "__main__":
    model, generator = edgernn.load(sys.argv[1], device="cpu"), np.random.default_rng(2)
    scores = {voice: accuracy(model, voice, generator) for voice in VOICES}
    for voice, score in [*scores.items(), ("all", np.mean(list(scores.values())))]:
        print(f"{voice:12}{score:.1%}")
