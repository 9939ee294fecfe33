"""TFLite's schema, as LiteRT ships it, and the extension that carries what NNAPI lacks."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as generated

from nncli.model import ExtensionCode
from nncli.ops import Extension, ExtensionType

__all__ = ["generated"]

# An object of LiteRT's generated classes, such as a ModelT or a TensorT. They have no types.
Table = Any

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
ABSENT = -1  # the index of an optional input that is left out


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


BUILTIN_NAMES = _names(generated.BuiltinOperator)
TYPE_NAMES = _names(generated.TensorType)
TensorType = generated.TensorType

# The other types, such as strings and packed 4-bit integers, are not arrays of numbers.
_NUMERIC = (
    *("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("FLOAT16", "FLOAT32", "FLOAT64", "COMPLEX64", "COMPLEX128"),
)
DTYPES: dict[int, np.dtype[Any]] = {
    getattr(TensorType, name): np.dtype(name.lower()) for name in _NUMERIC
}

# Its operation codes are TFLite's builtin codes, and its operand type codes TFLite's tensor types.
EXTENSION = Extension(
    "org.tensorflow.lite",
    tuple(ExtensionType(name, code, DTYPES.get(code, "u1")) for code, name in TYPE_NAMES.items()),
)


def extension_code(code: int) -> ExtensionCode:
    return ExtensionCode(EXTENSION.name, code)


def builtin_code(operator_code: Table) -> int:
    """An operator's builtin code: the larger of the two fields that may hold it."""
    return int(max(operator_code.builtinCode, operator_code.deprecatedBuiltinCode))


def operator_name(operator_code: Table) -> str:
    """The name of a builtin, or a custom operator's own."""
    code = builtin_code(operator_code)
    if code == generated.BuiltinOperator.CUSTOM and operator_code.customCode:
        return text(operator_code.customCode)
    return BUILTIN_NAMES.get(code, f"builtin {code}")


def scales_of(tensor: Table) -> list[float]:
    return listed(tensor.quantization and tensor.quantization.scale)


def is_blockwise(tensor: Table) -> bool:
    details = tensor.quantization and tensor.quantization.details
    return isinstance(details, generated.BlockwiseQuantizationT)


def read_counts(subgraph: Table) -> Counter[int]:
    """How often each tensor is an operator's input, or the subgraph's output."""
    return Counter([*subgraph.outputs, *(i for each in subgraph.operators for i in each.inputs)])


def type_name(code: int) -> str:
    return TYPE_NAMES.get(code, f"type {code}").lower()


def tally(names: Iterable[str]) -> str:
    """How many operators there are of each kind, as in "2 ADD, 1 MEAN"."""
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())


def text(field: bytes | None) -> str:
    return (field or b"").decode(errors="replace")


def listed(vector: Any) -> list[Any]:
    """A vector field as a list. The field may be absent, an array or a list."""
    return vector.tolist() if isinstance(vector, np.ndarray) else list(vector or ())
