"""Finds layers that are worth computing together, a band of rows at a time.

What one layer of a chain makes, the next reads while it is still in the cache. The kinds are:

- attention: a matrix product with a large result, layers that work on each row of that result by
  itself (such as a mask and a softmax), and a second product;
- a norm or a softmax, which reads each row for its statistics and then again for its result;
- layers of a large image, such as a block that expands, filters each channel and projects. The
  second may have a window, and so read rows that its neighbouring bands read too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from nncli.compiler.ir.layers import (
    MOST_UNITS,
    Border,
    Computation,
    Depthwise,
    Layer,
    Map,
    MatMul,
    Product,
    Program,
    Reduce,
    Step,
)
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Role, Table, View, ceil_div, whole
from nncli.compiler.schedule.bands import Chain, Window
from nncli.compiler.schedule.winograd import has_winograd_shape
from nncli.compiler.targets.target import Target
from nncli.model.extents import bounds, estimate, is_fixed

ATTENTION_ROWS = 24
"""A multiple of every usual height of a tile."""
OPEN_ATTENTION_ROWS = 12
"""The last band overlaps the one before it, which wastes half a band on average."""
NORM_BAND_BYTES, MOST_NORM_ROWS = 8 << 10, 8
FEWEST_IMAGE_ROWS = 8
CACHES_OF_IMAGE = 16
"""An image of this many times the second-level cache would go to main memory and back."""
CACHES_PER_WEIGHT = 4
"""Each band fetches the weights again, so a layer's take at most this part of that cache."""
FEWEST_UNITS = 8
NEW_ROWS_PER_SHARED = 4
"""A unit computes the rows again that it shares with the unit before, so it has more of its own."""


def find_chains(program: Program, target: Target) -> list[Chain]:
    finder = _Finder(program, target)
    positions = range(len(program.steps))
    chains = [*filter(None, map(finder.attention, positions))]
    chains += filter(None, map(finder.norm, positions))
    # A layer can be in only one chain, so windows over the largest images come first.
    images = [*filter(finder.makes_large_image, positions)]
    by_size = sorted(images, key=lambda position: -finder.layer(position).output.buffer.nbytes)
    pairs = [*filter(None, map(finder.with_window, by_size))]
    chains += map(finder.extended, pairs)
    return [*chains, *filter(None, map(finder.without_window, images))]


class _Finder:
    """Each chain that it gives takes its layers out of the search."""

    def __init__(self, program: Program, target: Target) -> None:
        self._steps, self._uses, self._target = program.steps, Uses(program), target
        self._taken: set[int] = set()

    def layer(self, position: int) -> Computation:
        layer = self._steps[position]
        assert isinstance(layer, Computation)
        return layer

    def _take(self, chain: Chain) -> Chain:
        self._taken.update(chain.positions)
        return chain

    def _growing(
        self, first: int, rank: int, may_join: Callable[[Step], bool]
    ) -> Iterator[list[int]]:
        """Adds each layer that reads the chain's results, if it keeps to rows of `rank` axes.

        Gives the chain whenever no other layer needs any result but the last.
        """
        chain, output = [first], self.layer(first).output
        made = {output.buffer: output}
        for position in range(first + 1, len(self._steps)):
            if _is_barrier(layer := self._steps[position]):
                return
            assert isinstance(layer, Layer)
            if not (reads := [view for view in layer.reads if view.buffer in made]):
                continue
            if position in self._taken or not may_join(layer) or layer.output.buffer in made:
                return
            if layer.output.shape[:rank] != output.shape[:rank]:
                return
            if not all(_keeps_to_its_row(view, made[view.buffer], rank) for view in reads):
                return
            if isinstance(layer, Product) and {layer.weights.buffer, layer.bias.buffer} & {*made}:
                return
            chain.append(position)
            if all(b.role is Role.TEMPORARY and self._uses.of(b) <= {*chain} for b in made):
                yield list(chain)
            elif isinstance(layer, Product):  # another product may want its input stored otherwise
                return
            made[layer.output.buffer] = layer.output

    def attention(self, first: int) -> Chain | None:
        if first in self._taken or not _is_float_product(self._steps[first]):
            return None
        scores = self.layer(first).output
        rank, rows = scores.rank - 1, scores.shape[-2]
        is_large = estimate(scores.buffer.nbytes) > self._target.l2_bytes // 4
        if not is_large or estimate(rows) < 2 * ATTENTION_ROWS:
            return None

        def may_join(step: Step) -> bool:
            if isinstance(step, MatMul):
                return _is_float_product(step) and step.output.rank == scores.rank
            return isinstance(step, Map | Reduce)

        for positions in self._growing(first, rank, may_join):
            if isinstance(self._steps[positions[-1]], MatMul):
                height = ATTENTION_ROWS if is_fixed(rows) else OPEN_ATTENTION_ROWS
                return self._take(Chain(positions, [*map(self.layer, positions)], rank - 1, height))
        return None

    def norm(self, first: int) -> Chain | None:
        if first in self._taken or not isinstance(layer := self._steps[first], Reduce):
            return None
        x, rows = layer.inputs[0], layer.output.shape
        if not (rows and x.is_fixed and x.is_dense):
            return None
        nbytes = x.size * x.dtype.itemsize
        height = ceil_div(NORM_BAND_BYTES * prod(rows), nbytes)
        most_rows = min(MOST_NORM_ROWS, rows[-1], prod(rows) // MOST_UNITS)
        if nbytes <= self._target.l2_bytes or height > most_rows:
            return None
        grown = self._growing(first, len(rows), lambda step: isinstance(step, Map | Reduce))
        ends = [each for each in grown if self.layer(each[-1]).output.shape == x.shape]
        if not ends:
            return None
        return self._take(Chain(ends[-1], [*map(self.layer, ends[-1])], len(rows) - 1, height))

    def makes_large_image(self, position: int) -> bool:
        if not self._suits_images(self._steps[position]):
            return False
        output = self.layer(position).output
        nbytes = output.size * output.element.storage.itemsize
        return nbytes >= CACHES_OF_IMAGE * self._target.l2_bytes

    def _suits_images(self, step: Step) -> bool:
        if isinstance(step, MatMul | Depthwise):
            if step.bias.rank > 1 or not (step.weights.is_constant and step.bias.is_constant):
                return False
            nbytes = step.weights.size * step.weights.dtype.itemsize
            if nbytes * CACHES_PER_WEIGHT > self._target.l2_bytes:
                return False
            if isinstance(step, MatMul) and has_winograd_shape(step):  # it has bands of its own
                return False
        elif not isinstance(step, Map | Reduce) or (isinstance(step, Map) and step.displacement):
            return False
        is_image = step.output.rank >= 3 and not _is_barrier(step)
        return is_image and all(view.is_fixed for view in (step.output, *step.reads))

    def with_window(self, first: int) -> Chain | None:
        """Two layers, of which the second has a window over the first one's image."""
        image = self.layer(first).output
        borders = sorted(self._uses.writers[image.buffer] - {first})
        readers = sorted(self._uses.readers[image.buffer])
        if image.buffer.role is not Role.TEMPORARY or len(readers) != 1 or len(borders) > 1:
            return None
        second = readers[0]
        if self._taken & {first, second} or any(map(_is_barrier, self._steps[first:second])):
            return None
        if not self._suits_images(self._steps[second]):
            return None
        window = _window(image, self._steps[borders[0]] if borders else None, self.layer(second))
        if window is None or window.rows == window.stride == 1:
            return None
        layers = [self.layer(first), self.layer(second)]
        chain = self._image_chain([first, *borders, second], layers, window)
        return chain and self._take(chain)

    def without_window(self, first: int) -> Chain | None:
        if first in self._taken:
            return None
        alone = Chain([first], [self.layer(first)], axis=1, height=1)
        return None if (chain := self.extended(alone)) is alone else chain

    def extended(self, head: Chain) -> Chain:
        """Goes on for as long as the results would not fit the cache."""
        chain = head
        for _, *more in self._growing(head.positions[-1], 2, self._suits_images):
            if chain.layers[-1].output.buffer.nbytes <= self._target.l2_bytes:
                break
            layers = [*head.layers, *map(self.layer, more)]
            chain = self._image_chain(head.positions + more, layers, head.window) or chain
        return self._take(chain)

    def _image_chain(
        self, positions: list[int], layers: list[Computation], window: Window | None
    ) -> Chain | None:
        """None if the image has too few rows for threads to share, or for bands to save memory."""
        batch, rows = layers[-1].output.shape[:2]
        whole_bytes = sum(layer.output.buffer.nbytes for layer in layers[:-1])
        shared = ceil_div(window.shared_rows, window.stride) if window else 0
        narrow_rows = batch * rows * self._target.l1_bytes // whole_bytes
        least = max(FEWEST_IMAGE_ROWS, narrow_rows, 2 * shared)  # a band copies the shared rows
        heights = range(least, min(least + FEWEST_IMAGE_ROWS, rows + 1))
        for height in sorted(heights, key=lambda each: -rows % each):
            chain = Chain(positions, layers, 1, height, window)
            sizes = chain.private_sizes.items()
            band_bytes = sum(size * buffer.element.storage.itemsize for buffer, size in sizes)
            by_memory = whole_bytes // band_bytes
            by_rows = batch * rows // max(height, NEW_ROWS_PER_SHARED * shared)
            if min(by_memory // 2, by_rows) >= MOST_UNITS:
                return chain
            if min(by_memory, by_rows) >= FEWEST_UNITS:
                return replace(chain, units=FEWEST_UNITS)
        return None


def _is_barrier(step: Step) -> bool:
    """Whether no layer may be put off until after this step."""
    return not isinstance(step, Layer) or step.output.buffer.is_reassigned


def _is_float_product(step: Step) -> bool:
    """Bands would fetch a layer's constant weights again and again, so those are left out."""
    if not isinstance(step, MatMul) or step.weights.is_constant:
        return False
    return step.input.element.storage == np.float32 and step.input.rank == step.batch_rank + 2


def _keeps_to_its_row(view: View, written: View, rank: int) -> bool:
    """Whether each row of `view` reads only the same row of `written`, after `rank` axes."""
    if isinstance(view, Table) or not written.is_whole:
        return False
    rows = written.shape[:rank]
    pairs = zip(rows, view.strides, written.strides, strict=False)
    if view.shape[:rank] != rows or any(extent != 1 and a != b for extent, a, b in pairs):
        return False
    within = zip(view.shape[rank:], view.strides[rank:], strict=True)
    last = view.offset + sum((extent - 1) * stride for extent, stride in within)
    goes_forward = all(bounds(number).low >= 0 for number in (view.offset, *view.strides[rank:]))
    return goes_forward and bounds(prod(written.shape[rank:]) - last).low > 0


def _window(image: View, border: Step | None, reader: Layer) -> Window | None:
    """How a layer moves down an image. None unless that is all its buffer holds, with padding."""
    if border is None:
        border = Border(output=image, widths=((0, 0),) * 4, fill=0)
    if not isinstance(border, Border) or border.output.rank != 4:
        return None
    padded = inside = whole(image.buffer, border.output.shape)
    for axis, (before, after) in enumerate(border.widths):
        inside = inside.slice(axis, before, padded.shape[axis] - before - after)
    if not (_is_same(border.output, padded) and _is_same(image, inside)) or any(border.widths[0]):
        return None
    views = {view for view in reader.reads if view.buffer is image.buffer}
    view, row = views.pop(), padded.strides[1]
    if views or isinstance(view, Table) or padded.size != image.buffer.size:
        return None
    reads_own_image = _is_same(replace(view, offset=0).transpose([0]), padded.transpose([0]))
    moves_down_by_rows = min(view.strides) >= 0 and view.strides[1] and not view.strides[1] % row
    if not (reads_own_image and moves_down_by_rows):
        return None
    last = view.slice(0, 0, 1).slice(1, 0, 1).reach[1]
    return Window(replace(border, output=padded), last // row + 1, view.strides[1] // row)


def _is_same(one: View, other: View) -> bool:
    """The stride of an axis with one element does not matter."""
    return one.shape == other.shape and one.broadcast(one.shape) == other.broadcast(one.shape)
