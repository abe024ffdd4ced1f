"""Character and word error rates."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from edgernn.evaluation.cases import Case
from edgernn.evaluation.mistakes import SHOWN, WorstMistakes
from edgernn.results import Result
from edgernn.terminal import line_width, shortened, table


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """The fewest insertions, deletions and substitutions that turn one into the other."""
    above = list(range(len(second) + 1))
    for row, ours in enumerate(first, 1):
        costs = [row]
        for column, theirs in enumerate(second):
            costs.append(min(above[column] + (ours != theirs), above[column + 1] + 1, costs[-1] + 1))
        above = costs
    return above[-1]


class TranscriptScorer:
    counts_refusals = False  # a clip that is missing or unreadable says nothing about the model

    def __init__(self, place: str) -> None:
        self._place = place
        self._counts: Counter[str] = Counter()
        self._mistakes = WorstMistakes()

    def add(self, case: Case, result: Result | None) -> None:
        truth, text = (" ".join(words.split()) for words in (str(case.truth), result.text if result else ""))
        self._counts.update(characters=len(truth), words=len(truth.split()), exact=int(truth == text))
        if truth != text:
            errors = edit_distance(truth, text)
            self._counts.update(character_errors=errors, word_errors=edit_distance(truth.split(), text.split()))
            self._mistakes.add(errors, {"line": case.line, "text": truth, "predicted": text, "errors": errors})
        self._counts["rows"] += 1

    def scores(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "character_error_rate": counts["character_errors"] / max(counts["characters"], 1),
            "word_error_rate": counts["word_errors"] / max(counts["words"], 1),
            "accuracy": counts["exact"] / counts["rows"],
            "mistakes": self._mistakes.worst_first(),
        }

    def text(self, scores: dict[str, Any]) -> str:
        rates = {"character error rate": "character_error_rate", "word error rate": "word_error_rate"}
        text = table(
            [[name, f"{scores[key]:.1%}"] for name, key in (rates | {"wholly right": "accuracy"}).items()], "<>"
        )
        width = (line_width() - 11) // 2
        rows = [
            [str(m["line"]), shortened(m["text"], width), shortened(m["predicted"] or "(nothing)", width)]
            for m in scores["mistakes"][:SHOWN]
        ]
        return text + "\n\nWorst mistakes\n" + table([[self._place, "text", "predicted"], *rows], ">") if rows else text
