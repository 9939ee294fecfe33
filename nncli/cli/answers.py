"""The options that say how a run's outputs are interpreted."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from nncli.answers import KINDS, AnswerOptions
from nncli.answers.columns import are_roles
from nncli.answers.interpreting import MIN_SCORE, TOP_CLASSES
from nncli.cli import options
from nncli.cli.values import PATH, finite
from nncli.errors import BadData, either
from nncli.rewrite import yolo_options as yolo
from nncli.tensors import ImageLayout
from nncli.tensors.labels import LabelFile


def _kind(value: str) -> str:
    if value.rpartition("=")[2] not in KINDS:
        raise click.BadParameter(f"{value!r} does not end in {either(KINDS)}")
    return value


def _coordinates(value: str) -> str:
    if not re.fullmatch(r"(xy|yx)(\1|[zs]*)", value):
        raise click.BadParameter(f"{value!r} is not an order such as xy, yx, xyz or yxs")
    return value


def _columns(value: str) -> tuple[str, ...]:
    roles = tuple(re.split(r"[,\s]+", value.strip().lower()))
    if not are_roles(roles):
        raise click.BadParameter(
            f"{value!r} is not a box (x1,y1,x2,y2 or cx,cy,w,h or x1,y1,w,h), "
            "alone or with score and perhaps class and _"
        )
    return roles


def yolo_options(
    layout: str | None, min_score: float | None, overlap: float | None, most: int | None
) -> yolo.YoloOptions:
    try:
        return yolo.YoloOptions(layout, min_score, overlap, most)
    except BadData as error:
        raise click.UsageError(error.message) from None


YOLO_OPTIONS = (
    click.option(
        "--yolo-layout",
        type=click.Choice(yolo.LAYOUTS),
        help="Whether YOLO's raw predictions have an objectness (v5) or not (v8), if the model "
        "does not show it.",
    ),
    click.option(
        "--max-overlap",
        type=finite,
        metavar="IOU",
        help="In YOLO's decoding, drop a box that overlaps a better one of its class by more. "
        "Default: {v8} for v8, and {v5} for v5.".format(**yolo.MAX_OVERLAP),
    ),
    click.option(
        "--max-detections",
        type=click.IntRange(1, yolo.CANDIDATES),
        metavar="N",
        help=f"In YOLO's decoding, keep at most this many. Default: {yolo.MAX_DETECTIONS}.",
    ),
)


def _answers(
    kinds: Sequence[str],
    labels: Path | None,
    top: int | None,
    min_score: float | None,
    coordinates: str | None,
    columns: tuple[str, ...] | None,
    output_layout: ImageLayout,
    yolo_layout: str | None,
    max_overlap: float | None,
    max_detections: int | None,
) -> AnswerOptions:
    file = LabelFile.read(labels) if labels else None
    kinds = kinds or (("detections",) if columns else ())
    decoding = yolo_options(yolo_layout, None, max_overlap, max_detections)
    return AnswerOptions(
        kinds, file, top, min_score, coordinates, columns or (), output_layout, decoding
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
        help="Leave out detections and keypoints that score less than this. "
        f"Default: {MIN_SCORE}, or {yolo.MIN_SCORE} for YOLO.",
    ),
    click.option(
        "--coordinates",
        type=_coordinates,
        metavar="ORDER",
        help="The order of a box's or a keypoint's values: xy, yx, xyz, or yxs with a score.",
    ),
    click.option(
        "--columns",
        type=_columns,
        metavar="ROLES",
        help="What a detector's columns hold, such as class,score,x1,y1,x2,y2, or only its boxes' "
        "columns, such as cx,cy,w,h. Write _ for a column to ignore.",
    ),
    options.choice(
        "--output-layout",
        default=ImageLayout.AUTO,
        help="The order of a mask's or an image output's axes, if the model does not show it.",
    ),
    *YOLO_OPTIONS,
)
