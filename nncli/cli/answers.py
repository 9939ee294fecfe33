"""The options that say how a run's outputs are interpreted."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from nncli.answers import KINDS, AnswerOptions
from nncli.answers.interpreting import MIN_SCORE, TOP_CLASSES
from nncli.cli import options
from nncli.cli.values import PATH, finite
from nncli.errors import either
from nncli.tensors.labels import LabelFile


def _kind(value: str) -> str:
    if value.rpartition("=")[2] not in KINDS:
        raise click.BadParameter(f"{value!r} does not end in {either(KINDS)}")
    return value


def _coordinates(value: str) -> str:
    if not re.fullmatch(r"(xy|yx)(\1|[zs]*)", value):
        raise click.BadParameter(f"{value!r} is not an order such as xy, yx, xyz or yxs")
    return value


def _answers(
    kinds: Sequence[str],
    labels: Path | None,
    top: int | None,
    min_score: float | None,
    coordinates: str | None,
) -> AnswerOptions:
    return AnswerOptions(
        kinds, LabelFile.read(labels) if labels else None, top, min_score, coordinates
    )


answers = options.group(
    "answering",
    _answers,
    click.option(
        "--labels",
        metavar="FILE",
        type=PATH,
        help="A file of class names, such as one name a line. Default: those in the model's "
        "metadata.",
    ),
    click.option(
        "--top",
        type=click.IntRange(1),
        metavar="N",
        help=f"Show this many classes: {TOP_CLASSES} by default if there are labels.",
    ),
    click.option(
        "--show",
        "kinds",
        type=_kind,
        metavar="[NAME=]KIND",
        multiple=True,
        help=f"How to interpret the outputs, if it is not detected: {either(KINDS)}. Repeatable.",
    ),
    click.option(
        "--min-score",
        type=finite,
        metavar="X",
        help=f"Leave out detections and keypoints that score less than this. Default: {MIN_SCORE}.",
    ),
    click.option(
        "--coordinates",
        type=_coordinates,
        metavar="ORDER",
        help="The order of a box's or a keypoint's values: xy, yx, xyz, or yxs with a score.",
    ),
)
