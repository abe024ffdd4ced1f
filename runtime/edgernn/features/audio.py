"""Audio files and sample arrays, brought to one channel at a model's rate."""

import os
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.errors import InputError
from edgernn.extras import import_media
from edgernn.features.media_source import MediaFile, describe_media_file
from edgernn.inputs import as_numbers
from edgernn.limits import MAX_AUDIO_SECONDS

_MAX_CHANNELS = 8
_BLOCK_FRAMES = 1 << 16
_UNKNOWN_LENGTH = 1 << 62


def read_audio(source: MediaFile) -> tuple[np.ndarray, int]:
    soundfile = import_media("soundfile", "reading an audio file")
    if isinstance(source, os.PathLike) and not os.path.isfile(source):  # noqa: PTH113 (never raises)
        raise InputError(f"there is no audio file {Path(source)}; check the path")
    try:
        with soundfile.SoundFile(source) as sound:
            # Or soundfile seeks after each read, which fails in a FLAC file that does not state its length.
            sound.seekable = lambda: False
            rate, blocks, frames = sound.samplerate, list[np.ndarray](), 0
            if sound.frames < _UNKNOWN_LENGTH:
                _check_duration(sound.frames, rate)
            while len(block := sound.read(_BLOCK_FRAMES, dtype="float32")) or not blocks:
                blocks.append(block)
                frames += len(block)
                _check_duration(frames, rate)
            return np.concatenate(blocks), rate
    except (RuntimeError, TypeError) as error:
        name, cause = describe_media_file(source), getattr(error, "error_string", error)
        raise InputError(f"cannot read {name} as audio ({cause}); save it as WAV, FLAC, OGG or MP3") from None


def resampled_mono(samples: Any, rate: Any, wanted_rate: int) -> np.ndarray:
    """`samples` has any scale and is (frames,), (frames, channels) or (channels, frames)."""
    if not isinstance(rate, Real) or not 1000 <= float(rate) <= 768_000:
        raise InputError(f"the sample rate is {rate!r:.40}; pass samples per second, such as 16000")
    array = as_numbers(samples, "the audio")
    if array.size == 0:
        raise InputError("the audio is empty; pass at least one sample")
    if array.ndim == 2 and array.shape[0] < array.shape[1]:
        array = array.T
    if array.ndim not in (1, 2) or array.size > len(array) * _MAX_CHANNELS:
        raise InputError(f"the audio has shape {array.shape}; pass (frames,) or (frames, channels)")
    _check_duration(len(array), float(rate))
    if not np.isfinite(array).all():
        raise InputError("the audio holds NaN or infinity; replace those samples")
    mono = _mix(array.astype(np.float64).reshape(len(array), -1))
    if array.dtype.kind == "u":  # unsigned samples rest at half of their range
        mono -= 2 ** (8 * array.itemsize - 1)
    peak = np.abs(mono).max()
    mono = (mono / peak if peak > 1 else mono).astype(np.float32)
    if rate == wanted_rate:
        return mono
    resampled: np.ndarray = import_media("soxr", "resampling audio").resample(mono, rate, wanted_rate)
    return resampled


def _mix(channels: np.ndarray) -> np.ndarray:
    if channels.shape[1] == 1:
        return channels[:, 0]
    mean = channels.mean(axis=1)
    spreads = channels.std(axis=0)
    # Channels of opposite polarity cancel.
    return mean if mean.std() > 0.25 * spreads.max() else channels[:, spreads.argmax()]


def _check_duration(frames: int, rate: float) -> None:
    if frames > MAX_AUDIO_SECONDS * rate:
        raise InputError(f"the audio lasts {frames / rate:,.0f} s and the limit is {MAX_AUDIO_SECONDS} s; split it")
