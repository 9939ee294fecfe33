"""Detections: which outputs hold them, and reading them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nncli.answers import columns
from nncli.answers.clues import ImageInput, keeps_values
from nncli.answers.columns import Roles, Table
from nncli.answers.kinds import Detection, Detections, label_of
from nncli.answers.positions import are_pixels, in_photo
from nncli.errors import BadData
from nncli.model import Array, Graph, Operation, format_shape
from nncli.ops import bind, extra
from nncli.tensors.described import SSD_BOXES, BoxFormat, TensorMetadata
from nncli.tensors.media import Photo
from nncli.tensors.naming import listed

_COUNT = re.compile("(?i)num|count|valid")
WIDEST_TABLE = 7  # a box, a score, a class and the image's place in the batch
# What TFLite metadata calls a detector's outputs, in its newer and its older spelling.
_ROLES = {
    "category": "classes",
    "classes": "classes",
    "score": "scores",
    "scores": "scores",
    "number of detections": "count",
}


class DetectorOutputs(NamedTuple):
    """The names of the outputs of a model that declares itself a detector."""

    boxes: str
    classes: str
    scores: str
    found: str | None  # how many rows are detections
    format: BoxFormat
    class_count: int | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.boxes, self.classes, self.scores, self.found)))


class Rows(NamedTuple):
    """A table of detections whose columns are known."""

    outputs: tuple[str, ...]
    table: Table
    roles: Roles
    in_pixels: bool | None = None

    def output_of(self, role: str) -> str:
        """The output that holds a role's column. Without classes, it is that of the scores."""
        return self.table.outputs[self.roles.index(role if role in self.roles else "score")]


def declared_detector(
    graph: Graph, described: Mapping[str, TensorMetadata]
) -> DetectorOutputs | None:
    """Finds a detector's outputs from the operation that ends SSD models, or from the metadata."""
    for operation in reversed(graph.operations):
        if operation.type in ("DETECTION_POSTPROCESSING", extra.DETECTION_POSTPROCESSING):
            scores, boxes, classes, count = _output_names(graph, operation)
            shape = graph.operands[bind(graph, operation).tensor_indexes[0]].shape
            class_count = shape[-1] - 1 if shape and shape[-1] else None  # less the background
        elif operation.label == "TFLite_Detection_PostProcess" and len(operation.outputs) == 4:
            boxes, classes, scores, count = _output_names(graph, operation)
            class_count = None
        else:
            continue
        if boxes and classes and scores:
            return DetectorOutputs(boxes, classes, scores, count, SSD_BOXES, class_count)

    roles = {_ROLES.get(each.role.lower()): name for name, each in described.items()}
    for name, each in described.items():
        if each.boxes and {"classes", "scores"} <= roles.keys():
            count = roles.get("count")
            return DetectorOutputs(name, roles["classes"], roles["scores"], count, each.boxes)
    return None


def _output_names(graph: Graph, operation: Operation) -> list[str | None]:
    """Names the model output that each result becomes, perhaps after a cast or a reshape."""
    origins = {index: position for position, index in enumerate(operation.outputs)}
    for later in graph.operations:
        if keeps_values(later) and (read := origins.keys() & later.inputs):
            origins[later.outputs[0]] = origins[read.pop()]
    pairs = zip(graph.outputs, graph.output_names, strict=True)
    names = {origins[index]: name for index, name in pairs if index in origins}
    return [names.get(position) for position in range(len(operation.outputs))]


def declared_rows(
    detector: DetectorOutputs, outputs: Mapping[str, Array], given: Roles, order: str | None
) -> Rows | None:
    """Gives None if the outputs hold a batch, or do not match."""
    boxes, classes, scores = (outputs[name] for name in detector[:3])
    if _is_batch(boxes) or not boxes.size == 4 * classes.size == 4 * scores.size:
        return None
    widths = {detector.boxes: 4, detector.classes: 1, detector.scores: 1}
    table = _side_by_side(outputs, widths, detector.found)
    form = columns.BOX_FORMS[detector.format.anchor]
    roles = (*(form[detector.format.order.index(n)] for n in range(4)), "class", "score")
    if given:
        roles = columns.with_box(roles, given) if len(given) == 4 else _checked(given, table)
    elif order:
        roles = columns.in_order(roles, order)
    return Rows(detector.names, table, roles, detector.format.in_pixels)


def inferred_rows(
    outputs: Mapping[str, Array], given: Roles, order: str | None, image: ImageInput | None
) -> Rows:
    """Finds the detections in outputs that the user has named as such."""
    is_named = len(given) > 4
    widths = _outputs_with_a_row_each(outputs, len(given) if is_named else None)
    if any(_is_batch(outputs[name]) for name, width in widths.items() if width > 1):
        raise BadData("detections are shown for a batch of one image only")
    single = [name for name, array in outputs.items() if array.size == 1 and name not in widths]
    counts = [name for name in single if _COUNT.search(name)] or [
        name for name in single if len(single) == 1 and float(outputs[name].item()).is_integer()
    ]
    table = _side_by_side(outputs, widths, next(iter(counts), None))
    roles = _checked(given, table) if is_named else columns.find_roles(table, given, order, image)
    return Rows((*widths, *counts[:1]), table, roles)


def _outputs_with_a_row_each(outputs: Mapping[str, Array], total: int | None) -> dict[str, int]:
    """The widths of an output that can hold boxes, and of those with a value for each box."""
    counts = [name for name, array in outputs.items() if array.size == 1 and _COUNT.search(name)]
    for name, boxes in outputs.items():
        if boxes.ndim < 2 or not 4 <= boxes.shape[-1] <= (total or WIDEST_TABLE):
            continue
        rows = boxes.shape[:-1]
        widths = {
            other: boxes.shape[-1] if other == name else 1
            for other, array in outputs.items()
            if other == name or (array.shape in (rows, (*rows, 1)) and other not in counts)
        }
        if sum(widths.values()) >= (5 if total else 6):
            return widths
    shapes = ", ".join(format_shape(array.shape) for array in list(outputs.values())[:6])
    raise BadData(
        f"the outputs, {shapes}, are not finished detections: "
        + (
            f"rows of the {total} values that --columns names"
            if total
            else "rows of a box, a score and a class"
        ),
        "of raw predictions, only YOLO's are decoded; for other tables, give --columns",
    )


def _is_batch(boxes: Array) -> bool:
    return math.prod(boxes.shape[:-2]) > 1


def _side_by_side(
    outputs: Mapping[str, Array], widths: Mapping[str, int], count: str | None
) -> Table:
    values = np.hstack([outputs[n].astype(np.float64).reshape(-1, w) for n, w in widths.items()])
    valid = np.isfinite(values).all(axis=1)
    if count and outputs[count].size == 1:
        valid &= np.arange(len(values)) < outputs[count].item()
    names = tuple(name for name, width in widths.items() for _ in range(width))
    return Table(values[valid], names, tuple(outputs[name].dtype for name in names), bool(count))


def _checked(roles: Roles, table: Table) -> Roles:
    if len(roles) != len(table.outputs):
        raise BadData(
            f"--columns names {len(roles)} columns, but there are {len(table.outputs)}, in "
            + listed(list(dict.fromkeys(table.outputs))),
            f"write {columns.IGNORED} for a column to ignore",
        )
    return roles


def read_detections(
    rows: Rows, labels: Sequence[str], min_score: float, photo: Photo | None
) -> Detections:
    values, roles = rows.table.values, rows.roles
    shown = values[values[:, roles.index("score")] >= min_score]
    classes = shown[:, roles.index("class")] if "class" in roles else np.zeros(len(shown))
    classes = np.rint(classes)  # a quantized output holds them only roughly
    in_pixels = rows.in_pixels
    if in_pixels is None:  # padding may hold anything
        in_pixels = are_pixels(columns.corners(values[values[:, roles.index("score")] > 0], roles))
    boxes = in_photo(columns.corners(shown, roles), in_pixels, photo)
    if photo:
        boxes = boxes.clip(0, photo.image.size)
    found = [
        Detection(
            int(index), label_of(labels, int(index)), float(score), tuple(box.ravel().tolist())
        )
        for index, score, box in zip(classes, shown[:, roles.index("score")], boxes, strict=True)
    ]
    found.sort(key=lambda detection: -detection.score)
    return Detections(rows.outputs, found, len(values) - len(found), min_score, roles)
