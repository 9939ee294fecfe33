"""Operations on each element alone."""

from dataclasses import replace
from functools import reduce

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.folding import widens_weights
from nncli.convert.onnx.fusion import (
    activation_of,
    as_gelu,
    clip_bounds,
    omitted_bounds,
)
from nncli.convert.onnx.graph_writer import GraphWriter, as_int32, require_standard
from nncli.convert.onnx.lowerings.shaping import (
    aligned,
    broadcast,
    operands,
    pass_through,
    repeats,
    shared_order,
    widen,
)
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import BYTES, FLOATS, Node, OnnxValue
from nncli.graph import Ref
from nncli.graph.widening import NO_INT64
from nncli.model import ExtensionCode, constant
from nncli.ops import extra
from nncli.ops.arguments import B8
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.forms import tanh_gelu_gate

DIRECT: dict[str, str | ExtensionCode] = {
    "Abs": "ABS",
    "And": "LOGICAL_AND",
    "Cos": extra.COS,
    "Exp": "EXP",
    "Floor": "FLOOR",
    "Log": "LOG",
    "Neg": "NEG",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "Round": extra.ROUND,
    "Sign": extra.SIGN,
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Xor": "NOT_EQUAL",
}
ALSO_QUANTIZED = {
    "HardSwish": "HARD_SWISH",
    "PRelu": "PRELU",
    "Sigmoid": "LOGISTIC",
    "Tanh": "TANH",
}
COMPARISONS = {
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
}
ARITHMETIC = {"Add": "ADD", "Div": "DIV", "Mul": "MUL", "Sub": "SUB", "Sum": "ADD"}
LARGEST_STORED_CONDITION = 2**20


@lowers(*DIRECT)
@lowers(*ALSO_QUANTIZED, traits=Trait.QUANTIZED)
def direct(g: GraphWriter, node: Node) -> None:
    type = DIRECT.get(node.op) or ALSO_QUANTIZED[node.op]
    named = {} if isinstance(type, str) else {"reason": f"NNAPI has no {node.op}"}
    refs, order = operands(g, node)
    g.emit(node.y, type, *refs, order=order, **named)


@lowers(*COMPARISONS, traits=Trait.INTEGERS)
def compare(g: GraphWriter, node: Node) -> None:
    if node.x.element == TensorProto.INT64:
        constants = [value.constant for value in node.given if value.constant is not None]
        is_small = any(((array > -INT32_MAX) & (array < INT32_MAX)).all() for array in constants)
        if is_small or all(value in g.widened_from for value in node.given):
            node = replace(node, inputs=list(map(g.narrowed, node.given)))
    refs, order = operands(g, node)
    g.emit(node.y, COMPARISONS[node.op], *refs, order=order)


@lowers("Erf")
def error_function(g: GraphWriter, node: Node) -> None:
    if gelu := as_gelu(g, node):
        (x,), order = operands(g, gelu)
        g.emit(gelu.y, extra.GELU, x, order=order, reason="NNAPI has no Erf, which this GELU uses")
        return
    (x,), order = operands(g, node)
    g.emit(node.y, extra.ERF, x, order=order, reason="NNAPI has no Erf")


@lowers("Gelu")
def gelu(g: GraphWriter, node: Node) -> None:
    (x,), order = operands(g, node)
    if node.get("approximate") != "tanh":
        g.emit(node.y, extra.GELU, x, order=order, reason="NNAPI has no Gelu")
        return
    g.emit(node.y, "MUL", x, tanh_gelu_gate(g.add, x), order=order)


@lowers(*ARITHMETIC, traits=Trait.QUANTIZED | Trait.NARROWS)
def arithmetic(g: GraphWriter, node: Node) -> None:
    if node.op == "Div" and node.x.element in (TensorProto.INT32, TensorProto.INT64):
        refs, order = operands(g, node)
        select = "SELECT" if node.x.element == TensorProto.INT32 else extra.SELECT_V2
        g.emit(node.y, select, *_towards_zero(g, *refs), order=order)
        return
    if node.quantized and len(node.given) != 2:
        raise Inexpressible("a partial sum would have no scale")
    if len(node.given) == 1:
        pass_through(g, node.y, node.x)
        return
    type = ARITHMETIC[node.op]
    (*others, last), order = operands(g, node)
    total = reduce(lambda a, b: g.add(type, a, b), others)
    g.emit(node.y, type, total, last, order=order)


def _towards_zero(g: GraphWriter, a: Ref, b: Ref) -> tuple[Ref, Ref, Ref]:
    """DIV rounds integers down. These are where that is 1 too low, and the two choices."""
    quotient = g.add("DIV", a, b)
    is_inexact = g.add("NOT_EQUAL", g.add("MUL", quotient, b), a, result=B8)
    is_low = g.add("LOGICAL_AND", is_inexact, g.add("LESS", quotient, [0], result=B8))
    return is_low, g.add("ADD", quotient, [1]), quotient


@lowers("Mod")
def remainder(g: GraphWriter, node: Node) -> None:
    """With `fmod` it has the sign of a, and otherwise that of b."""
    (a, b), order = operands(g, node)
    if not node.get("fmod"):
        g.emit(node.y, extra.FLOOR_MOD, a, b, order=order)
    elif node.x.element in FLOATS:
        size = g.add(extra.FLOOR_MOD, g.add("ABS", a), g.add("ABS", b))
        g.emit(node.y, "MUL", size, g.add(extra.SIGN, a), order=order)
    else:
        is_low, above, below = _towards_zero(g, a, b)
        quotient = g.add(extra.SELECT_V2, is_low, above, below, result=a.operand.type)
        g.emit(node.y, "SUB", a, g.add("MUL", quotient, b), order=order)


@lowers("Mean")
def mean(g: GraphWriter, node: Node) -> None:
    refs, order = operands(g, node)
    total = reduce(lambda a, b: g.add("ADD", a, b), refs)
    g.emit(node.y, "DIV", total, [len(refs)], order=order)


@lowers("Max", "Min", traits=Trait.INTEGERS)
def extreme(g: GraphWriter, node: Node) -> None:
    if len(node.given) == 1:
        pass_through(g, node.y, node.x)
        return
    type = "MAXIMUM" if node.op == "Max" else "MINIMUM"
    (*others, last), order = operands(g, node)
    g.emit(node.y, type, reduce(lambda a, b: g.add(type, a, b), others), last, order=order)


@lowers("Pow")
def power(g: GraphWriter, node: Node) -> None:
    x, exponent = node.given
    order = shared_order(g, node.y, node.given)
    base = aligned(g, x, order)
    is_square = exponent.constant is not None and (exponent.constant == 2).all()
    if is_square and x.extents == node.y.extents:
        g.emit(node.y, "MUL", base, base, order=order)
        return
    if exponent.constant is not None and x.element in FLOATS:
        with np.errstate(over="ignore", invalid="ignore"):
            converted = exponent.constant.astype(x.dtype)
        if (converted == exponent.constant).all():
            exponent = OnnxValue.of(converted, exponent.name)
    g.emit(node.y, "POW", base, aligned(g, exponent, order), order=order)


@lowers("Reciprocal")
def reciprocal(g: GraphWriter, node: Node) -> None:
    (x,), order = operands(g, node)
    g.emit(node.y, "DIV", [1.0], x, order=order)


@lowers("Ceil")
def ceiling(g: GraphWriter, node: Node) -> None:
    (x,), order = operands(g, node)
    g.emit(node.y, "NEG", g.add("FLOOR", g.add("NEG", x)), order=order)


@lowers("IsNaN")
def is_nan(g: GraphWriter, node: Node) -> None:
    (x,), order = operands(g, node)
    g.emit(node.y, "NOT_EQUAL", x, x, order=order)


@lowers("Softplus", "Mish")
def softplus(g: GraphWriter, node: Node) -> None:
    """As max(x, 0) + log(1 + exp(−|x|)), which does not overflow as ONNX's definition does."""
    (x,), order = operands(g, node)
    decay = g.add("EXP", g.add("NEG", g.add("ABS", x)))
    terms = g.add("RELU", x), g.add("LOG", g.add("ADD", decay, [1.0]))
    if node.op == "Mish":
        g.emit(node.y, "MUL", x, g.add("TANH", g.add("ADD", *terms)), order=order)
    else:
        g.emit(node.y, "ADD", *terms, order=order)


@lowers("Elu")
def elu(g: GraphWriter, node: Node) -> None:
    (x,), order = operands(g, node)
    if (alpha := node.get("alpha")) >= 0:
        g.emit(node.y, "ELU", x, alpha=alpha, order=order)
        return
    # NNAPI adds both halves of the curve, which differs for a negative alpha.
    below = g.add("MUL", g.add("ELU", g.add("MINIMUM", x, [0.0]), alpha=1.0), [alpha])
    g.emit(node.y, "ADD", g.add("RELU", x), below, order=order)


@lowers("Celu")
def celu(g: GraphWriter, node: Node) -> None:
    """Avoids onnx's own function for Celu, which contradicts its formula for a negative alpha."""
    (x,), order = operands(g, node)
    if (alpha := node.get("alpha")) <= 0:
        raise Inexpressible(f"alpha is {alpha:g}, but ELU gives this curve only above 0")
    g.emit(node.y, "MUL", g.add("ELU", g.add("DIV", x, [alpha]), alpha=1.0), [alpha], order=order)


@lowers("LeakyRelu", traits=Trait.QUANTIZED)
def leaky_relu(g: GraphWriter, node: Node) -> None:
    (x,), order = operands(g, node)
    alpha = node.get("alpha")
    # If quantized, the slope is one step of exactly alpha.
    slope = constant([1], x.operand.type, scale=alpha) if node.quantized else [alpha]
    g.emit(node.y, "PRELU", x, slope, order=order)


@lowers("Relu", "Clip", traits=Trait.MOVES)
def clamp(g: GraphWriter, node: Node) -> None:
    order = g.order(node.x)
    x, activation = g.ref(node.x, order), activation_of(node)
    if node.quantized and (not activation or node.x.quantization != node.y.quantization):
        raise Inexpressible("only RELU, RELU1 and RELU6 are quantized, and they keep the scale")
    if activation and (node.quantized or node.x.element in FLOATS):
        g.emit(node.y, activation.name, x, order=order)
        return
    steps = [(type, g.ref(bound)) for type, bound in _bounds(node) if bound]
    if not steps:
        pass_through(g, node.y, node.x)
        return
    *first, (type, bound) = steps
    for earlier, limit in first:
        x = g.add(earlier, x, limit)
    g.emit(node.y, type, x, bound, order=order)


def _bounds(node: Node) -> list[tuple[str, OnnxValue | None]]:
    def number(bound: float) -> OnnxValue:
        with np.errstate(over="ignore", invalid="ignore"):
            value = OnnxValue.of(np.array(bound, node.x.dtype))
        value.quantization = node.x.quantization
        return value

    if node.op == "Relu":
        return [("MAXIMUM", number(0))]
    if len(node.inputs) == 1 and node.x.element in FLOATS:
        low, high = map(number, clip_bounds(node))
        return [("MAXIMUM", low), ("MINIMUM", high)]
    lowest, highest = map(number, omitted_bounds(node)) if node.x.element in FLOATS else (None,) * 2
    return [("MAXIMUM", node.optional(1) or lowest), ("MINIMUM", node.optional(2) or highest)]


@lowers("Where", traits=Trait.INTEGERS)
def where(g: GraphWriter, node: Node) -> None:
    emit_select(g, node.y, *node.given)


def emit_select(g: GraphWriter, y: OnnxValue, *given: OnnxValue) -> None:
    """`given` are a condition, and the two choices."""
    order = shared_order(g, y, given)
    full = [_in_full(value, y) for value in given]
    counts = [repeats(value.sizes, y.sizes) for value in full]
    try:
        require(None not in counts, "SELECT does not broadcast")
        require(set(counts[0] or ()) <= {1}, "SELECT does not broadcast its condition")
        require(y.element != TensorProto.INT64, NO_INT64)
        require(y.element != TensorProto.BOOL, "SELECT does not choose between booleans")
    except Inexpressible as refusal:
        refs = [aligned(g, value, order) for value in given]
        g.emit(y, extra.SELECT_V2, *refs, order=order, reason=str(refusal))
        return
    g.emit(y, "SELECT", *(broadcast(g, value, y.sizes, order) for value in full), order=order)


def _in_full(value: OnnxValue, y: OnnxValue) -> OnnxValue:
    """TILE does not take booleans, so a constant condition is stored at its full size."""
    if value.element != TensorProto.BOOL or value.constant is None or not y.is_static:
        return value
    if y.size > LARGEST_STORED_CONDITION:
        return value
    return OnnxValue.of(np.broadcast_to(value.constant, y.dims), value.name)


@lowers("Dropout")
def dropout(g: GraphWriter, node: Node) -> None:
    node.ignore("ratio", "seed")
    if node.get("training_mode"):
        raise Inexpressible("it is in training mode, where its result is random")
    pass_through(g, node.y, node.x)


@lowers("Cast", traits=Trait.OWN_SCALES)
def cast(g: GraphWriter, node: Node) -> None:
    node.ignore("to", "saturate", "round_mode")  # the last two concern 8-bit floats
    x, y = g.widened_from.get(node.x, node.x), node.y
    if x.element == TensorProto.INT32 and y.element == TensorProto.INT64:
        require_standard(x)
        widen(g, y, x)
        return
    if y.element == TensorProto.BOOL:
        x = g.narrowed(x)
    if widens_weights(node):
        require_standard(y)
        g.define_packed(y, x)
        return
    if x.element == y.element:
        pass_through(g, y, x)
        return
    if y.element in BYTES and x.element not in (*FLOATS, TensorProto.BOOL):
        raise Inexpressible("it wraps integers that are out of range, but CAST clamps them")
    if y.element == TensorProto.INT64 and x.element not in FLOATS:
        cast(g, replace(node, outputs=[narrow := as_int32(y)]))
        widen(g, y, narrow)
        return
    if TensorProto.INT64 in (x.element, y.element):
        g.emit(y, extra.CAST_INT64, g.ref(x), reason=NO_INT64)
        return
    order = shared_order(g, y, [x])
    ref = g.ref(x, order)
    if y.element == TensorProto.BOOL and x.element not in BYTES:
        g.emit(y, "NOT_EQUAL", ref, [0], order=order)
    elif x.element == TensorProto.BOOL and y.element not in BYTES and y.is_static:
        one, zero = (OnnxValue.of(np.array(number, y.dtype)) for number in (1, 0))
        choices = [broadcast(g, value, y.sizes, order) for value in (one, zero)]
        g.emit(y, "SELECT", ref, *choices, order=order)
    else:
        g.emit(y, "CAST", ref, order=order)
