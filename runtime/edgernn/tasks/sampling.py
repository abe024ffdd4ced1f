"""Choose a language model's next token in two calls of numpy, since a compiled step takes no longer than four.

The noise is drawn beforehand, for many steps at once. With E from the exponential distribution, the largest of
logit - temperature * log(E) falls on each token as often as softmax(logits / temperature) says. So does the
largest of probability / E ** temperature, which spares taking the logarithm of a softmax.
"""

from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np

_BLOCK_FLOATS = 1 << 14  # enough to spread the cost of a call, and few enough to stay in the cache
_HOTTEST_POWER = 3.0  # E to a higher power would leave the range of float32
_BELOW_ONE = np.float32(2.0**-32 - 2.0**-55)  # times 32 random bits, it never rounds up to 1


class Sampler:
    """`combine(scores, noise).argmax()` is a token, for each `noise` of `noises()` in turn.

    That token may be a banned one, if the model likes no other. `best_allowed` then says which to take.
    """

    def __init__(
        self, shape: tuple[int, ...], banned: np.ndarray, has_logits: bool, temperature: float, top_k: int | None
    ) -> None:
        self._shape, self._banned, self._temperature = shape, banned, temperature
        self._top_k = top_k if top_k is not None and top_k < shape[-1] - len(banned) else None
        self._divides = not has_logits and temperature <= _HOTTEST_POWER
        self._race: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.divide if self._divides else np.subtract
        if not (has_logits or self._divides):
            self._race = lambda scores, noise: np.log(np.maximum(scores, 1e-45)) - noise
        self.combine = self._among_the_likeliest if self._top_k else self._race
        if temperature == 0:
            self.combine = np.asarray  # type: ignore[assignment]  # its "noise" is the dtype None

    def noises(self, steps: int, seed: int | None) -> Iterator[Any]:
        if self._temperature == 0:
            return repeat(None, steps)
        bits, block_steps = np.random.SFC64(seed), max(2, _BLOCK_FLOATS // self._shape[-1] // 2 * 2)
        return chain.from_iterable(self._block(bits, min(block_steps, steps - n)) for n in range(0, steps, block_steps))

    def best_allowed(self, scores: np.ndarray) -> np.intp:
        return self._without_banned(scores).argmax()

    def _block(self, bits: np.random.BitGenerator, steps: int) -> np.ndarray:
        count = steps * self._shape[-1]
        whole = bits.random_raw((count + 1) // 2).view(np.uint32)[:count]
        whole |= 1
        noise = whole.astype(np.float32).reshape(steps, *self._shape)
        noise *= _BELOW_ONE
        np.negative(np.log(noise, noise), noise)
        if not self._divides:
            np.log(noise, noise)
        if self._temperature != 1:
            (np.power if self._divides else np.multiply)(noise, self._temperature, noise)
        noise[..., self._banned] = np.inf
        return noise

    def _among_the_likeliest(self, scores: np.ndarray, noise: np.ndarray) -> np.ndarray:
        raced = self._race(scores, noise).ravel()
        others = -(self._top_k or 1)
        raced[self._without_banned(scores).argpartition(others)[:others]] = -np.inf
        return raced

    def _without_banned(self, scores: np.ndarray) -> np.ndarray:
        allowed = scores.flatten()
        allowed[self._banned] = -np.inf
        return allowed
