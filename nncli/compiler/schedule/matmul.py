"""Chooses a matrix product's tile, and packs its weights as the kernel reads them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.layers import MatMul
from nncli.compiler.ir.tiled import MatMulTiling, TiledMatMul
from nncli.compiler.ir.views import View, allocate, ceil_div, collapse, deferred, literal
from nncli.compiler.schedule.blocks import ChannelBlocks
from nncli.compiler.schedule.requantization import SumPlan
from nncli.compiler.targets.target import DotProduct, Target

MOST_VECTORS = 8
MOST_ROWS = 14
MOST_SCATTERED_ROWS = 8  # each needs a register for its address
MOST_ROWS_FOR_NARROW_WEIGHTS = 2
TILE_CYCLES = 20


def tile_matmul(
    build: ProgramBuilder, target: Target, layer: MatMul, dot: DotProduct, plan: SumPlan
) -> None:
    batch_rank, (*leading, channels) = layer.batch_rank, layer.output.shape
    batch, x = tuple(leading[:batch_rank]), _with_longest_runs(layer.input, len(leading))
    *taps, depth = x.shape[len(leading) :]
    steps = ceil_div(depth, dot.group)
    tiling = _choose_tiling(target, layer, dot, prod(taps) * steps, steps)
    blocks = ChannelBlocks(channels, tiling.vectors * target.lanes)

    weights = build.reshape(layer.weights, (*layer.weights.shape[: batch_rank + 1], *taps, depth))
    weights = build.pad(weights, [(0, 0)] * (weights.rank - 1) + [(0, -depth % dot.group)])
    weights = weights.reshape((*weights.shape[:-1], steps, dot.group))
    weights = blocks.split_axis(build, weights, batch_rank)
    axes = [axis for axis in range(weights.rank) if axis != batch_rank + 1]
    weights = weights.transpose([*axes[:-1], batch_rank + 1, axes[-1]])
    outliers: tuple[View, ...] = ()
    if dot.weights.itemsize == 1:
        step_strides = (*x.strides[len(leading) : -1], dot.group)
        weights, outliers = _split_outliers(weights, batch_rank, step_strides)
    elif not weights.is_constant:
        weights = build.copy(allocate(weights.dtype, weights.shape), weights)
    else:
        # With few rows, reading the weights is the main cost, so they stay as narrow as they are.
        stays_narrow = prod(leading[batch_rank:]) <= MOST_ROWS_FOR_NARROW_WEIGHTS
        element = weights.element if stays_narrow else Element.of(weights.dtype)
        weights = deferred(element, weights.shape, weights.array)

    def for_each_batch(view: View) -> View:
        return view.broadcast(batch + view.shape[batch_rank:])

    parameters = blocks.parameters(plan)
    tiled = TiledMatMul(
        output=layer.output,
        input=x.slice(x.rank - 1, 0, steps * dot.group),  # any surplus meets weights of zero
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


def _with_longest_runs(x: View, first_tap_axis: int) -> View:
    """Merges taps into the depth for as long as they follow one another in memory."""
    while x.rank > first_tap_axis + 1:
        merged = x.try_reshape((*x.shape[:-2], prod(x.shape[-2:])))
        if merged is None or merged.strides[-1] != 1:
            break
        x = merged
    return x


def _split_outliers(
    weights: View, batch_rank: int, step_strides: tuple[int, ...]
) -> tuple[View, tuple[View, ...]]:
    """Clamps packed weights to int8, and adds a step for what that took from each.

    Less their zero point, uint8 weights may need 9 bits, but in a trained model very few do.
    """
    wide = weights.array()
    narrow = wide.clip(-128, 127)
    blocks, walk = wide.shape[: batch_rank + 1], wide.shape[batch_rank + 1 : -2]
    rest = (wide - narrow).reshape(prod(blocks) * prod(walk), *wide.shape[-2:])
    places, extra = np.empty(0, np.intp), rest[:0]
    remaining = np.flatnonzero(rest.any(axis=(1, 2)))
    while remaining.size:
        term = rest[remaining].clip(-128, 127)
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
    offsets = np.dot(step_strides, np.unravel_index(step, walk)).astype(np.int64)
    return clamped, (literal(ranges), literal(offsets), literal(extra[order].astype(np.int8)))


def _choose_tiling(
    target: Target, layer: MatMul, dot: DotProduct, steps: int, run: int
) -> MatMulTiling:
    """For sums of `steps` steps, `run` of them at a time over contiguous inputs."""
    *leading, channels = layer.output.shape
    rows = prod(leading[layer.batch_rank :])
    views = (layer.input, layer.output, *layer.operands)
    runs = (collapse([view], layer.batch_rank, len(leading))[0].shape for view in views)
    even_runs = tuple(shape[-1] if shape else 1 for shape in runs)
    tiling = _best_tile(target, dot, rows, even_runs, channels, steps)
    tiles = rows // tiling.line * ceil_div(tiling.line, tiling.rows)
    if target.multiplies_by_lane:
        unroll = target.vector_bytes // (dot.group * dot.input.itemsize)
    else:
        unroll = 1
    return replace(
        tiling,
        unroll=unroll,
        chunks=_chunk_count(target, layer, dot, tiles, steps * dot.group),
        cycles=tiling.cycles * prod(leading[: layer.batch_rank]),
    )


@cache
def _best_tile(
    target: Target,
    dot: DotProduct,
    rows: int,
    even_runs: tuple[int, ...],
    channels: int,
    steps: int,
) -> MatMulTiling:
    """`even_runs` says how many rows are evenly spaced: in the input, and then in other views."""
    all_vectors, is_float = ceil_div(channels, target.lanes), dot.input.kind == "f"
    candidates = []
    for line in {rows, *even_runs}:
        scattered = [run % line > 0 for run in even_runs]
        for height in range(1, min(line, MOST_SCATTERED_ROWS if scattered[0] else MOST_ROWS) + 1):
            for vectors in range(1, min(MOST_VECTORS, all_vectors) + 1):
                held = height + 1 if target.multiplies_by_lane else min(height, vectors)
                if height * vectors + held + 2 - dot.accumulates > target.registers:
                    continue
                if channels < vectors * target.lanes and vectors != all_vectors:
                    continue
                step = _step_cycles(target, dot, height, vectors)
                ending = height * (vectors * (1 if is_float else 3) + sum(scattered))
                unpacked = height * (not is_float and vectors % 2)
                tiles = rows // line * ceil_div(line, height) * ceil_div(all_vectors, vectors)
                cycles = tiles * (steps * step + ending + unpacked + TILE_CYCLES)
                candidates.append(MatMulTiling(height, vectors, line, 1, 1, cycles))
    return min(candidates, key=lambda tiling: (tiling.cycles, tiling.line))


def _step_cycles(target: Target, dot: DotProduct, height: int, vectors: int) -> float:
    """A core starts two products and two loads a cycle, and a sum waits for its last product."""
    broadcasts = height / 4 if target.multiplies_by_lane else height
    latency = 4.5 if dot.accumulates else 1
    busiest = max(height * vectors / 2, (broadcasts + vectors) / 2, latency)
    return busiest + 0.1 * broadcasts + 0.15 * vectors


def _chunk_count(target: Target, layer: MatMul, dot: DotProduct, tiles: int, depth: int) -> int:
    """With few weights, a chunk's input and output stay in the first-level cache. With many, its
    input stays in the second while the weights stream past as few times as possible.
    """
    channels, itemsize = layer.output.shape[-1], dot.input.itemsize
    rows, l2_budget = prod(layer.output.shape[layer.batch_rank : -1]), target.l2_bytes * 5 // 16
    if depth * channels * itemsize <= l2_budget:
        row_elements, budget = depth + channels, target.l1_bytes // 2
    else:
        row_elements, budget = layer.input.shape[-1], l2_budget
    chunks = ceil_div(rows * row_elements * itemsize, budget)
    # Two threads can halve an even number. With one chunk they halve the weights instead.
    has_few_weights = layer.weights.size <= 4 * layer.output.size and tiles >= 4
    return min(chunks + chunks % 2, tiles) if chunks > 1 or has_few_weights else 1
