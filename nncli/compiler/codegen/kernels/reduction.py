"""The kernel for `Reduce`: reductions, pooling, ARGMAX and the sums of softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from nncli.compiler.codegen.indexing import advance, tile_start
from nncli.compiler.codegen.kernel import Kernel, read
from nncli.compiler.codegen.kernels.elementwise import at_least_1d, lanes_for
from nncli.compiler.codegen.values import Pointer, Value, constant
from nncli.compiler.ir.layers import Reduce
from nncli.compiler.ir.views import View, ceil_div, collapse

UNROLL = 3


def emit_reduce(kernel: Kernel, layer: Reduce) -> None:
    rank = layer.output.rank
    kept = at_least_1d(collapse([layer.output, *layer.operands, *layer.inputs], stop=rank))
    reduced = at_least_1d(collapse(layer.inputs, start=rank))
    ends, inputs = kept[: -len(reduced)], kept[-len(reduced) :]
    layer = replace(layer, output=ends[0], operands=tuple(ends[1:]))
    *outer, width = layer.output.shape

    # The lanes of a vector go wherever the input is contiguous.
    along_terms = reduced[0].strides[-1] == 1 and (width == 1 or inputs[0].strides[-1] != 1)
    lanes = 1 if along_terms else lanes_for(width, kernel.target)
    grid = [*outer, ceil_div(width, lanes)]
    kernel.cycles = prod(grid) * (10 + reduced[0].size * (0.25 if along_terms else 2))

    bases = [kernel.address(view) for view in kept]
    for *row, tile in kernel.sweep(grid):
        pointers = advance(bases, kept, [*row, tile_start(tile, lanes, width)])
        starts = pointers[len(ends) :]
        if along_terms:
            total = _one_total(kernel, layer, starts, reduced)
        else:
            total = _vector_of_totals(kernel, layer, starts, reduced, inputs, lanes)
        kernel.finish(layer, [total], pointers[: len(ends)], lanes)


def _initial(kernel: Kernel, layer: Reduce, lanes: int) -> Value:
    return constant(kernel, layer.initial, layer.term.result.dtype, lanes)


def _term(
    kernel: Kernel, layer: Reduce, views: Sequence[View], pointers: Sequence[Pointer], lanes: int
) -> Value:
    arguments = (read(*pair, lanes) for pair in zip(views, pointers, strict=True))
    return kernel.evaluate(layer.term, *arguments).splat(lanes)


def _vector_of_totals(
    kernel: Kernel,
    layer: Reduce,
    starts: Sequence[Pointer],
    reduced: Sequence[View],
    kept: Sequence[View],
    lanes: int,
) -> Value:
    total = [_initial(kernel, layer, lanes)]
    for position in kernel.nest(reduced[0].shape, total, UNROLL):
        term = _term(kernel, layer, kept, advance(starts, reduced, position), lanes)
        total[0] = kernel.evaluate(layer.combine, total[0], term)
    return total[0]


def _one_total(
    kernel: Kernel, layer: Reduce, starts: Sequence[Pointer], reduced: Sequence[View]
) -> Value:
    *outer, length = reduced[0].shape
    lanes = kernel.target.lanes * (2 if length >= 8 * kernel.target.lanes else 1)
    lanes = min(lanes, 1 << (length - 1).bit_length())
    vectors, remainder = divmod(length, lanes)
    total = [_initial(kernel, layer, lanes)]

    def include(position: Sequence[Value | int], count: int) -> None:
        term = _term(kernel, layer, reduced, advance(starts, reduced, position), count)
        total[0] = kernel.evaluate(layer.combine, total[0], term.resize(lanes, layer.initial))

    for row in kernel.nest(outer, total):
        for vector in kernel.repeat(vectors, total, unroll=2):
            include([*row, vector * lanes], lanes)
        if remainder:
            include([*row, vectors * lanes], remainder)
    result = total[0]
    while (half := result.lanes // 2) > 0:
        result = kernel.evaluate(layer.combine, result.part(0, half), result.part(half, half))
    return result
