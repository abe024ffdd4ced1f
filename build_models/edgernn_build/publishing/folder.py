"""Put an artifact in its folder in one step, so that the folder always holds the old one or the new one."""

import ctypes
import errno
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import MANIFEST, checksum
from edgernn.errors import EdgeRNNError
from edgernn.staging import move_files, write_directory
from edgernn_build.cache import cache_folder
from edgernn_build.publishing.origin import OldArtifact, Origin

_STAGING_INSIDE = ".edgernn.staging"
_NOT_THE_USERS = {_STAGING_INSIDE, "lost+found"}  # a fresh volume has the second


def check_target(
    folder: Path,
    is_sample: bool = False,
    source: Path | None = None,
    *,
    origin: Origin | None = None,
    force: bool = False,
) -> None:
    """Refuse a folder that cannot be written, or in which something would be lost, before any long work.

    `source` is the file being converted, and `origin` that of the new artifact, once it is known.
    """
    target = folder.resolve()
    with _lock(target):
        try:
            _recover(target)
            _refuse_loss(folder, is_sample, origin, force)
            nearest = next(path for path in (target, *target.parents) if path.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise EdgeRNNError(f"cannot write {folder}: {error.strerror or error}; name another folder") from error
    if source and source.resolve() in {target / name for name in _our_files(target)}:
        raise EdgeRNNError(f"writing to {folder} would replace {source} itself; name another folder")


def publish(artifact: Artifact, folder: Path, *, force: bool = False) -> None:
    """Files of the user's own in `folder` are kept. `force` replaces an artifact of another origin."""
    manifest = replace(artifact.manifest, checksums={name: checksum(data) for name, data in artifact.files.items()})
    files = artifact.files | {MANIFEST: manifest.to_bytes()}
    origin = Origin.of(manifest.name, manifest.trained_on, manifest.training)
    target = folder.resolve()
    with _lock(target):
        try:
            _recover(target)
            _refuse_loss(folder, manifest.sample, origin, force)
            ours = _our_files(target)
            theirs = [path for path in target.glob("*") if path.name not in ours]
            if clashes := [path for path in theirs if path.name.casefold() in map(str.casefold, files)]:
                raise EdgeRNNError(f"{clashes[0]} is not ours, and the artifact needs its name; move it away")
            try:
                if _can_be_swapped(target):
                    _write(_staging_beside(target) / "new", files, theirs)
                    _swap(_staging_beside(target), target)
                else:
                    _write(target / _STAGING_INSIDE / "new", files, [])
                    (target / _STAGING_INSIDE / "new").rename(target / _STAGING_INSIDE / "complete")
                    _move_in(target / _STAGING_INSIDE / "complete", target)
            finally:
                _recover(target)
        except OSError as error:
            raise EdgeRNNError(f"cannot write {folder}: {error.strerror or error}; it is as it was") from error


def _lock(target: Path) -> FileLock:
    return FileLock(cache_folder("locks") / checksum(os.fsencode(target)))


def _refuse_loss(folder: Path, is_sample: bool, origin: Origin | None, force: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir() or folder.resolve() == Path.cwd():
        raise EdgeRNNError(f"{folder} is a file or the working directory; name a folder for the artifact alone")
    old = OldArtifact.find(folder)
    if old is None:
        if any(path.name not in _NOT_THE_USERS for path in folder.iterdir()):
            raise EdgeRNNError(f"{folder} holds files that are not an edgernn artifact; name a new or empty folder")
    elif is_sample and not old.is_sample:
        raise EdgeRNNError(f"{folder} holds a full model, which a sample build never replaces; pass another --out")
    elif not force and (loss := old.loss_if_replaced(origin)):
        raise EdgeRNNError(f"{folder} holds {loss}; write to another folder, or pass --force to replace it")


def _our_files(folder: Path) -> set[str]:
    old = OldArtifact.find(folder)
    return old.files if old else set()


def _staging_beside(target: Path) -> Path:
    return target.parent / f".{target.name}.staging"


def _can_be_swapped(target: Path) -> bool:
    """Not if it is a mount point, or if its parent cannot be written. Then nothing can move from it to beside it."""
    if target.exists():
        (target / _STAGING_INSIDE).mkdir()
        with suppress(OSError):
            (target / _STAGING_INSIDE).rename(_staging_beside(target))
    return not (target / _STAGING_INSIDE).exists()


def _write(folder: Path, files: dict[str, bytes], theirs: list[Path]) -> None:
    write_directory(folder, files)
    for path in theirs:  # linked, so that they are in the folder before, during and after the swap
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, folder / path.name, symlinks=True, copy_function=os.link)
        else:
            os.link(path, folder / path.name, follow_symlinks=False)


def _swap(staging: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, staging / "new")
        if _exchange(staging / "new", target):
            return
        target.rename(staging / "old")  # If we die here, the next build puts it back.
    (staging / "new").rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. False where the system or the file system cannot."""
    library = ctypes.CDLL(None, use_errno=True) if sys.platform != "win32" else None
    paths, here, exchange = (os.fsencode(first), os.fsencode(second)), -100, 2
    if rename := getattr(library, "renameat2", None):
        failed = rename(here, paths[0], here, paths[1], exchange)
    elif rename := getattr(library, "renamex_np", None):
        failed = rename(*paths, exchange)
    else:
        return False
    if failed and (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        raise OSError(number, os.strerror(number))
    return not failed


def _move_in(complete: Path, target: Path) -> None:
    """File by file, with the manifest last. Until then the old manifest says which files are ours."""
    new = OldArtifact.find(complete)
    if new is None:
        return
    stale = _our_files(target) - new.files
    for path in list(target.iterdir()):
        if path.name in stale:
            path.unlink()
    names = [path.name for path in complete.iterdir()]
    move_files(complete, target, sorted(names, key=lambda name: name == MANIFEST))


def _recover(target: Path) -> None:
    """Finish or undo the work of a build that failed or was killed, and remove what it left."""
    beside, inside = _staging_beside(target), target / _STAGING_INSIDE
    if (beside / "old").exists() and not target.exists():
        (beside / "old").rename(target)
    _move_in(inside / "complete", target)
    shutil.rmtree(beside, ignore_errors=True)
    shutil.rmtree(inside, ignore_errors=True)
