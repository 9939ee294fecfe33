"""Keeps 8-bit weights under float activations in 8 bits, a quarter of their float size.

A matrix product then multiplies by the integers, and its epilogue applies each channel's scale.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nncli.compiler.ir.formulas import Expression, Formula
from nncli.compiler.ir.layers import MatMul, Program, Step
from nncli.compiler.ir.views import View, literal

FEWEST_WEIGHTS = 2**14
"""A smaller layer is quicker with float weights, and they take at most 64 KiB."""


def compact_weights(program: Program) -> Program:
    return replace(program, steps=[_compacted(step) for step in program.steps])


def _compacted(step: Step) -> Step:
    if not isinstance(step, MatMul) or step.weights.size < FEWEST_WEIGHTS:
        return step
    if (factors := step.weights.factors) is None:
        return step
    integers, scales = factors
    summed = tuple(range(step.bias.rank, scales.rank))
    each_scale = scales.array()
    scale = each_scale.min(summed)
    if not np.array_equal(scale, each_scale.max(summed)):  # it varies within a channel's sum
        return step

    def for_every_row(view: View) -> View:
        while view.rank < step.output.rank:
            view = view.insert(view.rank - 1)
        return view.broadcast(step.output.shape)

    def epilogue(
        total: Expression, scale: Expression, bias: Expression, *operands: Expression
    ) -> Expression:
        return step.epilogue(total.multiply_add(scale, bias), *operands)

    operands = (for_every_row(literal(scale)), for_every_row(step.bias), *step.operands)
    return replace(
        step,
        weights=integers,
        bias=literal(np.zeros(step.bias.shape, np.float32)),
        operands=operands,
        epilogue=Formula.trace(epilogue, integers.dtype, *(view.dtype for view in operands)),
    )
