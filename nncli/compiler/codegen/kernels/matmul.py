"""The kernel for convolutions of every kind, FULLY_CONNECTED and BATCH_MATMUL.

A tile of sums stays in registers while the kernel walks the taps and the depth. Each step
broadcasts one group of inputs for each row, and multiplies it by vectors of weights. Rows are
read in place, wherever they lie, so no patches are ever gathered.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from nncli.compiler.codegen.indexing import moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel, decode
from nncli.compiler.codegen.kernels.partial_sums import Part, add_in_halves
from nncli.compiler.codegen.kernels.tiles import Block, store_pixels
from nncli.compiler.codegen.primitives import add_int16_pairs, dot_byte_pairs, dot_product
from nncli.compiler.codegen.values import INDEX, Index, Pointer, Value, constant
from nncli.compiler.ir.tiled import TiledMatMul
from nncli.compiler.ir.views import View, ceil_div, collapse, literal, row_major
from nncli.compiler.targets.target import CACHE_LINE_BYTES, HALF_PRODUCT, SMALL_WEIGHTS
from nncli.model.extents import bounds, estimate, is_fixed, maximum, minimum


class _Rows:
    """Finds a tile's rows in a view: by a stride where they are evenly spaced, else in a table.

    With symbolic extents it counts them off, and any past the end repeat the last.
    """

    def __init__(self, kernel: Kernel, layer: TiledMatMul, view: View) -> None:
        self._rows = collapse([view], layer.bias.rank - 2, layer.output.rank - 1)[0]
        self._base, self._strides = kernel.address(view), view.strides
        self._count = layer.tiling.rows
        self._table: Pointer | None = None
        is_even = self._count == 1 or (
            is_fixed(layer.tiling.line) and not self._rows.shape[-1] % layer.tiling.line
        )
        self._is_counted = not is_even and not self._rows.is_fixed
        if not is_even and not self._is_counted:
            offsets = np.tensordot(self._rows.strides, np.indices(self._rows.shape), 1).reshape(-1)
            dtype = np.int32 if abs(offsets).max() < 2**31 else np.int64
            self._table = kernel.address(literal(offsets.astype(dtype)))

    def find(self, batch: Sequence[Index], first: Index, channel: Index = 0) -> list[Pointer]:
        start = moved(moved(self._base, batch, self._strides), [channel], self._strides[-1:])
        if self._table is not None:
            entries = self._table + first
            return [start + (entries + row).load().astype(np.int64) for row in range(self._count)]
        if self._is_counted:
            positions = self._positions(constant(start.code, 0, INDEX) + first)
            return [moved(start, position, self._rows.strides).opaque() for position in positions]
        if not self._rows.shape:
            return [start]
        start = moved(start, unravel(first, self._rows.shape), self._rows.strides).opaque()
        return [start + row * self._rows.strides[-1] for row in range(self._count)]

    def _positions(self, first: Value) -> Iterator[list[Index]]:
        extents, last = self._rows.shape, self._rows.size - 1
        position = unravel(first, extents)
        for row in range(self._count):
            if len(extents) == 1:
                yield [(first + row).minimum(last)]
                continue
            yield position
            position, carry = list(position), (first + row < last).astype(INDEX)
            for axis in reversed(range(1, len(extents))):
                wraps = (following := carry + position[axis]).equals(extents[axis])
                position[axis], carry = wraps.select(0, following), wraps.astype(INDEX)
            position[0] += carry


class _Prefetch(NamedTuple):
    start: Pointer
    rate: int
    """Elements for each step of the sum."""


def emit_matmul(kernel: Kernel, layer: TiledMatMul) -> None:
    target, tiling, weights = kernel.target, layer.tiling, layer.weights
    (*batch, blocks, _), (width, depth) = layer.bias.shape, weights.shape[-2:]
    *leading, channels = layer.output.shape
    lines, across = prod(leading[len(batch) :]) // tiling.line, ceil_div(tiling.line, tiling.rows)
    weight_bytes = estimate(weights.buffer.nbytes)
    tiles, chunks = lines * across, tiling.chunks
    tiles_each = estimate(tiles) // estimate(chunks)
    steps = prod(weights.shape[len(batch) + 1 : -2])
    kernel.cycles = tiling.cycles

    inputs, *ends = (_Rows(kernel, layer, v) for v in (layer.input, layer.output, *layer.operands))
    # Rows go outermost if they can, so that a thread keeps to the part of an image that it has.
    chunk_axis = 0 if weight_bytes <= target.l2_bytes * 5 // 8 else len(batch)
    for *group, number in kernel.share([*batch[:chunk_axis], chunks, *batch[chunk_axis:], blocks]):
        chunk = group.pop(chunk_axis)
        panel = kernel.address(weights, [*group, number])
        channel = tile_start(number, width, channels)
        first_tile = chunk * tiles // chunks
        for tile in kernel.loop((chunk + 1) * tiles // chunks, start=first_tile):
            line, place = unravel(tile, [lines, across])
            if is_fixed(tiling.line):
                first_row = line * tiling.line + tile_start(place, tiling.rows, tiling.line)
            else:
                first_row = place * tiling.rows
            ahead = None
            if weight_bytes > target.l1_bytes // 2 and tiles_each >= 2 and is_fixed(steps, blocks):
                # Each tile asks for its share of the next block's weights.
                rate = ceil_div(width * depth, maximum(tiles // chunks, 1))
                if not is_fixed(rate):
                    rate = minimum(rate, CACHE_LINE_BYTES // panel.dtype.itemsize)
                next_panel = panel + weights.strides[len(batch)]
                ahead = _Prefetch(next_panel + (tile - first_tile) * (rate * steps), rate)
            block = Block(kernel, layer, [*group, number])
            sums = _initial_sums(kernel, layer, block)
            rows = inputs.find(group, first_row)
            add = partial(_add_products, kernel, layer, rows, panel, ahead)
            if layer.dot is HALF_PRODUCT:
                add_in_halves(kernel, layer, sums, add)
            else:
                add(sums, Part.whole(layer))
            if layer.outliers:
                _add_outliers(kernel, layer, sums, rows, [*group, number])
            if tiling.fold > 1:
                sums = _unfolded(layer, block, sums)
            if layer.dot.rows > 1:
                sums = _with_rows_apart(layer, sums)
            pointers = zip(*(end.find(group, first_row, channel) for end in ends), strict=True)
            store_pixels(kernel, layer, block, sums, list(pointers), width)


def _initial_sums(kernel: Kernel, layer: TiledMatMul, block: Block) -> list[Value]:
    tiling, together = layer.tiling, layer.dot.rows
    if tiling.fold == 1:
        each = kernel.target.lanes_of(layer.dot.total) // together
        biases = [
            bias.shuffle([*range(first, first + each)] * together)
            for bias in map(block.bias, range(tiling.vectors))
            for first in range(0, bias.lanes, each)
        ]
        return biases * (tiling.rows // together)
    zeros = constant(kernel, 0, layer.dot.total, kernel.target.lanes)
    return [zeros] * (tiling.vectors * tiling.rows)


def _unfolded(layer: TiledMatMul, block: Block, sums: list[Value]) -> list[Value]:
    """Adds up the lanes of each channel, and the bias."""
    lanes = sums[0].lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for _ in range(layer.tiling.fold.bit_length() - 1):
        pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
        sums = [low.shuffle(evens, high) + low.shuffle(odds, high) for low, high in pairs]
    period = layer.bias.shape[-1] // lanes
    return [total + block.bias(number % period) for number, total in enumerate(sums)]


def _with_rows_apart(layer: TiledMatMul, sums: list[Value]) -> list[Value]:
    """From registers that each hold a pair of rows, to those that each hold one."""
    across, apart = 2 * layer.tiling.vectors, list[Value]()
    for start, row in product(range(0, len(sums), across), (0, 1)):
        apart += (_zipped(sums[at], sums[at + 1], row) for at in range(start, start + across, 2))
    return apart


def _zipped(a: Value, b: Value, half: int) -> Value:
    """The first, or the second, 8 bytes of each of two registers."""
    joined = a.bitcast(np.float64).shuffle([half, half + 2], b.bitcast(np.float64))
    return joined.apply("arithmetic.fence").bitcast(a.dtype)  # else LLVM takes two instructions


def _add_products(
    kernel: Kernel,
    layer: TiledMatMul,
    rows: Sequence[Pointer],
    panel: Pointer,
    ahead: _Prefetch | None,
    sums: list[Value],
    part: Part,
) -> None:
    first_tap = layer.bias.rank - 1
    *taps, steps, _, group = layer.weights.shape[first_tap:]
    weight_strides = layer.weights.strides[first_tap:-2]
    input_strides = (*layer.input.strides[layer.output.rank - 1 : -1], group)
    together, depth = layer.tiling.unroll, part.extents[-1]
    whole_steps, last_depth = depth // group, depth % group
    rounds, remainder = whole_steps // together, whole_steps % together

    def add(tap: Sequence[Index], first: Index, count: int, depth: int = group) -> None:
        position = [*part.taps, *tap, part.first_step + first]
        if ahead:
            rates = [stride * ahead.rate for stride in row_major([*taps, steps])]
            wanted = moved(ahead.start, position, rates)
            line = CACHE_LINE_BYTES // wanted.dtype.itemsize
            for offset in range(0, count * bounds(ahead.rate).high, line):
                (wanted + offset).prefetch()
        inputs = _moved_rows(rows, position, input_strides)
        weights = moved(panel, position, weight_strides)
        _add_steps(kernel, layer, sums, inputs, weights, count, depth)

    for tap in kernel.nest(part.extents[:-1], sums):
        # A first turn outside the loop saves clearing the registers.
        if peeled := int(layer.dot is HALF_PRODUCT and sums[0].number == 0 and rounds > 0):
            add(tap, 0, together)
        for turn in kernel.repeat(rounds - peeled, sums):
            add(tap, (turn + peeled) * together, together)
        if not is_fixed(remainder):
            for step in kernel.loop(whole_steps, sums, start=rounds * together, may_be_empty=True):
                add(tap, step, 1)
        elif remainder:
            add(tap, rounds * together, remainder)
        if last_depth:
            add(tap, whole_steps, 1, last_depth)


def _moved_rows(
    rows: Sequence[Pointer], position: Sequence[Index], strides: Sequence[int]
) -> list[Pointer]:
    """Rows with one base keep one base, so that they need one register."""
    bases = {row.base: Pointer(row.code, row.base, row.dtype) for row in rows}
    shifted = {name: moved(base, position, strides) for name, base in bases.items()}
    return [shifted[row.base] + row.displacement // row.dtype.itemsize for row in rows]


def _add_outliers(
    kernel: Kernel,
    layer: TiledMatMul,
    sums: list[Value],
    rows: Sequence[Pointer],
    block: Sequence[Index],
) -> None:
    ranges, offsets, weights = layer.outliers
    own = kernel.address(ranges, block)
    start, stop = ((own + end).load().astype(np.int64) for end in (0, 1))
    for step in kernel.loop(stop, sums, start=start, may_be_empty=True):
        offset = (kernel.address(offsets) + step).load().astype(np.int64)
        factors = kernel.address(weights, [step])
        inputs = _moved_rows(rows, [offset], [1])
        _add_steps(kernel, layer, sums, inputs, factors, 1, weights.shape[-1])


def _add_steps(
    kernel: Kernel,
    layer: TiledMatMul,
    sums: list[Value],
    rows: Sequence[Pointer],
    weights: Pointer,
    count: int,
    depth: int,
) -> None:
    """Adds `count` steps, each of which reads `depth` inputs from each row."""
    target, dot = kernel.target, layer.dot
    vectors = layer.tiling.vectors * dot.rows
    lanes = target.lanes_of(dot.total) * dot.group // dot.rows
    cells = list(product(range(len(rows) // dot.rows), range(vectors)))
    if len(rows) < vectors or target.multiplies_by_lane:  # the rows stay in registers
        cells.sort(key=lambda cell: cell[1])
    if dot.rows > 1:
        broadcast = _pairer(layer, rows, count)
    else:
        broadcast = _broadcaster(kernel, layer, rows, count, depth)
    each = target.vector_bytes // (lanes * dot.weights.itemsize)  # vectors in one register

    @cache
    def register(step: int, first: int) -> Value:
        start = weights + (step * vectors + first) * lanes
        return decode(layer.weights.element, start.load(min(each, vectors - first) * lanes))

    if dot is SMALL_WEIGHTS:
        for row, vector in cells:
            factors = ((broadcast(row, step), register(step, vector)) for step in range(count))
            short = reduce(operator.add, (dot_byte_pairs(target, *pair) for pair in factors))
            at = row * vectors + vector
            sums[at] = add_int16_pairs(target, sums[at], short)
        return
    for step in range(count):
        for row, vector in cells:
            factor = register(step, vector - vector % each).part(vector % each * lanes, lanes)
            at = row * vectors + vector
            sums[at] = dot_product(target, dot, sums[at], broadcast(row, step), factor)


def _broadcaster(
    kernel: Kernel, layer: TiledMatMul, rows: Sequence[Pointer], count: int, depth: int
) -> Callable[[int, int], Value]:
    """Gives a row's group of inputs for one of `count` steps, in every lane."""
    target, dot = kernel.target, layer.dot
    lanes = target.lanes_of(dot.total)
    word, fold = dot.input if dot.group == 1 else np.dtype(np.int32), layer.tiling.fold

    @cache
    def all_steps(row: int) -> Value:
        return rows[row].cast(word).load(count)

    @cache
    def broadcast(row: int, step: int) -> Value:
        if target.multiplies_by_lane and count > 1:
            return all_steps(row).shuffle([step] * lanes).bitcast(dot.input)
        words = (rows[row].cast(word) + step * fold).load(depth // dot.group).resize(fold)
        if fold > 2:
            return words.shuffle(lane % fold for lane in range(lanes)).bitcast(dot.input)
        scalar = words.bitcast(np.float64) if fold == 2 else words
        return scalar.splat(lanes // fold).bitcast(dot.input)

    return broadcast


def _pairer(layer: TiledMatMul, rows: Sequence[Pointer], count: int) -> Callable[[int, int], Value]:
    """Gives a pair of rows' groups of inputs for one of `count` steps."""
    group = layer.dot.group
    loaded = [row.load(count * group).resize(2 * group) for row in rows]
    return cache(lambda pair, step: _zipped(loaded[2 * pair], loaded[2 * pair + 1], step))
