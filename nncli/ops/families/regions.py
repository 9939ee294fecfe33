"""Reading regions of interest, each [x1, y1, x2, y2], out of feature maps."""

from collections.abc import Callable
from itertools import product
from typing import ClassVar

import numpy as np

from nncli import limits
from nncli.model import Array, Dims, Shape, format_shape
from nncli.ops.arguments import F16, I32, Float, Image, Int, Tensor
from nncli.ops.common.boxes import (
    DATA_AND_BOX_TYPES,
    coordinates_in_eighths,
    require_batches,
    require_boxes,
    require_ordered,
    stored,
)
from nncli.ops.common.extents import Fitted, shapes_fit
from nncli.ops.common.rules import same_quantization
from nncli.ops.common.window import NCHW
from nncli.ops.declaration import Kernel, Rule, operation, rule
from nncli.ops.numerics.quantization import (
    Multiplier,
    centred,
    dequantize,
    requantizer,
    round_half_away,
    stored_range,
)
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation

REGION_INPUTS = (
    Image("x", "T"),
    Tensor("boxes", "R", rank=2),
    Tensor("batches", I32, rank=1),
    Int("height", min=1),
    Int("width", min=1),
    Float("stride_h", like="T", above=0, default=1.0),
    Float("stride_w", like="T", above=0, default=1.0),
)
CHUNK_ELEMENTS = 2**17
WEIGHT_SCALE = np.float32(1) / np.float32(255)  # of quantized interpolation
MAX_PEAK_OFFSET = 1.5


def _require_few_samples(count: float) -> None:
    if count > limits.REGION_SAMPLES:
        raise Violation(
            f"the regions take {count:,.0f} samples, but the limit is {limits.REGION_SAMPLES:,}",
            "use fewer boxes, a smaller output or fewer samples for each bin",
            "sample_limit",
        )


def _reduce_bins(
    function: np.ufunc, into: Array, grids: Array, sample: Callable[[Array, Array], Array]
) -> None:
    """Folds each bin's grid of samples into its row of `into`, a bounded number at a time.

    `grids` has each bin's [columns, rows]. `sample` takes bins, and a [column, row] in each.
    """
    _require_few_samples(grids.prod(axis=1, dtype=np.float64).sum())
    counts = grids.prod(axis=1)
    ends = counts.cumsum()
    chunk = max(1, CHUNK_ELEMENTS // into.shape[1])
    for first in range(0, ends[-1], chunk):
        numbers = np.arange(first, min(first + chunk, ends[-1]))
        bins = ends.searchsorted(numbers, side="right")
        rows, columns = np.divmod(numbers - ends[bins] + counts[bins], grids[bins, 0])
        values = sample(bins, np.stack([columns, rows], axis=1))
        touched, starts = np.unique(bins, return_index=True)
        into[touched] = function(into[touched], function.reduceat(values, starts))


class RegionPooling(Fitted):
    """Each box is cut into height × width bins. Points and sizes are arrays [..., x or y]."""

    outputs = (Image("y", "T"),)
    types = DATA_AND_BOX_TYPES
    layouts = {"boxes": ("boxes", 4), "batches": ("boxes",)}
    rules: ClassVar[tuple[Rule, ...]] = (shapes_fit(layouts), coordinates_in_eighths("boxes"))

    @rule
    def bounded_bins(self) -> None:
        """The number of bins is within the limit on samples."""
        _require_few_samples(self.extents["boxes"] * self.height * self.width)

    def shape(self) -> Dims:
        return self.extents["boxes"], self.height, self.width, self.x.extent(3)

    @property
    def map_size(self) -> Array:
        return np.array([self.x.extent(2), self.x.extent(1)])

    def corners(self, boxes: Array, batches: Array) -> tuple[Array, Array]:
        """Each box's low and high corner on the feature map."""
        boxes = dequantize(boxes, self.boxes)
        require_batches(batches, self.x.extent(0))
        require_ordered(boxes, "boxes")
        strides = np.array([self.stride_w, self.stride_h] * 2, np.float32)
        mapped, far = boxes * (1 / strides), np.tile(self.map_size, 2)
        width, height = (far * strides)[:2]
        inside = (boxes >= 0) & (mapped <= far)
        require_boxes(inside, boxes, "boxes", f"lie within [0, 0, {width:g}, {height:g}]")
        return mapped[:, :2], mapped[:, 2:]

    def bins(self, sizes: Array) -> tuple[Array, Array, Array]:
        """Each bin's box, its [column, row] there, and its size, for boxes of these sizes."""
        owners, rows, columns = np.indices(self.shape()[:3], np.int32).reshape(3, -1)
        steps = sizes / np.array([self.width, self.height], np.float32)
        return owners, np.stack([columns, rows], axis=1, dtype=np.float32), steps[owners]


@operation("ROI_ALIGN", code=81)
class RoiAlign(RegionPooling):
    """Resizes each region to height × width, averaging bilinear samples in each bin.

    The strides are the image's size over the feature map's. With 0 samples along an axis, a bin
    takes as many as it spans pixels, rounded up.
    """

    inputs = (
        *REGION_INPUTS,
        Int("samples_h", min=0, default=0),
        Int("samples_w", min=0, default=0),
        NCHW,
    )
    accepts_empty = True

    @rule
    def map_not_empty(self) -> None:
        """Only boxes and batches may be empty."""
        if 0 in self.x.dims:
            raise Violation(f"x is {format_shape(self.x.stored_shape)}, but must not be empty")

    def _interpolate(self, x: Array, images: Array, points: Array) -> Array:
        last = self.map_size - 1
        low = np.minimum(points.astype(np.intp), last)
        beyond = np.where(low == last, 0, points - low.astype(np.float32))
        sides = (low, 1 - beyond), (np.minimum(low + 1, last), beyond)
        terms = []
        for (rows, row_weights), (columns, column_weights) in product(sides, sides):
            weights = column_weights[:, :1] * row_weights[:, 1:]
            values = x[images, rows[:, 1], columns[:, 0]]
            if self.x.quantized:
                weights = round_half_away(weights / WEIGHT_SCALE).astype(np.int32)
                values = centred(values, self.x)
            terms.append(weights * values)
        return np.asarray(sum(terms))

    def _average(self, sums: Array, counts: Array) -> Array:
        if not self.x.quantized:
            return np.asarray(sums / counts)
        factors = self.x.scale * WEIGHT_SCALE / self.y.scale / counts
        if factors.max() >= 1:
            least = self.x.scale * WEIGHT_SCALE / counts.min()
            message = f"output scale is {self.y.scale:.7g}, but must be above {least:.7g}"
            raise Violation(message, rule="output_scale")
        return requantizer(Multiplier.of(factors), self.y, stored_range(self.y))(sums)

    def kernel(self) -> Kernel:
        shape, asked = self.shape(), np.array([self.samples_w, self.samples_h])

        def align(x: Array, boxes: Array, batches: Array) -> Array:
            low, high = self.corners(boxes, batches)
            owners, places, steps = self.bins(np.maximum(high - low, 1))
            grids = np.where(asked, asked, np.ceil(steps).astype(np.int64))
            spacing = steps / grids.astype(np.float32)
            firsts = steps * places + low[owners] + spacing / 2

            def sample(bins: Array, offsets: Array) -> Array:
                points = firsts[bins] + spacing[bins] * offsets.astype(np.float32)
                return self._interpolate(x, batches[owners[bins]], points)

            sums = np.zeros((len(owners), shape[3]), np.int32 if self.x.quantized else np.float32)
            _reduce_bins(np.add, sums, grids, sample)
            counts = grids.prod(axis=1, keepdims=True).astype(np.float32)
            return self._average(sums, counts).reshape(shape)

        return align


@operation("ROI_POOLING", code=82)
class RoiPooling(RegionPooling):
    """Resizes each region, rounded to whole pixels, to height × width by each bin's maximum.

    The strides are the image's size over the feature map's. A bin beyond the map gives zero.
    """

    inputs = (*REGION_INPUTS, NCHW)
    rules = (same_quantization("x", "y"),)

    def kernel(self) -> Kernel:
        shape = self.shape()
        lowest = stored_range(self.x)[0] if self.x.quantized else -np.inf

        def pool(x: Array, boxes: Array, batches: Array) -> Array:
            low, high = map(round_half_away, self.corners(boxes, batches))
            owners, places, steps = self.bins(high - low + 1)
            edges = (
                np.floor(steps * places + low[owners]),
                np.ceil(steps * (places + 1) + low[owners]),
            )
            starts, ends = (np.minimum(edge.astype(np.int64), self.map_size) for edge in edges)

            def sample(bins: Array, offsets: Array) -> Array:
                columns, rows = (starts[bins] + offsets).T
                return np.asarray(x[batches[owners[bins]], rows, columns])

            y = np.full((len(owners), shape[3]), lowest, x.dtype)
            _reduce_bins(np.maximum, y, ends - starts, sample)
            y[(starts == ends).any(axis=1)] = self.x.zero_point
            return y.reshape(shape)

        return pool


@operation("HEATMAP_MAX_KEYPOINT", code=56)
class HeatmapMaxKeypoint(Fitted):
    """Finds the score and the place [x, y] of the peak of each box's heatmap for each keypoint.

    A quadratic through the largest value and its neighbours places the peak between pixels.
    """

    inputs = (Image("heatmaps", "T"), Tensor("boxes", "R", rank=2), NCHW)
    outputs = (Tensor("scores", "T"), Tensor("keypoints", "R"))
    types = DATA_AND_BOX_TYPES
    layouts = {"heatmaps": ("boxes", "size", "size", "keypoints"), "boxes": ("boxes", 4)}
    rules = (shapes_fit(layouts), coordinates_in_eighths("boxes", "keypoints"))
    traits = Trait.JUMPS

    @rule
    def has_neighbours(self) -> None:
        """A heatmap is at least 2 × 2."""
        if (size := self.extents["size"]) < 2:
            raise Violation(f"heatmaps are {size} × {size}, but must be at least 2 × 2")

    def shape(self) -> list[Shape]:
        dims = self.extents.dims("boxes", "keypoints")
        return [dims, (*dims, 2)]

    def kernel(self) -> Kernel:
        count, size, _, keypoints = self.heatmaps.dims
        tolerance = 1e-3 if self.heatmaps.type is F16 else 1e-5

        def locate(heatmaps: Array, boxes: Array) -> list[Array]:
            heatmaps, boxes = dequantize(heatmaps, self.heatmaps), dequantize(boxes, self.boxes)
            require_ordered(boxes, "boxes")
            rows, columns = np.divmod(heatmaps.reshape(count, -1, keypoints).argmax(axis=1), size)
            mirrored = np.pad(heatmaps, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
            down, across, box, keypoint = np.indices((3, 3, count, keypoints), sparse=True)
            neighbours = mirrored[box, rows + down, columns + across, keypoint]
            scores, offsets = _quadratic_peak(neighbours, tolerance)
            pixels = np.stack([columns, rows], axis=-1).astype(np.float32)
            low, high = boxes[:, None, :2], boxes[:, None, 2:]
            places = (pixels + offsets + 0.5) / size * (high - low) + low
            return [stored(scores, self.scores), stored(places, self.keypoints)]

        return locate


def _quadratic_peak(grid: Array, tolerance: float) -> tuple[Array, Array]:
    """The height, and the offset [x, y] from the centre, of the peak of grids [3, 3, ...]."""
    centre = grid[1, 1]
    slope_x, slope_y = (grid[1, 2] - grid[1, 0]) / 2, (grid[2, 1] - grid[0, 1]) / 2
    xx, yy = grid[1, 0] - 2 * centre + grid[1, 2], grid[0, 1] - 2 * centre + grid[2, 1]
    xy = (grid[2, 2] - grid[2, 0] - grid[0, 2] + grid[0, 0]) / 4
    determinant = xx * yy - xy * xy
    is_flat = np.abs(determinant) < tolerance + tolerance * (xx * yy)

    offsets = np.stack([xy * slope_y - yy * slope_x, xy * slope_x - xx * slope_y]) / determinant
    offsets *= np.minimum(MAX_PEAK_OFFSET / np.abs(offsets).max(axis=0), 1)
    dx, dy = np.where(is_flat, 0, offsets)
    curvature = (xx * dx + xy * dy) * dx + (xy * dx + yy * dy) * dy
    return centre + slope_x * dx + slope_y * dy + curvature / 2, np.stack([dx, dy], axis=-1)
