"""The next values of a series, with an interval, from its own history and that of any covariates."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.metrics import mean_absolute_error

import edgernn
from edgernn.artifact.series import Series
from edgernn.errors import InputError
from edgernn.features.scaling import Scaling
from edgernn.results import Forecast
from edgernn.tables.series import Readings
from edgernn_build.converter.interface import Interface
from edgernn_build.datasets import series
from edgernn_build.layers.cells import recurrent_layer
from edgernn_build.publishing import plots
from edgernn_build.recipes import forecast_networks
from edgernn_build.recipes.forecast_cases import COVERAGE, Linear, Timeline, best_linear, fewest_readings, split_points
from edgernn_build.training import plan as base

VARIANTS: dict[str, dict[str, object]] = {
    "general": {},
    "textbook": {"learning_rate": 5e-3, "units": 20},
}
SAMPLE_OPTIONS: dict[str, dict[str, object]] = {
    "general": {"epochs": 20, "learning_rate": 1e-2},
    "textbook": {"epochs": 8, "learning_rate": 2e-2},
}
_TEXTBOOK_HISTORY = 120
_ABOUT = {
    "general": "Ridge regression predicts the next {horizon} values from the last {history}, and a `{cell}` layer of "
    "{units} units corrects it.",
    "textbook": "Two `{cell}` layers of {units} units predict the next {horizon} values.",
}
_SPLIT = "It is trained and validated on the first 80% of the series, and tested on the rest."
_LIMITS = {
    "general": "It reads the last {history} readings, and refuses a history with fewer.",
    "textbook": "History may have any length, but the scores are for {history} readings, and fewer may do worse.",
}
_SHARED_LIMITS = (
    "It has learnt this one series, in these units and at this spacing. Its interval was set to hold 80% of the "
    "validation period, and holds less when the series becomes harder to predict."
)


@dataclass(frozen=True)
class Options(base.Options):
    variant: str = "general"
    learning_rate: float = 2e-3
    cell: str = "gru"
    units: int = 48
    recurrent_dropout: float = 0.0
    horizon: int = 10
    window: int | None = None


def plan(options: Options) -> base.Plan:
    readings, source = series.readings(options)
    scaling = _scaling(readings.values, source.name, options)
    offsets, scales = np.ravel(scaling.offset).tolist(), np.ravel(scaling.scale).tolist()
    timeline = Timeline(scaling.apply(readings.values), options.horizon)
    recurrent = partial(recurrent_layer, options.cell, options.units, options.dropout, options.recurrent_dropout)
    is_textbook = options.variant == "textbook"
    if is_textbook:
        usual = min(_TEXTBOOK_HISTORY, split_points(len(readings.values))[0] // 4)
        linear = best_linear(timeline, options.window or usual)
        forecaster = forecast_networks.textbook(timeline, linear.history, recurrent, scales[-1])
    else:
        linear = best_linear(timeline, options.window)
        forecaster = forecast_networks.general(timeline, linear, recurrent, scales[-1])

    names = readings.names if source.is_own and all(readings.names) else []
    window = None if is_textbook else linear.history
    described = Series(names, offsets, scales, offsets[-1:], scales[-1:], len(scales) - 1, window, coverage=COVERAGE)

    def calibrate(interface: Interface) -> Interface:
        widths = forecaster.calibrate()
        if widths is None:
            return interface
        high = widths.astype(np.float64) * scales[-1]
        return replace(interface, series=replace(described, low=(-high).tolist(), high=high.tolist()))

    def baseline() -> base.Baseline:
        future = timeline.cases("test", linear.history).future
        error = mean_absolute_error(future, _ridge_forecasts(timeline, linear)) * scales[-1]
        return base.Baseline("ridge regression", float(error), is_error=True)

    wave = np.sin(np.arange(linear.history)[:, None] / 20 + np.arange(len(scales)))
    example = scaling.undo(wave) if len(scales) > 1 else scaling.undo(wave)[:, 0]
    # Programs that call `run` on a single series read its scaling from here.
    preprocessing = {"offset": offsets[0], "scale": scales[0]} if is_textbook and len(scales) == 1 else {}
    words = vars(options) | {"history": linear.history}
    return base.Plan(
        forecaster.model,
        forecaster.training,
        Interface("forecast", [], None, preprocessing, example, [wave[None].astype(np.float32)], described),
        source,
        lambda model, _: _report(model, readings, options.horizon, linear.history, source.is_own),
        baseline,
        partial(_score_last_value, readings, options.horizon, linear.history),
        about=f"{_ABOUT[options.variant].format(**words)} {_SPLIT}",
        limits=f"{_SHARED_LIMITS} {_LIMITS[options.variant].format(**words)}",
        calibrate=calibrate,
    )


def _scaling(values: np.ndarray, name: str, options: Options) -> Scaling:
    if options.window == 1:
        raise InputError("a forecast needs a --window of at least 2 readings")
    fewest = fewest_readings(options.horizon, options.window)
    if len(values) < fewest or not np.ptp(values[: len(values) // 2, -1]):
        raise InputError(
            f"{name} needs at least {fewest} readings that vary, for this --horizon and --window; it has {len(values)}"
        )
    train = values[: split_points(len(values))[0]]
    return Scaling(train.mean(axis=0), np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1))


def _ridge_forecasts(timeline: Timeline, linear: Linear) -> np.ndarray:
    """With scikit-learn's usual penalty. It needs no validation data, so it learns from those readings too."""
    plain = replace(linear, penalty=1.0)
    return plain.forecasts(timeline.cases("known", linear.history), timeline.cases("test", linear.history).past)


def _score_last_value(readings: Readings, horizon: int, history: int) -> base.Baseline:
    test = Timeline(readings.values, horizon).cases("test", history)
    error = np.abs(test.future - test.past[:, -1:, -1]).mean()
    return base.Baseline("repeating the last value", float(error), is_error=True)


def _report(model: edgernn.Model, readings: Readings, horizon: int, history: int, is_own: bool) -> base.Report:
    timeline = Timeline(readings.values, horizon)
    test = timeline.cases("test", history)
    results = [result for result in model.predict_batch(test.past) if isinstance(result, Forecast)]
    values, low, high = (np.array([getattr(r, name) for r in results]) for name in ("values", "low", "high"))
    scores = {
        "test mean absolute error": float(mean_absolute_error(test.future, values)),
        "coverage rate of the 80% interval": float(((low <= test.future) & (test.future <= high)).mean()),
    }
    if is_own:  # an artifact must not carry its owner's observations
        errors = np.abs(values - test.future).mean(axis=0)
        return base.Report(scores, {"errors.png": plots.plot_error_by_timestep(errors, readings.names[-1])})
    # Forecasts laid end to end, as someone would see them who asked again each time the last one ran out.
    shown = slice(0, min(len(values), max(240, 5 * horizon)), horizon)
    truth = test.future[shown]
    places = np.arange(timeline.test_start, timeline.test_start + truth.size)
    times = np.array(readings.times)[places] if readings.times else places + 1
    plot = plots.forecast_lines(
        times.reshape(truth.shape), truth, values[shown], low[shown], high[shown], readings.names[-1]
    )
    return base.Report(scores, {"forecast.png": plot})
