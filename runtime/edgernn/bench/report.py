"""The results of `bench`, as text for a terminal and as JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgernn.bench.plan import Measurement, Plan
from edgernn.terminal import line_width, significant, table, wrapped

Column = Callable[[Measurement], str]


@dataclass(frozen=True)
class Report:
    plan: Plan
    inputs: str
    """Where they came from, in words."""
    rows: list[Measurement]
    comparison: list[Measurement]

    def records(self, rows: list[Measurement]) -> list[dict[str, Any]]:
        return [
            {"artifact": str(self.plan.folder), "runner": row.runner}
            | ({"backend": row.engine.backend, "device": row.engine.device} if row.engine else {})
            | {"call": row.call, "stream": self.plan.streams, "threads": row.threads, "batch": row.batch}
            | ({"load_ms": row.load_ms, "peak_memory_mb": row.peak_memory_mb} if row.load_ms else {})
            | (dict(row.timing) if row.timing else {"error": row.problem})
            for row in rows
        ]

    def text(self) -> str:
        what = "single steps of " if self.plan.streams else ""
        window = f", in a window of {self.plan.window}" if self.plan.window else ""
        if window and self.plan.hop > 1:
            window += f" that runs the model once in {self.plan.hop} steps"
        parts = [
            wrapped(f"{self.plan.folder}, on {what}{self.inputs}{window}"),
            self._sweep_table(),
            *self._footprints(),
        ]
        if self.comparison:
            parts += ["\nrun beside other runtimes, on the same inputs and one thread", self._comparison_table()]
        return "\n".join(parts)

    def _sweep_table(self) -> str:
        columns: dict[str, Column] = {"back end": lambda row: row.runner, "call": lambda row: row.call}
        if self.plan.threads != [1]:
            columns["threads"] = lambda row: str(row.threads)
        if self.plan.batches != [1]:
            columns["batch"] = lambda row: f"{row.batch:,}"
        for name in ("p50", "p99", "max") if self.plan.streams else ("p50", "p95", "p99"):
            columns[f"{name} us"] = _timing_column(f"{name}_us")
        columns["steps/s" if self.plan.streams else "rows/s"] = _timing_column("rows_per_second")
        if max(map(len, _table(columns, self.rows, "<<").splitlines())) > line_width():
            columns.pop("p95 us", None)
        return _table(columns, self.rows, "<<")

    def _footprints(self) -> list[str]:
        lines = []
        for runner in dict.fromkeys(row.runner for row in self.rows if row.timing):
            rows = [row for row in self.rows if row.runner == runner and row.timing]
            peak = max(row.peak_memory_mb or 0 for row in rows)
            memory = f", and its process peaks at {peak:,.0f} MB" if peak else ""
            lines.append(f"{runner} loads in {rows[0].load_ms:,.0f} ms{memory}.")
        return lines

    def _comparison_table(self) -> str:
        def slowdown(row: Measurement) -> str:
            ours = [r.timing["p50_us"] for r in self.comparison if r.timing and r.engine and r.batch == row.batch]
            return significant(row.timing["p50_us"] / min(ours), 2) + "x" if row.timing else ""

        columns: dict[str, Column] = {"runtime": lambda row: row.runner}
        if self.plan.batches != [1]:
            columns["batch"] = lambda row: f"{row.batch:,}"
        columns |= {"p50 us": _timing_column("p50_us"), "p99 us": _timing_column("p99_us")}
        columns |= {"rows/s": _timing_column("rows_per_second"), "time": slowdown}
        return _table(columns, self.comparison, "<")


def _timing_column(key: str) -> Column:
    return lambda row: significant(row.timing[key], 3 if row.timing[key] >= 1 else 2) if row.timing else ""


def _table(columns: dict[str, Column], rows: list[Measurement], align: str) -> str:
    """A row that failed has its cause below the table, where there is room for it."""
    causes = list(dict.fromkeys(row.problem for row in rows if row.problem))
    cells = [[column(row) for column in columns.values()] for row in rows]
    first_time = list(columns).index("p50 us")
    for row, line in zip(rows, cells):
        if row.problem:
            line[first_time] = f"none [{causes.index(row.problem) + 1}]"
            if row.engine:  # it failed as a whole, and not in one call or batch
                line[1:first_time] = [""] * (first_time - 1)
    notes = [wrapped(f"[{number}] {cause}") for number, cause in enumerate(causes, 1)]
    return "\n".join([table([list(columns), *cells], align.ljust(len(columns), ">")), *notes])
