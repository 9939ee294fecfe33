"""Finds the values whose last bit counts, because FLOOR, a comparison or a cast reads them."""

from functools import partial

from nncli.model import Graph, OperandType
from nncli.ops import Trait, has_trait

_FLOATS = (OperandType.TENSOR_FLOAT32, OperandType.TENSOR_FLOAT16)
_CARRYING = (Trait.COPIES, Trait.CASTS, Trait.KEEPS_EXACT)  # these pass on an exact number


def stepped_operands(graph: Graph) -> set[int]:
    stepped: set[int] = set()
    for operation in reversed(graph.operations):
        has, outputs = partial(has_trait, operation.type), operation.outputs
        truncates = has(Trait.CASTS) and graph.operands[outputs[0]].type not in _FLOATS
        carries = not stepped.isdisjoint(outputs) and any(map(has, _CARRYING))
        if has(Trait.STEPS) or truncates or carries:
            stepped.update(operation.inputs)
    return stepped
