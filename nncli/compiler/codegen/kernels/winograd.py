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
PROBES = (0, 1, 4, 5)
"""The rows and columns of the points that measure a 6×6 tile. Every input reaches some."""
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
    image, points, (down, across) = layer.input, layer.output, layer.transforms
    images, height, width, channels = image.shape
    outputs = images, height - down.span + layer.sizes[0], width - across.span + layer.sizes[1]
    lanes = min(kernel.target.lanes_of(image.dtype), channels)
    grid = [points.shape[1], ceil_div(channels, lanes)]
    kernel.cycles = estimate(prod(grid)) * points.shape[0] * CYCLES_PER_POINT

    def load(pixel: Pointer) -> Value:
        _fetch_ahead(kernel, image, pixel)
        return decode(image.element, pixel.load(lanes))

    for (number,) in kernel.share(grid[:1]):
        start, _ = _tile_at(kernel.first_row + number, layer.sizes, outputs)
        for block in kernel.repeat(grid[1]):
            channel = tile_start(block, lanes, channels)
            corner = kernel.address(image, [*start, channel])
            rows = _transformed(kernel, layer.transforms, load, corner, image.strides[1:3])
            first = kernel.address(points, [0, number, channel])
            for row in kernel.repeat(down.size):
                own = moved(first, [row], [across.size * points.strides[0]]).opaque()
                for column, value in enumerate(rows(row)):
                    (own + column * points.strides[0]).store(value)


def emit_winograd_output(kernel: Kernel, layer: WinogradOutput) -> None:
    points, (down, across) = layer.input, layer.transforms
    *extents, channels = layer.output.shape
    blocks, block_width = layer.bias.shape
    lanes, (count, tiles, _) = kernel.target.lanes, points.shape
    kernel.cycles = estimate(tiles) * blocks * count * block_width / lanes * CYCLES_PER_POINT
    strides = across.span * points.strides[0], points.strides[0]
    probes = list(product(range(down.span), range(across.span)))
    if len(probes) > len(PROBES) ** 2:
        probes = list(product(PROBES, PROBES))

    def load(lane: int, point: Pointer) -> Value:
        return (point + lane).load(min(lanes, channels - lane)).resize(lanes)

    for (number,) in kernel.share([tiles]):
        corner, shared = _tile_at(kernel.first_row + number, (down.size, across.size), extents)
        may_be_exact = _has_short_inputs(kernel, layer, corner) if layer.has_short_weights else None
        for each in kernel.repeat(blocks):
            block = Block(kernel, layer, [each])
            channel = tile_start(each, block_width, channels)
            first = kernel.address(points, [0, number, channel])
            by_vector = [
                _transformed(kernel, layer.transforms, partial(load, lane), first, strides)
                for lane in range(0, block_width, lanes)
            ]
            least = [constant(kernel, np.inf, np.float32, lanes)] if layer.direct else []
            for row in kernel.repeat(down.size, least):
                sums = [[_divided(n, layer.divisor) for n in rows(row)] for rows in by_vector]
                if layer.direct:  # floats have one vector to a block
                    least[0] = least[0].minimum(_in_pairs(Value.minimum, list(map(abs, sums[0]))))
                _store_rows(kernel, layer, block, sums, [*corner, channel], shared, row)
            if not layer.direct:
                continue
            measured = [load(0, moved(first, at, strides)) for at in probes]
            is_doubtful = _is_doubtful(measured, *least)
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
    """Reduces values without one long chain of dependent instructions."""
    while len(values) > 1:
        values = [*map(combine, values[::2], values[1::2]), *values[len(values) & -2 :]]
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
    views, size = (layer.output, *layer.operands), layer.transforms[1].size
    biases = [block.bias(vector) for vector in range(len(by_vector))]
    by_pixel = list(zip(*by_vector, strict=True))
    sums = [total + bias for pixel in by_pixel for total, bias in zip(pixel, biases, strict=True)]
    corners = kernel.addresses(views, position)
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
    image, filter = layer.direct
    axes = zip(filter.shape[1:3], layer.transforms, strict=True)
    middles = (range(taps - 1, max(transform.size, taps)) for taps, transform in axes)
    depth, start = image.shape[-1], kernel.address(image, corner)
    pixels = [moved(start, at, image.strides[1:]) for at in product(*middles)]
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
    (image, filter), (down, across), lanes = layer.direct, layer.transforms, kernel.target.lanes
    rows, size = min(down.size, DIRECT_ROWS), across.size
    batch, top, left, _ = position
    for turn in kernel.repeat(down.size // rows):
        corner = [batch, top + turn * rows, left]
        start = kernel.address(image, corner)
        sums = [constant(kernel, 0, np.float32, lanes)] * (rows * size)
        for tap in kernel.nest(filter.shape[1:4], sums):
            place = kernel.address(filter, [number, *tap])
            weights = decode(filter.element, place.load(lanes))
            first = moved(start, tap, image.strides[1:]).opaque()
            for pixel, total in enumerate(sums):
                x = moved(first, divmod(pixel, size), image.strides[1:]).load()
                sums[pixel] = weights.multiply_add(decode(image.element, x), total)
        block = Block(kernel, layer, [number])
        _store_rows(kernel, layer, block, [sums], position, shared, turn * rows)


def _tile_at(
    number: Index, sizes: Sequence[int], extents: Sequence[int]
) -> tuple[list[Index], list[Index]]:
    """A tile's image, top and left; and how many rows and columns it shares with earlier tiles."""
    images, *sides = extents
    image, *places = unravel(number, [images, *map(ceil_div, sides, sizes)])
    starts = list(map(tile_start, places, sizes, sides))
    shared = [
        place * size - start if exact_quotient(side, size) is None else 0
        for place, start, size, side in zip(places, starts, sizes, sides, strict=True)
    ]
    return [image, *starts], shared


def _transformed(
    kernel: Kernel,
    transforms: Sequence[Transform],
    load: Callable[[Pointer], Value],
    corner: Pointer,
    strides: Sequence[int],
) -> Callable[[Index], list[Value]]:
    """Transforms a tile's columns. Gives a function that then transforms one row of the results.

    A tile would not fit the registers anyway, and loops make far less code to compile.
    """
    down, across = transforms
    columns = range(across.span)
    if down.span == 1:
        return lambda _: _apply(across, [load(corner + n * strides[1]) for n in columns])
    for column in kernel.loop(across.span):
        top = moved(corner, [0, column], strides).opaque()
        results = _apply(down, [load(top + row * strides[0]) for row in range(down.span)])
        lanes, dtype = results[0].lanes, results[0].dtype
        kept = kernel.stack(down.size * across.span * lanes * dtype.itemsize, dtype)
        for row, value in enumerate(results):
            moved(kept, [row, column], [across.span * lanes, lanes]).store(value)

    def transform_row(row: Index) -> list[Value]:
        first = moved(kept, [row], [across.span * lanes])
        return _apply(across, [(first + column * lanes).load(lanes) for column in columns])

    return transform_row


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
