"""One series gives one forecast from every table type and file format, in either row order."""

import json
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import edgernn
from edgernn.artifact.folder import Artifact


def create_record_array(frame):
    return np.rec.fromarrays([frame[name].to_numpy() for name in frame], names=list(frame))


IN_MEMORY_TYPES = {
    "pandas": lambda frame: frame,
    "pandas index": lambda frame: frame.set_index(frame.columns[0]),
    "pandas MultiIndex": lambda frame: frame.assign(ticker="X").set_index(["ticker", frame.columns[0]]),
    "pandas Series": lambda frame: frame.set_index(frame.columns[0])["sales"],
    "pandas nullable": lambda frame: frame.convert_dtypes(),
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "pandas objects": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow table": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "Arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "dict of Series": lambda frame: frame.to_dict("series"),
    "dict of decimals": lambda frame: frame.to_dict("list") | {"sales": list(map(Decimal, frame["sales"]))},
    "records": lambda frame: frame.to_dict("records"),
    "record array": create_record_array,
}


def write_json(frame, path):
    path.write_text(json.dumps(frame.to_dict("records"), default=str))


def write_json_lines(frame, path):
    path.write_text("".join(json.dumps(record, default=str) + "\n" for record in frame.to_dict("records")))


def write_workbook(frame, path):
    has_zone = isinstance(frame.dtypes.iloc[0], pd.DatetimeTZDtype)  # which Excel cannot store
    frame.astype({frame.columns[0]: str} if has_zone else {}).to_excel(path, index=False)


FILE_FORMATS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "european.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "table.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "table.json": write_json,
    "table.jsonl": write_json_lines,
    "table.xlsx": write_workbook,
}
TIME_COLUMNS = {
    "datetime": lambda times: ("date", times),
    "zoned datetime": lambda times: ("recorded", times.tz_localize("Asia/Tokyo")),
    "ISO text": lambda times: ("when", times.strftime("%Y-%m-%dT%H:%M:%S")),
    "month first": lambda times: ("Date", times.strftime("%m/%d/%Y %I:%M %p")),
    "day first": lambda times: ("Datum", times.strftime("%d.%m.%Y %H:%M")),
    "month name": lambda times: ("date", times.strftime("%d %b %Y %H:%M")),
    "Unix seconds": lambda times: ("ts", times.as_unit("s").asi8),
    "Unix milliseconds": lambda times: ("created", times.as_unit("ms").asi8),
    "years": lambda times: ("fiscal_year", 1990 + np.arange(len(times))),
    "steps": lambda times: ("step", np.arange(len(times))),
}


@pytest.fixture(scope="module")
def models(artifacts):
    """A forecaster without column names that reads every row, and one with a name that reads the newest four."""
    artifact = Artifact.read(artifacts / "forecast")
    series = replace(artifact.manifest.series, columns=["sales"], window=4)
    named_artifact = replace(artifact, manifest=replace(artifact.manifest, series=series))
    return edgernn.Model(artifact, "cpu"), edgernn.Model(named_artifact, "cpu")


@pytest.mark.parametrize("time_column", TIME_COLUMNS)
@settings(max_examples=4, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    cents=st.lists(st.integers(-99_999, 999_999), min_size=4, max_size=40),
    start=st.dates(pd.Timestamp("1985-01-01").date(), pd.Timestamp("2060-01-01").date()),
    frequency=st.sampled_from(["5min", "h", "D", "B", "W", "MS", "ME", "QS"]),
    has_text_column=st.booleans(),
)
def test_one_series_gives_one_forecast(time_column, models, tmp_path_factory, cents, start, frequency, has_text_column):
    pytest.importorskip("openpyxl")
    sales = np.array(cents) / 100
    name, times = TIME_COLUMNS[time_column](pd.date_range(start, periods=len(sales), freq=frequency))
    frame = pd.DataFrame({name: times, "sales": sales} | ({"note": "checked"} if has_text_column else {}))
    directory = tmp_path_factory.mktemp("series")
    expected = [model.predict(sales).values for model in models]
    for direction in (1, -1):
        ordered_frame = frame[::direction].reset_index(drop=True)
        tables = {name: convert(ordered_frame) for name, convert in IN_MEMORY_TYPES.items()}
        for file_name, write in FILE_FORMATS.items():
            write(ordered_frame, directory / file_name)
            tables[file_name] = directory / file_name
        for table_type, table in tables.items():
            assert [model.predict(table).values for model in models] == expected, (table_type, direction)
