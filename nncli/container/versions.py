"""What each version of the format added, and what older ones wrote differently."""

from nncli.container.records import Fields
from nncli.model import EXTRA_EXTENSION, TENSOR_INT64, ExtensionCode, Model, Type

VERSION = 3  # the newest; a file gets the lowest that can hold its model

# The version that added each key of an operand or operation.
_KEYS = {"alias": 2, "dynamic_axes": 2, "source_node": 2, "source_outputs": 2, "extent_names": 3}
_LAST_EXTRA_BEFORE_3 = 14  # of the operation codes of nncli's own extension
# Before version 3, these were plain int64. Now only TFLite's is written, for one with a scale.
_INT64_BEFORE_3 = (ExtensionCode("ai.onnx", 7), ExtensionCode("org.tensorflow.lite", 4))


def lowest_version(model: Model, description: Fields) -> int:
    """The oldest format version that holds a model, given its description."""
    for graph in model.graphs:
        codes = (o.type for o in graph.operations if isinstance(o.type, ExtensionCode))
        if any(c.extension == EXTRA_EXTENSION and c.code > _LAST_EXTRA_BEFORE_3 for c in codes):
            return 3
        if not {operand.type for operand in graph.operands}.isdisjoint(_INT64_BEFORE_3):
            return 3
    keys = set[str]().union(
        *(record for g in description["graphs"] for record in (*g["operands"], *g["operations"]))
    )
    return max([1 + ("source" in description), *(_KEYS[key] for key in keys & _KEYS.keys())])


def current_type(type: Type, version: int) -> Type:
    """What an operand type in a file of this version is today."""
    return TENSOR_INT64 if version < 3 and type in _INT64_BEFORE_3 else type
