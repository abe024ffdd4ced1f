"""The JavaScript wrapper reads objects of columns and arrays of records as Python reads dicts and lists of them."""

from datetime import datetime, timedelta
from math import nan

import pytest
from javascript_calls import (
    REJECTED,
    Literal,
    assert_same_outcomes,
    call_model,
    call_stream,
    run_in_node,
    run_in_python,
)
from random_models import L, keras, randomise

from edgernn_build import convert

VALUES = [12.0, 18.5, 25.0, 9.0, 40.0, 52.0, 47.5, 33.0]
DAYS = [datetime(2024, 1, 28) + timedelta(days=index) for index in range(8)]
HOURS = [datetime(2024, 1, 31, 20) + timedelta(hours=index) for index in range(8)]
MONTHS = [datetime(2023 + month // 12, month % 12 + 1, 1) for month in range(8, 16)]


def format_times(times, pattern):
    return [time.strftime(pattern) for time in times]


ISO_DAYS = format_times(DAYS, "%F")
SUMMER_TIME = [f"2024-03-31T0{hour}:00+0{1 + (hour > 1)}:00" for hour in (0, 1, 3, 4, 5, 6, 7, 8)]
# Each is the time columns of eight rows, oldest first.
VALID_TIMES = [
    {"when": DAYS},
    {"when": [Literal(f'Temporal.PlainDate.from("{day:%F}")', day.date()) for day in DAYS]},
    {"when": [Literal(f'Temporal.ZonedDateTime.from("{text}[Europe/Berlin]")', text) for text in SUMMER_TIME]},
    *({"Date": format_times(DAYS, form)} for form in ("%F", "%Y/%m/%d", "%m/%d/%Y", "%d.%m.%Y", "%b %d, %Y", "%Y%m%d")),
    *({"month": format_times(MONTHS, form)} for form in ("%Y-%m", "%B %Y", "%b", "%m/%Y")),
    *({"time": format_times(HOURS, form)} for form in ("%FT%TZ", "%F %H:%M", "%H:%M", "%d/%m/%Y %I:%M %p")),
    {"date": format_times(HOURS, "%F"), "time": format_times(HOURS, "%H:%M")},
    {"date": format_times(HOURS, "%F"), "hour": [time.hour for time in HOURS]},
    {"year": [time.year for time in MONTHS], "month": [time.month for time in MONTHS]},
    {"quarter": [f"{year}-Q{quarter}" for year in (2023, 2024) for quarter in range(1, 5)]},
    {"date": [int(text) for text in format_times(DAYS, "%Y%m%d")]},
    {"date": [f"2024-01-{day:02}" for day in (4, 5, 8, 9, 10, 11, 12, 16)]},  # weekends and a holiday
    {"date": [f"2024-02-{day}" for day in range(23, 29)] + ["2024-03-01", "2024-03-02"]},  # no leap day
    *({name: list(range(2017, 2025))} for name in ("year", "fiscal_year", "x")),
    *({name: list(range(1_700_000_000, 1_700_000_480, 60))} for name in ("timestamp", "ts", "x")),
    {"createdAt": list(range(1_700_000_000_000, 1_700_000_008_000, 1000))},
    *({name: list(range(8))} for name in ("step", "t", "Time (s)")),
    {"year": [2023] * 4 + [2024] * 4, "step": list(range(8))},
    {"day": [5, 6, 7, 1, 2, 3, 4, 5]},
    {"date": ISO_DAYS, "store": ["A"] * 8, "id": list(range(8))},
]
INVALID_TIMES = [
    *(
        {"date": [*ISO_DAYS[:-1], cell]}
        for cell in (None, "Total", "2024-02-30", ISO_DAYS[-2], "2024-02-06", "2023-01-01")
    ),
    {"date": [*DAYS[:3], Literal("new Date(NaN)", None), *DAYS[4:]]},
    {"date": [DAYS[1], DAYS[0], *DAYS[2:]]},
    {"year": [*range(2016, 2023), 2024]},
    {"timestamp": [*range(1_700_000_000, 1_700_000_420, 60), nan]},
    {"date": ISO_DAYS, "when": DAYS[::-1], "time": ISO_DAYS[::-1]},
    {"store": ["A", "B"] * 4},
]


def create_tables(times):
    """Columns and records, in both orders."""
    columns = {**times, "Value": VALUES}
    records = [dict(zip(columns, row)) for row in zip(*columns.values())]
    return [columns, {name: cells[::-1] for name, cells in columns.items()}, records, records[::-1]]


@pytest.fixture(scope="module")
def named_forecaster(tmp_path_factory):
    model = randomise(keras.Sequential([keras.Input((3, 2)), L.GRU(3), L.Dense(1)]))
    scaler = {"scale_": [0.02, 0.1], "min_": [0, -1], "feature_names_in_": ["value", "wind speed"]}
    convert(model, path := tmp_path_factory.mktemp("named") / "model", scaler=scaler, target="value")
    return path


def test_times_order_the_rows_of_an_unnamed_series(artifacts, tmp_path):
    valid = [table for times in VALID_TIMES for table in create_tables(times)]
    invalid = [table for times in INVALID_TIMES for table in create_tables(times)]
    assert_same_outcomes(artifacts / "forecast", [call_model("predict", valid, invalid)], tmp_path)
    expected, *actual = run_in_python(artifacts / "forecast", [call_model("predict", [VALUES, *valid])])
    assert actual == [expected] * len(valid)


def test_the_channel_of_an_unnamed_series(artifacts, tmp_path):
    valid = [{"sales": VALUES}, {"sales": 5}, {"id": list(range(8)), "sales": VALUES, "note": list("abcdefgh")}]
    valid += [{"date": ISO_DAYS, "sales": list(map(str, VALUES))}, {"y": VALUES, "price": VALUES[::-1]}]
    valid.append(Literal(f'new Map([["sales", {VALUES}]])', {"sales": VALUES}))
    invalid = [{"a": VALUES, "b": VALUES}, {"date": ISO_DAYS}, {"value": []}, {"value": [1, None]}, {"value": [1, "x"]}]
    invalid += [[{"value": 1}, 2], [{"value": 1}, {"other": 2}], {"value": VALUES, "rank": list(range(8, 0, -1))}]
    invalid.append({"T": list(range(20, 28)), "sales": VALUES})  # a temperature, and so a second channel
    invalid += [{"label": ["a", "b", "Total"], "value": [1, 2, 3]}, {"value": [1, 2], "date": ISO_DAYS}]
    assert_same_outcomes(artifacts / "forecast", [call_model("predict", valid, invalid)], tmp_path)


def test_named_columns(named_forecaster, tmp_path):
    wind = {"Wind_Speed": [3, 1, 4, 1, 5, 9, 2, 6]}
    valid = [table for times in VALID_TIMES[::4] for table in create_tables(times | wind)]
    valid += create_tables({"date": ["2023-01-01", *ISO_DAYS[1:]], "wind speed": [None, *range(7)]})  # in unread rows
    valid.append({"value": VALUES, "wind speed": 2})
    invalid = [
        {"value": VALUES},
        {"value": VALUES[:2], "wind speed": [1, 2]},
        {"Value": VALUES, "VALUE": VALUES} | wind,
    ]
    invalid += create_tables(INVALID_TIMES[4] | wind)
    columns, newest_first, records, _ = create_tables({"date": DAYS} | wind)
    chunks = [records[0], records[1:3], newest_first, records[0], columns]
    sessions = [call_model("predict", valid, invalid), call_stream("predict", chunks, [{"value": 1}])]
    assert_same_outcomes(named_forecaster, sessions, tmp_path)


def test_an_unsupported_time_format_is_an_error(artifacts, tmp_path):
    """Python reads these, so ignoring the column would forecast a newest-first table backwards."""
    columns = [format_times(DAYS, pattern) for pattern in ("%m/%d/%y", "%d %b", "%a", "%c")]
    columns.append(format_times(HOURS, "%I %p"))
    columns += [format_times(MONTHS, pattern) for pattern in ("%b", "%m.%Y")]
    tables = [{"x": cells[::-1], "value": VALUES} for cells in columns]
    tables.append({"period": [f"Week {number}" for number in range(8, 0, -1)], "value": VALUES})
    assert run_in_node(artifacts / "forecast", [call_model("predict", tables)], tmp_path) == [REJECTED] * len(tables)
