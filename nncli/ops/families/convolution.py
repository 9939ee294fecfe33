"""Convolutions."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from nncli.model import Array, Dims
from nncli.model.extents import differ
from nncli.ops.arguments import (
    F16,
    F32,
    FL1,
    FL3,
    FL4,
    I32,
    Q8,
    Q8_CHANNEL,
    Q8_SIGNED,
    Image,
    Int,
    Tail,
    Tensor,
)
from nncli.ops.common.rules import only_batch_is_empty
from nncli.ops.common.weighted import Weighted
from nncli.ops.common.window import DILATIONS, LAYOUT, NCHW, PADDING, STRIDES, Window
from nncli.ops.declaration import Kernel, operation, rule
from nncli.ops.numerics.activation import ACTIVATION
from nncli.ops.signature import TypeTable
from nncli.ops.traits import Accuracy
from nncli.ops.violation import Violation

TENSORS = (Image("x", "T"), Tensor("filter", "W", rank=4), Tensor("bias", "B", rank=1))
SIGNED_TYPES = [(Q8_SIGNED, Q8_SIGNED, I32), (Q8_SIGNED, Q8_CHANNEL, I32)]
TYPES_SINCE_FL3: TypeTable = {
    FL3: [(F32, F32, F32), (F16, F16, F16), (Q8, Q8, I32), (Q8, Q8_CHANNEL, I32)],
    FL4: SIGNED_TYPES,
}
BAND_ELEMENTS = 2**16


class Convolution(Weighted):
    outputs = (Image("y", "T"),)
    types: ClassVar[TypeTable] = {
        FL1: [(F32, F32, F32), (Q8, Q8, I32)],
        FL3: [(F16, F16, F16), (Q8, Q8_CHANNEL, I32)],
        FL4: SIGNED_TYPES,
    }
    rules = (only_batch_is_empty,)
    accepts_empty = True
    accuracy = Accuracy.CONVOLUTION

    @property
    def window(self) -> Window:
        return Window.of(self, self.filter.extent(1), self.filter.extent(2))

    def shape(self) -> Dims:
        return (self.x.extent(0), *self.window.positions, self.channels)

    def multiply_accumulates(self) -> int:
        return math.prod(self.shape()[:3]) * self.filter.size

    def scratch_bytes(self) -> int:
        return self.window.padding_bytes(self.x)

    def arrange(self, filter: Array) -> Array:
        return filter.reshape(self.channels, -1).T

    def contract(self, patches: Array, weights: Array) -> Array:
        """Sums the weights times the patches [row, column, tap row, tap column, channel]."""
        return np.asarray(patches.reshape(-1, len(weights)) @ weights)

    def kernel(self) -> Kernel:
        window, shape, dtype = self.window, self.shape(), self.y.dtype
        factors, finish = self.factors(self.arrange), self.finisher()
        bands = list(self._bands())

        def convolve(x: Array, filter: Array, bias: Array) -> Array:
            x, weights = factors(x, filter)
            patches = window.patches(x)
            y = np.empty(shape, dtype)
            for band in bands:
                sums = self.contract(patches[band], weights)
                y[band] = finish(sums.reshape(y[band].shape), bias)
            return y

        return convolve

    def _bands(self) -> Iterator[tuple[slice, slice]]:
        """Splits the work into groups of images or output rows that fit in the CPU's cache."""
        batch, height, width, channels = self.shape()
        row_elements = width * max(channels, self.filter.size // channels)
        rows = max(1, BAND_ELEMENTS // row_elements)
        images = max(1, rows // height)
        for image in range(0, batch, images):
            for row in range(0, height, rows):
                yield slice(image, image + images), slice(row, row + rows)


@rule
def filter_depth(op: Convolution) -> None:
    """The filter is as deep as the input."""
    if differ(op.filter.extent(3), op.x.extent(3)):
        raise Violation(
            f"filter has {op.filter.extent(3)} input channels, "
            f"but must have those of x, {op.x.extent(3)}"
        )


@operation("CONV_2D", code=3)
class Conv2D(Convolution):
    """Sweeps a filter [out channels, height, width, in channels] over a batch of images."""

    inputs = (*TENSORS, PADDING, *STRIDES, ACTIVATION, LAYOUT, Tail(*DILATIONS, since=FL3))
    rules = (filter_depth,)


@operation("DEPTHWISE_CONV_2D", code=4)
class DepthwiseConv2D(Convolution):
    """Convolves each channel alone, with a filter [1, height, width, out channels]."""

    inputs = (
        *TENSORS,
        PADDING,
        *STRIDES,
        Int("depth_multiplier", min=1, default=1),
        ACTIVATION,
        LAYOUT,
        Tail(*DILATIONS, since=FL3),
    )
    filter_channel_axis = 3

    @rule
    def single_filter(self) -> None:
        """The filter's first extent is 1."""
        if self.filter.extent(0) != 1:
            raise Violation(f"filter's first extent is {self.filter.extent(0)}, but must be 1")

    @rule
    def depth_multiplier_fits(self) -> None:
        """Output channels are input channels times depth_multiplier."""
        depth, multiplier = self.x.extent(3), self.depth_multiplier
        if differ(self.channels, depth * multiplier):
            raise Violation(
                f"filter has {self.channels} channels, but must have {depth} input channels × "
                f"depth multiplier {multiplier} = {depth * multiplier}"
            )

    def arrange(self, filter: Array) -> Array:
        return filter.squeeze(0)

    def contract(self, patches: Array, weights: Array) -> Array:
        if self.depth_multiplier > 1:
            weights = weights.reshape(*weights.shape[:2], -1, self.depth_multiplier)
            return np.asarray(np.einsum("...ijc,ijcm->...cm", patches, weights))
        return np.asarray(np.einsum("...ijc,ijc->...c", patches, weights))


@operation("GROUPED_CONV_2D", code=55)
class GroupedConv2D(Convolution):
    """Splits the channels into groups, and convolves each with its own share of the filters.

    The filter is [out channels, height, width, in channels per group].
    """

    inputs = (*TENSORS, PADDING, *STRIDES, Int("groups", min=1), ACTIVATION, NCHW)
    types = TYPES_SINCE_FL3
    accepts_empty = False

    @rule
    def groups_cover_input(self) -> None:
        """Input channels are the filter's depth times groups."""
        depth = self.filter.extent(3)
        if differ(self.x.extent(3), depth * self.groups):
            raise Violation(
                f"x has {self.x.extent(3)} channels, but must have "
                f"filter depth {depth} × {self.groups} groups = {depth * self.groups}"
            )

    @rule
    def groups_divide_output(self) -> None:
        """Output channels are a multiple of groups."""
        if self.channels % self.groups:
            raise Violation(
                f"filter has {self.channels} output channels, "
                f"but must have a multiple of groups, {self.groups}"
            )

    def arrange(self, filter: Array) -> Array:
        return filter.reshape(self.groups, self.channels // self.groups, -1).swapaxes(1, 2)

    def contract(self, patches: Array, weights: Array) -> Array:
        by_group = np.moveaxis(patches.reshape(*patches.shape[:-1], self.groups, -1), -2, 0)
        sums: Array = by_group.reshape(self.groups, -1, weights.shape[1]) @ weights
        return sums.swapaxes(0, 1)
