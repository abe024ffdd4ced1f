"""Readings over time: the monthly sunspot numbers, or a user's table."""

from edgernn.errors import InputError
from edgernn.tables.series import Readings, read_readings
from edgernn.tables.table import name_key
from edgernn_build.datasets.public import SAMPLES, PublicFile
from edgernn_build.training.plan import Options, Source

SUNSPOTS = PublicFile(
    "series",
    "https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/"
    "monthly-sunspots.csv",
    "c4ec8cc57d9f6fb6ecdb3e1f37f25b6f4badd5124c55931052b0cd2fc3bc71f3",
)
_CREDIT = "Andrews and Herzberg, from the Time Series Data Library."
_SAMPLE_SOURCE = Source(
    "a synthetic Mackey-Glass series",
    "Its 2,000 values are computed from Mackey and Glass's delay differential equation, with added Gaussian noise.",
    is_sample=True,
)


def readings(options: Options) -> tuple[Readings, Source]:
    """The last column of the readings is the one to forecast. Any others are its covariates."""
    if path := options.own_file:
        source = Source(path.name, is_own=True)
    elif options.sample:
        path, source = SAMPLES / "mackey-glass.csv", _SAMPLE_SOURCE
    else:
        path, source = SUNSPOTS.fetch(options.data), Source("Zurich monthly sunspot numbers", _CREDIT)
    target = options.label_column
    if not target and len(options.input_column) > 1:
        raise InputError("with several of --input-column, name the column to forecast with --label-column")
    covariates = {name_key(name): name for name in options.input_column if name_key(name) != name_key(target or "")}
    return read_readings(path, [*covariates.values(), *([target] if target else [])], "--input-column"), source
