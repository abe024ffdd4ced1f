"""Find a public file: in a folder of local copies if there is one, or else downloaded once and cached."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pooch

from edgernn.errors import EdgeRNNError
from edgernn_build.cache import cache_folder

SAMPLES = Path(__file__).parent.parent / "samples"
DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@dataclass(frozen=True)
class PublicFile:
    folder: str
    url: str
    digest: str | None
    """None where the address serves an archive that may be repacked; its reader checks the content."""
    other_names: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def copy_in(self, root: Path | None) -> Path | None:
        names = (self.name, *self.other_names)
        places = [folder / name for folder in (root, root / self.folder) for name in names] if root else []
        return next((path for path in places if path.is_file()), None)

    def local_copy(self, data: Path | None) -> Path | None:
        setting = os.environ.get("EDGERNN_DATA")
        return self.copy_in(data) or self.copy_in(Path(setting) if setting else None)

    def fetch(self, data: Path | None) -> Path:
        """`data` is the folder given with --data."""
        if copy := self.local_copy(data):
            return copy
        if data and not any(data.glob("*/")):  # neither this file's own folder nor a root of such folders
            raise EdgeRNNError(f"{data} does not hold {self.name}; give --data your own file, or that folder")
        pooch.get_logger().setLevel("WARNING")
        try:
            cached = pooch.retrieve(
                self.url, self.digest, self.name, cache_folder(self.folder), progressbar=sys.stderr.isatty()
            )
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
            raise EdgeRNNError(
                f"could not download {self.name} from {self.url} ({cause}); fetch it yourself and pass its "
                "folder with --data, or try the pipeline on --sample data"
            ) from error
        return Path(cached)
