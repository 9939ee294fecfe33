"""Choosing a scale and zero point for each computed tensor, under the declarations' rules."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Generic, TypeVar

from nncli.graph.extraction import COMPUTED
from nncli.model import Graph, Operand, Operation, tensor
from nncli.ops import Op, bind
from nncli.ops.arguments import F32, Q8, Q8_SIGNED
from nncli.ops.common.rules import FixedQuantization, SameQuantization
from nncli.ops.families.activations import Clamp
from nncli.rewrite.forms import BYTES, range_quantization
from nncli.rewrite.quantizing.ranges import Statistics
from nncli.rewrite.quantizing.scheme import Scheme, has_floats

T = TypeVar("T", bound=Hashable)

LARGEST_REAL = 1e18  # a larger value stands for infinity, as in an attention mask
TABLE_BYTES = 2**12  # from this size on, a constant is worth storing in 8 bits
# NNAPI lets these rescale their inputs, but that rounds twice, and TFLite's kernels cannot.
JOINS = ("CONCATENATION", "MAXIMUM", "MINIMUM", "SELECT")
# What a normalization is spelled out with.
ROOTS = ("RSQRT", "SQRT")
SUMS = ("AVERAGE_POOL_2D", "MEAN", "REDUCE_SUM")
ARITHMETIC = (*SUMS, "ADD", "MAXIMUM", "MUL", "POW", "RESHAPE", "SUB")


class Groups(Generic[T]):
    """Disjoint sets."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def root(self, item: T) -> T:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, first: T, *others: T) -> None:
        for other in others:
            self._parents[self.root(other)] = self.root(first)


def floats_of(graph: Graph, indexes: Collection[int]) -> list[int]:
    """The float32 tensors among these that a run computes or is given."""
    return [
        index
        for index in indexes
        if graph.operands[index].type is F32 and graph.operands[index].lifetime in COMPUTED
    ]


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


def obstacles(graph: Graph, scheme: Scheme, statistics: Mapping[int, Statistics]) -> dict[int, str]:
    """Why each float operation must stay in float, by the operation's number."""

    def is_bounded(index: int) -> bool:
        operand = graph.operands[index]
        if operand.type is F32 and operand.data is not None:
            return bool(abs(operand.value()).max() < LARGEST_REAL)
        seen = statistics.get(index)
        return seen is None or -LARGEST_REAL < seen.low <= seen.high < LARGEST_REAL

    found = {}
    for number, operation in enumerate(graph.operations):
        if not has_floats(graph, operation):
            continue
        if reason := scheme.obstacle(graph, operation):
            found[number] = reason
        elif not all(map(is_bounded, operation.inputs + operation.outputs)):
            found[number] = "it reads or writes a tensor that is empty, NaN or nearly infinite"
    reason = "it is part of a normalization, whose variance 8 bits can round to 0"
    return dict.fromkeys(normalizations(graph), reason) | found


def normalizations(graph: Graph) -> list[int]:
    """The arithmetic that leads only to a root or a divisor, and takes a mean or a sum on the way.

    This finds a layer normalization, however an exporter has spelled it out.
    """
    groups: Groups[int] = Groups()
    found, read_here, read_elsewhere = [], set[int](), set(graph.outputs)
    for number, operation in reversed(list(enumerate(graph.operations))):
        inputs, result = floats_of(graph, operation.inputs), operation.outputs[0]
        divides = operation.type == "DIV" and operation.inputs[1] in inputs
        leads_there = result in read_here and result not in read_elsewhere
        if divides or operation.type in ROOTS or (leads_there and operation.type in ARITHMETIC):
            found.append(number)
            groups.join(result, *inputs)
            read_here.update(inputs)
        else:
            read_elsewhere.update(inputs)
    roots = {number: groups.root(graph.operations[number].outputs[0]) for number in found}
    summing = {roots[number] for number in found if graph.operations[number].type in SUMS}
    return [number for number in found if roots[number] in summing]


def idle_operations(graph: Graph, chosen: Collection[int], scheme: Scheme) -> Iterator[int]:
    """The operations that only move values between float ones, so that 8 bits gain nothing."""

    def only_moves(operation: Operation) -> bool:
        """A lookup in a constant table is worth quantizing, as the table shrinks."""
        shared = graph.select(tied(graph, operation))
        return bool(shared) and all(len(o.data or ()) < TABLE_BYTES for o in shared)

    groups: Groups[int] = Groups()
    touched = {n: floats_of(graph, _operands(graph.operations[n])) for n in chosen}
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
        for index in floats_of(graph, _operands(operation))
    }
    if scheme.float_edges:
        beside_floats.update(map(groups.root, graph.inputs + graph.outputs))
    idle = beside_floats - useful
    return (n for n, indexes in touched.items() if not indexes or groups.root(indexes[0]) in idle)


def _operands(operation: Operation) -> tuple[int, ...]:
    return operation.inputs + operation.outputs


class Plan:
    """The quantization of each float tensor that the chosen operations read or write."""

    def __init__(
        self,
        graph: Graph,
        chosen: Collection[int],
        scheme: Scheme,
        statistics: Mapping[int, Statistics],
    ) -> None:
        self._graph, self._scheme = graph, scheme
        self._groups: Groups[int] = Groups()
        self._fixed: dict[int, Operand] = {}  # by the root of each group
        operations = [graph.operations[number] for number in sorted(chosen)]
        for operation in operations:
            self._tie(operation)

        # A tensor that only RELU and its kin read needs no more range than their results, with
        # which it shares a scale.
        clamps = {o for o in operations if isinstance(bind(graph, o), Clamp)}
        others = (i for o in graph.operations if o not in clamps for i in o.inputs)
        self.clamped = {o.inputs[0] for o in clamps}.difference(others, graph.outputs)

        ranges: dict[int, list[float]] = defaultdict(list)
        for index, limits in self._ranges(operations, statistics):
            ranges[self._groups.root(index)] += limits
        like = tensor(scheme.type)
        self._chosen = {
            root: range_quantization(like, min(r), max(r)) for root, r in ranges.items()
        }
        self._keep_source_quantization(ranges)
        self._chosen |= self._fixed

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
        if fixed and is_alike and not free_inputs:
            self._groups.join(*fixed, *members)
        elif free := [index for index in members if root(index) not in fixed]:
            self._groups.join(*free)  # the operation rescales the others, if it can

    def _typed(self, scale: float, unsigned_zero_point: int) -> Operand:
        offset = 128 if self._scheme.type is Q8_SIGNED else 0
        return tensor(self._scheme.type, None, scale, unsigned_zero_point - offset)

    def _ranges(
        self, operations: Collection[Operation], statistics: Mapping[int, Statistics]
    ) -> Iterator[tuple[int, tuple[float, float]]]:
        for index in floats_of(self._graph, {i for o in operations for i in _operands(o)}):
            yield index, (0, 0) if index in self.clamped else statistics[index].range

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
