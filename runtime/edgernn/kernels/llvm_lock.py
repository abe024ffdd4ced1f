"""Serialize calls into LLVM with each other and with `fork`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from edgernn.fork_locks import create_fork_lock

_lock = create_fork_lock()
_pending_disposals: list[ExitStack] = []


@contextmanager
def lock_llvm() -> Iterator[None]:
    try:
        with _lock:
            yield
    finally:
        _dispose_pending()


def schedule_disposal(llvm_objects: ExitStack) -> None:
    """Close `llvm_objects` now or, if another thread holds the lock, at the end of the next use of LLVM.

    It never blocks, because a finalizer may run while its thread holds any other lock.
    """
    _pending_disposals.append(llvm_objects)
    _dispose_pending()


def _dispose_pending() -> None:
    while _pending_disposals and _lock.acquire(blocking=False):
        try:
            if _pending_disposals:
                _pending_disposals.pop().close()
        finally:
            _lock.release()
