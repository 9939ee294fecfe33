"""Operand types and shapes, as C gives them."""

import math
from typing import Any

import numpy as np

from nncli import limits
from nncli.capi.abi import ffi
from nncli.capi.devices import platform
from nncli.errors import BadData
from nncli.graph.operand_rules import check_operand
from nncli.model import Operand, OperandType, Shape, Type, format_shape, known_dims

STANDARD_TYPES = {type.value: type for type in OperandType}


def read_extents(extents: Any, rank: int) -> Shape:
    """NNAPI writes an unknown extent as 0, and an unknown rank as no extents."""
    if not rank:
        return None
    if not extents:
        raise BadData(f"the rank is {rank}, but the dimensions are NULL")
    if rank > limits.RANK:
        raise BadData(f"the rank is {rank}, but must be at most {limits.RANK}")
    return tuple([extent or None for extent in ffi.unpack(extents, rank)])


def read_operand(description: Any) -> Operand:
    """Reads and checks an operand's type. Its value and per-channel scales come in later calls."""
    type = _read_type(description.code)
    shape = read_extents(description.extents, description.rank)
    if not is_tensor(type):
        if shape:
            raise BadData(f"the shape is {format_shape(shape)}, but {type} is a scalar")
        shape = ()
    operand = Operand(type, shape, scale=description.scale, zero_point=description.zero_point)
    for violation in check_operand(operand):
        if violation.rule in ("shape", "quantization"):
            raise BadData(violation.message, violation.fix)
    if (byte_size(shape, dtype_of(type)) or 0) > limits.OPERAND_BYTES:
        raise BadData(f"{operand.describe()} takes more than {limits.OPERAND_BYTES:,} bytes")
    return operand


def _read_type(code: int) -> Type:
    if code in STANDARD_TYPES:
        return STANDARD_TYPES[code]
    type = platform().decode(code)
    if type is None:
        raise BadData(f"there is no operand type {code}")
    if type not in platform().catalog.operand_types:
        raise BadData(f"{type.extension} has no operand type {type.code}")
    return type


def type_code(type: Type) -> int:
    return type.value if isinstance(type, OperandType) else platform().encode(*type)


def is_tensor(type: Type) -> bool:
    if isinstance(type, OperandType):
        return type.is_tensor
    return platform().catalog.operand_types[type].is_tensor


def dtype_of(type: Type) -> np.dtype[Any]:
    if isinstance(type, OperandType):
        return type.dtype
    return np.dtype(platform().catalog.operand_types[type].dtype)


def byte_size(shape: Shape, dtype: np.dtype[Any]) -> int | None:
    dims = known_dims(shape)
    return None if dims is None else math.prod(dims) * dtype.itemsize


class Port:
    """An input or output of a model as it was declared, with what each execution asks of it."""

    def __init__(self, role: str, index: int, operand: Operand) -> None:
        self.label = f"{role} {index}"
        self.operand = operand
        self.dtype = dtype_of(operand.type)
        self.nbytes = byte_size(operand.shape, self.dtype)
        self.description = (type_code(operand.type), operand.scale, operand.zero_point)
        # Whether a binding's type has been found to differ from `description`.
        self.has_warned = False


def port_at(ports: list[Port], index: int, role: str) -> Port:
    if not 0 <= index < len(ports):
        raise BadData(f"there is no {role} {index}: the model has {len(ports)}")
    return ports[index]
