"""The user's cache folder: downloads, training checkpoints and locks."""

import os
import tempfile
from pathlib import Path

import pooch

from edgernn.errors import EdgeRNNError


def cache_folder(part: str) -> Path:
    """It exists and can be written."""
    root = Path(os.environ.get("EDGERNN_CACHE") or pooch.os_cache("edgernn"))
    try:
        (root / part).mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=root / part).close()
    except OSError as error:
        raise EdgeRNNError(
            f"cannot use the cache folder {root}: {error.strerror}; set EDGERNN_CACHE to a folder that you can write"
        ) from None
    return root / part
