"""How NNAPI's operands become the IR's buffers.

A quantized value is computed with its zero point already subtracted. So uint8 and int8 share
all lowerings, and padding is always 0. A float16 is computed in float32, and rounded after each
operation; only inputs, outputs and constants are stored in 16 bits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.views import Role, View, allocate, deferred, literal, numbers
from nncli.model import TENSOR_INT64, Array, Operand, OperandType
from nncli.ops import STANDARD, Value
from nncli.ops.numerics.quantization import scales_of

QUANTIZED_TYPES = {
    OperandType.TENSOR_QUANT8_ASYMM,
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
    OperandType.TENSOR_QUANT8_SYMM,
    OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL,
}
HALF_TYPES = {OperandType.TENSOR_FLOAT16, OperandType.FLOAT16}
SUPPORTED_TYPES = {
    *QUANTIZED_TYPES,
    *HALF_TYPES,
    TENSOR_INT64,
    OperandType.TENSOR_FLOAT32,
    OperandType.TENSOR_INT32,
    OperandType.TENSOR_QUANT16_SYMM,
    OperandType.TENSOR_BOOL8,
    OperandType.FLOAT32,
    OperandType.INT32,
    OperandType.BOOL,
}


def element_of(tensor: Value | Operand) -> Element:
    """For a temporary."""
    return Element.of(np.float32) if tensor.type in HALF_TYPES else stored_element(tensor)


def stored_element(tensor: Value | Operand) -> Element:
    """As the model stores it."""
    storage = STANDARD.dtype(tensor.operand if isinstance(tensor, Value) else tensor)
    if tensor.type in QUANTIZED_TYPES:
        return Element.quantized(storage, tensor.zero_point)
    return Element(storage, np.dtype(np.float32) if tensor.type in HALF_TYPES else storage)


def view_of(operand: Operand, role: Role) -> View:
    """A constant's view, or else a new buffer with this role."""
    if operand.symbolic is not None:
        return numbers(operand.symbolic, STANDARD.dtype(operand))
    if operand.data is None:
        return allocate(stored_element(operand), operand.dims or (), role=role)
    return constant_view(operand, lambda: STANDARD.constant(operand))


def constant_view(operand: Operand, stored: Callable[[], Array]) -> View:
    element = stored_element(operand)
    return deferred(element, operand.dims or (), lambda: element.decode(stored()))


def factors_of(source: Operand) -> tuple[View, View]:
    """An 8-bit constant's integers, computed in float32, and its scales, broadcast to match."""
    shape = source.dims or ()
    element = replace(stored_element(source), compute=np.dtype(np.float32))
    integers = deferred(element, shape, lambda: element.decode(STANDARD.constant(source)))
    return integers, literal(scales_of(source, len(shape))).broadcast(shape)
