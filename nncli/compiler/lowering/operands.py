"""How NNAPI's operands become the IR's buffers.

A quantized value is computed with its zero point already subtracted. So uint8 and int8 share
all lowerings, and padding is always 0.
"""

from __future__ import annotations

from collections.abc import Callable

from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.views import Role, View, allocate, deferred
from nncli.model import Array, Operand, OperandType
from nncli.ops import Value

QUANTIZED_TYPES = {
    OperandType.TENSOR_QUANT8_ASYMM,
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
    OperandType.TENSOR_QUANT8_SYMM,
    OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL,
}
SUPPORTED_TYPES = QUANTIZED_TYPES | {
    OperandType.TENSOR_FLOAT32,
    OperandType.TENSOR_INT32,
    OperandType.TENSOR_BOOL8,
    OperandType.FLOAT32,
    OperandType.INT32,
    OperandType.BOOL,
}


def element_of(tensor: Value | Operand) -> Element:
    assert isinstance(tensor.type, OperandType)
    if tensor.type in QUANTIZED_TYPES:
        return Element.quantized(tensor.type.dtype, tensor.zero_point)
    return Element.of(tensor.type.dtype)


def view_of(operand: Operand, role: Role) -> View:
    """A constant's view, or else a new buffer with this role."""
    if operand.data is None:
        return allocate(element_of(operand), operand.dims or (), role=role)
    return constant_view(operand, operand.value)


def constant_view(operand: Operand, stored: Callable[[], Array]) -> View:
    element, dims = element_of(operand), operand.dims or ()
    if not element.is_quantized:
        return deferred(element, dims, stored)
    return deferred(element, dims, lambda: stored().astype(element.compute) - element.zero_point)
