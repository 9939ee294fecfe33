"""The place in a model that a tensor is meant for, and fitting a file's shape to it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nncli.errors import BadData
from nncli.model import Array, Dims, Graph, Operand, Shape, agree, format_shape, readable_type
from nncli.ops import Catalog
from nncli.tensors.media import Media
from nncli.tensors.options import ReadOptions

_MOST_BYTES_PER_VALUE = 256
_SPARE_BYTES = 2**20  # for headings, comments and names


@dataclass(frozen=True)
class Destination:
    role: str  # "input", "output" or "tensor", for messages
    name: str
    operand: Operand
    dtype: np.dtype[Any]
    media: Media = field(default_factory=dict)  # where a reader notes how it fitted the file

    def __str__(self) -> str:
        return f'{self.role} "{self.name}"'

    @property
    def shape(self) -> Shape:
        return self.operand.shape

    def opened(self) -> "Destination":
        """With an input's dynamic extents unknown, in place of their default size."""
        operand = self.operand
        if self.role != "input" or not operand.dynamic_axes:
            return self
        return replace(self, operand=replace(operand, shape=operand.open_shape, dynamic_axes=()))

    def mismatch(self, given: str, fix: str = "") -> BadData:
        names = self.operand.names_of_extents if self.shape else ()
        wanted = (
            f"{self.dtype} {format_shape(self.shape, names)} ({readable_type(self.operand.type)})"
        )
        return BadData(f"it holds {given}, but {self} is {wanted}", fix)

    def require_plausible_size(self, size: int) -> None:
        """For a format without a header: refuses a file far too large to be this tensor."""
        dims = self.operand.dims
        if dims is not None and size > _SPARE_BYTES + _MOST_BYTES_PER_VALUE * math.prod(dims):
            raise self.mismatch(f"{size:,} bytes", f"give {math.prod(dims):,} values")

    def fit(self, dims: Dims, dtype: np.dtype[Any]) -> Dims:
        """Checks an array's shape against the model's. Only leading and trailing 1s may differ."""
        fitted = self.with_outer_ones(dims)
        if fitted is None and self.role == "input" and agree(self.operand.open_shape, dims):
            fitted = dims  # a dynamic extent differs, so the caller resizes the model
        if fitted is None:
            raise self.mismatch(f"{dtype} {format_shape(dims)}", self._shape_fix(dims))
        return fitted

    def with_outer_ones(self, dims: Dims) -> Dims | None:
        if self.shape is None:
            return dims or (1,)
        rank = len(self.shape)
        while len(dims) > rank and dims[0] == 1:
            dims = dims[1:]
        missing = rank - len(dims)
        trailing = [n for n in range(missing + 1) if None not in self.shape[rank - n :]]
        candidates = ((1,) * (missing - n) + dims + (1,) * n for n in trailing)
        return next((c for c in candidates if agree(c, self.shape)), None)

    def spread(self, count: int) -> Dims:
        """Chooses the shape for values from a file that has none."""
        shape = (None,) if self.shape is None else self.shape
        known = math.prod(extent for extent in shape if extent is not None)
        if shape.count(None) > 1:
            raise self.mismatch(
                f"{count:,} values without a shape", "use .npy or JSON, which have one"
            )
        dims = tuple(count // max(known, 1) if extent is None else extent for extent in shape)
        if math.prod(dims) != count:
            wanted = f"a multiple of {known:,}" if None in shape else f"{known:,}"
            other = ", or set another size with --input-shape" * bool(self.operand.dynamic_axes)
            given = f"{count:,} value{'s' * (count != 1)}"
            raise self.mismatch(given, f"give {wanted} in all{other}")
        return self.fit(dims, self.dtype)

    def _shape_fix(self, dims: Dims) -> str:
        wanted = self.operand.dims
        if wanted is None or math.prod(wanted) != math.prod(dims):
            return ""
        if sorted(n for n in wanted if n > 1) == sorted(n for n in dims if n > 1):
            return "transpose it: axes are never reordered for you"
        return "reshape it, or use .bin or .csv, which take the model's shape"


# A tensor in a file. It is decoded only once its destination is known, so that one of the wrong
# size is refused before it takes any memory. The result is the destination's stored values.
TensorSource = Callable[[Destination, ReadOptions], Array]
Bundle = Mapping[str, TensorSource | None]  # by name; None omits an input


def input_destinations(graph: Graph, catalog: Catalog) -> list[Destination]:
    pairs = zip(graph.input_names, graph.select(graph.inputs), strict=True)
    return [Destination("input", name, operand, catalog.dtype(operand)) for name, operand in pairs]


def output_destinations(graph: Graph, catalog: Catalog) -> list[Destination]:
    pairs = zip(graph.output_names, graph.select(graph.outputs), strict=True)
    return [Destination("output", name, operand, catalog.dtype(operand)) for name, operand in pairs]


def require_room(size: int, options: ReadOptions) -> None:
    if size > options.max_memory:
        raise BadData(
            f"it would take {size:,} bytes; the limit is {options.max_memory:,}",
            "raise --max-memory",
        )
