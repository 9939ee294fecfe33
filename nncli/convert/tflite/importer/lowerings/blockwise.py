"""Blockwise int4 weights, for FULLY_CONNECTED and EMBEDDING_LOOKUP."""

from nncli.convert.importing import require
from nncli.convert.tflite.format.blockwise import BITS, ZERO_POINT, read_blockwise
from nncli.convert.tflite.importer.node import Node
from nncli.graph import Ref
from nncli.model import Operand, constant
from nncli.ops import extra
from nncli.ops.arguments import F32, Q8
from nncli.ops.extra.low_bit import NO_BLOCKS


def dequantized_blocks(
    node: Node, position: int, rows: Ref | None = None, output: Operand | None = None
) -> Ref:
    """The weights as floats. With `rows`, it picks those first."""
    require(node.extra_reason, NO_BLOCKS)
    require(node.result().type is F32, "its blocks are for a result that is not float32")
    node.keeps_original = False  # which would hold a second copy of the weights
    weights = read_blockwise(node.scope.model, node.scope.subgraph, node.table(position))
    parts = [node.add("GATHER", each, rows, axis=0) if rows else each for each in weights]
    zero_point = constant([ZERO_POINT], Q8, scale=1.0)
    return node.add(extra.DEQUANTIZE_BLOCKS, *parts, zero_point, bits=BITS, output=output)
