"""`load`, and the model that it returns."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, overload

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import TOKENIZER
from edgernn.artifact.window import choose_window_length
from edgernn.backends.choice import start_backend
from edgernn.batches import Block, predict_blocks
from edgernn.errors import InputError
from edgernn.features.tokenizer import Tokenizer
from edgernn.inputs import InputChecks, Inputs
from edgernn.limits import check_count
from edgernn.results import Output, Result
from edgernn.stream import FixedLengthStream, Stream, WindowStream
from edgernn.tasks import Item, create_task

if TYPE_CHECKING:
    from edgernn.artifact.state_inputs import StateInputs
    from edgernn.tasks.generation import Generator
    from edgernn.tasks.unscaled_window import UnscaledWindow


def load(path: str | os.PathLike[str], device: str = "auto", threads: int = 1, backend: str = "auto") -> Model:
    """Open the artifact folder at `path`.

    `device` is "auto", "cpu", "cuda" or "cuda:N". `threads` is how many threads share one batch.
    `backend` is "auto", "jit" (kernels compiled for this processor) or "onnxruntime".
    """
    return Model(Artifact.read(path), device, threads, backend)


class Model:
    """A loaded artifact. One model serves any number of threads, and it pickles."""

    def __init__(self, artifact: Artifact, device: str = "auto", threads: int = 1, backend: str = "auto") -> None:
        check_count("threads", threads, 1)
        self._arguments: tuple[Artifact, str, int, str] = (artifact, device, threads, backend)
        # Before the session, which can then reuse the memory that parsing frees.
        rules = artifact.files.get(TOKENIZER)
        self.tokenizer = None if rules is None else Tokenizer.from_bytes(rules)
        self._backend = start_backend(artifact, device, backend, int(threads))
        self.manifest = artifact.manifest
        self.backend = self._backend.name
        self.threads = int(threads)
        self.labels = self.manifest.labels
        self._task = create_task(self.manifest, self._backend, self.tokenizer)
        self._check = InputChecks(self.manifest.inputs, self.tokenizer).check
        self._run, self._shortcut = self._backend.run, self._backend.shortcut
        self._generator: Generator | None = None

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """With device="auto", this is "cuda" only while the GPU is started and takes the large batches."""
        return self._backend.device

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._arguments

    def __repr__(self) -> str:
        return f"<edgernn.Model {self.manifest.name!r} on {self.device}, {self.backend}>"

    def run(self, x: Inputs) -> Output:
        """Take what the Keras model takes and return what it returns, from zero state."""
        if self._shortcut and (answer := self._shortcut(x)) is not None:
            return answer
        outputs = self._run(self._check(x), self.threads)
        return outputs[0] if len(outputs) == 1 else outputs

    def predict(self, item: Item, rate: float | None = None) -> Result:
        """The result for one text, image, sequence, table or clip. `rate` goes with audio samples."""
        if rate is None:
            return self._task.predict(item)
        if self.manifest.task != "speech":
            raise InputError("predict takes one item, and a rate only with audio; use predict_batch for several")
        return self._task.predict((item, rate))

    def predict_batch(self, items: Iterable[Item]) -> list[Result]:
        """What `predict` gives for each item, in order. The first bad item raises, naming its row."""
        results: list[Result] = []
        for good, errors in predict_blocks(self._task, items, self.threads):
            for row, error in errors.items():
                raise InputError(f"row {len(results) + row}: {error}")
            results += good
        return results

    def predict_each(self, items: Iterable[Item]) -> Iterator[Result | InputError]:
        """Like `predict_batch`, but lazily, and a bad item yields its InputError and spares the rest."""
        return chain.from_iterable(map(_with_errors, predict_blocks(self._task, items, self.threads)))

    def generate(
        self, prompt: str, steps: int = 50, temperature: float = 1.0, top_k: int | None = None, seed: int | None = None
    ) -> str:
        """For a language model: the `steps` tokens that follow `prompt`, as text.

        A `temperature` of 0 always takes the likeliest token. `top_k` samples among that many of the likeliest.
        """
        if self._generator is None:
            from edgernn.tasks.generation import Generator

            self._generator = Generator(self._task)
        return self._generator.generate(prompt, steps, temperature, top_k, seed)

    @overload
    def stream(self, window: None = None, hop: int | None = None, *, stateful: bool | None = None) -> Stream: ...
    @overload
    def stream(self, window: int, hop: int | None = None) -> WindowStream: ...
    def stream(self, window: int | None = None, hop: int | None = None, *, stateful: bool | None = None) -> Stream:
        """Open a stream. Streams are independent of each other.

        It carries the model's state, except that `predict` slides a window if the model has a fixed sequence length
        and is not stateful. `stateful` overrides the Keras model's setting.
        With `window`, the stream answers for the last `window` timesteps, after every `hop` timesteps (by default 1).
        A model that was trained on windows has its own window and hop as the defaults.
        """
        manifest = self.manifest
        if window is not None:
            if stateful:
                raise InputError(f"window={window} starts each window from zero state; omit it or stateful=True")
            return WindowStream(self, window, 1 if hop is None else hop)
        length = choose_window_length(manifest, self.tokenizer.rules.length if self.tokenizer else None, stateful)
        if length and manifest.series.window:
            return WindowStream(self, length, manifest.series.hop if hop is None else hop)
        if hop not in (None, 1):
            raise InputError("hop goes with a window; pass model.stream(window=N, hop=M)")
        if length and manifest.task != "tensor":  # which has only `run`
            return FixedLengthStream(self, length, is_default=stateful is None)
        return Stream(self)

    @cached_property
    def _unscaled_window(self) -> UnscaledWindow | None:
        from edgernn.tasks.unscaled_window import create_unscaled_window

        return create_unscaled_window(self._task)

    @cached_property
    def _state_inputs(self) -> StateInputs:
        """Without a program to analyze, any input that is not a sequence may determine an initial state."""
        from edgernn.artifact.program import read_program
        from edgernn.artifact.state_inputs import StateInputs, find_state_inputs

        manifest = self.manifest
        candidates = [i for i in range(len(manifest.inputs)) if i not in manifest.streaming.sequence_inputs]
        if not candidates or manifest.compiled.obstacle:
            return StateInputs(candidates)
        return find_state_inputs(read_program(manifest.compiled.parts[0].file, self._arguments[0].files))

    def _on_backend(self, name: str) -> Model:
        artifact, device, threads, _ = self._arguments
        return self if name == self.backend else Model(artifact, device, threads, name)


def _with_errors(block: Block) -> list[Result | InputError]:
    merged: list[Result | InputError] = list(block[0])
    for row, error in block[1].items():
        merged.insert(row, error)
    return merged
