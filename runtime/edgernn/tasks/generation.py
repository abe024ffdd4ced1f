"""Write on from a prompt with a language model."""

from collections.abc import Callable
from math import isfinite
from typing import Any

import numpy as np

from edgernn.errors import EdgeRNNError, InputError
from edgernn.limits import MAX_STEPS, check_count
from edgernn.tasks.base import NonFiniteOutputError, Task
from edgernn.tasks.language import NextToken
from edgernn.tasks.sampling import Sampler
from edgernn.tasks.text import TextTask

_Step = Callable[[np.ndarray], Any]


class Generator:
    def __init__(self, task: Task) -> None:
        if not (isinstance(task, TextTask) and isinstance(answer := task.answer, NextToken)):
            raise EdgeRNNError(
                "only a language model can generate: one converted with --tokenizer and no --labels, "
                "whose output has a score for each token"
            )
        self._task, self._tokens = task, answer.tokens
        self._has_logits = task.manifest.output_kind == "logits"
        self._score_shape = (1, 1, answer.output_count) if answer.reads_steps else (1, answer.output_count)
        self._banned = np.array([i for i in range(answer.output_count) if i not in self._tokens], np.intp)
        steps = self._token_steps()
        self._choices: list[Any] = [(self._tokens[i], x) if i in self._tokens else None for i, x in enumerate(steps)]
        """By id: the token and the step that feeds it back, or None if it is never written."""

    def generate(self, prompt: str, steps: int, temperature: float, top_k: int | None, seed: int | None) -> str:
        check_count("steps", steps, 0, MAX_STEPS)
        check_count("top_k", 1 if top_k is None else top_k, 1)
        check_count("seed", 0 if seed is None else seed, 0)
        if not isinstance(temperature, float | int | np.number) or not 0 <= float(temperature) <= 1000:
            raise InputError(f"temperature is {temperature!r}; pass a number from 0, which is greedy, to 1000")
        task = self._task
        tokens = task.encoder.known(task.tokenizer.tokens(prompt))[0]
        if not tokens:
            raise InputError("the prompt has nothing that is in the vocabulary; pass some text to go on from")
        if not task.carries_state:
            task.chunker.check_unsplit_length(len(tokens) + steps)
        scores, step = self._carrying(tokens) if task.carries_state else self._sliding(tokens)
        sampler = Sampler(self._score_shape, self._banned, self._has_logits, float(temperature), top_k)
        combine, choices, written = sampler.combine, self._choices, list[str]()
        for noise in sampler.noises(steps, seed):
            token_id = combine(scores, noise).argmax()  # the first NaN, if there is one
            if (choice := choices[token_id]) is None:
                choice = choices[token_id := sampler.best_allowed(scores)]
            if choice is None or not isfinite(scores.item(token_id)):
                raise NonFiniteOutputError(
                    f"the network's output is NaN or infinite after the prompt and {len(written):,} generated tokens; "
                    "check the model's weights, and whether its state diverges"
                )
            token, x = choice
            written.append(token)
            scores = step(x)
        return task.tokenizer.joiner.join(written)

    def _token_steps(self) -> list[np.ndarray]:
        encoder, count = self._task.encoder, self._score_shape[-1]
        if size := encoder.one_hot_size:  # each step is a view of one array with a single 1 in its middle
            line = (np.arange(2 * size) == size).astype(encoder.dtype)[None, None]
            return [line[..., size - i : 2 * size - i] for i in range(count)]
        return list(np.arange(count).astype(encoder.dtype).reshape(-1, 1, 1))

    def _carrying(self, tokens: list[str]) -> tuple[np.ndarray, _Step]:
        """The scores after the prompt, and a function from the next token's step to the next scores."""
        task = self._task
        state = task.backend.open_stream(1)
        for chunk in task.chunker.encode_chunks(tokens):
            outputs = state.run([chunk])
        scores = outputs[0][:, -1:] if outputs[0].ndim == 3 else outputs[0]
        if state.shortcut and len(outputs) == 1:  # it takes every such step: a plain array of an id in range
            return scores, state.shortcut
        return scores, lambda x: state.run([x])[0]

    def _sliding(self, tokens: list[str]) -> tuple[np.ndarray, _Step]:
        """As `_carrying`, for a model that must read its whole window for each token."""
        task, most = self._task, self._task.encoder.most
        text = task.encoder.encode(tokens[-most:])
        padded, start, count = text.row, text.start, len(text.tokens)
        is_padded_before = task.tokenizer.rules.padding == "pre"

        def scores_now() -> np.ndarray:
            scores = task.first_output(padded)
            return scores[:, start + count - 1 : start + count] if scores.ndim == 3 else scores

        def step(x: np.ndarray) -> np.ndarray:
            nonlocal padded, start, count
            if count < padded.shape[1] and not is_padded_before:
                padded[:, count] = x[:, 0]
            else:
                is_growing = count == padded.shape[1] < most
                padded, start = np.concatenate([padded[:, 0 if is_growing else 1 :], x], axis=1), max(0, start - 1)
            count = min(count + 1, most)
            return scores_now()

        return scores_now(), step
