"""NON_MAX_SUPPRESSION. TFLite's builtin takes one class of one image, so a loop gives it each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.convert.tflite.exporter.emitter import Emitter, exports, shaped
from nncli.convert.tflite.exporter.lowerings.loops import counted_loop
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import FLOAT_STEP, SMALLEST_FLOAT
from nncli.graph import Builder, Ref
from nncli.model import Operand, tensor
from nncli.ops import Op, extra
from nncli.ops.arguments import B8, F32, I32

ROWS = tensor(I32, (None, 3))
FAR = 1e36


@exports("NON_MAX_SUPPRESSION")
def non_max_suppression(emitter: Emitter, op: Op) -> TensorRef:
    boxes, scores, *numbers = (emitter.read(value) for value in filter(None, op.tensors))
    images, classes, count = emitter.dims(scores)
    if images == classes == 1:
        flat = emitter.reshape(boxes, (count, 4)), emitter.reshape(scores, [count])
        kept = emitter.emit(
            "EXPAND_DIMS",
            _kept(emitter, *flat, *numbers),
            emitter.constant(1),
            like=tensor(I32, (None, 1)),
        )
        return emitter.emit("PAD", kept, emitter.constant([[0, 0], [2, 0]]), like=ROWS)

    def body(b: Builder, turn: Ref, rows: Sequence[Ref], others: Sequence[Ref]) -> list[Ref]:
        boxes, scores, classes, *numbers = others
        image = b.add("DIV", turn, classes)
        label = b.add("SUB", turn, b.add("MUL", image, classes))
        own = shaped(tensor(F32), (1, 1, count))
        scores = b.add("GATHER", scores, turn, axis=0, output=own)
        boxes = b.add("GATHER", boxes, image, axis=0, output=shaped(own, (1, count, 4)))
        kept = b.add(extra.NON_MAX_SUPPRESSION, boxes, scores, *numbers, output=ROWS)
        join = extra.WIDENED["CONCATENATION"]
        kept = b.add("ADD", kept, b.add(join, image, label, [0], axis=0), output=ROWS)
        return [b.add(join, *rows, kept, axis=0, output=ROWS)]

    # The first row only keeps the loop's value from being empty.
    scores = emitter.reshape(scores, (images * classes, 1, count))
    others = [boxes, scores, emitter.vector([classes]), *numbers]
    first = emitter.constant([[0, 0, 0]])
    (rows,) = counted_loop(emitter, images * classes, [first], others, body, [ROWS])
    return emitter.emit("SLICE", rows, emitter.constant([1, 0]), emitter.constant([-1, 3]))


def _kept(
    emitter: Emitter,
    boxes: TensorRef,
    scores: TensorRef,
    limit: TensorRef,
    iou_threshold: TensorRef,
    score_threshold: TensorRef | None = None,
) -> TensorRef:
    """The builtin takes equal scores in any order, so it gets sorted boxes and their ranks.

    One more box, which never competes, keeps its inputs from being empty.
    """
    emit, constant, scalar = emitter.emit, emitter.constant, emitter.scalar
    integers, floats = tensor(I32, [None]), tensor(F32, [None])

    lowest, flags = constant([-np.inf]), shaped(tensor(B8), emitter.dims(scores))
    test = "GREATER" if score_threshold else "GREATER_EQUAL"
    competes = emit(test, scores, score_threshold or lowest, like=flags)
    count = emit(
        "SUM", emitter.cast(competes, I32), constant([0]), like=limit.operand, keepDims=True
    )
    scores = emit("SELECT_V2", competes, scores, lowest, like=scores.operand)
    scores = emit("CONCATENATION", scores, lowest, like=floats)
    boxes = emit("CONCATENATION", boxes, constant(np.zeros((1, 4))), like=tensor(F32, (None, 4)))
    length = scalar(emit("ADD", count, constant([1])))
    _, order = emitter.emit_many("TOPK_V2", [scores, length], [floats, integers])
    ranks = emit("RANGE", scalar(count), constant(-1), constant(-1), like=integers)
    ranks = emitter.cast(ranks, F32)
    limit = emit("MAXIMUM", emit("MINIMUM", limit, count), constant([0]))
    inputs = [
        _with_areas(emitter, emit("GATHER", boxes, order), ranks, iou_threshold),
        ranks,
        scalar(limit),
        scalar(emit("MINIMUM", _next_above(emitter, iou_threshold), constant([1.0]))),
        constant(0.0),
    ]
    results: list[Operand] = [integers, replace(limit.operand, rank0=True)]
    places, found = emitter.emit_many("NON_MAX_SUPPRESSION_V4", inputs, results)
    kept = emit("GATHER", order, places)
    return emit("SLICE", kept, constant([0]), emitter.reshape(found, [1]))


def _with_areas(
    emitter: Emitter, boxes: TensorRef, ranks: TensorRef, iou_threshold: TensorRef
) -> TensorRef:
    """The builtin keeps a box again and again unless its overlap with itself drops it.

    So a box without an area, or every box if none may be dropped, moves to a place of its own.
    """
    emit, constant = emitter.emit, emitter.constant
    column, flags = tensor(F32, (None, 1)), tensor(B8, (None, 1))
    axis, pair = constant(1), tensor(F32, (None, 2))
    one, other = emitter.emit_many("SPLIT", [axis, boxes], [pair] * 2, numSplits=2)
    sides = emit("ABS", emit("SUB", other, one))
    areas = emit("MUL", *emitter.emit_many("SPLIT", [axis, sides], [column] * 2, numSplits=2))
    stays = emit(
        "LOGICAL_AND",
        emit("GREATER", areas, constant([0.0]), like=flags),
        emit("LESS", areas, constant([FAR]), like=flags),
    )
    drops = emit("LESS", iou_threshold, constant([1.0]), like=tensor(B8, [1]))
    ranks = emit("EXPAND_DIMS", ranks, axis, like=column)
    rows = emit("MUL", ranks, constant([1.0, 0, 1, 0]), like=boxes.operand)
    apart = emit("ADD", rows, constant([0, FAR, 0.5, 2 * FAR]))
    return emit("SELECT_V2", emit("LOGICAL_AND", stays, drops), boxes, apart, like=boxes.operand)


def _next_above(emitter: Emitter, x: TensorRef) -> TensorRef:
    """On equality the builtin drops a box."""
    step = emitter.emit("MUL", x, emitter.constant([FLOAT_STEP]))
    return emitter.emit("ADD", x, emitter.emit("MAXIMUM", step, emitter.constant([SMALLEST_FLOAT])))
