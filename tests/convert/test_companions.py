"""Scalers, labels and vocabularies against the real libraries, and pickles that are damaged or hostile."""

import bz2
import collections
import importlib
import json
import os
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from companion_files import FORMS, saved
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.src.legacy.preprocessing.text import Tokenizer as LegacyTokenizer
from sklearn import preprocessing
from sklearn.decomposition import PCA

from edgernn import EdgeRNNError
from edgernn_build.converter.loading.companions import stand_ins
from edgernn_build.converter.loading.companions.labels import read_labels
from edgernn_build.converter.loading.companions.scalers import read_scaler
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, read_vocabulary

FUZZED = int(os.environ.get("EDGERNN_TEST_PICKLES", "600"))
SCALERS = st.one_of(
    st.builds(preprocessing.MinMaxScaler, st.sampled_from([(0, 1), (-1, 1), (0.1, 5.0)])),
    st.builds(preprocessing.StandardScaler, with_mean=st.booleans(), with_std=st.booleans()),
    st.builds(
        preprocessing.RobustScaler,
        with_centering=st.booleans(),
        with_scaling=st.booleans(),
        unit_variance=st.booleans(),
    ),
    st.builds(preprocessing.MaxAbsScaler),
)


def vocabulary(source):
    return read_vocabulary(source, TextSettings()).rules.vocabulary


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(SCALERS, st.sampled_from(FORMS), st.integers(1, 4), st.sampled_from(["f4", "f8", "i8"]), st.booleans())
def test_scalers_agree_with_scikit_learn(tmp_path_factory, theirs, form, width, dtype, is_named):
    data = np.random.default_rng(width).normal(1900, [300, 1, 0, 50][:width], (20, width)).astype(dtype)
    names = ["Close", "größe", "flat", "0"][:width] if is_named else None
    theirs.fit(pd.DataFrame(data, columns=names))
    ours = read_scaler(saved(theirs, form, tmp_path_factory.getbasetemp() / "scaler"))
    x = data + 7.5 * np.ones(width)
    np.testing.assert_allclose(
        (x - ours.offset) / ours.scale, theirs.transform(pd.DataFrame(x, columns=names)), atol=1e-9
    )
    assert ours.columns == (names or [])


@pytest.mark.parametrize("form", FORMS)
def test_labels_keep_their_order_and_their_numbers(form, tmp_path):
    wanted = [" ", "bé", "c"]
    encoder = preprocessing.LabelEncoder().fit(["c", " ", "bé"])
    sources = [
        encoder,
        preprocessing.LabelEncoder().fit(pd.Series(["c", " ", "bé"])),
        {"encoder": encoder, "length": 20},
        wanted,
        np.array(wanted),
        {"c": 2, " ": 0, "bé": np.int64(1)},
        collections.OrderedDict({2: "c", 0: " ", 1: np.str_("bé")}),
    ]
    for source in sources:
        assert read_labels(saved(source, form, tmp_path / "labels")).for_classes(3) == wanted
    numbers = preprocessing.LabelEncoder().fit([30, 10])
    assert read_labels(saved(numbers, form, tmp_path / "labels")).for_classes(2) == ["10", "30"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a \r\n \r\nc\r\n\r\n   \r\n"),
        ("a.json", '{"2": "c", "0": "a", "1": " "}'),
        ("a.json", '{"classes": ["a", " ", "c"]}'),
        ("a.csv", "id,label\n2,c\n0,a\n1, \n"),
    ],
)
def test_label_files(name, content, tmp_path):
    (tmp_path / name).write_text(content, "utf-16", newline="")
    assert read_labels(tmp_path / name).for_classes(3) == ["a", " ", "c"]


def test_labels_from_npy_and_from_a_tokenizer(tmp_path):
    for dtype in (str, object):
        np.save(tmp_path / "classes.npy", np.array(["a", "b"], dtype))
        assert read_labels(tmp_path / "classes.npy").for_classes(2) == ["a", "b"]
    tags = LegacyTokenizer()
    tags.fit_on_texts(["noun noun verb"])
    assert read_labels(tags).for_classes(3) == ["<pad>", "noun", "verb"]
    with pytest.raises(EdgeRNNError, match="number them 0 to 1"):
        read_labels(tags).for_classes(2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'word,id\nnull,1\n",",2\n7,3\n'),
        ("a.csv", "1;null\n2;,\n3;7\n"),
        ("a.csv", ',word,index\n0,null,1\n1,",",2\n2,7,3\n'),
        ("a.csv", "word;id;\n null ;1;\n;;\n,;2;\n  \n7; 3;\n"),
        ("a.tsv", "null\t1\n,\t2\n7\t3\n"),
        ("a.json", '{"length": 9, "word_index": {"null": 1, ",": 2, "7": 3}, "back": {"1": "null"}}'),
        ("a.json", '{"1": "null", "2": ",", "3": "7"}'),
    ],
)
def test_vocabulary_files(name, content, tmp_path):
    (tmp_path / name).write_text(content, "utf-8-sig")
    assert vocabulary(tmp_path / name) == {"null": 1, ",": 2, "7": 3}


@pytest.mark.parametrize(
    "home", ["keras.preprocessing", "keras_preprocessing", "tensorflow.python.keras._impl.keras.preprocessing"]
)
def test_a_tokenizer_from_any_of_its_homes(home, tmp_path):
    theirs = LegacyTokenizer()
    theirs.fit_on_texts(["red red hen"])
    (tmp_path / "a").write_bytes(pickle.dumps(theirs, 2).replace(b"keras.src.legacy.preprocessing", home.encode()))
    assert vocabulary(tmp_path / "a") == theirs.word_index


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("form", FORMS[1:])
def test_another_callable_is_refused_by_name_and_never_run(form, tmp_path):
    trap = Calls(os.mkdir, (str(tmp_path / "ran"),))
    scaler = preprocessing.MinMaxScaler().fit([[0], [1]])
    scaler.feature_names_in_ = np.array([trap], object)
    for value, name in [(trap, "mkdir"), (scaler, "mkdir"), (PCA(), r"sklearn.decomposition._pca.PCA")]:
        with pytest.raises(EdgeRNNError, match=f"names .*{name}"):
            read_scaler(saved(value, form, tmp_path / "a"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x80\x02cthis\ns\n.", "names this.s"),
        (b"\x80\x02}N" + b"\x85" * 5000 + b"Ns.", "key"),
        (b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"), "expected"),
        (pickle.dumps(Calls(bytes, (10**12,))), "calls bytes"),
        (pickle.dumps(Calls(np.ndarray, ((10**6, 10**6),))), "calls ndarray"),
        (pickle.dumps(np.empty((10**9, 0))), "over"),
        (pickle.dumps([Calls(collections.Counter, (shared,)) for shared in [dict.fromkeys(range(999))] * 999]), "over"),
        (pickle.dumps({"a", "b"}), "set"),
        (pickle.dumps(preprocessing.LabelEncoder()), "never fitted"),
        (bz2.compress(b"\x80\x02")[:-5] + b"xxxxx", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hostile_or_useless_pickle_names_its_cause(data, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(stand_ins, "_MOST_VALUES", 100_000)
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(EdgeRNNError, match=cause):
        read_labels(tmp_path / "a")
    assert "this" not in sys.modules


@pytest.mark.parametrize("format_name", ["gzip", "bz2", "lzma", "zstd", "zlib"])
def test_compressed_file_is_read_completely_or_rejected(format_name, tmp_path):
    compress, path = importlib.import_module(f"compression.{format_name}").compress, tmp_path / "labels"
    labels = [f"label{index}" for index in range(3000)]
    text = "\n".join(labels).encode()
    # Parallel compressors write several frames. zlib has no such form.
    data = compress(text) if format_name == "zlib" else compress(text[:5000]) + compress(text[5000:])
    path.write_bytes(data)
    assert read_labels(path).names == labels
    path.write_bytes(data[:-50])
    with pytest.raises(EdgeRNNError, match=f"{format_name} data is damaged or truncated"):
        read_labels(path)


def test_scalers_that_are_not_plain(tmp_path):
    with pytest.raises(EdgeRNNError, match="bundles 2"):
        read_scaler([preprocessing.MaxAbsScaler().fit([[n]]) for n in (1, 2)])
    (tmp_path / "a.json").write_text(json.dumps({"data_min_": [10], "data_max_": [30], "feature_range": [-1, 1]}))
    assert (read_scaler(tmp_path / "a.json").offset, read_scaler(tmp_path / "a.json").scale) == ([20], [10])


def mutated(data, others, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        place, other = rng.randrange(len(data) or 1), rng.choice(others)
        start = rng.randrange(len(other))
        new = rng.choice(
            [rng.randbytes(1), rng.randbytes(1), b"", b"\xff" * 4, other[start : start + rng.randrange(40)]]
        )
        data[place : place + rng.choice([0, 1, len(new), len(new)])] = new
    return bytes(data)


@pytest.mark.filterwarnings("ignore:.*invalid (octal )?escape sequence:DeprecationWarning")  # in the mutated pickles
def test_fuzzed_pickles_give_a_result_or_our_error(tmp_path):
    words = LegacyTokenizer(oov_token="?")
    words.fit_on_texts(["red red hen été"])
    table = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 9.0]})
    values = [
        (vocabulary, words),
        (read_scaler, preprocessing.MinMaxScaler().fit(table)),
        (read_scaler, preprocessing.StandardScaler().fit(table)),
        (read_labels, preprocessing.LabelEncoder().fit(["a", "b"])),
        (read_labels, {"a": np.int64(1), "b": 0}),
    ]
    path, rng = tmp_path / "a", random.Random(0)
    forms = [form for form in FORMS if "pickle" in form or "plain" in form or "zlib" in form]
    seeds = [(read, saved(value, form, path).read_bytes()) for read, value in values for form in forms]
    outcomes = collections.Counter()
    tracemalloc.start()
    try:
        for _ in range(FUZZED):
            read, data = rng.choice(seeds)
            path.write_bytes(mutated(data, [data for _, data in seeds], rng))
            try:
                read(path)
                outcomes["read"] += 1
            except EdgeRNNError:
                outcomes["refused"] += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert min(outcomes["read"], outcomes["refused"]) > FUZZED / 20
    assert peak < 50e6
