"""The kernels for Winograd's two transforms. `schedule/winograd.py` explains the algorithm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from nncli.compiler.codegen.indexing import advance, moved, tile_start
from nncli.compiler.codegen.kernel import Kernel, decode
from nncli.compiler.codegen.kernels.tiles import Block, store_pixels
from nncli.compiler.codegen.values import Index, Value
from nncli.compiler.ir.tiled import Matrix, WinogradInput, WinogradOutput
from nncli.compiler.ir.views import ceil_div

CYCLES_PER_POINT = 4


def emit_winograd_input(kernel: Kernel, layer: WinogradInput) -> None:
    image, points, span = layer.input, layer.output, len(layer.matrix)
    _, height, width, channels = image.shape
    lanes = min(kernel.target.vector_bytes // image.dtype.itemsize, channels)
    grid = [*points.shape[1:4], ceil_div(channels, lanes)]
    kernel.cycles = prod(grid) * span**2 * CYCLES_PER_POINT
    for batch, row, column, block in kernel.sweep(grid):
        top, left = tile_start(row, span - 2, height - 2), tile_start(column, span - 2, width - 2)
        channel = tile_start(block, lanes, channels)
        corner = moved(kernel.address(image), [batch, top, left, channel], image.strides)
        places = (moved(corner, at, image.strides[1:]) for at in product(range(span), repeat=2))
        tile = [decode(image.element, place.load(lanes)) for place in places]
        first = moved(kernel.address(points), [0, batch, row, column, channel], points.strides)
        for point, value in enumerate(_transform(layer.matrix, tile)):
            (first + point * points.strides[0]).store(value)


def emit_winograd_output(kernel: Kernel, layer: WinogradOutput) -> None:
    points, views, size = layer.input, (layer.output, *layer.operands), len(layer.matrix)
    _, height, width, channels = layer.output.shape
    blocks, block_width = layer.bias.shape
    lanes = kernel.target.lanes
    grid = [*points.shape[1:4], blocks]
    kernel.cycles = prod(grid) * points.shape[0] * block_width / lanes * CYCLES_PER_POINT
    for batch, row, column, number in _in_fixed_order(kernel, grid, overlaps=height % size > 0):
        block, channel = Block(kernel, layer, [number]), tile_start(number, block_width, channels)
        first = moved(kernel.address(points), [0, batch, row, column, channel], points.strides)
        by_vector = []
        for vector, lane in enumerate(range(0, block_width, lanes)):
            places = (first + point * points.strides[0] + lane for point in range(points.shape[0]))
            tile = [place.load(min(lanes, channels - lane)).resize(lanes) for place in places]
            bias, sums = block.bias(vector), _transform(layer.matrix, tile)
            by_vector.append([(s >> layer.shift if layer.shift else s) + bias for s in sums])
        position = [batch, tile_start(row, size, height), tile_start(column, size, width), channel]
        corners = advance(list(map(kernel.address, views)), views, position)
        pixels = [advance(corners, views, [0, *at]) for at in product(range(size), repeat=2)]
        in_order = [total for pixel in zip(*by_vector, strict=True) for total in pixel]
        store_pixels(kernel, layer, block, in_order, pixels, block_width)


def _in_fixed_order(kernel: Kernel, grid: Sequence[int], overlaps: bool) -> Iterator[list[Index]]:
    """Overlapping tiles round differently, so one thread must take both, in one order."""
    images, rows, *inner = grid
    for image, unit in kernel.share([images, rows - overlaps]):
        stop = kernel.index(unit + 1)
        if overlaps:
            stop = stop.equals(rows - 1).select(rows, stop)
        for row in kernel.loop(stop, start=unit):
            for rest in kernel.nest(inner):
                yield [image, row, *rest]


def _transform(matrix: Matrix, tile: Sequence[Value]) -> list[Value]:
    """`matrix @ tile @ matrix.T`, both in row-major order."""
    span = matrix.shape[1]
    columns = [_apply(matrix, tile[column::span]) for column in range(span)]
    return [value for row in zip(*columns, strict=True) for value in _apply(matrix, row)]


def _apply(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    results = []
    for row in matrix:
        terms = [(float(factor), value) for factor, value in zip(row, values, strict=True)]
        (first, total), *rest = sorted(terms, key=lambda term: (term[0] != 1, term[0] == 0))
        total = total if first == 1 else total * first
        for factor, value in rest:
            if abs(factor) == 1:
                total = total + value if factor > 0 else total - value
            elif factor:
                total = value.multiply_add(factor, total)
        results.append(total)
    return results
