"""From the bytes of a TFLite file to tables whose indexes can be trusted."""

import struct
from collections.abc import Iterable

import numpy as np

from nncli import limits
from nncli.convert.tflite.format.schema import (
    ABSENT,
    FILE_IDENTIFIER,
    SCHEMA_VERSION,
    Table,
    builtin_code,
    generated,
    is_blockwise,
    listed,
    text,
)
from nncli.errors import BadData
from nncli.model import Array

OFFSET_BYTES = 4
HIGHEST_CODE = 0xFFFF  # of an NNAPI extension's operations


def damaged(detail: str) -> BadData:
    return BadData(f"the TFLite model is damaged: {detail}")


def parse(content: bytes | memoryview) -> Table:
    """The model, with lists for vectors of indexes. Its buffers are views of `content`."""
    if bytes(content[OFFSET_BYTES : 2 * OFFSET_BYTES]) != FILE_IDENTIFIER:
        raise BadData(f"not a TFLite model: it lacks the identifier {FILE_IDENTIFIER.decode()}")
    try:
        root = generated.Model.GetRootAs(content)
        _check_header(root, len(content))
        model = generated.ModelT.InitFromObj(root)
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        raise damaged("it points past its own end, so it may be truncated") from error

    model.operatorCodes = listed(model.operatorCodes)
    model.buffers = listed(model.buffers) or [generated.BufferT()]
    for code in map(builtin_code, model.operatorCodes):
        _check_indexes([code], HIGHEST_CODE + 1, "builtin code")
    for buffer in model.buffers:
        if buffer.offset > 1:  # 1 is the converter's placeholder
            buffer.data = _outside(content, buffer.offset, buffer.size)
    for subgraph in model.subgraphs:
        _check_subgraph(model, subgraph, content)
    metadata = [entry.buffer for entry in listed(model.metadata)] + listed(model.metadataBuffer)
    _check_indexes(metadata, len(model.buffers), "buffer")
    model.signatureDefs = listed(model.signatureDefs)
    for signature in model.signatureDefs:
        _check_indexes([signature.subgraphIndex], len(model.subgraphs), "subgraph")
        signature.inputs, signature.outputs = listed(signature.inputs), listed(signature.outputs)
        edges = (edge.tensorIndex for edge in signature.inputs + signature.outputs)
        _check_indexes(edges, len(model.subgraphs[signature.subgraphIndex].tensors), "tensor")
    return model


def _check_header(root: Table, size: int) -> None:
    if root.Version() != SCHEMA_VERSION:
        raise BadData(f"the schema version is {root.Version()}, but must be {SCHEMA_VERSION}")
    if not root.SubgraphsLength():
        raise damaged("it has no subgraph")
    tensors, entries = 0, root.SubgraphsLength() + root.BuffersLength()
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        tensors += subgraph.TensorsLength()
        entries += subgraph.TensorsLength() + subgraph.OperatorsLength()
        if entries * OFFSET_BYTES > size:
            raise damaged(f"it lists more entries than its {size:,} bytes can hold")
    if tensors > limits.OPERANDS:
        raise BadData(f"the model has {tensors:,} tensors; the limit is {limits.OPERANDS:,}")


def _outside(content: bytes | memoryview, offset: int, size: int) -> Array:
    """Data that follows the flatbuffer, which itself cannot pass 2 GiB."""
    if offset + size > len(content):
        raise damaged(f"its data ends at byte {offset + size:,} of {len(content):,}")
    return np.frombuffer(content, np.uint8, size, offset)


def _check_subgraph(model: Table, subgraph: Table, content: bytes | memoryview) -> None:
    for field in ("tensors", "operators", "inputs", "outputs"):
        setattr(subgraph, field, listed(getattr(subgraph, field)))
    count = len(subgraph.tensors)
    _check_indexes(subgraph.inputs + subgraph.outputs, count, "tensor")
    for tensor in subgraph.tensors:
        _check_indexes([tensor.buffer], len(model.buffers), "buffer")
        if tensor.externalBuffer:
            raise BadData(
                f'tensor "{text(tensor.name)}" is stored in another file, which is not read',
                "export the model with its weights inside",
            )
        if is_blockwise(tensor):
            details = tensor.quantization.details
            _check_indexes({details.scales, details.zeroPoints} - {ABSENT}, count, "tensor")
        tensor.shape = listed(tensor.shape)
        tensor.shapeSignature = listed(tensor.shapeSignature) or None
    for operator in subgraph.operators:
        _check_indexes([operator.opcodeIndex], len(model.operatorCodes), "operator code")
        for field in ("inputs", "outputs", "intermediates"):
            setattr(operator, field, listed(getattr(operator, field)))
        given = [index for index in operator.inputs if index != ABSENT]
        _check_indexes(given + operator.outputs + operator.intermediates, count, "tensor")
        if operator.largeCustomOptionsOffset > 1:
            place = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
            operator.customOptions = _outside(content, *place)
        operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        _check_indexes(called_subgraphs(operator), len(model.subgraphs), "subgraph")


def _check_indexes(indexes: Iterable[int], count: int, noun: str) -> None:
    for index in indexes:
        if not 0 <= index < count:
            raise damaged(f"it refers to {noun} {index}, but there are {count}")


def called_subgraphs(operator: Table) -> list[int]:
    values = (getattr(options, field) for options, field in subgraph_fields(operator))
    return [index for value in values for index in np.ravel(value).tolist()]


def subgraph_fields(operator: Table) -> list[tuple[Table, str]]:
    """The fields of an operator's options that hold the index of a subgraph, or several."""
    return [
        (options, field)
        for options in (operator.builtinOptions, operator.builtinOptions2)
        if options is not None
        for field, value in vars(options).items()
        if "subgraph" in field.lower() and value is not None
    ]
