"""Weights in blocks of a few bits, and activations that are quantized as the model runs.

Both operations give floats, for standard products to read. The compiler folds them into those.
"""

import math
from enum import IntEnum

import numpy as np

from nncli.model import Array, Dims, agree, format_shape
from nncli.ops import extra
from nncli.ops.arguments import F16, F32, FL3, Q8, Choice, Int, Tensor
from nncli.ops.common.rules import axis_in_range
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation

NO_BLOCKS = "it has a scale for each block of weights, which NNAPI lacks"
AT_RUN_TIME = "it finds its input's scale in each run, which NNAPI cannot"
BITS = (2, 4, 8)
NARROWEST_RANGE = 2.0**-80
"""No group's range counts as less, so that every scale has a reciprocal."""


def unpacked(stored: Array, bits: int) -> Array:
    """A byte for each value along the last axis. The lowest bits of a byte come first."""
    fields = [stored >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(*stored.shape[:-1], stored.shape[-1] * len(fields))


def packed(values: Array, bits: int) -> Array:
    """The reverse of `unpacked`."""
    each = 8 // bits
    return np.asarray(sum(values[..., n::each] << n * bits for n in range(each)), np.uint8)


@operation("DEQUANTIZE_BLOCKS", code=extra.DEQUANTIZE_BLOCKS.code)
class DequantizeBlocks(Op):
    """(value − zero point) × scale, with a scale for each block of values along the last axis.

    The bytes of x hold unsigned values of so many bits, the lowest bits first.
    """

    inputs = (Tensor("x", Q8), Tensor("scales", "S"), Tensor("zero_points", "Z"), Int("bits"))
    outputs = (Tensor("y", F32),)
    types = {FL3: [(scales, zero_points) for scales in (F32, F16) for zero_points in (Q8, F32)]}
    accuracy = Accuracy.MEDIUM

    scales: Value
    zero_points: Value
    bits: int

    @property
    def depth(self) -> int:
        """How many values lie along the last axis."""
        if self.bits not in BITS:
            raise Violation(f"bits is {self.bits}, but must be 2, 4 or 8")
        return self.x.extent(-1) * (8 // self.bits)

    @property
    def block(self) -> int:
        """How many values share a scale."""
        return self.depth // self.scales.extent(-1)

    @rule
    def whole_blocks(self) -> None:
        """scales has the shape of x, except that its last extent divides that of x."""
        x, scales = self.x.dims, self.scales.dims
        if not agree(x[:-1], scales[:-1]) or not scales[-1] or x[-1] % scales[-1]:
            raise Violation(
                f"scales is {format_shape(scales)}, but must have the shape of x, "
                f"{format_shape(x)}, with a last extent that divides that of x"
            )

    @rule
    def zero_point_per_block(self) -> None:
        """zero_points has the shape of scales, or is one number for all blocks."""
        shape = self.zero_points.shape
        if not (agree(shape, (1,)) or agree(shape, self.scales.shape)):
            raise Violation(
                f"zero_points is {format_shape(shape)}, but must be [1] or "
                f"have the shape of scales, {format_shape(self.scales.shape)}"
            )

    def shape(self) -> Dims:
        return *self.x.dims[:-1], self.depth

    def kernel(self) -> Kernel:
        def dequantize(x: Array, scales: Array, zero_points: Array) -> Array:
            y = unpacked(x, self.bits).reshape(*scales.shape, self.block).astype(np.float32)
            y -= zero_points[..., None]
            y *= scales[..., None]
            return y.reshape(self.y.dims)

        return dequantize


class Rounding(IntEnum):
    """The first two differ only in their last bit, which can move a value by a whole step."""

    ONNX = 0  # 255 steps over the range; it divides by the scale
    LITERT = 1  # the same steps; it multiplies by the scale's reciprocal
    SYMMETRIC = 2  # 127 steps on each side of 0; it multiplies too

    @property
    def steps(self) -> int:
        return 127 if self is Rounding.SYMMETRIC else 255


@operation("FAKE_QUANTIZE", code=extra.FAKE_QUANTIZE.code)
class FakeQuantize(Op):
    """Quantizes to 8 bits and dequantizes again, with a scale that fits the values of this run.

    Each group of elements has its own scale. A group spans `axis` and all the axes after it.
    """

    inputs = (Tensor("x", "T"), Int("axis", default=0), Choice("rounding", among=Rounding))
    types = {FL3: [F32]}
    rules = (axis_in_range,)
    traits = Trait.JUMPS

    axis: int
    rounding: Rounding

    @property
    def grouped(self) -> Dims:
        """The number of groups, and the size of each."""
        axis, dims = self.x.axis(self.axis), self.x.dims
        return math.prod(dims[:axis]), math.prod(dims[axis:])

    def shape(self) -> Dims:
        return self.x.dims

    def kernel(self) -> Kernel:
        rounding, steps = self.rounding, np.float32(self.rounding.steps)

        def fake_quantize(x: Array) -> Array:
            groups = x.reshape(self.grouped)
            above = groups.max(axis=1, keepdims=True, initial=0)
            below = -groups.min(axis=1, keepdims=True, initial=0)
            span = np.maximum(above, below) if rounding is Rounding.SYMMETRIC else above + below
            span = np.maximum(span, NARROWEST_RANGE)
            scale = span / steps

            def rounded(real: Array) -> Array:
                is_divided = rounding is Rounding.ONNX
                return np.asarray(np.rint(real / scale if is_divided else real * (steps / span)))

            y = rounded(groups)
            if rounding is not Rounding.SYMMETRIC:
                y = np.minimum(y, steps - rounded(below))
            return np.asarray(y * scale).reshape(x.shape)

        return fake_quantize
