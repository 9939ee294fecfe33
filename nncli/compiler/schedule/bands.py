"""Makes one layer of several, which takes a band of rows at a time through all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from nncli.compiler.ir.layers import MOST_UNITS, Border, Computation, Layer, MatMul, Product
from nncli.compiler.ir.tiled import Banded, SlidingRows, TiledMatMul
from nncli.compiler.ir.views import Buffer, Role, Shape, View, allocate, ceil_div
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.model.extents import estimate

SCRATCH_STEP = 64
"""In elements, so that each unit's scratch space starts a cache line."""
ALONG_ROWS = ("output", "input", "inputs", "operands")
"""The fields whose views have an axis of rows."""

Tiler = Callable[[Product], None]
"""Adds the layers that prepare a product's input and weights, and then one that computes it."""


@dataclass(frozen=True)
class Window:
    """How a layer moves down a padded image."""

    border: Border
    rows: int
    stride: int

    @property
    def shared_rows(self) -> int:
        return max(self.rows - self.stride, 0)

    def span(self, height: int) -> int:
        """The rows that a band reads."""
        return (height - 1) * self.stride + self.rows


@dataclass(frozen=True)
class Chain:
    positions: list[int]
    """Of all the steps that it replaces. It runs in the place of the last."""
    layers: list[Computation]
    axis: int
    """Of the rows. Those before it are the batch."""
    height: int
    window: Window | None = None
    """The second layer's, over the first one's result."""
    units: int = MOST_UNITS

    @property
    def private_sizes(self) -> dict[Buffer, int]:
        """How much a band needs of each buffer that only the chain uses."""
        results = (layer.output for layer in self.layers[:-1])
        sizes = {view.buffer: self.height * prod(view.shape[self.axis + 1 :]) for view in results}
        if self.window:
            padded = self.window.border.output
            sizes[padded.buffer] = self.window.span(self.height) * padded.strides[1]
        return sizes


def schedule_chain(build: Scheduler, chain: Chain, tile: Tiler) -> None:
    """Packs the products' weights whole, and then adds one layer for all the rest."""
    build.origins = tuple(dict.fromkeys(each for layer in chain.layers for each in layer.origins))
    rows = chain.layers[-1].output.shape[chain.axis]
    add = partial(_add_bands, build, tile)
    build.either(rows - chain.height, partial(add, chain), partial(add, replace(chain, height=1)))


def _add_bands(build: Scheduler, tile: Tiler, chain: Chain) -> None:
    axis, output = chain.axis, chain.layers[-1].output
    heights = [1 if chain.window else chain.height] + [chain.height] * (len(chain.layers) - 1)
    parts = [
        _for_rows(build, tile, *pair, axis) for pair in zip(chain.layers, heights, strict=True)
    ]
    # A product may have asked for its input in another type, and with some elements to spare.
    private = {
        buffer: replace(build.stored(buffer), size=size + build.stored(buffer).size - buffer.size)
        for buffer, size in chain.private_sizes.items()
    }
    band = Band(output.shape[: axis + 1], chain.height, private, chain.units)
    pairs = list(zip(parts, chain.layers, strict=True))
    body = [_sliding(band, *pairs.pop(0), chain.window, chain.height)] if chain.window else []
    body += (_moving(band, part, layer, axis) for part, layer in pairs)
    build.add(band.layer(output, body))


def _for_rows(build: Scheduler, tile: Tiler, layer: Computation, height: int, axis: int) -> Layer:
    """The scheduled layer for the first rows. Weights that vary along the batch are kept whole."""
    own_batch = _batch_rank(layer)

    def first_rows(view: View) -> View:
        shape = (*view.shape[:own_batch], *[1] * (axis - own_batch), height)
        return replace(view, shape=shape + view.shape[axis + 1 :])

    rows = layer.with_views(first_rows, ALONG_ROWS)
    return tiled_for_a_band(build, rows, tile) if isinstance(rows, Product) else rows


def _batch_rank(layer: Layer) -> int:
    return layer.batch_rank if isinstance(layer, MatMul) else 0


def _moving(band: Band, part: Layer, layer: Layer, axis: int, with_rows: bool = True) -> Layer:
    """`part`, for whichever band is being computed. `layer` has the strides of the whole."""
    own_batch = _batch_rank(layer)

    def in_band(view: View, strides: Shape) -> View:
        moves = strides + (0,) * (axis + 1 - len(strides))
        return replace(band.part(view, moves), shape=(1,) * own_batch + view.shape[own_batch:])

    along = (view.strides[: axis + with_rows] for view in layer.views_of(ALONG_ROWS))
    part = part.with_views(lambda view: in_band(view, next(along)), ALONG_ROWS)
    weights = part.views.keys() - {*ALONG_ROWS}
    part = part.with_views(lambda view: in_band(view, view.strides[:own_batch]), weights)
    if isinstance(part, TiledMatMul):
        cycles = part.tiling.cycles / estimate(prod(layer.output.shape[:own_batch]))
        part = replace(part, tiling=replace(part.tiling, cycles=cycles))
    return part


def _sliding(band: Band, row: Layer, layer: Layer, window: Window, height: int) -> Layer:
    """Makes the rows that a band's window lacks, one at a time."""
    row, border = _moving(band, row, layer, axis=1, with_rows=False), window.border
    (above, _), *sides = border.widths[1:]
    padded = band.part(border.output.pick(0, 0).slice(0, 0, window.span(height)))
    output = replace(row.output, offset=row.output.offset - above * padded.strides[0])
    pairs = list(zip(row.views_of(ALONG_ROWS), layer.views_of(ALONG_ROWS), strict=True))[1:]
    rows = layer.output.shape[1]
    return SlidingRows(
        output=padded,
        body=(replace(row, output=output),),
        sources=tuple(View(own.buffer, (rows,), full.strides[1:2]) for own, full in pairs),
        stride=window.stride,
        kept=window.shared_rows,
        rows=rows,
        above=above,
        sides=tuple(sides),
        fill=border.fill,
    )


def tiled_for_a_band(build: Scheduler, layer: Product, tile: Tiler) -> Layer:
    """Adds only the layers that prepare its weights and its input."""
    build.is_in_band = True
    tile(layer)
    build.is_in_band = False
    tiled = build.steps.pop()
    assert isinstance(tiled, Layer)
    if isinstance(tiled, TiledMatMul) and layer.output.rank == _batch_rank(layer) + 2:
        return replace(tiled, tiling=replace(tiled.tiling, chunks=1))
    return tiled


class Band:
    """Gives the layers of one band their views, and then makes the `Banded` layer."""

    def __init__(
        self, grid: Shape, height: int, private: Mapping[Buffer, Buffer], units: int = MOST_UNITS
    ) -> None:
        """`private` has one band's share of each buffer that only the body uses."""
        self._grid, self._height, self._private, self._units = grid, height, private, units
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
        units = min(estimate(prod(batch) * ceil_div(rows, self._height)), self._units)
        last, private = body[-1].output.buffer, self._private.values()
        output_strides = self._sources.pop(last).strides
        spaced = (ceil_div(each.size, SCRATCH_STEP) * SCRATCH_STEP for each in private)
        return Banded(
            output=output,
            grid=self._grid,
            height=self._height,
            output_strides=output_strides,
            sources=tuple(self._sources.values()),
            scratch=tuple(
                allocate(b.element, (units, n)) for b, n in zip(private, spaced, strict=True)
            ),
            parameters=(last, *self._sources, *private),
            body=tuple(body),
        )
