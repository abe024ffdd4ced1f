"""Labels and vocabularies as pandas, NumPy, scikit-learn, Keras and spreadsheets write them."""

import gzip
import importlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from companion_files import FORMS, saved
from sklearn.preprocessing import LabelBinarizer, LabelEncoder, OneHotEncoder

from edgernn import EdgeRNNError
from edgernn.features.tokenizer import Tokenizer
from edgernn.tables.encoding import use_encoding
from edgernn_build.backend import keras
from edgernn_build.converter.loading.companions.labels import read_labels
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, read_vocabulary

LABELS = ["A", "a", "bé"]
SERIES = pd.Series({2: "bé", 0: "A", 1: "a"})
TABLE = pd.DataFrame({"count": [7, 9, 8], "id": [2, 0, 1], "label": SERIES.tolist(), "notes": ["x", "y", "z"]})
SOURCES = {
    "Arrow strings": pd.Series(LABELS).unique(),
    "sliced Arrow strings": pd.array(["x", *LABELS])[1:],
    "chunked Arrow strings": pd.concat([pd.Series(LABELS[:1]), pd.Series(LABELS[1:])], ignore_index=True),
    "ArrowDtype": pd.array(LABELS, pd.ArrowDtype(pa.string())),
    "Python strings": pd.array(LABELS, "string[python]"),
    "Categorical": pd.Categorical(LABELS),
    "Index": pd.Index(LABELS),
    "CategoricalIndex": pd.CategoricalIndex(LABELS),
    "Series from id": SERIES,
    "categorical Series": SERIES.astype("category"),
    "Series with a RangeIndex": pd.Series(LABELS)[::-1],
    **{f"Series to {t}": pd.Series(SERIES.index, SERIES, t) for t in ("int64", "Int32", "int8[pyarrow]", "float64")},
    "DataFrame": TABLE,
    "DataFrame with an index": SERIES.to_frame("activity"),
    "records": TABLE.to_dict("records"),
    "pairs": list(SERIES.items()),
    "columns": TABLE[["id", "label"]].to_dict("list"),
    "id2label": {"id2label": SERIES.to_dict(), "label2id": {"A": 0, "a": 1, "bé": 2}, "size": 3},
    "pyarrow": pa.array(LABELS),
    "StringDType": LabelEncoder().fit(np.array(LABELS, "T")),
    "LabelBinarizer": LabelBinarizer().fit(SERIES),
    "OneHotEncoder": OneHotEncoder().fit(SERIES.to_frame()),
}


@pytest.mark.parametrize("name", SOURCES)
def test_labels_from_objects_and_their_pickles(name, tmp_path):
    for form in FORMS:
        assert read_labels(saved(SOURCES[name], form, tmp_path / "labels")).for_classes(3) == LABELS, form


def test_labels_from_live_polars_and_arrow_tables():
    for source in (pl.Series(LABELS), pl.from_pandas(TABLE), pa.Table.from_pandas(TABLE)):
        assert read_labels(source).for_classes(3) == LABELS


@pytest.mark.parametrize("form", ["live", "pickle 5"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (pd.Series(["a", "b", "b"]).value_counts(), "counts"),
        (pd.Series(["a", None, "b"]).unique(), "missing value"),
        (pd.Categorical(["a", None, "b"]), "missing value"),
        (pd.Series(LABELS, [0, 0, 1]), "duplicate"),
        (pd.Series(LABELS, [0, 3, 7]), "number them 0 to 2"),
        (OneHotEncoder(drop="first").fit(SERIES.to_frame()), "drops or groups"),
    ],
)
def test_ambiguous_labels_are_rejected(source, cause, form, tmp_path):
    with pytest.raises(EdgeRNNError, match=cause):
        read_labels(saved(source, form, tmp_path / "labels")).for_classes(3)


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.csv", TABLE.to_csv()),
        ("a.csv", "Activities of 2024\n\n" + TABLE.to_csv(index=False, sep=";")),
        ("a.csv", "Activities,,,\n,,,\n" + TABLE.to_csv(index=False)),
        ("a.csv", "Activities,exported today\nid,activity\n2,bé\n0,A\n1,a\n"),
        ("a.csv", "2,bé,0.5\n0,A,\n1,a,1.5\n"),
        ("a.csv", "label,description\nA,upper\na,lower\nbé,other\n"),
        ("a.csv", SERIES.to_csv()),
        ("a.csv", pd.Series(LABELS).to_csv(index=False)),
        ("a.csv", pd.DataFrame(SERIES.items()).to_csv(index=False)),
        ("a.csv", 'All activities\n\nLabel\n"A"\na\nbé\n'),
        ("a.csv", "A,a,bé\n"),
        ("a.csv", 'All activities\n""\nlabel\nA\na\nbé\n'),
        ("a.csv", "2024,\nid,label\n2,bé\n0,A\n1,a\n"),
        ("a.csv", "id,activity,description\n2,bé,x\n0,A,y\n1,a,z\n"),
        ("a.csv", "Label,\nA,\na,\nbé,\n"),
        ("a.txt", "2\tbé\n0\tA\n1\ta\n"),
        ("a.csv.gz", "label\nA\na\nbé\n"),
        ("a.json", TABLE.to_json(orient="records")),
    ],
)
def test_label_tables(file_name, text, tmp_path):
    (tmp_path / file_name).write_bytes(gzip.compress(text.encode()) if file_name.endswith("gz") else text.encode())
    assert read_labels(tmp_path / file_name).for_classes(3) == LABELS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,count\na,2\nb,1\nc,0\n", "counts"),
        ("id,label\n-1,a\n1,b\n2,c\n", "'-1', which is not a whole number"),
        ("id,label,description\n0,,x\n1,,y\n", "'label' is empty"),
        ("id,label\n", "no rows"),
        ("id,label\n1,a\n,b\n0,c\n", "not a whole number"),
        ("0,a,x\n1,b,y\n2,c,z\n", "several columns may hold the names"),
        ("old_id,new_id,label\n0,1,a\n1,2,b\n2,0,c\n", "several of its columns may hold the ids"),
        ('{"a": 0, "b": 1, "a": 2}', "key 'a' twice"),
    ],
)
def test_ambiguous_label_file_is_rejected(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(EdgeRNNError, match=cause):
        read_labels(tmp_path / "a.csv")


@pytest.mark.parametrize("split", ["whitespace", "character"])
def test_vocabulary_txt_gives_ids_of_text_vectorization(split, tmp_path):
    layer = keras.layers.TextVectorization(split=split)
    layer.adapt(["a good film\xa0 film", "bad\tfilm\nname 7 été"])
    layer.save_assets(str(tmp_path))
    tokenizer = Tokenizer(read_vocabulary(tmp_path / "vocabulary.txt", TextSettings()).rules)
    text = "Good film,\tunseen\nfilm\xa0 7 été"
    assert list(tokenizer.encode(text)) == layer([text]).numpy()[0].tolist()


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("a.txt", "<eps> 0\nred 1\nhen 2\n", {"<eps>": 0, "red": 1, "hen": 2}),
        ("a.csv", ",0\n[UNK],1\nred,2\n", {"": 0, "[UNK]": 1, "red": 2}),
        ("a.csv", "the,1\nword,2\nid,3\n", {"the": 1, "word": 2, "id": 3}),
        ("a.csv", "0,1\n1,2\n ,3\na,4\n", {"0": 1, "1": 2, " ": 3, "a": 4}),
        ("a.csv", "word,count,index\nred,90,1\nhen,80,2\n", {"red": 1, "hen": 2}),
        ("a.tsv", '"\t1\na\t2\n"x\t3\nb"\t4\n', {'"': 1, "a": 2, '"x': 3, 'b"': 4}),
        ("a.txt", "[\n1\na\n", {"[": 0, "1": 1, "a": 2}),
    ],
)
def test_vocabulary_tables(file_name, text, expected, tmp_path):
    (tmp_path / file_name).write_text(text)
    assert read_vocabulary(tmp_path / file_name, TextSettings()).rules.vocabulary == expected


def test_legacy_encoding_is_reported_or_requested(tmp_path, caplog):
    labels = ["ходьба по лестнице", "бег трусцой", "сидение"]
    (tmp_path / "classes.txt").write_text("\n".join(labels), "cp1251")
    assert read_labels(tmp_path / "classes.txt").names == labels
    assert "classes.txt is not valid UTF-8" in caplog.text
    (tmp_path / "classes.txt").write_text("\n".join(labels), "koi8-r")
    with use_encoding("koi8-r"):
        assert read_labels(tmp_path / "classes.txt").names == labels


@pytest.mark.parametrize("format_name", ["gzip", "bz2", "lzma", "zstd", "zlib"])
def test_damaged_second_stream_is_rejected(format_name, tmp_path):
    compress = importlib.import_module(f"compression.{format_name}").compress
    (tmp_path / "labels").write_bytes(compress(b"a\nb\n") + b"?" + compress(b"c\nd\n")[1:])
    with pytest.raises(EdgeRNNError, match="damaged or truncated"):
        read_labels(tmp_path / "labels")
