"""The layers that scheduling makes of a product: tiled, and packed for one target."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.ir.formulas import Formula
from nncli.compiler.ir.layers import Computation, Layer
from nncli.compiler.ir.views import Buffer, Shape, View, ceil_div
from nncli.compiler.targets.target import DotProduct


@dataclass(frozen=True)
class Requantizer:
    """A requantization as the target computes it: `formula(sum, *parameters) - offset`, clamped."""

    formula: Formula
    offset: int
    low: int
    high: int
    fits_int16: bool = False
    """Whether the formula's result does, whatever the input."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Tiled(Computation):
    """Keeps a tile of sums in registers: a few pixels by one block of channels.

    If the channels do not fill the last block, it overlaps its neighbour. So do the last tiles.
    """

    input: View
    bias: View
    """`[*batch, block, lane]`. A block's channels repeat until they fill whole registers."""
    requantizer: Requantizer | None = None
    parameters: View | None = None
    """`[*batch, block, parameter, lane]`: the bits of the requantizer's parameters."""


@dataclass(frozen=True)
class MatMulTiling:
    rows: int
    vectors: int
    fold: int
    """How many neighbouring lanes share one channel. Each sums a part of the depth, and they are
    added up at the end. That fills the vectors of a layer with few channels."""
    line: int
    """Tiles do not cross a multiple of this many rows, such as the end of an image's line."""
    unroll: int
    """The steps of the sum in each turn of the inner loop."""
    chunks: int
    """Into how many runs the tiles are cut. Every block of channels passes over a whole run."""
    cycles: float
    """An estimate for the whole layer."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TiledMatMul(Tiled):
    weights: View
    """`[*batch, block, *taps, step, channel, group]`. A group is `dot.group * fold` deep."""
    dot: DotProduct
    tiling: MatMulTiling
    outliers: tuple[View, ...] = ()
    """Further steps, for weights too large for their type. Three views: where each block's steps
    start, each step's offset into the input, and each step's `[channel, group]` weights."""


class TapGroup(NamedTuple):
    """Neighbouring inputs along a row of the image, which one dot product takes together."""

    offsets: tuple[int, ...]
    uses: tuple[tuple[int, int], ...]
    """Each column of the tile that needs them, and the pattern of weights that it applies."""


@dataclass(frozen=True)
class DepthwiseTiling:
    rows: int
    columns: int
    row_step: int
    column_step: int
    """The distance between the tile's rows or columns. Dilated windows overlap a dilation apart."""
    merged: int
    """How many neighbouring pixels are treated as one pixel with more channels."""
    split: int
    """How many neighbouring pixels share a vector, each with fewer channels. Not with `merged`."""
    holds_weights: bool = False
    """Whether the weights stay in registers while the inputs pass, or the other way round."""
    rolled: bool = False
    """Whether the window is so large that the kernel loops over its rows."""
    cycles: float = 0
    """An estimate for the whole layer."""

    @property
    def span(self) -> int:
        """The pixels in one column of a tile."""
        return self.merged * self.split

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """How many tiles cover an image, down and across."""
        down = ceil_div(height, self.rows * self.row_step) * self.row_step
        across = ceil_div(width, self.columns * self.span * self.column_step) * self.column_step
        return down, across


@dataclass(frozen=True)
class TapGrouping:
    """Which inputs of one row a depthwise tile reads, and which weights meet them."""

    columns: int
    column_stride: int
    taps: int
    tap_stride: int
    group: int

    @cached_property
    def _layout(self) -> tuple[list[TapGroup], list[tuple[int, ...]]]:
        # On a broadcast row all taps read one element, and each still needs a read of its own.
        taps = [(tap * self.tap_stride, 0 if self.tap_stride else tap) for tap in range(self.taps)]
        windows = [
            [(column * self.column_stride + offset, repeat) for offset, repeat in taps]
            for column in range(self.columns)
        ]
        reads = sorted({read for window in windows for read in window})
        patterns: dict[tuple[int, ...], int] = {}
        groups = []
        for first in range(0, len(reads), self.group):
            members, uses = reads[first : first + self.group], []
            for column, window in enumerate(windows):
                met = [window.index(at) if at in window else self.taps for at in members]
                if min(met) < self.taps:
                    pattern = (*met, *[self.taps] * (self.group - len(met)))
                    uses.append((column, patterns.setdefault(pattern, len(patterns))))
            groups.append(TapGroup(tuple(offset for offset, _ in members), tuple(uses)))
        return groups, list(patterns)

    @property
    def groups(self) -> list[TapGroup]:
        return self._layout[0]

    @property
    def patterns(self) -> list[tuple[int, ...]]:
        """For each member of a group, the tap whose weight it takes; `taps` stands for zero."""
        return self._layout[1]


@dataclass(frozen=True, eq=False, kw_only=True)
class TiledDepthwise(Tiled):
    weights: View
    """`[block, tap y, pattern, term, lane, group]`. Large weights are a sum of several terms."""
    dot: DotProduct
    tiling: DepthwiseTiling
    grouping: TapGrouping


Matrix = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Transform:
    """The matrix `second @ first`. Its two factors take fewer additions than it would."""

    first: Matrix
    second: Matrix

    @property
    def size(self) -> int:
        """How many results it has."""
        return len(self.second)

    @property
    def span(self) -> int:
        """How many values it takes."""
        return len(self.first.T)

    def __repr__(self) -> str:
        return f"{self.span} to {self.size}"


@dataclass(frozen=True, eq=False, kw_only=True)
class WinogradInput(Layer):
    """From images `[batch, y, x, channels]` to points `[point, tile, channels]`.

    Each tile's columns are transformed, and then its rows. In a band, the points are those of the
    band's tiles.
    """

    input: View
    transforms: tuple[Transform, ...]
    """Down and across."""
    sizes: Shape
    """How far apart the tiles start, which is how many outputs each is for."""


@dataclass(frozen=True, eq=False, kw_only=True)
class WinogradOutput(Tiled):
    """From points back to images, in the same way."""

    transforms: tuple[Transform, ...]
    divisor: int
    """Integer results are this many times too large, and may have wrapped around."""
    direct: tuple[View, ...] = ()
    """For a float tile that must be summed directly: the images that `WinogradInput` read, and the
    filter as `[block, tap y, tap x, depth, lane]`."""
    has_short_weights: bool = False
    """Weights that came from 16 bits are short enough for exact sums of masks and pixels."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SlidingRows(Layer):
    """In a band: makes the rows of a padded image that the band reads, as `[y, x, channels]`.

    Those that the band before it read too are moved up, and not computed again.
    """

    body: tuple[Layer]
    """Computes the image's first row, into the output's first."""
    sources: tuple[View, ...]
    """`[y]`: how each buffer that the body reads moves from row to row."""
    rows: int
    """Of the image."""
    stride: int
    kept: int
    """How many rows two neighbouring bands share."""
    above: int
    sides: tuple[tuple[int, int], ...]
    """The padding above the image, and that before and after its other axes."""
    fill: float

    def with_views(
        self, change: Callable[[View], View], names: Container[str] | None = None
    ) -> Self:
        body = (self.body[0].with_views(change, names),)
        return replace(super().with_views(change, names), body=body)


@dataclass(frozen=True, eq=False, kw_only=True)
class Banded(Layer):
    """Runs several layers on one band of rows after another."""

    grid: Shape
    """`[*batch, rows]`. There are at least as many rows as a band has."""
    height: int
    output_strides: Shape
    """How a band's place in the output moves along the grid."""

    body: tuple[Layer, ...]
    """The layers for one band. All their views are of `parameters`."""
    parameters: tuple[Buffer, ...]
    """Stand-ins for where a band starts: in the output, in each source, and in each scratch."""
    sources: tuple[View, ...]
    """`[*batch, rows]`: the first element that the body reads for each row."""
    scratch: tuple[View, ...]
    """`[unit, element]`: what the layers of the body pass to one another."""

    def with_views(
        self, change: Callable[[View], View], names: Container[str] | None = None
    ) -> Self:
        """If a buffer is now stored in another type, so is the parameter that stands for it."""
        changed = super().with_views(change, names)
        views = (changed.output, *changed.sources, *changed.scratch)
        pairs = zip(self.parameters, views, strict=True)
        new = {buffer: replace(buffer, element=view.element) for buffer, view in pairs}
        body = (layer.with_views(lambda v: replace(v, buffer=new[v.buffer])) for layer in self.body)
        return replace(changed, parameters=tuple(new.values()), body=tuple(body))
