"""An artifact, read whole into memory and checked against its manifest."""

import os
from dataclasses import dataclass
from pathlib import Path

from edgernn.artifact.manifest import MANIFEST, Manifest, checksum
from edgernn.artifact.manifest_limits import validate_manifest
from edgernn.errors import ArtifactError


@dataclass(frozen=True)
class Artifact:
    """Holding the bytes lets sessions be built late, and in other processes, whatever happens on disk."""

    manifest: Manifest
    files: dict[str, bytes]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Artifact:
        try:
            folder = Path(path)
            is_folder = folder.is_dir()
        except TypeError, OSError:
            raise ArtifactError(f"{path!r:.80} is not a readable path; pass an artifact's folder") from None
        if not is_folder:
            raise ArtifactError(
                f"{folder} is not a folder; pass the folder that `edgernn build` or `edgernn convert` wrote"
            )
        while True:
            before = _identity(folder)
            try:
                manifest = Manifest.from_bytes(_read_file(folder, MANIFEST))
                validate_manifest(manifest)
                file_names = dict.fromkeys(manifest.runtime_files)
                return cls(manifest, {name: read_checked(folder, manifest, name) for name in file_names})
            except ArtifactError:
                if _identity(folder) == before:  # or else a build replaced it under us
                    raise


def _identity(folder: Path) -> tuple[int, int]:
    """With a time, since a new folder can get the inode number of an earlier one."""
    try:
        status = folder.stat()
    except OSError as error:
        raise ArtifactError(f"cannot read {folder}: {error.strerror}") from None
    return status.st_ino, status.st_ctime_ns


def read_checked(folder: Path, manifest: Manifest, file: str) -> bytes:
    data = _read_file(folder, file)
    if checksum(data) != manifest.checksums[file]:
        raise ArtifactError(
            f"{folder / file} does not match its checksum: it was cut, edited or taken from another "
            "artifact; restore it or rebuild"
        )
    return data


def _read_file(folder: Path, file: str) -> bytes:
    """A link to a regular file is followed, as a model hub's cache needs. The checksums cover what it leads to."""
    path = folder / file
    try:
        if not path.is_file():
            raise ArtifactError(f"{path} is missing; copy the whole artifact folder or rebuild it")
        return path.read_bytes()
    except OSError as error:
        raise ArtifactError(f"cannot read {path}: {error.strerror}") from None
