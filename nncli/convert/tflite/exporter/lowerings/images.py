"""Pooling, resizing, normalizing and moving blocks of pixels, and detection."""

from functools import partial

import numpy as np
from flatbuffers import flexbuffers

from nncli.convert.importing import require
from nncli.convert.tflite.exporter.emitter import Emitter, exports, shaped
from nncli.convert.tflite.exporter.lowerings.weighted import SCHEMES, implicit_padding, padded
from nncli.convert.tflite.exporter.sizes import Computed, known
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import (
    DETECTION_PARAMETERS,
    DETECTION_POSTPROCESS,
    POOLS,
)
from nncli.convert.tflite.format.tensors import retyped
from nncli.ops import Op
from nncli.ops.arguments import B8, F32, I32
from nncli.ops.common.window import Padding
from nncli.ops.numerics.quantization import stored_range

FLOAT32_LOWEST = float(np.finfo(np.float32).min)


@exports(*POOLS)
def pool(emitter: Emitter, op: Op) -> TensorRef:
    x, padding = emitter.read(op.x), implicit_padding(op)
    is_float_mean = op.name == "AVERAGE_POOL_2D" and not op.x.quantized
    if is_float_mean and all((op.x.shape or (None, None))[1:]) and emitter.is_stepped():
        return _sums_over_counts(emitter, op, x)
    if padding is not None:
        return emitter.as_counterpart(x, padding=padding)
    if op.name == "MAX_POOL_2D":
        lowest = stored_range(op.x)[0] if op.x.quantized else FLOAT32_LOWEST
        return emitter.as_counterpart(padded(emitter, x, lowest), padding=SCHEMES[Padding.VALID])
    return _mean_without_padding(emitter, op, x)


def _mean_without_padding(emitter: Emitter, op: Op, x: TensorRef) -> TensorRef:
    """Pools the padded image, and scales each mean up by the share that padding had in it."""
    pooled = partial(
        emitter.as_counterpart, padding=SCHEMES[Padding.VALID], fusedActivationFunction=0
    )
    real, like = padded(emitter, emitter.dequantized(x)), retyped(emitter.result(), F32)
    means, dims = pooled(real, like=like), (1, *emitter.dims(x)[1:3], 1)
    if None in known(dims):  # the same pool of an image of ones gives the shares
        image, like = shaped(like, dims), shaped(like, like.shape and (1, *like.shape[1:3], 1))
        ones = emitter.emit("FILL", emitter.vector(dims), emitter.constant(1.0), like=image)
        builtin, by = "DIV", pooled(padded(emitter, ones), like=like)
    else:
        ratios = op.filter_h * op.filter_w / np.reshape(op.counts, (*op.window.positions, 1))
        factors = np.sqrt(ratios) if op.name == "L2_POOL_2D" else ratios
        builtin, by = "MUL", emitter.constant(factors)
    corrected = emitter.emit(builtin, means, by, fusedActivationFunction=op.activation)
    return emitter.quantized_like(corrected, emitter.result())


def _sums_over_counts(emitter: Emitter, op: Op, x: TensorRef) -> TensorRef:
    """XNNPACK's pool multiplies by a reciprocal, and 41 × (1/41) is below 1."""
    depth = op.x.extent(3)
    ones, zeros = np.ones((1, op.filter_h, op.filter_w, depth)), np.zeros(depth)
    if (padding := implicit_padding(op)) is None:
        x, padding = padded(emitter, x), SCHEMES[Padding.VALID]
    inputs = x, emitter.constant(ones), emitter.constant(zeros)
    fields = {"strideH": op.stride_h, "strideW": op.stride_w, "padding": padding}
    y = emitter.result()
    sums = emitter.emit("DEPTHWISE_CONV_2D", *inputs, like=y, depthMultiplier=1, **fields)
    counts = emitter.constant(np.reshape(op.counts, (*op.window.positions, 1)), F32)
    return emitter.emit("DIV", sums, counts, fusedActivationFunction=op.activation)


@exports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    if op.operand("size"):
        return emitter.as_counterpart(x, emitter.parameter("size"))

    def extent(axis: int, scale: str) -> int:
        given = emitter.dims(x)[axis] if op.operand(scale) else 0
        if isinstance(given, Computed):
            return given.scaled(getattr(op, scale))
        return int(op.output_extent(axis))

    return emitter.as_counterpart(
        x, emitter.vector([extent(1, "height_scale"), extent(2, "width_scale")])
    )


@exports("BATCH_TO_SPACE_ND")
def batch_to_space(emitter: Emitter, op: Op) -> TensorRef:
    crops = emitter.constant([[0, 0], [0, 0]])
    return emitter.as_counterpart(emitter.read(op.x), emitter.parameter("block_size"), crops)


@exports("INSTANCE_NORMALIZATION")
def instance_normalization(emitter: Emitter, op: Op) -> TensorRef:
    x, axes = emitter.read(op.x), emitter.constant([1, 2])
    batch, _, _, channels = emitter.dims(x)
    statistic = shaped(x.operand, (batch, 1, 1, channels))

    def mean(values: TensorRef) -> TensorRef:
        return emitter.emit("MEAN", values, axes, like=statistic, keepDims=True)

    centred = emitter.emit("SUB", x, mean(x))
    variance = emitter.emit(
        "ADD", mean(emitter.emit("SQUARE", centred)), emitter.constant(op.epsilon)
    )
    normal = emitter.emit("DIV", centred, emitter.emit("SQRT", variance))
    scaled = emitter.emit("MUL", normal, emitter.constant(op.gamma))
    return emitter.emit("ADD", scaled, emitter.constant(op.beta))


@exports("DETECTION_POSTPROCESSING")
def detection(emitter: Emitter, op: Op) -> list[TensorRef]:
    batch = op.scores.extent(0)
    require(batch == 1, f"the batch is {batch}, but {DETECTION_POSTPROCESS} takes one image")
    require(
        op.regular_nms or op.max_classes_per_detection == 1,
        f"{DETECTION_POSTPROCESS} lays out several classes for one box differently",
    )
    options = {key: getattr(op, name) for key, name in DETECTION_PARAMETERS.items()} | {
        "max_classes_per_detection": 1,
        "num_classes": op.scores.extent(2) - 1,
        # On equality NNAPI drops a box, by score or by overlap, and TFLite keeps it.
        "nms_score_threshold": float(np.nextafter(np.float32(op.score_threshold), np.inf)),
        "nms_iou_threshold": float(np.nextafter(np.float32(op.iou_threshold), -np.inf)),
    }
    inputs = [emitter.read(value) for value in (op.deltas, op.scores, op.anchors)]
    outputs = boxes, classes, scores, count = [
        emitter.builder.new(retyped(emitter.result(value), F32))
        for value in (op.boxes_out, op.classes_out, op.scores_out, op.counts)
    ]
    operator = emitter.builder.operator(DETECTION_POSTPROCESS, inputs, outputs)
    operator.customOptions = list(flexbuffers.Dumps(options))

    if op.background_in_labels:
        classes = emitter.emit("ADD", classes, emitter.constant(1.0))

    def cleared(values: TensorRef) -> TensorRef:
        """TFLite may leave the slots beyond the count unwritten; NNAPI has zeros there."""
        slots = emitter.constant(np.indices(values.operand.dims or (), np.float32)[1])
        is_used = emitter.emit("LESS", slots, count, like=retyped(slots.operand, B8))
        return emitter.emit(
            "SELECT_V2", is_used, values, emitter.constant(0.0), like=values.operand
        )

    scores, boxes, classes = map(cleared, (scores, boxes, classes))
    return [scores, boxes, emitter.cast(classes, I32), emitter.cast(count, I32)]
