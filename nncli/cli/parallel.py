"""Options of the commands that spread their work over worker processes."""

import click

from nncli.cli.values import seconds

jobs = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    default=1,
    show_default=True,
    help="Worker processes on this machine.",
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
    default=120,
    show_default=True,
    help="End a worker that takes longer over one item, and go on. 0 never does.",
)
