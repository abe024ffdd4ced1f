"""Where an artifact came from, and so whether a new one may replace it unasked."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgernn.artifact.manifest import MANIFEST, checksum

# A user may well edit these, or train the model on. Other files that fail their checksum are merely damaged.
_EDITABLE_FILES = ("README.md", "model.keras")


@dataclass(frozen=True)
class Origin:
    recipe: str | None
    """None for a converted model."""
    data_name: str | None = None
    data_checksum: str | None = None
    """Of a user's own data, since many different files are called train.csv."""

    @classmethod
    def of(cls, name: str, trained_on: str | None, training: dict[str, Any]) -> Origin:
        """From a manifest's fields. In format 1, an artifact is named after its recipe."""
        if trained_on is None:
            return CONVERTED
        return cls(training.get("recipe", name), trained_on, training.get("data_checksum"))

    def __str__(self) -> str:
        return (
            f"a model that the recipe {self.recipe} trained on {self.data_name}" if self.recipe else "a converted model"
        )


CONVERTED = Origin(None)


def data_checksum(path: Path) -> str:
    """Of a file's content, or of the content of all the files in a folder."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]:
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class OldArtifact:
    """What a folder holds. It is read leniently, since a damaged artifact is just what one rebuilds."""

    folder: Path
    origin: Origin
    is_sample: bool
    checksums: dict[str, str]

    @classmethod
    def find(cls, folder: Path) -> OldArtifact | None:
        try:
            content = json.loads((folder / MANIFEST).read_bytes())
            origin = Origin.of(content.get("name"), content.get("trained_on"), content.get("training", {}))
            old = cls(folder, origin, bool(content.get("sample")), dict(content["checksums"]))
        except OSError, ValueError, TypeError, KeyError, AttributeError:
            return None
        return old if "manifest_checksum" in content else None

    @property
    def files(self) -> set[str]:
        return {MANIFEST, *self.checksums}

    def loss_if_replaced(self, new: Origin | None) -> str | None:
        """What the folder holds that a new artifact would not bring back. `new` is None while it is not known."""
        for name in _EDITABLE_FILES:
            path = self.folder / name
            if name in self.checksums and path.is_file() and checksum(path.read_bytes()) != self.checksums[name]:
                return f"a {name} that was changed after it was written"
        if new is None or new == self.origin or (self.is_sample and new.recipe == self.origin.recipe):
            return None
        if (new.recipe, new.data_name) != (self.origin.recipe, self.origin.data_name):
            return str(self.origin)
        return f"{self.origin}, whose content {'was different' if self.origin.data_checksum else 'may have differed'}"
