"""Non-maximum suppression, and the decoding and choosing of boxes around it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from nncli.compiler.ir.builder import along
from nncli.compiler.ir.float_math import largest, rounded_exp, smallest
from nncli.compiler.ir.formulas import Expression, Formula, Function
from nncli.compiler.ir.layers import Suppress
from nncli.compiler.ir.views import Table, View, allocate, literal, numbers
from nncli.compiler.lowering.context import Context, lowers, require_fixed, require_short_table
from nncli.compiler.lowering.ranking import best_places, rank_of
from nncli.model.extents import bounds
from nncli.ops.common.broadcast import broadcast_shapes
from nncli.ops.extra.suppression import NonMaxSuppression
from nncli.ops.families.detection import DetectionPostprocessing

GONE = -(2**31)  # below the rank of any score


@lowers("NON_MAX_SUPPRESSION")
def non_max_suppression(context: Context, op: NonMaxSuppression) -> View:
    boxes = context[op.boxes].transpose([0, 2, 1])
    corners = allocate(np.float32, boxes.shape)
    for start, extreme in (0, smallest), (2, largest):
        context.assign(corners.slice(1, start, 2), extreme, *_halves(boxes))
    count, kept = _suppress(
        context,
        corners,
        context[op.scores],
        context[op.limit],
        [context[each] for each in (op.iou_threshold, op.score_threshold) if each is not None],
        lambda iou, most: (iou > most) | (most < 0),
        op.most_found(),
    )
    context.measure_found(count)
    return kept.slice(0, 0, op.y.extent(0))


@lowers("DETECTION_POSTPROCESSING")
def detection_postprocessing(context: Context, op: DetectionPostprocessing) -> list[View]:
    corners = _decoded(context, op)
    batch, anchors, classes = op.scores.dims
    require_fixed("the number of classes", classes)
    scores = context[op.scores].slice(2, 1, classes - 1).transpose([0, 2, 1])
    rivals = scores if op.regular_nms else context.reduce([1], largest, -np.inf, scores)
    most = min(op.max_detections, bounds(anchors).high)
    most = min(most, op.max_detections_per_class) if op.regular_nms else most
    require_short_table(classes * most)
    thresholds = [
        literal(np.array([each], np.float32)) for each in (op.iou_threshold, op.score_threshold)
    ]
    shape, limit = (batch, rivals.shape[1], most), numbers([most], np.int32)
    _, kept = _suppress(
        context,
        corners,
        rivals,
        limit,
        thresholds,
        operator.ge,
        prod(shape),
        has_androids_queue=True,
    )
    kept = kept.pick(1, 2).reshape(shape)

    # The candidates are [image, group, member], and each group gives its best few.
    if op.regular_nms:
        few = min(op.max_detections, (classes - 1) * most)
        rows = kept.reshape([batch, 1, (classes - 1) * most])
        labels = literal(np.arange(classes - 1, dtype=np.int32).repeat(most))
    else:
        few = min(op.max_classes_per_detection, classes - 1)
        rows, labels = kept.transpose([0, 2, 1]), context.count(classes - 1)
    rows = rows.broadcast([*rows.shape[:2], labels.size])
    rows, labels = _best_few(context, scores, rows, labels, few)

    def padded(values: View) -> View:
        shown = rows if values.rank == 2 else rows.insert(2)
        values = context.map(values.dtype, lambda v, row: (row < 0).select(0, v), values, shown)
        spare = op.scores_out.extent(1) - rows.shape[1]
        return context.pad(values, [(0, 0), (0, spare), (0, 0)][: values.rank])

    boxes = _picked(context, corners.insert(1, rows.shape[1]), {3: rows.insert(2)})
    return [
        padded(_picked(context, scores.insert(1, rows.shape[1]), {2: labels, 3: rows})),
        padded(boxes),
        padded(context.map(np.int32, lambda n: n + int(op.background_in_labels), labels)),
        context.reduce([1], operator.add, 0, rows, term=lambda row: (row >= 0).astype(np.int32)),
    ]


def _decoded(context: Context, op: DetectionPostprocessing) -> View:
    deltas = context[op.deltas].slice(2, 0, 4).transpose([0, 2, 1])
    anchors = context[op.anchors].transpose([1, 0]).insert(0)
    scales = along(np.array([op.scale_y, op.scale_x, op.scale_h, op.scale_w], np.float32), 1, 3)
    (shifts, growths), (centres, sizes) = _halves(deltas), _halves(anchors)
    shift_scales, growth_scales = _halves(scales)

    def moved(centre: Expression, size: Expression, by: Expression, per: Expression) -> Expression:
        return centre + size * by / per

    def half(size: Expression, by: Expression, per: Expression) -> Expression:
        return size * rounded_exp(by / per) / 2

    corners = allocate(np.float32, deltas.shape)
    middles, reaches = (allocate(np.float32, shifts.shape) for _ in range(2))
    context.assign(middles, moved, centres, sizes, shifts, shift_scales)
    context.assign(reaches, half, sizes, growths, growth_scales)
    for corner, move in zip(_halves(corners), (operator.sub, operator.add), strict=True):
        context.assign(corner, move, middles, reaches)
    return corners


def _best_few(
    context: Context, scores: View, rows: View, labels: View, few: int
) -> tuple[View, View]:
    """Each group's best rows and their labels, as [image, detection]. A row of -1 is none."""
    batch, groups, members = rows.shape

    def rank(score: Expression, row: Expression) -> Expression:
        return (row < 0).select(GONE, rank_of(score, ascending=True))

    own = _picked(context, scores.insert(1, groups).insert(2, members), {3: labels, 4: rows})
    places = best_places(context, few, rank, own, rows, later_wins=False)
    rows, labels = (
        context.reshape(
            _picked(context, each.broadcast(rows.shape).insert(2, few), {3: places}),
            (batch, groups * few),
        )
        for each in (rows, labels)
    )
    return rows, labels


def _suppress(
    context: Context,
    corners: View,
    scores: View,
    limit: View,
    thresholds: Sequence[View],
    is_too_much: Function,
    rows: int,
    has_androids_queue: bool = False,
) -> tuple[View, View]:
    """How many rows a `Suppress` layer fills, and room for `rows` of them."""

    def is_eligible(score: Expression, *least: Expression) -> Expression:
        return score > least[0] if least else score.equals(score)

    def drops(threshold: Expression, *sides: Expression) -> Expression:
        x1, y1, x2, y2, left, top, right, bottom = sides
        width = (x2.minimum(right) - x1.maximum(left)).maximum(0)
        common = width * (y2.minimum(bottom) - y1.maximum(top)).maximum(0)
        union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - common
        return is_too_much(common / union, threshold)

    boxes, dtype = scores.shape[2], scores.dtype
    layer = Suppress(
        output=allocate(np.int32, [1 + rows, 3]),
        corners=corners,
        scores=context.with_contiguous_rows(scores),
        limit=limit,
        thresholds=tuple(thresholds),
        is_eligible=Formula.trace(is_eligible, *[dtype] * len(thresholds)),
        rank=Formula.trace(partial(rank_of, ascending=True), dtype),
        drops=Formula.trace(drops, *[dtype] * 9),
        has_androids_queue=has_androids_queue,
        scratch=(allocate(np.int64, [boxes]), allocate(np.float32, [4, boxes])),
    )
    found = context.add(layer)
    return found.pick(1, 0).slice(0, 0, 1), found.slice(0, 1, rows)


def _halves(boxes: View) -> Sequence[View]:
    return boxes.slice(1, 0, 2), boxes.slice(1, 2, 2)


def _offset(context: Context, view: View, indexes: dict[int, View]) -> View:
    def offset(*values: Expression) -> Expression:
        pairs = zip(values, indexes, strict=True)
        first, *rest = (n.maximum(0).astype(np.int64) * view.strides[axis] for n, axis in pairs)
        return sum(rest, first)

    return context.map(np.int64, offset, *indexes.values())


def _picked(context: Context, view: View, indexes: dict[int, View]) -> View:
    """The elements at computed indexes, by axis, which broadcast with the other axes. -1 is 0."""
    others = view.transpose([axis for axis in range(view.rank) if axis not in indexes])
    offsets = _offset(context, view, indexes)
    output = allocate(view.dtype, broadcast_shapes(others.shape, offsets.shape))
    return context.assign(output, Expression.at, Table.of(others), offsets)
