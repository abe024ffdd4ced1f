"""Labels that differ only in letter case are never merged silently."""

import pytest

from edgernn import InputError
from edgernn.tables.options import use_table_options
from edgernn_build.datasets.labelled import number_labels


def assign_classes(counts):
    """The class of each spelling, when it occurs as often as `counts` says."""
    names = [name for name, count in counts.items() for _ in range(count)]
    labels, targets = number_labels(names, "data.csv")
    return list({name: labels[target] for name, target in zip(names, targets)}.values())


@pytest.mark.parametrize(
    ("counts", "expected", "outcome"),
    [
        ({"A": 8, "a": 8, "b": 8}, ["A", "a", "b"], "distinct classes"),
        ({"C": 8, "c.": 2, "b": 8}, ["C", "c.", "b"], "distinct classes"),
        ({"a": 8, "A": 1, "b": 8}, ["a", "a", "b"], "one class"),
        ({"positive": 12, "Positive": 2, "negative": 9}, ["positive", "positive", "negative"], "one class"),
        ({"spam": 9, "SPAM": 8, "ham": 9, "HAM": 8}, ["spam", "spam", "ham", "ham"], "one class"),
    ],
)
def test_spellings_are_resolved_and_reported(counts, expected, outcome, caplog):
    assert assign_classes(counts) == expected
    assert outcome in caplog.text
    assert all(repr(name) in caplog.text for name in list(counts)[:2])


@pytest.mark.parametrize(("label_case", "expected"), [("keep", "Polish"), ("merge", "polish")])
def test_two_frequent_spellings_need_the_option(label_case, expected):
    counts = {"polish": 9, "Polish": 8, "wax": 9}
    with pytest.raises(InputError, match="--label-case"):
        assign_classes(counts)
    with use_table_options(label_case=label_case):
        assert assign_classes(counts) == ["polish", expected, "wax"]
