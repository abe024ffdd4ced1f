"""Run the chunks of a batch side by side, and join their outputs."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context

import numpy as np

from edgernn.errors import DeviceError

RunFunction = Callable[[list[np.ndarray]], list[np.ndarray]]


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """The caller is one of the `threads`, and the others end with the call. The first error cancels the rest.

    ThreadPoolExecutor does not fit: it rejects work once the main thread has ended, and has fork handlers of its own.
    """
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    pending_indices, results, errors = deque(range(len(items))), dict[int, R](), list[BaseException]()

    def process_pending_items() -> None:
        try:
            while not errors:
                try:
                    index = pending_indices.popleft()
                except IndexError:
                    return
                results[index] = function(items[index])
        except BaseException as error:
            errors.append(error)

    workers = []
    try:
        for _ in range(min(threads, len(items)) - 1):
            worker = threading.Thread(target=copy_context().run, args=[process_pending_items])
            try:
                worker.start()
            except RuntimeError:  # the interpreter is finalizing, or the process is at its thread limit
                break
            workers.append(worker)
        process_pending_items()
    finally:
        pending_indices.clear()
        for worker in workers:
            worker.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def run_in_chunks(run: RunFunction, arrays: list[np.ndarray], chunk_size: int, threads: int) -> list[np.ndarray]:
    """Call `run` on `chunk_size` samples at a time. Each chunk's outputs are freed once they are copied."""
    batch_size, outputs, allocation_lock = len(arrays[0]), list[np.ndarray](), threading.Lock()

    def run_chunk(start: int) -> None:
        chunk_outputs = run([array[start : start + chunk_size] for array in arrays])
        with allocation_lock:
            if not outputs:
                outputs.extend([np.empty((batch_size, *x.shape[1:]), x.dtype) for x in chunk_outputs])
        for output, chunk_output in zip(outputs, chunk_outputs):
            output[start : start + chunk_size] = chunk_output

    map_in_threads(run_chunk, range(0, batch_size, chunk_size), threads)
    return outputs


def create_out_of_memory_error(arrays: list[np.ndarray]) -> DeviceError:
    shapes = ", ".join(str(array.shape) for array in arrays)
    return DeviceError(f"the process is out of memory on input of shape {shapes}; pass fewer samples or timesteps")


def in_row_order(chunks: list[np.ndarray], results: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Join the outputs of chunks, given the row numbers of each."""
    order = np.concatenate(chunks)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return [np.concatenate(parts)[places] for parts in zip(*results)]
