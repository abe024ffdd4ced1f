"""Write files to a staging directory and move them into place, so that a failed write damages nothing."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_STAGING_NAME = ".edgernn.replacing"


def write_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Create `directory` with `files` in it, flushed to disk."""
    directory.mkdir(parents=True)
    for name, data in files.items():
        with (directory / name).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def move_files(source: Path, target: Path, names: Iterable[str]) -> None:
    """Atomically replace each file in `target`, in the order of `names`."""
    for name in names:
        (source / name).replace(target / name)


def replace_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace all of `files` in the existing `directory`, in order, or none if an error occurs.

    No other file is touched. A process that is killed leaves every file complete, in its old or its new version.
    """
    staging = directory / _STAGING_NAME
    new_files, old_files = staging / "new", staging / "old"
    with _lock_directory(directory):
        shutil.rmtree(staging, ignore_errors=True)  # from a process that was killed
        try:
            write_directory(new_files, files)
            old_files.mkdir()
            for name in files:
                if (directory / name).exists(follow_symlinks=False):
                    shutil.copy2(directory / name, old_files, follow_symlinks=False)
            try:
                move_files(new_files, directory, files)
            except BaseException:
                for name in reversed([name for name in files if not (new_files / name).exists()]):
                    if (old_files / name).exists(follow_symlinks=False):
                        move_files(old_files, directory, [name])
                    else:
                        (directory / name).unlink()
                raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize writers without leaving a lock file among the user's files. Windows cannot lock a directory."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
