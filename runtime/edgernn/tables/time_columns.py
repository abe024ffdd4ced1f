"""Find the columns that hold the time of each row, from their names and their values."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.date_spelling import is_dotted_clock
from edgernn.tables.dates import classify_date
from edgernn.tables.options import NO_TIME_COLUMN, get_table_options
from edgernn.tables.order import is_descending
from edgernn.tables.table import name_key
from edgernn.tables.time_source import (
    TimeSource,
    has_months_with_points,
    parse_field_name,
    parse_time_column,
    parse_times,
)
from edgernn.tables.times import (
    SECONDS_PER_DAY,
    convert_numbers,
    get_epoch_scale,
    is_in_range,
    unpack_dates,
)
from edgernn.tables.typed import SAMPLE_ROWS, CellError, Column, TypedTable

FIELD_RANGES = {
    "year": (0, 2999),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 60),
}
FIELD_ALIASES = {"yr": "year", "mo": "month", "mon": "month", "dy": "day", "doy": "day", "hr": "hour"}
NEXT_FIELDS = {
    "year": ("month", "quarter", "week", "day"),
    "month": ("day",),
    "day": ("clock", "hour"),
    "date": ("clock", "hour"),
    "hour": ("minute",),
    "minute": ("second",),
}
TIMESTAMP_NAMES = ("date", "datetime", "date_time", "timestamp", "time_stamp", "time", "ds", "seconds")
TIME_COLUMNS = (*TIMESTAMP_NAMES, "epoch", "t", "step", "period", *FIELD_RANGES)
TIME_WORD = re.compile(
    r"(^|_)(ts|dt|fy|yr|sec|ms|millis|tick|elapsed|unix|epoch|zeit|jahr|datum|fecha|annee|timestep)s?(_|$)"
    r"|(year|month|week|day|date|time|stamp|period)s?(_|$)"
)
ROW_NUMBER_NAMES = ("", "id", "index", "no", "no.", "nr", "#", "row", "unnamed:_0")
_DATE_SAMPLE_SIZE = 9


def get_time_name(name: str) -> str | None:
    """The entry of TIME_COLUMNS that `name` is, also with a unit or a zone as in "Time (s)" and "timestamp_ms"."""
    key = re.sub(r"_?[(\[].*|_(s|ms|us|ns|sec|utc)$", "", name_key(name))
    key = FIELD_ALIASES.get(key, key)
    return key if key in TIME_COLUMNS else None


def is_row_number(column: Column) -> bool:
    key, numbers = name_key(column.name), column.number_sample
    if key not in ROW_NUMBER_NAMES or not column.is_integer:
        return False
    if key in ("no", "index"):  # also nitric oxide, and a price index
        return len(numbers) == 1 or _compute_regularity(numbers, 0) > 0.5
    return True


def is_time_like(column: Column) -> bool:
    """Whether a numeric column has the name and the values of a time, even if another column orders the rows."""
    if column.name.strip() == "T" or not get_time_name(column.name):  # beside another time, T is the temperature
        return False
    return _get_field(column) is not None or _is_named_counter(column)


def find_time_source(table: TypedTable, channels: Collection[int]) -> tuple[TimeSource | None, bool]:
    """The table's time, and whether any table with these columns has the same. `channels` were selected by name."""
    requested_name = get_table_options().time_column
    if requested_name == NO_TIME_COLUMN:
        return None, True
    if requested_name:
        index = table.index_of(requested_name)
        sources = [source for source in _list_dated_sources(table, ()) if source.indices[0] == index]
        return _select_source(table, sources or [_create_source(table, index)]), True
    others = [index for index in range(len(table.columns)) if index not in channels]
    dated_sources = list(_list_dated_sources(table, channels))
    varying_sources = [source for source in dated_sources if _count_distinct(table, source) > 1]
    if varying_sources:  # a finer time may stand beside a date or a year that repeats
        has_only_fields = all(source.roles[0] in FIELD_RANGES for source in varying_sources)
        for index in set(others).difference(*(source.indices for source in varying_sources)):
            is_epoch = bool(get_epoch_scale(table[index].number_sample)) and _is_unnamed_time(table[index])
            if is_epoch or (has_only_fields and not _get_field(table[index]) and _is_named_time(table[index])):
                varying_sources.append(_create_source(table, index))
    sources = (
        varying_sources
        or [_create_source(table, index) for index in others if _is_named_time(table[index])]
        or [_create_source(table, index) for index in others if _is_unnamed_time(table[index])]
        or [source for source in dated_sources if get_time_name(table.columns[source.indices[0]]) in TIMESTAMP_NAMES]
    )
    if not sources:
        return None, False
    first_column = table[sources[0].indices[0]]
    is_evident = not first_column.is_numeric or get_time_name(first_column.name) in ("year", *TIMESTAMP_NAMES)
    return _select_source(table, sources), is_evident and len(sources) == 1


def _create_source(table: TypedTable, index: int) -> TimeSource:
    return TimeSource((index,), (get_time_name(table.columns[index]) or "time",))


def _select_source(table: TypedTable, sources: list[TimeSource]) -> TimeSource:
    """The source with the most distinct times, then one with a documented name, then one that is in order."""
    if len(sources) == 1:
        return sources[0]
    ranks = [(_count_distinct(table, s), bool(get_time_name(table.columns[s.indices[0]]))) for s in sources]
    best_sources = [source for source, rank in zip(sources, ranks) if rank == max(ranks)]
    ordered_sources: dict[bool, TimeSource] = {}
    for source in best_sources:
        with suppress(CellError):
            for times in parse_times(table, source):
                if _compute_monotonicity(times.ticks) == 1:
                    ordered_sources.setdefault(is_descending(np.diff(times.ticks)), source)
    if len({source.indices[0] for source in ordered_sources.values()}) > 1:
        names = sorted(table.columns[source.indices[0]] for source in ordered_sources.values())
        remedy = table.describe_remedy("--time-column", "drop the one that is not the time of the rows")
        raise InputError(f"{table.name} has the time columns {names}, which run in opposite directions; {remedy}")
    return next(iter(ordered_sources.values()), best_sources[0])


def _list_dated_sources(table: TypedTable, channels: Collection[int]) -> Iterator[TimeSource]:
    """Date columns and timestamps, and each chain of calendar fields from the coarsest one on."""
    field_indices: dict[str, int] = {}
    chain_starts = []
    for index in range(len(table.columns)):
        time_name = get_time_name(table.columns[index])
        if index in channels and time_name not in FIELD_RANGES:
            continue
        column = table[index]
        if field := _get_field(column):
            field_indices.setdefault(field, index)
        elif index not in channels and (kind := _classify_column(column)) == "clock":
            field_indices.setdefault("clock", index)
        elif index not in channels and (kind == "date" or (kind and time_name == "date")):
            chain_starts.append(("date", index))
        elif index not in channels and time_name in TIMESTAMP_NAMES and _is_named_counter(column):
            chain_starts.append(("date" if time_name == "date" else "time", index))
    has_timestamp = bool(chain_starts)
    if first_field := next((name for name in ("year", "month", "day", "hour") if name in field_indices), None):
        chain_starts.append((first_field, field_indices[first_field]))
    for role, index in chain_starts:
        source = TimeSource((index,), (role,))
        while True:
            # Fields without a year may be features of each row, and so may any that the model takes as channels.
            is_certain = role not in FIELD_RANGES or (role == "year" and not set(source.indices) <= set(channels))
            is_possible = index not in channels or role == "year"
            if is_certain or (is_possible and not has_timestamp and _is_ordered(table, source, index in channels)):
                yield source
            next_fields = [name for name in NEXT_FIELDS.get(source.roles[-1], ()) if name in field_indices]
            if not next_fields:
                break
            source = TimeSource((*source.indices, field_indices[next_fields[0]]), (*source.roles, next_fields[0]))


def _classify_column(column: Column) -> str | None:
    """What `classify_date` returns for most of the cells, if most of the rows have one."""
    if isinstance(column.cells, np.ndarray):
        if column.cells.dtype.kind not in "Mm" or np.isnat(column.cells[:SAMPLE_ROWS]).mean() > 0.5:
            return None
        return "date" if column.cells.dtype.kind == "M" else "clock"
    sample = column.text_sample[:_DATE_SAMPLE_SIZE]
    if column.is_numeric and not get_table_options().date_format:
        is_evident = get_time_name(column.name) or any(cell.startswith("0") for cell in column.text_sample)
        return "date" if is_evident and has_months_with_points(column) else None
    if not sample or 2 * column.list_cells().count("") > min(len(column.cells), SAMPLE_ROWS):
        return None
    if (
        get_time_name(column.name) == "time"
        and all(map(is_dotted_clock, sample))
        and not all(map(classify_date, sample))
    ):
        return "clock"
    kind, count = Counter(map(classify_date, sample)).most_common(1)[0]
    return kind if 2 * count >= len(sample) else None


def _get_field(column: Column) -> str | None:
    """The calendar field that the column's name denotes, if its values agree."""
    field = get_time_name(column.name)
    if field not in FIELD_RANGES:
        return None
    if column.is_numeric:
        is_valid = (column.is_integer or field == "second") and is_in_range(column.number_sample, *FIELD_RANGES[field])
        if field == "year" and is_valid and column.number_sample.min() < 1000:  # two digits, or a count of years
            is_valid = column.number_sample.max() < 100 and _compute_monotonicity(column.number_sample) >= 0.75
        return field if is_valid else None
    valid_count = sum(parse_field_name(cell, field) is not None for cell in column.text_sample)
    return field if 2 * valid_count > len(column.text_sample) else None


def _is_named_time(column: Column) -> bool:
    """Whether a column with a documented name holds a counter, a time of day or a date without a year."""
    time_name = get_time_name(column.name)
    if not time_name or column.is_numeric:
        return bool(time_name) and _is_named_counter(column)
    if kind := _classify_column(column):
        return kind == "clock" or time_name in TIMESTAMP_NAMES or _is_ordered_column(column)
    digit_count = sum(any(map(str.isdecimal, cell)) for cell in column.text_sample)
    return time_name != "t" and 2 * digit_count > len(column.text_sample)


def _is_named_counter(column: Column) -> bool:
    """Whether the numbers under a documented name are times, unlike a temperature T, a step count or a lap time."""
    numbers, time_name = column.number_sample, get_time_name(column.name)
    if len(numbers) < 2:
        return len(numbers) == 1 and time_name != "t"
    if time_name == "t":
        ticks = np.unique(numbers) if _compute_monotonicity(numbers) == 1 else numbers  # interleaved series repeat
        if column.name.strip() == "T":  # a temperature, unless it counts from the start
            return _compute_regularity(ticks, 0.001) > 0.5 and 0 <= ticks.min() <= np.abs(np.diff(ticks)).min()
        return _compute_regularity(ticks, 0.3) > 0.5 or (len(ticks) >= 20 and _compute_monotonicity(numbers) > 0.95)
    if time_name in ("step", "period", "day", "week", "month", "quarter") and not column.is_integer:
        return _compute_regularity(numbers, 0.05) > 0.5
    if _compute_monotonicity(numbers) >= 0.75 or _is_absolute_time(numbers):
        return True
    distinct = np.unique(numbers)  # shuffled rows are rejected later, as out of order
    return len(distinct) == len(numbers) and _compute_regularity(distinct, 0.01) >= 0.9


def _is_unnamed_time(column: Column) -> bool:
    """Whether the values alone, or with a word such as "year" in the name, show that a column is the time."""
    if not column.is_numeric:
        return _classify_column(column) is not None and _is_ordered_column(column)
    numbers, key = column.number_sample, name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[(\[\])]", "_", column.name))
    if len(numbers) < 2 or _compute_monotonicity(numbers) < 0.9:
        return False
    has_time_word = bool(TIME_WORD.search(key)) and not re.search(r"(^|_)per_", key)
    if key in ROW_NUMBER_NAMES and numbers.max() < 1e5:  # a slice of row numbers can look like years
        return False
    if not _is_absolute_time(numbers):
        return has_time_word and len(numbers) > 2 and _compute_regularity(numbers, 0.01) >= 0.75
    ticks = convert_numbers(np.unique(numbers), "time")[0].ticks
    return has_time_word or (len(ticks) > 2 and _compute_regularity(ticks, 0.11) >= 0.6 and _has_time_step(ticks))


def _has_time_step(ticks: np.ndarray) -> bool:
    """Whether the median step is that of a clock or a calendar, unlike that of a meter reading or a population."""
    seconds = float(np.median(np.diff(ticks))) / (get_epoch_scale(ticks) or 1)
    days = seconds / SECONDS_PER_DAY
    return days < 1 or any(low <= days <= high for low, high in ((1, 1), (7, 7), (28, 31), (90, 92), (365, 366)))


def _is_absolute_time(numbers: np.ndarray) -> bool:
    """Whether they are Unix times, or years or dates such as 20240131 from 1700 to 2100."""
    dates = unpack_dates(numbers)
    is_plausible = dates is not None and is_in_range(dates.ticks / SECONDS_PER_DAY / 365.25 + 1970, 1699, 2101)
    return is_plausible or get_epoch_scale(numbers) is not None


def _is_ordered_column(column: Column) -> bool:
    """Cells that are not times are left for `parse_times` to reject."""
    cells = column.cells
    sample = cells if isinstance(cells, np.ndarray) else [cell for cell in column.text_sample if classify_date(cell)]
    with suppress(CellError):
        interpretations = parse_time_column(Column(column.name, sample, None), "time")
        return any(_compute_monotonicity(times.ticks) >= 0.75 for times in interpretations)
    return False


def _is_ordered(table: TypedTable, source: TimeSource, is_strict: bool) -> bool:
    try:
        ticks = parse_times(table, source)[0].ticks
    except CellError:
        return not is_strict  # so that the invalid row is reported
    if is_strict:
        return _compute_monotonicity(ticks) == 1 and bool(np.diff(ticks).all())
    is_permutation = len(np.unique(ticks)) == len(ticks) and _compute_regularity(np.sort(ticks), 0.11) >= 0.9
    return is_permutation or _compute_monotonicity(ticks) >= 0.75


def _compute_monotonicity(numbers: np.ndarray) -> float:
    """The fraction of the non-zero steps that have the commoner sign, or 0 if there are none."""
    steps = np.diff(numbers)
    return max(int((steps > 0).sum()), int((steps < 0).sum())) / max(int(np.count_nonzero(steps)), 1)


def _compute_regularity(numbers: np.ndarray, tolerance: float) -> float:
    """The fraction of the steps that are within a relative `tolerance` of a non-zero median step."""
    steps = np.diff(numbers)
    median_step = np.sort(steps)[len(steps) // 2] if len(steps) else 0
    return float(np.mean(np.abs(steps - median_step) <= tolerance * abs(median_step))) if median_step else 0.0


def _count_distinct(table: TypedTable, source: TimeSource) -> int:
    return len(set(zip(*(table[index].list_cells() for index in source.indices))))
