"""Transcribed audio: the Free Spoken Digit Dataset, or a user's files."""

import hashlib
import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgernn.errors import InputError
from edgernn.features.audio import read_audio, resampled_mono
from edgernn.tables.labelled import good, labelled_clips
from edgernn_build.datasets.labelled import split_rows
from edgernn_build.datasets.public import DIGIT_NAMES, SAMPLES, PublicFile
from edgernn_build.training.plan import Options, Source

RATE = 8000
FSDD = PublicFile("fsdd", "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/v1.0.10.tar.gz", None)
_FSDD_DIGEST = "ddb17656a0bca4c5ddace082be188ca630516dc2ef1110afe3c4e9cc71173de4"  # of its WAV files, joined
_FSDD = Source("Free Spoken Digit Dataset 1.0.10", "Zohar Jackson and others; CC BY-SA 4.0.")
_SAMPLE_SOURCE = Source(
    "synthetic spoken digits",
    "eSpeak NG synthesised each of the ten digits in four voices at four speeds.",
    is_sample=True,
)


@dataclass(frozen=True)
class Clip:
    samples: np.ndarray
    text: str
    speaker: str = ""


@dataclass(frozen=True)
class Clips:
    train: list[Clip]
    validation: list[Clip]
    test: list[Clip]
    source: Source


def is_own_audio(data: Path | None) -> bool:
    return bool(data and not data.name.endswith(".tar.gz") and not FSDD.copy_in(data))


def spoken_digits(options: Options) -> Clips:
    data = options.data
    if options.sample:
        sample_clips = list(load_sample_clips().values())
        return _split(sample_clips, _SAMPLE_SOURCE, [clip.text for clip in sample_clips])
    if data and is_own_audio(data):
        return _split(_own_clips(data, options), Source(data.resolve().name, is_own=True))
    path = data if data and data.is_file() else FSDD.fetch(data)
    recordings = _recordings(path)
    if hashlib.sha256(b"".join(recordings.values())).hexdigest() != _FSDD_DIGEST:
        raise InputError(f"{path} does not hold the recordings of {FSDD.url}; delete it, or pass --data a table")
    clips, numbers = _digit_clips(recordings)
    test, validation, train = (
        [clip for clip, number in zip(clips, numbers) if number in wanted]
        for wanted in (range(5), range(5, 8), range(8, 50))
    )
    return Clips(train, validation, test, _FSDD)


def load_sample_clips() -> dict[str, Clip]:
    """Return the bundled clips by name, which is digit_voice_speed."""
    recordings = _recordings(SAMPLES / "spoken-digits.tar.gz")
    return dict(zip(recordings, _digit_clips(recordings)[0]))


def _recordings(archive: Path) -> dict[str, bytes]:
    try:
        with tarfile.open(archive) as tar:
            files = {m.name: f.read() for m in tar if m.name.endswith(".wav") and (f := tar.extractfile(m))}
    except (tarfile.TarError, OSError, EOFError) as error:
        raise InputError(f"cannot read the archive {archive} ({error}); delete it and fetch it again") from None
    return {Path(name).stem: files[name] for name in sorted(files)}


def _digit_clips(recordings: dict[str, bytes]) -> tuple[list[Clip], list[int]]:
    """Recordings are named digit_speaker_number."""
    names = [name.split("_") for name in recordings]
    clips = [
        Clip(resampled_mono(*read_audio(io.BytesIO(data)), RATE), DIGIT_NAMES[int(digit)], speaker)
        for (digit, speaker, _), data in zip(names, recordings.values())
    ]
    return clips, [int(number) for *_, number in names]


def _own_clips(path: Path, options: Options) -> list[Clip]:
    clips = []
    for row in good(labelled_clips(path, options.only_input_column, options.label_column), path):
        try:
            clips.append(Clip(resampled_mono(*read_audio(row.item), RATE), row.label))
        except InputError as error:
            raise InputError(f"{path}, line {row.line}: {error}") from None
    return clips


def _split(clips: list[Clip], source: Source, strata: list[str] | None = None) -> Clips:
    rows = split_rows(strata or [""] * len(clips), [hash(clip.samples.tobytes()) for clip in clips])
    train, validation, test = ([clips[row] for row in part] for part in rows)
    return Clips(train, validation, test, source)
