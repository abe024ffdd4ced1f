"""Run a generator in a new process and receive what it yields. A crash there is an error here."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from edgernn.errors import EdgeRNNError


def in_new_process[T](function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as log:
        pickle.dump((function, arguments), request)
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=log) as child:
            try:
                with suppress(EOFError, pickle.UnpicklingError):
                    while child.stdout:
                        message = pickle.load(child.stdout)
                        if isinstance(message, EdgeRNNError):
                            raise message
                        yield message
                child.wait()
            finally:
                child.kill()
        if child.returncode < 0:
            raise EdgeRNNError(f"it was ended by signal {-child.returncode}, perhaps for lack of memory")
        if child.returncode:
            log.seek(0)
            raise EdgeRNNError(log.read().decode(errors="replace").strip().rpartition("\n")[2][:300])


def serve() -> None:
    """The new process's side."""
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # what a library prints must not get among the results
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
            for message in function(*arguments):
                pickle.dump(message, results)
                results.flush()
        except EdgeRNNError as error:
            pickle.dump(EdgeRNNError(str(error)), results)
