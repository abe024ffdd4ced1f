"""Pretrained word vectors, from a GloVe or word2vec text file."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgernn.errors import InputError
from edgernn_build.datasets.public import PublicFile

_RELEASES = "https://github.com/RaRe-Technologies/gensim-data/releases/download"
GLOVE = "glove-wiki-gigaword-50"
NAMED = {
    name: PublicFile("glove", f"{_RELEASES}/{name}/{name}.gz", f"md5:{digest}", other_names)
    for name, digest, other_names in [
        (GLOVE, "c289bc5d7f2f02c6dc9f2f9b67641813", ("glove.6B.50d.txt", "glove-6B-50d-subset.txt.gz")),
        ("glove-twitter-25", "50db0211d7e7a2dcd362c6b774762793", ("glove.twitter.27B.25d.txt",)),
    ]
}
GLOVE_CREDIT = "Word vectors: GloVe, by Jeffrey Pennington, Richard Socher and Christopher Manning (PDDL)."


def read_vectors(name: str, data: Path | None, wanted: set[str], common: int) -> dict[str, np.ndarray]:
    """The vectors of the `wanted` words and of the file's first `common` words, in the file's order."""
    path = NAMED[name].fetch(data) if name in NAMED else Path(name)
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for number, line in _lines(path):
        if not size:
            fields = line.split()
            size = len(fields) - 1
            if len(fields) == 2 and "".join(fields).isdecimal():  # word2vec's header: words, size
                size = int(fields[1])
                continue
        word = line.split(maxsplit=1)[0].lower()  # of a cased file, the commonest spelling comes first
        if word in vectors or not (word in wanted or number <= common):
            continue
        entry, *numbers = line.rsplit(maxsplit=size)
        try:
            vector = np.array(numbers, np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        if len(vector) != size or not np.isfinite(vector).all():
            raise InputError(f"{path}, line {number}: this is not a word and {size} numbers; mend or remove it")
        if entry.strip().lower() == word:  # or else it is a phrase
            vectors[word] = vector
    if not size or not vectors.keys() & wanted:
        raise InputError(f"{path} has a vector for none of the training words; check --embeddings")
    return vectors


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if len(line.split(None, 1)) > 1)
    except (OSError, UnicodeDecodeError, EOFError) as error:
        raise InputError(
            f"cannot read {path} as UTF-8 word vectors ({error}); --embeddings takes a GloVe or word2vec "
            f"text file, or one of {', '.join(NAMED)}"
        ) from None
