"""Building graphs in code."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from nncli.errors import BadData, BadState
from nncli.graph.arrangement import arrange_inputs, default_outputs
from nncli.graph.extraction import COMPUTED
from nncli.graph.finishing import finish
from nncli.graph.operand_rules import check_operand
from nncli.graph.validation import validate
from nncli.model import (
    ExtensionCode,
    Graph,
    Lifetime,
    Model,
    Operand,
    Operation,
    Type,
    constant,
    tensor,
)
from nncli.ops import STANDARD, Violation, check


@dataclass(frozen=True, eq=False)
class Ref:
    """An operand of a graph that is being built."""

    index: int
    operand: Operand


class RuleBroken(BadData):
    """An operation that a builder was asked to add is not valid NNAPI."""

    def __init__(self, type: str, violation: Violation) -> None:
        super().__init__(f"{type}: {violation.message}", violation.fix)
        self.violation = violation


class Builder:
    """Builds one graph, inferring result types and shapes as it goes.

    b = Builder()
    x = b.input("x", OperandType.TENSOR_FLOAT32, [1, 2])
    y = b.add("FULLY_CONNECTED", x, [[0.0, 1.0]], [0.5], activation="RELU", name="y")
    model = b.model(y)
    """

    def __init__(self, name: str = "") -> None:
        self._name = name
        self._operands: list[Operand] = []
        self._operations: list[Operation] = []
        self._inputs: list[int] = []
        self._finished = False

    def input(self, name: str, type: Type, *description: Any, **details: Any) -> Ref:
        """A graph input, described as for `tensor`: shape, scale, zero point."""
        operand = tensor(type, *description, name=name, **details)
        return self.operand(replace(operand, lifetime=Lifetime.SUBGRAPH_INPUT))

    def constant(self, value: ArrayLike, type: Type | None = None, **details: Any) -> Ref:
        return self.operand(constant(value, type, **details))

    def operand(self, operand: Operand) -> Ref:
        """Adds an operand exactly as given."""
        self._require_open()
        ref = Ref(len(self._operands), operand)
        self._operands.append(operand)
        if operand.lifetime is Lifetime.SUBGRAPH_INPUT:
            self._inputs.append(ref.index)
        return ref

    def add(
        self,
        type: str | ExtensionCode,
        /,
        *tensors: Any,
        name: str = "",
        output: Operand | None = None,
        **named: Any,
    ) -> Ref:
        """Adds a standard operation with one result, and raises `RuleBroken` if it is invalid.

        Tensors and subgraphs go in order, and any argument by the name that `nncli ops` shows.
        Each is a `Ref`, an `Operand`, a `Graph`, plain values, or None to omit it. Without
        `output`, a quantized result has the quantization of the first tensor.
        """
        outputs = 1 if output is None else [output]
        return self.add_many(type, *tensors, name=name, outputs=outputs, **named)[0]

    def add_many(
        self,
        type: str | ExtensionCode,
        /,
        *tensors: Any,
        outputs: int | Sequence[Operand],
        name: str = "",
        reason: str = "",
        **named: Any,
    ) -> tuple[Ref, ...]:
        """Like `add`, with the results' descriptions or their number.

        `type` may also be a code from `nncli.ops.extra`; `reason` then says what NNAPI lacks.
        """
        try:
            declaration = STANDARD.declaration(type)
            known: dict[Operand, Ref] = {}

            def unwrap(given: Any) -> Any:
                if not isinstance(given, Ref):
                    return given
                stand_in = replace(given.operand)  # two refs may share one description
                known[stand_in] = given
                return stand_in

            by_name = {key: unwrap(given) for key, given in named.items()}
            inputs, types = arrange_inputs(declaration, list(map(unwrap, tensors)), by_name)
            if isinstance(outputs, int):
                outputs = default_outputs(declaration, inputs, types, outputs, name)
            _raise_first(v for operand in (*inputs, *outputs) for v in check_operand(operand))
            op = declaration(inputs, outputs)
            _raise_first(check(op))
        except Violation as violation:
            raise RuleBroken(str(type), violation) from None
        results = [
            r.operand if 0 in (r.stored_shape or ()) else replace(r.operand, shape=r.stored_shape)
            for r in op.results
        ]
        labels = {} if isinstance(type, str) else {"label": declaration.name, "reason": reason}
        given = [known.get(operand, operand) for operand in inputs]
        return self.operation(type, given, results, name=name, **labels)

    def operation(
        self,
        type: str | ExtensionCode,
        inputs: Sequence[Ref | Operand],
        outputs: Sequence[Ref | Operand],
        **labels: Any,
    ) -> tuple[Ref, ...]:
        """Adds any operation by position, unchecked and in any order, as NNAPI's own API does.

        `labels` are the `name`, `label` and `reason` of an `Operation`.
        """
        self._require_open()
        read, written = self._refs(inputs), self._refs(outputs)
        indexes = (tuple(ref.index for ref in refs) for refs in (read, written))
        self._operations.append(Operation(type, next(indexes), next(indexes), **labels))
        return written

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undoes whatever was added inside the block, if an exception leaves it."""
        lists: tuple[list[Any], ...] = (self._operands, self._operations, self._inputs)
        lengths = [len(items) for items in lists]
        try:
            yield
        except Exception:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            raise

    @contextmanager
    def source_node(self, number: int | None) -> Iterator[list[Ref | None]]:
        """Records that what is added inside stands for one node of a source file.

        The caller puts the value of each of that node's outputs into the list that this yields.
        """
        first = len(self._operations)
        results: list[Ref | None] = []
        yield results
        positions = {ref.index: position for position, ref in enumerate(results) if ref}
        for index, operation in enumerate(self._operations[first:], first):
            if number is not None and operation.source_node is None:
                outputs = tuple(map(positions.get, operation.outputs))
                self._operations[index] = replace(
                    operation, source_node=number, source_outputs=outputs
                )

    def draft(self, *outputs: Ref) -> Graph:
        """All that has been added so far, to be analysed. Each `Ref` keeps its index."""
        edges = tuple(self._inputs), tuple(ref.index for ref in outputs)
        return Graph(tuple(self._operands), tuple(self._operations), *edges, self._name)

    def graph(self, *outputs: Ref, names: Mapping[Ref, str] | None = None) -> Graph:
        """Finishes the graph, for use by an IF or WHILE. `names` renames outputs."""
        self._require_open()
        outputs = self._refs(outputs)
        self._finished = True
        made_by = {o.outputs[0]: o.name for o in self._operations if len(o.outputs) == 1}
        for ref in outputs:
            operand = self._operands[ref.index]
            if operand.lifetime is Lifetime.TEMPORARY_VARIABLE:
                name = (names or {}).get(ref, operand.name or made_by.get(ref.index, ""))
                self._operands[ref.index] = replace(
                    operand, lifetime=Lifetime.SUBGRAPH_OUTPUT, name=name
                )
        return finish(self.draft(*outputs))

    def computed_indexes(self, graph: Graph) -> dict[int, int]:
        """For the index of each input's and result's `Ref`: its index in the finished graph."""
        before, after = (
            [index for index, operand in enumerate(operands) if operand.lifetime in COMPUTED]
            for operands in (self._operands, graph.operands)
        )
        return dict(zip(before, after, strict=True))

    def model(self, *outputs: Ref, relaxed: bool = False) -> Model:
        """Finishes the graph as a model's main graph, and validates the model."""
        model = Model(self.graph(*outputs), relaxed=relaxed)
        validate(model).require_valid()
        return model

    def _refs(self, items: Sequence[Ref | Operand]) -> tuple[Ref, ...]:
        refs = tuple(item if isinstance(item, Ref) else self.operand(item) for item in items)
        for ref in refs:
            if ref.index >= len(self._operands) or self._operands[ref.index] is not ref.operand:
                raise BadData(f'operand "{ref.operand.name}" belongs to another builder')
        return refs

    def _require_open(self) -> None:
        if self._finished:
            raise BadState("the graph is finished, and cannot be changed")


def _raise_first(violations: Iterable[Violation]) -> None:
    for violation in violations:
        raise violation
