"""Following the infinities that a model makes on purpose, such as those of an attention mask.

NNAPI's arithmetic clamps its results to the largest finite float, so it must not meet them.
"""

from collections.abc import Sequence

import numpy as np

from nncli.convert.onnx.quantized import KEEP_SCALE
from nncli.convert.onnx.source import FLOATS, Node, OnnxValue
from nncli.convert.onnx.tensors import to_array

CARRIERS = KEEP_SCALE | {
    *("Abs", "Add", "Cast", "Div", "Dropout", "GatherElements", "GatherND", "Max", "Mean", "Min"),
    *("Mul", "Neg", "ReduceMax", "ReduceMin", "ScatterElements", "ScatterND", "Sub", "Sum"),
    *("Trilu", "Where"),
}


def mark_infinities(nodes: Sequence[Node]) -> None:
    examined: set[OnnxValue] = set()
    for node in nodes:
        if node.op == "ConstantOfShape" and (filling := node.get("value")) is not None:
            node.y.may_be_infinite = _has_infinity(OnnxValue.of(to_array(filling)))
        if node.op not in CARRIERS:
            continue
        for value in set(node.given) - examined:
            examined.add(value)
            value.may_be_infinite |= _has_infinity(value)
        for y in node.writes:
            y.may_be_infinite = y.element in FLOATS and any(x.may_be_infinite for x in node.given)


def _has_infinity(value: OnnxValue) -> bool:
    array = value.constant
    if array is None or value.element not in FLOATS or not array.size:
        return False
    return bool(np.isinf([np.fmin.reduce(array, None), np.fmax.reduce(array, None)]).any())
