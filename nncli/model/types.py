"""NNAPI's feature levels and operand types."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class FeatureLevel(IntEnum):
    FL1 = 1
    FL2 = 2
    FL3 = 3
    FL4 = 4
    FL5 = 5
    FL6 = 6
    FL7 = 7
    FL8 = 8

    @classmethod
    def hint_for(cls, number: int) -> str:
        """A hint for a user who gave an Android API level as a feature level; otherwise ""."""
        is_api_level = 27 <= number <= 31
        return f"Android API level {number} is feature level {number - 26}" if is_api_level else ""


def android_release(level: int) -> str:
    """The first Android release that ships with this level. Android 13 has levels 6 to 8."""
    return {1: "8.1", 2: "9", 3: "10", 4: "11", 5: "12"}.get(level, "13")


def level_name(level: int) -> str:
    return f"feature level {level} (Android {android_release(level)})"


class OperandType(IntEnum):
    """A standard type, with how its values are stored and the level that introduced it."""

    dtype: np.dtype[Any]
    since: FeatureLevel
    is_tensor: bool
    is_quantized: bool

    FLOAT32 = 0, "<f4", 1
    INT32 = 1, "<i4", 1
    UINT32 = 2, "<u4", 1
    TENSOR_FLOAT32 = 3, "<f4", 1
    TENSOR_INT32 = 4, "<i4", 1
    TENSOR_QUANT8_ASYMM = 5, "u1", 1
    BOOL = 6, "?", 3
    TENSOR_QUANT16_SYMM = 7, "<i2", 3
    TENSOR_FLOAT16 = 8, "<f2", 3
    TENSOR_BOOL8 = 9, "?", 3
    FLOAT16 = 10, "<f2", 3
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11, "i1", 3
    TENSOR_QUANT16_ASYMM = 12, "<u2", 3
    TENSOR_QUANT8_SYMM = 13, "i1", 3
    TENSOR_QUANT8_ASYMM_SIGNED = 14, "i1", 4
    SUBGRAPH = 15, "<u4", 4

    def __new__(cls, code: int, *_: object) -> Self:
        member = int.__new__(cls, code)
        member._value_ = code
        return member

    def __init__(self, _: int, dtype: str = "", since: int = 1) -> None:
        self.dtype = np.dtype(dtype)
        self.since = FeatureLevel(since)
        self.is_tensor = self.name.startswith("TENSOR_")
        self.is_quantized = "QUANT" in self.name

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.name, spec)


class ExtensionCode(NamedTuple):
    """An operand type or operation of an extension.

    NNAPI's numeric prefixes differ from model to model, so they exist only in files.
    """

    extension: str
    code: int

    def __str__(self) -> str:
        return f"{self.extension}:{self.code}"


EXTRA_EXTENSION = "nncli.extra"  # nncli's own, which `nncli.ops.extra` declares
TENSOR_INT64 = ExtensionCode(EXTRA_EXTENSION, 0)


def known_dtype(type: OperandType | ExtensionCode) -> np.dtype[Any] | None:
    """How a type is stored, if it is a standard one or nncli's own."""
    if isinstance(type, OperandType):
        return type.dtype
    return np.dtype(np.int64) if type == TENSOR_INT64 else None


# The importers' extensions number their operand types as their own formats do. These are the ones
# that NNAPI lacks, so that a report can name them without loading either library.
_IMPORTED_TYPES = {
    EXTRA_EXTENSION: {TENSOR_INT64.code: "TENSOR_INT64"},
    "ai.onnx": {
        0: "OPAQUE", 4: "TENSOR_UINT16", 5: "TENSOR_INT16", 11: "TENSOR_DOUBLE",
        12: "TENSOR_UINT32", 13: "TENSOR_UINT64", 14: "TENSOR_COMPLEX64", 15: "TENSOR_COMPLEX128",
        16: "TENSOR_BFLOAT16", 17: "TENSOR_FLOAT8E4M3FN", 18: "TENSOR_FLOAT8E4M3FNUZ",
        19: "TENSOR_FLOAT8E5M2", 20: "TENSOR_FLOAT8E5M2FNUZ", 21: "TENSOR_UINT4", 22: "TENSOR_INT4",
    },
    "org.tensorflow.lite": {
        0: "FLOAT32", 1: "FLOAT16", 2: "INT32", 3: "UINT8", 4: "INT64", 5: "STRING", 6: "BOOL",
        7: "INT16", 8: "COMPLEX64", 9: "INT8", 10: "FLOAT64", 11: "COMPLEX128", 12: "UINT64",
        13: "RESOURCE", 14: "VARIANT", 15: "UINT32", 16: "UINT16", 17: "INT4", 18: "BFLOAT16",
    },
}  # fmt: skip
_READABLE_TYPES = {
    str(ExtensionCode(extension, code)): f"{extension}:{name}"
    for extension, names in _IMPORTED_TYPES.items()
    for code, name in names.items()
}


def readable_type(type: object) -> str:
    """An operand's type, or its name in a description, as a report writes it."""
    return _READABLE_TYPES.get(str(type), str(type))


Type = OperandType | ExtensionCode
