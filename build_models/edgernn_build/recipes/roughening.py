"""Change a spectrogram as other speakers, microphones and sound processing would. A level of 0.1 is 8 dB."""

import numpy as np

Generator = np.random.Generator


def roughened(spectrogram: np.ndarray, fastest: float, generator: Generator) -> np.ndarray:
    """`fastest` is the most by which the speech may be sped up."""
    floor = spectrogram.min()
    paced = changed = _at_another_pace(spectrogram, fastest, generator)
    for change, share in _CHANGES:
        if generator.random() < share:
            changed = change(changed, generator)
    # No real frame is all zero, which is how the model tells padding.
    return np.where(paced > floor, np.maximum(changed + 1 - changed.max(), 0.01), floor).astype(np.float32)


def _at_another_pace(frames: np.ndarray, fastest: float, generator: Generator) -> np.ndarray:
    """Faster or slower as a whole, and unevenly so."""
    places = np.arange(0, len(frames), max(0.6, min(fastest, 1.3) * generator.uniform(0.65, 1)))
    places += _wandering(len(places), 8, generator.uniform(0, 3), generator)
    return frames[np.clip(np.sort(places), 0, len(frames) - 1).astype(int)]


def _through_another_microphone(frames: np.ndarray, generator: Generator) -> np.ndarray:
    """The recording's own colour is partly taken out, and another put in."""
    colour = np.polyval(np.polyfit(bins := np.arange(frames.shape[1]), frames.max(axis=0), 2), bins)
    return frames - generator.uniform(0, 0.8) * (colour - colour.max()) + _wandering(len(bins), 6, 0.05, generator)


def _with_sharper_formants(frames: np.ndarray, generator: Generator) -> np.ndarray:
    steady = _blurred(frames.T, 3).T
    return steady + generator.uniform(0.3, 2) * (steady - _blurred(steady, 9))


def _with_even_loudness(frames: np.ndarray, generator: Generator) -> np.ndarray:
    """As a compressor gives: weak sounds come up towards the loud ones, and the background stays down."""
    below = frames.max() - frames.max(axis=1, keepdims=True)
    reach = generator.uniform(0.2, 0.45)
    return frames + generator.uniform(0.4, 1) * np.clip(np.minimum(below, 2 * (1.5 * reach - below)), 0, None)


def _with_jumps(frames: np.ndarray, generator: Generator) -> np.ndarray:
    """Sudden changes of level and colour inside words, so that suddenness does not mean a new word."""
    stretch = np.cumsum(generator.random(len(frames)) < 0.1)
    level, tilt = generator.normal(0, 0.04, (2, stretch[-1] + 1, 1))[:, stretch]
    return frames + level + tilt * np.linspace(-1, 1, frames.shape[1])


def _with_dips(frames: np.ndarray, generator: Generator) -> np.ndarray:
    """Short drops in level inside words, as crisper consonants make, so that a drop does not mean a new word."""
    length = generator.integers(2, 6)
    is_dip = np.convolve(generator.random(len(frames)) < 0.03, np.ones(length))[: len(frames)] > 0
    return (
        frames - generator.uniform(0.1, 0.35) * is_dip[:, None] + _wandering(len(frames), 10, 0.05, generator)[:, None]
    )


def _gated(frames: np.ndarray, generator: Generator) -> np.ndarray:
    """As a noise gate gives: the quietest moments become silence."""
    level = frames.max(axis=1, keepdims=True)
    return np.where(level < min(np.quantile(level, generator.uniform(0, 0.2)), frames.max() - 0.25), -1, frames)


def _with_other_contrast(frames: np.ndarray, generator: Generator) -> np.ndarray:
    return frames * generator.uniform(0.85, 1.25)


def _with_a_band_lost(frames: np.ndarray, generator: Generator) -> np.ndarray:
    offsets = np.arange(frames.shape[1]) - generator.integers(frames.shape[1])
    return np.where((offsets >= 0) & (offsets < generator.integers(6)), frames.mean(axis=1, keepdims=True), frames)


def _wandering(length: int, spacing: int, size: float, generator: Generator) -> np.ndarray:
    corners = np.arange(0, length + spacing, spacing)
    return np.interp(np.arange(length), corners, generator.normal(0, size, len(corners)))


def _blurred(rows: np.ndarray, width: int) -> np.ndarray:
    """The moving average along the last axis."""
    padded = np.pad(rows, [(0, 0), (width // 2 + 1, (width - 1) // 2)], mode="edge").cumsum(axis=1)
    return (padded[:, width:] - padded[:, :-width]) / width


_CHANGES = [
    (_through_another_microphone, 0.9),
    (_with_sharper_formants, 0.5),
    (_with_even_loudness, 0.6),
    (_with_jumps, 0.5),
    (_with_dips, 0.5),
    (_with_other_contrast, 0.7),
    (_with_a_band_lost, 0.7),
    (_gated, 0.35),
]
