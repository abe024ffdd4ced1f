"""Labelled sequences in .npz files: MNIST, or a user's own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from edgernn.errors import InputError
from edgernn.tables.arrays import labelled_arrays, read_npz
from edgernn_build.datasets.labelled import Dataset, Part, number_labels, split_rows
from edgernn_build.datasets.public import DIGIT_NAMES, SAMPLES, PublicFile
from edgernn_build.training.plan import Options, Source

MNIST = PublicFile(
    "mnist",
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz",
    "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
)
_CREDIT = "Yann LeCun, Corinna Cortes and Christopher Burges; CC BY-SA 3.0."


def digits(options: Options) -> Dataset:
    if path := options.own_file:
        return from_npz(path, options)
    if options.sample:
        source = Source("3,000 digits of MNIST", _CREDIT, is_sample=True)
        return replace(from_npz(SAMPLES / "digits.npz", Options()), source=source)
    return replace(from_npz(MNIST.fetch(options.data), Options()), source=Source("MNIST", _CREDIT))


def from_npz(path: Path, options: Options) -> Dataset:
    """The file's own test arrays, if it has `x_test` and `y_test`, are the test split."""
    arrays = read_npz(path)
    items, names = labelled_arrays(path, arrays, options.only_input_column, options.label_column)
    known = len(items)
    if "x_test" in arrays and "y_test" in arrays and not options.input_column:
        test_items, test_names = labelled_arrays(path, arrays, "x_test", "y_test")
        if test_items.shape[1:] != items.shape[1:]:
            raise InputError(f"{path}: x_test has shape {test_items.shape}, unlike {items.shape}; match them")
        items, names = np.concatenate([items, test_items]), names + test_names
    labels, targets = number_labels(names, str(path))
    identities = [hash(item.tobytes()) for item in items[:known]]
    rows = split_rows(targets[:known].tolist(), identities, parts=2 if known == len(items) else 1)
    train, validation, test = map(Part(items, targets).take, [*rows, np.arange(known, len(items))][:3])
    return Dataset(train, validation, test, labels, Source(path.name, is_own=True))


def holds_digits(data: Dataset) -> bool:
    """Whether these are pictures of digits in MNIST's form, which is all that the clean-up of a picture can make.

    The shape proves nothing, so they are read by their nearest MNIST digits, and most labels must agree.
    """
    items = data.train.items
    if items.shape[1:] != (28, 28) or items.dtype != np.uint8:
        return False
    if not data.source.is_own:
        return True
    known = digits(Options(sample=True)).train
    reader = KNeighborsClassifier(1).fit(known.items.reshape(len(known), -1), known.targets)
    tried = data.train.take(np.arange(0, len(items), 1 + len(items) // 300))
    found = reader.predict(tried.items.reshape(len(tried), -1))
    labels = [data.labels[target].casefold() for target in tried.targets]
    return bool(np.mean([label in (str(digit), DIGIT_NAMES[digit]) for label, digit in zip(labels, found)]) > 0.7)
