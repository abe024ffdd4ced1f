"""Scores for a classifier."""

import math
from collections import Counter
from functools import lru_cache
from typing import Any

from edgernn.errors import InputError
from edgernn.evaluation.cases import Case
from edgernn.evaluation.mistakes import SHOWN, WorstMistakes
from edgernn.results import Result
from edgernn.tables.labelled import label_key, tidy_label
from edgernn.terminal import line_width, shortened, table, wrapped

_MOST_UNKNOWN_LABELS = 1000
_CONFUSIONS = 20
_Z_95 = 1.959964


def wilson_interval(right: int, rows: int) -> list[float]:
    """Where the true accuracy lies, with 95% confidence. It holds for few rows and near 100% too."""
    centre = right + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(right * (rows - right) / rows + _Z_95**2 / 4)
    return [max(0.0, (centre - spread) / (rows + _Z_95**2)), min(1.0, (centre + spread) / (rows + _Z_95**2))]


class LabelMatcher:
    """Finds the model's label for a label as a file spells it."""

    def __init__(self, labels: list[str]) -> None:
        self._by_name = {tidy_label(label): label for label in labels} | {label: label for label in labels}
        key_counts = Counter(map(label_key, labels))
        # Case and punctuation are ignored only where that leaves one of the model's labels.
        self._by_key = {key: label for label in labels if key_counts[key := label_key(label)] == 1}
        # A file may give each class by its index, unless the model's own labels are numbers.
        has_numbers = any(key.lstrip("-").isdecimal() for key in key_counts)
        self._by_index = {} if has_numbers else {str(index): label for index, label in enumerate(labels)}
        self.has_matched_index = False

    def find_label(self, name: str) -> str | None:
        if (label := self._by_name.get(name, self._by_name.get(tidy_label(name)))) is not None:
            return label
        if (key := label_key(name)) in self._by_index:
            self.has_matched_index = True
            return self._by_index[key]
        return self._by_key.get(key)


class LabelScorer:
    counts_refusals = True

    def __init__(self, labels: list[str], place: str) -> None:
        self._labels, self._place = labels, place
        self._matcher = LabelMatcher(labels)
        self._unknown: dict[str, str] = {}
        self._pairs: Counter[tuple[str, str | None]] = Counter()
        self._mistakes = WorstMistakes()
        self._model_label = lru_cache(4096)(self._look_up)

    def add(self, case: Case, result: Result | None) -> None:
        truth = self._model_label(str(case.truth))
        self._pairs[truth, result.label if result else None] += 1
        if result and result.label != truth:
            mistake = {"line": case.line, "label": truth, "predicted": result.label, "score": result.score}
            self._mistakes.add(result.score, mistake | ({"input": case.item} if isinstance(case.item, str) else {}))

    def scores(self) -> dict[str, Any]:
        actual, predicted = Counter[str](), Counter[str | None]()
        for (truth, guess), count in self._pairs.items():
            actual[truth] += count
            predicted[guess] += count
        classes = {
            label: _class_scores(self._pairs[label, label], actual[label], predicted[label])
            for label in (*self._labels, *self._unknown.values())
            if actual[label] or predicted[label]
        }
        right = sum(self._pairs[label, label] for label in classes)
        confusions = [(pair, count) for pair, count in self._pairs.most_common() if pair[0] != pair[1]]
        return {
            "accuracy": right / actual.total(),
            "accuracy_interval": wilson_interval(right, actual.total()),
            "macro_f1": sum(scores["f1"] for scores in classes.values()) / len(classes),
            "classes": classes,
            "unknown_labels": {label: actual[label] for label in self._unknown.values()},
            "confusions": [{"label": a, "predicted": b, "rows": count} for (a, b), count in confusions[:_CONFUSIONS]],
            "mistakes": self._mistakes.worst_first(),
        }

    def text(self, scores: dict[str, Any]) -> str:
        low, high = scores["accuracy_interval"]
        summary = [
            ["accuracy", f"{scores['accuracy']:.1%}", f"(95% interval: {low:.1%} to {high:.1%})"],
            ["macro F1", f"{scores['macro_f1']:.1%}", ""],
        ]
        parts = [table(summary, "<>"), *map(wrapped, self._remarks(scores)), _class_table(scores["classes"])]
        if scores["confusions"]:
            parts.append("Commonest confusions\n" + _confusion_table(scores["confusions"][:SHOWN]))
        if scores["mistakes"]:
            parts.append("Most confident mistakes\n" + _mistake_table(scores["mistakes"][:SHOWN], self._place))
        return "\n\n".join(parts)

    def _look_up(self, name: str) -> str:
        if (label := self._matcher.find_label(name)) is not None:
            return label
        if len(self._unknown) == _MOST_UNKNOWN_LABELS:
            raise InputError(
                f"the file has over {len(self._unknown):,} labels that the model lacks; pass --label-column"
            )
        return self._unknown.setdefault(label_key(name), tidy_label(name))

    def _remarks(self, scores: dict[str, Any]) -> list[str]:
        remarks = []
        if unknown := scores["unknown_labels"]:
            names = ", ".join(repr(shortened(name, 40)) for name in list(unknown)[:10]) + ", ..." * (len(unknown) > 10)
            remarks.append(
                f"The model lacks these labels, so their rows ({sum(unknown.values()):,}) are wrong: {names}"
            )
        if self._matcher.has_matched_index:
            remarks.append(f"The file's labels are read as the numbers of classes, with 0 for {self._labels[0]!r}.")
        return remarks


def _class_scores(right: int, actual: int, predicted: int) -> dict[str, float]:
    precision, recall = right / max(predicted, 1), right / max(actual, 1)
    return {"precision": precision, "recall": recall, "f1": 2 * right / (actual + predicted), "rows": actual}


def _class_table(classes: dict[str, dict[str, float]]) -> str:
    rows = [
        [shortened(label, line_width() - 38), *(f"{s[k]:.1%}" for k in ("precision", "recall", "f1")), f"{s['rows']:,}"]
        for label, s in classes.items()
    ]
    return table([["label", "precision", "recall", "F1", "rows"], *rows], "<>>>>")


def _confusion_table(confusions: list[dict[str, Any]]) -> str:
    width = (line_width() - 11) // 2
    rows = [
        [f"{c['rows']:,}", shortened(c["label"], width), shortened(c["predicted"] or "(no answer)", width)]
        for c in confusions
    ]
    return table([["rows", "label", "predicted"], *rows], ">")


def _mistake_table(mistakes: list[dict[str, Any]], place: str) -> str:
    """Each input has a line of its own, since labels can fill the width."""
    width = (line_width() - 19) // 2
    rows = [
        [str(m["line"]), f"{m['score']:.3f}", shortened(m["label"], width), shortened(m["predicted"], width)]
        for m in mistakes
    ]
    header, *lines = table([[place, "score", "label", "predicted"], *rows], ">>").splitlines()
    indent = header.index("score")
    for number, mistake in enumerate(mistakes):
        if "input" in mistake:
            lines[number] += f'\n{" " * indent}"{shortened(mistake["input"], line_width() - indent - 2)}"'
    return "\n".join([header, *lines])
