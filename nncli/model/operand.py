"""Operands: the typed values that operations read and write."""

from __future__ import annotations

import array
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nncli.errors import BadData
from nncli.model.shape import Dims, Shape, format_shape, known_dims
from nncli.model.types import Array, OperandType, Type

if TYPE_CHECKING:
    from nncli.model.graph import Graph

CONSTANT_COPY_BYTES = 128


class Lifetime(IntEnum):
    TEMPORARY_VARIABLE = 0
    SUBGRAPH_INPUT = 1
    SUBGRAPH_OUTPUT = 2
    CONSTANT_COPY = 3
    CONSTANT_REFERENCE = 4
    NO_VALUE = 5
    SUBGRAPH = 6
    POINTER = 7


def to_float32(number: float) -> float:
    return array.array("f", [number])[0]


@dataclass(frozen=True, slots=True)
class ChannelQuantization:
    axis: int
    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", tuple(array.array("f", self.scales)))


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    type: Type
    shape: Shape
    lifetime: Lifetime = Lifetime.TEMPORARY_VARIABLE
    name: str = ""
    scale: float = 0.0
    zero_point: int = 0
    channels: ChannelQuantization | None = None
    extension_params: bytes | None = None
    data: bytes | memoryview | None = field(default=None, repr=False)
    subgraph: Graph | None = field(default=None, repr=False)
    # NNAPI has no tensor of rank 0. An imported one has shape [1], and callers see it without.
    rank0: bool = False

    def __post_init__(self) -> None:
        if self.scale:
            object.__setattr__(self, "scale", to_float32(self.scale))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies take the bytes, since a memoryview allows neither."""
        values = (getattr(self, each.name) for each in fields(self))
        return Operand, tuple(bytes(v) if isinstance(v, memoryview) else v for v in values)

    @property
    def dims(self) -> Dims | None:
        """The shape, if every extent is known."""
        return known_dims(self.shape)

    @property
    def quantized(self) -> bool:
        return isinstance(self.type, OperandType) and self.type.is_quantized

    @property
    def omitted(self) -> bool:
        return self.lifetime is Lifetime.NO_VALUE

    @property
    def nbytes(self) -> int | None:
        """The size in bytes, where the model alone tells it."""
        if self.data is not None:
            return len(self.data)
        dims = self.dims
        if dims is None or not isinstance(self.type, OperandType):
            return None
        return math.prod(dims) * self.type.dtype.itemsize

    def value(self, dtype: np.dtype[Any] | None = None) -> Array:
        """A constant's value, as a view of its bytes. An extension type needs its `dtype`."""
        if dtype is None and isinstance(self.type, OperandType):
            dtype = self.type.dtype
        assert self.data is not None and dtype is not None
        value = np.frombuffer(self.data, dtype).reshape(self.dims or ())
        # Any non-zero byte is true, but NumPy's operators expect exactly 1.
        return np.asarray(value.view(np.uint8) != 0) if dtype.kind == "b" else value

    def holding(self, value: ArrayLike) -> Operand:
        """This operand as a constant with the given stored values."""
        stored = np.asarray(value)
        if isinstance(self.type, OperandType):
            stored = _exactly(stored, self.type)
            if self.type.is_tensor:
                stored = np.atleast_1d(stored)
        data = np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data.toreadonly()
        small = len(data) <= CONSTANT_COPY_BYTES
        return replace(
            self,
            shape=stored.shape,
            data=bytes(data) if small else data,
            lifetime=Lifetime.CONSTANT_COPY if small else Lifetime.CONSTANT_REFERENCE,
        )

    def describe(self) -> str:
        """The type and shape, as messages write them."""
        return str(self.type) if self.shape == () else f"{self.type} {format_shape(self.shape)}"


def _exactly(values: Array, type: OperandType) -> Array:
    with np.errstate(all="ignore"):
        stored = values.astype(type.dtype, copy=False)
    if stored is not values and type.dtype.kind != "f" and (stored != values).any():
        raise BadData(f"{type} cannot hold the value {values[stored != values].flat[0]}")
    return stored


def tensor(
    type: Type,
    shape: Sequence[int | None] | None = None,
    scale: float = 0.0,
    zero_point: int = 0,
    *,
    name: str = "",
    channels: ChannelQuantization | None = None,
    extension_params: bytes | None = None,
) -> Operand:
    """Describes an operand, for a builder to use as an input or a result."""
    if not isinstance(type, Type):
        raise TypeError(f"{type!r:.60} is not an operand type, such as OperandType.TENSOR_FLOAT32")
    if shape is None and isinstance(type, OperandType) and not type.is_tensor:
        shape = ()
    return Operand(
        type,
        None if shape is None else tuple(None if n is None else int(n) for n in shape),
        name=name,
        scale=scale,
        zero_point=int(zero_point),
        channels=channels,
        extension_params=extension_params,
    )


def constant(value: ArrayLike, type: Type | None = None, **details: Any) -> Operand:
    """A constant operand, with the details that `tensor` takes.

    Without a type, floats, integers and booleans become the tensor type of that kind.
    """
    if type is None:
        dtype = np.asarray(value).dtype
        if dtype.kind == "f":
            type = OperandType.TENSOR_FLOAT16 if dtype.itemsize == 2 else OperandType.TENSOR_FLOAT32
        else:
            type = OperandType.TENSOR_BOOL8 if dtype.kind == "b" else OperandType.TENSOR_INT32
    return tensor(type, **details).holding(value)
