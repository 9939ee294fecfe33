"""Pooling."""

from dataclasses import replace

import numpy as np

from nncli.model import Array, Dims
from nncli.ops.arguments import F16, F32, FL1, FL3, FL4, Q8, Q8_SIGNED, Image, Int
from nncli.ops.common.rules import only_batch_is_empty, same_quantization
from nncli.ops.common.window import LAYOUT, PADDING, STRIDES, Sweep, Window
from nncli.ops.declaration import Kernel, Op, operation
from nncli.ops.numerics.activation import ACTIVATION, Activation, activation_bounds, activator
from nncli.ops.numerics.quantization import stored_range
from nncli.ops.traits import Trait


class Pool(Op):
    inputs = (
        Image("x", "T"),
        PADDING,
        *STRIDES,
        Int("filter_w", min=1),
        Int("filter_h", min=1),
        ACTIVATION,
        LAYOUT,
    )
    outputs = (Image("y", "T"),)
    types = {FL1: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED]}
    rules = (only_batch_is_empty, same_quantization("x", "y"))
    accepts_empty = True

    activation: Activation

    @property
    def window(self) -> Window:
        return Window.of(self, self.filter_h, self.filter_w)

    @property
    def bounds(self) -> tuple[float, float]:
        return activation_bounds(self.activation, self.y, self.is_imported)

    @property
    def counts(self) -> Array:
        """How many taps fall inside the image at each position: [rows, columns, 1]."""
        window = self.window
        return np.outer(_taps_inside(window.rows), _taps_inside(window.columns))[..., None]

    def shape(self) -> Dims:
        return (self.x.extent(0), *self.window.positions, self.x.extent(3))

    @property
    def passes(self) -> tuple[Window, Window]:
        return Window(_trimmed(self.window.rows), _trimmed(self.window.columns)).passes

    def scratch_bytes(self) -> int:
        return max(window.padding_bytes(self.x) for window in self.passes)

    def folder(self, function: np.ufunc, fill: float, dtype: np.dtype[np.generic]) -> Kernel:
        passes = self.passes

        def fold(x: Array) -> Array:
            for window in passes:
                x = function.reduce(window.patches(x, fill), axis=(3, 4), dtype=dtype)
            return x

        return fold

    def float_averager(self) -> Kernel:
        add, counts = self.folder(np.add, 0, self.x.dtype), self.counts.astype(np.float32)
        return lambda x: add(x) / counts


def _taps_inside(sweep: Sweep) -> Array:
    starts = np.arange(sweep.positions, dtype=np.int64) * sweep.stride - sweep.before
    return np.asarray(np.minimum(starts + sweep.taps, sweep.extent) - np.maximum(starts, 0))


def _trimmed(sweep: Sweep) -> Sweep:
    """Drops the taps that only ever cover padding, so that a huge window costs nothing."""
    leading = max(0, sweep.before - (sweep.positions - 1) * sweep.stride)
    trailing = max(0, sweep.taps - sweep.before - sweep.extent)
    return replace(
        sweep,
        taps=sweep.taps - leading - trailing,
        before=sweep.before - leading,
        after=sweep.after - trailing,
    )


@operation("AVERAGE_POOL_2D", code=1)
class AveragePool2D(Pool):
    """The mean of each window, padding left out. Stored values round half away from zero."""

    traits = Trait.SUMS | Trait.SCALES_ALIKE

    def kernel(self) -> Kernel:
        activate = activator(self.bounds, self.y)
        if not self.y.quantized:
            average = self.float_averager()
            return lambda x: activate(average(x))
        add, counts = self.folder(np.add, 0, np.dtype(np.int64)), self.counts

        def pool(x: Array) -> Array:
            sums = add(x)
            means = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
            return activate(means.astype(x.dtype))

        return pool


@operation("L2_POOL_2D", code=12)
class L2Pool2D(Pool):
    """The root of the mean square of each window, padding left out."""

    types = {FL1: [F32], FL3: [F16]}

    @property
    def bounds(self) -> tuple[float, float]:
        """LiteRT clamps this one too."""
        return activation_bounds(self.activation, self.y, keeps_infinity=False)

    def kernel(self) -> Kernel:
        average, activate = self.float_averager(), activator(self.bounds, self.y)
        return lambda x: activate(np.sqrt(average(x * x)))


@operation("MAX_POOL_2D", code=17)
class MaxPool2D(Pool):
    """The largest value of each window, padding left out."""

    traits = Trait.COPIES | Trait.SCALES_ALIKE

    def kernel(self) -> Kernel:
        lowest = stored_range(self.x)[0] if self.x.quantized else -np.inf
        largest = self.folder(np.maximum, lowest, self.x.dtype)
        activate = activator(self.bounds, self.y)
        return lambda x: activate(largest(x))
