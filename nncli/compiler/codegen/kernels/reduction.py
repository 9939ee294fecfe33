"""The kernel for `Reduce`: reductions, pooling, ARGMAX and the sums of softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.compiler.codegen.indexing import advance
from nncli.compiler.codegen.kernel import Kernel, encode, read
from nncli.compiler.codegen.kernels.elementwise import at_least_1d, lanes_for
from nncli.compiler.codegen.values import Pointer, Value, concatenate, constant
from nncli.compiler.ir.layers import Reduce, Scan
from nncli.compiler.ir.views import View, ceil_div, collapse
from nncli.model.extents import estimate, is_fixed, minimum

UNROLL = 3


def emit_reduce(kernel: Kernel, layer: Reduce) -> None:
    rank = layer.output.rank
    kept = at_least_1d(collapse([layer.output, *layer.operands, *layer.inputs], stop=rank))
    reduced = at_least_1d(collapse(layer.inputs, start=rank))
    ends, inputs = kept[: -len(reduced)], kept[-len(reduced) :]
    layer = replace(layer, output=ends[0], operands=tuple(ends[1:]))
    width = layer.output.shape[-1]

    # The lanes of a vector go wherever the input is contiguous.
    along_terms = reduced[0].strides[-1] == 1 and (width == 1 or inputs[0].strides[-1] != 1)
    lanes = 1 if along_terms else lanes_for(width, kernel.target)
    strips = ceil_div(estimate(layer.output.size), lanes)
    kernel.cycles = strips * (10 + estimate(reduced[0].size) * (0.25 if along_terms else 2))

    bases = [kernel.address(view) for view in kept]
    for position, count in kernel.strips(layer.output.shape, lanes):
        pointers = advance(bases, kept, position)
        starts = pointers[len(ends) :]
        if along_terms:
            total = _one_total(kernel, layer, starts, reduced)
        else:
            total = _vector_of_totals(kernel, layer, starts, reduced, inputs, count)
        kernel.finish(layer, [total], pointers[: len(ends)], count)


def emit_scan(kernel: Kernel, layer: Scan) -> None:
    views = layer.output, layer.input
    kept = at_least_1d(collapse(views, stop=layer.output.rank - 1))
    is_across = all(view.strides[-1] == 1 for view in kept)
    lanes = lanes_for(kept[0].shape[-1], kernel.target) if is_across else 1
    kernel.cycles = 4 * estimate(layer.output.size) / lanes
    for position, count in kernel.strips(kept[0].shape, lanes):
        starts = advance(list(map(kernel.address, kept)), kept, position)
        total = [constant(kernel, layer.initial, layer.output.dtype, count)]
        for index in kernel.repeat(layer.output.shape[-1], total):
            y, x = (at + index * view.strides[-1] for at, view in zip(starts, views, strict=True))
            total[0] = kernel.evaluate(layer.combine, total[0], read(kept[1], x, count))
            y.store(encode(layer.output.element, total[0]))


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
    if is_fixed(length):
        lanes = kernel.target.lanes * (2 if length >= 8 * kernel.target.lanes else 1)
        lanes = min(lanes, 1 << (length - 1).bit_length())
    else:
        lanes = lanes_for(length, kernel.target)
    vectors, remainder = length // lanes, length % lanes
    total = [_initial(kernel, layer, lanes)]

    def include(position: Sequence[Value | int], count: int, skipped: int = 0) -> None:
        term = _term(kernel, layer, reduced, advance(starts, reduced, position), count)
        if skipped:
            numbers = concatenate([constant(kernel, lane, np.int32) for lane in range(lanes)])
            term = (numbers < skipped).select(layer.initial, term)
        total[0] = kernel.evaluate(layer.combine, total[0], term.resize(lanes, layer.initial))

    for row in kernel.nest(outer, total):
        for vector in kernel.repeat(vectors, total, unroll=2):
            include([*row, vector * lanes], lanes)
        if not is_fixed(remainder):
            # The last vector overlaps the one before. A row that is shorter goes term by term.
            is_long = minimum(vectors, 1)
            for _ in kernel.repeat(is_long, total):
                include([*row, length - lanes], lanes, skipped=lanes - remainder)
            for term in kernel.repeat(length * (1 - is_long), total):
                include([*row, term], 1)
        elif remainder:
            include([*row, vectors * lanes], remainder)
    result = total[0]
    while (half := result.lanes // 2) > 0:
        result = kernel.evaluate(layer.combine, result.part(0, half), result.part(half, half))
    return result
