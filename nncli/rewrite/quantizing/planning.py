"""Choosing a scale and zero point for each computed tensor, under the declarations' rules."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from nncli.model import Graph, Operand, Operation, tensor
from nncli.ops import Op, bind
from nncli.ops.arguments import F32, Q8, Q8_SIGNED
from nncli.ops.common.rules import FixedQuantization, SameQuantization
from nncli.rewrite.forms import BYTES, MAX_RANK, range_quantization, real_range
from nncli.rewrite.quantizing.ranges import Seen
from nncli.rewrite.quantizing.scheme import Scheme, has_floats
from nncli.rewrite.quantizing.tensors import Groups, floats_of, operands_of

LARGEST_REAL = 1e18  # a larger value stands for infinity, as in an attention mask
TABLE_BYTES = 2**12  # from this size on, a constant is worth storing in 8 bits
# NNAPI lets these rescale their inputs, but that rounds twice, and TFLite's kernels cannot.
JOINS = ("CONCATENATION", "MAXIMUM", "MINIMUM", "SELECT")


def _named(op: Op, operation: Operation, *names: str) -> list[int]:
    results = zip(op.match.outputs, operation.outputs, strict=True)
    return [index for argument, index in (*op.input_indexes, *results) if argument.name in names]


def tied(graph: Graph, operation: Operation) -> list[int]:
    """The operation's tensors, constants too, that share one scale and zero point."""
    op = bind(graph, operation)
    if op.name in JOINS:
        return [*op.tensor_indexes, *operation.outputs]
    rules = (rule for rule in op.all_rules if isinstance(rule, SameQuantization))
    return [index for rule in rules for index in _named(op, operation, *rule.names)]


def obstacles(graph: Graph, scheme: Scheme, seen: Mapping[int, Seen]) -> dict[int, str]:
    """Why each float operation must stay in float, by the operation's number."""

    def is_bounded(index: int) -> bool:
        operand = graph.operands[index]
        if operand.type is F32 and operand.data is not None:
            low, high = operand.value().min(), operand.value().max()
        else:
            low, high = seen[index].range if index in seen else (0, 0)
        return bool(-LARGEST_REAL < low <= high < LARGEST_REAL)

    found = {}
    for number, operation in enumerate(graph.operations):
        if not has_floats(graph, operation):
            continue
        computed = graph.select(floats_of(graph, operands_of(operation)))
        if reason := scheme.obstacle(graph, operation):
            found[number] = reason
        elif not all(map(is_bounded, operands_of(operation))):
            found[number] = "it reads or writes a tensor that is empty, NaN or nearly infinite"
        elif any(len(operand.shape or ()) > MAX_RANK for operand in computed):
            found[number] = "NNAPI cannot convert a tensor above rank 4 between 8 bits and floats"
    return found


def idle_operations(graph: Graph, chosen: Collection[int], scheme: Scheme) -> Iterator[int]:
    """The operations that only move values between float ones, so that 8 bits gain nothing."""

    def only_moves(operation: Operation) -> bool:
        """A lookup in a constant table is worth quantizing, as the table shrinks."""
        shared = graph.select(tied(graph, operation))
        return bool(shared) and all(len(o.data or ()) < TABLE_BYTES for o in shared)

    groups = Groups()
    touched = {n: floats_of(graph, operands_of(graph.operations[n])) for n in chosen}
    for indexes in filter(None, touched.values()):
        groups.join(*indexes)
    useful = {
        groups.root(index)
        for number, indexes in touched.items()
        if not only_moves(graph.operations[number])
        for index in indexes
    }
    beside_floats = {
        groups.root(index)
        for number, operation in enumerate(graph.operations)
        if number not in chosen and operation.type not in ("DEQUANTIZE", "QUANTIZE")
        for index in floats_of(graph, operands_of(operation))
    }
    if scheme.float_edges:
        beside_floats.update(map(groups.root, graph.inputs + graph.outputs))
    idle = beside_floats - useful
    return (n for n, indexes in touched.items() if not indexes or groups.root(indexes[0]) in idle)


class Plan:
    """The quantization of each float tensor that the chosen operations read or write.

    With `apart`, a join's inputs keep their own scales, so only its result shows what it loses.
    """

    def __init__(
        self,
        graph: Graph,
        chosen: Collection[int],
        scheme: Scheme,
        seen: Mapping[int, Seen],
        apart: bool = False,
    ) -> None:
        self._graph, self._scheme, self._seen = graph, scheme, seen
        self._groups = Groups()
        self._fixed: dict[int, Operand] = {}  # by the root of each group
        operations = [graph.operations[number] for number in sorted(chosen)]
        for operation in operations:
            if not (apart and operation.type in JOINS):
                self._tie(operation)

        ranges: dict[int, list[float]] = defaultdict(list)
        for index, limits in self._ranges(operations):
            ranges[self.group(index)] += limits
        like = tensor(scheme.type)
        self._chosen = {
            root: range_quantization(like, min(r), max(r)) for root, r in ranges.items()
        }
        self._keep_source_quantization(ranges)
        self._chosen |= self._fixed

    def group(self, index: int) -> int:
        """The same for all tensors that share their quantization."""
        return self._groups.root(index)

    def of(self, index: int) -> Operand:
        """A description with the tensor's type, scale and zero point."""
        return self._chosen[self._groups.root(index)]

    def widen(self, index: int, factor: float) -> bool:
        root = self._groups.root(index)
        if root not in self._fixed:
            self._chosen[root] = replace(self.of(index), scale=self.of(index).scale * factor)
        return root not in self._fixed

    def _tie(self, operation: Operation) -> None:
        """Records the scales that the operation fixes, and groups the tensors that share one."""
        op, root = bind(self._graph, operation), self._groups.root
        for rule in op.all_rules:
            if isinstance(rule, FixedQuantization):
                for index in _named(op, operation, rule.result):
                    self._fixed[index] = self._typed(rule.scale, rule.unsigned_zero_point)
        members = floats_of(self._graph, tied(self._graph, operation))
        fixed = {
            root(index): self._fixed[root(index)] for index in members if root(index) in self._fixed
        }
        is_alike = len({(f.scale, f.zero_point) for f in fixed.values()}) == 1
        free_inputs = [i for i in members if root(i) not in fixed and i not in operation.outputs]
        if is_alike and not free_inputs and self._fits(members, next(iter(fixed.values()))):
            self._groups.join(*fixed, *members)
        elif free := [index for index in members if root(index) not in fixed]:
            self._groups.join(*free)  # the operation rescales the others, if it can

    def _typed(self, scale: float, unsigned_zero_point: int) -> Operand:
        offset = 128 if self._scheme.type is Q8_SIGNED else 0
        return tensor(self._scheme.type, None, scale, unsigned_zero_point - offset)

    def _fits(self, members: Collection[int], fixed: Operand) -> bool:
        """A constant that is joined or padded with can lie outside a fixed range."""
        low, high = real_range(fixed)
        ranges = (self._seen[index].range for index in members)
        return all(low - 2 * fixed.scale <= a and b <= high + 2 * fixed.scale for a, b in ranges)

    def _ranges(
        self, operations: Collection[Operation]
    ) -> Iterator[tuple[int, tuple[float, float]]]:
        graph = self._graph
        for index in floats_of(graph, {i for o in operations for i in operands_of(o)}):
            yield index, self._seen[index].range
        for operation in operations:  # calibration may have looked up only some rows of a table
            for table in graph.select(tied(graph, operation)):
                if table.data is not None and operation.type not in JOINS:
                    values = table.value()
                    for index in floats_of(graph, operation.outputs):
                        yield index, (float(values.min()), float(values.max()))

    def _keep_source_quantization(self, ranges: Collection[int]) -> None:
        """A dequantized 8-bit tensor keeps its scale, unless it is joined with other tensors."""
        graph, root = self._graph, self._groups.root
        joined = {
            root(i) for o in graph.operations if o.type in (*JOINS, "PAD_V2") for i in o.outputs
        }
        for operation in graph.operations:
            if operation.type == "DEQUANTIZE":
                source, group = bind(graph, operation).x, root(operation.outputs[0])
                if source.type in BYTES and group in ranges and group not in joined:
                    offset = 0 if source.type is Q8 else 128
                    self._chosen[group] = self._typed(source.scale, source.zero_point + offset)
