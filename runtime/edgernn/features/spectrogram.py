"""From samples to what the speech model reads. Training uses this same code."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgernn.artifact.schema import require

_FRAMES_PER_SECOND = 100
_WINDOW_SECONDS = 0.025
_RANGE_DB = 80.0  # below the loudest bin; wide enough for a quiet speaker after a loud one
_FLOOR = 0.01  # no real frame is all zero, which is how padding is told from it
_SPEECH_RANGE_DB = 55.0
_ABOVE_NOISE_DB = 5.0
_NOISE_FRAMES = 30  # the quietest stretch of this length is taken for the background
_MARGIN_FRAMES = 20


@dataclass(frozen=True)
class FrontEnd:
    rate: int
    bins: int
    longest_seconds: float
    most_words: int
    """The longest utterance in training, in both senses. A longer one is split where it is quietest."""
    frame_range_db: float = _RANGE_DB
    """A bin counts as at most this far below the loudest bin of its frame."""

    def __post_init__(self) -> None:
        require(4000 <= self.rate <= 48_000 and 0 < self.bins <= 256, "the rate or the bins are out of range")
        require(self.longest_seconds >= 0.1, "the longest utterance is too short")
        require(self.frame_range_db > 0, "the range of a frame is not positive")

    def utterances(self, samples: np.ndarray) -> list[np.ndarray]:
        """The stretches of sound between pauses; none for silence or steady noise."""
        hop = self.rate // _FRAMES_PER_SECOND
        samples = self._without_digital_silence(samples)
        if len(samples) < 4 * hop:
            return []
        power = samples[: len(samples) // hop * hop].reshape(-1, hop).var(axis=1)
        is_loud = power > _speech_threshold(power)
        near_sound = np.convolve(is_loud, np.ones(2 * _MARGIN_FRAMES + 1))[_MARGIN_FRAMES:-_MARGIN_FRAMES] > 0
        edges = np.flatnonzero(np.diff(near_sound, prepend=False, append=False)).reshape(-1, 2)
        return [part for start, stop in edges * hop for part in self._short_enough(samples[start:stop])]

    def halves(self, samples: np.ndarray) -> list[np.ndarray]:
        """Split at the quietest tenth of a second in the middle half."""
        reach, quarter = self.rate // 20, len(samples) // 4
        energy = np.pad(np.diff(samples) ** 2, reach, mode="edge").cumsum(dtype=np.float64)
        around = energy[2 * reach :] - energy[: -2 * reach]
        return np.split(samples, [quarter + int(around[quarter:-quarter].argmin())])

    def spectrogram(self, samples: np.ndarray) -> np.ndarray:
        """Log-mel frames of shape (frames, bins), between 0 and 1 whatever the recording's level."""
        return self.with_valleys_filled(self.full_spectrogram(samples))

    def with_valleys_filled(self, frames: np.ndarray) -> np.ndarray:
        """How deep the valleys between formants go depends on the voice and the room, and not on the word."""
        filled: np.ndarray = np.maximum(frames, frames.max(axis=1, keepdims=True) - self.frame_range_db / _RANGE_DB)
        return filled

    def full_spectrogram(self, samples: np.ndarray) -> np.ndarray:
        window, filters = _analysis(self.rate, self.bins)
        padded = np.pad(samples - samples.mean(), len(window) // 2)
        frames = sliding_window_view(padded, len(window))[:: self.rate // _FRAMES_PER_SECOND]
        spectrum = np.fft.rfft(frames * window, 2 * (len(filters) - 1))
        # einsum, because a BLAS product would wake a pool of spinning threads.
        power = np.einsum("tf,fb->tb", spectrum.real**2 + spectrum.imag**2, filters) + 1e-30
        level = 1 + np.log10(power / power.max()) * (10 / _RANGE_DB)
        return np.maximum(level, _FLOOR).astype(np.float32)

    @staticmethod
    def _without_digital_silence(samples: np.ndarray) -> np.ndarray:
        """So that frames fall on the same samples however much silence was added."""
        audible = np.flatnonzero(np.abs(samples) > 1e-4 * np.abs(samples).max(initial=0))
        return samples[audible[0] : audible[-1] + 1] if len(audible) else samples[:0]

    def _short_enough(self, samples: np.ndarray) -> list[np.ndarray]:
        if len(samples) <= self.longest_seconds * self.rate:
            return [samples]
        return [part for half in self.halves(samples) for part in self._short_enough(half)]


def _speech_threshold(power: np.ndarray) -> float:
    threshold = float(power.max()) * 10 ** (-_SPEECH_RANGE_DB / 10)
    if len(power) < 2 * _NOISE_FRAMES:
        return threshold
    stretches = sliding_window_view(power, _NOISE_FRAMES)
    means = stretches.mean(axis=1)
    quietest = stretches[means.argmin()]
    is_steady = quietest.std() < 0.4 * quietest.mean()  # speech never is, for this long
    return max(threshold, float(means.min()) * 10 ** (_ABOVE_NOISE_DB / 10)) if is_steady else threshold


@functools.cache
def _analysis(rate: int, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The window, and triangular mel filters that stop short of where resamplers roll off."""
    window = np.hanning(int(rate * _WINDOW_SECONDS)).astype(np.float32)
    frequencies = np.fft.rfftfreq(1 << (len(window) - 1).bit_length(), 1 / rate)
    corners = 700 * np.expm1(np.linspace(np.log1p(60 / 700), np.log1p(0.46 * rate / 700), bins + 2))
    filters = [np.interp(frequencies, corners[i : i + 3], [0, 1, 0]) for i in range(bins)]
    return window, np.stack(filters, axis=1).astype(np.float32)
