"""The builder's commands. They join the CLI through entry points, and import little until they run."""

from pathlib import Path

import click

FILE = click.Path(exists=True, path_type=Path)
COUNT = click.IntRange(1)
compress_option = click.option(
    "--compress", type=click.Choice(["int8", "low-rank", "both"]), help="Compress, with loss."
)
budget_option = click.option(
    "--budget", default=0.2, show_default=True, help="Points of accuracy that --compress may lose."
)
