"""The declarations of the operations of nncli's own extension."""

import math
from typing import NoReturn

import numpy as np

from nncli.model import TENSOR_INT64 as I64
from nncli.model import Array, Dims, Shape, format_shape
from nncli.ops import extra
from nncli.ops.arguments import (
    B8,
    F16,
    F32,
    FL3,
    I32,
    Q8,
    Q8_SIGNED,
    Bool,
    Float,
    Int,
    Ints,
    Many,
    Tensor,
)
from nncli.ops.common.elementwise import SameShape
from nncli.ops.common.movement import Movement
from nncli.ops.common.rules import same_quantization
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.extra.lstm import QuantizedSequenceLstm
from nncli.ops.families import detection, joining, lookup, rearranging, reshaping, slicing
from nncli.ops.numerics.erf import erf
from nncli.ops.numerics.quantization import saturate
from nncli.ops.signature import TypeTable
from nncli.ops.violation import Violation

ANY_TYPE: TypeTable = {FL3: [F32, F16, I32, I64, B8, Q8, Q8_SIGNED]}


@operation("FAIL", code=extra.FAIL.code)
class Fail(Op):
    """Stops the run with a message, given as UTF-8 bytes.

    It stands for a branch of IF that cannot run with the shapes that a model was imported for.
    """

    inputs = (Tensor("message", Q8, rank=1),)
    outputs = (Many("ys", None),)
    types = {FL3: [()]}

    def shape(self) -> list[Shape]:
        return [y.shape for y in self.ys]

    def kernel(self) -> Kernel:
        def fail(message: Array) -> NoReturn:
            raise Violation(message.tobytes().decode(errors="replace"))

        return fail


@operation("ERF", code=extra.ERF.code)
class Erf(SameShape):
    """The error function."""

    types = {FL3: [F32, F16]}

    def kernel(self) -> Kernel:
        return erf


@operation("GELU", code=extra.GELU.code)
class Gelu(SameShape):
    """x × (1 + erf(x / √2)) / 2: the exact form, and not the one with tanh."""

    types = {FL3: [F32, F16]}

    def kernel(self) -> Kernel:
        return lambda x: (erf(x * math.sqrt(0.5)) + 1) / 2 * x


@operation("CAST_INT64", code=extra.CAST_INT64.code)
class CastInt64(SameShape):
    """Converts to or from int64. A float loses its fraction.

    An int64 that int32 cannot hold loses its high bits, or with `saturates` becomes the nearest.
    """

    inputs = (Tensor("x", "T"), Bool("saturates", default=False))
    outputs = (Tensor("y", "U"),)
    types = {FL3: [pair for other in (I32, F32, F16) for pair in ((I64, other), (other, I64))]}

    def kernel(self) -> Kernel:
        if self.saturates and self.y.type is I32:
            return lambda x: saturate(x, self.y)
        return lambda x: x.astype(self.y.dtype)


@operation("GATHER_ND", code=extra.GATHER_ND.code)
class GatherNd(Movement):
    """Picks slices of x. The last axis of indices holds a position along x's first axes.

    With `wraps`, a negative index counts from the end.
    """

    inputs = (Tensor("x", "T"), Tensor("indices", I32), Bool("wraps", default=False))
    types = ANY_TYPE

    @rule
    def position_fits(self) -> None:
        """A position has from 1 to as many numbers as x has axes."""
        if not 1 <= (count := self.indices.extent(-1)) <= self.x.rank:
            raise Violation(f"a position has {count} numbers, but x has rank {self.x.rank}")

    def shape(self) -> Dims:
        *leading, count = self.indices.dims
        return (*leading, *self.x.dims[count:]) or (1,)

    def kernel(self) -> Kernel:
        extents, dims = self.x.dims[: self.indices.extent(-1)], self.y.dims
        lowest = np.negative(extents) if self.wraps else 0

        def gather(x: Array, indices: Array) -> Array:
            positions = indices.reshape(-1, len(extents))
            is_outside = ((positions < lowest) | (positions >= extents)).any(axis=1)
            if is_outside.any():
                first = positions[is_outside.argmax()].tolist()
                raise Violation(f"position {first} is outside {format_shape(extents)}")
            return np.asarray(x[tuple(positions.T)].reshape(dims))

        return gather


@operation("SELECT_V2", code=extra.SELECT_V2.code)
class BroadcastingSelect(Op):
    """Takes a where the condition is true, and b elsewhere. All three broadcast."""

    inputs = (Tensor("condition", B8), Tensor("a", "T"), Tensor("b", "T"))
    types = ANY_TYPE
    rules = (same_quantization("y", "a", "b"),)

    def shape(self) -> Dims:
        shapes = self.condition.dims, self.a.dims, self.b.dims
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            listed = ", ".join(map(format_shape, shapes))
            raise Violation(f"the inputs are {listed}, which do not broadcast") from None

    def kernel(self) -> Kernel:
        return np.where


@operation("RESHAPE", code=extra.WIDENED["RESHAPE"].code)
class Reshape(reshaping.Reshape):
    """RESHAPE, for more types and any rank."""

    inputs = (Tensor("x", "T"), Ints("new_shape", min=-1))
    types = ANY_TYPE


@operation("EXPAND_DIMS", code=extra.WIDENED["EXPAND_DIMS"].code)
class ExpandDims(reshaping.ExpandDims):
    """EXPAND_DIMS, for more types."""

    types = ANY_TYPE


@operation("TRANSPOSE", code=extra.WIDENED["TRANSPOSE"].code)
class Transpose(rearranging.Transpose):
    """TRANSPOSE, for more types and any rank."""

    inputs = (Tensor("x", "T"), Ints("perm"))
    types = ANY_TYPE


@operation("CONCATENATION", code=extra.WIDENED["CONCATENATION"].code)
class Concatenation(joining.Concatenation):
    """CONCATENATION, for more types and any rank."""

    inputs = (Many("xs", "T"), Int("axis", min=0))
    types = ANY_TYPE


@operation("TILE", code=extra.WIDENED["TILE"].code)
class Tile(joining.Tile):
    """TILE, for more types."""

    types = ANY_TYPE


@operation("GATHER", code=extra.WIDENED["GATHER"].code)
class Gather(lookup.Gather):
    """GATHER, for more types."""

    types = ANY_TYPE


@operation("SLICE", code=extra.WIDENED["SLICE"].code)
class Slice(slicing.Slice):
    """SLICE, for more types."""

    types = ANY_TYPE


@operation("DETECTION_POSTPROCESSING", code=extra.DETECTION_POSTPROCESSING.code)
class DetectionPostprocessing(detection.DetectionPostprocessing):
    """DETECTION_POSTPROCESSING whose score_threshold may be negative, to keep a score of 0."""

    inputs = tuple(
        Float("score_threshold", like="T")
        if getattr(each, "name", "") == "score_threshold"
        else each
        for each in detection.DetectionPostprocessing.inputs
    )


OPERATIONS: tuple[type[Op], ...] = (
    *(Fail, Erf, Gelu, CastInt64, GatherNd, BroadcastingSelect),
    *(Reshape, ExpandDims, Transpose, Concatenation, Tile, Gather, Slice),
    *(QuantizedSequenceLstm, DetectionPostprocessing),
)
