"""Make probes: made-up inputs, with what eager Keras returns for them."""

import bisect
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from edgernn.artifact.probes import TOLERANCE, Probe
from edgernn.features.tokenizer import Tokenizer
from edgernn.limits import MAX_STEPS
from edgernn_build.converter.checking.probe_inputs import CASES, WIDE_CASES, Case, ProbeInputs
from edgernn_build.converter.tracing.source_model import SourceModel
from edgernn_build.converter.tracing.trace import Traced
from edgernn_build.errors import ConversionError, first_cause

_LONGEST_MINIMUM = 4096
_MOST_VALUES = 1 << 24  # in the model's largest tensor, over all probes; or four times its weights, if that is more
_FEWEST_ROWS = 3
_MAX_EXAMPLE_SAMPLES = 16
_POSITIVE_SCALES = (1, 1e3, 1e6)

_Batch = tuple[list[np.ndarray], int]
"""The inputs as Keras takes them, and their `Probe.spread`."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A probe, and how it was made."""

    probe: Probe
    given: list[np.ndarray]
    """What Keras was given: texts, and not their ids."""

    def __str__(self) -> str:
        return _described(self.probe.inputs, self.probe.spread) + " (based on the example)" * self.probe.is_private


class Prober:
    def __init__(self, source: SourceModel, traced: Traced, tokenizer: Tokenizer | None) -> None:
        self._source, self._traced = source, traced
        self._inputs = ProbeInputs(source, traced, tokenizer)
        self.dropped: list[str] = []
        """Each probe that was left out, and why."""
        self.min_steps = self._shortest_length()

    def trials(self, typical: list[np.ndarray] | None) -> list[Trial]:
        """The first has one row: `typical`, if there is such. Those that derive from the example come last."""
        trials = self._try_value_ranges(typical, self._cases())
        example = self._crop_example()
        if not _has_batch(trials) and example and example[0].ndim > 1:  # the model takes no other probed length
            trials = self._try_value_ranges(typical, [replace(case, steps=example[0].shape[1]) for case in CASES[:3]])
        if not _has_batch(trials):
            raise ConversionError(
                f"Keras cannot run the model on test inputs, so nothing can be checked ({self.dropped[0]}); "
                "pass an input that it takes as --example"
            )
        return trials + (self._create_private_trials(example) if example else [])

    def _try_value_ranges(self, typical: list[np.ndarray] | None, cases: list[Case]) -> list[Trial]:
        """Standard normal values; or else positive ones, of the smallest scale for which Keras's outputs are finite."""

        def try_scale(positive_scale: float | None) -> tuple[list[Trial], list[str]]:
            self._inputs.positive_scale = positive_scale
            dropped: list[str] = []
            batches = [(self._inputs.of(case), case.spread) for case in self._affordable(cases, dropped)]
            return self._run_in_keras(
                [*([(typical, 1)] if typical else []), *self._resize_batches(batches)], dropped
            ), dropped

        trials, self.dropped = try_scale(None)
        has_floats = any(x.dtype.startswith("float") and not x.id_count for x in self._traced.inputs)
        for scale in _POSITIVE_SCALES if has_floats and not _has_finite_batch(trials) else ():
            positive_trials, dropped = try_scale(scale)
            if _has_finite_batch(positive_trials):
                self.dropped = [*dropped, "negative values: Keras gives NaN or infinity for them"]
                return positive_trials
        return trials

    def _crop_example(self) -> list[np.ndarray] | None:
        """The example's first samples, in the model's dtypes, and cut to the length that the model accepts."""
        example = self._source.example
        if not example or len(example) != len(self._source.inputs):
            return None
        arrays = []
        for x, spec in zip(example, self._source.inputs):
            x = x[:_MAX_EXAMPLE_SAMPLES].astype(str if spec.dtype == "string" else spec.dtype)
            arrays.append(x[:, : spec.shape[0] or MAX_STEPS] if x.ndim > 1 and spec.shape else x)
        return arrays

    def _create_private_trials(self, example: list[np.ndarray]) -> list[Trial]:
        """The example itself, and random values in its range. The artifact records nothing about them."""
        length = example[0].shape[1] if example[0].ndim > 1 else 1
        padded_case, *wide_cases = (case for case in self._cases() if case.spread > 1 or "empty" in case.paddings[1:])
        example_case, *cases = self._affordable(
            [Case(length, ("none",) * len(example[0])), padded_case, *wide_cases], []
        )
        batches = [(self._inputs.of(case, self._source.example), case.spread) for case in cases]
        if all(x.dtype.kind != "f" or np.isfinite(x).all() for x in example):
            batches.insert(0, ([x[: len(example_case.paddings)] for x in example], 1))
        trials = self._run_in_keras(self._resize_batches(batches), [])
        return [replace(trial, probe=replace(trial.probe, is_private=True)) for trial in trials]

    def keras_outputs(self, batches: list[list[np.ndarray]]) -> list[list[np.ndarray] | Exception]:
        """Batches of one shape share a call where rows are independent, as Keras's time goes by steps and not rows."""
        pads_to_longest = any(x.text and x.shape[1] is None for x in self._traced.inputs)  # as TextVectorization does
        if pads_to_longest or not self._traced.keeps_rows_apart:
            return list(map(self._called, batches))
        groups: dict[tuple[tuple[int, ...], ...], list[int]] = {}
        for number, batch in enumerate(batches):
            groups.setdefault(tuple(x.shape[1:] for x in batch), []).append(number)
        found: dict[int, list[np.ndarray] | Exception] = {}
        for numbers in groups.values():
            outputs = self._called([np.concatenate(parts) for parts in zip(*(batches[n] for n in numbers))])
            edges = itertools.pairwise(np.cumsum([0, *(len(batches[number][0]) for number in numbers)]))
            for number, (start, stop) in zip(numbers, edges):
                if isinstance(outputs, Exception):
                    found[number] = self._called(batches[number])
                else:
                    found[number] = [output[start:stop] for output in outputs]
        return [found[number] for number in range(len(batches))]

    def _called(self, batch: list[np.ndarray]) -> list[np.ndarray] | Exception:
        rows, is_apart = len(batch[0]), self._traced.keeps_rows_apart
        if is_apart:
            batch = [x[np.arange(self._safe_rows(max(rows, 2), batch)) % rows] for x in batch]
        try:
            outputs = self._source.eager(batch)
        except Exception as error:  # as for a sequence that is shorter than a convolution
            return error.with_traceback(None)
        if not all(output.size for output in outputs):
            return ValueError("an output is empty")
        return [output[:rows] for output in outputs] if is_apart else outputs

    def _safe_rows(self, fewest: int, batch: list[np.ndarray]) -> int:
        """Eager Keras's `add` takes a column for a bias if the batch is as long as another axis, so avoid that."""
        taken = {size for shape in [*self._traced.shapes, *(x.shape[1:] for x in batch)] for size in shape}
        return next(rows for rows in itertools.count(fewest) if rows == 1 or rows not in taken)

    def _resize_batches(self, batches: list[_Batch]) -> list[_Batch]:
        """Where Keras must get each batch as it is, repeat samples up to a batch size that `_safe_rows` allows."""
        if self._traced.keeps_rows_apart:
            return batches
        return [([x[np.arange(self._safe_rows(len(x), b)) % len(x)] for x in b], spread) for b, spread in batches]

    def _run_in_keras(self, batches: list[_Batch], dropped: list[str]) -> list[Trial]:
        """For each batch that gives no trial, the reason is appended to `dropped`."""
        trials = []
        for (given, spread), outputs in zip(batches, self.keras_outputs([given for given, _ in batches])):
            inputs = self._inputs.encoded(given)
            if isinstance(outputs, Exception):
                dropped.append(f"{_described(inputs, spread)}: Keras fails on it: {first_cause(outputs):.100}")
            elif not all(x.size for x in inputs):
                dropped.append(f"{_described(inputs, spread)}: its texts are all empty, so it has no steps")
            elif not any(np.isfinite(output).any() for output in outputs):
                dropped.append(f"{_described(inputs, spread)}: Keras gives only NaN or infinity")
            else:  # rounding errors grow with the values that are rounded
                trials.append(Trial(Probe(inputs, outputs, TOLERANCE * spread, spread), given))
        return trials

    def _cases(self) -> list[Case]:
        traced = self._traced
        has_values = any(x.id_count is None and x.dtype != "bool" for x in traced.inputs)
        cases = [*CASES[:2], *(WIDE_CASES if has_values else []), *CASES[2:]]
        if len(traced.sequence_inputs) > 1:
            cases.append(Case(5, ("none", "trailing"), stagger=3))
        return [replace(case, steps=case.steps + self.min_steps - 1) for case in cases]

    def _affordable(self, cases: list[Case], dropped: list[str]) -> list[Case]:
        """So that the memory for checking stays in proportion to the model."""
        left, kept = max(_MOST_VALUES, 4 * self._source.model.count_params()), []
        for number, case in enumerate(cases):
            each = max(math.prod(size or case.steps for size in shape) for shape in self._traced.shapes)
            if rows := case.paddings[: max(left // each, _FEWEST_ROWS if number < 2 else 0)]:
                kept.append(replace(case, paddings=rows))
                left -= each * len(rows)
        if len(kept) < len(cases):
            dropped.append(f"{len(cases) - len(kept)} of {len(cases)} probes: they would take too much memory")
        return kept

    def _shortest_length(self) -> int:
        def works(length: int) -> bool:
            return not isinstance(self._called(self._inputs.of(Case(length, ("none",)))), Exception)

        if all(tensor.shape[1:2] != [None] for tensor in self._traced.inputs):
            return 1
        enough = next((1 << power for power in range(_LONGEST_MINIMUM.bit_length()) if works(1 << power)), 1)
        lengths = range(enough // 2 + 1, enough)
        return lengths.start + bisect.bisect_left(lengths, True, key=works)


def _has_batch(trials: list[Trial]) -> bool:
    return any(len(trial.given[0]) > 1 for trial in trials)


def _has_finite_batch(trials: list[Trial]) -> bool:
    batches = (trial.probe.outputs for trial in trials if len(trial.given[0]) > 2)
    return any(all(np.isfinite(output).all() for output in outputs) for outputs in batches)


def _described(inputs: list[np.ndarray], spread: int) -> str:
    return f"shape {inputs[0].shape}" + (f" with values {spread} times as wide" if spread > 1 else "")
