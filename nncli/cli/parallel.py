"""Options of the commands that spread their work over worker processes."""

import click

from nncli import limits
from nncli.cli.values import seconds

jobs = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    default=1,
    show_default=True,
    help="How many worker processes to use on this machine.",
)
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Send the work to this Dask scheduler instead, as in tcp://HOST:8786.",
)
hang_timeout = click.option(
    "--hang-timeout",
    type=seconds,
    metavar="SECONDS",
    default=limits.HANG_SECONDS,
    show_default=True,
    help="Stop a worker process that spends longer than this on one item, and continue with the "
    "rest. 0 means no limit.",
)
