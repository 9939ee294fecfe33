"""Computes attention a band of rows at a time, so that its scores never leave the cache.

The pattern is a matrix product with a large result, layers that work on each row of that result
by itself (such as a mask and a softmax), and a second product that ends the chain.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from nncli.compiler.ir.layers import Computation, Layer, Map, MatMul, Program, Reduce, Step
from nncli.compiler.ir.tiled import Banded, TiledMatMul
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Buffer, Role, Shape, Table, View, allocate, ceil_div
from nncli.compiler.schedule.matmul import tile_matmul
from nncli.compiler.schedule.requantization import SumPlan
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.compiler.targets.target import FLOAT_PRODUCT, DotProduct, Target
from nncli.model.extents import bounds, estimate, is_fixed

BAND_ROWS = 24
"""A multiple of every usual height of a tile."""
OPEN_BAND_ROWS = 12
"""The last band overlaps the one before it, which wastes half a band on average."""
MOST_UNITS = 16
"""Each unit of work needs scratch space of its own, since any thread may take it."""


def find_chains(program: Program, target: Target) -> list[list[int]]:
    """The positions of the layers of each chain that is worth computing in bands."""
    uses, chains = Uses(program), list[list[int]]()
    for position, step in enumerate(program.steps):
        if (chains and position <= chains[-1][-1]) or not _is_float_product(step):
            continue
        assert isinstance(step, MatMul)
        is_large = estimate(step.output.buffer.nbytes) > target.l2_bytes // 4
        if is_large and estimate(step.output.shape[-2]) >= 2 * BAND_ROWS:
            chains += filter(None, [_chain_from(position, program.steps, uses)])
    return chains


def _is_float_product(step: Step) -> bool:
    """Bands would fetch a layer's constant weights again and again, so those are left out."""
    if not isinstance(step, MatMul) or step.weights.is_constant:
        return False
    return step.input.element.storage == np.float32 and step.input.rank == step.batch_rank + 2


def _chain_from(start: int, steps: Sequence[Step], uses: Uses) -> list[int] | None:
    first = steps[start]
    assert isinstance(first, MatMul)
    rows, chain = first.output.shape[:-1], [start]
    made = {first.output.buffer: first.output}
    for position in range(start + 1, len(steps)):
        if not isinstance(layer := steps[position], Layer):
            return None
        reads = [view for view in layer.reads if view.buffer in made]
        if not reads:
            continue
        if layer.output.shape[: len(rows)] != rows:
            return None
        if not all(_keeps_to_its_row(view, made[view.buffer], len(rows)) for view in reads):
            return None
        chain.append(position)
        if isinstance(layer, MatMul):
            takes_rows = _is_float_product(layer) and layer.output.shape[:-1] == rows
            takes_rows &= not {layer.weights.buffer, layer.bias.buffer} & made.keys()
            is_private = all(b.role is Role.TEMPORARY and uses.of(b) <= {*chain} for b in made)
            return chain if takes_rows and is_private else None
        if not isinstance(layer, Map | Reduce) or layer.output.buffer in made:
            return None
        made[layer.output.buffer] = layer.output
    return None


def _keeps_to_its_row(view: View, written: View, rank: int) -> bool:
    """Whether each row of `view` reads only the same row of `written`, after `rank` axes."""
    if isinstance(view, Table) or not written.is_dense or written.size != written.buffer.size:
        return False
    rows = written.shape[:rank]
    pairs = zip(rows, view.strides, written.strides, strict=False)
    if view.shape[:rank] != rows or any(extent != 1 and a != b for extent, a, b in pairs):
        return False
    within = zip(view.shape[rank:], view.strides[rank:], strict=True)
    last = view.offset + sum((extent - 1) * stride for extent, stride in within)
    goes_forward = all(bounds(number).low >= 0 for number in (view.offset, *view.strides[rank:]))
    return goes_forward and bounds(prod(written.shape[rank:]) - last).low > 0


def schedule_chain(build: Scheduler, chain: Sequence[Computation]) -> None:
    """Packs both products' weights whole, and then adds one layer for all the rest."""
    build.origins = tuple(dict.fromkeys(origin for layer in chain for origin in layer.origins))
    rows = chain[0].output.shape[-2]
    height = BAND_ROWS if is_fixed(rows) else OPEN_BAND_ROWS
    add = partial(_add_bands, build, chain)
    build.either(rows - height, partial(add, height), partial(add, 1))


def _add_bands(build: Scheduler, chain: Sequence[Computation], height: int) -> None:
    grid = chain[0].output.shape[:-1]
    axis = len(grid) - 1
    sizes = {
        each.output.buffer: height * prod(each.output.shape[axis + 1 :]) for each in chain[:-1]
    }
    band = Band(grid, height, sizes)

    def in_band(view: View, has_rows: bool = True) -> View:
        shape = (*[1] * axis, height if has_rows else view.shape[axis], *view.shape[axis + 1 :])
        strides = (*view.strides[:axis], view.strides[axis] if has_rows else 0)
        return replace(band.part(view, strides), shape=shape)

    body: list[Layer] = []
    for layer in chain:
        if not isinstance(layer, MatMul):
            body.append(layer.with_views(in_band))
            continue
        rows = replace(
            layer,
            output=layer.output.slice(axis, 0, height),
            input=layer.input.slice(axis, 0, height),
            operands=tuple(view.slice(axis, 0, height) for view in layer.operands),
        )
        tiled = tiled_for_a_band(build, rows, FLOAT_PRODUCT)
        one_product = replace(
            tiled,
            output=in_band(tiled.output),
            input=in_band(tiled.input),
            operands=tuple(map(in_band, tiled.operands)),
            weights=in_band(tiled.weights, has_rows=False),
            bias=in_band(tiled.bias, has_rows=False),
            tiling=replace(tiled.tiling, cycles=tiled.tiling.cycles / estimate(prod(grid[:-1]))),
        )
        body.append(one_product)
    build.add(band.layer(chain[-1].output, body))


def tiled_for_a_band(build: Scheduler, layer: MatMul, dot: DotProduct) -> TiledMatMul:
    """Adds only the layers that prepare its weights."""
    tile_matmul(build, layer, dot, SumPlan(layer.bias))
    tiled = build.steps.pop()
    assert isinstance(tiled, TiledMatMul)
    return replace(tiled, tiling=replace(tiled.tiling, chunks=1))


class Band:
    """Gives the layers of one band their views, and then makes the `Banded` layer."""

    def __init__(self, grid: Shape, height: int, private: Mapping[Buffer, int]) -> None:
        """`private` has the size, for one band, of each buffer that only the body uses."""
        self._grid, self._height = grid, height
        self._private = {buffer: Buffer(buffer.element, size) for buffer, size in private.items()}
        self._sources: dict[Buffer, View] = {}

    def part(self, view: View, strides: Shape | None = None) -> View:
        """The view in a buffer that stands for a band's start, which moves by these strides."""
        if view.buffer in self._private:
            return replace(view, buffer=self._private[view.buffer])
        buffer, strides = Buffer(view.element, view.buffer.size, Role.INPUT), strides or (0,)
        self._sources[buffer] = View(view.buffer, self._grid, strides, view.offset)
        return replace(view, buffer=buffer, offset=0)

    def layer(self, output: View, body: Sequence[Layer]) -> Banded:
        *batch, rows = self._grid
        units = min(estimate(prod(batch) * ceil_div(rows, self._height)), MOST_UNITS)
        last, private = body[-1].output.buffer, self._private.values()
        output_strides = self._sources.pop(last).strides
        return Banded(
            output=output,
            grid=self._grid,
            height=self._height,
            output_strides=output_strides,
            sources=tuple(self._sources.values()),
            scratch=tuple(allocate(each.element, (units, each.size)) for each in private),
            parameters=(last, *self._sources, *private),
            body=tuple(body),
        )
