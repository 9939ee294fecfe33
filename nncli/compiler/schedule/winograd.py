"""Winograd's algorithm for filters of 3 or 5 taps a side, as Lavin and Gray apply it.

Each tile of 4×4 or 6×6 inputs is transformed, multiplied point by point with the transformed
filter, and transformed back. For a 3×3 filter, that gives 2×2 or 4×4 outputs, at 4 or 2.25
multiplications each instead of 9. For a 5×5 filter, 6×6 inputs give 2×2 outputs, at 9 instead of
25. An axis with one tap is left as it is.

Integers stay exact. Their tiles are transformed in int16, by matrices of whole numbers, and the
filter is scaled up until it has no fractions. The results are then up to 576 times too large, and
are divided at the end. They may wrap around meanwhile, as long as 64 times a result would not.

With floats, a tile's inputs are mixed and only cancel again up to rounding, so every result has an
error in proportion to the whole tile. A layer therefore never comes here if a comparison or a
rounding reads it, or if its filter is dyadic. And the kernel sums a tile again directly if a result
is not well above that error: an exact zero, or the neighbour of a huge value or of a NaN.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod, sqrt

import numpy as np

from nncli.compiler.ir.formulas import Formula, identity
from nncli.compiler.ir.layers import MatMul, Product
from nncli.compiler.ir.tiled import Matrix, Transform, WinogradInput, WinogradOutput
from nncli.compiler.ir.views import Shape, View, allocate, ceil_div, deferred, literal, packed_by
from nncli.compiler.schedule.bands import Band, tiled_for_a_band
from nncli.compiler.schedule.blocks import ChannelBlocks
from nncli.compiler.schedule.matmul import tile_matmul
from nncli.compiler.schedule.requantization import SumPlan, plan_sums
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.compiler.targets.target import LANE_BYTES, DotProduct, Target
from nncli.model import Array
from nncli.model.extents import estimate, is_fixed, minimum
from nncli.ops.numerics.dyadic import dyadic_rows

# Points that are near 1 in magnitude keep the rounding error near a direct convolution's.
POINTS = {4: (0, 1, -1), 6: (0, sqrt(0.5), -sqrt(0.5), sqrt(2), -sqrt(2))}
"""By the inputs of a tile's side. The last point is at infinity."""
INTEGER_POINTS = {4: (0, 1, -1), 6: (0, 1, -1, 2, -2)}
INTEGER_SCALES = {1: 1, 4: 2, 6: 24}
"""On each axis, the common denominator of the filter's transform."""
FEWEST_CHANNELS = 8
TRANSFORM_COST = 6
"""Of moving one point of one channel through a transform, in multiplications."""
WEIGHT_COST = 12
"""Of fetching one weight from beyond the caches, in multiplications."""
PIXELS_WORTH_SHIPPING = 64 * 64
"""Transformed bytes take 3.6 or 8 times the room, and most weights are in layers with fewer pixels.
There a library takes only the smaller tile, and only if its CPU cannot multiply bytes directly."""
FAINT = 2**-11
"""Training leaves some channels below this, where their weights are a few steps of float16."""
LOW_BYTE = 0xFF
BAND_HEIGHTS = (48, 36, 24, 12)
"""In tiles. Each is a multiple of every usual height of a product's tile."""
FEWEST_BANDS = 4
CACHES_OF_POINTS = 16
"""Points of this many times the second-level cache cost more to fetch than the weights do."""


@dataclass(frozen=True)
class Tile:
    """Each pair is for the rows and for the columns."""

    taps: Shape
    span: int

    @property
    def spans(self) -> Shape:
        """Its inputs, and as many points."""
        return tuple(self.span if taps > 1 else 1 for taps in self.taps)

    @property
    def sizes(self) -> Shape:
        """Its outputs."""
        return tuple(self.span - taps + 1 if taps > 1 else 1 for taps in self.taps)

    @property
    def divisor(self) -> int:
        return prod(INTEGER_SCALES[span] for span in self.spans)

    def count(self, batch: int, *sides: int) -> int:
        return batch * prod(map(ceil_div, sides, self.sizes))

    def matrices(self, is_float: bool) -> list[tuple[Matrix, ...]]:
        """The pairs of transforms for the input, for the filter and for the output."""
        make = _float_matrices if is_float else _integer_matrices
        axes = (make(self.span, taps) if taps > 1 else (np.eye(1),) * 3 for taps in self.taps)
        return list(zip(*axes, strict=True))


def has_winograd_shape(layer: MatMul) -> bool:
    x = layer.input
    if layer.batch_rank or x.rank != 6 or not layer.weights.is_constant:
        return False
    if layer.weights.element.is_compact_float:  # transformed, they would be 16 times as large
        return False
    axes = [axis for axis in (1, 2) if x.shape[axis + 2] != 1]
    slides = all(x.shape[n + 2] in (3, 5) and x.strides[n] == x.strides[n + 2] for n in axes)
    return bool(axes) and slides and min(x.shape[-1], layer.weights.shape[0]) >= FEWEST_CHANNELS


def winograd_tile(target: Target, layer: MatMul, dot: DotProduct, plan: SumPlan) -> Tile | None:
    """The best tile. None where a direct convolution is as quick, or is needed."""
    if not has_winograd_shape(layer):
        return None
    *taps, depth = layer.input.shape[3:]
    # Other filters gain less: no more than float16 gives, and nothing on short sequences.
    if taps != [3, 3] and (target.is_relaxed or not is_fixed(*layer.output.shape[1:])):
        return None
    *pixels, channels = map(estimate, layer.output.shape)
    wide = _product_of_points(target, dot)
    slowdown, vector = dot.group / wide.group, target.lanes * wide.sums_per_register
    transforms = TRANSFORM_COST * slowdown * (max(depth, vector) + max(channels, vector))

    def cost(tile: Tile | None) -> float:
        if tile is None:
            return prod(taps) * depth * channels * (prod(pixels) + WEIGHT_COST) / slowdown
        products = depth * channels * (tile.count(*pixels) + WEIGHT_COST)
        return 1.1 * prod(tile.spans) * (products + transforms * tile.count(*pixels))

    tiles = (Tile(tuple(taps), span) for span in POINTS if span > max(taps))
    fitting = (tile for tile in tiles if all(map(operator.le, tile.sizes, pixels[1:])))
    ranked = sorted([None, *fitting], key=cost)
    if dot.total.kind != "f":
        if target.machine.triple and prod(pixels) < PIXELS_WORTH_SHIPPING:
            ranked = [tile for tile in ranked if tile is None or (tile.span == 4 and slowdown == 1)]
        return next(tile for tile in ranked if tile is None or _stays_exact(layer, plan, tile))
    return None if not ranked[0] or layer.is_stepped or _is_designed(layer.weights) else ranked[0]


def _product_of_points(target: Target, direct: DotProduct) -> DotProduct:
    """Transformed bytes need 16 bits."""
    return direct if direct.input.kind == "f" else target.integer_products[-1]


def _stays_exact(layer: MatMul, plan: SumPlan, tile: Tile) -> bool:
    """Whether the points fit in int16, and the results in int32 once they have no odd factor."""
    x, weights, divisor = layer.input.element, layer.weights.array(), tile.divisor
    peaks = max(-x.lowest, x.highest), max(-int(weights.min()), int(weights.max()))
    gains = (abs(np.kron(*pair)).sum(axis=1).max() for pair in tile.matrices(is_float=False)[:2])
    points_fit = all(peak * gain < 2**15 for peak, gain in zip(peaks, gains, strict=True))
    if not points_fit or not layer.bias.is_constant:
        return False
    # The bias joins a sum only after the division, so it cannot cancel any of it.
    largest = plan.largest_sum + int(abs(layer.bias.array().astype(np.int64)).max())
    return largest * (divisor & -divisor) < 2**31


def _is_designed(filter: View) -> bool:
    """Whether some channel's sums of whole numbers are exact, whoever reads them."""
    rows = filter.array().reshape(filter.shape[0], -1)
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    if not 0 < peaks.max() < np.inf:
        return True
    matters = peaks > (FAINT if peaks.max() > FAINT else 0)
    return bool((dyadic_rows(rows) & matters).any())


def tile_winograd(
    build: Scheduler,
    layer: MatMul,
    dot: DotProduct,
    plan: SumPlan,
    tile: Tile,
    directly: Callable[[], None],
) -> None:
    """`directly` adds the layers for an image that turns out too small."""
    if dot.input.itemsize == 1:
        dot = _product_of_points(build.target, dot)
        plan = plan_sums(build.target, layer, dot)
    else:
        layer = replace(layer, input=build.stored_input(layer.input, dot.input))
    batch, height, width, _ = layer.output.shape
    tiles = tile.count(batch, height, width)
    band = _band_height(build.target, layer, prod(tile.spans), estimate(tiles))
    margin = minimum(minimum(height - tile.sizes[0], width - tile.sizes[1]), tiles - (band or 0))
    build.either(
        margin, partial(_add_winograd, build, layer, dot, plan, tile, tiles, band), directly
    )


def _band_height(target: Target, layer: MatMul, points: int, tiles: int) -> int | None:
    """How many tiles to take through all three layers at once, so that their points stay in the
    cache. None if the tiles are few. Many weights are fetched again for each band, so it is tall.
    """
    channels, *_, depth = layer.weights.shape
    tile_bytes = points * (depth * layer.input.dtype.itemsize + channels * LANE_BYTES)
    weight_bytes = points * depth * channels * layer.input.dtype.itemsize
    if weight_bytes > 2 * target.l2_bytes:
        height, caches = BAND_HEIGHTS[0], CACHES_OF_POINTS
    else:
        fitting = (each for each in BAND_HEIGHTS if each * tile_bytes <= target.l2_bytes // 3)
        height, caches = next(fitting, BAND_HEIGHTS[-1]), 2
    is_large = tiles >= FEWEST_BANDS * height and tiles * tile_bytes > caches * target.l2_bytes
    return height if is_large else None


def _add_winograd(
    build: Scheduler,
    layer: MatMul,
    dot: DotProduct,
    plan: SumPlan,
    tile: Tile,
    tiles: int,
    band_height: int | None,
) -> None:
    is_float, count = dot.total.kind == "f", prod(tile.spans)
    to_points, filter_to_points, from_points = tile.matrices(is_float)
    channels, depth = layer.output.shape[-1], layer.input.shape[-1]
    image = layer.input.pick(3, 0).pick(3, 0)
    for axis, taps in enumerate(tile.taps, start=1):
        image = image.slice(axis, 0, image.shape[axis] + taps - 1)

    def points(dtype: np.dtype[np.generic], channels: int) -> View:
        """`[point, tile, channels]`. A spare point keeps tiles out of each other's cache sets."""
        spaced = allocate(dtype, (count + 1, band_height or tiles, channels), (1, 0, 2))
        return spaced.slice(0, 0, count)

    spread, transforms = points(layer.input.dtype, depth), tuple(map(_pairs_last, to_points))
    forward = WinogradInput(output=spread, input=image, transforms=transforms, sizes=tile.sizes)
    products = MatMul(
        output=points(dot.total, channels),
        input=spread,
        weights=_filter_points(layer.weights, np.kron(*filter_to_points)),
        bias=literal(np.zeros((1, channels), dot.total)),
        epilogue=Formula.trace(identity, dot.total),
    )
    vectors = min(dot.sums_per_register, ceil_div(channels, build.target.lanes))
    blocks = ChannelBlocks(channels, vectors * build.target.lanes)
    inverse = WinogradOutput(
        output=layer.output,
        input=products.output,
        transforms=tuple(map(_pairs_first, from_points)),
        divisor=1 if is_float else tile.divisor,
        epilogue=layer.epilogue,
        operands=layer.operands,
        bias=blocks.packed(build, plan.bias),
        requantizer=plan.requantizer,
        parameters=blocks.parameters(plan),
    )
    if is_float:
        filter = blocks.split_axis(build, layer.weights, 0).transpose((0, 2, 3, 4, 1))
        terms = prod(tile.taps) * depth
        packing = blocks.packing(layer.weights, 0, lambda: np.arange(terms)[:, None])
        direct = image, packed_by(deferred(filter.element, filter.shape, filter.array), packing)
        inverse = replace(inverse, direct=direct, has_short_weights=_are_short(layer.weights))

    def multiply(layer: Product) -> None:
        assert isinstance(layer, MatMul)
        tile_matmul(build, layer, dot, SumPlan(layer.bias))

    if band_height is None:
        build.add(forward)
        multiply(products)
        build.add(inverse)
        return
    private = {view.buffer: replace(view.buffer) for view in (spread, products.output)}
    band = Band((tiles,), band_height, private)
    body = forward, tiled_for_a_band(build, products, multiply), inverse
    build.add(band.layer(layer.output, [each.with_views(band.part) for each in body]))


def _are_short(weights: View) -> bool:
    return not any((part.view(np.int32) & LOW_BYTE).any() for part in weights.array())


def _filter_points(weights: View, to_points: Array) -> View:
    def transform() -> Array:
        taps = weights.array().transpose(1, 2, 0, 3).reshape(to_points.shape[1], -1)
        return np.asarray(to_points @ taps, weights.dtype)

    return deferred(weights.dtype, (len(to_points), weights.shape[0], weights.shape[3]), transform)


def _matrices(points: Sequence[float], taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """The transforms of the input, the filter and the output, by Toom-Cook interpolation."""

    def evaluation(terms: int) -> Matrix:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(points, terms, increasing=True), at_infinity])

    interpolation = np.linalg.inv(evaluation(len(points) + 1)).T.round(12)
    # Each row's last factor moves to the filter, whose transform is free.
    factors = _last_factors(interpolation)
    return interpolation / factors, evaluation(taps) * factors, evaluation(len(points) + 2 - taps).T


def _last_factors(matrix: Array) -> Matrix:
    return np.array([[row[row != 0][-1]] for row in matrix])


def _float_matrices(span: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    return _matrices(POINTS[span], taps)


def _integer_matrices(span: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    to_points, filter_to_points, from_points = _matrices(INTEGER_POINTS[span], taps)
    filter_to_points *= INTEGER_SCALES[span]
    if span == 6:  # a corner tap would be multiplied by 576, so the output takes a share of that
        filter_to_points[-1] /= 4
        from_points[:, -1] *= 4
    return to_points.round(), filter_to_points.round(), from_points.round()


def _butterflies(span: int) -> Matrix:
    """Takes the sum and the difference of each pair of opposite points."""
    matrix = np.eye(span)
    for first in range(1, span - 1, 2):
        matrix[first : first + 2, first : first + 2] = [[1, 1], [1, -1]]
    return matrix


def _pairs_last(to_points: Matrix) -> Transform:
    """Opposite points share a sum of the even inputs, and one of the odd inputs."""
    butterflies = _butterflies(len(to_points))
    shared = np.linalg.solve(butterflies, to_points).round(9)
    factors = _last_factors(shared)
    return Transform(shared / factors, butterflies * factors.T)


def _pairs_first(from_points: Matrix) -> Transform:
    """Each output needs only the sum of two opposite points, or only their difference."""
    butterflies = _butterflies(from_points.shape[1])
    return Transform(butterflies, (from_points @ np.linalg.inv(butterflies)).round(9))
