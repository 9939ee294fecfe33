"""Matrices of signed 4-bit weights, with a float16 scale for each block of a row."""

from typing import NamedTuple

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.assembly import Assembly
from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.schema import ABSENT, Table, TensorType, generated, listed, text
from nncli.model import Array, Operand, constant
from nncli.ops.arguments import F16, Q8

BITS, ZERO_POINT = 4, 8
SIGN_BITS = 0x88  # flipping them adds the zero point to both values of a byte


class BlockwiseWeights(NamedTuple):
    """As DEQUANTIZE_BLOCKS takes them."""

    stored: Operand
    scales: Operand

    @property
    def block(self) -> int:
        return self.stored.value().size * (8 // BITS) // self.scales.value().size


def read_blockwise(model: Table, subgraph: Table, table: Table) -> BlockwiseWeights:
    details, name, size = table.quantization.details, text(table.name), tensors.element_count(table)
    is_matrix = len(table.shape) == 2 and size and tensors.has_data(model, table)
    require(table.type == TensorType.INT4 and is_matrix, "its blocks are no constant int4 matrix")
    require(details.zeroPoints == ABSENT, "its blocks have zero points")
    (rows, depth), block = table.shape, details.blockSize
    is_along_rows = listed(details.blockShape) in ([], [1, block]) and not table.sparsity
    require(
        is_along_rows and block > 0 and block % 2 == depth % block == 0, "its blocks are uneven"
    )
    data: Array = model.buffers[table.buffer].data
    scales = tensors.constant_operand(model, subgraph.tensors[details.scales])
    if 2 * len(data) < size or not scales or scales.type is not F16:
        raise damaged(f'tensor "{name}" lacks weights, or float16 scales')
    if (count := scales.value().size) != size // block:
        raise damaged(f'tensor "{name}" has {count:,} scales for {size // block:,} blocks')
    unsigned = data[: size // 2].reshape(rows, -1) ^ SIGN_BITS
    return BlockwiseWeights(
        constant(unsigned, Q8, scale=1.0, name=name),
        constant(scales.value().reshape(rows, -1), name=scales.name),
    )


def write_blockwise(assembly: Assembly, subgraph: Table, weights: BlockwiseWeights) -> int:
    """Returns the number of the new tensor."""
    scales = assembly.tensor(subgraph, tensors.tensor_table(weights.scales), weights.scales.value())
    stored, table = weights.stored.value(), tensors.tensor_table(weights.stored)
    table.type, table.shape = TensorType.INT4, [len(stored), stored.shape[1] * (8 // BITS)]
    table.quantization = generated.QuantizationParametersT(
        detailsType=generated.QuantizationDetails.BlockwiseQuantization,
        details=generated.BlockwiseQuantizationT(scales, ABSENT, weights.block),
    )
    return assembly.tensor(subgraph, table, np.asarray(stored ^ SIGN_BITS))
