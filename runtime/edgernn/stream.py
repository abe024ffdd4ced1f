"""Run a model on a sequence as it arrives: by carrying its state, or by sliding a window along."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgernn.artifact.window import find_sequence_inputs, report_unknown_statefulness
from edgernn.backends import Shortcut, StreamState
from edgernn.errors import EdgeRNNError, InputError
from edgernn.inputs import InputChecks, Inputs
from edgernn.limits import MAX_STEPS, check_count
from edgernn.results import Output, Result
from edgernn.tasks import Item

if TYPE_CHECKING:
    from edgernn.model import Model

_MIXED_CALLS = (
    "this model has a fixed sequence length, so stream.predict slides a window while stream.run carries a state; "
    "use one of them between calls of reset(), or open model.stream(stateful=True)"
)


class Stream:
    """The state of one sequence, or of one batch of them. Use a stream from one thread at a time. It pickles."""

    def __init__(self, model: Model) -> None:
        self._model, self._task = model, model._task
        self._sequence_inputs = self._find_sequence_inputs()
        inputs = [
            replace(tensor.with_steps(None), min_steps=1) if index in self._sequence_inputs else tensor
            for index, tensor in enumerate(model.manifest.inputs)
        ]
        self._check = InputChecks(inputs, tokenizer=None).check
        self.reset()

    def reset(self) -> None:
        """Go back to the state before the first chunk."""
        self._rows = 0
        self._state: StreamState | None = None
        self._shortcut: Shortcut | None = None
        self._memory: Any = None
        self._text_end = ""
        self._initial_state: list[np.ndarray] = []

    def run(self, chunk: Inputs) -> Output:
        """Take the next steps, shaped as for `Model.run`, and return what the model returns for them."""
        if self._shortcut and (answer := self._shortcut(chunk)) is not None:
            return answer
        outputs = self._run_checked(self._check(chunk))
        return outputs[0] if len(outputs) == 1 else outputs

    def predict(self, sample: Item) -> Result | Any:
        """Take the next step or steps, or the next part of a text, in the form that `Model.predict` takes.

        Tags and values for each step are those of the new steps. Other results are for the sequence so far.
        The result is None only while a stream that slides a window has no answer.
        """
        steps = self._task.steps(sample, self._text_end)
        result, self._memory = self._task.advance(steps, self._feed, self._memory)
        if isinstance(sample, str):
            self._note_text(sample)
        return result

    def __getstate__(self) -> dict[str, Any]:
        saved = self._state.save() if self._state else None
        return {"model": self._model, "backend": self._model.backend, "saved": saved} | self._own_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        model, backend, saved = state.pop("model"), state.pop("backend"), state.pop("saved")
        # Each back end lays out its state in its own way, and "auto" may choose another one in this process.
        Stream.__init__(self, model if saved is None else model._on_backend(backend))
        self.__dict__ |= state
        if saved is not None:
            self._state = self._model._backend.open_stream(self._rows)
            self._state.restore(saved)
            self._shortcut = self._state.shortcut

    def _own_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_rows", "_memory", "_text_end", "_initial_state")}

    def _find_sequence_inputs(self) -> list[int]:
        self._check_can_carry_state()
        return self._model.manifest.streaming.sequence_inputs

    def _check_can_carry_state(self) -> None:
        if reason := self._model.manifest.streaming.refusal:
            raise EdgeRNNError(
                f"this model cannot carry its state: {reason}; pass it whole sequences, or slide a "
                "window along with model.stream(window=N)"
            )

    def _note_text(self, text: str) -> None:
        """Keep the last character, and whether a space follows it."""
        text = self._text_end + text
        self._text_end = text.rstrip()[-1:] + " " * text[-1:].isspace()

    def _check_rows(self, arrays: list[np.ndarray]) -> int:
        rows = len(arrays[0])
        if rows == 0:
            raise InputError("the chunk has no rows; pass at least one")
        if self._rows not in (0, rows):
            raise InputError(f"the chunk has {rows} rows but the stream began with {self._rows}; reset() it first")
        return rows

    def _run_checked(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        rows, state, initial_state = self._check_rows(arrays), self._state, self._initial_state
        if len(arrays) > 1:
            initial_state = [arrays[index].copy() for index in self._model._state_inputs.indices]
            state = None if self._should_restart(initial_state) else state
        state = state or self._model._backend.open_stream(rows)
        outputs = state.run(arrays)
        self._rows, self._state, self._shortcut, self._initial_state = rows, state, state.shortcut, initial_state
        return outputs

    def _should_restart(self, initial_state: list[np.ndarray]) -> bool:
        """Whether the inputs hold a new initial state. Raise if it is new but cannot replace the carried state."""
        changes = [(new != old).reshape(self._rows, -1) for new, old in zip(initial_state, self._initial_state)]
        if not any(change.any() for change in changes):
            return False
        state_inputs = self._model._state_inputs
        is_changed_by_row = np.hstack(changes).any(axis=1)
        if state_inputs.are_complete_state and is_changed_by_row.all():
            return True
        index = next(index for index, change in zip(state_inputs.indices, changes) if change.any())
        raise InputError(
            f"input {self._model.manifest.inputs[index].name!r} changed in row {is_changed_by_row.argmax()}, but the "
            "stream's initial state depends on it; pass the same values in every call, or reset() the stream first"
        )

    def _feed(self, steps: np.ndarray) -> np.ndarray:
        if self._shortcut and (outputs := self._shortcut(steps)) is not None:
            return outputs[0] if isinstance(outputs, list) else outputs
        return self._run_checked([steps])[0]


class FixedLengthStream(Stream):
    """The default stream of a model that was trained on sequences of one length, each from zero state.

    `predict` answers for the last `window` timesteps, and `run` is the bare network, which carries its state.
    """

    def __init__(self, model: Model, window: int, is_default: bool) -> None:
        self.window = model._unscaled_window.length if model._unscaled_window else window
        self._should_report = is_default
        super().__init__(model)

    def reset(self) -> None:
        super().reset()
        self._history: np.ndarray | None = None
        """The newest timesteps, at most `window - 1`."""

    def predict(self, sample: Item) -> Result | Any:
        """Return None until the window is full, unless the model has an output for each timestep or pads its text."""
        if self._state is not None:
            raise InputError(_MIXED_CALLS)
        if self._should_report:
            self._should_report = False
            report_unknown_statefulness(self._model.manifest, self.window)
        unscaled = self._model._unscaled_window
        steps = unscaled.read_timesteps(sample) if unscaled else self._task.steps(sample, self._text_end)
        if self._model.tokenizer:
            result, self._memory = self._task.advance_window(steps, self._memory)
            self._note_text(str(sample))
            return result
        timesteps = steps if self._history is None else np.concatenate((self._history, steps), axis=1)
        # The window advances even if its result is not finite, so that it moves past the cause.
        self._history = timesteps[:, max(0, timesteps.shape[1] - self.window + 1) :].copy()
        if unscaled:
            return unscaled.predict(timesteps[:, -self.window :]) if timesteps.shape[1] >= self.window else None
        return self._predict_newest(timesteps, steps.shape[1])

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {name: getattr(self, name) for name in ("window", "_should_report", "_history")}

    def _find_sequence_inputs(self) -> list[int]:
        return find_sequence_inputs(self._model.manifest)

    def _run_checked(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        self._check_can_carry_state()
        if self._history is not None or self._memory is not None:
            raise InputError(_MIXED_CALLS)
        return super()._run_checked(arrays)

    def _predict_newest(self, timesteps: np.ndarray, new_count: int) -> Result | None:
        manifest, count = self._model.manifest, timesteps.shape[1]
        has_timestep_output = 0 in manifest.streaming.sequence_outputs
        if has_timestep_output and manifest.task in ("tags", "values"):  # their results cover the new timesteps only
            outputs = self._compute_timestep_outputs(timesteps)[:, -new_count:]
        elif count >= self.window:
            return self._task.predict_window(timesteps[:, -self.window :])
        elif has_timestep_output:
            outputs = self._compute_timestep_outputs(timesteps)
        else:
            return None
        return self._task.advance(timesteps, lambda _: outputs, None)[0]

    def _compute_timestep_outputs(self, timesteps: np.ndarray) -> np.ndarray:
        """Return the output of each timestep in the window that ends there, so that chunk boundaries change nothing."""
        run, length, count = self._task.first_output, self.window, timesteps.shape[1]
        # The model is causal, so repeating the last timestep to fill the window changes no earlier output.
        first_window = timesteps[:, :length] if count >= length else timesteps.take(range(length), 1, mode="clip")
        later = [run(timesteps[:, start : start + length])[:, -1:].copy() for start in range(1, count - length + 1)]
        return np.concatenate([run(first_window)[:, :count], *later], axis=1)


class WindowStream(Stream):
    """Answers for the last `window` steps, once the window is full and then after every `hop` steps.

    Any model can do this, since each window is run from zero state. A call returns None unless one of its
    steps completes a window. If several do, it returns the answer for the last of them.
    """

    def __init__(self, model: Model, window: int, hop: int) -> None:
        check_count("window", window, 1, MAX_STEPS)
        check_count("hop", hop, 1)
        self.window, self.hop = int(window), int(hop)
        super().__init__(model)
        if model._unscaled_window and model._unscaled_window.length == window:
            return  # it counts rows, which a sideways model takes as a single timestep
        for tensor in (model.manifest.inputs[index] for index in self._sequence_inputs):
            if model.tokenizer is None and tensor.shape[1] not in (None, window):
                raise InputError(f"window is {window}, but this model takes exactly {tensor.shape[1]} steps")
            if model.tokenizer is None and window < tensor.min_steps:
                raise InputError(f"window is {window}, but this model needs at least {tensor.min_steps} steps")

    def reset(self) -> None:
        super().reset()
        self._kept: dict[int, np.ndarray] = {}
        self._steps_seen = 0

    def run(self, chunk: Inputs) -> Output | None:
        return self._slide(self._check(chunk), self._model.run)

    def predict(self, sample: Item) -> Result | None:
        if (unscaled := self._model._unscaled_window) and unscaled.length == self.window:
            steps, predict_window = unscaled.read_timesteps(sample), unscaled.predict
        else:
            steps, predict_window = self._task.steps(sample, self._text_end), self._task.predict_window
        result: Result | None = self._slide([steps], lambda window: predict_window(window[0]))
        if isinstance(sample, str):
            self._note_text(sample)
        return result

    def _own_state(self) -> dict[str, Any]:
        own = {"window": self.window, "hop": self.hop, "_kept": self._kept, "_steps_seen": self._steps_seen}
        return super()._own_state() | own

    def _find_sequence_inputs(self) -> list[int]:
        found = find_sequence_inputs(self._model.manifest)
        if not found:
            raise EdgeRNNError("this model reads no sequence, so it cannot stream")
        return found

    def _slide(self, arrays: list[np.ndarray], answer: Any) -> Any:
        rows = self._check_rows(arrays)
        new_steps, *other_counts = {arrays[index].shape[1] for index in self._sequence_inputs}
        if other_counts:
            raise InputError("the inputs have different numbers of steps; a window needs the same number of each")
        joined = {index: self._joined(index, arrays[index]) for index in self._sequence_inputs}
        seen = self._steps_seen + new_steps
        since_answer = (seen - self.window) % self.hop
        self._kept = {index: array[:, -self.window :] for index, array in joined.items()}
        self._rows, self._steps_seen = rows, seen
        if seen < self.window or since_answer >= new_steps:
            return None
        steps = slice(-self.window - since_answer, -since_answer or None)
        return answer([joined[i][:, steps] if i in joined else array for i, array in enumerate(arrays)])

    def _joined(self, index: int, steps: np.ndarray) -> np.ndarray:
        """Always a new array, since the caller may fill its own again."""
        kept = self._kept.get(index)
        if kept is None:
            return steps.copy()
        if kept.dtype != steps.dtype or kept.shape[2:] != steps.shape[2:]:
            raise InputError("these steps are of another kind than the window's; reset() the stream first")
        return np.concatenate((kept, steps), axis=1)
