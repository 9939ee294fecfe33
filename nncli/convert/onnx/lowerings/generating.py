"""Making tensors from nothing but their shapes."""

import math
from zlib import crc32

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter, as_int32, require_standard
from nncli.convert.onnx.lowerings.shaping import widen
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import range_length, whole_number
from nncli.convert.onnx.source import FLOATS, Malformed, Node, OnnxValue
from nncli.convert.onnx.tensors import to_array
from nncli.graph import Ref
from nncli.model import OperandType, constant
from nncli.ops import extra
from nncli.ops.arguments import F32, I32
from nncli.ops.numerics.quantization import INT32_MAX

SCALARS: dict[int, OperandType] = {
    TensorProto.FLOAT: OperandType.FLOAT32,
    TensorProto.FLOAT16: OperandType.FLOAT16,
    TensorProto.INT32: OperandType.INT32,
}


@lowers("ConstantOfShape", traits=Trait.INTEGERS)
def fill(g: GraphWriter, node: Node) -> None:
    """A ConstantOfShape that was not folded, as its shape is open or too large."""
    y, dims, given = node.y, g.numbers(node, "input"), node.get("value")
    require_standard(y)
    number = np.zeros(1, y.dtype) if given is None else to_array(given).reshape(-1)
    if number.size != 1:
        raise Malformed("its value is not one number")
    if y.element in SCALARS:
        g.emit(y, "FILL", dims=dims, value=constant(number.item(), SCALARS[y.element]))
    else:
        reason = f"FILL cannot make a tensor of {y.type_name}"
        g.emit(y, extra.BROADCAST, g.constant(_like(y), number), dims=dims, reason=reason)


def _like(y: OnnxValue) -> OnnxValue:
    return OnnxValue(f"{y.name}/value", y.element, (1,), quantization=y.quantization)


@lowers("Range")
def arithmetic_series(g: GraphWriter, node: Node) -> None:
    (start, _, delta), y = node.given, node.y
    require_standard(y)
    require(y.element != TensorProto.FLOAT16, "float16 cannot count far")
    require(all(value.size == 1 for value in node.given), "a bound is not one number")
    if y.is_static or range_length(node) is not None:
        ref = g.counting(y.sizes[0])
    else:
        ref = g.add(extra.RANGE, length=_measured_length(g, node), result=I32, shape=y.sizes)
    steps = [("MUL", delta)] * (whole_number(delta) != 1)
    steps += [("ADD", start)] * (whole_number(start) != 0)
    if y.element == TensorProto.INT64 and not steps:
        g.define(narrow := as_int32(y), ref)
        widen(g, y, narrow)
        return
    if y.element != TensorProto.INT32:
        cast = "CAST" if y.element in FLOATS else extra.CAST_INT64
        ref = g.add(cast, ref, result=g.ref(start).operand.type, shape=y.sizes)
    for type, value in steps:
        ref = g.add(type, ref, g.ref(value), shape=y.sizes)
    g.define(y, ref)


def _measured_length(g: GraphWriter, node: Node) -> Ref:
    """(limit − start) / delta, rounded up."""
    start, limit, delta = map(g.ref, node.given)
    below = g.add("DIV", g.add("SUB", start, limit), delta)  # which rounds integers down
    if node.y.element == TensorProto.FLOAT:
        below = g.add("CAST", g.add("FLOOR", below), result=I32)
    elif node.y.element == TensorProto.INT64:
        below = g.add(extra.CAST_INT64, below, saturates=True, result=I32)
    return g.add("NEG", g.add("MINIMUM", below, [0]))


@lowers("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(g: GraphWriter, node: Node) -> None:
    """Engines each have their own numbers, so only the distribution is kept."""
    node.ignore("dtype", "shape")
    y, identity = node.y, f"{node.get('seed')} {node.name} {node.y.name}"
    require_standard(y)
    dims = y.sizes or (1,)

    def uniform(stream: int) -> Ref:
        seed = crc32(f"{identity} {stream}".encode()) & INT32_MAX
        return g.add(extra.RANDOM_UNIFORM, dims=dims, seed=seed, result=F32, shape=dims)

    if "Uniform" in node.op:
        shift = node.get("low")
        ref, scale = uniform(0), node.get("high") - shift
    else:  # as Box and Muller do
        radius = g.add("SQRT", g.add("MUL", g.add("LOG", uniform(0)), [-2.0]))
        ref = g.add("MUL", radius, g.add("SIN", g.add("MUL", uniform(1), [2 * math.pi])))
        scale, shift = node.get("scale"), node.get("mean")
    scaled = g.add("MUL", ref, [scale])
    if y.element == TensorProto.FLOAT:
        g.emit(y, "ADD", scaled, [shift])
    else:
        g.emit(y, "CAST", g.add("ADD", scaled, [shift]))
