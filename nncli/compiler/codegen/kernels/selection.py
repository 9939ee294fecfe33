"""The kernels for `Largest` and `Suppress`, which pass over most elements a vector at a time.

Both order elements by keys: int64s that hold a rank above the complement of an index.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import log2

import numpy as np

from nncli.compiler.codegen.indexing import advance, moved
from nncli.compiler.codegen.kernel import Kernel, read
from nncli.compiler.codegen.values import Index, Pointer, Value, constant
from nncli.compiler.ir.layers import LAST_INDEX, Largest, Suppress
from nncli.compiler.ir.views import View
from nncli.model.extents import estimate

LOWEST_KEY = np.iinfo(np.int64).min
CYCLES_PER_LEVEL = 10


def _key(rank: Value, index: Value) -> Value:
    return rank.astype(np.int64) << 32 | index ^ LAST_INDEX


def _index_in(key: Value) -> Value:
    return ~key & LAST_INDEX


def _passing(
    kernel: Kernel, start: Index, stop: Index, test: Callable[[Value, int], Value]
) -> Iterator[Value]:
    """Loops over the indexes that pass `test(first, lanes)`, which few should."""
    lanes, end = 2 * kernel.target.lanes, kernel.index(stop)
    for vector in kernel.loop((end - start + (lanes - 1)) // lanes, may_be_empty=True):
        first, is_worth_a_look = vector * lanes + start, kernel.variable(1)
        with kernel.when(first + lanes <= end):
            is_worth_a_look.store(test(first, lanes).splat(lanes).any().astype(np.int64))
        with kernel.when(is_worth_a_look.load() > 0):
            for index in kernel.loop((first + lanes).minimum(end), start=first):
                with kernel.when(test(index, 1)):
                    yield index


@dataclass
class _Heap:
    """A binary heap with its lowest key first."""

    kernel: Kernel
    keys: Pointer

    def sink(self, key: Value, start: Index, size: Value) -> None:
        """Puts a key at a place, or as far below it as it belongs."""
        kernel, place = self.kernel, self.kernel.variable(start)
        with kernel.forever() as settled:
            here = place.load()
            left = here * 2 + 1
            kernel.jump(settled, left >= size)
            right = (left + 1).minimum(size - 1)
            one, other = (self.keys + left).load(), (self.keys + right).load()
            kernel.jump(settled, key <= one.minimum(other))
            (self.keys + here).store(one.minimum(other))
            place.store(left + (other < one).astype(np.int64))
        (self.keys + place.load()).store(key)

    def take_each(self, size: Value) -> Iterator[Value]:
        """Loops over the keys in rising order, and leaves them in falling order."""
        for turn in self.kernel.loop(size, may_be_empty=True):
            lowest, last = self.keys.load(), size - 1 - turn
            self.sink((self.keys + last).load(), 0, last)
            (self.keys + last).store(lowest)
            yield lowest


def emit_largest(kernel: Kernel, layer: Largest) -> None:
    """A heap holds the best so far, and an element gets in only if it beats the lowest of them."""
    *rows, k = layer.output.shape
    views, length = [layer.output, *layer.inputs], layer.inputs[0].shape[-1]
    bases, size = kernel.addresses(views), kernel.index(k)
    kernel.cycles = estimate(layer.inputs[0].size) / 4
    kernel.cycles += 4 * estimate(layer.output.size) * log2(estimate(k) + 1) * CYCLES_PER_LEVEL

    def rank(starts: Sequence[Pointer], first: Value, lanes: int) -> Value:
        pairs = zip(layer.inputs, starts, strict=True)
        values = (read(view, at + first * view.strides[-1], lanes) for view, at in pairs)
        return kernel.evaluate(layer.rank, *values)

    def gets_in(heap: _Heap, starts: Sequence[Pointer], first: Value, lanes: int) -> Value:
        least = (heap.keys.load() >> 32).astype(np.int32)
        return (rank(starts, first, lanes) > least) | (first < size)

    for position in kernel.sweep([*rows, 1]):
        keys, *starts = advance(bases, views, position)
        heap = _Heap(kernel, keys)
        for place in kernel.loop(k):
            (keys + place).store(kernel.index(LOWEST_KEY))
        for index in _passing(kernel, 0, length, partial(gets_in, heap, starts)):
            heap.sink(_key(rank(starts, index, 1), index), 0, size)
        for _ in heap.take_each(size):
            pass


def emit_suppress(kernel: Kernel, layer: Suppress) -> None:
    images, classes, count = layer.scores.shape
    kernel.cycles = estimate(layer.scores.size)
    suppression = _Suppression(kernel, layer)
    for image, label in kernel.nest([images, classes]):
        suppression.run_set(kernel.index(image), kernel.index(label), count)
    kernel.address(layer.output).store(suppression.rows.load().astype(np.int32))


class _Suppression:
    def __init__(self, kernel: Kernel, layer: Suppress) -> None:
        self._kernel, self._layer = kernel, layer
        self._keys, self._boxes = map(kernel.address, layer.scratch)
        self._limit = self._scalar(layer.limit).astype(np.int64)
        self._iou_threshold, *self._score_threshold = map(self._scalar, layer.thresholds)
        self.rows = kernel.variable(0)

    def _scalar(self, view: View) -> Value:
        value = read(view, self._kernel.address(view), 1)
        assert isinstance(value, Value)
        return value

    def run_set(self, image: Value, label: Value, count: int) -> None:
        kernel, layer = self._kernel, self._layer
        scores = kernel.address(layer.scores, [image, label])
        corners = kernel.address(layer.corners, [image])
        size, first_row = kernel.variable(0), self.rows.load()

        def is_eligible(first: Value, lanes: int) -> Value:
            values = read(layer.scores, scores + first, lanes)
            return kernel.evaluate(layer.is_eligible, values, *self._score_threshold)

        def box_of(key: Value) -> list[Value]:
            index, strides = _index_in(key), layer.corners.strides[1:]
            return [moved(corners, [side, index], strides).load() for side in range(4)]

        for index in _passing(kernel, 0, count, is_eligible):
            key = _key(kernel.evaluate(layer.rank, read(layer.scores, scores + index, 1)), index)
            if layer.has_androids_queue:
                self._put(size.load(), box_of(key))
            (self._keys + size.load()).store(key if layer.has_androids_queue else ~key)
            size.store(size.load() + 1)
        if not layer.has_androids_queue:
            for key in self._best_first(size.load(), box_of):
                self._add_row(image, label, _index_in(key))
            return
        for key in self._androids_order(size):
            self._add_row(image, label, _index_in(key))
        for _ in kernel.loop(first_row + self._limit, start=self.rows.load(), may_be_empty=True):
            self._add_row(image, label, kernel.index(-1))

    def _best_first(self, size: Value, box_of: Callable[[Value], list[Value]]) -> Iterator[Value]:
        """Takes the complemented keys from a heap, and tries each against the boxes kept so far."""
        kernel, heap = self._kernel, _Heap(self._kernel, self._keys)
        kept = kernel.variable(0)
        for turn in kernel.loop(size >> 1, may_be_empty=True):
            parent = (size >> 1) - 1 - turn
            heap.sink((self._keys + parent).load(), parent, size)
        with kernel.block() as finished:
            for complement in heap.take_each(size):
                kernel.jump(finished, kept.load() >= self._limit)
                box = box_of(~complement)
                with kernel.block() as dropped:
                    for _ in _passing(kernel, 0, kept.load(), partial(self._are_near, box)):
                        kernel.jump(dropped, constant(kernel, True, np.bool_))
                    self._put(kept.load(), box)
                    kept.store(kept.load() + 1)
                    yield ~complement

    def _androids_order(self, size: Pointer) -> Iterator[Value]:
        """Reorders the queue as `ops.common.boxes.suppress` does. The first of equals wins."""
        kernel, best = self._kernel, self._kernel.variable(0)

        def beats_best(first: Value, lanes: int) -> Value:
            return (self._keys + first).load(lanes) > (self._keys + best.load()).load() | LAST_INDEX

        with kernel.block() as finished:
            for head in kernel.loop(self._limit, may_be_empty=True):
                kernel.jump(finished, head >= size.load())
                best.store(head)
                for place in _passing(kernel, head, size.load(), beats_best):
                    best.store(place)
                yield (self._keys + best.load()).load()
                are_near = partial(self._are_near, self._get(best.load(), 1))
                self._move(head, best.load())
                for place in _passing(kernel, head + 1, size.load(), are_near):
                    with kernel.forever() as filled:
                        kernel.jump(filled, (place >= size.load()) | ~are_near(place, 1))
                        size.store(size.load() - 1)
                        self._move(size.load(), place)

    def _are_near(self, box: Sequence[Value], first: Value, lanes: int) -> Value:
        others = self._get(first, lanes)
        return self._kernel.evaluate(self._layer.drops, self._iou_threshold, *box, *others)

    def _sides(self, place: Value) -> list[Pointer]:
        return [moved(self._boxes, [n, place], self._layer.scratch[1].strides) for n in range(4)]

    def _get(self, first: Value, lanes: int) -> list[Value]:
        return [side.load(lanes) for side in self._sides(first)]

    def _put(self, place: Value, box: Sequence[Value]) -> None:
        for side, value in zip(self._sides(place), box, strict=True):
            side.store(value)

    def _move(self, source: Value, place: Value) -> None:
        (self._keys + place).store((self._keys + source).load())
        self._put(place, self._get(source, 1))

    def _add_row(self, *values: Value) -> None:
        self.rows.store(row := self.rows.load() + 1)
        for column, value in enumerate(values):
            self._kernel.address(self._layer.output, [row, column]).store(value.astype(np.int32))
