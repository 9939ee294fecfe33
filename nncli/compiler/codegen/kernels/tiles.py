"""The start and the end of a tile of sums: the bias, requantization, the epilogue and stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nncli.compiler.codegen.kernel import Kernel, decode, encode
from nncli.compiler.codegen.primitives import pack
from nncli.compiler.codegen.values import Index, Pointer, Value, concatenate, is_narrow
from nncli.compiler.ir.tiled import Requantizer, Tiled
from nncli.compiler.ir.views import ceil_div
from nncli.compiler.targets.target import SHUFFLE_BYTES
from nncli.model.extents import is_fixed

LONG_FORMULA = 16
SIDE_BY_SIDE = 6
"""A long epilogue is a chain of dependent steps, so this many registers take each in turn."""


class Run(NamedTuple):
    """Lanes of a vector that belong to consecutive channels of one pixel."""

    pointers: Sequence[Pointer]
    """To the first of those channels, in the output and in each operand."""
    first: int
    lanes: int


class Sums(NamedTuple):
    """Registers of sums, and where their results go."""

    registers: Sequence[Value]
    vectors: Sequence[int]
    """Each register's place in the block."""
    runs: Sequence[Run]
    """Lanes are counted through all the registers, in the order of the channels."""


class Block:
    """The code for one block of channels."""

    def __init__(self, kernel: Kernel, layer: Tiled, position: Sequence[Index]) -> None:
        self._kernel, self._layer = kernel, layer
        self._lanes = kernel.target.lanes_of(layer.bias.dtype)
        self._bias = kernel.address(layer.bias, position).opaque()
        if (view := layer.parameters) is not None:
            self._parameters = kernel.address(view, position).opaque()
        self._loaded: dict[int, list[Value]] = {}
        self._stores_bytes = layer.epilogue.is_identity and layer.output.element.is_quantized

    @property
    def registers_per_store(self) -> int:
        """How many registers of sums end together."""
        if self._layer.requantizer is None:
            is_long = self._layer.epilogue.length > LONG_FORMULA
            return SIDE_BY_SIDE * self._kernel.target.lanes // self._lanes if is_long else 1
        return 4 if self._stores_bytes else max(2, SHUFFLE_BYTES // self._lanes)

    def bias(self, vector: int) -> Value:
        return (self._bias + vector * self._lanes).load(self._lanes)

    def trim_parameters(self, registers: int) -> None:
        """Keeps the requantizer's parameters loaded only if they fit in this many registers."""
        if sum(map(len, self._loaded.values())) > registers:
            self._loaded.clear()

    def store(self, sums: Sums, is_interleaved: bool = False) -> None:
        """Ends at most `registers_per_store` registers, or a whole interleaved block."""
        layer, kernel = self._layer, self._kernel
        if (requantizer := layer.requantizer) is None:
            result = concatenate(sums.registers).astype(layer.epilogue.parameters[0].dtype)
        else:
            scaled = list(map(self._rescaled, sums.registers, sums.vectors))
            scaled += [scaled[-1]] * (len(scaled) % 2)
            pairs = zip(scaled[::2], scaled[1::2], strict=True)
            words = [pack(kernel.target, *pair, np.int16, requantizer.fits_int16) for pair in pairs]
            if self._stores_bytes:
                stored = self._as_bytes(requantizer, words)
                if not is_interleaved or len(words) == 1:
                    stored = self._in_order(stored, len(scaled), is_interleaved)
                self._scatter(stored, sums.runs)
                return
            result = concatenate(words)
            if not is_interleaved or len(words) > 1:
                result = self._words_in_order(result, is_interleaved)
            low, high, offset = requantizer.low, requantizer.high, requantizer.offset
            result = result.clamp(low + offset, high + offset) - offset
        operands = [self._gather(n, sums.runs, result.lanes) for n in range(len(layer.operands))]
        stored = encode(layer.output.element, kernel.evaluate(layer.epilogue, result, *operands))
        self._scatter(stored.splat(result.lanes), sums.runs)

    def _rescaled(self, total: Value, vector: int) -> Value:
        view, requantizer = self._layer.parameters, self._layer.requantizer
        assert view is not None and requantizer is not None
        vector *= view.strides[-1]  # with one multiplier, all vectors share their parameters
        if vector not in self._loaded:
            first = self._parameters + vector * self._lanes
            self._loaded[vector] = [
                (first + number * view.strides[-2])
                .cast(parameter.dtype)
                .load(self._lanes, view.strides[-1])
                .splat(self._lanes)
                for number, parameter in enumerate(requantizer.formula.parameters[1:])
            ]
        return self._kernel.evaluate(requantizer.formula, total, *self._loaded[vector])

    def _as_bytes(self, requantizer: Requantizer, words: Sequence[Value]) -> Value:
        """Packing saturates, so only an activation narrower than the type needs a clamp."""
        element = self._layer.output.element
        if shift := element.zero_point - requantizer.offset:
            words = [word.apply("sadd.sat", shift) for word in words]
        stored = pack(self._kernel.target, words[0], words[-1], element.storage)
        if requantizer.low > element.lowest:
            stored = stored.maximum(requantizer.low + element.zero_point)
        if requantizer.high < element.highest:
            stored = stored.minimum(requantizer.high + element.zero_point)
        return stored

    def _in_order(self, stored: Value, count: int, is_interleaved: bool) -> Value:
        """Bytes in the order of their channels, from `count` packed registers."""
        target = self._kernel.target
        places = np.array(target.packed_order(4)[: count * self._lanes])
        if is_interleaved:
            places = places[np.argsort(target.packed_order(count))]
        # Four bytes stay together, so that the CPU can move whole lanes.
        return stored.bitcast(np.int32).shuffle((places[::4] // 4).tolist()).bitcast(stored.dtype)

    def _words_in_order(self, words: Value, is_interleaved: bool) -> Value:
        target, size = self._kernel.target, 2 * self._lanes
        starts = range(0, words.lanes, size)
        places = np.array([start + place for start in starts for place in target.packed_order(2)])
        if is_interleaved:
            places = places[np.argsort(target.packed_order(words.lanes // self._lanes))]
        return words.bitcast(np.int64).shuffle((places[::4] // 4).tolist()).bitcast(np.int16)

    def _gather(self, number: int, runs: Sequence[Run], lanes: int) -> Value:
        view = self._layer.operands[number]
        joined = _joined(runs, number + 1, view.strides[-1])
        stops = [*(first for _, first, _ in joined[1:]), lanes]
        parts = [
            pointer.load(count, view.strides[-1]).splat(count).resize(stop - first)
            for (pointer, first, count), stop in zip(joined, stops, strict=True)
        ]
        return decode(view.element, concatenate(parts))

    def _scatter(self, stored: Value, runs: Sequence[Run]) -> None:
        stride = self._layer.output.strides[-1]
        pieces = _joined(runs, 0, stride)
        if stored.dtype != np.bool_ and any(is_narrow(stored.dtype, n) for _, _, n in pieces):
            stored = stored.bitcast(np.float32).apply("arithmetic.fence").bitcast(stored.dtype)
        for pointer, first, count in pieces:
            pointer.store(stored.part(first, count), stride if count > 1 else 1)


def _joined(runs: Sequence[Run], view: int, stride: int) -> list[tuple[Pointer, int, int]]:
    """One view's runs, with those joined that follow one another in lanes and in memory."""
    joined: list[tuple[Pointer, int, int]] = []
    for run in runs:
        if joined:
            pointer, first, count = joined[-1]
            follows = first + count == run.first and is_fixed(stride)
            if follows and pointer + count * stride == run.pointers[view]:
                joined[-1] = pointer, first, count + run.lanes
                continue
        joined.append((run.pointers[view], run.first, run.lanes))
    return joined


def store_pixels(
    kernel: Kernel,
    layer: Tiled,
    block: Block,
    sums: Sequence[Value],
    pointers: Sequence[Sequence[Pointer]],
    width: int,
) -> None:
    """Ends a tile whose registers hold `width` channels of each pixel, one pixel after another."""
    lanes, together = kernel.target.lanes_of(layer.bias.dtype), block.registers_per_store
    period = layer.bias.shape[-1] // lanes
    channels = min(width, layer.output.shape[-1]) if is_fixed(layer.output.shape[-1]) else width
    strides = [view.strides[-1] for view in (layer.output, *layer.operands)]

    def runs(register: int, place: int) -> Iterator[Run]:
        first, stop = register * lanes, (register + 1) * lanes
        for pixel in range(first // width, min(ceil_div(stop, width), len(pointers))):
            start, end = max(first, pixel * width), min(stop, pixel * width + channels)
            if start < end:
                pairs = zip(pointers[pixel], strides, strict=True)
                own = [pointer + (start - pixel * width) * stride for pointer, stride in pairs]
                yield Run(own, place * lanes + start - first, end - start)

    # A few vectors at a time, so that their parameters can stay in registers for all the pixels.
    waiting = len(sums)
    for start in range(0, period, together):
        own = [number for number in range(len(sums)) if 0 <= number % period - start < together]
        for first in range(0, len(own), together):
            group = own[first : first + together]
            places = [run for place, number in enumerate(group) for run in runs(number, place)]
            if places:
                block.store(Sums([sums[n] for n in group], [n % period for n in group], places))
            waiting -= len(group)
            block.trim_parameters(kernel.target.registers - waiting - together)
        block.trim_parameters(0)
