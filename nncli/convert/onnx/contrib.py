"""The nodes that ONNX Runtime's optimizer writes, as the standard nodes that they stand for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.source import BYTES, FLOATS, Malformed, Node, OnnxValue
from nncli.model import Dims
from nncli.rewrite.forms import GELU_CUBIC

ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


class Body:
    """The nodes that replace one. Each is known by the name of its result."""

    def __init__(self, node: Node) -> None:
        self.node, self.nodes = node, list[NodeProto]()
        self.attributes = {a.name: helper.get_attribute_value(a) for a in node.proto.attribute}
        self.inputs = [*node.proto.input, *[""] * 5]

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.node.proto.output[0]}/{op}/{len(self.nodes)}"
        given = list(filter(None, inputs))
        self.nodes.append(helper.make_node(op, given, [name], self.node.name, **attributes))
        return name

    def number(self, value: Any, dtype: Any = None) -> str:
        array = np.asarray(value, dtype or self.node.x.dtype)
        return self.add("Constant", value=numpy_helper.from_array(array))

    def plus(self, x: str, other: str) -> str:
        return self.add("Add", x, other) if other else x

    def times(self, x: str, factor: float) -> str:
        return x if factor == 1 else self.add("Mul", x, self.number(factor))

    def mean(self, x: str, axes: list[int]) -> str:
        if self.node.opsets[""] < 18:
            return self.add("ReduceMean", x, axes=axes)
        return self.add("ReduceMean", x, self.number(axes, np.int64))

    def activated(self, x: str, name: bytes, values: list[float]) -> str:
        op = name.decode(errors="replace")
        require(op in ACTIVATIONS, f"activation is {op}")
        if op == "Clip" and self.node.opsets[""] >= 11:
            return self.add(op, x, *map(self.number, values))
        return self.add(op, x, **dict(zip(ACTIVATIONS[op], values, strict=False)))


def _convolution(b: Body) -> list[str]:
    name, values = b.attributes.pop("activation", b""), b.attributes.pop("activation_params", [])
    y = b.plus(b.add("Conv", *b.inputs[:3], **b.attributes), b.inputs[3])
    return [b.activated(y, name, values) if name else y]


def _gemm(b: Body) -> list[str]:
    name = b.attributes.pop("activation", b"")
    given = [b.attributes.pop(f"activation_{n}", None) for n in ("alpha", "beta", "gamma")]
    y = b.add("Gemm", *b.inputs[:3], **b.attributes)
    return [b.activated(y, name, [n for n in given if n is not None]) if name else y]


def _matmul(b: Body) -> list[str]:
    def arranged(name: str, value: OnnxValue, side: str) -> str:
        perm = list(range(value.rank))
        if b.attributes.get(f"transBatch{side}"):
            perm = [*perm[1:-1], *perm[:1], *perm[1:][-1:]]
        if b.attributes.get(f"trans{side}"):
            perm[-2:] = perm[-2:][::-1]
        return name if perm == sorted(perm) else b.add("Transpose", name, perm=perm)

    product = b.add("MatMul", *map(arranged, b.inputs, b.node.given, "AB"))
    return [b.times(product, b.attributes.get("alpha", 1))]


def _gelu(b: Body) -> list[str]:
    x = b.plus(*b.inputs[:2])
    gate = b.add("Add", b.add("Erf", b.add("Div", x, b.number(math.sqrt(2)))), b.number(1))
    return [b.times(b.add("Mul", x, gate), 0.5)]


def _fast_gelu(b: Body) -> list[str]:
    x, slope = b.plus(*b.inputs[:2]), 2 * math.sqrt(2 / math.pi)
    factor = b.add("Add", b.times(b.add("Mul", x, x), GELU_CUBIC * slope), b.number(slope))
    return [b.add("Mul", x, b.add("Sigmoid", b.add("Mul", x, factor)))]


def _quick_gelu(b: Body) -> list[str]:
    x = b.inputs[0]
    return [b.add("Mul", x, b.add("Sigmoid", b.times(x, b.attributes.get("alpha", 1.702))))]


def _normalization(b: Body) -> list[str]:
    node, centres, skips = b.node, "Simplified" not in b.node.op, "Skip" in b.node.op
    require(node.x.dtype == np.float32, "in float16, its variance could overflow")
    x, *others = b.inputs
    if skips:
        x = b.plus(b.plus(x, others.pop(0)), others[1 + centres])
    axes = list(range(node.x.axis(b.attributes.get("axis", -1)), node.x.rank))
    centred = b.add("Sub", x, b.mean(x, axes)) if centres else x
    epsilon = b.number(b.attributes.get("epsilon", 1e-12 if skips else 1e-5))
    deviation = b.add("Sqrt", b.add("Add", b.mean(b.add("Mul", centred, centred), axes), epsilon))
    y = b.add("Mul", b.add("Mul", centred, b.add("Reciprocal", deviation)), others[0])
    return [b.plus(y, others[1]) if centres else y, "", "", x]  # without the statistics


def _integers_to_float(b: Body) -> list[str]:
    a, weights, a_scale, scale, a_zero_point, zero_point, bias, *_ = b.inputs
    require(b.node.required(2).element == TensorProto.FLOAT, "its result is not float32")
    require(a_zero_point or not zero_point, "only its second zero point is given")
    return [b.plus(_scaled_sums(b, [a, weights, a_zero_point, zero_point], a_scale, scale), bias)]


def _dynamic_matmul(b: Body) -> list[str]:
    x, weights, scale, zero_point, bias, *_ = b.inputs
    a = b.add("DynamicQuantizeLinear", x)
    b.nodes[-1].output.extend([a_scale := f"{a}/scale", a_zero_point := f"{a}/zero_point"])
    return [b.plus(_scaled_sums(b, [a, weights, a_zero_point, zero_point], a_scale, scale), bias)]


def _scaled_sums(b: Body, factors: list[str], *scales: str) -> str:
    require(b.node.opsets[""] >= 11, "its opset has no DynamicQuantizeLinear")
    sums = b.add("Cast", b.add("MatMulInteger", *factors), to=TensorProto.FLOAT)
    return b.add("Mul", sums, b.add("Mul", *scales))


BODIES: dict[str, Callable[[Body], list[str]]] = {
    ".LayerNormalization": _normalization,  # as ONNX Runtime has it before opset 17
    ".SimplifiedLayerNormalization": _normalization,
    "com.microsoft.BiasGelu": _gelu,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.FastGelu": _fast_gelu,
    "com.microsoft.FusedConv": _convolution,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedMatMul": _matmul,
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.MatMulIntegerToFloat": _integers_to_float,
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.SkipLayerNormalization": _normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": _normalization,
}


def standard_nodes(node: Node) -> list[NodeProto]:
    """Those that do the node's work, or none if it must stay as it is."""
    if node.op not in BODIES or "" not in node.opsets:
        return []
    if node.x.element not in (BYTES if BODIES[node.op] is _integers_to_float else FLOATS):
        return []
    body = Body(node)
    try:
        results = dict(enumerate(BODIES[node.op](body)))
    except Inexpressible:
        return []
    names = {results.get(i, ""): name for i, name in enumerate(node.proto.output) if name}
    if "" in names:
        return []
    for inner in body.nodes:
        inner.input[:] = [names.get(name, name) for name in inner.input]
        inner.output[:] = [names.get(name, name) for name in inner.output]
    return body.nodes


def blockwise_result(node: Node) -> tuple[int, Dims] | None:
    """The element type and extents that one of the two nodes for blocks of weights gives."""
    ranks_are_known = all(value.extents is not None for value in node.given)
    if node.op == "com.microsoft.MatMulNBits" and ranks_are_known:
        return node.x.element, (*node.x.sizes[:-1], _count(node, "N", 0))
    if node.op != "com.microsoft.GatherBlockQuantized" or not ranks_are_known:
        return None
    x, extents = node.x, list(node.x.sizes)
    if x.element == TensorProto.UINT8:  # which holds several values
        extents[x.axis(-1)] *= 8 // _count(node, "bits", 4)
    axis = x.axis(node.get("gather_axis", 0))
    extents[axis : axis + 1] = node.required(1).sizes
    return node.required(2).element, tuple(extents)


def _count(node: Node, name: str, default: int) -> int:
    number = node.get(name, default)
    if not isinstance(number, int) or number < 1:
        raise Malformed(f"{name} is {number!s:.40}, but must be a positive integer")
    return number
