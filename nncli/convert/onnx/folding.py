"""Computing, while importing, whatever does not depend on the model's inputs."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import onnx

from nncli import limits
from nncli.convert.importing import Inexpressible
from nncli.convert.onnx import extension, formulas
from nncli.convert.onnx.source import Malformed, Node, constant_of
from nncli.convert.onnx.tensors import to_array, to_dense
from nncli.errors import OpFailed
from nncli.model import Array

# Beyond the size of the model's own weights. Past it, results are left for the run to compute.
ALLOWANCE_BYTES = 64 * 2**20
ALWAYS_FOLDED_BYTES = 1024
LARGEST_WIDENED_BYTES = 2**20  # larger float16 weights stay float16 until the run

# These take time in proportion to their results, and onnx's evaluator has all their versions.
FOLDED = {
    *formulas.MOVES,
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "ConstantOfShape", "Cos", "Div"),
    *("Equal", "Exp", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Log", "Max"),
    *("Min", "Mod", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "QuantizeLinear", "Range"),
    *("Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Round", "ScatterND"),
    *("Sigmoid", "Sign", "Sin", "Sqrt", "Sub", "Tanh", "Trilu", "Where", "Xor"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "IsInf", "IsNaN", "Sinh", "Tan"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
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
        elif node.op in ("Shape", "Size") or any(v.constant is None for v in node.given):
            with suppress(Inexpressible, IndexError):  # the run reports a bad index
                for y, elements in zip(node.writes, formulas.follow(node), strict=False):
                    formulas.settle(y, elements)
        elif node.op in FOLDED or node.op in FOLDED_BY_ENGINE:
            self._evaluate(node)
        for y in node.writes:  # an empty result needs no computing, and NNAPI cannot declare one
            is_empty = y.element and y.constant is None and y.is_static and y.size == 0
            if is_empty and math.prod(filter(None, y.dims)) <= limits.OPERAND_BYTES:
                y.constant = np.zeros(y.dims, y.dtype)

    def _evaluate(self, node: Node) -> None:
        if not all(y.is_static for y in node.writes):
            return
        size = sum(math.prod(y.dims) * y.dtype.itemsize for y in node.writes)
        if size > LARGEST_WIDENED_BYTES and widens_weights(node):
            return
        if size > ALWAYS_FOLDED_BYTES:
            if size > self._budget:
                return
            self._budget -= size
        for y, result in zip(node.writes, _run(node), strict=False):
            y.constant = result


def widens_weights(node: Node) -> bool:
    if node.op != "Cast" or node.x.constant is None:
        return False
    return (node.x.element, node.y.element) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)


def _run(node: Node) -> list[Array]:
    """The node's results, or none if they have other shapes or types than were inferred."""
    if node.op in formulas.RESHAPES and node.x.size == node.y.size:
        return [constant_of(node.x, "data").reshape(node.y.dims)]
    results = _by_engine(node) if node.op in FOLDED_BY_ENGINE else _by_evaluator(node)
    expected = [(y.dims, y.dtype) for y in node.writes]
    return results if expected == [(result.shape, result.dtype) for result in results] else []


def _by_evaluator(node: Node) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models need none

    arrays = [value.constant for value in node.given]
    feeds = dict(zip(filter(None, node.proto.input), arrays, strict=True))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(_graph_of(node), opsets=dict(node.opsets))
            return [np.asarray(result) for result in evaluator.run(None, feeds)]
    except Exception:  # the evaluator raises whatever NumPy does
        return []


def _by_engine(node: Node) -> list[Array]:
    model, inputs = extension.model_of(node)
    feeds = {info.name: x.constant for info, x in zip(model.graph.input, inputs, strict=True)}
    with suppress(ImportError, OpFailed):  # the run then computes it
        from nncli.convert.onnx.engine import OrtSession, run_options  # also slow to import

        return list(map(np.asarray, OrtSession(model).run(feeds, run_options())))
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
