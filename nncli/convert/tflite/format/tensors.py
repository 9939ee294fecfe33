"""TFLite's tensors as operands, and operands as TFLite's tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nncli import limits
from nncli.convert.importing import source_shape, source_tensor
from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.schema import (
    DTYPES,
    Table,
    TensorType,
    extension_code,
    generated,
    listed,
    scales_of,
    text,
    type_name,
)
from nncli.convert.tflite.format.sparsity import densify
from nncli.errors import BadData
from nncli.model import (
    TENSOR_INT64,
    Array,
    ChannelQuantization,
    ExtensionCode,
    Operand,
    OperandType,
    Type,
    constant,
    format_shape,
    known_dtype,
    tensor,
)
from nncli.ops.arguments import B8, F16, F32, I32, Q8, Q8_CHANNEL, Q8_SIGNED, Q16, Q16_SYMM

TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
BYTES = (Q8, Q8_SIGNED)
PLAIN_TYPES = {TensorType.FLOAT32: F32, TensorType.FLOAT16: F16, TensorType.BOOL: B8}
QUANTIZED_TYPES = {
    TensorType.UINT8: Q8,
    TensorType.INT8: Q8_SIGNED,
    TensorType.INT16: Q16_SYMM,
    TensorType.UINT16: Q16,
    TensorType.INT32: I32,
}


def open_shape(table: Table) -> list[int | None]:
    """The shape, without the extents that depend on the model's inputs."""
    extents = table.shapeSignature or table.shape
    return [None if extent < 0 else extent for extent in extents]


def describe(table: Table, shape: Sequence[int | None] | None) -> Operand:
    """The operand for a tensor. Its type is an extension's only if no standard one fits."""
    return _describe(table, table.type, shape)


def _describe(table: Table, stored_as: int, shape: Sequence[int | None] | None) -> Operand:
    name = text(table.name)
    if declared := _declared_type(table, stored_as):
        type, details = declared
        return source_tensor(type, shape, name=name, **details)
    return source_tensor(extension_code(table.type), shape, name=name)


def _declared_type(table: Table, stored_as: int) -> tuple[Type, dict[str, Any]] | None:
    """A type that nncli's operations take, with its quantization."""
    if stored_as in PLAIN_TYPES:
        return PLAIN_TYPES[stored_as], {}
    type, quantization = QUANTIZED_TYPES.get(stored_as), table.quantization
    scales = scales_of(table)
    if stored_as == TensorType.INT64 and not any(scales):
        return TENSOR_INT64, {}
    if type is None or (quantization and quantization.detailsType):
        return None
    zero_points = listed(quantization and quantization.zeroPoint)
    if len(scales) > 1:
        if type is not Q8_SIGNED or any(zero_points):
            return None
        return Q8_CHANNEL, {"channels": _channels(table, scales)}
    if not any(scales):  # NNAPI has plain bytes only as real numbers with scale 1
        return (type, {"scale": float(type is not I32)}) if type in (Q8, Q8_SIGNED, I32) else None
    if any(zero_points) and type in (I32, Q16_SYMM):
        return None
    return type, {"scale": scales[0], "zero_point": sum(zero_points[:1])}


def _channels(table: Table, scales: list[float]) -> ChannelQuantization:
    # Some converters give a channel of zeros the scale 0, which NNAPI forbids.
    tiny = float(np.finfo(np.float32).tiny)
    axis = table.quantization.quantizedDimension
    return ChannelQuantization(axis, tuple(scale or tiny for scale in scales))


def tensor_table(operand: Operand) -> Table:
    """TFLite's description of an operand."""
    dtype = known_dtype(operand.type)
    type = getattr(operand.type, "code", 0) if dtype is None else TYPE_CODES[dtype]
    table = generated.TensorT(type=type, name=operand.name)
    shape = source_shape(operand)
    table.hasRank = shape is not None
    table.shape = [1 if extent is None else extent for extent in shape or ()]
    if shape and None in shape:
        table.shapeSignature = [-1 if extent is None else extent for extent in shape]
    scales = operand.channels.scales if operand.channels else [operand.scale]
    if any(scales):
        table.quantization = generated.QuantizationParametersT(
            scale=list(scales),
            zeroPoint=[operand.zero_point] * len(scales),
            quantizedDimension=operand.channels.axis if operand.channels else 0,
        )
    return table


def has_data(model: Table, table: Table) -> bool:
    data = model.buffers[table.buffer].data
    return bool(table.buffer and data is not None and len(data))


def constant_operand(model: Table, table: Table) -> Operand | None:
    """The operand for a tensor with data, or None if the data is not an array of numbers."""
    is_packed = table.type == TensorType.INT4
    stored_as = TensorType.INT8 if is_packed else table.type
    operand = _describe(table, stored_as, table.shape)
    if stored_as not in DTYPES or (is_packed and not isinstance(operand.type, OperandType)):
        return None
    dtype, size = DTYPES[stored_as], element_count(table)
    data = model.buffers[table.buffer].data
    if is_packed:
        data = _unpacked(data)
    if table.sparsity:
        values = data[: len(data) - len(data) % dtype.itemsize].view(dtype)
        return holding(operand, densify(table, values))
    if len(data) < size * dtype.itemsize or not size:
        raise damaged(
            f'tensor "{operand.name}" is {type_name(table.type)} {format_shape(table.shape)}, '
            f"but its buffer has {len(data):,} bytes"
        )
    return holding(operand, data[: size * dtype.itemsize].view(dtype).reshape(table.shape))


def element_count(table: Table) -> int:
    """The number of elements, after checking that the tensor may be held in memory."""
    size = math.prod(table.shape)
    itemsize = DTYPES[table.type].itemsize if table.type in DTYPES else 1
    place = f'tensor "{text(table.name)}" has shape {format_shape(table.shape[: limits.RANK + 1])}'
    if min(table.shape, default=0) < 0 or len(table.shape) > limits.RANK:
        raise damaged(place)
    if size * itemsize > limits.OPERAND_BYTES:
        raise BadData(f"{place}, but an operand's limit is {limits.OPERAND_BYTES:,} bytes")
    return size


def implied(count: int, dtype: DTypeLike, value: int = 0) -> Array:
    """A constant that the file implies but does not store. Its size is checked against a limit."""
    if (size := count * np.dtype(dtype).itemsize) > limits.IMPLIED_BYTES:
        raise BadData(
            f"it implies a constant of {size:,} bytes; the limit is {limits.IMPLIED_BYTES:,}"
        )
    return np.full(count, np.array(value).astype(dtype))


def holding(operand: Operand, value: Array) -> Operand:
    """The operand as a constant, whose value has the source's shape."""
    return replace(operand, rank0=value.ndim == 0).holding(np.atleast_1d(value))


def scalar(value: float, like: Operand) -> Operand:
    """A scalar constant of the kind that goes with a tensor."""
    types: dict[object, OperandType] = {F32: OperandType.FLOAT32, F16: OperandType.FLOAT16}
    return constant(value, types.get(like.type, OperandType.INT32))


def dtype_of(operand: Operand) -> np.dtype[Any]:
    if (known := known_dtype(operand.type)) is not None:
        return known
    assert isinstance(operand.type, ExtensionCode)
    return DTYPES.get(operand.type.code, np.dtype(np.uint8))


def value_of(operand: Operand) -> Array:
    """A constant's value, in the source's shape."""
    value = operand.value(dtype_of(operand))
    return value.reshape(()) if operand.rank0 else value


def _unpacked(pairs: Array) -> Array:
    """A byte for each signed 4-bit value; the low half of a pair comes first."""
    values = np.empty((len(pairs), 2), np.int8)
    np.left_shift(pairs.view(np.int8), 4, out=values[:, 0])
    values[:, 1] = pairs.view(np.int8)
    values >>= 4
    return values.reshape(-1).view(np.uint8)


def packed(values: Array) -> Array:
    """The reverse of `_unpacked`."""
    pairs = np.pad(values, (0, len(values) % 2)).reshape(-1, 2)
    return np.asarray(pairs[:, 0] & 0xF | pairs[:, 1] << 4)


def retyped(operand: Operand, type: Type) -> Operand:
    """A result with the shape of `operand`, in a type that is not quantized."""
    return replace(tensor(type, operand.shape), rank0=operand.rank0)


def unshaped(operand: Operand) -> Operand:
    """A result with the type and quantization of `operand`, and any shape."""
    return tensor(operand.type, None, operand.scale, operand.zero_point)


def quantization_of(operand: Operand) -> tuple[Type, float, int]:
    return operand.type, operand.scale, operand.zero_point
