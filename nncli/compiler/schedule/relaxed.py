"""Computes a relaxed model's products in float16, which doubles their rate.

Only what a product reads is stored in float16. Norms, softmax and other functions are computed in
float32, and so is any arithmetic that leads up to them.
"""

from __future__ import annotations

from dataclasses import replace
from math import copysign, prod
from typing import TypeVar

import numpy as np

from nncli.compiler.ir.elements import FLOAT16, FLOAT32, HALF, DType, Element
from nncli.compiler.ir.formulas import Expression, Formula
from nncli.compiler.ir.layers import Computation, Depthwise, Map, Product, Program, Reduce, Step
from nncli.compiler.ir.tiled import Banded, SlidingRows, TiledDepthwise, TiledMatMul
from nncli.compiler.ir.views import Table, View, deferred
from nncli.compiler.schedule.requantization import SumPlan
from nncli.compiler.targets.target import FLOAT_PRODUCT, HALF_PRODUCT, DotProduct, Target
from nncli.ops.numerics.dyadic import is_dyadic

P = TypeVar("P", bound=Product)

LARGEST = float(np.finfo(np.float16).max)
FAINT = 2.0**-10
"""If even the largest weight is below this, typical ones would lose bits in float16."""
MOST_DEPTHWISE_TAPS = 49
"""That kernel adds all its terms one after another."""
SELECTING = {"constant", "select", "minimum", "maximum", "and", "or", "xor", "negate", "fabs"}
SELECTING |= {"less", "less_equal", "greater", "greater_equal", "equal"}
"""Operations that round nothing."""
ARITHMETIC = SELECTING | {"add", "subtract", "multiply", "divide", "fmuladd"}


def with_halves(
    target: Target, layer: P, dot: DotProduct, plan: SumPlan
) -> tuple[P, DotProduct, SumPlan]:
    """These three for float16, if the model and the layer allow it.

    A target without its arithmetic only shares the float16 weights of one that has it.
    """
    if not (target.is_relaxed and dot is FLOAT_PRODUCT and _suits_halves(layer)):
        return layer, dot, plan
    element, dot = (Element.of(FLOAT16), HALF_PRODUCT) if target.has_halves else (HALF, dot)
    weights, bias = (_rounded(view, element) for view in (layer.weights, layer.bias))
    return replace(layer, weights=weights, bias=bias), dot, SumPlan(bias)


def _suits_halves(layer: Product) -> bool:
    """Not where a sum may be meant to be exact, or where the weights are not yet at their scale."""
    weights, bias = layer.weights, layer.bias
    if layer.is_stepped or weights.element.is_compact_float:
        return False
    if isinstance(layer, Depthwise) and prod(weights.shape[:2]) > MOST_DEPTHWISE_TAPS:
        return False
    return _fits(weights, FAINT) and _fits(bias) and not is_dyadic(weights.array())


def _fits(view: View, least: float = 0) -> bool:
    """Whether it is a constant whose largest magnitude is from `least` to float16's largest."""
    if not view.is_constant or not view.size:
        return False
    values = view.array()
    return bool(least <= max(values.max(), -values.min()) <= LARGEST)


def _rounded(constant: View, element: Element) -> View:
    axes = zip(constant.shape, constant.strides, strict=True)
    distinct = replace(constant, shape=tuple(n if stride else 1 for n, stride in axes))
    rounded = deferred(element, distinct.shape, lambda: distinct.array().astype(FLOAT16))
    return rounded.broadcast(constant.shape)


def stay_in_halves(program: Program) -> Program:
    """From one float16 buffer to the next, converting would cost more than simple arithmetic."""
    return replace(program, steps=list(map(_in_halves, program.steps)))


def _in_halves(step: Step) -> Step:
    if isinstance(step, Banded | SlidingRows):
        return replace(step, body=tuple(map(_in_halves, step.body)))  # type: ignore[arg-type]
    if isinstance(step, Reduce):
        return _selecting_in_halves(step)
    has_half_sums = isinstance(step, TiledMatMul | TiledDepthwise) and step.dot is HALF_PRODUCT
    if not (has_half_sums or isinstance(step, Map)):
        return step
    assert isinstance(step, Computation)
    if step.output.element != HALF or not all(map(_is_half, step.operands)):
        return step
    if not step.epilogue.length or not (narrow := _narrowed(step.epilogue, ARITHMETIC)):
        return step

    def epilogue(*arguments: Expression) -> Expression:
        return narrow(*(each.astype(FLOAT16) for each in arguments)).astype(FLOAT32)

    operands = tuple(_rounded(view, HALF) if view.is_constant else view for view in step.operands)
    dtypes = (each.dtype for each in step.epilogue.parameters)
    return replace(step, operands=operands, epilogue=Formula.trace(epilogue, *dtypes))


def _is_half(view: View) -> bool:
    if isinstance(view, Table) or view.dtype != FLOAT32:
        return False
    return view.element == HALF or _fits(view, FAINT)


def _selecting_in_halves(layer: Reduce) -> Reduce:
    """The largest of some float16 values, as in a pool. Sums stay in float32."""
    combine = _narrowed(layer.combine, SELECTING)
    if not (combine and layer.term.is_identity and layer.inputs[0].element == HALF):
        return layer
    term = Formula.trace(lambda x: x.astype(FLOAT16), FLOAT32)
    narrow = replace(layer, term=term, combine=combine)
    return narrow.with_first_step(lambda own: own.astype(FLOAT32), FLOAT16)


def _narrowed(formula: Formula, operations: set[str]) -> Formula | None:
    """The formula with float16 for float32, if it has only these operations."""
    obstacles = []

    def narrow(dtype: DType) -> DType:
        return FLOAT16 if dtype == FLOAT32 else dtype

    def visit(node: Expression, operands: list[Expression]) -> Expression:
        if node.operation == "call":
            called: Formula = node.attribute
            return called.fold(operands, visit)
        size = abs(node.attribute) if node.operation == "constant" else 0
        if size == np.finfo(FLOAT32).max:  # NNAPI clamps to the type's largest number
            return Expression("constant", (), FLOAT16, copysign(LARGEST, node.attribute))
        if node.operation not in operations or 0 < size < FAINT or LARGEST < size < np.inf:
            obstacles.append(node)
        return replace(node, operands=tuple(operands), dtype=narrow(node.dtype))

    dtypes = (narrow(each.dtype) for each in formula.parameters)
    narrowed = Formula.trace(lambda *arguments: formula.fold(arguments, visit), *dtypes)
    return None if obstacles else narrowed
