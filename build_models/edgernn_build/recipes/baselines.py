"""The simple methods that a classifier has to beat. Each is fitted to the training rows and scored like the model."""

import warnings
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from edgernn_build.datasets.labelled import Dataset
from edgernn_build.training.plan import Baseline

_SEGMENTS = 8


def on_texts(data: Dataset, split: Callable[[str], list[str]]) -> Baseline:
    def words_and_pairs(text: str) -> list[str]:
        words = split(text)
        return [*words, *map(" ".join, pairwise(words))]

    features = TfidfVectorizer(analyzer=words_and_pairs, sublinear_tf=True, max_features=100_000, dtype=np.float32)
    classifier = LogisticRegression(alpha=1 / 30, solver="newton-cg", tol=1e-5)
    return _scored("TF-IDF and logistic regression", make_pipeline(features, classifier), data)


def on_sequences(data: Dataset) -> Baseline:
    forest = RandomForestClassifier(random_state=0, max_samples=min(len(data.train), 20_000))
    return _scored("random forest", make_pipeline(FunctionTransformer(_statistics), forest), data)


def on_pixels(data: Dataset) -> Baseline:
    pixels = FunctionTransformer(lambda images: images.reshape(len(images), -1) / np.float32(255))
    return _scored("logistic regression", make_pipeline(pixels, LogisticRegression(max_iter=50)), data)


def score_majority_class(data: Dataset) -> Baseline:
    """Score the constant prediction of the most frequent training label."""
    _, part = data.scored_part("test")
    return Baseline("the majority class", float(np.mean(part.targets == np.bincount(data.train.targets).argmax())))


def _statistics(sequences: np.ndarray) -> np.ndarray:
    """Of each channel: its level, spread and roughness, and its mean over each eighth of the sequence."""
    steps = sequences.reshape(*sequences.shape[:2], -1).astype(np.float64)
    roughness = np.abs(np.diff(steps, axis=1, prepend=steps[:, :1])).mean(axis=1)
    segments = [part.mean(axis=1) for part in np.array_split(steps, min(_SEGMENTS, steps.shape[1]), axis=1)]
    return np.hstack([steps.mean(axis=1), steps.std(axis=1), *np.quantile(steps, [0, 0.5, 1], 1), roughness, *segments])


def _scored(name: str, method: BaseEstimator, data: Dataset) -> Baseline:
    _, part = data.scored_part("test")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes|.*[Ll]ine [Ss]earch")
        method.fit(data.train.items, data.train.targets)
    return Baseline(name, float(method.score(part.items, part.targets)))
