"""Sounds that are not speech, and changes to a voice. Speech training mixes them into the real clips."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgernn_build.datasets.clips import RATE

_FRAME = RATE // 100
_VOICE_WINDOW = 256  # samples
_ENVELOPE_TERMS = 26  # of the cepstrum: enough for the formants, and too few for the pitch


def noise(length: int, generator: np.random.Generator) -> np.ndarray:
    """From white to dull, sometimes with a hum; of unit level."""
    samples = np.convolve(generator.normal(size=length), generator.choice([0, 0.6, 0.9]) ** np.arange(24), "same")
    if generator.random() < 0.2:
        samples += 30 * generator.random() * np.sin(np.arange(length) * generator.uniform(0.03, 0.4))
    return (samples / samples.std()).astype(np.float32)


def other_sound(generator: np.random.Generator) -> np.ndarray:
    """A beep, a chord, a buzz, a sweep, a knock or a hiss, once or repeated; of unit level."""
    time = np.arange(int(generator.uniform(0.04, 0.9) * RATE)) / RATE
    if generator.random() < 0.35:
        samples = noise(len(time), generator).astype(np.float64)
    else:
        samples = np.zeros(len(time))
        sweep = np.exp(time / time[-1] * generator.normal(0, 0.8) * (generator.random() < 0.3))
        for pitch in np.exp(generator.uniform(np.log(90), np.log(3400), generator.choice([1, 1, 2, 3]))):
            wave = np.sin(2 * np.pi * np.cumsum(pitch * sweep) / RATE)
            samples += [wave, wave, np.sign(wave), np.maximum(wave, 0)][generator.integers(4)]
    fades = [np.ones(len(time)), np.exp(-time * generator.uniform(3, 60)), np.hanning(len(time))]
    samples *= fades[generator.integers(len(fades))]
    samples /= samples.std()
    repeats = int(generator.choice([1, 1, 1, 2, 3]))
    pause = np.zeros(int(generator.uniform(0.03, 0.2) * RATE))
    return np.tile(np.r_[samples, pause], repeats)[: min(repeats * (len(time) + len(pause)) - len(pause), 2 * RATE)]


def trimmed(samples: np.ndarray, range_db: float) -> np.ndarray:
    """Without the start and the end that are more than `range_db` below the loudest moment."""
    if len(samples) < 10 * _FRAME:
        return samples
    power = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME).var(axis=1)
    loud = np.flatnonzero(power >= power.max() * 10 ** (-range_db / 10))
    return samples[max(0, loud[0] - 1) * _FRAME : (loud[-1] + 2) * _FRAME]


def resampled(samples: np.ndarray, speed: float) -> np.ndarray:
    """Played faster or slower, which moves the pitch and the formants too."""
    return np.interp(np.arange(0, len(samples), speed), np.arange(len(samples)), samples).astype(np.float32)


def at_another_pitch(samples: np.ndarray, pitch: float, generator: np.random.Generator) -> np.ndarray:
    """The same formants on a steady pitch, in Hz. A few speakers' pitches would otherwise become part of each word."""
    window, hop = np.hanning(_VOICE_WINDOW).astype(np.float32), _VOICE_WINDOW // 4

    def spectra(signal: np.ndarray) -> np.ndarray:
        return np.fft.rfft(sliding_window_view(np.pad(signal, _VOICE_WINDOW // 2), _VOICE_WINDOW)[::hop] * window)

    power = np.abs(spectra(samples)) ** 2 + 1e-12
    cepstrum = np.fft.irfft(np.log(power))
    cepstrum[:, _ENVELOPE_TERMS : 1 - _ENVELOPE_TERMS] = 0
    envelope = np.exp(np.fft.rfft(cepstrum).real * generator.uniform(0.5, 0.65))
    envelope *= np.sqrt(power.sum(axis=1, keepdims=True) / (envelope**2).sum(axis=1, keepdims=True))
    # Voiced sounds have most of their power below 1 kHz. They get pulses, and the others get noise.
    voiced = np.clip(3 * power[:, : _VOICE_WINDOW // 8].sum(axis=1) / power.sum(axis=1) - 0.3, 0, 1)[:, None]
    cycles = np.cumsum(np.linspace(pitch, pitch * generator.uniform(0.8, 1.1), len(samples))) / RATE
    pulses = np.diff(np.floor(cycles), prepend=0) * np.sqrt(RATE / pitch)
    source = voiced * spectra(pulses - pulses.mean()) + (1 - voiced) * spectra(generator.normal(size=len(samples)))
    frames = (np.fft.irfft(source * envelope) * window).reshape(len(power), 4, hop)
    changed = np.zeros((len(frames) + 3, hop))
    for quarter in range(4):
        changed[quarter : quarter + len(frames)] += frames[:, quarter]
    voice = changed.ravel()[_VOICE_WINDOW // 2 :][: len(samples)]
    return (voice * samples.std() / (voice.std() + 1e-12)).astype(np.float32)
