"""Builds a scheduled program, and decides how each product's input and weights are stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.elements import BFLOAT16, HALF, DType, Element
from nncli.compiler.ir.layers import Layer, Product, Program, Scan
from nncli.compiler.ir.views import Buffer, Packing, Role, View, allocate, deferred, packed_by
from nncli.compiler.targets.target import Target
from nncli.model.extents import bounds, estimate, is_fixed

MOST_SURPLUS = 4
"""What a symbolic depth may lack of a whole group."""
MOST_USES_TO_WIDEN_IN_KERNEL = 2
FEWEST_USES_TO_WIDEN_EACH_RUN = 32
CACHES_OF_WEIGHTS = 2
"""A model's weights are slow to fetch if they are this many times the second-level cache."""


class Scheduler(ProgramBuilder):
    """Records how each product needs its input to be stored; `finish` applies those changes."""

    def __init__(self, target: Target, program: Program) -> None:
        super().__init__()
        self.target = target
        self.is_in_band = False
        """Whether a product's views are of one band, and stand for all the others."""
        self._buffers: dict[Buffer, Buffer] = {}
        self._totals = {layer.output.buffer for layer in program.layers if _accumulates(layer)}
        weights = (layer.weights for layer in program.layers if isinstance(layer, Product))
        nbytes = sum(view.size * view.dtype.itemsize for view in weights if view.is_constant)
        self._has_many_weights = nbytes > CACHES_OF_WEIGHTS * target.l2_bytes

    def stored_input(self, x: View, storage: DType, surplus: int = 0) -> View:
        """`x` as it will be stored, with `surplus` more elements, of any value, on its last axis.

        A buffer of the program's own changes to suit, unless that would round running totals. Any
        other is copied.
        """
        wanted = x.element.stored_as(storage)
        first, last = (0, x.buffer.size - 1) if self.is_in_band else x.reach
        spare = surplus if is_fixed(surplus) else MOST_SURPLUS

        def has_room(buffer: Buffer) -> bool:
            return bounds(buffer.size - last - spare).low > 0

        rounds_totals = wanted == HALF and x.buffer in self._totals
        if x.buffer.role in (Role.TEMPORARY, Role.VARIABLE) and not rounds_totals:
            buffer = self._buffers.setdefault(x.buffer, replace(x.buffer, element=wanted))
            is_usable = buffer.element == wanted
            if is_usable and not has_room(buffer):
                size = last + spare + 1 if is_fixed(last, buffer.size) else buffer.size + spare
                self._buffers[x.buffer] = replace(buffer, size=size)
        else:
            is_usable = x.element == wanted and (not spare or has_room(x.buffer))
        if not is_usable:
            source = View(x.buffer, (last + 1 - first,), (1,), first)
            copy = allocate(wanted, [source.size + spare])
            self.copy(copy.slice(0, 0, source.size), source)
            x = replace(x, buffer=copy.buffer, offset=x.offset - first)
        return x.slice(x.rank - 1, 0, x.shape[-1] + surplus)

    def stored(self, buffer: Buffer) -> Buffer:
        """What `finish` will make of a buffer, as far as is known."""
        return self._buffers.get(buffer, buffer)

    def halved(self, weights: View, uses: int) -> Element | None:
        """16 bits that hold these float32 weights exactly, if fetching them may set the pace.

        Language models are trained in 16 bits, and often exported in 32.
        """
        is_reused = is_fixed(uses) and uses >= FEWEST_USES_TO_WIDEN_EACH_RUN
        if is_reused or not (self._has_many_weights and weights.is_constant):
            return None
        if weights.element != Element.of(np.float32) or self.target.shares_weights:
            return None
        array = weights.array()
        samples = array[(0,) * (array.ndim - 1)], array  # one row nearly always settles it
        if not any(each.view(np.uint32).astype(np.uint16).any() for each in samples):
            return BFLOAT16
        with np.errstate(over="ignore"):
            is_half = all(np.array_equal(each.astype(np.float16), each) for each in samples)
        is_usable = is_half and self.target.machine.converts_halves
        return HALF if is_usable else None

    def stored_weights(
        self, packed: View, packing: Packing | None, uses: int, may_stay_narrow: bool = False
    ) -> View:
        """Packed weights in a buffer of their own. Each takes part in `uses` products.

        Where fetching them costs more than widening them, the constants stay as narrow as they are.
        Compact floats always do. The kernel widens them, or a layer before it if they are reused.
        """
        if packed.is_constant:
            uses = estimate(uses)
            narrow = packed_by(deferred(packed.element, packed.shape, packed.array), packing)
            is_compact = packed.element.is_compact_float
            is_reused = uses >= FEWEST_USES_TO_WIDEN_EACH_RUN
            is_worth_widening = is_reused if is_compact else uses > MOST_USES_TO_WIDEN_IN_KERNEL
            if may_stay_narrow and not is_worth_widening:
                return narrow
            is_narrow = packed.element.storage != packed.dtype
            if not (is_narrow and is_reused and (is_compact or self._has_many_weights)):
                return packed_by(deferred(packed.dtype, packed.shape, packed.array), packing)
            packed = narrow
        return self.copy(allocate(packed.dtype, packed.shape), packed)

    def either(self, margin: int, large: Callable[[], None], small: Callable[[], None]) -> None:
        """The layers that `large` adds run if the margin is at least 0; else those of `small`."""
        low, high = bounds(margin)
        if low >= 0:
            large()
        elif high < 0:
            small()
        else:
            self.when = margin + 1
            large()
            self.when = -margin
            small()
            self.when = 1

    def finish(self, program: Program) -> Program:
        def changed(view: View) -> View:
            return replace(view, buffer=self.stored(view.buffer))

        steps = [s.with_views(changed) if isinstance(s, Layer) else s for s in self.steps]
        return replace(program, steps=steps)


def _accumulates(layer: Layer) -> bool:
    """Whether it may read its own results back, to add to them."""
    return isinstance(layer, Scan) or any(v.buffer is layer.output.buffer for v in layer.reads)
