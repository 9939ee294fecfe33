"""The kernels for Winograd's two transforms. `schedule/winograd.py` explains the algorithm."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import prod

import numpy as np

from nncli.compiler.codegen.indexing import advance, moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel, decode
from nncli.compiler.codegen.kernels.tiles import Block, store_pixels
from nncli.compiler.codegen.values import Index, Pointer, Value, constant
from nncli.compiler.ir.tiled import Matrix, Transform, WinogradInput, WinogradOutput
from nncli.compiler.ir.views import View, ceil_div
from nncli.model.extents import estimate, exact_quotient

CYCLES_PER_POINT = 4
GLANCE = 16
"""The channels of a pixel that are examined at once."""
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
PIXELS_AHEAD = 32
CACHES_OF_IMAGE = 12
"""An image of this many times the second-level cache comes from main memory."""


def emit_winograd_input(kernel: Kernel, layer: WinogradInput) -> None:
    image, points, span = layer.input, layer.output, layer.transform.size
    images, height, width, channels = image.shape
    lanes = min(kernel.target.vector_bytes // image.dtype.itemsize, channels)
    grid = [points.shape[1], ceil_div(channels, lanes)]
    kernel.cycles = estimate(prod(grid)) * span**2 * CYCLES_PER_POINT

    def load(pixel: Pointer) -> Value:
        _fetch_ahead(kernel, image, pixel)
        return decode(image.element, pixel.load(lanes))

    for (number,) in kernel.share(grid[:1]):
        start, _ = _tile_at(kernel.first_row + number, span - 2, (images, height - 2, width - 2))
        for block in kernel.repeat(grid[1]):
            channel = tile_start(block, lanes, channels)
            corner = moved(kernel.address(image), [*start, channel], image.strides)
            halfway = _columns_transformed(
                kernel, layer.transform, load, corner, image.strides[1:3]
            )
            first = moved(kernel.address(points), [0, number, channel], points.strides)
            for row in kernel.repeat(span):
                own = moved(first, [row], [span * points.strides[0]]).opaque()
                for column, value in enumerate(_apply(layer.transform, halfway(row))):
                    (own + column * points.strides[0]).store(value)


def emit_winograd_output(kernel: Kernel, layer: WinogradOutput) -> None:
    points, size = layer.input, layer.transform.size
    *extents, channels = layer.output.shape
    blocks, block_width = layer.bias.shape
    lanes, grid = kernel.target.lanes, points.shape[1:2]
    kernel.cycles = (
        estimate(prod(grid)) * blocks * points.shape[0] * block_width / lanes * CYCLES_PER_POINT
    )
    strides = (size + 2) * points.strides[0], points.strides[0]

    def load(lane: int, point: Pointer) -> Value:
        return (point + lane).load(min(lanes, channels - lane)).resize(lanes)

    for (number,) in kernel.share(grid):
        corner, shared = _tile_at(kernel.first_row + number, size, extents)
        may_be_exact = _has_short_inputs(kernel, layer, corner) if layer.has_short_weights else None
        for each in kernel.repeat(blocks):
            block = Block(kernel, layer, [each])
            channel = tile_start(each, block_width, channels)
            first = moved(kernel.address(points), [0, number, channel], points.strides)
            halfway = [
                _columns_transformed(kernel, layer.transform, partial(load, lane), first, strides)
                for lane in range(0, block_width, lanes)
            ]
            # Floats have one vector to a block.
            least = [constant(kernel, np.inf, np.float32, lanes)] if layer.direct else []
            for row in kernel.repeat(size, least):
                lines = (_apply(layer.transform, vector(row)) for vector in halfway)
                sums = [[_divided(total, layer.divisor) for total in line] for line in lines]
                if layer.direct:
                    least[0] = least[0].minimum(_in_pairs(Value.minimum, list(map(abs, sums[0]))))
                _store_rows(kernel, layer, block, sums, [*corner, channel], shared, row)
            if not layer.direct:
                continue
            places = product([probe % (size + 2) for probe in PROBES], repeat=2)
            is_doubtful = _is_doubtful(
                [load(0, moved(first, at, strides)) for at in places], *least
            )
            with kernel.when(is_doubtful if may_be_exact is None else is_doubtful | may_be_exact):
                _sum_directly(kernel, layer, each, [*corner, channel], shared)


def _fetch_ahead(kernel: Kernel, image: View, pixel: Pointer) -> None:
    """A transform walks several rows in short bursts, which the CPU does not foresee."""
    is_large = estimate(image.buffer.nbytes) > CACHES_OF_IMAGE * kernel.target.l2_bytes
    if is_large and image.strides[-1] == 1:
        (pixel + PIXELS_AHEAD * image.strides[2]).prefetch()


def _divided(total: Value, divisor: int) -> Value:
    """The exact quotient. An odd number has an inverse among the integers that wrap around."""
    shift = (divisor & -divisor).bit_length() - 1
    if (odd := divisor >> shift) > 1:
        total = total * int(np.uint32(pow(odd, -1, 2**32)).view(np.int32))
    return total >> shift if shift else total


def _is_doubtful(probes: Sequence[Value], least: Value) -> Value:
    """Whether the rounding of a tile's points, or a NaN among them, may show in its least sum."""
    measure = _in_pairs(operator.add, list(map(abs, probes)))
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
    first_row: Index,
) -> None:
    """Adds the bias to whole rows of a tile's sums, and ends them.

    Tiles round differently, so a pixel must have one owner. A shared one is therefore stored over
    the tile's nearest own pixel, whose right value comes later.
    """
    views, size = (layer.output, *layer.operands), layer.transform.size
    biases = [block.bias(vector) for vector in range(len(by_vector))]
    by_pixel = list(zip(*by_vector, strict=True))
    sums = [total + bias for pixel in by_pixel for total, bias in zip(pixel, biases, strict=True)]
    corners = advance(list(map(kernel.address, views)), views, position)
    pixels: list[list[Pointer]] = []
    for row in range(len(by_pixel) // size):
        starts = advance(corners, views, [0, _later(first_row + row, shared[0])])
        starts = [start.opaque() for start in starts]
        pixels += (advance(starts, views, [0, 0, _later(n, shared[1])]) for n in range(size))
    for pixel in pixels:
        for view, pointer in zip(views, pixel, strict=True):
            _fetch_ahead(kernel, view, pointer)
    store_pixels(kernel, layer, block, sums, pixels, layer.bias.shape[-1])


def _later(own: Index, shared: Index) -> Index:
    """Only a tile whose place is known while compiling has an integer `shared`, and that is 0."""
    return shared.maximum(own) if isinstance(shared, Value) else own


def _has_short_inputs(kernel: Kernel, layer: WinogradOutput, corner: Sequence[Index]) -> Value:
    """Whether some window may hold only values of 8 bits or fewer, such as a mask's or pixels.

    Each window holds one of the tile's middle pixels, so it is enough to look at those. Their first
    few channels nearly always settle it.
    """
    image, middle = layer.direct[0], range(2, max(layer.transform.size, 3))
    depth, start = image.shape[-1], moved(kernel.address(image), corner, image.strides)
    pixels = [moved(start, at, image.strides[1:]) for at in product(middle, repeat=2)]
    glance = min(GLANCE, depth)

    def rounds(pixel: Pointer) -> Value:
        bits = decode(image.element, pixel.load(glance)).bitcast(np.int32)
        return (bits & LOW_HALF).astype(np.bool_).any()

    verdicts = list(map(rounds, pixels))
    more = reduce(operator.and_, verdicts).select(1, kernel.index(ceil_div(depth, glance)))
    for part in kernel.loop(more, verdicts, start=1, may_be_empty=True):
        channel = tile_start(part, glance, depth)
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
    (image, filter), size, lanes = layer.direct, layer.transform.size, kernel.target.lanes
    batch, top, left, _ = position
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
        block = Block(kernel, layer, [number])
        _store_rows(kernel, layer, block, [sums], position, shared, turn * DIRECT_ROWS)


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


def _columns_transformed(
    kernel: Kernel,
    transform: Transform,
    load: Callable[[Pointer], Value],
    corner: Pointer,
    strides: Sequence[int],
) -> Callable[[Index], list[Value]]:
    """Transforms a tile's columns. Gives a function that loads a row of the results.

    A tile would not fit the registers anyway, and loops make far less code to compile.
    """
    span = transform.first.shape[1]
    for column in kernel.loop(span):
        top = moved(corner, [0, column], strides).opaque()
        results = _apply(transform, [load(top + row * strides[0]) for row in range(span)])
        lanes, dtype = results[0].lanes, results[0].dtype
        kept = kernel.stack(transform.size * span * lanes * dtype.itemsize).cast(dtype)
        for row, value in enumerate(results):
            moved(kept, [row, column], [span * lanes, lanes]).store(value)

    def load_row(row: Index) -> list[Value]:
        first = moved(kept, [row], [span * lanes])
        return [(first + column * lanes).load(lanes) for column in range(span)]

    return load_row


def _apply(transform: Transform, values: Sequence[Value]) -> list[Value]:
    return _multiply(transform.second, _multiply(transform.first, values))


def _multiply(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    results = []
    for row in matrix:
        terms = [(float(factor), value) for factor, value in zip(row, values, strict=True)]
        (first, total), *rest = sorted(terms, key=lambda term: (term[0] != 1, term[0] == 0))
        total = total if first == 1 else total * first
        for factor, value in rest:
            if abs(factor) == 1:
                total = total + value if factor > 0 else total - value
            elif factor and value.dtype.kind == "f":
                total = value.multiply_add(factor, total)
            elif factor:
                total = total + value * factor if factor > 0 else total - value * -factor
        results.append(total)
    return results
