"""Non-maximum suppression in forms that NNAPI's operations cannot give."""

import numpy as np

from nncli.model import Array, Shape
from nncli.model.extents import minimum
from nncli.ops import extra
from nncli.ops.arguments import F32, FL3, I32, Float, Tail, Tensor
from nncli.ops.common.boxes import best_first, overlaps
from nncli.ops.common.extents import Fitted, shapes_fit
from nncli.ops.declaration import Kernel, operation
from nncli.ops.families import detection
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value


@operation("NON_MAX_SUPPRESSION", code=extra.NON_MAX_SUPPRESSION.code)
class NonMaxSuppression(Fitted):
    """The [image, class, box] of each box that is kept: by image, by class, and then best first.

    A box is two opposite corners. It competes in each class where its score is above
    score_threshold, and is dropped if its overlap with a kept box is above iou_threshold.
    Among equal scores the earlier box wins. Each class of each image keeps at most limit boxes.
    """

    inputs = (
        Tensor("boxes", F32, rank=3),
        Tensor("scores", F32, rank=3),
        Tensor("limit", I32, rank=1),
        Tensor("iou_threshold", F32, rank=1),
        Tail(Tensor("score_threshold", F32, rank=1), since=FL3),
    )
    outputs = (Tensor("y", I32),)
    types = {FL3: [()]}
    layouts = {
        "boxes": ("batch", "boxes", 4),
        "scores": ("batch", "classes", "boxes"),
        **dict.fromkeys(("limit", "iou_threshold", "score_threshold"), (1,)),
    }
    rules = (shapes_fit(layouts),)
    accepts_empty = True
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT

    def shape(self) -> Shape:
        return None, 3

    def most_found(self) -> int:
        scores: Value = self.scores
        images, classes, most = scores.dims
        if (limit := self.limit.constant) is not None:
            most = minimum(most, max(int(limit[0]), 1))
        return images * classes * most

    def kernel(self) -> Kernel:
        return _suppress


def _suppress(
    boxes: Array,
    scores: Array,
    limit: Array,
    iou_threshold: Array,
    score_threshold: Array | None = None,
) -> Array:
    one, other = boxes[..., :2], boxes[..., 2:]
    boxes = np.concatenate([np.minimum(one, other), np.maximum(one, other)], axis=2)
    eligible = ~np.isnan(scores) if score_threshold is None else scores > score_threshold
    kept = []
    for image, label in np.argwhere(eligible.any(axis=2)):
        queue = np.flatnonzero(eligible[image, label])
        queue = queue[best_first(scores[image, label, queue])]
        for _ in range(limit[0]):
            best, queue = queue[0], queue[1:]
            kept.append((image, label, best))
            iou = np.fmax(overlaps(boxes[image, queue], boxes[image, best]), 0)
            queue = queue[~(iou > iou_threshold)]
            if not queue.size:
                break
    return np.array(kept, np.int32).reshape(-1, 3)


@operation("DETECTION_POSTPROCESSING", code=extra.DETECTION_POSTPROCESSING.code)
class DetectionPostprocessing(detection.DetectionPostprocessing):
    """DETECTION_POSTPROCESSING whose score_threshold may be negative, to keep a score of 0."""

    inputs = tuple(
        Float("score_threshold", like="T")
        if getattr(each, "name", "") == "score_threshold"
        else each
        for each in detection.DetectionPostprocessing.inputs
    )
