"""What `adapt` and `quantize` share."""

import math
from collections.abc import Sequence
from pathlib import Path

import click

from nncli.checking.difference import RunningDifference, ruined_output
from nncli.cli.suggestions import suggested
from nncli.cli.values import known_level
from nncli.errors import warn
from nncli.graph.description import describe_tensor
from nncli.rewrite.edges import EdgeChange

feature_level = click.option(
    "--feature-level",
    type=known_level,
    metavar="N",
    help="Use only what this NNAPI feature level has. Levels 1 to 5 are Android 8.1, 9, 10, 11 "
    "and 12, and levels 6 to 8 are Android 13.",
)


def check_on_real_inputs(source: Path, target: Path) -> str:
    return suggested("compare", source, target, "--each", "DIR")


def warn_of_large_errors(outputs: Sequence[RunningDifference], source: Path, target: Path) -> None:
    if worst := ruined_output(outputs):
        warn(
            f'output "{worst.name}" changes a great deal (SQNR {worst.sqnr:.1f} dB), so {target} '
            f"may be unusable; check it with `{check_on_real_inputs(source, target)}`"
        )


def edge_data(change: EdgeChange) -> dict[str, object]:
    return {
        "role": change.role,
        "name": change.name,
        "before": change.before and describe_tensor(change.before, change.name),
        "after": change.after and describe_tensor(change.after, change.name),
        "dynamic_axes_before": change.before and change.before.dynamic_axes,
        "dynamic_axes_after": change.after and change.after.dynamic_axes,
    }


def difference_data(difference: RunningDifference) -> dict[str, object]:
    return {
        "name": difference.name,
        "elements": difference.elements,
        "differing": difference.differing,
        "largest_error": difference.largest_error,
        "sqnr": None if difference.sqnr == math.inf else difference.sqnr,
    }
