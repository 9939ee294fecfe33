"""The nodes in the ai.onnx extension that rewrites can replace."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, helper, numpy_helper

from nncli.model import TENSOR_INT64, Array, Graph, Operand, Operation, constant
from nncli.ops.arguments import B8, F16, F32, I32
from nncli.rewrite.bounds import INT32, Bounds
from nncli.rewrite.rule import Meaning, dims_of, is_float, require

# These take the same tensors in NNAPI, and have no attributes.
_SAME = {
    **{name: name.upper() for name in ("Abs", "Add", "Erf", "Exp", "Floor", "Log", "Mul", "Neg")},
    **{name: name.upper() for name in ("Pow", "Relu", "Sin", "Sqrt", "Sub", "Tanh")},
    **{name: name.upper() for name in ("Equal", "Greater", "Less")},
    "And": "LOGICAL_AND",
    "GreaterOrEqual": "GREATER_EQUAL",
    "HardSwish": "HARD_SWISH",
    "LessOrEqual": "LESS_EQUAL",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "Sigmoid": "LOGISTIC",
    "Where": "SELECT",
}
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_REDUCTIONS = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "REDUCE_SUM",
}
_ONE_AXIS_SOFTMAX_SINCE = 13


class _Node:
    def __init__(self, graph: Graph, operation: Operation) -> None:
        self.operands = graph.select(operation.inputs)
        self.result = graph.operands[operation.outputs[0]]
        model = ModelProto.FromString(bytes(self.operands[0].data or b""))
        (self.proto,) = model.graph.node
        self.opset = next((each.version for each in model.opset_import if not each.domain), 0)
        self.attributes = {a.name: helper.get_attribute_value(a) for a in self.proto.attribute}
        self._positions = {info.name: n for n, info in enumerate(model.graph.input, 1)}
        self._embedded = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}

    def tensor(self, position: int) -> int | Operand:
        name = self.proto.input[position]
        if name in self._positions:
            return self._positions[name]
        values = self._embedded[name]
        fits = values.dtype.kind == "i" and Bounds.of(values).within(INT32)
        require(fits or values.dtype in (np.float32, np.float16, np.bool_), "a type is not NNAPI's")
        return constant(values)

    def tensors(self) -> list[int | Operand]:
        return list(map(self.tensor, range(len(self.proto.input))))

    def operand(self, position: int) -> Operand:
        found = self.tensor(position)
        return self.operands[found] if isinstance(found, int) else found

    def numbers(self, position: int, attribute: str) -> Any:
        """A parameter that is an input in newer opsets and an attribute in older ones."""
        if position < len(self.proto.input) and self.proto.input[position]:
            values: Array = self._embedded[self.proto.input[position]]
            return values.tolist()
        return self.attributes.get(attribute)


def meaning_of(graph: Graph, operation: Operation) -> Meaning | None:
    try:
        node = _Node(graph, operation)
    except DecodeError:
        return None
    type, attributes = node.proto.op_type, node.attributes
    if node.proto.domain:
        return None
    if type in _RESHAPES:
        return Meaning("RESHAPE", [node.tensor(0)])
    if type == "Transpose":
        reverse = range(len(dims_of(node.result)))[::-1]
        return Meaning("TRANSPOSE", node.tensors(), {"perm": attributes.get("perm", reverse)})
    if type == "Concat":
        return Meaning("CONCATENATION", node.tensors(), {"axis": attributes["axis"]})
    if type == "Split":
        return Meaning("SPLIT", [node.tensor(0)], {"axis": attributes.get("axis", 0)})
    if type == "Slice":
        return Meaning("SLICE", [node.tensor(0)], {"ranges": _ranges(node)})
    if type == "Gather":
        return Meaning("GATHER", node.tensors(), {"axis": attributes.get("axis", 0), "wraps": True})
    if type == "GatherND" and not attributes.get("batch_dims"):
        return Meaning("GATHER_ND", node.tensors(), {"wraps": True})
    return _arithmetic(node, type)


def _arithmetic(node: _Node, type: str) -> Meaning | None:
    """ONNX's 8-bit tensors are plain integers that wrap, so they are left out."""
    operands = [node.result, *node.operands[1:]]
    if any(operand.type not in (F32, F16, I32, B8, TENSOR_INT64) for operand in operands):
        return None
    if type in _SAME:
        return Meaning(_SAME[type], node.tensors())
    if type == "Cast":
        return Meaning("CAST", [node.tensor(0)])
    if not is_float(node.result):
        return None
    if type == "Div":
        return Meaning("DIV", node.tensors())
    if type == "Gelu":
        is_tanh = node.attributes.get("approximate") == b"tanh"
        return Meaning("GELU", node.tensors(), {"approximate": is_tanh})
    if type == "Softmax" and node.opset >= _ONE_AXIS_SOFTMAX_SINCE:
        return Meaning("SOFTMAX", node.tensors(), {"axis": node.attributes.get("axis", -1)})
    if type in _REDUCTIONS and (axes := node.numbers(1, "axes")):
        return Meaning(_REDUCTIONS[type], [node.tensor(0)], {"axes": axes})
    return None


def _ranges(node: _Node) -> list[range]:
    ranges = list(map(range, dims_of(node.operand(0))))
    starts, ends = node.numbers(1, "starts"), node.numbers(2, "ends")
    axes = node.numbers(3, "axes") or range(len(starts))
    steps = node.numbers(4, "steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = ranges[axis][start:end:step]
    return ranges
