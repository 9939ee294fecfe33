"""The kernel for `BlockMatMul`. Each lane of a vector is one channel.

Bytes meet the weights as integers, and each block's sum is then scaled. For many rows of floats,
the weights are first dequantized a few channels at a time, which the cache holds. A single row
uses each weight once, so it unpacks them in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import gcd

import numpy as np

from nncli.compiler.codegen.indexing import moved, tile_start
from nncli.compiler.codegen.kernel import Kernel, decode
from nncli.compiler.codegen.primitives import add_int16_pairs, dot_byte_pairs, dot_product
from nncli.compiler.codegen.values import Index, Pointer, Value, concatenate, constant
from nncli.compiler.ir.blockwise import PANEL, WORD_BITS, BlockMatMul, field_shifts
from nncli.compiler.ir.views import View, ceil_div
from nncli.compiler.targets.target import CACHE_LINE_BYTES
from nncli.model.extents import estimate, minimum

TALLEST_TILE = 12
LONGEST_INT16_SUM = 32
"""In depth. A 16-bit lane takes half of these products, each of at most 128 × 15."""
PREFETCHED_WORDS = 512
WORDS_PER_LINE = 8 * CACHE_LINE_BYTES // WORD_BITS


def emit_block_matmul(kernel: Kernel, layer: BlockMatMul) -> None:
    target, takes_bytes = kernel.target, layer.input_scales is not None
    (rows, depth), panels, units = layer.input.shape, layer.weights.shape[0], layer.scratch.shape[0]
    vectors = min(PANEL // target.lanes, target.registers // 8)
    sums = target.registers // 2 if takes_bytes else target.registers - vectors - 2
    height, width = min(sums // vectors, TALLEST_TILE), vectors * target.lanes
    is_tall = minimum(rows // height, 1)
    products = (estimate(rows) + 1) * depth * panels * PANEL
    kernel.cycles = products / target.lanes / (5 if takes_bytes else 2)

    # Calls that run at the same time start at different units.
    scratch = kernel.address(layer.scratch, [kernel.first_unit])
    for (unit,) in kernel.share([units]):
        for panel in kernel.loop((unit + 1) * panels // units, start=unit * panels // units):
            for part in kernel.repeat(is_tall * (PANEL // width)):
                columns = _Columns(kernel, layer, panel, part * width, vectors)
                if not takes_bytes:
                    columns.dequantize(scratch)
                for tile in kernel.repeat(ceil_div(rows, height)):
                    first = tile_start(tile, height, rows)
                    if takes_bytes:
                        columns.finish(first, columns.times_bytes(first, height))
                    else:
                        columns.finish(first, columns.times_floats(first, height, scratch))
            for row in kernel.repeat((1 - is_tall) * rows):
                columns = _Columns(kernel, layer, panel, 0, PANEL // target.lanes)
                totals = columns.times_bytes(row, 1) if takes_bytes else columns.times_row(row)
                columns.finish(row, totals)


class _Columns:
    """The code for a few vectors of one panel's channels. Sums are listed row by row."""

    def __init__(
        self, kernel: Kernel, layer: BlockMatMul, panel: Value, first: Index, vectors: int
    ) -> None:
        self._kernel, self._layer, self._lanes = kernel, layer, kernel.target.lanes
        self._panel, self._first, self._vectors = panel, first, vectors
        _, self._blocks, self._words, _ = layer.weights.shape
        self._each = WORD_BITS // layer.bits

    def dequantize(self, scratch: Pointer) -> None:
        """Writes the weights as `[depth, channel]`."""
        for block in self._kernel.repeat(self._blocks):
            scales = self._of_block(self._layer.scales, block)
            zero_points = self._of_block(self._layer.zero_points, block)
            for word in self._kernel.repeat(self._words):
                start = (scratch + self._depth(block, word) * self._vectors * self._lanes).opaque()
                for vector, packed in enumerate(self._packed(block, word, prefetches=True)):
                    for step, weight in enumerate(self._centred(packed, zero_points[vector])):
                        place = start + (step * self._vectors + vector) * self._lanes
                        place.store(weight * scales[vector])

    def times_floats(self, first_row: Index, height: int, scratch: Pointer) -> list[Value]:
        x, totals = self._layer.input, self._zeros(np.float32, height)
        rows = self._rows(x, first_row, height)
        for step in self._kernel.repeat(x.shape[1], totals, unroll=4):
            start = scratch + step * self._vectors * self._lanes
            weights = [(start + n * self._lanes).load(self._lanes) for n in range(self._vectors)]
            for row, place in enumerate(rows(step)):
                value = decode(x.element, place.load()).splat(self._lanes)
                for at, weight in enumerate(weights, row * self._vectors):
                    totals[at] = value.multiply_add(weight, totals[at])
        return totals

    def times_row(self, row: Index) -> list[Value]:
        x, totals = self._layer.input, self._zeros(np.float32)
        rows = self._rows(x, row, 1)
        for block in self._kernel.repeat(self._blocks, totals):
            zero_points = self._of_block(self._layer.zero_points, block)
            sums = self._zeros(np.float32)
            for word in self._kernel.repeat(self._words, sums):
                (start,) = rows(self._depth(block, word))
                packed = self._packed(block, word, prefetches=True)
                by_step = zip(*map(self._centred, packed, zero_points), strict=True)
                for step, weights in enumerate(by_step):
                    value = decode(x.element, (start + step).load()).splat(self._lanes)
                    sums[:] = map(value.multiply_add, weights, sums)
            scales = self._of_block(self._layer.scales, block)
            totals[:] = map(Value.multiply_add, sums, scales, totals)
        return totals

    def times_bytes(self, first_row: Index, height: int) -> list[Value]:
        layer, totals = self._layer, self._zeros(np.float32, height)
        assert layer.input_scales and layer.input_sums
        rows, row_scales, row_sums = (
            self._rows(view, first_row, height)
            for view in (layer.input, layer.input_scales, layer.input_sums)
        )
        for block in self._kernel.repeat(self._blocks, totals):
            sums = self._integer_sums(rows, height, block)
            scales = self._of_block(layer.scales, block)
            zero_points = self._of_block(layer.zero_points, block)
            for row, places in enumerate(zip(row_scales(block), row_sums(block), strict=True)):
                scale, negated_sum = (place.load().splat(self._lanes) for place in places)
                for vector in range(self._vectors):
                    at = row * self._vectors + vector
                    centred = negated_sum.multiply_add(zero_points[vector], sums[at].astype("f4"))
                    totals[at] = centred.multiply_add(scale * scales[vector], totals[at])
        return totals

    def finish(self, first_row: Index, totals: Sequence[Value]) -> None:
        layer, width = self._layer, self._vectors * self._lanes
        views = layer.output, *layer.operands
        channel = tile_start(self._panel, PANEL, layer.output.shape[1]) + self._first
        starts = [self._kernel.address(view, [first_row, channel]).opaque() for view in views]
        for row in range(len(totals) // self._vectors):
            own = concatenate(totals[row * self._vectors :][: self._vectors])
            places = [at + row * view.strides[0] for at, view in zip(starts, views, strict=True)]
            self._kernel.finish(layer, [own], places, width)

    def _integer_sums(
        self, rows: Callable[[Index], list[Pointer]], height: int, block: Index
    ) -> list[Value]:
        """Of one block. Without an instruction for four bytes, short runs are summed in 16 bits."""
        kernel, target, sums = self._kernel, self._kernel.target, self._zeros(np.int32, height)
        if quads := next((dot for dot in target.integer_products if dot.group == 4), None):
            for word in kernel.repeat(self._words, sums):
                for at, x, weights in self._bytes(rows, block, word):
                    # Weights of a few bits are the same as signed or as unsigned bytes.
                    pair = (x, weights) if quads.input == np.int8 else (weights, x)
                    sums[at] = dot_product(target, quads, sums[at], *pair)
            return sums
        words = gcd(self._words, LONGEST_INT16_SUM // self._each)
        for run in kernel.repeat(self._words // words, sums):
            short = [constant(kernel, 0, np.int16, 2 * self._lanes)] * len(sums)
            for word in kernel.repeat(words, short):
                for at, x, weights in self._bytes(rows, block, run * words + word):
                    short[at] += dot_byte_pairs(target, weights, x)
            sums[:] = map(partial(add_int16_pairs, target), sums, short)
        return sums

    def _bytes(
        self, rows: Callable[[Index], list[Pointer]], block: Index, word: Index
    ) -> Iterator[tuple[int, Value, Value]]:
        """For one word: each sum's number, with four inputs and four weights for each lane."""
        bits, places = self._layer.bits, rows(self._depth(block, word))
        packed = self._packed(block, word, prefetches=len(places) == 1)
        by_lane = self._kernel.target.multiplies_by_lane
        held = [place.cast(np.int32).load(8 // bits) for place in places if by_lane]
        for field in range(8 // bits):
            shifted = (each >> field * bits if field else each for each in packed)
            weights = [each.bitcast(np.uint8) & 2**bits - 1 for each in shifted]
            for row, place in enumerate(places):
                if by_lane:
                    x = held[row].shuffle([field] * self._lanes)
                else:
                    x = (place.cast(np.int32) + field).load().splat(self._lanes)
                for at, own in enumerate(weights, row * self._vectors):
                    yield at, x.bitcast(np.int8), own

    def _centred(self, packed: Value, zero_point: Value) -> Iterator[Value]:
        """A word's weights less their zero point. Most are masked where they lie, with no shift."""
        halves, offset, mask = (packed, packed >> 16), -zero_point, 2**self._layer.bits - 1
        for half, shift in (divmod(place, 16) for place in field_shifts(self._layer.bits)):
            value = (halves[half] & mask << shift).bitcast(np.int32).astype(np.float32)
            yield value.multiply_add(2.0**-shift, offset)

    def _packed(self, block: Index, word: Index, prefetches: bool) -> list[Value]:
        start = self._place(self._layer.weights, block, word).opaque()
        if prefetches:
            for line in range(0, self._vectors * self._lanes, WORDS_PER_LINE):
                (start + line + PREFETCHED_WORDS).prefetch()
        return [(start + n * self._lanes).load(self._lanes) for n in range(self._vectors)]

    def _of_block(self, view: View, block: Index) -> list[Value]:
        start, stride = self._place(view, block), view.strides[-1]
        places = (start + n * self._lanes * stride for n in range(self._vectors))
        loaded = (decode(view.element, place.load(self._lanes, stride)) for place in places)
        return [value.splat(self._lanes) for value in loaded]

    def _place(self, view: View, *position: Index) -> Pointer:
        return self._kernel.address(view, [self._panel, *position, self._first])

    def _depth(self, block: Index, word: Index) -> Index:
        return (block * self._words + word) * self._each

    def _rows(self, view: View, first: Index, height: int) -> Callable[[Index], list[Pointer]]:
        """Gives the places of a tile's rows at any column."""
        start = self._kernel.address(view, [first]).opaque()

        def at(column: Index) -> list[Pointer]:
            top = moved(start, [column], view.strides[1:])
            return [top + row * view.strides[0] for row in range(height)]

        return at

    def _zeros(self, dtype: type[np.generic], height: int = 1) -> list[Value]:
        return [constant(self._kernel, 0, dtype, self._lanes)] * (height * self._vectors)
