"""Non-maximum suppression, as a loop that makes one pass over the boxes for each that it keeps."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nncli.compiler.ir.builder import along
from nncli.compiler.ir.float_math import largest, rounded_exp, smallest
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.layers import Jump, Label
from nncli.compiler.ir.views import Role, Table, View, allocate, literal, numbers
from nncli.compiler.lowering.context import Context, lowers, require_fixed, require_short_table
from nncli.compiler.lowering.ranking import largest_keys, rank_of
from nncli.model.extents import bounds
from nncli.ops.common.broadcast import broadcast_shapes
from nncli.ops.extra.suppression import NonMaxSuppression
from nncli.ops.families.detection import DetectionPostprocessing

GONE = -(2**31)  # below the rank of any score
NOWHERE = 2**31 - 1


class Contest(NamedTuple):
    """Sets of boxes, one for each class of each image, and the rules by which they compete."""

    corners: View
    """[image, 4, box]: the low corner, and then the high one."""
    scores: View
    """[image, class, box]."""
    score_threshold: View | None
    iou_threshold: View
    drops: Function
    """From a box's overlap with a kept one, and the threshold."""
    limit: View
    """For each set, as an int32."""
    has_androids_queue: bool = False
    """Whether that decides between equal scores. Otherwise the earlier box wins."""


@lowers("NON_MAX_SUPPRESSION")
def non_max_suppression(context: Context, op: NonMaxSuppression) -> View:
    boxes, scores = context[op.boxes].transpose([0, 2, 1]), context[op.scores]
    corners = allocate(np.float32, boxes.shape)
    for start, extreme in (0, smallest), (2, largest):
        context.assign(corners.slice(1, start, 2), extreme, *_halves(boxes))
    contest = Contest(
        corners,
        scores,
        None if op.score_threshold is None else context[op.score_threshold],
        context[op.iou_threshold],
        lambda iou, most: (iou > most) | (most < 0),
        context[op.limit],
    )
    count = _variable(context, numbers([0]))
    kept = allocate(np.int32, [op.most_found(), 3], role=Role.VARIABLE)
    with _each_kept_box(context, contest) as (image, label, box, _):
        place = context.map(np.int64, lambda n: n * 3, count)
        for column, value in enumerate([image, label, box]):
            context.scatter(kept.pick(1, column).slice(0, 0, 1), place, value, None)
        _increment(context, count)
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
    contest = Contest(
        corners,
        rivals,
        literal(np.array([op.score_threshold], np.float32)),
        literal(np.array([op.iou_threshold], np.float32)),
        operator.ge,
        numbers([most], np.int32),
        has_androids_queue=True,
    )
    kept = _variable(context, numbers([-1], np.int32).broadcast([batch, rivals.shape[1], most]))
    with _each_kept_box(context, contest) as (image, label, box, turn):
        place = _offset(context, kept, {0: image, 1: label, 2: turn})
        context.scatter(kept.reshape([kept.size]).slice(0, 0, 1), place, box, None)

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

    def key(score: Expression, row: Expression, place: Expression) -> Expression:
        rank = (row < 0).select(GONE, rank_of(score, ascending=True))
        return rank.astype(np.int64) << 32 | (NOWHERE - place).astype(np.int64)

    own = _picked(context, scores.insert(1, groups).insert(2, members), {3: labels, 4: rows})
    keys = largest_keys(context, context.map(np.int64, key, own, rows, context.count(members)), few)
    places = context.map(np.int32, lambda best: NOWHERE - best.astype(np.int32), keys)
    rows, labels = (
        context.reshape(
            _picked(context, each.broadcast(rows.shape).insert(2, few), {3: places}),
            (batch, groups * few),
        )
        for each in (rows, labels)
    )
    return rows, labels


@contextmanager
def _each_kept_box(context: Context, contest: Contest) -> Iterator[tuple[View, View, View, View]]:
    """The steps added inside run for each box that is kept, by set and then best first.

    They get its image, class and index, and how many boxes its set has kept before it.
    """
    images, classes, count = contest.scores.shape
    thresholds = [contest.score_threshold] if contest.score_threshold else []

    def is_eligible(score: Expression, *least: Expression) -> Expression:
        return score > least[0] if least else score.equals(score)

    def ranked(score: Expression, *least: Expression) -> Expression:
        return (~is_eligible(score, *least)).select(GONE, rank_of(score, ascending=True))

    def one_if_eligible(*values: Expression) -> Expression:
        return is_eligible(*values).astype(np.int32)

    sizes = context.reduce([2], operator.add, 0, contest.scores, *thresholds, term=one_if_eligible)
    with _counting(context, numbers([images], np.int32)) as (image, _):
        corners = _picked(context, contest.corners, {0: image})
        with _counting(context, numbers([classes], np.int32)) as (label, _):
            skip, here = Label(), {0: image, 1: label}
            size = _picked(context, sizes, here)
            context.steps.append(Jump(skip, unless=context.map(np.bool_, lambda n: n > 0, size)))
            scores = _picked(context, contest.scores, here)
            ranks = _variable(context, context.map(np.int32, ranked, scores, *thresholds))
            places = indexes = context.count(count)
            if contest.has_androids_queue:
                ones = context.map(np.int32, lambda rank: (rank > GONE).astype(np.int32), ranks)
                places = _variable(context, context.running(0, operator.add, -1, ones))

            with _counting(context, contest.limit) as (turn, end):
                best = context.reduce([0], largest, GONE, ranks)
                is_left = context.map(np.bool_, lambda rank: rank > GONE, best)
                context.steps.append(Jump(end, unless=is_left))
                box = place = _least_where(context, places, ranks, best)
                if contest.has_androids_queue:
                    waiting = _places_of_waiting(context, places, ranks)
                    box = _least_where(context, indexes, waiting, place)
                yield image, label, box, turn
                left = _survivors(context, contest, corners, ranks, box, indexes)
                if contest.has_androids_queue:
                    context.copy(places, _requeued(context, waiting, place, left))
                context.copy(ranks, left)
            context.steps.append(skip)


def _survivors(
    context: Context, contest: Contest, corners: View, ranks: View, box: View, indexes: View
) -> View:
    """The ranks, without `box` and those that it drops."""

    def new_rank(*values: Expression) -> Expression:
        rank, index, kept_index, threshold, x1, y1, x2, y2, left, top, right, bottom = values
        width = (x2.minimum(right) - x1.maximum(left)).maximum(0)
        common = width * (y2.minimum(bottom) - y1.maximum(top)).maximum(0)
        union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - common
        is_gone: Expression = contest.drops(common / union, threshold) | index.equals(kept_index)
        return is_gone.select(GONE, rank)

    kept = _picked(context, corners, {1: box})
    sides = (each.pick(0, side) for each in (corners, kept) for side in range(4))
    return context.map(np.int32, new_rank, ranks, indexes, box, contest.iou_threshold, *sides)


def _places_of_waiting(context: Context, places: View, ranks: View) -> View:
    return context.map(np.int32, lambda n, rank: rank.equals(GONE).select(-1, n), places, ranks)


def _requeued(context: Context, places: View, kept: View, ranks: View) -> View:
    """The new places of the boxes that still have a rank, as `ops.common.boxes.suppress` has them.

    The first box takes the kept one's place. The last ones then fill the gaps, last first.
    """
    count = places.size

    def shifted(place: Expression, kept: Expression, rank: Expression) -> Expression:
        return rank.equals(GONE).select(count, place.equals(0).select(kept, place) - 1)

    def scattered(where: View, values: View) -> View:
        """Whatever is not wanted goes to a spare place after the last."""
        table = _variable(context, numbers([0], np.int32).broadcast([count + 1]))
        offsets = context.map(np.int64, lambda n: n.astype(np.int64), where)
        context.scatter(table.pick(0, 0).insert(0, count), offsets, values, None)
        return table.slice(0, 0, count)

    def gap_number(place: Expression, is_held: Expression, held: Expression) -> Expression:
        return is_held.equals(1).select(count, place - held)

    def from_end(place: Expression, held: Expression, length: Expression) -> Expression:
        return (place < length).select(0, length - held)

    def filled(place: Expression, gap: Expression, length: Expression) -> Expression:
        return (place < length).select(place, gap)

    places, indexes = context.map(np.int32, shifted, places, kept, ranks), context.count(count)
    is_held = scattered(places, numbers([1], np.int32))
    held = context.running(0, operator.add, 0, is_held)
    length = held.slice(0, count - 1, 1)
    gaps = scattered(context.map(np.int32, gap_number, indexes, is_held, held), indexes)
    inside = context.map(np.int32, lambda place: place.minimum(count - 1), places)
    own = context.map(np.int32, from_end, places, _picked(context, held, {0: inside}), length)
    return context.map(np.int32, filled, places, _picked(context, gaps, {0: own}), length)


def _least_where(context: Context, values: View, keys: View, wanted: View) -> View:
    def if_equal(value: Expression, key: Expression, wanted: Expression) -> Expression:
        return key.equals(wanted).select(value, value.like(NOWHERE))

    return context.reduce([0], smallest, NOWHERE, values, keys, wanted, term=if_equal)


@contextmanager
def _counting(context: Context, length: View) -> Iterator[tuple[View, Label]]:
    """Repeats the steps added inside. They get the turn's number, and the label after the loop."""
    turn, top, end = _variable(context, numbers([0], np.int32)), Label(is_counted=True), Label()
    context.steps.append(top)
    context.steps.append(Jump(end, unless=context.map(np.bool_, operator.lt, turn, length)))
    yield turn, end
    _increment(context, turn)
    context.steps += [Jump(top), end]


def _variable(context: Context, initial: View) -> View:
    return context.copy(allocate(initial.dtype, initial.shape, role=Role.VARIABLE), initial)


def _increment(context: Context, counter: View) -> None:
    context.copy(counter, context.map(counter.dtype, lambda n: n + 1, counter))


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
