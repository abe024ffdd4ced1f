"""Read the names of a model's outputs."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from edgernn_build.converter.loading.companions.contents import Source, only_one, reading
from edgernn_build.converter.loading.companions.id_tables import is_name_header
from edgernn_build.converter.loading.companions.numbering import as_text, bundled_lists, read_entries
from edgernn_build.converter.loading.companions.plain_data import LABEL_ENCODERS
from edgernn_build.converter.loading.companions.scaler_statistics import has_statistics
from edgernn_build.converter.loading.companions.stand_ins import Saved
from edgernn_build.errors import ConversionError

_REMEDY = "pass one label a line, a list, a mapping between labels and output numbers, or a LabelEncoder"
_PADDING_LABEL = "<pad>"
_MAPPING_KEYS = ("id2label", "label2id")


@dataclass(frozen=True)
class Labels:
    names: list[str]
    numbers: list[int] | None
    """The output of each name, if the source says; otherwise they are in the order of the outputs."""
    others: tuple[Labels, ...] = ()
    """The other lists of a file that bundles several."""

    @property
    def output_count(self) -> int:
        if self.others:
            raise ConversionError("the labels' file has several lists; pass just the one")
        return max(self.numbers) + 1 if self.numbers else len(self.names)

    def for_classes(self, count: int) -> list[str]:
        """One for each of `count` classes. Keras's Tokenizer numbers from 1, and leaves class 0 to padding."""
        if self.others:
            return self._the_list_of(count)
        if self.numbers == list(range(1, count)) and _PADDING_LABEL not in self.names:
            return [_PADDING_LABEL, *self.names]
        if self.numbers is None and len(self.names) == count + 1 and " " in self.names:  # it was a blank line
            return [name for name in self.names if name != " "]
        if len(self.names) != count:
            expected = "two: for 0, then for 1" if count == 2 else count
            raise ConversionError(
                f"{len(self.names)} labels were given, and the model's output needs {expected}; "
                f"the labels were read as {self.names!r:.200}"
            )
        if self.numbers not in (None, list(range(count))):
            raise ConversionError(
                f"the labels have the numbers {self.numbers!r:.80}; number them 0 to {count - 1}, or pass a list in "
                "the order of the outputs"
            )
        return self.names

    def _the_list_of(self, count: int) -> list[str]:
        fitting = [labels.names for labels in (self, *self.others) if len(labels.names) == count]
        if len(fitting) != 1:
            raise ConversionError(f"the labels' file has {len(fitting)} lists of {count} names; pass just the one")
        return fitting[0]

    def for_ctc(self, count: int, blank: int) -> list[str]:
        """One for each of `count` outputs, with the empty string for the blank."""
        if self.numbers is None:
            names = self._the_list_of(count - 1) if self.others else self.names
            if len(names) != count - 1:
                raise ConversionError(
                    f"{len(self.names)} symbols were given, and the model has {count - 1} besides the blank; "
                    "list every output but the blank, in order"
                )
            return [*names[:blank], "", *names[blank:]]
        by_number = dict(zip(self.numbers, self.names))
        if by_number.keys() != set(range(count)) - {blank}:
            raise ConversionError(
                f"the symbols have the numbers {self.numbers!r:.80}, and the model has {count} outputs with the "
                f"blank at {blank}; number every output but the blank, and pass --blank if it is elsewhere"
            )
        return [by_number.get(number, "") for number in range(count)]


def read_labels(source: Source) -> Labels:
    with reading(source, "labels", _REMEDY) as content:
        content = _extract_names(content)
        first, *others = map(_create_labels, bundled_lists(content) or [content])
        return replace(first, others=tuple(others))


def _create_labels(content: object) -> Labels:
    entries = read_entries(content)
    if not (names := [as_text(name) for name in entries.names]):
        raise ValueError("it is empty")
    if len(set(names)) != len(names):
        [(name, _)] = Counter(names).most_common(1)
        raise ValueError(f"it has the label {name!r:.80} twice")
    if entries.ids is None:
        return Labels(names, None)
    return Labels([name for _, name in sorted(zip(entries.ids, names))], sorted(entries.ids))


def _extract_names(content: Any) -> Any:
    """Return the names of an encoder or a Tokenizer, or those that a dict nests under a key."""
    content = only_one(content, lambda value: isinstance(value, Saved) and value.kind in LABEL_ENCODERS)
    if isinstance(content, Saved) and content.kind in (*LABEL_ENCODERS, "Tokenizer"):
        return _get_fitted_names(content)
    if not isinstance(content, dict):
        return content
    nested = {key: value for key, value in content.items() if isinstance(value, dict | list)}
    if nested and has_statistics(content):
        raise ValueError("it holds the statistics of a scaler")
    if mapping := next((nested[key] for key in _MAPPING_KEYS if key in nested), None):
        return mapping
    if len(nested) == 1 and (len(content) == 1 or any(map(is_name_header, nested))):
        return next(iter(nested.values()))
    return content


def _get_fitted_names(encoder: Saved) -> object:
    attributes = encoder.attributes
    if attributes.get("drop_idx_") is not None or attributes.get("_infrequent_enabled"):
        raise ValueError(f"its {encoder.kind} drops or groups categories, so they are not the model's outputs")
    match attributes:
        case {"classes_": names} | {"word_index": names} | {"categories_": [names]}:
            return names
        case {"categories_": [*columns]}:
            raise ValueError(f"its {encoder.kind} was fitted on {len(columns)} columns, not 1")
    raise ValueError(f"the {encoder.kind} was never fitted")
