"""Labelled items, and their split into training, validation and test."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from edgernn.errors import InputError
from edgernn.notices import report_notice
from edgernn.tables.labelled import get_class_key, label_key, tidy_label
from edgernn.tables.options import get_table_options
from edgernn_build.training.plan import Source, Split

_MAX_VARIANT_RATIO = 0.25


@dataclass(frozen=True)
class Part:
    items: Any
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> Part:
        items = self.items[rows] if isinstance(self.items, np.ndarray) else [self.items[row] for row in rows]
        return Part(items, self.targets[rows])


@dataclass(frozen=True)
class Dataset:
    train: Part
    validation: Part
    test: Part
    labels: list[str]
    source: Source

    @property
    def all_rows(self) -> Part:
        return joined([self.train, self.validation, self.test])

    def scored_part(self, split: Split) -> tuple[str, Part]:
        """The rows to score, and their name. Data too small for that split is scored on the next best."""
        parts = [("test", self.test), ("validation", self.validation), ("training", self.train)]
        return next((name, part) for name, part in parts[split == "validation" :] if len(part))


def joined(parts: list[Part]) -> Part:
    is_array = isinstance(parts[0].items, np.ndarray)
    items = np.concatenate([p.items for p in parts]) if is_array else [item for p in parts for item in p.items]
    return Part(items, np.concatenate([part.targets for part in parts]))


def number_labels(
    names: Sequence[str], file: str, row_counts: Sequence[int] | None = None
) -> tuple[list[str], np.ndarray]:
    """The classes in a fixed order, and the class of each name. A name may stand for `row_counts` rows."""
    tidy_names, counts = [tidy_label(name) for name in names], Counter[str]()
    for name, row_count in zip(tidy_names, row_counts or repeat(1)):
        counts[name] += row_count
    classes = _assign_classes(counts, file)
    labels = sorted(set(classes.values()), key=_get_sort_key)
    if len(labels) < 2:
        raise InputError(f"{file} has only the label {labels[0]!r}; a classifier needs at least two")
    if len(labels) > max(20, counts.total() / 2):
        raise InputError(f"{file} has {len(labels)} labels in {counts.total()} rows; is --label-column right?")
    indices = {label: index for index, label in enumerate(labels)}
    return labels, np.array([indices[classes[name]] for name in tidy_names])


def _get_sort_key(label: str) -> tuple[int, str, str]:
    key = label_key(label)
    return int(key) if re.fullmatch(r"-?\d+", key) else 0, key, label


def _assign_classes(counts: Counter[str], file: str) -> dict[str, str]:
    """Map each spelling to its class, and report those that differ only in case or a final full stop.

    Symbols such as "a" and "A" stay distinct. Spellings of a word are merged if all but one are rare, or if every
    label has several, as when files were concatenated. Otherwise they may be distinct, like "Polish" and "polish".
    """
    groups: dict[str, list[str]] = defaultdict(list)
    for spelling, _ in counts.most_common():
        groups[label_key(spelling)].append(spelling)
    is_inferred = get_table_options().label_case is None
    is_systematic = len(groups) > 1 and all(len(spellings) > 1 for spellings in groups.values())
    classes, merged, kept = {}, list[str](), list[str]()
    for commonest, *variants in groups.values():
        classes[commonest] = commonest
        for variant in variants:
            is_distinct = get_class_key(variant) != get_class_key(commonest)
            is_rare = counts[variant] == 1 or counts[variant] <= _MAX_VARIANT_RATIO * counts[commonest]
            if is_inferred and not (is_distinct or is_rare or is_systematic):
                raise InputError(
                    f"{file} has the labels {commonest!r} ({counts[commonest]} rows) and {variant!r} "
                    f"({counts[variant]} rows); pass --label-case merge for one class, or --label-case keep for two"
                )
            is_kept = is_distinct and not (is_inferred and counts[variant] == 1 < counts[commonest])
            classes[variant] = variant if is_kept else commonest
            (kept if is_kept else merged).append(f"{variant!r} and {commonest!r}")
    for pairs, outcome, option in ((merged, "one class", "keep"), (kept, "distinct classes", "merge")):
        if pairs and is_inferred:
            listed = "; ".join(pairs[:10]) + "; ..." * (len(pairs) > 10)
            report_notice(f"{file}: these labels are read as {outcome} unless you pass --label-case {option}: {listed}")
    return classes


def split_rows(classes: Sequence[Hashable], identities: Sequence[Hashable], parts: int = 2) -> list[np.ndarray]:
    """Training rows, then `parts` held-out tenths of each class. Copies of an item stay together.

    The split ignores --seed, so that runs can be compared.
    """
    members: dict[Hashable, list[Hashable]] = defaultdict(list)
    for identity, group in dict(zip(identities, classes)).items():
        members[group].append(identity)
    generator, part_of = np.random.default_rng(0), {}
    for group_members in members.values():
        size = (len(group_members) + 4) // 10
        for place, member in enumerate(generator.permutation(len(group_members))):
            part_of[group_members[member]] = 1 + place // size if place < parts * size else 0
    assigned = np.array([part_of[identity] for identity in identities])
    return [np.flatnonzero(assigned == part) for part in range(parts + 1)]
