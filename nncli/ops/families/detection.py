"""Object detection: refining boxes, and choosing among those that overlap."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise

import numpy as np

from nncli.model import Array, Dims, Shape, format_shape
from nncli.ops.arguments import (
    F16,
    F32,
    FL3,
    FL4,
    I32,
    Q8,
    Q8_SIGNED,
    Q16,
    Q16_SYMM,
    Bool,
    Choice,
    Float,
    Image,
    Int,
    Tensor,
)
from nncli.ops.common.boxes import (
    DATA_AND_BOX_TYPES,
    around,
    best_first,
    coordinates_in_eighths,
    hard_suppression,
    refine,
    require_batches,
    require_ordered,
    stored,
    suppress,
    suppress_each_class,
)
from nncli.ops.common.extents import Fitted, shapes_fit
from nncli.ops.common.rules import require_extent, same_quantization
from nncli.ops.common.window import NCHW
from nncli.ops.declaration import Kernel, Op, OtherAnswer, operation, rule
from nncli.ops.numerics.quantization import dequantize
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation

BATCHES = Tensor("batches", I32, rank=1)


class SuppressionMethod(IntEnum):
    HARD = 0
    LINEAR = 1
    GAUSSIAN = 2


@rule
def background_and_a_class(op: Op) -> None:
    """There are at least two classes, as class 0 is the background."""
    if op.scores.extent(-1) < 2:
        raise Violation(
            f"scores is {format_shape(op.scores.shape)}, but must have at least 2 classes, "
            "as class 0 is the background"
        )


def _joined(images: Sequence[Sequence[Array]]) -> list[Array]:
    """The results of all images together."""
    return [np.concatenate(parts) for parts in zip(*images, strict=True)]


@operation("AXIS_ALIGNED_BBOX_TRANSFORM", code=41)
class AxisAlignedBboxTransform(Fitted):
    """Moves and resizes each box [x1, y1, x2, y2] by each class's [dx, dy, dw, dh].

    The results are clipped to the box's image, whose size is [height, width].
    """

    inputs = (
        Tensor("boxes", "T", rank=2),
        Tensor("deltas", "D", rank=2),
        BATCHES,
        Tensor("image_sizes", "T", rank=2),
    )
    types = {FL3: [(F32, F32), (F16, F16), (Q16, Q8)], FL4: [(Q16, Q8_SIGNED)]}
    layouts = {
        "boxes": ("boxes", 4),
        "deltas": ("boxes", "4 × classes"),
        "batches": ("boxes",),
        "image_sizes": ("batch", 2),
    }
    rules = (shapes_fit(layouts), coordinates_in_eighths("boxes", "image_sizes", "y"))
    accepts_empty = True

    @rule
    def four_deltas_per_class(self) -> None:
        """deltas has four columns for each of one or more classes."""
        columns = self.deltas.extent(1)
        if columns % 4 or not columns:
            raise Violation(f"deltas has {columns} columns, but must have a positive multiple of 4")

    @rule
    def some_image(self) -> None:
        """image_sizes is not empty."""
        if not self.image_sizes.extent(0):
            raise Violation("image_sizes has 0 rows, but must have at least 1")

    def shape(self) -> Dims:
        return self.extents.dims("boxes", "4 × classes")

    def kernel(self) -> Kernel:
        def transform(boxes: Array, deltas: Array, batches: Array, image_sizes: Array) -> Array:
            boxes = dequantize(boxes, self.boxes)
            require_ordered(boxes, "boxes")
            require_batches(batches, len(image_sizes))
            by_class = dequantize(deltas, self.deltas).reshape(len(boxes), -1, 4)
            sizes = dequantize(image_sizes, self.image_sizes)[batches]
            refined = refine(boxes[:, None], by_class, sizes[:, None])
            return stored(refined.reshape(deltas.shape), self.y)

        return transform


@operation("BOX_WITH_NMS_LIMIT", code=44)
class BoxWithNmsLimit(Fitted):
    """Non-maximum suppression, hard or soft, in each class but 0 of each image.

    An image is a run of boxes with the same batch index. It keeps its best max_detections boxes,
    or all if that is negative, and gives them by class and then by falling score.
    """

    inputs = (
        Tensor("scores", "T", rank=2),
        Tensor("boxes", "R", rank=2),
        BATCHES,
        Float("score_threshold", like="T"),
        Int("max_detections", default=-1),
        Choice("method", among=SuppressionMethod, default=SuppressionMethod.HARD),
        Float("iou_threshold", like="T"),
        Float("sigma", like="T", default=1.0),
        Float("nms_score_threshold", like="T"),
    )
    outputs = (
        Tensor("scores_out", "T"),
        Tensor("boxes_out", "R"),
        Tensor("classes_out", I32),
        Tensor("batches_out", I32),
    )
    types = DATA_AND_BOX_TYPES
    layouts = {
        "scores": ("boxes", "classes"),
        "boxes": ("boxes", "4 × classes"),
        "batches": ("boxes",),
    }
    rules = (
        shapes_fit(layouts),
        background_and_a_class,
        same_quantization("scores", "scores_out"),
        coordinates_in_eighths("boxes", "boxes_out"),
    )
    accepts_empty = True
    traits = Trait.SUPPRESSES

    @rule
    def box_per_class(self) -> None:
        """boxes has four columns for each class."""
        require_extent(self.boxes, 1, 4 * self.scores.extent(1), "4 × classes")

    def shape(self) -> list[Shape]:
        return [(None,), (None, 4), (None,), (None,)]

    def _decay(self, scores: Array, iou: Array) -> tuple[Array, Array]:
        if self.method is SuppressionMethod.GAUSSIAN:
            scores = scores * np.exp(-iou * iou / self.sigma)
        else:
            factor = 1 - iou if self.method is SuppressionMethod.LINEAR else 0
            scores = np.where(iou < self.iou_threshold, scores, scores * factor)
        return scores, ~(scores < self.nms_score_threshold)

    def kernel(self) -> Kernel:
        limit = None if self.max_detections < 0 else self.max_detections

        def choose_in_image(scores: Array, boxes: Array, batches: Array) -> list[Array]:
            found = suppress_each_class(
                dequantize(boxes, self.boxes), scores, self.score_threshold, limit, self._decay
            )
            by_class = np.argsort(found[1][:limit], kind="stable")
            rows, classes, final = (column[by_class] for column in found)
            return [stored(final, self.scores_out), boxes[rows, classes], classes, batches[rows]]

        def choose(scores: Array, boxes: Array, batches: Array) -> list[Array]:
            require_ordered(dequantize(boxes, self.boxes), "boxes")
            scores, boxes = dequantize(scores, self.scores), boxes.reshape(*scores.shape, 4)
            edges = [0, *np.flatnonzero(batches[1:] != batches[:-1]) + 1, len(batches)]
            runs = [slice(*ends) for ends in pairwise(edges)]
            return _joined([choose_in_image(scores[r], boxes[r], batches[r]) for r in runs])

        return choose


@operation("GENERATE_PROPOSALS", code=52)
class GenerateProposals(Fitted):
    """Refines the anchors at each place of a feature map, and keeps the best that do not overlap.

    A limit that is not positive is no limit.
    """

    inputs = (
        Image("scores", "T"),
        Image("deltas", "T"),
        Tensor("anchors", "A", rank=2),
        Tensor("image_sizes", "R", rank=2),
        Float("stride_h", like="T"),
        Float("stride_w", like="T"),
        Int("pre_nms_limit", default=-1),
        Int("post_nms_limit", default=-1),
        Float("iou_threshold", like="T"),
        Float("min_size", like="T"),
        NCHW,
    )
    outputs = (Tensor("scores_out", "T"), Tensor("boxes_out", "R"), Tensor("batches_out", I32))
    types = {
        FL3: [(F32, F32, F32), (F16, F16, F16), (Q8, Q16_SYMM, Q16)],
        FL4: [(Q8_SIGNED, Q16_SYMM, Q16)],
    }
    layouts = {
        "scores": ("batch", "height", "width", "anchors"),
        "deltas": ("batch", "height", "width", "4 × anchors"),
        "anchors": ("anchors", 4),
        "image_sizes": ("batch", 2),
    }
    rules = (
        shapes_fit(layouts),
        same_quantization("scores", "scores_out"),
        coordinates_in_eighths("anchors", "image_sizes", "boxes_out"),
    )
    traits = Trait.SUPPRESSES

    @rule
    def four_deltas_per_anchor(self) -> None:
        """deltas has four channels for each anchor."""
        channels, wanted = self.deltas.extent(3), 4 * self.scores.extent(3)
        if channels != wanted:
            raise Violation(f"deltas has {channels} channels, but must have 4 × anchors = {wanted}")

    def shape(self) -> list[Shape]:
        return [(None,), (None, 4), (None,)]

    def other_answers(self) -> Iterator[OtherAnswer]:
        def nothing(*_: Array) -> list[Array]:
            shapes = (0,), (0, 4), (0,)
            return [np.empty(shape, y.dtype) for shape, y in zip(shapes, self.results, strict=True)]

        if self.post_nms_limit == 0:
            yield OtherAnswer(
                "Android's CPU takes a post_nms_limit of 0 as no boxes", nothing, nothing
            )

    def _select(self, boxes: Array, scores: Array, image_size: Array) -> Array:
        candidates = np.arange(len(scores))
        if 0 < self.pre_nms_limit < len(scores):
            candidates = best_first(scores)[: self.pre_nms_limit]
        low, high = boxes[candidates, :2], boxes[candidates, 2:]
        usable = (high - low > self.min_size) & (low + (high - low) / 2 < image_size[::-1])
        limit = self.post_nms_limit if self.post_nms_limit > 0 else None
        suppression = hard_suppression(self.iou_threshold)
        return suppress(boxes, scores, candidates[usable.all(axis=1)], limit, suppression)[0]

    def kernel(self) -> Kernel:
        def propose(scores: Array, deltas: Array, anchors: Array, sizes: Array) -> list[Array]:
            anchors, sizes = dequantize(anchors, self.anchors), dequantize(sizes, self.image_sizes)
            require_ordered(anchors, "anchors")
            rows, columns = np.indices(scores.shape[1:3], np.float32)
            shifts = np.stack([columns * self.stride_w, rows * self.stride_h] * 2, axis=-1)
            placed = (shifts[:, :, None] + anchors).reshape(-1, 4)
            images = []
            for batch, size in enumerate(sizes):
                boxes = refine(placed, dequantize(deltas[batch], self.deltas).reshape(-1, 4), size)
                flat = scores[batch].ravel()
                taken = self._select(boxes, dequantize(flat, self.scores), size)
                batches = np.full(len(taken), batch, np.int32)
                images.append([flat[taken], stored(boxes[taken], self.boxes_out), batches])
            return _joined(images)

        return propose


@operation("DETECTION_POSTPROCESSING", code=47)
class DetectionPostprocessing(Fitted):
    """Decodes SSD detections into boxes [y1, x1, y2, x2], and keeps the best that do not overlap.

    Anchors are [centre y, centre x, height, width], and deltas begin with [dy, dx, dh, dw].
    Regular suppression treats each class alone; otherwise a box competes with its best class.
    The results are padded with zeros.
    """

    inputs = (
        Tensor("scores", "T", rank=3),
        Tensor("deltas", "T", rank=3),
        Tensor("anchors", "T", rank=2),
        *(Float(f"scale_{part}", like="T", above=0) for part in "yxhw"),
        Bool("regular_nms", default=False),
        Int("max_detections", min=1),
        Int("max_classes_per_detection", default=1),
        Int("max_detections_per_class", default=1),
        Float("score_threshold", like="T", min=0),
        Float("iou_threshold", like="T", min=0),
        Bool("background_in_labels", default=False),
    )
    outputs = (
        Tensor("scores_out", "T"),
        Tensor("boxes_out", "T"),
        Tensor("classes_out", I32),
        Tensor("counts", I32),
    )
    types = {FL3: [F32, F16]}
    layouts = {
        "scores": ("batch", "anchors", "classes"),
        "deltas": ("batch", "anchors", "encoding"),
        "anchors": ("anchors", 4),
    }
    rules = (shapes_fit(layouts), background_and_a_class)
    traits = Trait.SUPPRESSES

    @rule
    def four_deltas(self) -> None:
        """Each encoding has at least four values."""
        if (length := self.deltas.extent(2)) < 4:
            raise Violation(f"deltas has {length} values for each anchor, but must have at least 4")

    @rule
    def limit_in_use(self) -> None:
        """max_detections_per_class with regular_nms, or else max_classes_per_detection, is >= 1."""
        name = "max_detections_per_class" if self.regular_nms else "max_classes_per_detection"
        if (limit := getattr(self, name)) < 1:
            raise Violation(f"{name} is {limit}, but must be at least 1")

    def shape(self) -> list[Shape]:
        batch = self.extents["batch"]
        slots = self.max_detections * (1 if self.regular_nms else self.max_classes_per_detection)
        return [(batch, slots), (batch, slots, 4), (batch, slots), (batch,)]

    def _decode(self, deltas: Array, anchors: Array) -> Array:
        scales = np.array([self.scale_y, self.scale_x, self.scale_h, self.scale_w], np.float32)
        centres, sizes = anchors[:, :2], anchors[:, 2:]
        # In float32, the last bit of an exponential would depend on the CPU.
        growths = np.exp(deltas[:, 2:4] / scales[2:], dtype=np.float64).astype(np.float32)
        return around(centres + sizes * deltas[:, :2] / scales[:2], sizes * growths)

    def _select(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        """The anchor and the class of each detection."""
        suppression, threshold = hard_suppression(self.iou_threshold), self.score_threshold
        if self.regular_nms:
            by_class = np.broadcast_to(boxes[:, None], (*scores.shape, 4))
            rows, classes, _ = suppress_each_class(
                by_class, scores, threshold, self.max_detections_per_class, suppression
            )
            return rows[: self.max_detections], classes[: self.max_detections]
        best = scores[:, 1:].max(axis=1)
        candidates = np.flatnonzero(best > threshold)
        rows, _ = suppress(boxes, best, candidates, self.max_detections, suppression)
        classes = 1 + best_first(scores[rows, 1:])[:, : self.max_classes_per_detection]
        return rows.repeat(classes.shape[1]), classes.ravel()

    def kernel(self) -> Kernel:
        def detect(scores: Array, deltas: Array, anchors: Array) -> list[Array]:
            results = [np.zeros(result.dims, result.dtype) for result in self.results]
            scores_out, boxes_out, classes_out, counts = results
            for batch, image_scores in enumerate(scores):
                boxes = self._decode(deltas[batch], anchors)
                rows, classes = self._select(boxes, image_scores)
                counts[batch] = count = len(rows)
                scores_out[batch, :count] = image_scores[rows, classes]
                boxes_out[batch, :count] = boxes[rows]
                classes_out[batch, :count] = classes if self.background_in_labels else classes - 1
            return results

        return detect
