"""Cut a batch into chunks that waste little on padding and fit the cache, and run them."""

import numpy as np

from edgernn.artifact.graphs import Batching, Padding
from edgernn.backends.onnx import tuning


def valid_steps(x: np.ndarray, mask_value: float) -> np.ndarray:
    differs: np.ndarray = x != (mask_value or 0)  # 0.0 would turn ids into floats first
    return differs if x.ndim == 2 else np.asarray(differs.reshape(*x.shape[:2], -1).any(axis=2))


def padding_of(valid: np.ndarray) -> Padding:
    """`trailing` means that every row has its valid steps first, and at least one."""
    if np.count_nonzero(valid) == valid.size:
        return "none"
    has_gap = np.count_nonzero(valid[:, 1:] > valid[:, :-1])
    return "any" if has_gap or np.count_nonzero(valid[:, 0]) < len(valid) else "trailing"


def rows_per_chunk(batching: Batching, rows: int, steps: int, threads: int, max_chunk_timesteps: int) -> int:
    most = max(1, min(batching.chunk_rows, max_chunk_timesteps // steps))
    if threads > 1 and rows * steps * batching.row_step_cost > tuning.THREAD_COST * threads:
        most = min(most, -(-rows // threads))
    return -(-rows // -(-rows // most))  # equal chunks, so that no sliver is left at the end


def chunks_by_length(
    batching: Batching, lengths: np.ndarray, threads: int, max_chunk_timesteps: int
) -> list[np.ndarray]:
    """Row numbers of each chunk, longest row first.

    A chunk takes in ever shorter rows until the steps wasted on their padding cost more than a call
    of their own would.
    """
    order = np.argsort(-lengths, kind="stable")
    ordered = lengths[order]
    chunks, start = [], 0
    while start < len(order):
        longest = max(int(ordered[start]), 1)
        window = ordered[start : start + rows_per_chunk(batching, len(order), longest, threads, max_chunk_timesteps)]
        affordable = (tuning.CHUNK_COST + longest * batching.step_cost) / batching.row_step_cost
        size = max(1, int((longest - window).cumsum().searchsorted(affordable, "right")))
        chunks.append(order[start : start + size])
        start += size
    return chunks
