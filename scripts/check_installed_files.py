"""Exit with status 1 if a file is missing from a package of this environment, as after an interrupted install."""

import csv
import sys
import sysconfig
from pathlib import Path

site_packages = Path(sysconfig.get_path("purelib"))
for metadata_directory in site_packages.glob("*.dist-info"):
    for relative_path, *_ in filter(None, csv.reader((metadata_directory / "RECORD").read_text("utf-8").splitlines())):
        if not (relative_path.endswith(".pyc") or (site_packages / relative_path).exists()):
            sys.exit(f"{site_packages / relative_path} is missing")
