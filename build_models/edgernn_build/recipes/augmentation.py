"""Changed copies of training sequences, so that a model learns the class and not the particular recording."""

import numpy as np

from edgernn_build.backend import keras
from edgernn_build.datasets.labelled import Part

_PACE, _GAIN, _MIXING, _SHIFT = 0.15, 0.15, 0.15, 0.1  # standard deviations


def distorted_digits(images: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shifted, stretched and turned a little. Without it the model overfits, and misreads pictures."""
    transforms = np.zeros((len(images), 8), np.float32)
    linear = np.eye(2) + generator.normal(0, 0.07, (len(images), 2, 2))
    transforms[:, [0, 1, 3, 4]] = linear.reshape(-1, 4)
    transforms[:, [2, 5]] = 13.5 - linear.sum(axis=2) * 13.5 + generator.normal(0, 0.7, (len(images), 2))
    return np.asarray(keras.ops.image.affine_transform(images[..., None], transforms))[..., 0]


def random_windows(stretches: Part, window: int, count: int, generator: np.random.Generator) -> Part:
    """Windows that start anywhere within a stretch. Half are played a little faster or slower."""
    lengths = np.array([len(values) for values in stretches.items])
    weights = lengths - window / 2
    chosen = generator.choice(len(lengths), count, p=weights / weights.sum())
    pace = np.exp(generator.normal(0, _PACE, count) * (generator.random(count) < 0.5))
    spans = np.minimum(np.rint((window - 1) * pace), lengths[chosen] - 1).astype(int)
    starts = (lengths.cumsum() - lengths)[chosen] + generator.integers(lengths[chosen] - spans)
    # The nearest sample, since a mean of two would smooth away the fastest vibrations.
    places = np.rint(np.linspace(starts, starts + spans, window, axis=1)).astype(int)
    return Part(np.concatenate(stretches.items)[places], stretches.targets[chosen])


def as_other_sensors(windows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Half of the windows as a sensor would record them that is mounted and calibrated a little differently."""
    count, _, channels = windows.shape
    mean, spread = windows.mean(axis=(0, 1), dtype=np.float64), windows.std(axis=(0, 1), dtype=np.float64) + 1e-30
    strength = (generator.random((count, 1, 1)) < 0.5).astype(float)
    mixing = generator.normal(0, _MIXING * min(1, (6 / channels) ** 0.5), (count, channels, channels))
    gain = np.exp(strength * generator.normal(0, _GAIN, (count, 1, 1)))
    standard = (windows - mean) / spread @ (gain * (np.eye(channels) + strength * mixing))
    changed: np.ndarray = (standard + strength * generator.normal(0, _SHIFT, (count, 1, channels))) * spread + mean
    return changed.astype(np.float32)
