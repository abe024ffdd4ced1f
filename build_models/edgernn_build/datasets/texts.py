"""Labelled texts: the four quotes, the news headlines, the sample identifiers, or a user's table."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgernn.tables.labelled import SARCASM_LABELS, good, labelled_texts
from edgernn.tables.text import read_text
from edgernn_build.datasets.labelled import Dataset, Part, number_labels, split_rows
from edgernn_build.datasets.public import SAMPLES, PublicFile
from edgernn_build.training.plan import Options, Source

_HEADLINES_URL = (
    "https://raw.githubusercontent.com/rishabhmisra/Sarcasm-Detection-using-NN/"
    "25cf8b0417578c8b7738403959f41e4f94c50c2c/DATA/txt/"
)
HEADLINE_FILES = [
    PublicFile("headlines", _HEADLINES_URL + name, digest)
    for name, digest in {
        "headlines_data_clean.txt": "ec82fa746a6c3a0a9d5370e8c1a9903c7d7a5566748c44eccfe49087e04dc924",
        "headline_val.txt": "0d94f2b1cfbf375513a3377a009bf11489c1cfcfdd4fa5efbdbc28e53a26c470",
        "headline_test.txt": "9cd160bd609f998d6ebd23f19b5b825b18338bd86912b8abcb0d64fbca622741",
    }.items()
]
_HEADLINES = Source(
    "News Headlines Dataset for Sarcasm Detection",
    'Rishabh Misra and Prahal Arora, "Sarcasm Detection using News Headlines Dataset", AI Open, 2023. '
    "The validation and test rows are the authors'.",
)


def quotes(options: Options) -> Dataset:
    dataset = from_table(SAMPLES / "quotes.csv", Options())
    # The four quotes are the whole data set, with or without --sample.
    source = Source("four quotes attributed to Albert Einstein and Richard Feynman", is_sample=options.sample)
    return replace(dataset, source=source)


def load_identifiers() -> Dataset:
    credit = "Each joins three of 30 words, and its label is its naming convention."
    source = Source("generated identifiers", credit, is_sample=True)
    return replace(from_table(SAMPLES / "identifiers.csv", Options()), source=source)


def headlines(options: Options) -> Dataset:
    if options.sample:
        credit = "They are invented: model-written and model-labelled."
        source = Source("sample headlines", credit, is_sample=True)
        return replace(from_table(SAMPLES / "headlines.tsv", Options()), source=source)
    everything, validation, test = (_headline_rows(file.fetch(options.data)) for file in HEADLINE_FILES)
    # Only the ids of the two smaller files are used: their text is already tokenized.
    test_texts = {everything[key][1] for key in test}
    train = [key for key, (_, text) in everything.items() if key not in validation and text not in test_texts]
    parts = [
        Part([everything[key][1] for key in keys], np.array([everything[key][0] for key in keys]))
        for keys in (train, list(validation), list(test))
    ]
    return Dataset(parts[0], parts[1], parts[2], SARCASM_LABELS, _HEADLINES)


def _headline_rows(path: Path) -> dict[str, tuple[int, str]]:
    rows = [line.split("\t", 3) for line in read_text(path).split("\n") if line.strip()]
    return {key: (int(label), text) for key, _, label, text in rows}


def from_table(path: Path, options: Options) -> Dataset:
    rows = good(labelled_texts(path, options.only_input_column, options.label_column), path)
    texts = [row.item for row in rows]
    labels, targets = number_labels([row.label for row in rows], str(path))
    identities = [" ".join(text.casefold().split()) for text in texts]
    train, validation, test = map(Part(texts, targets).take, split_rows(targets.tolist(), identities))
    return Dataset(train, validation, test, labels, Source(path.name, is_own=True))
