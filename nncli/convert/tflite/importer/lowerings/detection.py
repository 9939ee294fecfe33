"""Non-maximum suppression, and the custom operator that ends SSD models."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from nncli.convert.importing import require
from nncli.convert.tflite.format.counterparts import (
    DETECTION_PARAMETERS,
    DETECTION_POSTPROCESS,
    FLOAT_STEP,
    SMALLEST_FLOAT,
)
from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.tensors import BYTES, retyped
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.graph import Ref
from nncli.model import Operand, constant, tensor
from nncli.ops import extra
from nncli.ops.arguments import F32, I32

DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}


def _options(node: Node) -> dict[str, Any]:
    try:
        options = DEFAULTS | dict(flexbuffers.Loads(node.operator.customOptions.tobytes()))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error):
        raise damaged("its options cannot be read") from None
    for key in (*DETECTION_PARAMETERS, "nms_iou_threshold", "nms_score_threshold", "num_classes"):
        require(isinstance(options.get(key), int | float), f"its option {key} is not a number")
    return options


@imports(DETECTION_POSTPROCESS)
def detection(node: Node) -> Results:
    def real(x: Ref) -> Ref:
        is_stored = x.operand.type in BYTES
        return node.add("DEQUANTIZE", x, output=retyped(x.operand, F32)) if is_stored else x

    options = _options(node)
    classes_per_box = options["max_classes_per_detection"]
    require(
        classes_per_box == 1,
        f"max_classes_per_detection is {classes_per_box}, which NNAPI lays out differently",
    )
    require(
        options["nms_score_threshold"] > 0 or node.extra_reason,
        f"nms_score_threshold is {options['nms_score_threshold']:g}, but NNAPI drops every box "
        "whose score is 0 or less; export the model with a threshold above 0, such as 1e-8",
    )
    deltas, scores, anchors = map(real, node.tensors(3))
    if node.extent(1, 2) == options["num_classes"]:  # NNAPI always skips a background class
        scores = node.add("PAD", scores, paddings=[[0, 0], [0, 0], [1, 0]])

    boxes_out, classes_out, scores_out, count_out = (
        replace(result, shape=None, rank0=False) for result in map(node.result, range(4))
    )
    best, boxes, classes, count = node.add_many(
        extra.DETECTION_POSTPROCESSING if node.extra_reason else "DETECTION_POSTPROCESSING",
        scores,
        deltas,
        anchors,
        outputs=[scores_out, boxes_out, tensor(I32), tensor(I32)],
        reason=node.extra_reason,
        # On equality TFLite keeps a box, by score or by overlap, and NNAPI drops it.
        score_threshold=np.nextafter(np.float32(options["nms_score_threshold"]), -np.inf),
        iou_threshold=np.nextafter(np.float32(options["nms_iou_threshold"]), np.inf),
        **{name: options[key] for key, name in DETECTION_PARAMETERS.items()},
    )
    classes = node.add("CAST", classes, output=classes_out)
    return boxes, classes, best, node.add("CAST", count, output=count_out)


@imports("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Node) -> Results:
    """Its results are padded with zeros to the limit, and followed by their number."""
    gives_scores = node.builtin.endswith("5")
    boxes, scores, limit, iou_threshold, score_threshold, *_ = node.tensors(5 + gives_scores)
    require(not (gives_scores and node.number(5)), "nncli has no soft suppression")
    require(scores.operand.type is F32, f"NNAPI has no {node.builtin} of {scores.operand.type}")
    size = node.integers(2)
    require(isinstance(size, Ref) or size.min() > 0, "its result is empty")

    # On equality the builtin drops a box.
    step = node.add("MAXIMUM", node.add("MUL", iou_threshold, [FLOAT_STEP]), [SMALLEST_FLOAT])
    kept = node.add(
        extra.NON_MAX_SUPPRESSION,
        node.add("EXPAND_DIMS", boxes, axis=0),
        node.add("RESHAPE", scores, new_shape=[1, 1, -1]),
        limit,
        node.add("SUB", iou_threshold, step),
        score_threshold,
        output=tensor(I32, (None, 3)),
    )
    node.changes.append(
        "as in TensorFlow, the earlier of equal scores wins, and no box is kept twice"
    )
    columns = [node.add("GATHER", kept, [2], axis=1, output=tensor(I32, (None, 1)))]
    if gives_scores:
        columns.append(node.add("GATHER", scores, columns[0], axis=0))

    def padded(column: Ref, y: Operand) -> Ref:
        zeros = node.add(
            extra.BROADCAST, constant([0], y.type), dims=size, output=tensor(y.type, [None])
        )
        joined = node.add(
            "CONCATENATION", node.add("RESHAPE", column, new_shape=[-1]), zeros, axis=0
        )
        return node.add("SLICE", joined, begin=[0], size=size, output=y)

    *lists, count = node.results()
    found = node.add("SLICE", node.shape_of(kept), begin=[0], size=[1], output=count)
    return [*map(padded, columns, lists), found]
