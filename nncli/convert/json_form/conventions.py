"""What the reader and the writer must agree on."""

from collections.abc import Mapping

from nncli import limits
from nncli.container.records import Fields
from nncli.errors import BadData
from nncli.model import Lifetime, OperandType

FORMAT = "nnm-json"
FLOAT32 = OperandType.FLOAT32.dtype


def require_size(size: int) -> None:
    if size > limits.JSON_MODEL_BYTES:
        raise BadData(
            f"a model in JSON is limited to {limits.JSON_MODEL_BYTES:,} bytes", "use .nnm"
        )


def usual_lifetime(index: int, edges: Mapping[int, Lifetime], fields: Fields) -> Lifetime:
    """The lifetime that an operand has by default, and that the JSON therefore omits."""
    if "blob" in fields:
        return Lifetime.CONSTANT_REFERENCE
    if "value" in fields:
        return Lifetime.CONSTANT_COPY
    if "subgraph" in fields:
        return Lifetime.SUBGRAPH
    return edges.get(index, Lifetime.TEMPORARY_VARIABLE)


def edge_lifetimes(graph: Fields) -> dict[int, Lifetime]:
    inputs = dict.fromkeys(graph["inputs"], Lifetime.SUBGRAPH_INPUT)
    return inputs | dict.fromkeys(graph["outputs"], Lifetime.SUBGRAPH_OUTPUT)


def is_scalar(type: object) -> bool:
    return isinstance(type, OperandType) and not type.is_tensor
