"""Comparing and clamping int64 values in int32, where saturating them changes no result."""

from nncli.convert.importing import require
from nncli.convert.tflite.format.schema import TensorType
from nncli.convert.tflite.format.tensors import constant_operand, has_data, retyped, value_of
from nncli.convert.tflite.importer.node import Node, Results
from nncli.model import TENSOR_INT64
from nncli.ops.arguments import I32
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN

LACKS_INT64 = "its inputs are int64, which NNAPI lacks"


def reads_int64(node: Node) -> bool:
    return len(node.operator.inputs) == 2 and node.table(0).type == TensorType.INT64


def compare(node: Node) -> Results:
    """Compares in int32. Saturating a value keeps it on the same side of a smaller constant."""
    both_fit = _fits(node, 0) and _fits(node, 1)
    require(both_fit or _has_constant_within(node, INT32_MIN + 1, INT32_MAX - 1), LACKS_INT64)
    return node.as_counterpart(node.integers(0), node.integers(1))


def extreme(node: Node) -> Results:
    """MAXIMUM or MINIMUM, as int32. It is widened later, and only if something needs it so."""
    require((_fits(node, 0) and _fits(node, 1)) or _begins_clamp(node), LACKS_INT64)
    output = retyped(node.declared(), I32)
    return node.add(node.counterpart, node.integers(0), node.integers(1), output=output)


def _begins_clamp(node: Node) -> bool:
    """Whether this operator and its only reader bound a value on both sides, within int32."""
    reader = node.scope.only_reader(node.operator.outputs[0])
    if reader is None or not _has_constant_within(node, INT32_MIN, INT32_MAX):
        return False
    other = Node(node.scope, reader)
    if {node.builtin, other.builtin} != {"MAXIMUM", "MINIMUM"} or not reads_int64(other):
        return False
    return _has_constant_within(other, INT32_MIN, INT32_MAX)


def _fits(node: Node, position: int) -> bool:
    is_narrowed = node.index(position) in node.scope.narrowed
    return is_narrowed or _is_constant_within(node, position, INT32_MIN, INT32_MAX)


def _has_constant_within(node: Node, low: int, high: int) -> bool:
    return any(_is_constant_within(node, position, low, high) for position in (0, 1))


def _is_constant_within(node: Node, position: int, low: int, high: int) -> bool:
    """Reads the constant from the file, as a later operator's have no operands yet."""
    model, table = node.scope.model, node.table(position)
    operand = constant_operand(model, table) if has_data(model, table) else None
    if operand is None or operand.type != TENSOR_INT64:
        return False
    return bool(low <= value_of(operand).min() and value_of(operand).max() <= high)
