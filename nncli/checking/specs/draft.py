"""A model with one example's values in it. It is immutable, so variations can share its parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nncli import model
from nncli.checking.specs.mistakes import SpecMistake, blamed_on
from nncli.checking.specs.names import operation_named
from nncli.checking.specs.operands import Operand, OperandRole
from nncli.checking.specs.types import SpecType
from nncli.graph.ordering import in_execution_order
from nncli.model import Array, Graph, Lifetime

LIFETIMES = {
    OperandRole.INPUT: Lifetime.SUBGRAPH_INPUT,
    OperandRole.OUTPUT: Lifetime.SUBGRAPH_OUTPUT,
    OperandRole.INTERNAL: Lifetime.TEMPORARY_VARIABLE,
    OperandRole.CONSTANT: Lifetime.NO_VALUE,  # until it is given a value
}


class DraftOperation(NamedTuple):
    type: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...] = ()
    line: int | None = None

    @property
    def name(self) -> str:
        """The operation's name. It gives the line, so that messages point back to the spec."""
        return f"line {self.line}" if self.line else ""


@dataclass(frozen=True, eq=False)
class DraftOperand:
    """What an operand is in one draft."""

    name: str
    role: OperandRole
    type: SpecType
    values: Array | None = None  # in the type's shape; None if omitted, ignored or computed
    subgraph: "ModelDraft | None" = None
    by_reference: bool = False  # a constant that Android would pass in shared memory
    line: int | None = None  # where its values were given

    def holding(self, values: object) -> Self:
        return replace(self, values=np.asarray(values))

    @cached_property
    def stored(self) -> Array | None:
        if self.values is None:
            return None
        with blamed_on(self.line):
            try:
                return self.type.store(self.values)
            except SpecMistake as mistake:
                raise SpecMistake(f'"{self.name}" {mistake}') from None

    @cached_property
    def operand(self) -> model.Operand:
        operand = replace(self.type.operand(self.name), lifetime=LIFETIMES[self.role])
        if self.subgraph is not None:
            return replace(operand, lifetime=Lifetime.SUBGRAPH, subgraph=self.subgraph.graph)
        if self.role is not OperandRole.CONSTANT or self.stored is None:
            return operand
        lifetime = operand.holding(self.stored).lifetime
        return replace(
            operand,
            data=self.stored.tobytes(),
            lifetime=Lifetime.CONSTANT_REFERENCE if self.by_reference else lifetime,
        )


@dataclass(frozen=True, eq=False)
class ModelDraft:
    name: str
    slots: Mapping[
        Operand, DraftOperand
    ]  # in the order of the graph's operands, inputs and outputs
    calls: tuple[DraftOperation, ...]
    relaxed: bool = False

    def changed(
        self, slots: Mapping[Operand, DraftOperand], calls: Iterable[DraftOperation] = ()
    ) -> Self:
        """A copy with these slots replaced or added, and these operations added."""
        return replace(self, slots={**self.slots, **slots}, calls=(*self.calls, *calls))

    def having(self, role: OperandRole) -> dict[Operand, DraftOperand]:
        return {handle: slot for handle, slot in self.slots.items() if slot.role is role}

    @cached_property
    def graph(self) -> Graph:
        numbers = {handle: number for number, handle in enumerate(self.slots)}

        def indexes(handles: Iterable[Operand]) -> tuple[int, ...]:
            return tuple(numbers[handle] for handle in handles)

        graph = Graph(
            tuple(slot.operand for slot in self.slots.values()),
            tuple(
                model.Operation(
                    operation_named(call.type),
                    indexes(call.inputs),
                    indexes(call.outputs),
                    call.name,
                    label=call.type.partition(":")[2],
                )
                for call in self.calls
            ),
            indexes(self.having(OperandRole.INPUT)),
            indexes(self.having(OperandRole.OUTPUT)),
            self.name,
        )
        return replace(graph, operations=tuple(in_execution_order(graph)))
