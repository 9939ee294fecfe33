"""Bounding the integers that a model computes, to find the int64 arithmetic that fits in int32."""

import math
from collections.abc import Sequence

from nncli.convert.onnx.quantized import KEEP_SCALE
from nncli.convert.onnx.source import Node, OnnxValue
from nncli.ops import STANDARD
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.bounds import Bounds, result_bounds

# The NNAPI operation whose result has the same bounds.
_LIKE = {
    **dict.fromkeys(KEEP_SCALE - {"MaxPool", "Pad", "Resize"}, "GATHER"),
    **dict.fromkeys(("Cast", "GatherElements", "GatherND"), "GATHER"),
    "Add": "ADD",
    "Concat": "CONCATENATION",
    "Mul": "MUL",
    "Sub": "SUB",
    "Where": "SELECT",
}


def mark_magnitudes(nodes: Sequence[Node]) -> None:
    for node in nodes:
        for y in node.writes:
            # A narrower type may wrap: a small negative number is a large unsigned one.
            if y.element and y.dtype.kind == "i":
                y.magnitude = _bound(node, y)


def fits_int32(node: Node) -> bool:
    return all(_magnitude(value) <= INT32_MAX for value in (*node.given, *node.writes))


def _bound(node: Node, y: OnnxValue) -> float:
    if node.op in _LIKE:
        given = [Bounds(-n, n) for n in map(_magnitude, node.given)]
        return result_bounds(STANDARD.declaration(_LIKE[node.op]), given).magnitude
    if node.op == "CumSum" and node.x.is_static:
        return _magnitude(node.x) * max((1, *node.x.dims))
    if node.op in ("ArgMax", "ArgMin", "TopK") and node.x.is_static:
        is_index = node.op != "TopK" or y is not node.y
        return max((1, *node.x.dims)) if is_index else math.inf
    return math.inf


def _magnitude(value: OnnxValue) -> float:
    """No element is further from 0."""
    if not value.element or value.dtype.kind not in "biu":
        return math.inf
    if value.dtype.kind == "b":
        return 1
    if value.constant is not None:
        return Bounds.of(value.constant).magnitude
    return value.magnitude
