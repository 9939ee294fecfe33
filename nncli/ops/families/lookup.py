"""Picking rows by index or by key."""

import numpy as np

from nncli import limits
from nncli.model import Array, Dims, Shape
from nncli.model.extents import bounds, exceeds
from nncli.ops.arguments import F16, F32, FL1, FL3, FL4, I32, Q8, Q8_SIGNED, Int, Tensor
from nncli.ops.common.movement import MOVED_SINCE_FL3, Movement
from nncli.ops.common.rules import int32_output_scale, require_extent, require_quantization
from nncli.ops.declaration import Kernel, operation, rule
from nncli.ops.traits import Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation


class Indexing(Movement):
    indices: Value

    @property
    def along(self) -> int:
        return 0

    @rule
    def indices_in_range(self) -> None:
        """Every index lies within the axis; none counts from the end."""
        if (indices := self.indices.constant) is not None:
            self._check(indices)

    def _check(self, indices: Array) -> None:
        extent = self.x.extent(self.along)
        if indices.size and (indices.min() < 0 or exceeds(int(indices.max()), extent - 1)):
            outside = indices[(indices < 0) | (indices >= bounds(extent).high)]
            raise Violation(f"an index is {outside[0]}, but must be from 0 to {extent - 1}")

    def shape(self) -> Dims:
        dims, axis = self.x.dims, self.along
        return (*dims[:axis], *self.indices.dims, *dims[axis + 1 :])

    def take(self, x: Array, indices: Array) -> Array:
        self._check(indices)
        return x.take(indices, self.along)


@operation("GATHER", code=51)
class Gather(Indexing):
    """Picks slices of x along an axis. The axes of indices take that axis's place."""

    inputs = (Tensor("x", "T"), Int("axis", default=0), Tensor("indices", I32))
    types = MOVED_SINCE_FL3
    traits = Trait.MOVES

    @property
    def along(self) -> int:
        return self.x.axis(self.axis)

    def kernel(self) -> Kernel:
        return self.take


@operation("EMBEDDING_LOOKUP", code=7)
class EmbeddingLookup(Indexing):
    """Picks rows of x."""

    inputs = (Tensor("indices", I32, rank=1), Tensor("x", "T", rank=range(2, limits.RANK + 1)))
    types = {FL1: [F32], FL3: [I32, Q8], FL4: [F16, Q8_SIGNED]}
    rules = (int32_output_scale("y", "x"),)

    def kernel(self) -> Kernel:
        return lambda indices, x: self.take(x, indices)


@operation("HASHTABLE_LOOKUP", code=10)
class HashtableLookup(Movement):
    """Picks the row of x that each key names. A miss gives stored zeros, and 0 in hits."""

    inputs = (Tensor("lookups", I32, rank=1), Tensor("keys", I32, rank=1), Tensor("x", "T"))
    outputs = (Tensor("y", "T"), Tensor("hits", Q8))
    types = {FL1: [F32, I32, Q8]}
    rules = (int32_output_scale("y", "x"),)

    @rule
    def one_key_per_row(self) -> None:
        """keys has one element for each row of x."""
        require_extent(self.keys, 0, self.x.extent(0), "the number of rows of x")

    @rule
    def keys_ascend(self) -> None:
        """keys is sorted in ascending order."""
        if (keys := self.keys.constant) is not None:
            _require_ascending(keys)

    @rule
    def hits_are_plain(self) -> None:
        """hits has scale 1 and zero point 0."""
        require_quantization(self.hits, 1.0, 0)

    def shape(self) -> list[Shape]:
        return [(*self.lookups.dims, *self.x.dims[1:]), self.lookups.dims]

    def kernel(self) -> Kernel:
        def look_up(lookups: Array, keys: Array, x: Array) -> tuple[Array, Array]:
            _require_ascending(keys)
            rows = np.minimum(keys.searchsorted(lookups), len(keys) - 1)
            hits = keys[rows] == lookups
            y = x[rows]
            y[~hits] = 0
            return y, hits.astype(np.uint8)

        return look_up


def _require_ascending(keys: Array) -> None:
    for position in np.flatnonzero(keys[1:] < keys[:-1])[:1]:
        raise Violation(f"key {keys[position + 1]} follows {keys[position]}, but keys must ascend")
