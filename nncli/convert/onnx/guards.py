"""An If that only spares a branch an empty tensor, as in torchvision's `batched_nms`.

If that branch gives the same empty results by itself, the If is not needed.
"""

from collections.abc import Sequence

from nncli.convert.onnx.inference import BROADCASTING
from nncli.convert.onnx.source import Node, OnnxValue
from nncli.model.extents import substituted, symbol, symbols_of

# These cannot fail on what an empty tensor leads to, as a Gather or an integer Div can.
HARMLESS = {
    *(BROADCASTING - {"Div", "Mod"}),
    *("Cast", "ReduceMax", "ReduceMin", "ReduceSum", "Shape", "Slice", "Squeeze", "Unsqueeze"),
}


def emptied(node: Node) -> tuple[bool, dict[str, OnnxValue]] | None:
    """If its condition asks whether one extent is 0: the answer and the captured values if so."""
    if not node.x.is_formula or node.x.size != 1:
        return None
    condition = node.x.elements().item()
    if len(symbols := symbols_of(condition)) != 1:
        return None

    def at(length: int, extent: int) -> int:
        return substituted(extent, lambda atom: length if atom in symbols else None)

    if at(symbol("length", low=1), condition) != 1 - at(0, condition):
        return None

    def empty(value: OnnxValue) -> OnnxValue:
        if value.constant is not None or value.extents is None:
            return value
        return OnnxValue(value.name, value.element, tuple(at(0, n) for n in value.extents))

    return bool(at(0, condition)), {name: empty(value) for name, value in node.captured.items()}


def gives_alike(
    nodes: Sequence[Node], results: Sequence[OnnxValue], guarded: Sequence[OnnxValue]
) -> bool:
    """Whether these nodes are sure to run, and to give the empty tensors that the guard gives."""
    is_safe = all(node.op in HARMLESS or all(map(_is_empty, node.writes)) for node in nodes)
    return is_safe and all(
        _is_empty(one) and (one.element, one.extents) == (other.element, other.extents)
        for one, other in zip(results, guarded, strict=True)
    )


def _is_empty(value: OnnxValue) -> bool:
    return 0 in (value.extents or ())
