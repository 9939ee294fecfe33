"""Cutting large weights out of a file before protobuf parses it, which would copy each twice."""

from collections.abc import Callable, Iterator

from onnx import GraphProto, ModelProto, TensorProto

LARGE_BYTES = 2**16
MOST_FIELDS = 2**16  # of a model or a graph; Python would be slow to step through more
MOST_TENSOR_FIELDS = 64

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type

Piece = bytes | memoryview


class _Unusual(Exception):
    """The file is damaged or oddly made, so protobuf must judge all of it."""


def split_weights(content: memoryview) -> tuple[Piece, dict[int, memoryview]]:
    """The file without its large initializers' `raw_data`, and that data by their positions."""
    taken: list[memoryview | None] = []

    def initializer(message: memoryview) -> Piece:
        taken.append(None)
        if len(message) < LARGE_BYTES:
            return message
        kept = []
        for number, field, value in _fields(message, MOST_TENSOR_FIELDS):
            if number == TensorProto.RAW_DATA_FIELD_NUMBER and value is not None:
                taken[-1] = value
            else:
                kept.append(field)
        return b"".join(kept)

    def graph(message: memoryview) -> Piece:
        return _edited(message, GraphProto.INITIALIZER_FIELD_NUMBER, initializer)

    try:
        rest = _edited(content, ModelProto.GRAPH_FIELD_NUMBER, graph)
    except _Unusual:
        return content, {}
    return rest, {position: data for position, data in enumerate(taken) if data is not None}


def _edited(message: memoryview, wanted: int, edit: Callable[[memoryview], Piece]) -> bytes:
    """The message with `edit` applied to each field of this number."""
    pieces: list[Piece] = []
    for number, field, value in _fields(message, MOST_FIELDS):
        if number == wanted and value is not None:
            edited = edit(value)
            pieces += _encoded(number << 3 | _DELIMITED), _encoded(len(edited)), edited
        else:
            pieces.append(field)
    return b"".join(pieces)


def _fields(message: memoryview, most: int) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, all of its bytes, and its value if that is delimited by a length."""
    end = 0
    for _ in range(most):
        if (start := end) == len(message):
            return
        tag, end = _varint(message, start)
        kind, value = tag & 7, None
        if kind == _VARINT:
            _, end = _varint(message, end)
        elif kind == _DELIMITED:
            length, first = _varint(message, end)
            end = first + length
            value = message[first:end]
        elif kind in _FIXED_BYTES:
            end += _FIXED_BYTES[kind]
        else:
            break
        if end > len(message):
            break
        yield tag >> 3, message[start:end], value
    raise _Unusual


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for count, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise _Unusual


def _encoded(number: int) -> bytes:
    *low, high = (number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7))
    return bytes([*(byte | 0x80 for byte in low), high])
