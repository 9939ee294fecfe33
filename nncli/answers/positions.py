"""Boxes and keypoints: which outputs hold them, and where they lie in the photo."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nncli.answers.kinds import Detection, Detections, Keypoint, Keypoints, label_of
from nncli.errors import BadData
from nncli.model import Array, Graph, Operation, format_shape
from nncli.ops import bind, extra
from nncli.tensors.media import Photo
from nncli.tensors.metadata import BoxFormat, TensorMetadata

Y_FIRST = BoxFormat((1, 0, 3, 2))  # TensorFlow's order
MOVENET_SHAPE = (1, 1, 17, 3)
COCO_JOINTS = (
    "nose",
    *(
        f"{side} {joint}"
        for joint in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
# If the units are not stated, a position above this means that they are pixels.
_LARGEST_FRACTION = 2
# What TFLite metadata calls a detector's outputs, in its newer and its older spelling.
_ROLES = {
    "category": "classes",
    "classes": "classes",
    "score": "scores",
    "scores": "scores",
    "number of detections": "count",
}
_SAME_VALUES = ("CAST", "QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")


class DetectorOutputs(NamedTuple):
    """The names of a detector's outputs.

    For a table of six columns, the first three are the same.
    """

    boxes: str
    classes: str
    scores: str
    found: str | None  # how many rows are detections
    format: BoxFormat
    class_count: int | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(filter(None, (self.boxes, self.classes, self.scores, self.found)))
        )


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
            format = Y_FIRST._replace(in_pixels=False)
            return DetectorOutputs(boxes, classes, scores, count, format, class_count)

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
        if later.type in _SAME_VALUES and (read := origins.keys() & later.inputs):
            origins[later.outputs[0]] = origins[read.pop()]
    pairs = zip(graph.outputs, graph.output_names, strict=True)
    names = {origins[index]: name for index, name in pairs if index in origins}
    return [names.get(position) for position in range(len(operation.outputs))]


def detector_by_shapes(outputs: Mapping[str, Array]) -> DetectorOutputs:
    """Guesses a detector's outputs from their shapes, after the user gave `--show detections`."""
    for name, array in outputs.items():
        if array.ndim < 2:
            continue
        if array.shape[-1] == 6 and len(outputs) == 1 and _is_whole(array[..., 5]):
            return DetectorOutputs(name, name, name, None, BoxFormat())
        columns = [n for n, other in outputs.items() if other.shape == array.shape[:-1]]
        classes = [n for n in columns if _is_whole(outputs[n])]
        if array.shape[-1] == 4 and len(columns) == 2 and classes:
            (scores,) = set(columns) - {classes[0]}
            counts = (n for n, other in outputs.items() if other.size == 1 and n not in columns)
            return DetectorOutputs(name, classes[0], scores, next(counts, None), Y_FIRST)
    raise BadData(
        "the outputs are not finished detections: boxes [N,4] with classes [N] and scores [N], "
        "or one table [N,6]",
        "a model that ends in offsets from anchors needs its own decoding",
    )


def _is_whole(array: Array) -> bool:
    return bool((array == np.rint(array)).all())


def read_detections(
    detector: DetectorOutputs,
    outputs: Mapping[str, Array],
    labels: Sequence[str],
    min_score: float,
    photo: Photo | None,
) -> Detections | None:
    """Reads the detections of one image.

    Gives None if the outputs hold a batch, or do not match.
    """
    boxes, classes, scores = (outputs[name].astype(np.float64) for name in detector[:3])
    if detector.boxes == detector.scores:
        boxes, scores, classes = boxes[..., :4], boxes[..., 4], boxes[..., 5]
    is_batch = boxes.ndim > 2 and boxes.shape[0] > 1
    if is_batch or not boxes.size == 4 * classes.size == 4 * scores.size:
        return None
    boxes, classes, scores = boxes.reshape(-1, 4), classes.ravel(), scores.ravel()
    valid = np.isfinite(boxes).all(axis=1) & np.isfinite(classes) & np.isfinite(scores)
    if detector.found and outputs[detector.found].size == 1:
        valid &= np.arange(len(scores)) < outputs[detector.found].item()

    first, second = boxes[valid][:, detector.format.order].reshape(-1, 2, 2).transpose(1, 0, 2)
    if detector.format.anchor != "corners":  # the second pair is the width and height
        first = first - second / 2 * (detector.format.anchor == "centre")
        second = first + second
    corners = _in_photo(np.stack([first, second], 1), detector.format.in_pixels, photo)
    if photo:
        corners = corners.clip(0, photo.image.size)
    found = [
        Detection(
            int(index), label_of(labels, int(index)), float(score), tuple(box.ravel().tolist())
        )
        for index, score, box in zip(classes[valid], scores[valid], corners, strict=True)
        if score >= min_score
    ]
    found.sort(key=lambda detection: -detection.score)
    return Detections(detector.names, found, len(corners) - len(found), min_score)


def read_keypoints(
    name: str,
    array: Array,
    coordinates: str | None,
    labels: Sequence[str],
    min_score: float,
    photo: Photo | None,
) -> Keypoints:
    """`coordinates` has a letter for each value of a point: x, y, s for its score, or z."""
    default = "yxs" if array.shape == MOVENET_SHAPE else "xy" if array.shape[-1:] == (2,) else None
    letters = coordinates or default
    if letters is None or array.size % len(letters):
        raise BadData(
            f'output "{name}" is {format_shape(array.shape)}, '
            + (
                f"which is not points of {len(letters)} values"
                if letters
                else "which does not show what a point's values are"
            ),
            "name them with --coordinates, as in xy, xyz or yxs",
        )
    table = array.astype(np.float64).reshape(-1, len(letters))
    positions = _in_photo(table[:, [letters.index("x"), letters.index("y")]], None, photo)
    scores = table[:, letters.index("s")].tolist() if "s" in letters else [None] * len(table)
    if len(labels) != len(table):
        labels = COCO_JOINTS if array.shape == MOVENET_SHAPE else ()
    points = [
        Keypoint(label_of(labels, index), x, y, score)
        for index, ((x, y), score) in enumerate(zip(positions.tolist(), scores, strict=True))
    ]
    return Keypoints((name,), points, min_score)


def _in_photo(points: Array, in_pixels: bool | None, photo: Photo | None) -> Array:
    """Undoes the resizing and cropping of x, y pairs."""
    if photo is None:
        return points
    if in_pixels or (in_pixels is None and (points > _LARGEST_FRACTION).any()):
        points = points / photo.input_size
    return np.asarray(points * photo.seen[2:] + photo.seen[:2])
