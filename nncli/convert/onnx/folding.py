"""Computing, while importing, whatever does not depend on the model's inputs."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx

from nncli import limits
from nncli.convert.onnx import extension
from nncli.convert.onnx.source import FIRST_SYMBOL, Malformed, Node, OnnxValue, is_symbol
from nncli.convert.onnx.tensors import to_array, to_dense
from nncli.errors import OpFailed
from nncli.model import Array

# Beyond the size of the model's own weights. Past it, results are left for the run to compute.
ALLOWANCE_BYTES = 64 * 2**20
ALWAYS_FOLDED_BYTES = 1024
LARGEST_WIDENED_BYTES = 2**20  # larger float16 weights stay float16 until the run

# These only move elements, so they can move symbols too.
MOVES = {"Concat", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
# These take time in proportion to their results, and onnx's evaluator has all their versions.
FOLDED = MOVES | {
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "ConstantOfShape", "Cos", "Div", "Equal"),
    *("Exp", "Expand", "Flatten", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "QuantizeLinear"),
    *("Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Round"),
    *("ScatterND", "Sigmoid", "Sin", "Split", "Sqrt", "Sub", "Tanh", "Tile", "Transpose"),
    *("Trilu", "Where"),
}
# For these, onnx's evaluator is far too slow or has gaps, so ONNX Runtime computes them.
FOLDED_BY_ENGINE = {"CumSum", "GatherElements", "GatherND", "Resize"}


class Folder:
    def __init__(self, weight_bytes: int) -> None:
        self._budget = weight_bytes + ALLOWANCE_BYTES

    @contextmanager
    def refunding(self) -> Iterator[None]:
        """Restores the memory budget afterwards, for folding whose results are thrown away."""
        budget = self._budget
        try:
            yield
        finally:
            self._budget = budget

    def fold(self, node: Node) -> None:
        """Gives the node's outputs their constant or symbolic values, where they have any."""
        if node.op == "Constant":
            node.y.constant = _literal(node)
        elif node.op == "Shape" and node.x.extents is not None:
            extents = node.x.extents[node.get("start") : node.get("end")]
            _settle_shape(node.y, np.array(extents, np.int64))
        elif node.op == "Size" and node.x.is_static and node.x.size < -FIRST_SYMBOL:
            node.y.constant = np.array(node.x.size, np.int64)
        elif node.op in FOLDED or node.op in FOLDED_BY_ENGINE:
            self._evaluate(node)
        for y in node.writes:  # an empty result needs no computing, and NNAPI cannot declare one
            is_empty = y.element and y.constant is None and y.is_static and y.size == 0
            if is_empty and math.prod(filter(None, y.dims)) <= limits.OPERAND_BYTES:
                y.constant = np.zeros(y.dims, y.dtype)

    def _evaluate(self, node: Node) -> None:
        holds_symbols = [value.symbolic is not None for value in node.given]
        arrays = [v.constant if v.symbolic is None else v.symbolic for v in node.given]
        if any(array is None for array in arrays) or not all(y.is_static for y in node.writes):
            return
        if any(holds_symbols):
            steers = node.op != "Concat" and any(holds_symbols[1:])
            if node.op not in MOVES or steers:
                return
        size = sum(math.prod(y.dims) * y.dtype.itemsize for y in node.writes)
        if size > LARGEST_WIDENED_BYTES and widens_weights(node):
            return
        if size > ALWAYS_FOLDED_BYTES:
            if size > self._budget:
                return
            self._budget -= size
        results = _run(node, arrays)
        for y, result in zip(node.writes, results, strict=False):
            if any(holds_symbols):
                _settle_shape(y, result)
            else:
                y.constant = result


def widens_weights(node: Node) -> bool:
    if node.op != "Cast" or node.x.constant is None:
        return False
    return (node.x.element, node.y.element) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)


def _settle_shape(value: OnnxValue, extents: Array) -> None:
    if is_symbol(extents).any():
        value.symbolic = extents
    else:
        value.constant = extents


def _run(node: Node, arrays: list[Array | None]) -> list[Array]:
    """The node's results, or none if they have other shapes or types than were inferred."""
    results = _by_engine(node) if node.op in FOLDED_BY_ENGINE else _by_evaluator(node, arrays)
    expected = [(y.dims, y.dtype) for y in node.writes]
    return results if expected == [(result.shape, result.dtype) for result in results] else []


def _by_evaluator(node: Node, arrays: list[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models need none

    feeds = dict(zip(filter(None, node.proto.input), arrays, strict=True))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(_graph_of(node), opsets=dict(node.opsets))
            return [np.asarray(result) for result in evaluator.run(None, feeds)]
    except Exception:  # the evaluator raises whatever NumPy does
        return []


def _by_engine(node: Node) -> list[Array]:
    from nncli.convert.onnx.engine import OrtSession, run_options  # also slow to import

    model, inputs = extension.model_of(node)
    feeds = {info.name: x.constant for info, x in zip(model.graph.input, inputs, strict=True)}
    try:
        return list(map(np.asarray, OrtSession(model).run(feeds, run_options())))
    except OpFailed:
        return []


def _graph_of(node: Node) -> onnx.GraphProto:
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]
        for names in (node.proto.input, node.proto.output)
    )
    return onnx.GraphProto(node=[node.proto], input=inputs, output=outputs)


def _literal(node: Node) -> Array:
    if len(node.proto.attribute) != 1:
        raise Malformed("it must have exactly one attribute")
    (attribute,) = node.proto.attribute
    if attribute.name == "value":
        return to_array(attribute.t)
    if attribute.name == "sparse_value":
        return to_dense(attribute.sparse_tensor)
    return np.array(node.get(attribute.name), node.y.dtype)
