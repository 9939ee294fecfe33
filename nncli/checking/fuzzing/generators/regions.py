"""Operations on boxes. Coordinates are whole eighths, which every type holds exactly."""

import math

import numpy as np

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.values import NON_NEGATIVE, Domain
from nncli.model import Array, Dims, tensor
from nncli.ops.arguments import I32, Q8_SIGNED
from nncli.ops.common.boxes import COORDINATE_SCALE

generates = Generates()

IMAGE_SIZE = 32
LARGEST_COORDINATE = 255  # float16 holds every eighth up to here
DELTAS = Domain(most=0.5)


def _coordinates(d: OperationDraft, name: str, real: Array) -> None:
    if tensor(d.type_of(name)).quantized:
        d.given(name, real / COORDINATE_SCALE, COORDINATE_SCALE)
    else:
        d.given(name, real)


def _boxes(d: OperationDraft, name: str, dims: Dims, width: float, height: float) -> None:
    """Boxes with an area, as [x1, y1, x2, y2] in a row along the last axis."""
    rng = d.choices.stream(name)
    far = (np.minimum([width, height], LARGEST_COORDINATE) / COORDINATE_SCALE).astype(int)
    low = rng.integers(0, far, (math.prod(dims) // 4, 2))
    high = rng.integers(low + 1, far, endpoint=True)
    _coordinates(d, name, np.hstack([low, high]).reshape(dims) * COORDINATE_SCALE)


def _batches(d: OperationDraft, count: int, images: int) -> None:
    d.given("batches", np.sort(d.choices.stream("batches").integers(0, images, count)))


@generates("ROI_ALIGN", "ROI_POOLING")
def region_pooling(d: OperationDraft) -> None:
    images, height, width, channels = d.subject()
    bins = d.parameter("height", most=5) * d.parameter("width", most=5)
    count = d.extent("boxes", bins * channels)
    stride_h, stride_w = (d.choices.pick(f"stride_{axis}", [1.0, 2.0, 4.0, 0.5]) for axis in "hw")
    d.set(stride_h=stride_h, stride_w=stride_w)
    _boxes(d, "boxes", (count, 4), width * stride_w, height * stride_h)
    _batches(d, count, images)
    if d.operation == "ROI_ALIGN":
        d.rescale(least_scale=d.samples["x"].operand.scale / 4)


@generates("HEATMAP_MAX_KEYPOINT")
def heatmap_max_keypoint(d: OperationDraft) -> None:
    size = d.choices.integer("size", 2, 9, plain=4)
    boxes = d.extent("boxes", size * size * 4)
    keypoints = d.extent("keypoints", size * size * boxes)
    # One round hill in each heatmap, as the place of a peak in noise is ill-conditioned.
    rng, each = d.choices.stream("heatmaps"), (2, boxes, 1, 1, keypoints)
    peaks = rng.integers(0, size, each) + rng.uniform(-0.3, 0.3, each)
    pixels = np.indices((size, size))[:, None, ..., None]
    hills = np.exp(-np.square(pixels - peaks).sum(axis=0) / 2)
    type = d.type_of("heatmaps")
    if tensor(type).quantized:
        zero_point = -128 if type is Q8_SIGNED else 0
        d.given("heatmaps", np.round(hills * 255) + zero_point, 1 / 255, zero_point)
    else:
        d.given("heatmaps", hills)
    d.make_input("heatmaps")
    _boxes(d, "boxes", (boxes, 4), IMAGE_SIZE, IMAGE_SIZE)
    d.rescale("scores")
    d.fix("keypoints", COORDINATE_SCALE)


@generates("AXIS_ALIGNED_BBOX_TRANSFORM")
def bbox_transform(d: OperationDraft) -> None:
    classes, images = d.choices.integer("classes", 1, 4), d.choices.integer("images", 1, 3)
    count = d.extent("boxes", 4 * classes)
    _boxes(d, "boxes", (count, 4), IMAGE_SIZE, IMAGE_SIZE)
    d.input("deltas", (count, 4 * classes), DELTAS)
    _batches(d, count, images)
    _coordinates(d, "image_sizes", np.full((images, 2), IMAGE_SIZE))


@generates("NON_MAX_SUPPRESSION")
def non_max_suppression(d: OperationDraft) -> None:
    """The scores are eighths too, so that many are equal, to each other or to the threshold."""
    images, classes = d.choices.integer("images", 1, 3), d.choices.integer("classes", 1, 4)
    count = d.extent("boxes", 4 * images * classes)
    _boxes(d, "boxes", (images, count, 4), IMAGE_SIZE, IMAGE_SIZE)
    d.given("scores", d.choices.stream("scores").integers(-8, 9, (images, classes, count)) / 8)
    d.make_input("scores")
    d.given("limit", [d.choices.pick("limit", [2**31 - 1, 3, 1, 0])])
    d.given("iou_threshold", [d.choices.integer("iou_threshold", 0, 8) / 8])
    if d.has("score_threshold"):
        d.given("score_threshold", [d.choices.integer("score_threshold", 0, 8) / 8])
    d.result_operands = [tensor(I32, (None, 3), name="y")]


# The three below serve as examples only: near a threshold, more than one result is right.


@generates("BOX_WITH_NMS_LIMIT")
def box_with_nms_limit(d: OperationDraft) -> None:
    count, classes = 4, 3
    d.input("scores", (count, classes), NON_NEGATIVE)
    _boxes(d, "boxes", (count, 4 * classes), IMAGE_SIZE, IMAGE_SIZE)
    _batches(d, count, images=1)
    d.set(score_threshold=0.1, iou_threshold=0.5, nms_score_threshold=0.1)
    d.set(sigma=1.0, max_detections=-1)


@generates("GENERATE_PROPOSALS")
def generate_proposals(d: OperationDraft) -> None:
    size, anchors = 2, 3
    d.input("scores", (1, size, size, anchors), NON_NEGATIVE)
    d.input("deltas", (1, size, size, 4 * anchors), DELTAS)
    _boxes(d, "anchors", (anchors, 4), IMAGE_SIZE / 2, IMAGE_SIZE / 2)
    _coordinates(d, "image_sizes", np.full((1, 2), IMAGE_SIZE))
    d.set(stride_h=4.0, stride_w=4.0, iou_threshold=0.5, min_size=0.0)
    d.set(pre_nms_limit=-1, post_nms_limit=-1)


@generates("DETECTION_POSTPROCESSING")
def detection_postprocessing(d: OperationDraft) -> None:
    anchors, classes = 4, 3
    d.input("scores", (1, anchors, classes), NON_NEGATIVE)
    d.input("deltas", (1, anchors, 4), DELTAS)
    d.weights("anchors", (anchors, 4), Domain(least=0.1, most=1, is_signed=False))
    d.set(scale_y=10.0, scale_x=10.0, scale_h=5.0, scale_w=5.0)
    d.set(max_detections=2, max_classes_per_detection=1, max_detections_per_class=1)
    d.set(score_threshold=0.1, iou_threshold=0.5)
