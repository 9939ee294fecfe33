"""Adds a float product's bias last, as the reference does, where its sums may be exact.

A kernel starts its sums from the bias, and after a bias such as 0.1 every addition would round.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from nncli.compiler.ir.formulas import Function
from nncli.compiler.ir.layers import Product, Program, Step
from nncli.compiler.ir.views import View, literal
from nncli.ops.numerics.dyadic import is_dyadic


def late_bias(program: Program) -> Program:
    return replace(program, steps=list(map(_changed, program.steps)))


def _changed(step: Step) -> Step:
    if not isinstance(step, Product) or step.input.dtype.kind != "f":
        return step
    if (contents := step.bias.buffer.contents) and not contents().any():
        return step
    if step.weights.is_constant and not is_dyadic(step.weights.array()):
        return step
    return with_bias_in_epilogue(step, operator.add)


def with_bias_in_epilogue(layer: Product, finish: Function, *others: View) -> Product:
    """Each sum becomes `finish(sum, *others, bias)`. The others are shaped like the bias."""

    def for_every_row(view: View) -> View:
        while view.rank < layer.output.rank:
            view = view.insert(view.rank - 1)
        return view.broadcast(layer.output.shape)

    added = map(for_every_row, (*others, layer.bias))
    unbiased = replace(layer, bias=literal(np.zeros(layer.bias.shape, np.float32)))
    return unbiased.with_first_step(finish, layer.input.dtype, *added)
