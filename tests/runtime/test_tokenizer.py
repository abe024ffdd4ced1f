"""Decoding, word pieces, and the JavaScript tokenizer against the Python one."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgernn import InputError
from edgernn.features import tokenizer as module
from edgernn.features.pieces import Pieces
from edgernn.features.tokenizer import Rules, Tokenizer

WORDS = Rules(True, "fold", isolate="!]-", oov_id=1, vocabulary={"cat": 2, "!": 3, "好": 4, "strasse": 5})
PIECES = Pieces(4, [3, 4], [2, 3], {"<ca": 6, "cat": 7, "ts>": 8, "<cat": 9, "很 好": 10, "😀 很 好": 11, "<𝒳y": 12})
WITH_PIECES = replace(WORDS, isolate_ranges=[[0x4E00, 0x9FFF], [0x1F600, 0x1F64F]], pieces=PIECES)
CHARACTERS = Rules(replace={"x": "aa"}, collapse_spaces=True, split="characters", vocabulary={"a": 1, " ": 2, "c": 3})
TEXTS = [
    "Cat! cats",
    "😀很好 cat很好",
    "Stra\u00dfe\u00a0constructor __proto__ a-x]",
    " \uff43at\tcat  cat,cat ",
    "a" * 50,
]


def test_decode():
    assert Tokenizer(WORDS).decode(np.array([0, 2, 1, 3, 0])) == "cat [UNK] !"
    assert Tokenizer(CHARACTERS).decode(Tokenizer(CHARACTERS).encode("a  ca")) == "a ca"
    assert Tokenizer(Rules(split="separator", separator=",", vocabulary={"a": 0, "b": 1})).decode([0, 1]) == "a,b"
    for ids, cause in ([[99], "id 99"], [[[2]], "flat list"], [[2.5], "whole numbers"]):
        with pytest.raises(InputError, match=cause):
            Tokenizer(WORDS).decode(ids)


def test_pieces_of_known_words_unknown_words_and_runs():
    tokenizer = Tokenizer.from_bytes(Tokenizer(WITH_PIECES).to_bytes())
    assert tokenizer.id_count == 13
    assert tokenizer.encode_padded(["cat cats", "😀很好", "好"]).tolist() == [
        [[2, 6, 7, 9], [1, 6, 7, 8], [0, 0, 0, 0]],
        [[1, 0, 0, 0], [1, 0, 0, 0], [4, 10, 11, 0]],
        [[4, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    ]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize(
    "rules",
    [
        WORDS,
        WITH_PIECES,
        CHARACTERS,
        replace(WORDS, length=3, padding="pre", truncating="pre", split="ascii-whitespace", lower="ascii"),
        replace(WORDS, length=4, split="separator", separator=",", ngrams=[1, 2], oov_id=None, pad_id=9),
    ],
)
def test_javascript_gives_the_same_ids(rules):
    script = f"""
        import {{ Tokenizer }} from {json.dumps(Path(module.__file__).with_suffix(".mjs").as_uri())};
        const tokenizer = new Tokenizer({Tokenizer(rules).to_bytes().decode()});
        const rows = {json.dumps(TEXTS)}.map((text) => [tokenizer.encode(text), tokenizer.row(text)]);
        console.log(JSON.stringify(rows.map(([ids, row]) => [ids, [...row.ids], row.shape])));
    """
    done = subprocess.run(["node", "--input-type=module"], input=script, capture_output=True, text=True, check=True)
    tokenizer = Tokenizer(rules)
    rows = [(tokenizer.encode(text), tokenizer.encode_padded([text])[0]) for text in TEXTS]
    assert json.loads(done.stdout) == [[ids, row.ravel().tolist(), list(row.shape)] for ids, row in rows]
