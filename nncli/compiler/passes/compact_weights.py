"""Keeps 8-bit weights under float activations in 8 bits, a quarter of their float size.

A matrix product then multiplies by the integers, and its epilogue applies each channel's scale.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.layers import MatMul, Program, Step
from nncli.compiler.ir.views import literal
from nncli.compiler.passes.late_bias import with_bias_in_epilogue
from nncli.ops.numerics.dyadic import is_dyadic

FEWEST_WEIGHTS = 2**14
"""A smaller layer is quicker with float weights, and they take at most 64 KiB."""


def compact_weights(program: Program) -> Program:
    return replace(program, steps=[_compacted(step) for step in program.steps])


def _compacted(step: Step) -> Step:
    if not isinstance(step, MatMul) or not step.weights.is_constant:
        return step
    if step.weights.size < FEWEST_WEIGHTS or (factors := step.weights.factors) is None:
        return step
    integers, scales = factors
    summed = tuple(range(step.bias.rank, scales.rank))
    each_scale = scales.array()
    scale = each_scale.min(summed)
    if not np.array_equal(scale, each_scale.max(summed)):  # it varies within a channel's sum
        return step
    scales_exactly = (np.frexp(scale)[0] == 0.5).all()
    if not scales_exactly and is_dyadic(step.weights.array()):  # such as ones, as 255 × 1/255
        return step
    compact = replace(step, weights=integers)
    return with_bias_in_epilogue(compact, Expression.multiply_add, literal(scale))
