"""Cuts a product's output channels into blocks, and packs per-channel values to match."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.views import Packing, View, ceil_div, literal, packed_by
from nncli.compiler.schedule.requantization import SumPlan
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.model.extents import is_fixed


@dataclass(frozen=True)
class ChannelBlocks:
    channels: int
    width: int
    """The channels of one block."""
    merged: int = 1
    split: int = 1
    """As in `DepthwiseTiling`."""
    order: Sequence[int] | None = None
    """Which of the block's channels each lane holds, if not each one once, in order."""

    @property
    def count(self) -> int:
        return ceil_div(self._extent, self._step)

    @property
    def _extent(self) -> int:
        """This and the next two are as in `Packing`."""
        return self.channels * self.merged

    @property
    def _step(self) -> int:
        return self.width // self.split

    @property
    def _lanes(self) -> list[int]:
        return [lane % self._step for lane in self.order or range(self.width)]

    @cached_property
    def channel_of_lane(self) -> NDArray[np.intp]:
        """`[block, lane]`. Spare lanes repeat the last channel."""
        starts = np.minimum(np.arange(self.count) * self._step, max(self._extent - self._step, 0))
        places = np.minimum(starts[:, None] + self._lanes, self._extent - 1)
        return np.asarray(places % self.channels)

    def packing(
        self, source: View, batch_rank: int, places: Callable[[], NDArray[np.intp]], terms: int = 1
    ) -> Packing | None:
        if not source.is_constant:
            return None
        return Packing(source, batch_rank, self._extent, self._step, self._lanes, places, terms)

    def split_axis(self, build: ProgramBuilder, view: View, axis: int) -> View:
        """Replaces an axis of channels with `[block, lane]`. Symbolic ones fill whole blocks."""
        shape = *view.shape[:axis], self.count, len(self._lanes), *view.shape[axis + 1 :]
        if is_fixed(self.channels):
            view = build.take(view, axis, self.channel_of_lane.reshape(-1))
        return view.reshape(shape)

    def packed(self, build: Scheduler, view: View) -> View:
        """From `[*batch, channels]` to a dense `[*batch, block, lane]`."""
        if not is_fixed(self.channels):  # then all channels have one value
            one = replace(self, channels=self.width).packed(build, view.slice(-1, 0, self.width))
            return one.broadcast((*view.shape[:-1], self.count, one.shape[-1]))
        packing = self.packing(view, view.rank - 1, lambda: np.zeros((1, 1), np.intp))
        return build.stored_weights(self.split_axis(build, view, view.rank - 1), packing, uses=1)

    def parameters(self, plan: SumPlan) -> View | None:
        """`[*batch, block, parameter, lane]`. One multiplier's parameters are stored once."""
        if not plan.parameters:
            return None
        bits = np.stack([array.view(np.int32) for array in plan.parameters])
        if bits[0].size == 1:
            shape = *plan.bias.shape[:-1], self.count, len(bits), len(self._lanes)
            return literal(bits.reshape(-1, 1)).broadcast(shape)
        plain = literal(np.moveaxis(bits, 0, -1))
        packing = self.packing(plain, plain.rank - 2, lambda: np.arange(len(bits))[:, None])
        return packed_by(literal(np.moveaxis(bits[..., self.channel_of_lane], 0, -2)), packing)
