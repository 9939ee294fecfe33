"""Functions that are written with others, in forms that are accurate near 0 and far from it."""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import Malformed, Node
from nncli.model import TENSOR_INT64
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.rule import require_known

LARGEST = float(np.finfo(np.float32).max)
LARGE = 2**13  # from here on, float32 cannot tell x² ± 1 from x²


def _root(x: Term) -> Term:
    return x.apply("SQRT")


def _log1p(x: Term) -> Term:
    """Adds back what rounding took from 1 + x, which is nothing below −1/2."""
    small = x.clip(-0.5, 1)
    rounded = small + 1
    return (x + 1).apply("LOG") + (small - (rounded - 1)) / rounded


def _expm1(x: Term) -> Term:
    return (x * 0.5).apply("TANH") * (x.apply("EXP") + 1)


def _cosh(x: Term) -> Term:
    half = (abs(x) * 0.5).apply("EXP")  # exp(x) overflows before cosh(x) does
    grown = half * (half * 0.5)
    return grown + 0.25 / grown


def _area(x: Term, near: Term) -> Term:
    """An inverse hyperbolic function, which is log(1 + near), and log(2x) for a large x."""
    return (x.apply("LOG") + math.log(2)).where(x > LARGE, _log1p(near))


def _asinh(x: Term) -> Term:
    square = x * x
    return _area(x, x + square / (_root(square + 1) + 1))


def _odd(of_size: Callable[[Term], Term]) -> Callable[[Term], Term]:
    def function(x: Term) -> Term:
        size = of_size(abs(x))
        return (-size).where(x < 0, size)

    return function


FUNCTIONS: dict[str, Callable[[Term], Term]] = {
    "Acos": lambda x: _root((1 - x) * (x + 1)).apply(extra.ATAN2, x),
    "Acosh": lambda x: _area(x, x - 1 + _root(x - 1) * _root(x + 1)),
    "Asin": lambda x: x.apply(extra.ATAN2, _root((1 - x) * (x + 1))),
    "Asinh": _odd(_asinh),
    "Atan": lambda x: x.apply(extra.ATAN2, 1),
    "Atanh": _odd(lambda x: _log1p(x * 2 / (1 - x)) * 0.5),
    "Cosh": _cosh,
    "Expm1": _expm1,
    "Log1p": _log1p,
    "Sinh": lambda x: x.apply("TANH") * _cosh(x),
    "Tan": lambda x: x.apply("SIN") / x.apply(extra.COS),
}


@lowers(*FUNCTIONS)
def function(g: GraphWriter, node: Node) -> None:
    order = g.order(node.x)
    g.emit_term(node.y, FUNCTIONS[node.op](g.real(node.x, order)), order)


@lowers("IsInf")
def is_infinite(g: GraphWriter, node: Node) -> None:
    x = g.real(node.x)
    above, below = node.get("detect_positive"), node.get("detect_negative")
    size = abs(x) if above and below else -x if below else x
    g.emit_term(node.y, size > (LARGEST if above or below else math.inf))


@lowers("ReduceLogSumExp")
def log_sum_exp(g: GraphWriter, node: Node) -> None:
    x, listed, keep = g.real(node.x), node.integers("axes"), bool(node.get("keepdims"))
    everything = () if node.get("noop_with_empty_axes") else range(x.rank)
    axes = sorted(set(map(node.x.axis, listed)) or everything)
    peak = x.reduce("REDUCE_MAX", axes, keep=True).clip(-LARGEST, LARGEST)
    total = (x - peak).apply("EXP").sum(*axes, keep=keep).apply("LOG")
    g.emit_term(node.y, total + peak.reshape(*total.dims))


@lowers("LogCumSumExp")
def running_log_sum(g: GraphWriter, node: Node) -> None:
    def log_sum(a: Term, b: Term) -> Term:
        gap = abs(a.clip(-LARGEST, LARGEST) - b.clip(-LARGEST, LARGEST))
        joined = a.apply("MAXIMUM", b) + _log1p((-gap).apply("EXP"))
        return joined.where(a.apply("EQUAL", a), a).where(b.apply("EQUAL", b), b)  # keeps NaN

    x, axis = g.real(node.x), node.x.axis(node.get("axis"))
    require_known(is_fixed(x.dims[axis]), "the length of its axis")
    g.emit_term(node.y, x.accumulated(axis, log_sum))


@lowers("BitShift", traits=Trait.INTEGERS)
def shift(g: GraphWriter, node: Node) -> None:
    """A product or quotient in int64. A shift by too much, or by less than 0, loses every bit."""
    require(node.x.element != TensorProto.INT64, "a shifted int64 has no wider type")
    x, by = (g.term(value).integers() for value in node.given)
    powers = Term.constant(g, [2**32, *(2**n for n in range(33))], np.int64)
    factor, limits = powers.take(by.clip(-1, 32) + 1, 0), np.iinfo(node.x.dtype)
    x = x.cast(TENSOR_INT64)
    if node.get("direction") == "RIGHT":
        x = x / factor
    else:
        x = (x * factor).apply(extra.FLOOR_MOD, 2**limits.bits)
        x = (x - 2**limits.bits).where(x > limits.max, x)
    g.emit_term(node.y, x.integers())


def powered(x: Term, p: int) -> Term:
    return x * x if p == 2 else abs(x) if p == 1 else abs(x).apply("POW", p)


def rooted(x: Term, p: int) -> Term:
    return _root(x) if p == 2 else x if p == 1 else x.apply("POW", 1 / p)


@lowers("LpNormalization")
def unit_length(g: GraphWriter, node: Node) -> None:
    order, p = g.order(node.x), exponent(node)
    x, axis = g.real(node.x, order), order.index(node.x.axis(node.get("axis")))
    norm = rooted(powered(x, p).sum(axis, keep=True), p)
    g.emit_term(node.y, x / (norm + 1).where(norm.apply("EQUAL", 0), norm), order)


@lowers("GlobalLpPool")
def global_norm(g: GraphWriter, node: Node) -> None:
    order, p = g.order(node.x), exponent(node)
    axes = map(order.index, range(2, node.x.rank))
    g.emit_term(node.y, rooted(powered(g.real(node.x, order), p).sum(*axes, keep=True), p), order)


def exponent(node: Node) -> int:
    if (p := node.get("p")) < 1:
        raise Malformed(f"p is {p}")
    return int(p)
