"""Cuts a long float sum into several shorter ones, each of which adds to the one before."""

from __future__ import annotations

import operator
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from nncli.compiler.ir.formulas import Formula, identity
from nncli.compiler.ir.layers import MatMul
from nncli.compiler.ir.views import allocate, ceil_div, literal
from nncli.compiler.targets.target import Target
from nncli.model.extents import estimate, is_fixed

LONGEST_SUM = 1024
FEWEST_ROWS = 16


def split_depth(layer: MatMul, target: Target) -> list[MatMul]:
    """The cache then holds many rows and a block of weights, so the weights pass fewer times."""
    x, dtype, rank = layer.input, layer.input.dtype, layer.output.rank - 1
    if not is_fixed(*layer.weights.shape[layer.batch_rank :]):
        return [layer]
    has_many_weights = estimate(layer.weights.size) * dtype.itemsize > target.l2_bytes
    has_many_rows = estimate(prod(layer.output.shape[layer.batch_rank : -1])) >= FEWEST_ROWS
    axis = next((each for each in range(rank, x.rank) if x.shape[each] > 1), rank)
    count = min(ceil_div(prod(x.shape[axis:]), LONGEST_SUM), x.shape[axis])
    if not (has_many_weights and has_many_rows) or count == 1:
        return [layer]

    parts: list[MatMul] = []
    zeros, plain = literal(np.zeros(layer.bias.shape, dtype)), Formula.trace(identity, dtype)
    for start, stop in pairwise(x.shape[axis] * number // count for number in range(count + 1)):
        weights = layer.weights.slice(axis - x.rank, start, stop - start)
        part = replace(layer, input=x.slice(axis, start, stop - start), weights=weights)
        if stop < x.shape[axis]:  # only the last part ends as the layer does
            sums = allocate(dtype, layer.output.shape)
            part = replace(part, output=sums, epilogue=plain, operands=())
        if parts:
            part = replace(part, bias=zeros).with_first_step(operator.add, dtype, parts[-1].output)
        parts.append(part)
    return parts
