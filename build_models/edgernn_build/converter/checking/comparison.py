"""Hold every graph of a draft artifact to Keras."""

from dataclasses import dataclass, replace

from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Checks
from edgernn.artifact.probes import MAX_TOLERANCE, Run, difference
from edgernn.errors import EdgeRNNError, InputError
from edgernn.verify import onnx_runs
from edgernn_build.converter.checking.probing import Prober, Trial
from edgernn_build.converter.checking.rounding import rounding_noise
from edgernn_build.converter.checking.wrong_layer import first_wrong_layer
from edgernn_build.converter.tracing.source_model import SourceModel
from edgernn_build.converter.tracing.trace import Traced
from edgernn_build.errors import ConversionError, first_cause

_NOISE_MARGIN = 8
_MOST_DRAWS = 3
_WRONG = "the conversion is wrong, so nothing was written"


@dataclass(frozen=True)
class Comparison:
    trials: list[Trial]
    """Those that were kept, with the tolerances that they need."""
    parity_error: float
    """On values of the usual range."""
    checks: Checks


def compare(draft: Artifact, source: SourceModel, traced: Traced, prober: Prober, trials: list[Trial]) -> Comparison:
    """Private trials are compared separately, so that no tolerance, error or note in the artifact depends on them."""
    try:
        runs = onnx_runs(draft, "cpu")
    except EdgeRNNError as error:
        raise ConversionError(f"{_WRONG}: {first_cause(error)}") from error
    public_trials = [trial for trial in trials if not trial.probe.is_private]
    private_trials = [trial for trial in trials if trial.probe.is_private]
    public, private = (
        _compare_trials(runs, source, traced, prober, group) for group in (public_trials, private_trials)
    )
    # A model can be unstable on standard normal values, and stable on the data that it is meant for.
    is_stable = _is_mostly_kept(public, public_trials) or _is_mostly_kept(private, private_trials)
    if not is_stable or not _count_usual_range(public.trials):
        raise ConversionError(
            "the model gives other outputs in Keras itself from call to call, or after rounding, so no "
            "conversion can be checked; remove random layers that run at inference, or retrain it to be stable"
        )
    return replace(public, trials=public.trials + private.trials)


def _count_usual_range(trials: list[Trial]) -> int:
    return sum(trial.probe.spread == 1 for trial in trials)


def _is_mostly_kept(comparison: Comparison, trials: list[Trial]) -> bool:
    return 2 * _count_usual_range(comparison.trials) >= _count_usual_range(trials) > 0


def _compare_trials(
    runs: dict[str, Run], source: SourceModel, traced: Traced, prober: Prober, trials: list[Trial]
) -> Comparison:
    dropped, widened = list(prober.dropped), []
    errors: dict[Trial, dict[str, float]] = {}
    for trial in trials:
        try:
            errors[trial] = {
                what: difference(run(trial.probe.inputs), trial.probe.outputs) for what, run in runs.items()
            }
        except InputError as error:
            if trial.probe.spread == 1:
                raise ConversionError(f"{_WRONG}: {first_cause(error)}") from error
            dropped.append(f"{trial}: the converted model refuses it")
    noises = [0.0] * len(errors)
    for seed in range(_MOST_DRAWS):
        if all(_is_safely_within(*pair, noise) for pair, noise in zip(errors.items(), noises)):
            break
        noises = list(map(max, noises, rounding_noise(source, traced, prober, list(errors), seed)))

    kept = {}
    for (trial, found), noise in zip(errors.items(), noises):
        tolerance = _allowed(trial, noise)
        if tolerance >= MAX_TOLERANCE:
            dropped.append(f"{trial}: rounding alone moves Keras's outputs by {noise:.1g}")
            continue
        if tolerance > trial.probe.tolerance:
            widened.append(f"{trial}: {tolerance:.1e}, as rounding alone moves Keras's outputs by {noise:.1e}")
        kept[replace(trial, probe=replace(trial.probe, tolerance=tolerance))] = found
    usual = [max(found.values()) for trial, found in kept.items() if trial.probe.spread == 1]
    for trial, found in kept.items():
        for what, size in found.items():
            if size > trial.probe.tolerance:
                layer = first_wrong_layer(source, traced, trial)
                raise ConversionError(
                    f"{_WRONG}: {what} differs from Keras by {size:.2g} on an input of {trial}, where "
                    f"{trial.probe.tolerance:.2g} is allowed" + (f"; it goes wrong at layer {layer!r}" if layer else "")
                )
    return Comparison(list(kept), max(usual, default=0), Checks(dropped, widened))


def _allowed(trial: Trial, noise: float) -> float:
    return max(trial.probe.tolerance, _NOISE_MARGIN * noise)


def _is_safely_within(trial: Trial, errors: dict[str, float], noise: float) -> bool:
    """A probe that is stored needs a margin, since it is replayed on processors that round otherwise."""
    allowed = _allowed(trial, noise)
    return allowed >= MAX_TOLERANCE or max(errors.values()) <= allowed / (3 if trial.probe.spread == 1 else 1)
