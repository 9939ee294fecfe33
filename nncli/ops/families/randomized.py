"""Operations that hash, or that draw random numbers."""

from enum import IntEnum

import numpy as np

from nncli.model import Array, Dims
from nncli.ops.arguments import F16, F32, FL1, FL3, I32, Q8, Choice, Int, Ints, Tensor
from nncli.ops.common.movement import require_length
from nncli.ops.common.rules import int32_output_scale, require_extent
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.numerics.fingerprint import fingerprint64
from nncli.ops.numerics.philox import uniform_doubles
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation


class Projection(IntEnum):
    SPARSE_DEPRECATED = 1
    DENSE = 2
    SPARSE = 3


@operation("LSH_PROJECTION", code=15)
class LshProjection(Op):
    """Locality-sensitive hashing, with seeds [hash functions, bits].

    Each seed gives one bit: the sign of the weighted sum of the fingerprints of the rows of x.
    DENSE lists the bits; the sparse modes pack each function's into one number.
    """

    inputs = (
        Tensor("seeds", "H", rank=2),
        Tensor("x", "T"),
        Tensor("weights", "H", rank=1, optional=True),
        Choice("mode", among=Projection),
    )
    outputs = (Tensor("y", I32),)
    types = {
        FL1: [(F32, F32), (F32, I32), (F32, Q8)],
        FL3: [(F32, F16), (F16, F32), (F16, F16), (F16, I32), (F16, Q8)],
    }
    rules = (int32_output_scale("y"),)
    traits = Trait.JUMPS

    @rule
    def at_most_32_bits(self) -> None:
        """A hash function has at most 32 bits."""
        if self.seeds.extent(1) > 32:
            raise Violation(f"seeds has {self.seeds.extent(1)} bits, but must have at most 32")

    @rule
    def weights_if_dense(self) -> None:
        """DENSE has one weight for each row of x; the sparse modes omit weights."""
        if (self.weights is None) == (self.mode is Projection.DENSE):
            given, wanted = ("omitted", "given") if self.weights is None else ("given", "omitted")
            raise Violation(f"weights is {given}, but must be {wanted} for {self.mode.name}")
        if self.weights is not None:
            require_extent(self.weights, 0, self.x.extent(0), "the number of rows of x")

    def shape(self) -> Dims:
        return (self.seeds.size if self.mode is Projection.DENSE else self.seeds.extent(0),)

    def kernel(self) -> Kernel:
        functions, bits = self.seeds.dims
        stored_type = np.float16 if self.x.type is F16 else self.x.dtype

        def project(seeds: Array, x: Array, weights: Array | None) -> Array:
            rows = np.ascontiguousarray(x, stored_type).reshape(len(x), -1).view(np.uint8)
            signs = np.concatenate([_signs(row, rows, weights) for row in seeds])
            if self.mode is Projection.DENSE:
                return signs.astype(np.int32)
            packed = signs.reshape(functions, bits) @ (1 << np.arange(bits)[::-1])
            if self.mode is Projection.SPARSE:
                packed += np.arange(functions) << bits
            return np.asarray(packed, np.int64).astype(np.int32)

        return project


def _signs(seeds: Array, rows: Array, weights: Array | None) -> Array:
    keys = np.empty((len(seeds), len(rows), 4 + rows.shape[1]), np.uint8)
    keys[..., :4] = np.ascontiguousarray(seeds).view(np.uint8).reshape(-1, 1, 4)
    keys[..., 4:] = rows
    scores = fingerprint64(keys).view(np.int64).astype(np.float64)
    if weights is not None:
        scores *= weights
    return np.asarray(scores.cumsum(axis=1)[:, -1] > 0)  # summed in order, as Android does


@operation("RANDOM_MULTINOMIAL", code=74)
class RandomMultinomial(Op):
    """Draws classes from logits [batch, classes]. The same seeds always give the same draws."""

    inputs = (Tensor("x", "T", rank=2), Int("samples", min=1), Ints("seeds"))
    outputs = (Tensor("y", I32),)
    types = {FL3: [F32, F16]}
    open_results = {"y": "NNAPI does not say which samples are drawn"}
    rules = (int32_output_scale("y"),)
    traits = Trait.RANDOM

    @rule
    def two_seeds(self) -> None:
        """There are two seeds."""
        require_length("seeds", self.seeds, 2, "a key and a counter")

    def shape(self) -> Dims:
        return self.x.extent(0), self.samples

    def scratch_bytes(self) -> int:
        draws: int = self.x.extent(0) * self.samples
        return 64 * draws  # the generator's counters, words and products

    def kernel(self) -> Kernel:
        def draw(logits: Array) -> Array:
            finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
            largest = finite.max(axis=1, keepdims=True)
            for row in np.flatnonzero(np.isinf(largest)):
                raise Violation(f"row {row} of x has no finite logit, so no class can be drawn")
            totals = np.exp(finite - largest).cumsum(axis=1)
            uniform = uniform_doubles(self.y.size, *self.seeds).reshape(self.y.dims)
            rows = zip(totals, uniform * totals[:, -1:], strict=True)
            return np.array([total.searchsorted(at, "right") for total, at in rows], np.int32)

        return draw
