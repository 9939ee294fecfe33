"""Finds the values whose last bit counts, because FLOOR, a comparison or a cast reads them."""

from nncli.model import Graph, OperandType
from nncli.ops import STANDARD

_STEPS = {
    *("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"),
    *("FLOOR", "FLOOR_MOD", "ROUND", "SIGN"),
}
_CASTS = ("CAST", "CAST_INT64")
_FLOATS = (OperandType.TENSOR_FLOAT32, OperandType.TENSOR_FLOAT16)
# These can pass on an exact number as an exact one.
_CARRIERS = {
    *("ABS", "ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "NEG", "RELU", "RELU1", "RELU6", "SUB"),
    *("CUMSUM", "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM", "SELECT", "SELECT_V2"),
    *("DEPTH_TO_SPACE", "PAD", "PAD_V2", "RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_DEPTH", "SPLIT"),
    *("BROADCAST", "CONCATENATION", "EXPAND_DIMS", "GATHER", "GATHER_ND", "MIRROR_PAD", "PACK"),
    *("RESHAPE", "REVERSE", "SCATTER_ND", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE"),
    *_CASTS,
}


def stepped_operands(graph: Graph) -> set[int]:
    stepped: set[int] = set()
    for operation in reversed(graph.operations):
        name = STANDARD.declaration(operation.type).name if operation.is_declared else ""
        outputs = operation.outputs
        truncates = name in _CASTS and graph.operands[outputs[0]].type not in _FLOATS
        if name in _STEPS or truncates or (name in _CARRIERS and not stepped.isdisjoint(outputs)):
            stepped.update(operation.inputs)
    return stepped
