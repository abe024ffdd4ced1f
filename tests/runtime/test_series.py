"""Numbers, dates, series and sensor tables as people write them."""

import io
import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from edgernn import InputError
from edgernn.cli.rows import item_of, row_blocks
from edgernn.tables.numbers import NumberParser, parse_list
from edgernn.tables.sensors import open_sensors
from edgernn.tables.series import read_readings

START = datetime(2023, 1, 1)
DAYS = [START + timedelta(n) for n in range(150)]
MONTHS = [datetime(2019 + n // 12, n % 12 + 1, 1) for n in range(40)]
MINUTES = [START + timedelta(minutes=5 * n) for n in range(200)]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "s").write_bytes(content.encode())
        return tmp_path / "s"

    return save


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.50", "987.25", "1,200"], [1234.5, 987.25, 1200]),
        (["1.234,5", "1.200", "1,200"], [1234.5, 1200, 1.2]),
        (["1,200", "1,200,000", "12,34,567"], [1200, 1_200_000, 1_234_567]),
        (["0,200", "1,200"], [0.2, 1.2]),
        (["1.200", "3"], [1.2, 3]),
        (["1\u00a0234,5", "1'000", "−2", "(3)", "5 €", "1,5E-3"], [1234.5, 1000, -2, -3, 5, 0.0015]),
    ],
)
def test_numbers(cells, values):
    assert list(map(NumberParser(cells).parse, cells)) == values


@pytest.mark.parametrize("cell", ["", "nan", "inf", "1e999", "1_000", "12%", "1.2.3", "1,5", "1 2", "N/A"])
def test_not_a_number_beside_decimal_points(cell):
    with pytest.raises(ValueError, match=r"number|decimal mark"):
        NumberParser(["0.5"]).parse(cell)


def test_numbers_on_one_line():
    for text in ("1.5,2,300", "1.5, 2, 300", "1.5,2, 300", "1,5; 2; 300", "1,5 2 300", "1.5\t2\t3e2"):
        assert parse_list(text) == [1.5, 2, 300]
    assert parse_list("1,200.5 1,300") == [1200.5, 1300]
    for text in ("1,200 1,300", "1,200, 1,300", "900; 1,200"):
        with pytest.raises(InputError, match="decimals or thousands"):
            item_of(text, "forecast", None)


@pytest.mark.parametrize(
    "content",
    [
        '"Month","Spots"\n"1749-11",58.5\n"1749-12",-2\n"1750-01",3.25\n',
        "Counts by month;\r\n\r\nMONTH;Spots\r\n1749-11;58,5\r\n1749-12;-2\r\n1750-01;3,25\r\n",
        'Month,Spots\n01.01.1750,"3,25"\n01.12.1749,-2\n01.11.1749,"58,5"\n',
        "58.5\n-2\n3.25\n",
        "58.5\r\r\n-2\r\r\n3.25\r\r\n",
        "Spots\n58,5\n-2\n3,25\n",
        ",Year,Spots\n0,1749,58.5\n1,1750,-2\n2,1751,3.25\n",
        "Month,2024\n2024-01,58.5\n2024-02,-2\n2024-03,3.25\n",
        "Month,2024\nJanuary,58.5\nFebruary,-2\nMarch,3.25\n",
        "2024-01-03,3.25\n2024-01-02,-2\n2024-01-01,58.5\n",
        "t,value\n9999,58.5\n10000,-2\n10001,3.25\n",
        "when,v\n2024-03-31T01:00+01:00,58.5\n2024-03-31T03:00+02:00,-2\n2024-03-31T04:00+02:00,3.25\n",
        "date,close\n2024-03-22,58.5\n2024-03-25,-2\n2024-03-26,3.25\n",
        "date,v\n1984-12-29,58.5\n1984-12-30,-2\n1985-01-01,3.25\n",
        "quarter,v\n2024Q1,3.25\n2023Q4,-2\n2023Q3,58.5\n",
    ],
)
def test_same_series(content, saved):
    assert read_readings(saved(content)).values[:, 0].tolist() == [58.5, -2, 3.25]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("header", "form", "times"),
    [
        *(
            ("date", form, DAYS)
            for form in ["%F", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y", "%Y%m%d"]
        ),
        ("when", '"%B %d, %Y"', DAYS),
        *(("month", form, MONTHS) for form in ["%Y-%m", "%b %Y", "%b-%y", "%m/%Y", "%Y%m", "%YM%m"]),
        ("year,month", "%Y,%m", MONTHS),
        ("time", "%F %T", MINUTES),
        ("date,time", "%F,%I:%M %p", MINUTES),
        ("year,month,day,hour,minute", "%Y,%m,%d,%H,%M", MINUTES),
    ],
)
def test_dates_give_the_order(header, form, times, direction, saved):
    lines = [f"{time:{form}},{number}\n" for number, time in enumerate(times)]
    readings = read_readings(saved(f"{header},sales\n" + "".join(lines[::direction])))
    assert (readings.values[:, 0].tolist(), readings.times) == (list(range(len(times))), times)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("date;v\n2020-01;1,234\n2020-02;999\n", "line 2: .*decimals or thousands"),
        ("date;v\n2020-01;1.234\n2020-02;999\n", "line 2: .*decimals or thousands"),
        ("1,200\n987\n1,300\n", "line 1: .*decimals or thousands"),
        ("date,v\n2020-01,1\n2020-02,\n2020-03,2\n", "line 3: '' is not a number"),
        ('value\n1.0\n""\n3.0\n', "line 3: '' is not a number"),
        ("value\n1\n2\n\n4\n", "line 4: it has no reading"),
        ("date,v\n2020-01,1\n2020-02,2\nTotal,3\n", "line 4: 'Total' is not a time"),
        ("date,v\n2020-01,1\n2020-03,2\n2020-02,3\n", "line 4: .*out of order"),
        ("date,shop,v\n2020-01,a,1\n2020-01,b,2\n2020-02,a,3\n", "line 3: '2020-01' comes twice"),
        ("date,v\n2020-01-01,1\n2020-01-02,2\n2020-01-04,3\n", "line 4: the step from '2020-01-02' to '2020-01-04'"),
        ("step,v\n1,1\n2,2\n4,3\n", "line 4: the step"),
        ("date,v\n01/02/2024,1\n02/01/2024,2\n", "line 2: .*two ways"),
        ("2024\n1\n2\n3\n", "line 1: 2024 may be a reading or a column's name"),
        ("low,high\n1,2\n3,4\n", "name the one with the readings with --column"),
    ],
)
def test_ambiguous_series_names_its_cause(content, cause, saved):
    with pytest.raises(InputError, match=cause):
        read_readings(saved(content))


def test_a_workbook_with_dates_and_times(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["Date", "Time", "Load"], *([t.date(), t.time(), 1.125 + n] for n, t in enumerate(MINUTES))]:
        book.active.append(row)
    book.save(tmp_path / "s.xlsx")
    readings = read_readings(tmp_path / "s.xlsx")
    assert (readings.values[:, 0].tolist(), readings.times) == ([1.125 + n for n in range(200)], MINUTES)


@pytest.mark.parametrize("times", [("10:00", "11:00"), ("1-01", "1-02"), ("7", "8"), ("01/01/2024", "02/01/2024")])
def test_dates_are_not_made_up(times, saved):
    readings = read_readings(saved("time,v\n{1},2\n{0},1\n".format(*times)))
    assert (readings.values.tolist(), readings.times) == ([[1], [2]], None)


def test_columns_are_matched_by_name(saved):
    path = saved("id,Date,Load,Oil Temp\n1,2024-01-02,3,4\n2,2024-01-01,1,2\n")
    assert read_readings(path, ["oil_temp", "load"]).values.tolist() == [[2, 1], [4, 3]]
    assert read_readings(path, count=None).names == ["Load", "Oil Temp"]
    with pytest.raises(InputError, match=r"names of its 3 channels.*convert --columns"):
        read_readings(path, count=3)


@pytest.mark.parametrize(
    ("content", "name", "column", "histories"),
    [
        ("date,a,b\n2024-01-02,2,0\n2024-01-01,1,0\n", "s.csv", "a", [[1, 2]]),
        ("1\n2\n3\n", "<stdin>", None, [[1, 2, 3]]),
        ("value\n1\n2\n", "s.txt", None, [[1, 2]]),
        ("1,2,3\n4,5\n", "<stdin>", None, [[1, 2, 3], [4, 5]]),
        ('id,input\n1,"1,2,3"\n2,"[4, 5]"\n', "s.csv", None, [[1, 2, 3], [4, 5]]),
    ],
)
def test_a_column_of_readings_is_one_history(content, name, column, histories):
    rows = [row for block in row_blocks(io.BytesIO(content.encode()), name, column, "forecast") for row in block]
    assert [item_of(row.cells[0], "forecast", column) for row in rows] == histories


def test_windows_never_cross_a_label_a_recording_or_a_jump_in_time(saved):
    rows = [
        {"time": n / 50 + (n >= 30), "x": n, "y": -n, "subject": 1, "recording": int(n >= 20), "label": "ab"[n >= 7]}
        for n in range(33)
    ]
    path = saved(json.dumps(rows))
    with open_sensors(path) as table:
        assert (table.channels, table.group_column) == (["x", "y"], "subject")
        assert [(s.values[0, 0], len(s.values)) for s in table.stretches()] == [(0, 7), (7, 13), (20, 10), (30, 3)]
    with open_sensors(path, ["y", "x"]) as table:
        windows = list(table.windows(6, 4))
    assert [(w.values[0, 1], w.label) for w in windows] == [(0, "a"), (7, "b"), (11, "b"), (20, "b"), (24, "b")]
    np.testing.assert_array_equal(windows[2].values, [[-n, n] for n in range(11, 17)])
    assert table.short_samples == 3
    with open_sensors(path, labelled=False) as table:
        assert [(len(s.values), s.label) for s in table.stretches()] == [(20, ""), (10, ""), (3, "")]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([500 - 7 * n for n in range(8)], "the newest may come first.*--time-column"),
        ([f"Season {2023 - n}" for n in range(8)], "the newest may come first.*--time-column"),
        ([*"abcdefg", "Total"], "looks like a summary"),
    ],
)
def test_a_first_column_that_is_not_read_as_times_can_still_refuse(labels, cause, shipped, tmp_path):
    (tmp_path / "s.csv").write_text("when,value\n" + "".join(f"{label},{n}\n" for n, label in enumerate(labels)))
    with pytest.raises(InputError, match=cause):
        shipped("forecast").predict(tmp_path / "s.csv")


def test_a_dataframe_is_held_to_the_same_spacing_as_a_file(shipped):
    pd = pytest.importorskip("pandas")
    model, series = shipped("forecast"), pd.Series(range(30), pd.bdate_range("2024-01-01", periods=30))
    assert model.predict(series[::-1]).values == model.predict(list(range(30))).values
    with pytest.raises(InputError, match="unlike the others"):
        model.predict(pd.concat([series[:5], series[20:]]))
