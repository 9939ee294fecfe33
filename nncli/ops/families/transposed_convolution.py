"""The transpose of a convolution."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from nncli.model import Array, Dims
from nncli.model.extents import exceeds
from nncli.ops.arguments import Int, OneOf, Sizes
from nncli.ops.common.window import (
    NCHW,
    PADDING_SCHEME,
    STRIDES,
    Padding,
    Sweep,
    Window,
    same_padding,
)
from nncli.ops.declaration import Kernel, operation, rule
from nncli.ops.families.convolution import TENSORS, TYPES_SINCE_FL3, Convolution, filter_depth
from nncli.ops.numerics.activation import ACTIVATION
from nncli.ops.violation import Violation

# Negative padding at the end lengthens the output, whose size a stride leaves ambiguous.
CROPPING = (Int("pad_left", min=0), Int("pad_right"), Int("pad_top", min=0), Int("pad_bottom"))


@operation("TRANSPOSE_CONV_2D", code=91)
class TransposeConv2D(Convolution):
    """Spreads each input pixel over the output, through a filter as CONV_2D takes it.

    Padding is cut from the output. output_shape serves only to work out SAME padding.
    """

    inputs = (
        *TENSORS,
        OneOf(CROPPING, (Sizes("output_shape"), *PADDING_SCHEME)),
        *STRIDES,
        ACTIVATION,
        NCHW,
    )
    types = TYPES_SINCE_FL3
    rules = (filter_depth,)

    @property
    def window(self) -> Window:
        """The window of the ordinary convolution that would map the output back to the input."""
        return Window(
            self._sweep(1, self.stride_h, (self.pad_top, self.pad_bottom)),
            self._sweep(2, self.stride_w, (self.pad_left, self.pad_right)),
        )

    @rule
    def output_shape_is_image(self) -> None:
        """output_shape has four extents in the layout of x, with a height and width above 0."""
        shape = self.output_shape
        if shape is None:
            return
        if len(shape) != 4 or any(exceeds(1, self._stated_extent(axis)) for axis in (1, 2)):
            raise Violation(
                f"output_shape is {shape}, but must have 4 extents, with a height and width above 0"
            )

    def shape(self) -> Dims:
        window = self.window
        return self.x.extent(0), window.rows.extent, window.columns.extent, self.channels

    def multiply_accumulates(self) -> int:
        return self.x.size * self.filter.size // self.filter.extent(3)

    def scratch_bytes(self) -> int:
        return 0  # its padding is never computed

    def arrange(self, filter: Array) -> Array:
        return np.ascontiguousarray(filter.transpose(1, 2, 3, 0))

    def kernel(self) -> Kernel:
        shape, factors, finish = self.shape(), self.factors(self.arrange), self.finisher()
        rows, columns = list(_landings(self.window.rows)), list(_landings(self.window.columns))

        def spread(x: Array, filter: Array, bias: Array) -> Array:
            x, weights = factors(x, filter)
            sums = np.zeros(shape, x.dtype)
            for (i, x_rows, y_rows), (j, x_columns, y_columns) in product(rows, columns):
                sums[:, y_rows, y_columns] += np.tensordot(
                    x[:, x_rows, x_columns], weights[i, j], 1
                )
            return finish(sums, bias)

        return spread

    def _stated_extent(self, axis: int) -> int:
        shape: list[int] = self.output_shape
        return shape[axis + 1 if self.nchw else axis]

    def _sweep(self, axis: int, stride: int, explicit: tuple[int, int]) -> Sweep:
        taps = self.filter.extent(axis)
        before, after = explicit if self.padding is None else (0, 0)
        if self.padding is Padding.SAME:
            stated = self._stated_extent(axis)
            before, _ = same_padding(stated, taps, stride)
            after = (stated - 1) // stride * stride + taps - stated - before
        whole = (self.x.extent(axis) - 1) * stride + taps
        if exceeds(before + after, whole - 1):
            raise Violation(
                f"padding is {before} + {after}, but must be less than the unpadded output's "
                f"{'height' if axis == 1 else 'width'}, {whole}",
                rule="output_not_empty",
            )
        return Sweep(whole - before - after, taps, stride, before=before, after=after)


def _landings(sweep: Sweep) -> Iterator[tuple[int, slice, slice]]:
    """Yields each filter position, with the inputs that it reads and the outputs it adds to."""
    earliest = max(0, sweep.before - (sweep.positions - 1) * sweep.stride)
    for tap in range(earliest, min(sweep.taps, sweep.before + sweep.extent)):
        offset, stride = tap - sweep.before, sweep.stride
        first = max(0, -(offset // stride))
        last = min(sweep.positions - 1, (sweep.extent - 1 - offset) // stride)
        if first <= last:
            landing = slice(first * stride + offset, last * stride + offset + 1, stride)
            yield tap, slice(first, last + 1), landing
