"""Read what record.py wrote."""

import json
import tarfile
from pathlib import Path

import numpy as np

ARCHIVES = sorted((Path(__file__).parent.parent / "fixtures" / "keras-releases").glob("*.tar.xz"))
RELEASES = [archive.name.removesuffix(".tar.xz") for archive in ARCHIVES]


def unpack(folder):
    for release, archive in zip(RELEASES, ARCHIVES):
        with tarfile.open(archive) as files:
            files.extractall(folder / release, filter="data")
    return folder


def models_in(folder):
    """Weights that were saved apart are found from their JSON."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix in (".h5", ".keras", ".json", ".saved")]
    return [path for path in files if not path.name.endswith(".weights.h5")]


def recorded(path):
    """The inputs, and each output with its case's name, as the release that saved the model gave them."""
    found = json.loads(path.with_name(path.stem.removesuffix("-apart") + ".expected").read_text())
    inputs = [np.array(x) for x in found["inputs"]]
    inputs = [x if x.dtype.kind == "U" else x.astype(np.float32) for x in inputs]
    return inputs, [(name, np.array(y, np.float32)) for name, y in found["outputs"]]
