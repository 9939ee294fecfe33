"""The kernels for Winograd's two transforms. `schedule/winograd.py` explains the algorithm."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import isqrt, prod

import numpy as np

from nncli.compiler.codegen.indexing import advance, moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel, decode
from nncli.compiler.codegen.kernels.tiles import Block, store_pixels
from nncli.compiler.codegen.values import Index, Pointer, Value, constant
from nncli.compiler.ir.tiled import Matrix, WinogradInput, WinogradOutput
from nncli.compiler.ir.views import ceil_div
from nncli.model.extents import estimate, exact_quotient

CYCLES_PER_POINT = 4
GLANCE = 16
"""The channels of a pixel that are examined at once. No layer here has fewer."""
LOW_HALF = 0xFFFF
PROBES = (0, 1, -2, -1)
"""The rows and columns of the points that measure a tile. Every input reaches some of them."""
NOISE = 2.0**-19
"""Of a tile's measure: several times the largest error of its results."""
DWARFED = 2.0**-11
"""Of a tile's measure. A result below this is common in one channel, but not in all at once."""
HUGE = 2.0**80
"""Beyond this measure, a transform may have overflowed."""
DIRECT_ROWS = 2


def emit_winograd_input(kernel: Kernel, layer: WinogradInput) -> None:
    image, points, span = layer.input, layer.output, len(layer.matrix)
    images, height, width, channels = image.shape
    lanes = min(kernel.target.vector_bytes // image.dtype.itemsize, channels)
    grid = [points.shape[1], ceil_div(channels, lanes)]
    kernel.cycles = estimate(prod(grid)) * span**2 * CYCLES_PER_POINT

    for (number,) in kernel.share(grid[:1]):
        start, _ = _tile_at(kernel.first_row + number, span - 2, (images, height - 2, width - 2))
        for block in kernel.repeat(grid[1]):
            channel = tile_start(block, lanes, channels)
            corner = moved(kernel.address(image), [*start, channel], image.strides)
            places = (moved(corner, at, image.strides[1:]) for at in product(range(span), repeat=2))
            tile = [decode(image.element, place.load(lanes)) for place in places]
            first = moved(kernel.address(points), [0, number, channel], points.strides)
            for point, value in enumerate(_transform(layer.matrix, tile)):
                (first + point * points.strides[0]).store(value)


def emit_winograd_output(kernel: Kernel, layer: WinogradOutput) -> None:
    points, size = layer.input, len(layer.matrix)
    *extents, channels = layer.output.shape
    blocks, block_width = layer.bias.shape
    lanes, grid = kernel.target.lanes, points.shape[1:2]
    kernel.cycles = (
        estimate(prod(grid)) * blocks * points.shape[0] * block_width / lanes * CYCLES_PER_POINT
    )
    for (number,) in kernel.share(grid):
        corner, shared = _tile_at(kernel.first_row + number, size, extents)
        may_be_exact = _has_short_inputs(kernel, layer, corner) if layer.has_short_weights else None
        for each in kernel.repeat(blocks):
            block = Block(kernel, layer, [each])
            channel = tile_start(each, block_width, channels)
            first = moved(kernel.address(points), [0, number, channel], points.strides)
            by_vector = []
            for lane in range(0, block_width, lanes):
                places = (first + n * points.strides[0] + lane for n in range(points.shape[0]))
                tile = [place.load(min(lanes, channels - lane)).resize(lanes) for place in places]
                sums = _transform(layer.matrix, tile)
                by_vector.append([total >> layer.shift if layer.shift else total for total in sums])
            if not layer.direct:
                _store_rows(kernel, layer, block, by_vector, [*corner, channel], shared)
                continue
            is_doubtful = _is_doubtful(tile, sums)  # floats have one vector to a block
            _store_rows(kernel, layer, block, by_vector, [*corner, channel], shared)
            with kernel.when(is_doubtful if may_be_exact is None else is_doubtful | may_be_exact):
                _sum_directly(kernel, layer, each, [*corner, channel], shared)


def _is_doubtful(points: Sequence[Value], sums: Sequence[Value]) -> Value:
    """Whether the rounding of a tile's points, or a NaN among them, may show in one of its sums."""
    span = isqrt(len(points))
    probes = (points[row % span * span + column % span] for row, column in product(PROBES, PROBES))
    measure = _in_pairs(operator.add, list(map(abs, probes)))
    least = _in_pairs(Value.minimum, list(map(abs, sums)))
    is_lost = (least < measure * NOISE) | ~(measure < HUGE)  # the latter is true of NaN
    floor = measure * DWARFED
    return is_lost.any() | ((least < floor).any() & ~(least > floor).any())


def _in_pairs(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Reduces a power of two of values, without one long chain of dependent instructions."""
    while len(values) > 1:
        values = list(map(combine, values[::2], values[1::2]))
    return values[0]


def _store_rows(
    kernel: Kernel,
    layer: WinogradOutput,
    block: Block,
    by_vector: Sequence[Sequence[Value]],
    position: Sequence[Index],
    shared: Sequence[Index],
) -> None:
    """Adds the bias to whole rows of a tile's sums, and ends them.

    Tiles round differently, so a pixel must have one owner. A shared one is therefore stored over
    the tile's nearest own pixel, whose right value comes later.
    """
    views, size = (layer.output, *layer.operands), len(layer.matrix)
    biases = [block.bias(vector) for vector in range(len(by_vector))]
    by_pixel = list(zip(*by_vector, strict=True))
    sums = [total + bias for pixel in by_pixel for total, bias in zip(pixel, biases, strict=True)]
    corners = advance(list(map(kernel.address, views)), views, position)
    places = (map(_later, divmod(n, size), shared) for n in range(len(by_pixel)))
    pixels = [advance(corners, views, [0, *place]) for place in places]
    store_pixels(kernel, layer, block, sums, pixels, layer.bias.shape[-1])


def _later(own: int, shared: Index) -> Index:
    return shared.maximum(own) if isinstance(shared, Value) else max(shared, own)


def _has_short_inputs(kernel: Kernel, layer: WinogradOutput, corner: Sequence[Index]) -> Value:
    """Whether some window may hold only values of 8 bits or fewer, such as a mask's or pixels.

    Each window holds one of the tile's middle pixels, so it is enough to look at those. Their first
    few channels nearly always settle it.
    """
    image, middle = layer.direct[0], range(2, max(len(layer.matrix), 3))
    depth, start = image.shape[-1], moved(kernel.address(image), corner, image.strides)
    pixels = [moved(start, at, image.strides[1:]) for at in product(middle, repeat=2)]

    def rounds(pixel: Pointer) -> Value:
        bits = decode(image.element, pixel.load(GLANCE)).bitcast(np.int32)
        return (bits & LOW_HALF).astype(np.bool_).any()

    verdicts = list(map(rounds, pixels))
    more = reduce(operator.and_, verdicts).select(1, kernel.index(ceil_div(depth, GLANCE)))
    for part in kernel.loop(more, verdicts, start=1, may_be_empty=True):
        channel = tile_start(part, GLANCE, depth)
        verdicts[:] = [v | rounds(at + channel) for v, at in zip(verdicts, pixels, strict=True)]
    return ~reduce(operator.and_, verdicts)


def _sum_directly(
    kernel: Kernel,
    layer: WinogradOutput,
    number: Index,
    position: Sequence[Index],
    shared: Sequence[Index],
) -> None:
    """Computes one block of a tile again, as a plain convolution."""
    (image, filter), size, lanes = layer.direct, len(layer.matrix), kernel.target.lanes
    batch, top, left, channel = position
    for turn in kernel.repeat(size // DIRECT_ROWS):
        corner = [batch, top + turn * DIRECT_ROWS, left]
        start = moved(kernel.address(image), corner, image.strides)
        sums = [constant(kernel, 0, np.float32, lanes)] * (DIRECT_ROWS * size)
        for tap in kernel.nest(filter.shape[1:4], sums):
            place = moved(kernel.address(filter), [number, *tap], filter.strides)
            weights = decode(filter.element, place.load(lanes))
            first = moved(start, tap, image.strides[1:]).opaque()
            for pixel, total in enumerate(sums):
                x = moved(first, divmod(pixel, size), image.strides[1:]).load()
                sums[pixel] = weights.multiply_add(decode(image.element, x), total)
        later = shared[0] - turn * DIRECT_ROWS, shared[1]
        _store_rows(
            kernel, layer, Block(kernel, layer, [number]), [sums], [*corner, channel], later
        )


def _tile_at(number: Index, size: int, extents: Sequence[int]) -> tuple[list[Index], list[Index]]:
    """A tile's image, top and left; and how many rows and columns it shares with earlier tiles."""
    images, *sides = extents
    image, *places = unravel(number, [images, *(ceil_div(side, size) for side in sides)])
    starts = [tile_start(place, size, side) for place, side in zip(places, sides, strict=True)]
    shared = [
        place * size - start if exact_quotient(side, size) is None else 0
        for place, start, side in zip(places, starts, sides, strict=True)
    ]
    return [image, *starts], shared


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
