"""The values of a TFLite subgraph's tensors, as its operators are imported in turn."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from nncli.convert.importing import Inexpressible, as_result
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.schema import Table, read_counts, text, type_name
from nncli.convert.tflite.importer.following import Follower
from nncli.convert.tflite.importer.originals import Imported
from nncli.graph import Builder, Ref
from nncli.model import TENSOR_INT64, Graph, Lifetime, Operand
from nncli.ops import extra


class Subgraphs(Protocol):
    """What an operator such as IF calls in order to import another subgraph."""

    # For each way in which an import is not exact: the operators, each with its builtin's name.
    changes: dict[str, dict[Table, str]]
    imported: dict[Builder, list[Imported]]  # the operators that each graph was made from

    def inline(self, parent: "Scope", index: int, arguments: Sequence[Ref]) -> list[Ref]:
        """Adds its operators to the parent's graph, and returns its outputs."""

    def graph(
        self, index: int, inputs: Sequence[tuple[int, Operand]], outputs: Sequence[int]
    ) -> Graph:
        """As a graph of its own. Inputs and outputs are picked and ordered by position."""


@dataclass
class State:
    """The main graph's variables, which outlast a run in TFLite but not in NNAPI."""

    is_exposed: bool
    constants: Collection[str] = ()  # resource variables that stay inside, as no run assigns them
    initial: dict[str, Ref] = field(default_factory=dict)  # of resource variables, by name
    current: dict[str, Ref] = field(default_factory=dict)
    # For each variable that became an input: its name, and how to find its final value.
    exposed: list[tuple[str, Callable[[], Ref]]] = field(default_factory=list)

    # Their first values. None stands for zeros.
    starts: list[Ref | None] = field(default_factory=list)

    def expose(
        self,
        builder: Builder,
        like: Operand,
        name: str,
        final: Callable[[], Ref],
        start: Ref | None = None,
    ) -> Ref:
        self.exposed.append((name, final))
        self.starts.append(start)
        return builder.operand(replace(as_result(like, name), lifetime=Lifetime.SUBGRAPH_INPUT))


class Scope:
    def __init__(
        self, model: Table, index: int, builder: Follower, subgraphs: Subgraphs, state: State | None
    ) -> None:
        self.model = model
        self.subgraph = model.subgraphs[index]
        self.builder = builder
        self.subgraphs = subgraphs
        self.state = state  # None in a branch or loop
        self.values: dict[int, Ref] = {}
        self.narrowed: dict[int, Ref] = {}  # int64 tensors whose values are known as int32
        self.parts: dict[int, tuple[Ref, Ref]] = {}  # real and imaginary, of complex tensors
        self.widened_weights: dict[int, Ref] = {}
        self.handles: dict[int, str] = {}  # the variable that each resource tensor names
        self.known_shapes: Mapping[int, Operand] = {}  # of results, from an earlier import
        self.has_leftovers = False  # operations that a later lowering has made needless
        self._untouched: set[int] = set()  # variables that were read before any was written
        self._reads = read_counts(self.subgraph)

    @cached_property
    def _writers(self) -> dict[int, tuple[int, int]]:
        """For each computed tensor: the number of its operator, and which output it is."""
        return {
            index: (number, position)
            for number, operator in enumerate(self.subgraph.operators)
            for position, index in enumerate(operator.outputs)
        }

    @cached_property
    def readers(self) -> Mapping[int, list[Table]]:
        """The operators that read each tensor."""
        found = defaultdict(list)
        for operator in self.subgraph.operators:
            for index in operator.inputs:
                found[index].append(operator)
        return found

    def writer(self, index: int) -> Table | None:
        found = self._writers.get(index)
        return self.subgraph.operators[found[0]] if found else None

    def only_reader(self, index: int) -> Table | None:
        """The operator that reads a tensor, if nothing else does."""
        return next(iter(self.readers[index]), None) if self._reads[index] == 1 else None

    def is_read(self, index: int) -> bool:
        return self._reads[index] > 0

    def load(self, index: int) -> None:
        """Gives a constant or a variable its operand, where it can have one."""
        table = self.subgraph.tensors[index]
        if index in self.values or index in self.narrowed:
            return
        if tensors.has_data(self.model, table):
            if operand := tensors.constant_operand(self.model, table):
                self.values[index] = self.builder.operand(operand)
        elif table.isVariable:
            self.values[index] = self._initial_state(index)
            self._untouched.add(index)

    def _initial_state(self, index: int) -> Ref:
        table = self.subgraph.tensors[index]
        if self.state is None:
            raise Inexpressible(f'a subgraph keeps state in "{text(table.name)}" between calls')
        operand = tensors.describe(table, table.shape)
        if self.state.is_exposed:
            name = operand.name or f"state{len(self.state.exposed)}"
            return self.state.expose(self.builder, operand, name, lambda: self.values[index])
        count = tensors.element_count(table)
        zeros = tensors.implied(count, tensors.dtype_of(operand), operand.zero_point)
        return self.builder.operand(tensors.holding(operand, zeros.reshape(table.shape)))

    def state_is_read_again(self, index: int) -> bool:
        """Whether anything sees what an operator leaves in a variable tensor."""
        return self._reads[index] > 1 or bool(self.state and self.state.is_exposed)

    def state_is_private(self, index: int) -> bool:
        """Whether only one operator uses a variable's values, so that their layout may change."""
        operand = self.values[index].operand
        is_zero = operand.data is not None and not tensors.value_of(operand).any()
        return self._reads[index] == 1 and (is_zero or index in self._untouched)

    def find(self, index: int) -> Ref | None:
        """A tensor's value, if it has one. That of an int64 tensor may be int32."""
        return self.values.get(index) or self.narrowed.get(index)

    def has_operand(self, index: int) -> bool:
        return index in self.values or index in self.narrowed

    def is_empty(self, index: int) -> bool:
        return not self.has_operand(index) and 0 in self.subgraph.tensors[index].shape

    def value(self, index: int) -> Ref:
        """A tensor in its declared type. It may add a cast, so do not call it inside an attempt."""
        self.load(index)
        if index not in self.values and index in self.narrowed:
            number, position = self._writers.get(index, (None, 0))
            with self.builder.source_node(number) as results:
                self.values[index] = self.widened(index)
                results += [None] * position + [self.values[index]]
        if index not in self.values:
            raise damaged(self.why_no_operand(index))
        return self.values[index]

    def widened(self, index: int) -> Ref:
        """Adds the cast of one of `narrowed` to the int64 that the file declares."""
        narrow, name = self.narrowed[index], text(self.subgraph.tensors[index].name)
        result = replace(tensors.retyped(narrow.operand, TENSOR_INT64), name=name)
        reason = "it only widens int32 to the declared int64, which NNAPI lacks"
        return self.builder.add(extra.CAST_INT64, narrow, output=result, name=name, reason=reason)

    def why_no_operand(self, index: int) -> str:
        table = self.subgraph.tensors[index]
        if self.is_empty(index):
            fault = "is an empty constant, which NNAPI cannot hold"
        elif index in self.narrowed or tensors.has_data(self.model, table):
            fault = f"is {type_name(table.type)}, which NNAPI lacks"
        else:
            fault = "is read, but nothing writes it"
        return f'tensor {index} "{text(table.name)}" {fault}'
