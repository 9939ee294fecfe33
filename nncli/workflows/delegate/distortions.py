"""Nodes that the delegate takes, and then computes otherwise than the file means."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from nncli.convert.tflite.format.counterparts import RECURRENT
from nncli.model import FeatureLevel
from nncli.workflows.delegate.nodes import Finding, Node
from nncli.workflows.delegate.operations import STATES
from nncli.workflows.delegate.sending import is_skipped

STALE_STATE = "later nodes get the state that it started with, and not its final state"


def distortions(
    partition: Sequence[Node],
    readers: Mapping[int, Sequence[Node]],
    outputs: Collection[int],
    level: int,
) -> Iterator[Finding]:
    """`readers` are those of each tensor of the subgraph, and `outputs` its outputs."""
    inside = set(partition)

    def is_read_outside(index: int) -> bool:
        return index in outputs or not inside.issuperset(readers.get(index, ()))

    def is_stale(node: Node, position: int, index: int) -> bool:
        later = [reader for reader in readers[index] if reader.number > node.number]
        if position in STATES.get(node.builtin, ()):  # written back once the partition has run
            return not inside.isdisjoint(later)
        return bool(later) or index in outputs

    for node in partition:
        states = [(i, x.index) for i, x in enumerate(node.inputs) if x and x.table.isVariable]
        if node.builtin in RECURRENT:
            if any(is_stale(node, *state) for state in states):
                yield Finding(node, STALE_STATE)
        elif is_skipped(node):
            if any(is_read_outside(y.index) for y in node.outputs):
                yield Finding(node, "its result is read outside the partition, but never computed")
        elif cause := _changed_arithmetic(node, level):
            yield Finding(node, cause)


def _changed_arithmetic(node: Node, level: int) -> str | None:
    if node.builtin == "PADV2" and node.type(2) == "float16":
        return "it pads with the bits of its float16 value, read as an integer"
    if level >= FeatureLevel.FL4:
        return None
    if node.builtin == "HARD_SWISH" and node.is_quantized:
        return "it becomes four 8-bit operations, whose rounding can add up to many steps"
    has_scalar = not (node.shape(0) and node.shape(1))
    if node.builtin in ("MAXIMUM", "MINIMUM") and node.type() == "int8" and has_scalar:
        return "its int8 scalar becomes 128 steps too large"
    return None
