"""Winograd's algorithm for 3×3 convolutions, as Lavin and Gray apply it.

Each tile of `size + 2` squared inputs is transformed, multiplied point by point with the
transformed filter, and transformed back into `size` squared outputs. That takes 4 (for size 2)
or 2.25 (for size 4) multiplications for each output instead of 9.

Integers stay exact. Their tiles are transformed in int16, by matrices of whole numbers, and the
filter is scaled up until it has no fractions. The results are then 4 or 576 times too large, and
are divided at the end. They may wrap around meanwhile, as long as 4 or 64 times a result would not.

With floats, a tile's inputs are mixed and only cancel again up to rounding, so every result has an
error in proportion to the whole tile. A layer therefore never comes here if a comparison or a
rounding reads it, or if its filter is dyadic. And the kernel sums a tile again directly if a result
is not well above that error: an exact zero, or the neighbour of a huge value or of a NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from nncli.compiler.ir.formulas import Formula, identity
from nncli.compiler.ir.layers import MatMul, Product
from nncli.compiler.ir.tiled import Matrix, Transform, WinogradInput, WinogradOutput
from nncli.compiler.ir.views import View, allocate, ceil_div, deferred, literal, packed_by
from nncli.compiler.schedule.bands import Band, tiled_for_a_band
from nncli.compiler.schedule.blocks import ChannelBlocks
from nncli.compiler.schedule.matmul import tile_matmul
from nncli.compiler.schedule.requantization import SumPlan, plan_sums
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.compiler.targets.target import LANE_BYTES, DotProduct, Target
from nncli.model import Array
from nncli.model.extents import estimate, minimum
from nncli.ops.numerics.dyadic import dyadic_rows

# Points that are near 1 in magnitude keep the rounding error near a direct convolution's.
POINTS = {2: (0, 1, -1), 4: (0, sqrt(0.5), -sqrt(0.5), sqrt(2), -sqrt(2))}
INTEGER_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}
INTEGER_SCALES = {2: 2, 4: 24}
"""On each axis, the common denominator of the filter's transform."""
FEWEST_CHANNELS = 8
TRANSFORM_COST = 6
"""Of moving one point of one channel through a transform, in multiplications."""
WEIGHT_COST = 12
"""Of fetching one weight from beyond the caches, in multiplications."""
FAINT = 2**-11
"""Training leaves some channels below this, where their weights are a few steps of float16."""
LOW_BYTE = 0xFF
BAND_HEIGHTS = (48, 36, 24, 12)
"""In tiles. Each is a multiple of every usual height of a product's tile."""
FEWEST_BANDS = 4
CACHES_OF_POINTS = 16
"""Points of this many times the second-level cache cost more to fetch than the weights do."""


def has_winograd_shape(layer: MatMul) -> bool:
    x = layer.input
    is_3x3 = layer.batch_rank == 0 and x.rank == 6 and x.shape[3:5] == (3, 3)
    if not is_3x3 or x.strides[1:3] != x.strides[3:5] or not layer.weights.is_constant:
        return False
    if layer.weights.element.is_compact_float:  # transformed, they would be 16 times as large
        return False
    return min(x.shape[-1], layer.weights.shape[0]) >= FEWEST_CHANNELS


def winograd_size(target: Target, layer: MatMul, dot: DotProduct, plan: SumPlan) -> int | None:
    """The best size of tile. None where a direct convolution is as quick, or is needed."""
    if not has_winograd_shape(layer):
        return None
    (batch, height, width, channels), depth = (
        map(estimate, layer.output.shape),
        layer.input.shape[-1],
    )
    wide = _product_of_points(target, dot)
    slowdown, vector = dot.group / wide.group, target.lanes * wide.sums_per_register
    transforms = TRANSFORM_COST * slowdown * (max(depth, vector) + max(channels, vector))

    def cost(size: int | None) -> float:
        if size is None:
            return 9 * depth * channels * (batch * height * width + WEIGHT_COST) / slowdown
        tiles = batch * ceil_div(height, size) * ceil_div(width, size)
        products = depth * channels * (tiles + WEIGHT_COST)
        return 1.1 * (size + 2) ** 2 * (products + transforms * tiles)

    sizes = sorted([None, *(size for size in POINTS if size <= min(height, width))], key=cost)
    if dot.input.kind != "f":
        return next(size for size in sizes if size is None or _stays_exact(layer, plan, size))
    best = sizes[0]
    return None if not best or layer.is_stepped or _is_designed(layer.weights) else best


def _product_of_points(target: Target, direct: DotProduct) -> DotProduct:
    """Transformed bytes need 16 bits."""
    return direct if direct.input.kind == "f" else target.integer_products[-1]


def _stays_exact(layer: MatMul, plan: SumPlan, size: int) -> bool:
    """Whether the points fit in int16, and the results in int32 once they have no odd factor."""
    to_points, filter_to_points, _ = _integer_matrices(size)
    x, weights, divisor = layer.input.element, layer.weights.array(), INTEGER_SCALES[size] ** 2
    peaks = max(-x.lowest, x.highest), max(-int(weights.min()), int(weights.max()))
    gains = (abs(matrix).sum(axis=1).max() ** 2 for matrix in (to_points, filter_to_points))
    points_fit = all(peak * gain < 2**15 for peak, gain in zip(peaks, gains, strict=True))
    return points_fit and plan.largest_sum * (divisor & -divisor) < 2**31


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
    size: int,
    directly: Callable[[], None],
) -> None:
    """`directly` adds the layers for an image that turns out too small."""
    if dot.input.itemsize == 1:
        dot = _product_of_points(build.target, dot)
        plan = plan_sums(build.target, layer, dot)
    else:
        layer = replace(layer, input=build.stored_input(layer.input, dot.input))
    batch, height, width, _ = layer.output.shape
    tiles = batch * ceil_div(height, size) * ceil_div(width, size)
    band = _band_height(build.target, layer, size, estimate(tiles))
    margin = minimum(minimum(height, width) - size, tiles - (band or 0))
    build.either(
        margin, partial(_add_winograd, build, layer, dot, plan, size, tiles, band), directly
    )


def _band_height(target: Target, layer: MatMul, size: int, tiles: int) -> int | None:
    """How many tiles to take through all three layers at once, so that their points stay in the
    cache. None if the tiles are few. Many weights are fetched again for each band, so it is tall.
    """
    points, (channels, *_, depth) = (size + 2) ** 2, layer.weights.shape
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
    size: int,
    tiles: int,
    band_height: int | None,
) -> None:
    is_integer = dot.input.kind != "f"
    to_points, filter_to_points, from_points = (
        _integer_matrices(size) if is_integer else _matrices(POINTS[size])
    )
    (_, height, width, channels), depth = layer.output.shape, layer.input.shape[-1]
    image = layer.input.pick(3, 0).pick(3, 0).slice(1, 0, height + 2).slice(2, 0, width + 2)

    def points(dtype: np.dtype[np.generic], channels: int) -> View:
        """`[point, tile, channels]`. A spare point keeps tiles out of each other's cache sets."""
        spaced = allocate(
            dtype, (len(to_points) ** 2 + 1, band_height or tiles, channels), (1, 0, 2)
        )
        return spaced.slice(0, 0, len(to_points) ** 2)

    spread = points(layer.input.dtype, depth)
    forward = WinogradInput(output=spread, input=image, transform=_pairs_last(to_points))
    products = MatMul(
        output=points(dot.total, channels),
        input=spread,
        weights=_filter_points(layer.weights, filter_to_points),
        bias=literal(np.zeros((1, channels), dot.total)),
        epilogue=Formula.trace(identity, dot.total),
    )
    vectors = min(dot.sums_per_register, ceil_div(channels, build.target.lanes))
    blocks = ChannelBlocks(channels, vectors * build.target.lanes)
    inverse = WinogradOutput(
        output=layer.output,
        input=products.output,
        transform=_pairs_first(from_points),
        divisor=INTEGER_SCALES[size] ** 2 if is_integer else 1,
        epilogue=layer.epilogue,
        operands=layer.operands,
        bias=blocks.packed(build, plan.bias),
        requantizer=plan.requantizer,
        parameters=blocks.parameters(plan),
    )
    if not is_integer:
        taps = blocks.split_axis(build, layer.weights, 0).transpose((0, 2, 3, 4, 1))
        packing = blocks.packing(layer.weights, 0, lambda: np.arange(9 * depth)[:, None])
        direct = image, packed_by(deferred(taps.element, taps.shape, taps.array), packing)
        inverse = replace(inverse, direct=direct, has_short_weights=_are_short(layer.weights))

    def tile(layer: Product) -> None:
        assert isinstance(layer, MatMul)
        tile_matmul(build, layer, dot, SumPlan(layer.bias))

    if band_height is None:
        build.add(forward)
        tile(products)
        build.add(inverse)
        return
    private = {view.buffer: replace(view.buffer) for view in (spread, products.output)}
    band = Band((tiles,), band_height, private)
    body = forward, tiled_for_a_band(build, products, tile), inverse
    build.add(band.layer(layer.output, [each.with_views(band.part) for each in body]))


def _are_short(weights: View) -> bool:
    return not any((part.view(np.int32) & LOW_BYTE).any() for part in weights.array())


def _filter_points(weights: View, to_points: Matrix) -> View:
    both_axes = np.kron(to_points, to_points)

    def transform() -> Array:
        taps = weights.array().transpose(1, 2, 0, 3).reshape(9, -1)
        return np.asarray(both_axes @ taps, weights.dtype)

    return deferred(weights.dtype, (len(both_axes), weights.shape[0], weights.shape[3]), transform)


def _matrices(points: Sequence[float]) -> tuple[Matrix, Matrix, Matrix]:
    """The transforms of the input, the filter and the output, by Toom-Cook interpolation."""

    def evaluation(terms: int) -> Matrix:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(points, terms, increasing=True), at_infinity])

    interpolation = np.linalg.inv(evaluation(len(points) + 1)).T.round(12)
    # Each row's last factor moves to the filter, whose transform is free.
    factors = _last_factors(interpolation)
    return interpolation / factors, evaluation(3) * factors, evaluation(len(points) - 1).T


def _last_factors(matrix: Array) -> Matrix:
    return np.array([[row[row != 0][-1]] for row in matrix])


def _integer_matrices(size: int) -> tuple[Matrix, Matrix, Matrix]:
    to_points, filter_to_points, from_points = _matrices(INTEGER_POINTS[size])
    filter_to_points *= INTEGER_SCALES[size]
    if size == 4:  # a corner tap would be multiplied by 576, so the output takes a share of that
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
