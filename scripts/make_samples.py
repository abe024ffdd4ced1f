"""Rewrite the generated sample data inside the package. Needs espeak-ng, and MNIST (see docs/training.md)."""

import gzip
import io
import itertools
import subprocess
import tarfile
from collections.abc import Callable, Sequence

import numpy as np
import soundfile

from edgernn.features.audio import read_audio, resampled_mono
from edgernn_build.datasets.arrays import MNIST
from edgernn_build.datasets.clips import RATE
from edgernn_build.datasets.public import SAMPLES


def write_digits() -> None:
    with np.load(MNIST.fetch(None)) as mnist:
        np.savez_compressed(SAMPLES / "digits.npz", x=mnist["x_train"][:3000], y=mnist["y_train"][:3000])


def write_mackey_glass() -> None:
    """Integrate dx/dt = 0.2 x(t - 17) / (1 + x(t - 17)^10) - 0.1 x(t) with Euler's method, and add noise.

    The series is nonlinear, so a recurrent network can forecast it better than ridge regression.
    """
    step_size, delay_steps, stride, value_count, transient_count = 0.1, 170, 30, 2000, 100
    states = [1.2] * (delay_steps + 1)
    for _ in range((transient_count + value_count) * stride):
        delayed = states[-1 - delay_steps]
        states.append(states[-1] + step_size * (0.2 * delayed / (1 + delayed**10) - 0.1 * states[-1]))
    values = 50 * np.array(states[::stride][-value_count:]) + np.random.default_rng(0).normal(0, 1, value_count)
    (SAMPLES / "mackey-glass.csv").write_text("value\n" + "".join(f"{value:.1f}\n" for value in values))


def write_identifiers() -> None:
    """Join 3 random words in one of 3 naming conventions. No word sequence occurs twice."""
    verbs = ["get", "set", "load", "save", "find", "parse", "count", "update", "remove", "check"]
    qualifiers = ["user", "file", "next", "last", "default", "remote", "total", "input", "batch", "model"]
    nouns = ["name", "size", "index", "path", "value", "status", "list", "key", "error", "type"]
    conventions: dict[str, Callable[[Sequence[str]], str]] = {
        "snake case": "_".join,
        "kebab case": "-".join,
        "camel case": lambda words: words[0] + "".join(map(str.title, words[1:])),
    }
    word_sequences = np.random.default_rng(0).permutation(list(itertools.product(verbs, qualifiers, nouns)))[:600]
    rows = [
        f"{label},{join_words(words)}\n"
        for words, (label, join_words) in zip(word_sequences.tolist(), itertools.cycle(conventions.items()))
    ]
    (SAMPLES / "identifiers.csv").write_text("label,text\n" + "".join(rows))


def write_spoken_digits() -> None:
    # eSpeak NG ignores a variant after "en-gb", so "en-gb+m3" would duplicate that voice's clips.
    voices, speeds = ["en-us", "en-gb", "en-us+f3", "en+m3"], [150, 175, 200, 225]
    with (
        gzip.GzipFile(SAMPLES / "spoken-digits.tar.gz", "wb", mtime=0) as compressed_file,
        tarfile.open(fileobj=compressed_file, mode="w") as archive,
    ):
        for digit, voice, speed in itertools.product(range(10), voices, speeds):
            command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), str(digit)]
            spoken = subprocess.run(command, capture_output=True, check=True).stdout
            samples = resampled_mono(*read_audio(io.BytesIO(spoken)), RATE)
            audible = np.flatnonzero(np.abs(samples) > 0.005)
            wav = io.BytesIO()
            soundfile.write(wav, samples[audible[0] : audible[-1]], RATE, "ULAW", format="WAV")
            entry = tarfile.TarInfo(f"{digit}_{voice}_{speed}.wav")
            entry.size = wav.tell()
            archive.addfile(entry, io.BytesIO(wav.getvalue()))


if __name__ == "__main__":
    write_digits()
    write_mackey_glass()
    write_identifiers()
    write_spoken_digits()
