"""NonMaxSuppression."""

import numpy as np

from nncli.convert.onnx.graph_writer import GraphWriter, as_int32
from nncli.convert.onnx.lowerings.shaping import widen
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.ops import extra


@lowers("NonMaxSuppression")
def non_max_suppression(g: GraphWriter, node: Node) -> None:
    limit = node.optional(2) or OnnxValue.of(np.zeros(1, np.int64))
    iou_threshold = node.optional(3) or OnnxValue.of(np.zeros(1, np.float32))
    if (overlap := iou_threshold.constant) is not None and ((overlap < 0) | (overlap > 1)).any():
        raise Malformed(f"iou_threshold is {overlap.max():g}, but must be from 0 to 1")
    given = g.narrowed(limit), iou_threshold, node.optional(4)
    numbers = [g.reshape(g.ref(value), [1]) for value in given if value]
    boxes = _corners(g, node.x) if node.get("center_point_box") else g.ref(node.x)
    narrow, reason = as_int32(node.y), "NNAPI's suppression does not say which boxes it keeps"
    scores = g.ref(node.required(1))
    g.emit(narrow, extra.NON_MAX_SUPPRESSION, boxes, scores, *numbers, reason=reason)
    widen(g, node.y, narrow)


def _corners(g: GraphWriter, boxes: OnnxValue) -> Ref:
    """From centres and sizes. A box with a negative size overlaps nothing."""
    shape = (*boxes.sizes[:2], 2)
    centres, sizes = (
        g.add("SLICE", g.ref(boxes), begin=[0, 0, start], size=[-1, -1, 2], shape=shape)
        for start in (0, 2)
    )
    reaches = g.add("MUL", sizes, [0.5], activation="RELU", shape=shape)
    corners = (g.add(move, centres, reaches, shape=shape) for move in ("SUB", "ADD"))
    return g.add("CONCATENATION", *corners, axis=2, shape=boxes.sizes)
