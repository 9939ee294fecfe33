"""The kernel for depthwise convolution: a few rows and columns of one block of channels at a time.

It walks down the tile's input rows. Each is loaded and interleaved once, and added to every
output row whose window holds it. An output row is stored as soon as it is complete.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from nncli.compiler.codegen.indexing import advance, moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel
from nncli.compiler.codegen.kernels.tiles import Block, Run, Sums
from nncli.compiler.codegen.primitives import dot_product, interleave
from nncli.compiler.codegen.values import Index, Pointer, Value, concatenate
from nncli.compiler.ir.tiled import TiledDepthwise
from nncli.compiler.ir.views import ceil_div
from nncli.model.extents import estimate, is_fixed


def emit_depthwise(kernel: Kernel, layer: TiledDepthwise) -> None:
    tiling, views = layer.tiling, (layer.input, layer.output, *layer.operands)
    batch, height, width, channels = layer.output.shape
    blocks, lanes = layer.bias.shape
    down, across = tiling.grid(height, width)
    kernel.cycles = tiling.cycles
    # Channels go innermost, as memory does, unless the weights need the cache more.
    is_wide = layer.weights.buffer.nbytes > kernel.target.l1_bytes // 2
    is_wide &= estimate(layer.input.buffer.nbytes) < kernel.target.l2_bytes // 2
    grid = [batch, down, *((blocks, across) if is_wide else (across, blocks))]
    for image, row, *inner in kernel.sweep(grid):
        number, column = inner if is_wide else reversed(inner)
        top = _start(row, tiling.rows, tiling.row_step, height)
        left = _start(column, tiling.columns * tiling.span, tiling.column_step, width)
        channel = tile_start(number, lanes // tiling.split, channels * tiling.merged)
        corners = kernel.addresses(views, [image, top, left])
        pairs = zip(corners, views, strict=True)
        source, *ends = (moved(at, [channel], view.strides[-1:]).opaque() for at, view in pairs)
        _Tile(kernel, layer, number, ends).compute(source)


def _start(tile: Index, size: int, step: int, extent: int) -> Index:
    """With a step, that many tiles interleave to cover `size * step` positions."""
    if step == 1:
        return tile_start(tile, size, extent)
    stretch, phase = unravel(tile, [ceil_div(extent, size * step), step])
    return tile_start(stretch, size * step, extent) + phase


class _Tile:
    def __init__(
        self, kernel: Kernel, layer: TiledDepthwise, number: Index, ends: Sequence[Pointer]
    ) -> None:
        self._kernel, self._layer, self._ends = kernel, layer, ends
        self._block = Block(kernel, layer, [number])
        self._weights = kernel.address(layer.weights, [number]).opaque()
        self._vectors = range(layer.dot.sums_per_register)
        self._each = layer.bias.shape[-1] // layer.tiling.split  # lanes for each pixel of a vector
        self._channels = min(self._each, layer.output.shape[-1] * layer.tiling.merged)
        self._loaded: dict[Pointer, Value] = {}

    def compute(self, source: Pointer) -> None:
        tiling, x = self._layer.tiling, self._layer.input
        taps, tap_stride = x.shape[3], x.strides[3]
        if tiling.rolled:
            sums = self._begin_row()
            for turn in self._kernel.loop(taps, sums):
                weights = moved(self._weights, [turn], self._layer.weights.strides[1:])
                self._add_row(source + turn * tap_stride, [(sums, weights)])
            self._end_row(0, sums)
            return
        users: dict[int, list[tuple[int, int]]] = {}
        for row in range(tiling.rows):
            for tap in range(taps):
                offset = row * tiling.row_step * x.strides[1] + tap * tap_stride
                users.setdefault(offset, []).append((row, tap))
        open_rows: dict[int, list[Value]] = {}
        remaining = [taps] * tiling.rows
        for offset in sorted(users, key=lambda at: at if is_fixed(at) else estimate(at)):
            for row, _ in users[offset]:
                open_rows[row] = open_rows.get(row) or self._begin_row()
                remaining[row] -= 1
            step = self._layer.weights.strides[1]
            uses = [(open_rows[row], self._weights + tap * step) for row, tap in users[offset]]
            self._add_row(source + offset, uses)
            for row in [row for row in open_rows if not remaining[row]]:
                self._end_row(row, open_rows.pop(row))

    def _begin_row(self) -> list[Value]:
        return [self._block.bias(vector) for vector in self._vectors] * self._layer.tiling.columns

    def _add_row(self, source: Pointer, uses: Sequence[tuple[list[Value], Pointer]]) -> None:
        """Adds one input row to the sums of each output row that uses it, with these weights."""
        layer, target = self._layer, self._kernel.target
        terms, lanes = layer.weights.shape[3], target.lanes_of(layer.dot.total) * layer.dot.group
        each = target.lanes_of(layer.dot.weights)

        @cache
        def inputs(group: int) -> list[Value]:
            offsets = layer.grouping.groups[group].offsets
            return interleave(layer.dot, [self._load_input(source + at) for at in offsets])

        products = [
            (use, pattern, term, vector, group, column)
            for group, members in enumerate(layer.grouping.groups)
            for use in range(len(uses))
            for column, pattern in members.uses
            for term in range(terms)
            for vector in self._vectors
        ]
        if not layer.tiling.holds_weights:  # then the inputs stay in registers instead
            products.sort()
        for use, pattern, term, vector, group, column in products:
            sums, first = uses[use]
            register, lane = divmod(vector * lanes, each)
            place = moved(first, [pattern, term], layer.weights.strides[2:]) + register * each
            if place not in self._loaded:
                self._loaded[place] = place.load(each)
            weights = self._loaded[place].part(lane, lanes)
            at = column * len(self._vectors) + vector
            sums[at] = dot_product(target, layer.dot, sums[at], inputs(group)[vector], weights)
        if not layer.tiling.holds_weights:
            self._loaded.clear()

    def _load_input(self, first: Pointer) -> Value:
        stride = self._layer.input.strides[2]
        pixels = (first + pixel * stride for pixel in range(self._layer.tiling.split))
        return concatenate([pixel.load(self._channels).resize(self._each) for pixel in pixels])

    def _end_row(self, row: int, sums: Sequence[Value]) -> None:
        layer, tiling, count = self._layer, self._layer.tiling, len(self._vectors)
        views = (layer.output, *layer.operands)
        for column in range(tiling.columns):
            y, x = row * tiling.row_step, column * tiling.span * tiling.column_step
            pixels = (advance(self._ends, views, [0, y, x + n]) for n in range(tiling.split))
            runs = [Run(pixel, n * self._each, self._channels) for n, pixel in enumerate(pixels)]
            own = sums[column * count : (column + 1) * count]
            self._block.store(Sums(own, self._vectors, runs), is_interleaved=True)
        self._block.trim_parameters(0)
