"""Recognising YOLO's raw predictions, and decoding those of one run."""

from collections.abc import Mapping

import numpy as np

from nncli.answers.clues import ImageInput, image_input
from nncli.answers.positions import are_pixels
from nncli.errors import BadData
from nncli.model import Array, Model, Operand, Shape, format_shape, tensor
from nncli.ops.arguments import F32
from nncli.rewrite.yolo_options import OUTPUTS, Head, YoloOptions
from nncli.tensors.metadata import read_metadata

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # of the grids of a head
_V5_ANCHORS = 3  # the boxes of each cell
_GEOMETRY = {"v5": 5, "v8": 4}  # the values before the classes' scores
_SLACK = 0.02  # by which quantizing may move a score outside 0 to 1, or a size below 0
_COARSEST_SCALE = 0.1  # of a quantized head that still holds scores
# Most boxes hold no object. v8 scores them near 0, but v5 says so by objectness alone.
_QUIET, _LOUD = 0.005, 0.02


class NoHead(BadData):
    """An output is not YOLO's raw predictions."""

    def __init__(self, name: str, shape: Shape, cause: str) -> None:
        super().__init__(f'output "{name}", {format_shape(shape)}, is not a YOLO head: {cause}')


def boxes_per_cell(shape: Shape, image: ImageInput | None) -> dict[int, int]:
    """For each axis that has a place for every cell of YOLO's grids: 1, or v5's 3."""
    if image is None or shape is None or len(shape) != 3 or shape[0] != 1:
        return {}
    width, height = image.size
    cells = {sum(-(-width // n) * -(-height // n) for n in strides) for strides in _STRIDES}
    return {
        axis: each
        for axis in (1, 2)
        for each in (1, _V5_ANCHORS)
        if shape[axis] in {each * count for count in cells} and (shape[3 - axis] or 0) > 4
    }


def has_raw_head(model: Model) -> bool:
    """Whether its one output is shaped as YOLO's predictions are."""
    if len(model.outputs) != 1 or read_metadata(model).task not in ("", "detect"):
        return False
    (output,) = model.outputs.values()
    return bool(boxes_per_cell(output.shape, image_input(model.main, None)))


def find_head(
    name: str,
    real: Array,
    operand: Operand,
    image: ImageInput | None,
    classes: int | None,
    layout: str | None,
) -> Head:
    """The one reading that a run's values allow. `classes` is the number that metadata names."""
    if real.ndim != 3 or len(real) != 1 or min(real.shape[1:]) < 1 or max(real.shape) < 5:
        rule = "that is [1, 4 + classes, boxes] or [1, boxes, 5 + classes]"
        raise NoHead(name, real.shape, rule)
    if image is None:
        raise NoHead(name, real.shape, "the model has no image input of a known size")
    if operand.quantized and operand.scale > _COARSEST_SCALE:
        raise BadData(
            f'output "{name}" is quantized in steps of {operand.scale:.3g}, which lose its scores',
            "keep YOLO's head in floats, or its boxes in fractions; --show values shows it",
        )
    grids = boxes_per_cell(real.shape, image)
    axes = grids or sorted((1, 2), key=lambda axis: -real.shape[axis])
    tables = {n: real[0] if n == 1 else real[0].T for n in axes if real.shape[3 - n] > 4}
    faults = {axis: _fault(rows, axis in grids) for axis, rows in tables.items()}
    axis = min(faults, key=lambda axis: bool(faults[axis]))
    rows = tables[axis]
    if faults[axis]:
        raise NoHead(name, real.shape, faults[axis])
    layouts = [
        each
        for each, before in _GEOMETRY.items()
        if layout in (None, each) and rows.shape[1] > before
        if classes in (None, rows.shape[1] - before)
    ]
    if not layouts:
        wanted = f"the scores of {classes:,} classes" if classes else "an objectness and a class"
        raise NoHead(name, real.shape, f"{rows.shape[1]:,} values are not a box and {wanted}")
    if layout or classes:
        (layout,) = layouts
    else:
        layout = _likely(name, real.shape, rows, layouts, axis, grids.get(axis))
    extent = image.size if are_pixels(rows[:, :2]) else (1, 1)
    return Head(layout, axis, rows.shape[1] - _GEOMETRY[layout], extent)


def _fault(rows: Array, is_grid: bool) -> str:
    """Why these are not centres, sizes and scores, or nothing."""
    centres, sizes, scores = rows[:, :2], rows[:, 2:4], rows[:, 4:]
    if not np.isfinite(rows).all():
        return "it holds NaN or infinity"
    if scores.min() < -_SLACK or scores.max() > 1 + _SLACK:
        return "the values after its boxes are not all scores from 0 to 1"
    if sizes.min() < -_SLACK:
        return "its boxes are offsets from anchors, and not centres and sizes"
    if is_grid and (sizes >= centres).all(axis=1).mean() > 0.9:
        return "its boxes are corners, and not centres and sizes"
    return ""


def _likely(
    name: str, shape: Shape, rows: Array, layouts: list[str], axis: int, per_cell: int | None
) -> str:
    """The layout, where neither the user nor the number of classes gives it."""
    if per_cell == _V5_ANCHORS and "v5" in layouts:
        return "v5"
    usual_best = np.median(rows[:, 4:].max(axis=1))
    if axis == 2 or layouts == ["v8"]:  # no v5 head lies this way round
        if per_cell and usual_best > _LOUD:
            raise NoHead(name, shape, "most boxes have high values, as keypoints or angles give")
        return "v8"
    if per_cell and usual_best < _QUIET:
        return "v8"
    if per_cell and usual_best > _LOUD and np.median(rows[:, 4]) < _QUIET:
        return "v5"
    raise BadData(
        f'output "{name}" could hold an objectness and {rows.shape[1] - 5:,} classes, '
        f"or {rows.shape[1] - 4:,} classes",
        "add --yolo-layout v5 for the first or v8 for the second; --show values gives the numbers",
    )


def decoded(real: Array, head: Head, options: YoloOptions) -> Mapping[str, Array]:
    """What the model would give with the decoding appended."""
    from nncli.rewrite.evaluating import graph_results
    from nncli.rewrite.yolo import decoding

    graph = decoding(tensor(F32, real.shape), head, options)
    return dict(zip(OUTPUTS, graph_results(graph, [real.astype(np.float32)]), strict=True))
