"""The roles of a table's columns and the order of its rows, which are the same in a file and in memory."""

import gzip
import io
import wave
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from edgernn import InputError
from edgernn.tables.options import use_table_options
from edgernn.tables.sensors import open_sensors
from edgernn.tables.series import read_readings
from edgernn.tasks.columns import ChannelReader

VALUES = [12.5, 18.0, 11.0, 31.0, 4.0, 52.0]
DATES = pd.date_range("2024-01-01", periods=6)


@pytest.fixture(params=["file", "DataFrame", "records"])
def read(request, tmp_path):
    """Returns the channels of a table that is given as a dict of columns or as a DataFrame."""

    def read_channels(columns, names=(), channel_count=1, newest_row_count=None):
        table = pd.DataFrame(columns)
        if request.param == "file":
            table.to_csv(table := tmp_path / "table.csv", index=False)
        elif request.param == "records":
            table = table.to_dict("records")
        values, _ = ChannelReader(list(names), channel_count, "the series").read(table, newest_row_count)
        return (values[:, 0] if channel_count == 1 else values).tolist()

    return read_channels


@pytest.fixture
def write_file(tmp_path):
    def write(content):
        (tmp_path / "table.csv").write_text(content)
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    "columns",
    [
        {"month": ["Oct", "Nov", "Dec", "Jan", "Feb", "Mar"]},
        {"Monat": ["Januar", "Februar", "März", "April", "Mai", "Juni"]},
        {"month": [10, 11, 12, 1, 2, 3]},
        {"day": ["Thu", "Fri", "Mon", "Tue", "Wed", "Thu"]},
        {"day": [28, 29, 30, 1, 2, 3]},
        {"time": ["21:00", "22:00", "23:00", "00:00", "01:00", "02:00"]},
        {"week": [f"Week {week}" for week in range(7, 13)]},
        {"when": [f"{year}/{year - 1999:02}" for year in range(2008, 2014)]},
        {"when": ["Dec 29", "Dec 30", "Dec 31", "Jan 1", "Jan 2", "Jan 3"]},
        {"when": pd.period_range("2023Q3", periods=6, freq="Q")},
        {"when": pd.date_range("2024-01-01", periods=6, freq="W").strftime("%G-W%V")},
        {"when": DATES.strftime("%a %b %d %H:%M:%S UTC %Y")},
        {"when": DATES.strftime("%Y年%m月%d日")},
        {"when": pd.date_range("2024-10-26 23:00", periods=6, freq="h", tz="Europe/Berlin").strftime("%F %R %Z")},
        {"elapsed": pd.to_timedelta(range(0, 72, 12), unit="h")},
        {"logged": [1_700_000_000 + 60 * step + step % 2 for step in range(6)]},
        {"key": [20231229, 20231230, 20231231, 20240101, 20240102, 20240103]},
        {"campaign": range(2019, 2025)},
        {"date": [45293, 45294, 45295, 45296, 45299, 45300]},  # Excel's serial numbers, with a weekend
        {"t": np.arange(6) / 50},
        {"T": range(6)},
        {"month": ["1-10", "1-11", "1-12", "2-01", "2-02", "2-03"]},
        {"year": [2023] * 3 + [2024] * 3, "t": range(6)},
        {"date": ["2023-11-14"] * 2 + ["2023-11-15"] * 4, "ts": range(1_700_000_000, 1_700_021_600, 3600)},
        {"date": "2024-01-01", "time": [f"{hour:02}:00" for hour in range(8, 14)]},
        {"date": ["2024-01-01"] * 3 + ["2024-01-02"] * 3, "hour": [22, 23, 24, 1, 2, 3]},
        {"year": [2023] * 3 + [2024] * 3, "month": ["Oct", "Nov", "Dec", "Jan", "Feb", "Mar"]},
        {"year": [2020] * 3 + [2021] * 3, "week": [51, 52, 53, 1, 2, 3]},
        {"month": [2, 2, 2, 3, 3, 3], "day": [27, 28, 29, 1, 2, 3]},
        {"closed_at": pd.NaT, "exported": pd.Timestamp("2025-01-01"), "when": DATES},
        {"due": DATES[[3, 1, 2, 0, 5, 4]], "when": DATES},
        {"date": DATES, "hour": [9, 3, 17, 8, 8, 1], "id": range(6, 0, -1)},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_time_column_gives_the_order(columns, read):
    frame = pd.DataFrame({"sales": VALUES} | columns)
    assert read(frame) == read(frame[::-1]) == VALUES


@pytest.mark.parametrize(
    "columns",
    [
        {"T": [25.3, 24.1, 22.0, 21.8, 19.1, 18.9]},
        {"step": [5400, 7100, 3000, 9800, 1200, 8000]},
        {"time": [61.2, 60.1, 63.0, 59.9, 62.7, 60.4]},
        {"day": [13.5, 12.25, 11.0, 9.5, 9.25, 7.0]},
        {"pace": ["5:30", "5:10", "5:45", "5:05", "5:50", "5:20"]},
        {"population": [1_410_000_000 - 5_100_000 * step - step**2 for step in range(6)]},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_measurements_are_not_read_as_times(columns, read):
    assert read({"value": VALUES} | columns) == VALUES


@pytest.mark.parametrize("name", ["T", "NO", "day", "step", "index", "time"])
def test_reserved_name_is_a_channel_beside_dates(name, read):
    assert read({"date": DATES[::-1], name: VALUES[::-1]}) == VALUES


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"date": [*DATES[:5].strftime("%F"), "Total"]}, "'Total' is not a time"),
        ({"date": [*DATES[:3], pd.NaT, *DATES[4:]]}, "is not a time"),
        ({"year": [2019, 2020, None, 2022, 2023, 2024]}, "is not a time"),
        ({"year": [2019, 2023, 2020, 2024, 2021, 2022]}, "out of order"),
        ({"step": [3, 0, 5, 1, 4, 2]}, "out of order"),
        ({"date": ["01/13/2024", "01/14/2024", "15/01/2024", "01/16/2024", "01/17/2024", "01/18/2024"]}, "'15/01"),
        ({"ordered": DATES, "due": DATES[::-1]}, "opposite directions"),
        ({"store": list("ABCABC")}, "a series for each value of 'store'"),
        ({"store_id": [1, 1, 1, 2, 2, 2]}, "a series for each value of 'store_id'"),
        ({"kind": ["buy", "sell"] * 3}, "a series for each value of 'kind'"),
        ({"date": DATES, "sensor": list("ABABAB")}, "a series for each value of 'sensor'"),
        ({"id": range(6, 0, -1)}, "the newest may come first"),
        ({"name": [*"abcde", "Total"]}, "looks like a summary"),
    ],
)
def test_invalid_order_is_rejected(columns, cause, read):
    with pytest.raises(InputError, match=cause):
        read(columns | {"sales": VALUES})


@pytest.mark.parametrize("direction", [1, -1])
def test_only_the_newest_rows_must_be_complete(direction, read):
    frame = pd.DataFrame({"date": pd.bdate_range("2024-01-01", periods=40), "close": np.arange(40.0)})
    frame.loc[2, "close"] = np.nan
    frame = frame.drop(index=range(20, 30))[::direction]
    assert read(frame, newest_row_count=10) == list(range(30, 40))
    with pytest.raises(InputError, match="unlike the others"):
        read(frame, newest_row_count=11)


def test_old_repeated_hour_is_accepted_but_a_second_series_is_not(read):
    times = pd.date_range("2024-10-27", periods=40, freq="15min", tz="Europe/Berlin").tz_localize(None)
    assert read({"time": times, "load": np.arange(40.0)}, newest_row_count=3) == [37, 38, 39]
    with pytest.raises(InputError, match="out of order"):
        read({"time": [*DATES, *DATES], "load": VALUES * 2}, newest_row_count=3)


def test_model_without_channel_names_rejects_named_columns(read):
    with pytest.raises(InputError, match="convert --columns"):
        read({"open": VALUES, "volume": VALUES[::-1]}, channel_count=2)


@pytest.mark.parametrize("names", [[], ["open", "volume"]])
def test_columns_without_names_are_read_by_position(names, write_file):
    array, reader = np.array([[1.5, 2], [3, 4]]), ChannelReader(names, 2, "the series")
    for table in (pd.DataFrame(array), write_file("1.5,2\n3,4\n")):
        assert reader.read(table)[0].tolist() == array.tolist()


def test_calendar_fields_that_are_channels_still_give_the_order(read):
    frame = pd.DataFrame({"year": [2023] * 3 + [2024] * 3, "month": [10, 11, 12, 1, 2, 3], "sales": VALUES})
    for names in (["month", "sales"], ["year", "month", "sales"]):
        assert read(frame[::-1], names, len(names)) == frame[names].to_numpy().tolist()


@pytest.mark.parametrize("index", [DATES.to_period("M") + np.arange(6), pd.RangeIndex(2019, 2025, name="year")])
def test_pandas_index_gives_the_order(index):
    values, _ = ChannelReader([], 1, "the series").read(pd.Series(VALUES, index)[::-1])
    assert values.tolist() == VALUES


def test_pandas_row_numbers_are_not_times():
    series = pd.Series(VALUES, [1990, 1991, 1992, 1995, 1996, 1997])
    assert ChannelReader([], 1, "the series").read(series)[0].tolist() == VALUES


def test_cached_layout_does_not_outlive_the_column_types():
    reader = ChannelReader([], 1, "the series")
    assert reader.read({"a": DATES, "b": VALUES})[0][:, 0].tolist() == VALUES
    assert reader.read({"a": VALUES[::-1], "b": DATES[::-1]})[0][:, 0].tolist() == VALUES
    for dates, ids in ((DATES[:2], [1, 0]), (["2024-01-01", "2024-01-02"], ["Week 3", "Week 2"])):
        reader.read({"id": dates, "sales": [1.0, 2.0]})
        assert reader.read({"id": ids, "sales": [1.0, 2.0]})[0][:, 0].tolist() == [1, 2]


def test_unused_numeric_columns_are_reported_once(caplog):
    frame = pd.DataFrame({"date": DATES, "value": VALUES, "price": 3.5, "note": "x"})
    for names, expected_count in ((["value"], 0), ([], 1)):
        reader = ChannelReader(names, 1, "the series")
        for _ in range(3):
            reader.read(frame)
        assert len(caplog.messages) == expected_count
    assert "not channels: 'price';" in caplog.text


def test_extra_columns_have_the_same_row_order(write_file):
    readings = read_readings(write_file("year,x,y\n2024,2,20\n2023,1,10\n"), extra_columns=["y"])
    assert (readings.values.tolist(), readings.extra_values.tolist()) == ([[1], [2]], [[10], [20]])
    assert readings.times == [datetime(2023, 1, 1), datetime(2024, 1, 1)]


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("Month;value\n01.2024;1.200\n02.2024;980\n", "--decimal", {"decimal": ","}, [1200, 980]),
        ("value;version\n1.200;2.1\n1.100;2.2\n", "--decimal", {"decimal": "."}, [1.2, 1.1]),
        ("date,v\n01/02/2024,1\n02/01/2024,2\n", "--date-format", {"date_format": "%d/%m/%Y"}, [2, 1]),
        ("a,b,v\n2024-01,2020-02,1\n2024-02,2020-01,2\n", "--time-column", {"time_column": "b"}, [2, 1]),
        ("shift,v\nam,1\npm,2\nam,3\npm,4\n", "--time-column none", {"time_column": "none"}, [1, 2, 3, 4]),
        ("step,v\n1,1\n2,2\n9,3\n", "--time-column none", {"time_column": "none"}, [1, 2, 3]),
    ],
)
def test_error_names_the_option_that_resolves_it(content, flag, options, expected, write_file):
    with pytest.raises(InputError, match=flag):
        read_readings(write_file(content))
    with use_table_options(**options):
        assert read_readings(write_file(content)).values[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("value;other\n1,200;20,5\n1,350;21,5\n", [1.2, 1.35]),
        ("value;other\n9.812;0.123\n9.807;0.118\n", [9.812, 9.807]),
        ("value;version\n1.200;2.1\n1.100,5;2.2\n", [1200, 1100.5]),
    ],
)
def test_decimal_mark_comes_from_the_column_or_from_like_measurements(content, expected, write_file):
    assert read_readings(write_file(content)).values[:, 0].tolist() == expected


@pytest.mark.parametrize(
    "header", ["date,close\n,USD\n", "Details,Values\ndate,close\n", "Price,close\nTicker,ACME\nDate,\n"]
)
def test_header_may_have_several_rows(header, write_file):
    path = write_file(header + "2024-01-02,2\n2024-01-01,1\n")
    assert read_readings(path, ["close"]).values.tolist() == [[1], [2]]


def test_descending_temperature_is_ambiguous_with_a_time(read):
    with pytest.raises(InputError, match="'T' descends"):
        read({"value": VALUES[:3], "T": [25, 24, 23]})


def test_binary_file_error_names_its_format(tmp_path):
    with wave.open(audio := io.BytesIO(), "wb") as clip:
        clip.setparams((1, 2, 8000, 0, "NONE", ""))
        clip.writeframes(bytes(range(200)))
    parquet = pd.DataFrame({"value": VALUES}).to_parquet()
    for content, name in ((audio.getvalue(), "WAV audio"), (parquet, "Parquet"), (gzip.compress(b"1\n2\n"), "gzip")):
        (tmp_path / "table.csv").write_bytes(content)
        with pytest.raises(InputError, match=name):
            read_readings(tmp_path / "table.csv")


def create_sensor_frame(row_count=40):
    values = np.random.default_rng(0).normal(20, 3, (row_count, 6)).round(2)
    frame = pd.DataFrame(values, columns=["NO", "T", "day", "state", "unit", "run"])
    times = pd.date_range("2024-01-01", periods=row_count, freq="s")
    return frame.assign(timestamp=times, label=np.repeat(["a", "A"], row_count // 2)), values


@pytest.mark.parametrize("direction", [1, -1])
def test_sensor_channels_may_have_reserved_names(direction, write_file, caplog):
    frame, values = create_sensor_frame()
    with open_sensors(write_file(frame.assign(id=range(40))[::direction].to_csv(index=False))) as table:
        stretches = list(table.stretches())
    assert [(stretch.label, stretch.recording) for stretch in stretches] == [("a", 0), ("A", 0)]
    np.testing.assert_array_equal(np.concatenate([stretch.values for stretch in stretches]), values)
    assert "not channels: 'id';" in caplog.text


@pytest.mark.parametrize(("window", "hop"), [(128, 50), (10, 700)])
def test_sensor_windows_continue_across_blocks(window, hop, write_file):
    frame, values = create_sensor_frame(5000)
    with open_sensors(write_file(frame.to_csv(index=False))) as table:
        windows = list(table.windows(window, hop))
    starts = [offset + start for offset in (0, 2500) for start in range(0, 2500 - window + 1, hop)]
    assert [stretch.line - 2 for stretch in windows] == starts
    np.testing.assert_array_equal([w.values for w in windows], [values[start : start + window] for start in starts])


def test_stray_label_spelling_does_not_end_a_stretch(write_file, caplog):
    frame = create_sensor_frame()[0].assign(label=["walk"] * 10 + ["Walk"] + ["walk"] * 29)
    with open_sensors(write_file(frame.to_csv(index=False))) as table:
        assert [len(stretch.values) for stretch in table.stretches()] == [40]
    assert caplog.text.count("'walk' and 'Walk' are read as one class") == 1


def test_interleaved_sensors_are_rejected(write_file):
    path = write_file(create_sensor_frame()[0].assign(source=["wrist", "ankle"] * 20).to_csv(index=False))
    with pytest.raises(InputError, match="a series for each value of 'source'"), open_sensors(path):
        pass


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
        "%d.%m.%Y %H:%M Uhr",
        "%d.%m.%Y %H.%M.%S",
        "%d.%m.%Y %H:00 - %d.%m.%Y %H:59",
        "%Y-%m-%d/%Y-%m-%d",
        "KW %V/%Y",
    ],
)
def test_uncommon_date_spellings_give_the_order(date_format, read):
    texts = pd.date_range("2024-01-08 21:00", periods=6, freq="7D").strftime(date_format)
    assert read({"Zeitraum": texts[::-1], "sales": VALUES[::-1]}) == VALUES


def test_time_of_day_with_points(read):
    table = {"Date": "29/02/2024", "Time": [f"{hour}.00.00" for hour in range(23, 17, -1)], "sales": VALUES[::-1]}
    assert read(table) == VALUES


@pytest.mark.parametrize(
    "texts",
    [DATES[::-1].strftime("run_%Y-%m-%d_final"), DATES[[3, 0, 5, 1, 4, 2]].strftime("%b %d")],
    ids=["unsupported format", "shuffled, without a year"],
)
def test_unusable_dates_are_not_ignored(texts, read):
    with pytest.raises(InputError, match="'Zeitraum' may hold times"):
        read({"Zeitraum": texts, "sales": VALUES})


def test_gap_error_says_to_reverse_a_newest_first_table(read):
    dates = pd.date_range("2024-01-01", periods=20)[[0, 1, 2, 3, 4, 19]]
    with pytest.raises(InputError, match="reverse the rows and"):
        read({"date": dates[::-1], "sales": VALUES})


def test_dict_of_indexed_columns():
    table = pd.DataFrame({"sales": VALUES}, index=DATES)[::-1].to_dict()
    assert ChannelReader([], 1, "the series").read(table)[0][:, 0].tolist() == VALUES


def test_point_is_ambiguous_beside_tabs_and_dotted_dates(write_file):
    with pytest.raises(InputError, match="--decimal"):
        read_readings(write_file("Datum\tUmsatz\n01.03.2024\t8.116\n02.03.2024\t980\n"))
    assert read_readings(write_file("date\tv\n2024-03-01\t8.116\n2024-03-02\t9\n")).values[0, 0] == 8.116
    assert read_readings(write_file("Data;Vendas\n01/03/2024;R$ 8.116,50\n")).values[0, 0] == 8116.5
