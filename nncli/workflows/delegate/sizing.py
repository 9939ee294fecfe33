"""Finding a tensor that TFLite sizes only as it runs. One such makes the delegate take nothing."""

from collections.abc import Sequence

from nncli.convert.tflite.format.counterparts import REDUCTIONS
from nncli.convert.tflite.format.parsing import called_subgraphs
from nncli.convert.tflite.format.schema import Table
from nncli.convert.tflite.importer.node import SIZING_INPUTS
from nncli.workflows.delegate.nodes import Finding, Node, Tensor

# Given inputs that are known before a run, these compute their results before it too. PACK and ADD
# do not, which is why the shape that Keras computes for a Flatten is unknown.
COMPUTED_EARLY = (
    *(*REDUCTIONS, "BROADCAST_ARGS", "CONCATENATION", "GATHER", "MUL"),
    *("RANGE", "RESHAPE", "STRIDED_SLICE", "TILE"),
)
# Where TFLite's kernel needs more inputs to be known than a shape depends on.
NEEDED_INPUTS = {
    **SIZING_INPUTS,
    **dict.fromkeys(("MULTINOMIAL", "SEGMENT_SUM"), (0, 1)),
    **dict.fromkeys((f"UNSORTED_SEGMENT_{how}" for how in ("MAX", "MIN", "PROD", "SUM")), (1, 2)),
    "WHERE": (0,),
}


class Sizing:
    def __init__(self, file: Table, subgraphs: Sequence[list[Node]]) -> None:
        self._file = file
        self._subgraphs = subgraphs
        self._found: dict[int, Finding | None] = {}

    def first_dynamic(self, subgraph: int) -> Finding | None:
        if subgraph not in self._found:
            self._found[subgraph] = None  # for a subgraph that calls itself
            self._found[subgraph] = self._search(self._subgraphs[subgraph])
        return self._found[subgraph]

    def _search(self, nodes: list[Node]) -> Finding | None:
        early: set[Tensor] = set()

        def is_known(tensor: Tensor | None) -> bool:
            return tensor is None or tensor.is_constant or tensor in early

        for node in nodes:
            for position in NEEDED_INPUTS.get(node.builtin, ()):
                if not is_known(node.input(position)):
                    return _dynamic(node, f"input {position} is computed")
            if cause := _own_cause(node):
                return _dynamic(node, cause)
            if found := self._inside(node):
                return found
            is_early = node.builtin in COMPUTED_EARLY and all(map(is_known, node.inputs))
            if is_early or node.builtin in ("RANK", "SHAPE"):
                early.update(node.outputs)
        return None

    def _inside(self, node: Node) -> Finding | None:
        if node.builtin == "CALL_ONCE":
            return None
        for number in called_subgraphs(node.table):
            if found := self.first_dynamic(number):
                return found
        if node.builtin == "WHILE":
            body = node.options.bodySubgraphIndex
            sides = node.inputs, self._edges(body, "inputs"), self._edges(body, "outputs")
            for given, before, after in zip(*sides, strict=False):
                if before.shape != after.shape or (given and given.is_sized > before.is_sized):
                    return _dynamic(node, "a value changes its shape in the loop")
        if node.builtin == "IF":
            branches = node.options.thenSubgraphIndex, node.options.elseSubgraphIndex
            pairs = zip(*(self._edges(each, "outputs") for each in branches), strict=False)
            if any(one.shape != other.shape for one, other in pairs):
                return _dynamic(node, "its branches give different shapes")
        return None

    def _edges(self, subgraph: int, side: str) -> list[Tensor]:
        nodes, indexes = self._subgraphs[subgraph], getattr(self._file.subgraphs[subgraph], side)
        return [nodes[0].tensors[index] for index in indexes] if nodes else []


def _own_cause(node: Node) -> str | None:
    x = node.input(0)
    if node.builtin == "UNIQUE" or any(output.type == "string" for output in node.outputs):
        return "the values decide it"
    if node.builtin in ("SLICE", "TOPK_V2") and x and -1 in (x.table.shapeSignature or ()):
        return "its input can be resized"
    if node.builtin == "TRANSPOSE_CONV" and not node.is_constant(0):
        return "its output shape is computed"
    if node.builtin == "READ_VARIABLE" and not all(y.table.shape for y in node.outputs):
        return "the file gives no shape"
    return None


def _dynamic(node: Node, cause: str) -> Finding:
    return Finding(
        node,
        f"TFLite knows the size of its result only when it runs, as {cause}, "
        "and the delegate needs every size before that",
    )
