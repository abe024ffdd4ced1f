"""Our tokenizers against Keras's, on random Unicode text."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
from companion_files import FORMS, saved
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from keras.src.legacy.preprocessing.text import Tokenizer as LegacyTokenizer
from random_models import L, assert_close, eager, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn.features.bulk_words import UNKNOWN, BulkWords
from edgernn.features.tokenizer import Rules, Tokenizer
from edgernn_build import convert
from edgernn_build.backend import keras
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, read_vocabulary
from edgernn_build.converter.loading.companions.vectorization import lifted_tokenizer

CORPUS = ["The cat's hat, the CAT!", "Été à İzmir: ΟΔΟΣ straße", "été the a\tb\nc d\u00a0e 😀", "a-b the cat a b"]
PIECES = st.sampled_from([*" ".join(CORPUS).split(" "), *"   \t\n\r\x0b\x1c\x85\u2003.,'|"])
TEXTS = st.lists(
    st.lists(PIECES | st.text(st.characters(codec="utf-8"), max_size=3)).map("".join), min_size=1, max_size=4
)
BULK_WORDS = [",", "b", "A", "ab", *("a" * length for length in (1, 7, 8, 9, 15, 16, 17, 24))]
SIDES = st.sampled_from(["pre", "post"])
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@functools.cache
def vectorization(**options):
    layer = L.TextVectorization(max_tokens=30, **options)
    layer.adapt(CORPUS)
    return layer, Tokenizer.from_bytes(lifted_tokenizer(layer).to_bytes())


@seeded
@given(
    TEXTS,
    st.sampled_from([None, "lower", "strip_punctuation", "lower_and_strip_punctuation"]),
    st.sampled_from(
        [("whitespace", None, None), ("character", None, 9), ("whitespace", 2, 5), ("character", (2, 3), None)]
    ),
)
def test_text_vectorization(texts, standardize, form):
    layer, ours = vectorization(standardize=standardize, split=form[0], ngrams=form[1], output_sequence_length=form[2])
    assert ours.encode_padded(texts).tolist() == np.asarray(layer(keras.ops.convert_to_tensor(texts))).tolist()


@seeded
@given(
    TEXTS,
    st.fixed_dictionaries(
        {
            "num_words": st.sampled_from([None, 2, 6]),
            "lower": st.booleans(),
            "char_level": st.booleans(),
            "oov_token": st.sampled_from([None, "<OOV>"]),
        },
        optional={"filters": st.sampled_from(["", "a'|", " ,"]), "split": st.sampled_from(["|", ", "])},
    ),
    st.booleans(),
    SIDES,
    SIDES,
    st.sampled_from([*FORMS, "to_json"]),
)
def test_legacy_tokenizer(tmp_path_factory, texts, options, has_unknown_last, padding, truncating, form):
    theirs = LegacyTokenizer(**options)
    theirs.fit_on_texts(CORPUS)
    if has_unknown_last and options["oov_token"]:  # where early releases put it
        theirs.word_index["<OOV>"] = len(theirs.word_index) + 1
    rules = read_vocabulary(saved(theirs, form, tmp_path_factory.getbasetemp() / "legacy"), TextSettings()).rules
    ours = Tokenizer(replace(rules, padding=padding, truncating=truncating, length=6))
    wanted = theirs.texts_to_sequences(texts)
    assert list(map(ours.encode, texts)) == wanted
    fitted = keras.utils.pad_sequences(wanted, 6, padding=padding, truncating=truncating)
    assert ours.encode_padded(texts).tolist() == fitted.tolist()


@pytest.mark.parametrize(("shape", "length"), [((1,), 4), ((), None)])
def test_vectorization_is_lifted_out_of_a_saved_model(shape, length, tmp_path):
    layer = L.TextVectorization(output_sequence_length=length)
    layer.adapt(CORPUS)
    model = keras.Sequential(
        [keras.Input(shape, dtype="string"), layer, L.Embedding(40, 3), L.GRU(3), L.Dense(1, "sigmoid")]
    )
    randomise(model).save(tmp_path / "a.keras")
    convert(tmp_path / "a.keras", tmp_path / "out", labels=["no", "yes"])
    runtime = edgernn.load(tmp_path / "out")
    texts = np.array(CORPUS, object).reshape(-1, *shape)
    assert_close(runtime.run(texts), eager(model, texts))
    alone = [eager(model, texts[row : row + 1])[0].item() for row in range(len(texts))]
    results = runtime.predict_batch(CORPUS)
    assert [result.scores["yes"] for result in results] == pytest.approx(alone, abs=1e-5)
    assert results[0].truncated == (1 if length else 0)


def test_word_index_needs_its_sides_and_its_cut_off(tmp_path, cli):
    model = randomise(keras.Sequential([keras.Input((4,)), L.Embedding(4, 3), L.LSTM(3), L.Dense(2, "softmax")]))
    model.save(tmp_path / "a.keras")
    (tmp_path / "index.json").write_text(json.dumps({"good": 1, "<UNK>": 2, "film": 3, "rare": 4}))
    (tmp_path / "labels.json").write_text('{"1": "up", "0": "down"}')
    words = ["convert", tmp_path / "a.keras", "-o", tmp_path / "out", "--tokenizer", tmp_path / "index.json"]
    assert "--padding pre|post" in cli(*words, "--num-words", 4).stderr
    words += ["--padding", "pre", "--truncating", "post", "--labels", tmp_path / "labels.json"]
    assert "--num-words" in cli(*words).stderr
    assert cli(*words, "--num-words", 4).exit_code == 0
    found = edgernn.load(tmp_path / "out").predict("Good, rare film").scores
    assert [found["down"], found["up"]] == pytest.approx(eager(model, np.array([[0, 1, 2, 3]]))[0][0], abs=1e-5)


@seeded
@given(
    st.lists(
        st.lists(st.sampled_from([*BULK_WORDS, *"  qQ'|,\t"]) | st.characters(codec="ascii")).map("".join), min_size=1
    ),
    st.builds(
        Rules,
        lower=st.sampled_from([None, "ascii", "fold"]),
        replace=st.dictionaries(st.sampled_from(",'|b"), st.sampled_from(["", " ", "|", "a", "ab"])),
        isolate=st.sampled_from(["", ",'", "a"]),
        split=st.sampled_from(["whitespace", "ascii-whitespace", "separator"]),
        separator=st.sampled_from(" |"),
        vocabulary=st.just({word: number for number, word in enumerate(BULK_WORDS)}),
    ),
)
def test_words_in_bulk_get_the_ids_that_they_get_alone(texts, rules):
    tokenizer = Tokenizer(rules)
    assert BulkWords.suits(tokenizer)
    found = BulkWords(tokenizer).encode(texts)
    assume(found)
    wanted = [[rules.vocabulary.get(token, UNKNOWN) for token in tokenizer.tokens(text)] for text in texts]
    assert [ids.tolist() for ids in np.split(found[0], found[1].cumsum()[:-1])] == wanted


def test_custom_standardization_is_refused():
    with pytest.raises(EdgeRNNError, match="standardize that cannot be stored"):
        lifted_tokenizer(L.TextVectorization(standardize=lambda text: text, vocabulary=["a"]))
