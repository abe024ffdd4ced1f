"""Keep the few worst mistakes of a file of any length."""

import heapq
from typing import Any

SHOWN = 5
_KEPT = 20


class WorstMistakes:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, dict[str, Any]]] = []
        self._count = 0

    def add(self, badness: float, mistake: dict[str, Any]) -> None:
        self._count += 1
        heapq.heappush(self._heap, (badness, -self._count, mistake))  # of equals, the earliest stay
        if len(self._heap) > _KEPT:
            heapq.heappop(self._heap)

    def worst_first(self) -> list[dict[str, Any]]:
        return [mistake for *_, mistake in sorted(self._heap, reverse=True)]
