"""Chooses a matrix product's tile, and packs its weights as the kernel reads them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from math import lcm, prod

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.ir.layers import MatMul
from nncli.compiler.ir.tiled import MatMulTiling, TiledMatMul
from nncli.compiler.ir.views import View, ceil_div, collapse, deferred, literal, numbers, packed_by
from nncli.compiler.schedule.blocks import ChannelBlocks
from nncli.compiler.schedule.requantization import SumPlan
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.compiler.schedule.small_weights import LARGEST_WEIGHT, small_part
from nncli.compiler.targets.target import HALF_PRODUCT, SMALL_WEIGHTS, DotProduct, Target
from nncli.model.extents import estimate, exact_quotient, is_fixed

MOST_VECTORS = 8
MOST_ROWS = 16
MOST_SCATTERED_ROWS = 8  # each needs a register for its address
TILE_CYCLES = 20
FEW_OUTLIERS = 128
LONG_SUM_STEPS = 512
WEIGHT_BYTES_PER_CYCLE = 8
"""With few rows, a product takes as long as fetching its weights from beyond the core's caches."""


def tile_matmul(build: Scheduler, layer: MatMul, dot: DotProduct, plan: SumPlan) -> None:
    batch_rank, (*leading, channels) = layer.batch_rank, layer.output.shape
    batch, x = tuple(leading[:batch_rank]), _with_longest_runs(layer.input, len(leading))
    *taps, depth = x.shape[len(leading) :]
    tilings = {
        each: _choose_tiling(build.target, layer, each, prod(taps), depth)
        for each in _usable_products(build.target, layer, dot)
    }
    dot, tiling = min(tilings.items(), key=lambda pair: pair[1].cycles)
    lanes = build.target.lanes_of(dot.total)
    width, group = tiling.vectors * lanes // tiling.fold, dot.group * tiling.fold
    # Integers past the depth meet weights of zero. A float there might be infinite.
    surplus = ceil_div(depth, group) * group - depth
    x = build.stored_input(x, dot.input, surplus=0 if dot.input.kind == "f" else surplus)

    weights = build.reshape(layer.weights, (*layer.weights.shape[: batch_rank + 1], *taps, depth))
    weights = build.pad(weights, [(0, 0)] * (weights.rank - 1) + [(0, surplus)])
    weights = weights.reshape((*weights.shape[:-1], ceil_div(depth, group), group))
    blocks = ChannelBlocks(channels, width)
    weights = blocks.split_axis(build, weights, batch_rank)
    axes = [axis for axis in range(weights.rank) if axis != batch_rank + 1]
    weights = weights.transpose([*axes[:-1], batch_rank + 1, axes[-1]])
    places = partial(_places, prod(taps), depth, group)
    packing = blocks.packing(layer.weights, batch_rank, places)
    outliers: tuple[View, ...] = ()
    uses = prod(leading[batch_rank:])
    if dot.weights.itemsize == 1:
        step_strides = (*x.strides[len(leading) : -1], group)
        weights, outliers = _split_outliers(weights, dot, batch_rank, step_strides)
        weights = packed_by(weights, packing)
    elif half := build.halved(layer.weights, uses):
        weights = deferred(half, weights.shape, weights.array)
    else:
        weights = build.stored_weights(weights, packing, uses, may_stay_narrow=True)
    repeated = [lane % width for lane in range(lcm(width, lanes))]
    blocks = replace(blocks, order=repeated)  # the bias fills whole registers

    def for_each_batch(view: View) -> View:
        return view.broadcast(batch + view.shape[batch_rank:])

    parameters = blocks.parameters(plan)
    tiled = TiledMatMul(
        output=layer.output,
        input=x,
        weights=for_each_batch(weights),
        outliers=(for_each_batch(outliers[0]), *outliers[1:]) if outliers else (),
        bias=for_each_batch(blocks.packed(build, plan.bias)),
        requantizer=plan.requantizer,
        parameters=parameters and for_each_batch(parameters),
        epilogue=layer.epilogue,
        operands=layer.operands,
        dot=dot,
        tiling=tiling,
    )
    build.add(tiled)


def _usable_products(target: Target, layer: MatMul, dot: DotProduct) -> list[DotProduct]:
    """`dot`, and the target's product of several rows if the layer has enough."""
    matrix, rows = target.matrix_product, prod(layer.output.shape[layer.batch_rank : -1])
    is_usable = matrix and matrix.input == dot.input and estimate(rows) >= matrix.rows
    return [dot, matrix] if matrix and is_usable else [dot]


def _places(taps: int, depth: int, group: int) -> NDArray[np.intp]:
    places = np.arange(taps * depth).reshape(taps, depth)
    return np.pad(places, [(0, 0), (0, -depth % group)], constant_values=-1).reshape(-1, group)


def _with_longest_runs(x: View, first_tap_axis: int) -> View:
    """Merges taps into the depth for as long as they follow one another in memory."""
    while x.rank > first_tap_axis + 1:
        merged = x.try_reshape((*x.shape[:-2], prod(x.shape[-2:])))
        if merged is None or merged.strides[-1] != 1:
            break
        x = merged
    return x


def has_few_outliers(weights: View) -> bool:
    wide = weights.array()
    return bool(np.count_nonzero(wide != wide.clip(-128, 127)) <= FEW_OUTLIERS + wide.size // 1000)


def _split_outliers(
    weights: View, dot: DotProduct, batch_rank: int, step_strides: tuple[int, ...]
) -> tuple[View, tuple[View, ...]]:
    """Clamps packed weights to int8, and adds extra steps for the remainders.

    Minus their zero point, uint8 weights may need 9 bits, but in a trained model very few do.
    """
    wide = weights.array()
    limits = (-LARGEST_WEIGHT, LARGEST_WEIGHT) if dot is SMALL_WEIGHTS else (-128, 127)
    narrow = small_part(wide) if dot is SMALL_WEIGHTS else wide.clip(*limits)
    blocks, walk = wide.shape[: batch_rank + 1], wide.shape[batch_rank + 1 : -2]
    rest = (wide - narrow).reshape(prod(blocks) * prod(walk), *wide.shape[-2:])
    places, extra = np.empty(0, np.intp), rest[:0]
    remaining = np.flatnonzero(rest.any(axis=(1, 2)))
    while remaining.size:
        term = rest[remaining].clip(*limits)
        rest[remaining] -= term
        places, extra = np.append(places, remaining), np.concatenate([extra, term])
        remaining = remaining[rest[remaining].any(axis=(1, 2))]
    clamped = literal(narrow.astype(np.int8))
    if not places.size:
        return clamped, ()
    order = places.argsort()
    block, step = np.divmod(places[order], prod(walk))
    starts = np.searchsorted(block, np.arange(prod(blocks) + 1))
    ranges = np.stack([starts[:-1], starts[1:]], axis=-1).reshape(*blocks, 2).astype(np.int32)
    offsets = np.array(step_strides, object) @ np.array(np.unravel_index(step, walk), object)
    return clamped, (literal(ranges), numbers(offsets), literal(extra[order].astype(np.int8)))


def _choose_tiling(
    target: Target, layer: MatMul, dot: DotProduct, taps: int, depth: int
) -> MatMulTiling:
    *leading, channels = layer.output.shape
    rows = prod(leading[layer.batch_rank :])
    views = (layer.input, layer.output, *layer.operands)
    runs = (collapse([view], layer.batch_rank, len(leading))[0].shape for view in views)
    even_runs = tuple(shape[-1] if shape else 1 for shape in runs)
    if not is_fixed(rows):  # then a tile finds each of its rows by itself
        even_runs = (1,) * len(views)
    tiling = _best_tile(target, dot, rows, even_runs, channels, taps, depth)
    tiles = rows // tiling.line * ceil_div(tiling.line, tiling.rows)
    if dot is HALF_PRODUCT:
        unroll = target.lanes
    elif target.multiplies_by_lane:
        unroll = target.vector_bytes // (dot.group * dot.input.itemsize)
    else:
        unroll = 2 if dot is SMALL_WEIGHTS else 1
    fetching = estimate(layer.weights.size) * dot.weights.itemsize / WEIGHT_BYTES_PER_CYCLE
    chunks = _chunk_count(target, layer, dot, estimate(tiles), estimate(taps * depth))
    return replace(
        tiling,
        unroll=unroll,
        chunks=chunks if is_fixed(tiles) else ceil_div(tiles, ceil_div(estimate(tiles), chunks)),
        cycles=max(tiling.cycles * estimate(prod(leading[: layer.batch_rank])), fetching),
    )


@lru_cache(1024)
def _best_tile(
    target: Target,
    dot: DotProduct,
    rows: int,
    even_runs: tuple[int, ...],
    channels: int,
    taps: int,
    depth: int,
) -> MatMulTiling:
    """`even_runs` says how many rows are evenly spaced: in the input, and then in other views."""
    candidates = []
    is_open, lanes = not is_fixed(rows), target.lanes_of(dot.total)
    for line in [rows] if is_open else {rows, *even_runs}:
        scattered = [is_open or run % line > 0 for run in even_runs]
        most_rows = min(estimate(line), MOST_SCATTERED_ROWS if scattered[0] else MOST_ROWS)
        for height, vectors, fold in _tiles(target, dot, estimate(channels), most_rows):
            width, sums = vectors * lanes // fold, height * vectors
            if not is_fixed(channels, depth) and (fold > 1 or not _fills(channels, width)):
                continue
            steps = taps * ceil_div(estimate(depth), dot.group * fold)
            results = ceil_div(sums, fold)
            ending = results * (1 if dot.input.kind == "f" else 3) + 1.5 * (sums - results)
            ending += sums / 2 * (dot.rows > 1)  # to part the rows
            ending += sums / 4 + height * (sum(scattered) + (fold > 1) + (width < lanes))
            if dot.input.itemsize == 1 and width % 16:  # its bytes are stored in several pieces
                ending += 2 * height * (width % 16).bit_count()
            if is_open:
                down = estimate(rows) / height + 0.5
            else:
                down = rows // line * ceil_div(line, height)
            tiles = down * ceil_div(estimate(channels), width)
            each = steps * _step_cycles(target, dot, height, vectors) + ending + TILE_CYCLES
            # Folding a long sum gives threads two tiles to share. It also rounds floats less,
            # at no cost to a single row, which waits for its weights anyway.
            if steps > LONG_SUM_STEPS and (tiles == 1 or (rows == 1 and dot.input.kind == "f")):
                each *= 1.1
            candidates.append(MatMulTiling(height, vectors, fold, line, 1, 1, tiles * each))
    return min(candidates, key=lambda tiling: (tiling.cycles, estimate(tiling.line)))


def _fills(channels: int, width: int) -> bool:
    return is_fixed(channels) or exact_quotient(channels, width) is not None


def _tiles(
    target: Target, dot: DotProduct, channels: int, most_rows: int
) -> Iterator[tuple[int, int, int]]:
    """The rows, vectors and fold of each tile that fits the registers and the channels."""
    lanes = target.lanes_of(dot.total)
    folds = [1] if target.multiplies_by_lane else [1 << n for n in range(lanes.bit_length())]
    for fold, height in product(folds, range(dot.rows, most_rows + 1, dot.rows)):
        all_vectors = ceil_div(channels * fold, lanes)
        for vectors in range(1, min(MOST_VECTORS, all_vectors) + 1):
            held = height + 2 if target.multiplies_by_lane else min(height, vectors)
            held += height * vectors * (dot is HALF_PRODUCT)  # for the partial sums
            if dot is SMALL_WEIGHTS:  # for each of two steps
                held *= 2
            fits = height * vectors + held + 2 - dot.accumulates <= target.registers
            has_channels = vectors == all_vectors or vectors * lanes <= channels * fold
            unfolds_evenly = vectors == all_vectors or vectors % fold == 0
            if fits and has_channels and unfolds_evenly:
                yield height, vectors, fold


def _step_cycles(target: Target, dot: DotProduct, height: int, vectors: int) -> float:
    """A core starts two products and two loads a cycle, and a sum waits for its last product."""
    broadcasts = height * dot.rows / 4 if target.multiplies_by_lane else height
    weights, joins = vectors * dot.rows, height - height // dot.rows
    products = (height * vectors + joins) * (0.5 if dot.accumulates else 0.6)
    busiest = max(products, 0.6 * (broadcasts + weights), 4.5 if dot.accumulates else 1)
    return busiest + 0.1 * broadcasts + 0.15 * weights


def _chunk_count(target: Target, layer: MatMul, dot: DotProduct, tiles: int, depth: int) -> int:
    """With few weights, a chunk's input and output stay in the first-level cache. With many, its
    input stays in the second while the weights stream past as few times as possible.
    """
    channels, itemsize = estimate(layer.output.shape[-1]), dot.input.itemsize
    rows = estimate(prod(layer.output.shape[layer.batch_rank : -1]))
    l2_budget = target.l2_bytes * 5 // 16
    if depth * channels * itemsize <= l2_budget:
        row_elements, budget = depth + channels, target.l1_bytes // 2
    else:
        row_elements, budget = estimate(layer.input.shape[-1]), l2_budget
    chunks = ceil_div(rows * row_elements * itemsize, budget)
    # Two threads can halve an even number. With one chunk they halve the weights instead.
    has_few_weights = estimate(layer.weights.size) <= 4 * estimate(layer.output.size) and tiles >= 4
    return min(chunks + chunks % 2, tiles) if chunks > 1 or has_few_weights else 1
