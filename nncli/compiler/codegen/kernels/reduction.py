"""The kernel for `Reduce`: reductions, pooling, ARGMAX and the sums of softmax."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncli.compiler.codegen.indexing import advance, moved, tile_start
from nncli.compiler.codegen.kernel import Kernel, decode, encode, read
from nncli.compiler.codegen.kernels.elementwise import at_least_1d, even_part, lanes_for
from nncli.compiler.codegen.shuffles import is_shuffled
from nncli.compiler.codegen.values import Index, Pointer, Value, concatenate, constant
from nncli.compiler.ir.layers import Reduce, Scan
from nncli.compiler.ir.views import View, ceil_div, collapse
from nncli.compiler.targets.target import Target
from nncli.model.extents import estimate, is_fixed, minimum

UNROLL = 3
TOTALS_BYTES = 3072
"""Of the totals that wait on the stack while rows stream past. A kernel uses less than a page."""
ROWS_AT_ONCE = 8


def emit_reduce(kernel: Kernel, layer: Reduce) -> None:
    """`kept` has each input along the output's axes, and `reduced` along the others.

    `ends` are the views that the epilogue uses: the output, and then the operands.
    """
    rank, target = layer.output.rank, kernel.target
    views = at_least_1d(collapse([layer.output, *layer.operands, *layer.inputs], stop=rank))
    reduced = at_least_1d(collapse(layer.inputs, start=rank))
    if _has_few_narrow_channels(views[0], target) and estimate(reduced[0].size) < target.lanes * 4:
        views = [view.transpose([*range(view.rank - 2), -1, -2]) for view in views]
    ends, kept = views[: -len(reduced)], views[-len(reduced) :]
    layer = replace(layer, output=ends[0], operands=tuple(ends[1:]))
    shape, terms = layer.output.shape, estimate(reduced[0].size)

    together = _totals_along_terms(kept, reduced, target)
    lanes = together or lanes_for(shape[-1], target)
    strips = ceil_div(estimate(layer.output.size), lanes)
    kernel.cycles = strips * (10 + terms * (0.25 * together or 2))
    if not together and _is_worth_streaming(kept, reduced, target):
        _stream_rows(kernel, layer, views, reduced)
        return
    bases = kernel.addresses(views)
    for position, count in kernel.strips(shape, lanes):
        pointers = advance(bases, views, position)
        starts = pointers[len(ends) :]
        if together:
            total = _along_terms(kernel, layer, starts, reduced, together)
        else:
            total = _vector_of_totals(kernel, layer, starts, reduced, kept, count)
        kernel.finish(layer, [total], pointers[: len(ends)], count)


def _has_few_narrow_channels(output: View, target: Target) -> bool:
    """Whether vectors had better go along the pixels. One of three bytes is slow to load."""
    is_narrow = output.element.storage.itemsize < 4
    has_pixels = output.rank > 1 and estimate(output.shape[-2]) >= 2 * target.lanes
    return is_narrow and has_pixels and estimate(output.shape[-1]) < 4


def _totals_along_terms(kept: Sequence[View], reduced: Sequence[View], target: Target) -> int:
    """How many totals share a vector that goes along the terms; 0 if it goes along the totals.

    That is one, or else a pixel's few channels.
    """
    width, length = kept[0].shape[-1], estimate(reduced[0].shape[-1])
    steps = [(one.strides[-1], other.strides[-1]) for one, other in zip(kept, reduced, strict=True)]
    if is_fixed(width) and 1 < width < target.lanes <= length and set(steps) == {(1, width)}:
        return width
    along_totals, along_terms = (sum(map(_load_cost, each)) for each in zip(*steps, strict=True))
    if width == 1:
        return int(along_terms < _load_cost(target.lanes) * len(steps))
    is_short = length < target.lanes and estimate(width) >= target.lanes
    if is_short and all(is_shuffled(stride) for stride, _ in steps):
        return 0
    return int(along_terms < along_totals and any(stride == 1 for _, stride in steps))


def _load_cost(stride: int) -> int:
    return 1 if stride in (0, 1) else 3 if is_shuffled(stride) else 8


def _is_worth_streaming(kept: Sequence[View], reduced: Sequence[View], target: Target) -> bool:
    """Whether there are long rows, and too many for the cache to keep from strip to strip."""
    width, rows = kept[0].shape[-1], estimate(reduced[0].shape[-1])
    if not is_fixed(width) or width < 4 * target.lanes or rows < 2 * ROWS_AT_ONCE:
        return False
    row_bytes = sum(width * view.element.storage.itemsize for view in kept if view.strides[-1] == 1)
    return row_bytes * estimate(reduced[0].size) > target.l2_bytes // 4


def _stream_rows(
    kernel: Kernel, layer: Reduce, views: Sequence[View], reduced: Sequence[View]
) -> None:
    """Reads long stretches of a few rows at a time, and keeps their totals on the stack."""
    (*outer, width), dtype = layer.output.shape, layer.term.result.dtype
    ends, kept = views[: -len(reduced)], views[-len(reduced) :]
    lanes = kernel.target.lanes * (2 if dtype.itemsize >= 4 else 4)
    columns = even_part(width, TOTALS_BYTES // dtype.itemsize, lanes)
    vectors = ceil_div(columns, lanes)
    totals = kernel.stack(vectors * lanes * dtype.itemsize, dtype)
    bases = kernel.addresses(views)
    *planes, rows = reduced[0].shape

    def strips(first: Sequence[Pointer]) -> Iterator[tuple[Pointer, list[Pointer]]]:
        for vector in kernel.repeat(vectors):
            column = tile_start(vector, lanes, columns)
            there = (at + column * view.strides[-1] for at, view in zip(first, views, strict=True))
            yield totals + vector * lanes, list(there)

    def include(first: Sequence[Pointer], position: Sequence[Index], count: int) -> None:
        there = [*first[: len(ends)], *advance(first[len(ends) :], reduced, position)]
        for place, pointers in strips(there):
            total, starts = place.load(lanes), [at.opaque() for at in pointers[len(ends) :]]
            for row in range(count):
                below = advance(starts, reduced, [*[0] * len(planes), row])
                for at, view in zip(below, reduced, strict=True):
                    if view.strides[-1] not in (0, 1):
                        (at + ROWS_AT_ONCE * view.strides[-1]).prefetch()
                term = _term(kernel, layer, kept, below, lanes)
                total = kernel.evaluate(layer.combine, total, term)
            place.store(total)

    for *position, part in kernel.sweep([*outer, ceil_div(width, columns)]):
        first = advance(bases, views, [*position, tile_start(part, columns, width)])
        for place, _ in strips(first):
            place.store(_initial(kernel, layer, lanes))
        for plane in kernel.nest(planes):
            for group in kernel.repeat(rows // ROWS_AT_ONCE):
                include(first, [*plane, group * ROWS_AT_ONCE], ROWS_AT_ONCE)
            for row in kernel.repeat(rows % ROWS_AT_ONCE):
                include(first, [*plane, row + rows // ROWS_AT_ONCE * ROWS_AT_ONCE], 1)
        for place, pointers in strips(first):
            kernel.finish(layer, [place.load(lanes)], pointers[: len(ends)], lanes)


def emit_scan(kernel: Kernel, layer: Scan) -> None:
    views = layer.output, layer.input
    kept = at_least_1d(collapse(views, stop=layer.output.rank - 1))
    is_across = all(view.strides[-1] == 1 for view in kept)
    lanes = lanes_for(kept[0].shape[-1], kernel.target) if is_across else 1
    kernel.cycles = 4 * estimate(layer.output.size) / lanes
    if is_across and is_fixed(kept[0].shape[-1]) and kept[0].shape[-1] >= 8 * lanes:
        _scan_rows(kernel, layer, kept, lanes)
        return
    for position, count in kernel.strips(kept[0].shape, lanes):
        starts = kernel.addresses(kept, position)
        total = [constant(kernel, layer.initial, layer.output.dtype, count)]
        for index in kernel.repeat(layer.output.shape[-1], total):
            y, x = (at + index * view.strides[-1] for at, view in zip(starts, views, strict=True))
            total[0] = kernel.evaluate(layer.combine, total[0], read(kept[1], x, count))
            y.store(encode(layer.output.element, total[0]))


def _scan_rows(kernel: Kernel, layer: Scan, kept: Sequence[View], lanes: int) -> None:
    """Goes through long stretches of memory, and reads the totals back from the row before."""
    (*outer, width), output = kept[0].shape, layer.output
    columns = even_part(width, 64 * lanes, lanes)
    steps = output.strides[-1], layer.input.strides[-1]
    for *position, part in kernel.sweep([*outer, ceil_div(width, columns)]):
        corner = [*position, tile_start(part, columns, width)]
        starts = kernel.addresses(kept, corner)
        for is_first, rows in (True, 1), (False, output.shape[-1] - 1):
            for row, strip in kernel.nest([rows, ceil_div(columns, lanes)]):
                place = row + int(not is_first), tile_start(strip, lanes, columns)
                y, x = (moved(at, place, (step, 1)) for at, step in zip(starts, steps, strict=True))
                if is_first:
                    before = constant(kernel, layer.initial, output.dtype, lanes)
                else:
                    before = decode(output.element, (y + -steps[0]).load(lanes))
                total = kernel.evaluate(layer.combine, before, read(kept[1], x, lanes))
                y.store(encode(output.element, total))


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


def _along_terms(
    kernel: Kernel, layer: Reduce, starts: Sequence[Pointer], reduced: Sequence[View], totals: int
) -> Value:
    """The terms of several totals lie interleaved, and a step takes as many vectors of them."""
    *outer, length = reduced[0].shape
    if totals > 1:
        lanes = kernel.target.lanes
    elif is_fixed(length):
        lanes = kernel.target.lanes * (2 if length >= 8 * kernel.target.lanes else 1)
        if length >= 32 * kernel.target.lanes and layer.term.result.dtype.itemsize <= 4:
            lanes *= 2  # each total waits for its last term
        lanes = min(lanes, 1 << (length - 1).bit_length())
    else:
        lanes = lanes_for(length, kernel.target)
    views = [replace(view, strides=(1,)) for view in reduced] if totals > 1 else reduced
    steps, remainder = length // lanes, length % lanes
    vectors = [_initial(kernel, layer, lanes)] * totals

    def include(position: Sequence[Index], count: int, skipped: int = 0) -> None:
        pointers = advance(starts, reduced, position)
        for number, first in enumerate(range(0, count * totals, lanes)):
            there, taken = [at + first for at in pointers], min(count * totals - first, lanes)
            term = _term(kernel, layer, views, there, taken).resize(lanes, layer.initial)
            if skipped:
                terms = [constant(kernel, (first + n) // totals, np.int32) for n in range(lanes)]
                term = (concatenate(terms) < skipped).select(layer.initial, term)
            vectors[number] = kernel.evaluate(layer.combine, vectors[number], term)

    for row in kernel.nest(outer, vectors):
        for step in kernel.repeat(steps, vectors, unroll=2):
            include([*row, step * lanes], lanes)
        if not is_fixed(remainder):
            # The last vector overlaps the one before. A row that is shorter goes term by term.
            is_long = minimum(steps, 1)
            for _ in kernel.repeat(is_long, vectors):
                include([*row, length - lanes], lanes, skipped=lanes - remainder)
            for term in kernel.repeat(length * (1 - is_long), vectors):
                include([*row, term], 1)
        elif remainder:
            include([*row, steps * lanes], remainder)
    result = concatenate(vectors)
    while (half := result.lanes // 2) >= totals:
        result = kernel.evaluate(layer.combine, result.part(0, half), result.part(half, half))
    return result
