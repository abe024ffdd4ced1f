"""Locks that `fork` waits for.

A child that is forked during a call into LLVM or onnxruntime inherits that library's internal locks, held by a thread
that the child does not have, and hangs on its own first call.
"""

import threading
import time
import weakref

# The cycle collector can run a finalizer under one of these locks. If that finalizer needs a lock that the forking
# thread already holds, such as logging's, an unbounded wait would deadlock. Its thread is then outside native code.
_FORK_TIMEOUT_SECONDS = 5.0
_registry_lock = threading.RLock()
_registered_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_fork_state = threading.local()


def create_fork_lock() -> threading.RLock:
    """Return a lock that no other thread holds during a fork. It is reentrant, for finalizers and signal handlers."""
    lock = threading.RLock()
    with _registry_lock:
        _registered_locks.add(lock)
    return lock


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.fork_lock = create_fork_lock()


per_thread = _PerThread()
"""`with per_thread.fork_lock` delays a fork without serializing the threads."""


def acquire_fork_locks() -> None:
    deadline = time.monotonic() + _FORK_TIMEOUT_SECONDS

    def acquire_before_deadline(lock: threading.RLock) -> None:
        if lock.acquire(timeout=max(0, deadline - time.monotonic())):
            _fork_state.held_locks.append(lock)

    _fork_state.held_locks = []
    acquire_before_deadline(_registry_lock)
    for lock in list(_registered_locks):
        acquire_before_deadline(lock)


def release_fork_locks() -> None:
    while _fork_state.held_locks:
        _fork_state.held_locks.pop().release()


def reset_fork_locks() -> None:
    """In the child, also free each lock that timed out, since its owner does not exist there."""
    for lock in {_registry_lock, *_registered_locks} - set(_fork_state.held_locks):
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    release_fork_locks()
