"""Sliding a window over images: padding, strides and dilation."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nncli.model import Array
from nncli.model.extents import exceeds, maximum
from nncli.ops.arguments import FL3, Bool, Choice, Int, OneOf, Tail
from nncli.ops.declaration import Op
from nncli.ops.value import Value
from nncli.ops.violation import Violation


class Padding(IntEnum):
    SAME = 1
    VALID = 2


EXPLICIT_PADDING = tuple(Int(f"pad_{side}", min=0) for side in ("left", "right", "top", "bottom"))
PADDING_SCHEME = (Choice("padding", among=Padding),)
PADDING = OneOf(EXPLICIT_PADDING, PADDING_SCHEME)
STRIDES = (Int("stride_w", min=1, default=1), Int("stride_h", min=1, default=1))
DILATIONS = (Int("dilation_w", min=1, default=1), Int("dilation_h", min=1, default=1))
NCHW = Bool("nchw", default=False)
LAYOUT = Tail(NCHW, since=FL3)


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    extent: int  # of the input
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.extent + self.after

    @property
    def positions(self) -> int:
        return (self.padded - self.span) // self.stride + 1


def same_padding(extent: int, span: int, stride: int) -> tuple[int, int]:
    """The padding that gives `ceil(extent / stride)` positions. If it is odd, the end gets more."""
    total = maximum(0, (-(-extent // stride) - 1) * stride + span - extent)
    return total // 2, total - total // 2


@dataclass(frozen=True)
class Window:
    rows: Sweep
    columns: Sweep

    @classmethod
    def of(cls, op: Op, height: int, width: int) -> "Window":
        """The window of an operation that declares an image `x`, `PADDING` and `STRIDES`."""
        return cls(
            _sweep(op, op.x.extent(1), height, "height", (op.pad_top, op.pad_bottom)),
            _sweep(op, op.x.extent(2), width, "width", (op.pad_left, op.pad_right)),
        )

    @property
    def positions(self) -> tuple[int, int]:
        return self.rows.positions, self.columns.positions

    @property
    def passes(self) -> tuple["Window", "Window"]:
        """The same window as a vertical pass and then a horizontal one."""
        down = Window(self.rows, Sweep(self.columns.extent, taps=1))
        return down, Window(Sweep(self.rows.positions, taps=1), self.columns)

    def padding_bytes(self, images: Value) -> int:
        """What `patches` adds to the images, as float32."""
        added = self.rows.padded * self.columns.padded - self.rows.extent * self.columns.extent
        return images.extent(0) * added * images.extent(3) * np.dtype(np.float32).itemsize

    def patches(self, images: Array, fill: float = 0) -> Array:
        """A view [batch, row, column, tap row, tap column, channel] of padded NHWC images."""
        rows, columns = self.rows, self.columns
        batch, height, width, channels = images.shape
        if (rows.padded, columns.padded) != (height, width):
            padded = np.full((batch, rows.padded, columns.padded, channels), fill, images.dtype)
            padded[:, rows.before :, columns.before :][:, :height, :width] = images
            images = padded
        spans = sliding_window_view(images, (rows.span, columns.span), axis=(1, 2))
        taps = spans[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
        return taps.transpose(0, 1, 2, 4, 5, 3)


def _sweep(op: Op, extent: int, taps: int, axis: str, explicit: tuple[int, int]) -> Sweep:
    stride = getattr(op, f"stride_{axis[0]}")
    dilation = getattr(op, f"dilation_{axis[0]}", 1)
    span = Sweep(extent, taps, stride, dilation).span
    if op.padding is None:
        padding = explicit
    else:
        padding = same_padding(extent, span, stride) if op.padding is Padding.SAME else (0, 0)
    sweep = Sweep(extent, taps, stride, dilation, *padding)
    if exceeds(widest := maximum(*padding), span - 1):
        raise Violation(
            f"padding is {widest}, but must be less than the window's {axis}, {span}",
            "pad with a PAD operation first",
            "padding_within_window",
        )
    if exceeds(span, sweep.padded):
        raise Violation(
            f"the window's {axis} is {span}, but the padded input's is only {sweep.padded}",
            rule="window_fits",
        )
    return sweep
