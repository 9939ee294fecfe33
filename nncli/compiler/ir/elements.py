"""How a buffer's elements are stored, and the type in which they are computed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

DType = np.dtype[Any]
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


@dataclass(frozen=True)
class Element:
    """A load gives `stored - zero_point` in the compute type, and a store does the opposite.

    Formulas see only the computed values, so a pass may change a buffer's storage freely.
    """

    storage: DType
    compute: DType
    zero_point: int = 0
    is_upper_half: bool = False
    """Whether it stores only the upper 16 bits of a float32 whose others are zero: a bfloat16."""

    @classmethod
    def of(cls, dtype: Element | DTypeLike) -> Element:
        """An element that is stored just as it is computed."""
        return dtype if isinstance(dtype, Element) else cls(np.dtype(dtype), np.dtype(dtype))

    @classmethod
    def quantized(cls, storage: DTypeLike, zero_point: int) -> Element:
        """An 8-bit value minus its zero point needs 9 bits, so it is computed in int16."""
        return cls(np.dtype(storage), np.dtype(np.int16), zero_point)

    @property
    def is_quantized(self) -> bool:
        return self.storage.itemsize == 1 and self.compute == np.int16

    @property
    def is_compact_float(self) -> bool:
        """Whether it is an 8-bit integer that is computed as a float."""
        return self.storage.itemsize == 1 and self.compute.kind == "f"

    @property
    def lowest(self) -> float:
        """The lowest computed value that can be stored."""
        if self.storage.kind == "f":
            return -np.inf
        return int(np.iinfo(self.storage).min) - self.zero_point

    @property
    def highest(self) -> float:
        if self.storage.kind == "f":
            return np.inf
        return int(np.iinfo(self.storage).max) - self.zero_point

    def stored_as(self, storage: DType) -> Element:
        """The same values in another storage type: the compute type, the other 8-bit type, or,
        rounded, float16."""
        if storage == self.compute:
            return Element.of(storage)
        if storage == FLOAT16:
            return HALF
        assert self.is_quantized
        return Element(storage, self.compute, int(np.iinfo(storage).min - self.lowest))

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = stored.astype(self.compute, copy=False)
        return values - self.zero_point if self.zero_point else values

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Converts computed values to their stored form."""
        if self.is_upper_half:
            return np.asarray(values.view(np.uint32) >> 16, self.storage)
        return np.asarray(values + self.zero_point if self.zero_point else values, self.storage)

    def __str__(self) -> str:
        if self.is_upper_half:
            return "bfloat16 as float32"
        if self.storage == self.compute:
            return self.storage.name
        shift = f" - {self.zero_point}".replace("- -", "+ ") if self.zero_point else ""
        return f"{self.storage}{shift} as {self.compute}"


HALF = Element(FLOAT16, FLOAT32)
BFLOAT16 = Element(np.dtype(np.uint16), FLOAT32, is_upper_half=True)
