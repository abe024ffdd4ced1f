"""`edgernn verify`."""

from pathlib import Path

import click

from edgernn import verify as verifying
from edgernn.cli import FOLDER, backend_option, device_option
from edgernn.terminal import printable


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@device_option
@backend_option
def verify(folder: Path, device: str, backend: str) -> None:
    """Check an artifact's checksums, then replay its recorded Keras outputs."""
    verdict = verifying.verify(folder, device, backend)
    click.echo(
        f"{printable(str(folder))}: ok. {verdict.files} files match their checksums, and on {verdict.device} "
        f"{verdict.probes} probes differ from Keras by at most {verdict.error:.1e} ({' and '.join(verdict.backends)})"
    )
