"""Cuts a long float sum into several shorter ones, each of which adds to the one before."""

from __future__ import annotations

import operator
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from nncli.compiler.ir.formulas import Expression, Formula, identity
from nncli.compiler.ir.layers import MatMul
from nncli.compiler.ir.views import View, allocate, ceil_div, literal
from nncli.compiler.targets.target import Target
from nncli.model.extents import estimate, is_fixed

LONGEST_SUM = 1024
FEWEST_ROWS = 16


def split_depth(layer: MatMul, target: Target) -> list[MatMul]:
    """The cache then holds many rows and a block of weights, so the weights pass fewer times."""
    x, dtype = layer.input, layer.input.dtype
    *leading, _ = layer.output.shape
    axis, rows = len(leading), prod(leading[layer.batch_rank :])
    if not is_fixed(*layer.weights.shape[layer.batch_rank :]):
        return [layer]
    is_large = (
        estimate(layer.weights.size) * dtype.itemsize > target.l2_bytes
        and estimate(rows) >= FEWEST_ROWS
    )
    axis = next((each for each in range(axis, x.rank) if x.shape[each] > 1), axis)
    parts = min(ceil_div(prod(x.shape[axis:]), LONGEST_SUM), x.shape[axis])
    if dtype.kind != "f" or not is_large or parts == 1:
        return [layer]

    def finish(own: Expression, earlier: Expression, *operands: Expression) -> Expression:
        return layer.epilogue(own + earlier, *operands)

    layers: list[MatMul] = []
    zeros = literal(np.zeros(layer.bias.shape, dtype))
    for start, stop in pairwise(x.shape[axis] * part // parts for part in range(parts + 1)):
        earlier: tuple[View, ...] = (layers[-1].output,) if layers else ()
        is_last = stop == x.shape[axis]
        operands = earlier + layer.operands if is_last else earlier
        function = finish if is_last else operator.add if earlier else identity
        part = replace(
            layer,
            output=layer.output if is_last else allocate(dtype, layer.output.shape),
            input=x.slice(axis, start, stop - start),
            weights=layer.weights.slice(axis - x.rank, start, stop - start),
            bias=zeros if earlier else layer.bias,
            operands=operands,
            epilogue=Formula.trace(function, dtype, *(view.dtype for view in operands)),
        )
        layers.append(part)
    return layers
