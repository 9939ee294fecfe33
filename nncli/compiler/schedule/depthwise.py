"""Chooses a depthwise convolution's tile, and packs its weights as the kernel reads them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from math import gcd, log2

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.ir.layers import Depthwise
from nncli.compiler.ir.tiled import DepthwiseTiling, TapGrouping, TiledDepthwise
from nncli.compiler.ir.views import View, ceil_div, literal
from nncli.compiler.schedule.blocks import ChannelBlocks
from nncli.compiler.schedule.requantization import SumPlan
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.compiler.targets.target import DotProduct, Target
from nncli.model import Array
from nncli.model.extents import estimate, is_fixed, minimum

MOST_UNROLLED_PRODUCTS = 260
MOST_UNROLLED_TAPS = 49
MOST_ROWS = 7
MOST_COLUMNS = 8
TILE_CYCLES = 12


def tile_depthwise(build: Scheduler, layer: Depthwise, dot: DotProduct, plan: SumPlan) -> None:
    x, terms = build.stored_input(layer.input, dot.input), _as_terms(layer.weights, dot)
    views = (x, layer.output, *layer.operands)
    _, height, width, channels = layer.output.shape
    row_stride, tap_stride = (n if is_fixed(n) else estimate(n) for n in x.strides[1:4:2])
    problem = _Problem(
        build.target,
        dot,
        layer.output.shape,
        taps=(x.shape[3], x.shape[4]),
        strides=(row_stride, x.strides[2]),
        tap_strides=(tap_stride, x.strides[4]),
        terms=terms.shape[2],
        can_merge=all(view.strides[2] == channels * view.strides[-1] for view in views),
    )
    best = _best_tiling(problem)
    margin = minimum(
        height - best.rows * best.row_step, width - best.columns * best.span * best.column_step
    )
    least = replace(problem, shape=tuple(n if is_fixed(n) else 1 for n in problem.shape))
    add = partial(_add_tiled, build, replace(layer, input=x), plan, terms, problem)
    build.either(
        margin, lambda: add(best), lambda: add(replace(_best_tiling(least), cycles=best.cycles))
    )


def _add_tiled(
    build: Scheduler,
    layer: Depthwise,
    plan: SumPlan,
    terms: View,
    problem: _Problem,
    tiling: DepthwiseTiling,
) -> None:
    target, dot, x, channels = build.target, problem.dot, layer.input, layer.output.shape[-1]
    grouping = problem.grouping(tiling)
    order = target.packed_order(dot.sums_per_register, dot.total)
    blocks = ChannelBlocks(channels, len(order), tiling.merged, tiling.split, order)

    with_zero = build.pad(terms, [(0, 0), (0, 1), (0, 0), (0, 0)])
    weights = build.take(with_zero, 1, np.ravel(grouping.patterns))
    weights = weights.reshape((x.shape[3], len(grouping.patterns), dot.group, *terms.shape[2:]))
    weights = blocks.split_axis(build, weights, 4).transpose((4, 0, 1, 3, 5, 2))
    places = partial(_places, x.shape[3], grouping)
    packing = blocks.packing(layer.weights.transpose((2, 0, 1)), 0, places, problem.terms)
    uses = layer.output.size // channels // tiling.span
    tiled = TiledDepthwise(
        output=layer.output,
        input=x,
        weights=build.stored_weights(weights, packing, uses),
        bias=blocks.packed(build, plan.bias),
        requantizer=plan.requantizer,
        parameters=blocks.parameters(plan),
        epilogue=layer.epilogue,
        operands=layer.operands,
        dot=dot,
        tiling=tiling,
        grouping=grouping,
    )
    build.add(tiled)


def _places(rows: int, grouping: TapGrouping) -> NDArray[np.intp]:
    taps = np.array(grouping.patterns)
    places = np.add.outer(np.arange(rows) * grouping.taps, taps)
    return np.where(taps < grouping.taps, places, -1).reshape(-1, grouping.group)


def _as_terms(weights: View, dot: DotProduct) -> View:
    """`[tap y, tap x, term, channels]`: the weights as a sum of terms that fit their type."""
    if dot.weights.itemsize > 1:
        return weights.insert(2)
    rest, terms = weights.array(), list[Array]()
    while not terms or rest.any():
        terms.append(rest.clip(-128, 127))
        rest = rest - terms[-1]
    return literal(np.stack(terms, axis=2).astype(np.int8))


@dataclass(frozen=True)
class _Problem:
    """All that the choice of a tile depends on. Pairs are for rows and for columns."""

    target: Target
    dot: DotProduct
    shape: tuple[int, ...]
    taps: tuple[int, int]
    strides: tuple[int, int]
    tap_strides: tuple[int, int]
    terms: int
    can_merge: bool

    def grouping(self, tiling: DepthwiseTiling) -> TapGrouping:
        stride = tiling.span * tiling.column_step * self.strides[1]
        return _grouping(tiling.columns, stride, self.taps[1], self.tap_strides[1], self.dot.group)

    def steps(self, axis: int) -> set[int]:
        stride, tap_stride = self.strides[axis], self.tap_strides[axis]
        is_dilated = 0 < stride < tap_stride and tap_stride % stride == 0
        return {1, tap_stride // stride} if is_dilated else {1}


_grouping = lru_cache(1024)(TapGrouping)


@lru_cache(1024)
def _best_tiling(problem: _Problem) -> DepthwiseTiling:
    estimates = (_estimated(problem, tiling) for tiling in _candidates(problem))
    return min(filter(None, estimates), key=lambda tiling: tiling.cycles)


def _candidates(problem: _Problem) -> Iterator[DepthwiseTiling]:
    # A tile takes at most half of a typical open extent, so that most images can use it.
    _, height, width, channels = (
        n if is_fixed(n) else ceil_div(estimate(n), 2) for n in problem.shape
    )
    lanes = problem.target.lanes_of(problem.dot.input)
    spans = [(1, 1)]
    if channels % lanes:
        spans += [(1, split) for split in (2, 4) if problem.target.vector_bytes // split >= 16]
        if problem.can_merge:
            whole = lanes // gcd(lanes, channels)
            spans += [(merged, 1) for merged in {2, 4, whole, max(lanes // channels, 1)} - {1}]
    rolled = problem.taps[0] * problem.taps[1] > MOST_UNROLLED_TAPS
    row_steps, column_steps = problem.steps(0), problem.steps(1)
    for (merged, split), row_step, column_step in product(spans, row_steps, column_steps):
        if column_step == 1 or merged * split == 1:
            most_rows = 1 if rolled else min(MOST_ROWS, height // row_step)
            most_columns = min(MOST_COLUMNS, width // (merged * split * column_step))
            for rows, columns in product(range(1, most_rows + 1), range(1, most_columns + 1)):
                if row_step == 1 or rows > 1:
                    steps = row_step, column_step
                    yield DepthwiseTiling(rows, columns, *steps, merged, split, rolled=rolled)


def _estimated(problem: _Problem, tiling: DepthwiseTiling) -> DepthwiseTiling | None:
    """The tiling with its cost, or None if it is too large. A tile of one pixel never is."""
    target, dot, (batch, height, width, channels) = problem.target, problem.dot, problem.shape
    grouping, vectors, taps = problem.grouping(tiling), dot.sums_per_register, problem.taps[0]
    row_stride = tiling.row_step * problem.strides[0]
    tops = [row * row_stride for row in range(tiling.rows)]
    input_rows = len({top + tap * problem.tap_strides[0] for top in tops for tap in range(taps)})
    reach = abs(problem.tap_strides[0]) * (taps - 1)
    open_rows = sum(abs(top) <= reach for top in tops)

    uses = sum(len(group.uses) for group in grouping.groups)
    products = tiling.rows * taps * uses * problem.terms * vectors
    row_weights = len(grouping.patterns) * problem.terms * vectors
    free = target.registers - open_rows * tiling.columns * vectors - 2 - (dot.group > 2)
    held_weights = row_weights * (taps if tiling.rows > 1 else 1)
    holds_weights = held_weights + vectors <= free
    fits = holds_weights or len(grouping.groups) * vectors <= free
    is_least = tiling.rows * tiling.columns * tiling.span == 1
    if not is_least and (not fits or products > MOST_UNROLLED_PRODUCTS * taps**tiling.rolled):
        return None

    reads = input_rows * sum(len(group.offsets) for group in grouping.groups)
    shuffles = input_rows * len(grouping.groups) * vectors * log2(dot.group)
    outputs = tiling.rows * tiling.columns * vectors
    operations = products * (2 - dot.accumulates) + shuffles + reads * (tiling.split - 1)
    operations += outputs * (2 if dot.input.kind == "f" else 5.5)
    loads = reads * tiling.split + row_weights * taps * (1 if holds_weights else tiling.rows)
    loads += tiling.rows * vectors * (1 if dot.input.kind == "f" else 4)
    stores = tiling.rows * tiling.columns * tiling.split
    cycles = max(operations, loads) / 2 + (loads + stores) / 4 + TILE_CYCLES

    down, across = map(estimate, tiling.grid(height, width))
    lanes = vectors * target.lanes_of(dot.total)
    blocks = ChannelBlocks(channels, lanes, tiling.merged, tiling.split).count
    if channels * tiling.merged < lanes // tiling.split:  # partial vectors move in pieces
        cycles += (reads + stores) * (channels * tiling.merged).bit_count()
    total = estimate(batch) * down * across * blocks * cycles + blocks * row_weights * taps * 4
    return replace(tiling, holds_weights=holds_weights and not tiling.rolled, cycles=total)
