"""YOLO's decoding: from a head's raw predictions to finished detections, in standard operations."""

from dataclasses import replace

import numpy as np

from nncli.errors import BadData
from nncli.graph import Builder, Ref
from nncli.model import Graph, Lifetime, Model, Operand, Operation, tensor
from nncli.ops.arguments import F32
from nncli.rewrite.editing import Editor, as_temporary, with_main, with_shapes
from nncli.rewrite.forms import BYTES, convert, reshape, take_along, transpose
from nncli.rewrite.yolo_options import (
    CANDIDATES,
    MAX_DETECTIONS,
    MAX_OVERLAP,
    OUTPUTS,
    Head,
    YoloOptions,
)

_THINNEST = 1e-6  # of a box, as older versions of TFLite fail on one without an area


def with_decoding(model: Model, head: Head, options: YoloOptions) -> Model:
    """The model, whose only output is the head, with the `OUTPUTS` in its place."""
    graph = with_shapes(model).main
    (raw,) = graph.outputs
    fragment = decoding(graph.operands[raw], head, options)
    for taken in set(graph.input_aliases) & set(OUTPUTS):
        raise BadData(f'the model has an input "{taken}", which is the name of a decoded output')
    editor = Editor(graph)
    for index, operand in enumerate(graph.operands):
        if operand.name in OUTPUTS:
            editor.operands[index] = replace(operand, name=f"raw/{operand.name}")
    editor.operands[raw] = replace(editor.operands[raw], alias="")
    editor.outputs = list(map(editor.add_operand, fragment.select(fragment.outputs)))
    for operation in editor:
        editor.keep(operation)
    editor.splice(fragment, [raw], Operation("", (), tuple(editor.outputs), "yolo_decoding"))
    return with_main(model, editor.finish())


def decoding(output: Operand, head: Head, options: YoloOptions) -> Graph:
    """A graph from the head to what an SSD gives: float32, best first, and padded with zeros.

    Boxes are top, left, bottom and right, in fractions of the input. Each has its best class, and
    suppresses only boxes of that class.
    """
    b, most = Builder(), int(options.max_detections or MAX_DETECTIONS)
    x = b.operand(as_temporary(output, lifetime=Lifetime.SUBGRAPH_INPUT))
    assert output.dims
    x = reshape(b, x if output.type in BYTES else _real(b, x), output.dims[1:])
    box_axis, count = head.box_axis - 1, output.dims[head.box_axis]
    width, few = output.dims[3 - head.box_axis], min(count, CANDIDATES)
    classes = range(width - head.classes, width)

    # Only this maximum reads the whole head, and it does so before any dequantizing.
    best = b.add("REDUCE_MAX", take_along(b, x, 1 - box_axis, classes), axes=[1 - box_axis])
    best = _real(b, best)
    if head.layout == "v5":
        objectness = reshape(b, take_along(b, x, 1 - box_axis, range(4, 5)), [count])
        best = b.add("MUL", best, _real(b, objectness))
    best, places = b.add_many("TOPK_V2", best, k=few, outputs=2)
    rows = b.add("GATHER", x, indices=places, axis=box_axis)
    rows = _real(b, transpose(b, rows, [box_axis, 1 - box_axis]))

    labels = b.add("ARGMAX", take_along(b, rows, 1, classes), axis=1)
    labels = reshape(b, convert(b, "CAST", labels, tensor(F32)), [1, few, 1])
    columns = np.arange(-1, head.classes, dtype=np.float32)  # NNAPI's first is the background
    distances = b.add("ABS", b.add("SUB", labels, columns))
    is_own = b.add("SUB", [1.0], distances, activation="RELU")
    scores = b.add("MUL", is_own, reshape(b, best, [1, few, 1]))

    # The operation moves anchors by deltas, so the boxes are its anchors, and do not move.
    anchors = b.add("GATHER", rows, indices=[1, 0, 3, 2], axis=1)
    anchors = b.add("DIV", anchors, np.array(head.extent[::-1] * 2, np.float32))
    anchors = b.add("MAXIMUM", anchors, [-1.0, -1.0, _THINNEST, _THINNEST])
    overlap = np.float32(options.max_overlap or MAX_OVERLAP[head.layout])
    scores, boxes, labels, found = b.add_many(
        "DETECTION_POSTPROCESSING",
        scores,
        reshape(b, b.add("MUL", anchors, [0.0]), [1, few, 4]),
        anchors,
        outputs=4,
        scale_y=1.0,
        scale_x=1.0,
        scale_h=1.0,
        scale_w=1.0,
        regular_nms=True,
        max_detections=most,
        max_detections_per_class=most,
        score_threshold=options.least_score,
        iou_threshold=np.nextafter(overlap, np.float32(2)),  # NNAPI drops a box on equality
    )
    labels, found = (convert(b, "CAST", each, tensor(F32)) for each in (labels, found))
    results = boxes, labels, scores, found
    return b.graph(*results, names=dict(zip(results, OUTPUTS, strict=True)))


def _real(b: Builder, x: Ref) -> Ref:
    if x.operand.type is F32:
        return x
    return convert(b, "DEQUANTIZE" if x.operand.quantized else "CAST", x, tensor(F32))
