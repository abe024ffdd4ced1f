"""Register the handlers that keep edgernn usable in a forked child."""

import importlib._bootstrap
import os
import sys
import threading

from edgernn.fork_locks import acquire_fork_locks, release_fork_locks, reset_fork_locks


def prepare_for_forks() -> None:
    """A child has only the thread that forked it, so what the others had begun would never be finished."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=acquire_fork_locks, after_in_parent=release_fork_locks, after_in_child=reset_fork_locks
        )
        os.register_at_fork(after_in_child=_abandon_imports)


def _abandon_imports() -> None:
    """To start quickly, edgernn imports much only when a call first needs it.

    Forgetting a half-made module and its lock, as Python does when an import fails, lets the child import it
    afresh. Waiting for it before the fork would not do: `logging` holds its own lock by then, and can deadlock.
    """
    locks = getattr(importlib._bootstrap, "_module_locks", {})  # Python has no public list of them
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) not in (None, threading.get_ident()):
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]
