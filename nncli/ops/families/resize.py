"""Resizing images."""

import math
from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from nncli.model import Array, Shape, to_float32
from nncli.model.extents import Extent, Undecided, exceeds
from nncli.ops.arguments import (
    F16,
    F32,
    FL1,
    FL3,
    FL4,
    Q8,
    Q8_SIGNED,
    Bool,
    Element,
    Float,
    Image,
    Int,
    OneOf,
    Tail,
)
from nncli.ops.common.rules import only_batch_is_empty, same_quantization
from nncli.ops.common.window import LAYOUT, NCHW
from nncli.ops.declaration import Kernel, Need, Op, OtherAnswer, operation, rule
from nncli.ops.numerics.quantization import INT32_MAX, round_half_away, saturate
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation

SIZE = OneOf(
    (Int("width", min=1), Int("height", min=1)),
    (Float("width_scale", like="T", above=0), Float("height_scale", like="T", above=0)),
)
SAMPLING = (
    Tail(Bool("align_corners", default=False), since=FL4),
    Tail(Bool("half_pixel_centers", default=False), since=FL4),
)
ROWS, COLUMNS = 1, 2
LONGEST_SCALE = 256  # as the numerator of a fraction
BYTE_ROUNDING = 2**-16  # the spacing of float32 just below 256
TABLE_BYTES = 32  # for each output row and column


class Resize(Op):
    outputs = (Image("y", "T"),)
    rules = (only_batch_is_empty, same_quantization("x", "y"))
    accepts_empty = True

    @rule
    def one_sampling_mode(self) -> None:
        """At most one of align_corners and half_pixel_centers is set."""
        if self.align_corners and self.half_pixel_centers:
            raise Violation(
                "align_corners and half_pixel_centers are both true, but only one may be"
            )

    def needs(self) -> Iterator[Need]:
        """Scales instead of a size need feature level 3."""
        if self.operand("width_scale"):
            yield Need(FL3, "resizing by scale factors instead of to a size")

    def shape(self) -> Shape:
        batch, *image, channels = self.x.shape or (None,) * 4
        if any(extent is not None and exceeds(1, extent) for extent in image):
            raise Violation("x has no pixels to sample")
        return batch, self.output_extent(ROWS), self.output_extent(COLUMNS), channels

    def scratch_bytes(self) -> int:
        return TABLE_BYTES * (self.output_extent(ROWS) + self.output_extent(COLUMNS))

    def output_extent(self, axis: int) -> int:
        name = "height" if axis == ROWS else "width"
        if self.operand(name):
            return int(getattr(self, name))
        extent, scale = self.x.extent(axis), getattr(self, f"{name}_scale")
        if isinstance(extent, Extent):
            return _scaled_exactly(extent, scale)
        scaled = to_float32(to_float32(extent) * scale)
        if not 1 <= scaled <= INT32_MAX:
            raise Violation(
                f"{name} {extent} × {name}_scale {scale:.7g} is {scaled:.7g}, "
                f"but must be from 1 to {INT32_MAX}",
                rule="scaled_size",
            )
        return math.floor(scaled)

    def positions(self, axis: int) -> Array:
        """Where each output row or column falls in the input, in float32."""
        source, target = self.x.extent(axis), self.output_extent(axis)
        corner = 1 if self.align_corners and target > 1 else 0
        step = np.float32(source - corner) / np.float32(target - corner)
        centre = np.float32(0.5 if self.half_pixel_centers else 0)
        return np.asarray((np.arange(target).astype(np.float32) + centre) * step)

    def nearest_inside(self, whole: Array, axis: int) -> Array:
        return np.asarray(whole.astype(np.intp).clip(0, self.x.extent(axis) - 1))


def _scaled_exactly(extent: int, scale: float) -> int:
    """For a symbolic extent, and a scale so short that float32 holds their product."""
    times, divisor = scale.as_integer_ratio()
    if times > LONGEST_SCALE or exceeds(extent * times, 2**24) or exceeds(divisor, extent * times):
        raise Undecided(f"it must know the extent that it scales by {scale:.7g} before the run")
    return extent * times // divisor


class Samples(NamedTuple):
    """For each output row or column: the two inputs that it blends, and the second's weight."""

    lower: Array
    upper: Array
    weight: Array


@operation("RESIZE_BILINEAR", code=23)
class ResizeBilinear(Resize):
    """Resizes images, blending the four nearest pixels.

    A quantized result adds 0.5 and truncates toward zero, so a negative one comes out up to 1.5
    above the exact blend: an image that is −8 everywhere becomes −7.
    """

    inputs: ClassVar[tuple[Element, ...]] = (Image("x", "T"), SIZE, LAYOUT, *SAMPLING)
    types = {FL1: [F32], FL3: [F16, Q8], FL4: [Q8_SIGNED]}
    traits = Trait.SCALES_ALIKE

    def samples(self, axis: int) -> Samples:
        positions = self.positions(axis) - np.float32(0.5 if self.half_pixel_centers else 0)
        lower = self.nearest_inside(np.floor(positions), axis)
        upper = self.nearest_inside(np.ceil(positions), axis)
        return Samples(lower, upper, positions - lower.astype(np.float32))

    def kernel(self) -> Kernel:
        blend = self._blender(np.float32)
        if not self.y.quantized:
            return blend
        return lambda x: saturate(np.trunc(blend(x) + 0.5), self.y)

    def other_answers(self) -> Iterator[OtherAnswer]:
        causes = {
            0.5: "with fused multiply-add, as on Arm, a blend near a half rounds the other way",
            0.0: "older builds of Android truncate the blend",
        }
        for offset, cause in causes.items() if self.y.quantized else ():
            yield OtherAnswer(
                cause, partial(self._bound, offset, -1), partial(self._bound, offset, 1)
            )

    def _bound(self, offset: float, sign: int, x: Array) -> Array:
        """The result if the blend's rounding errors all have this sign. An exact one has none."""
        blend, precise = self._blender(np.float32)(x), self._blender(np.float64)(x)
        # Half-pixel positions are a product and a sum too, and their error grows with the extent.
        roundings = 8 + self.half_pixel_centers * (self.x.extent(ROWS) + self.x.extent(COLUMNS))
        error = (blend != precise) * roundings * BYTE_ROUNDING
        return saturate(np.trunc(precise + sign * error + offset), self.y)

    def _blender(self, dtype: type[np.floating]) -> Kernel:
        rows, columns = self.samples(ROWS), self.samples(COLUMNS)
        down = rows.weight[:, None, None].astype(dtype)
        across = columns.weight[:, None].astype(dtype)
        # The order of the float32 products and sums decides how a stored value rounds.
        corners = [
            (row[:, None], column, row_weight, column_weight)
            for column, column_weight in ((columns.lower, 1 - across), (columns.upper, across))
            for row, row_weight in ((rows.lower, 1 - down), (rows.upper, down))
        ]

        def blend(x: Array) -> Array:
            y = np.zeros(self.y.dims, dtype)
            for row, column, row_weight, column_weight in corners:
                y += x[:, row, column] * row_weight * column_weight
            return y

        return blend


@operation("RESIZE_NEAREST_NEIGHBOR", code=94)
class ResizeNearestNeighbor(Resize):
    """Resizes images, copying one input pixel to each output pixel."""

    inputs: ClassVar[tuple[Element, ...]] = (Image("x", "T"), SIZE, NCHW, *SAMPLING)
    types = {FL3: [F32, F16, Q8], FL4: [Q8_SIGNED]}
    traits = Trait.COPIES | Trait.SCALES_ALIKE

    def sources(self, axis: int) -> Array:
        """The input row or column that each output one copies."""
        positions = self.positions(axis)
        whole = round_half_away(positions) if self.align_corners else np.floor(positions)
        return self.nearest_inside(whole, axis)

    def kernel(self) -> Kernel:
        rows, columns = self.sources(ROWS)[:, None], self.sources(COLUMNS)
        return lambda x: x[:, rows, columns]
