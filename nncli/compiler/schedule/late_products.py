"""Prepares the products whose weights arrive at run time, as attention's do."""

from __future__ import annotations

import operator
from dataclasses import replace
from math import prod

import numpy as np

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.fixed_point import rescale_any
from nncli.compiler.ir.formulas import Expression, Formula, identity
from nncli.compiler.ir.layers import Map, MatMul, Program, Reduce
from nncli.compiler.ir.views import allocate, ceil_div
from nncli.compiler.targets.target import Target
from nncli.model.extents import is_fixed

NARROWEST_BLOCK = 16


def prepare_late_products(program: Program, target: Target) -> Program:
    build = ProgramBuilder()
    for step in program.steps:
        if not isinstance(step, MatMul) or step.weights.is_constant:
            build.steps.append(step)
            continue
        build.origins = step.origins
        rows = prod(step.output.shape[step.batch_rank : -1])
        if rows == 1 and _has_one_scale(step):
            build.add(_as_reduction(step))
        elif is_fixed(step.output.shape[-1]):
            build.add(step)
        else:
            _add_in_whole_blocks(build, step, max(NARROWEST_BLOCK, 2 * target.lanes))
    return replace(program, steps=build.steps)


def _has_one_scale(layer: MatMul) -> bool:
    rescaling = layer.requantization
    return rescaling is None or np.ndim(rescaling.multiplier.mantissa) == 0


def _as_reduction(layer: MatMul) -> Reduce:
    """One row uses each weight once, so packing them would take longer than the sums."""
    y, rank = layer.output, layer.output.rank
    x, weights, bias = layer.input.insert(rank - 1), layer.weights, layer.bias
    while bias.rank < rank:
        weights, bias = weights.insert(layer.batch_rank), bias.insert(layer.batch_rank)
    shape = (*y.shape, *x.shape[rank:])

    def finish(total: Expression, bias: Expression) -> Expression:
        total += bias
        if rescaling := layer.requantization:
            steps = rescale_any(total, rescaling.multiplier)
            total = steps.clamp(rescaling.low, rescaling.high).astype(np.int16)
        return total

    def term(a: Expression, b: Expression) -> Expression:
        return a.astype(bias.dtype) * b.astype(bias.dtype)

    sums = Reduce(
        output=y,
        inputs=(x.broadcast(shape), weights.broadcast(shape)),
        term=Formula.trace(term, x.dtype, x.dtype),
        combine=Formula.trace(operator.add, bias.dtype, bias.dtype),
        initial=0,
        operands=layer.operands,
        epilogue=layer.epilogue,
    )
    return sums.with_first_step(finish, bias.dtype, bias.broadcast(y.shape))


def _add_in_whole_blocks(build: ProgramBuilder, layer: MatMul, width: int) -> None:
    """Symbolic channels may be fewer than a block. So the product fills whole blocks, and a second
    layer applies the epilogue to the channels that count.
    """
    *leading, channels = layer.output.shape
    padded, dtype = ceil_div(channels, width) * width, layer.epilogue.parameters[0].dtype
    widths = [(0, 0)] * layer.weights.rank
    widths[layer.batch_rank] = 0, padded - channels
    sums = replace(
        layer,
        output=allocate(dtype, (*leading, padded)),
        weights=build.pad(layer.weights, widths, order=layer.weights.memory_order()),
        bias=layer.bias.slice(-1, 0, padded),
        operands=(),
        epilogue=Formula.trace(identity, dtype),
    )
    own = build.add(sums).slice(-1, 0, channels)
    build.add(Map(output=layer.output, operands=(own, *layer.operands), epilogue=layer.epilogue))
