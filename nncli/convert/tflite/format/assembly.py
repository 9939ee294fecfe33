"""Putting a TFLite model together, from new tables and from those of other models."""

import copy
import io
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from nncli import limits
from nncli.convert.tflite.format.parsing import subgraph_fields
from nncli.convert.tflite.format.schema import (
    ABSENT,
    FILE_IDENTIFIER,
    SCHEMA_VERSION,
    Table,
    builtin_code,
    generated,
    is_blockwise,
)
from nncli.errors import BadData
from nncli.model import CONSTANT_COPY_BYTES, Array

ALIGNMENT = 16  # of buffers, as the schema asks
# A flatbuffer ends below 2 GiB. With more data than this, the buffers are stored after it.
INLINE_BYTES = 2 * limits.GIB - limits.GIB // 4


class _Buffer:
    """Packs as a placeholder, so that its data can be streamed from where it lies."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.is_inline = True
        self.field = 0  # where the placeholder is, counted back from the flatbuffer's end

    def Pack(self, builder: Any) -> Any:  # the generated classes call it by this name
        generated.BufferStart(builder)
        if self.data and self.is_inline:
            builder.PrependUint32Slot(0, 1, 0)
        elif self.data:
            generated.BufferAddSize(builder, len(self.data))
            generated.BufferAddOffset(builder, 1)
        self.field = builder.Offset()
        return generated.BufferEnd(builder)


class Assembly:
    def __init__(self) -> None:
        self.model = generated.ModelT(SCHEMA_VERSION, [], [], buffers=[_Buffer(memoryview(b""))])
        self._buffers: dict[tuple[int, int], int] = {}  # by address and size
        self._codes: dict[tuple[int, bytes | None, int], int] = {}
        self._copied: dict[Table, int] = {}

    def subgraph(self, name: str = "") -> tuple[int, Table]:
        """A new subgraph, and its index. The first is the main one."""
        self.model.subgraphs.append(generated.SubGraphT([], [], [], [], name))
        return len(self.model.subgraphs) - 1, self.model.subgraphs[-1]

    def tensor(self, subgraph: Table, table: Table, data: Array | None = None) -> int:
        table.buffer = 0
        if data is not None and data.size:
            table.buffer = self._buffer(np.ascontiguousarray(data).reshape(-1).view(np.uint8))
        subgraph.tensors.append(table)
        return len(subgraph.tensors) - 1

    def _buffer(self, data: Array) -> int:
        """Large constants that are views of the same memory share one buffer."""
        number = len(self.model.buffers)
        if data.size > CONSTANT_COPY_BYTES:
            number = self._buffers.setdefault((data.ctypes.data, data.size), number)
        if number == len(self.model.buffers):
            self.model.buffers.append(_Buffer(data.data))
        return number

    def operator(
        self,
        subgraph: Table,
        builtin: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Table = None,
    ) -> Table:
        """Adds an operator. A name that is no builtin's is a custom operator's."""
        if hasattr(generated.BuiltinOperator, builtin):
            code = self.code(getattr(generated.BuiltinOperator, builtin))
        else:
            code = self.code(generated.BuiltinOperator.CUSTOM, builtin.encode())
        operator = generated.OperatorT(code, list(inputs), list(outputs), builtinOptions=options)
        if options is not None:
            table_name = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(generated.BuiltinOptions, table_name)
        subgraph.operators.append(operator)
        return operator

    def code(self, builtin: int, custom: bytes | None = None, version: int = 1) -> int:
        key = builtin, custom, version
        if key not in self._codes:
            self._codes[key] = len(self._codes)
            short = min(builtin, generated.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
            table = generated.OperatorCodeT(short, custom, version, builtin)
            self.model.operatorCodes.append(table)
        return self._codes[key]

    def take_codes(self) -> list[Table]:
        """Empties the table of operator codes, for a caller that gives each operator a new one."""
        codes: list[Table] = self.model.operatorCodes
        self.model.operatorCodes, self._codes = [], {}
        return codes

    def copy_subgraph(self, model: Table, index: int, depth: int) -> int:
        source = model.subgraphs[index]
        if depth > limits.NESTING:
            raise BadData(f"subgraphs nest more than {limits.NESTING} deep")
        if source not in self._copied:
            self._copied[source], target = self.subgraph(source.name)
            copier = Copier(self, model, source, target, depth)
            target.inputs = list(map(copier.tensor, source.inputs))
            for operator in source.operators:
                copier.operator(operator)
            target.outputs = list(map(copier.tensor, source.outputs))
        return self._copied[source]

    def add_metadata(self, name: str, content: bytes) -> None:
        """Without a name, the content goes into the deprecated list of buffers."""
        model, buffer = self.model, len(self.model.buffers)
        if name:
            model.metadata = [*(model.metadata or ()), generated.MetadataT(name, buffer)]
        else:
            model.metadataBuffer = [*(model.metadataBuffer or ()), buffer]
        self.model.buffers.append(_Buffer(memoryview(content)))

    def write(self, file: BinaryIO) -> None:
        buffers = [buffer for buffer in self.model.buffers if buffer.data]
        are_inline = sum(len(buffer.data) + 2 * ALIGNMENT for buffer in buffers) <= INLINE_BYTES
        for buffer in buffers:
            buffer.is_inline = are_inline
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), FILE_IDENTIFIER)
        tables = bytearray(builder.Output())

        # A flatbuffer's offsets point forward, so its vectors may simply follow it.
        end, leads = len(tables), []
        for buffer in buffers:
            field = len(tables) - buffer.field
            length = struct.pack("<I", len(buffer.data)) if are_inline else b""
            leads.append(bytes(-(end + len(length)) % ALIGNMENT) + length)
            start = end + len(leads[-1])
            if are_inline:
                struct.pack_into("<I", tables, field, start - len(length) - field)
            else:
                struct.pack_into("<Q", tables, field, start)
            end = start + len(buffer.data)
        file.write(tables)
        for lead, buffer in zip(leads, buffers, strict=True):
            file.write(lead)
            file.write(buffer.data)
        file.write(bytes(ALIGNMENT))  # XNNPACK may read a little past the end of a tensor

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        self.write(file)
        return file.getvalue()


class Copier:
    """Copies operators from a subgraph of one model, with all that they refer to."""

    def __init__(
        self, assembly: Assembly, model: Table, source: Table, target: Table, depth: int = 0
    ) -> None:
        self.bound = {ABSENT: ABSENT}  # from a tensor's index in the source to that in the target
        self._assembly = assembly
        self._model = model
        self._source = source
        self._target = target
        self._depth = depth

    def tensor(self, index: int) -> int:
        if index not in self.bound:
            table = self._source.tensors[index]
            data = self._model.buffers[table.buffer].data if table.buffer else None
            self.bound[index] = self._assembly.tensor(self._target, table := copy.copy(table), data)
            if is_blockwise(table):  # it names further tensors
                table.quantization = copy.copy(table.quantization)
                table.quantization.details = details = copy.copy(table.quantization.details)
                details.scales = self.tensor(details.scales)
                details.zeroPoints = self.tensor(details.zeroPoints)
        return self.bound[index]

    def operator(self, source: Table) -> None:
        operator = copy.copy(source)
        code = self._model.operatorCodes[source.opcodeIndex]
        operator.opcodeIndex = self._assembly.code(
            builtin_code(code), code.customCode, code.version
        )
        operator.debugMetadataIndex = ABSENT
        for field in ("inputs", "outputs", "intermediates"):
            setattr(operator, field, list(map(self.tensor, getattr(source, field))))
        operator.builtinOptions = copy.copy(source.builtinOptions)
        operator.builtinOptions2 = copy.copy(source.builtinOptions2)
        for options, field in subgraph_fields(operator):
            old = getattr(options, field)
            new = [
                self._assembly.copy_subgraph(self._model, index, self._depth + 1)
                for index in np.ravel(old).tolist()
            ]
            setattr(options, field, new if np.ndim(old) else new[0])
        self._target.operators.append(operator)
