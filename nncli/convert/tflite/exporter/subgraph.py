"""The TFLite subgraph that a graph is being written to, and the tensor behind each operand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncli.convert.tflite.format.assembly import Assembly
from nncli.convert.tflite.format.counterparts import new_options
from nncli.convert.tflite.format.schema import ABSENT, Table
from nncli.convert.tflite.format.tensors import tensor_table
from nncli.graph.steps import stepped_operands
from nncli.model import Graph, Operand, constant
from nncli.model.extents import is_fixed


@dataclass(frozen=True)
class TensorRef:
    """A tensor of the subgraph. It has rank 0 if its operand is marked so."""

    index: int
    operand: Operand


class SubgraphBuilder:
    """An operand of shape [1] can have two tensors: one as NNAPI sees it, and one of rank 0.

    Exporters write only the former, since TFLite's NNAPI delegate fails on most scalars.
    """

    def __init__(self, assembly: Assembly, graph: Graph, number: int | None = None) -> None:
        """With `number`, the graph becomes a part of that subgraph."""
        self.assembly = assembly
        self.graph = graph
        self.number = assembly.subgraph(graph.name)[0] if number is None else number
        self.subgraph = assembly.model.subgraphs[self.number]
        self.used = {*graph.outputs, *(i for o in graph.operations for i in o.inputs)}
        self.original_weights: dict[int, int] = {}  # by operand, as the source file stored them
        self._refs: dict[tuple[int, bool], TensorRef] = {}
        # A result without a name takes its operation's, by which `nncli compare` matches it. Of
        # several operations with one name, the last gives the final result.
        taken = {operand.name for operand in graph.operands}
        last = {o.name: o.outputs[0] for o in graph.operations if len(o.outputs) == 1}
        self._spare_names = {index: name for name, index in last.items() if name not in taken}

    @cached_property
    def stepped(self) -> set[int]:
        return stepped_operands(self.graph)

    def new(self, operand: Operand) -> TensorRef:
        data = None if operand.data is None else np.frombuffer(operand.data, np.uint8)
        return TensorRef(self.assembly.tensor(self.subgraph, tensor_table(operand), data), operand)

    def table(self, ref: TensorRef) -> Table:
        return self.subgraph.tensors[ref.index]

    def operator(
        self,
        builtin: str,
        inputs: Sequence[TensorRef | None],
        outputs: Sequence[TensorRef],
        options: Table = None,
    ) -> Table:
        read = [ABSENT if ref is None else ref.index for ref in inputs]
        written = [ref.index for ref in outputs]
        return self.assembly.operator(self.subgraph, builtin, read, written, options)

    def bind(self, index: int, ref: TensorRef) -> None:
        """Makes a tensor the value of an operand."""
        self.table(ref).name = self.graph.operands[index].name or self._spare_names.get(index, "")
        self._refs[index, ref.operand.rank0] = ref

    def share(self, index: int, ref: TensorRef) -> None:
        """Like `bind`, for a tensor that keeps its name."""
        self._refs[index, ref.operand.rank0] = ref

    def tensor_of(self, index: int, *, as_source: bool = False) -> TensorRef:
        """An operand's tensor. `as_source` gives it rank 0 if it was imported with rank 0."""
        operand = self.graph.operands[index]
        rank0 = as_source and operand.rank0
        if (index, rank0) not in self._refs:
            ref = self.new(operand if operand.rank0 == rank0 else replace(operand, rank0=rank0))
            other = self._refs.get((index, not rank0))
            if other and operand.data is None:
                self._reshape(other, ref)
            self._refs[index, rank0] = ref
        return self._refs[index, rank0]

    def set_default_sizes(self, sized: Graph) -> None:
        """Gives each dynamic extent the size that it has in `sized`, which is the same graph."""
        for (index, rank0), ref in self._refs.items():
            dims, table = sized.operands[index].dims, self.table(ref)
            if dims and is_fixed(*dims) and not rank0 and len(dims) == len(table.shape):
                table.shape = list(dims)

    def _reshape(self, source: TensorRef, target: TensorRef) -> None:
        self.table(target).quantization = self.table(source).quantization
        if target.operand.rank0:  # an empty tensor is no constant to TFLite, so this is an option
            self.operator("RESHAPE", [source], [target], new_options("RESHAPE", newShape=[]))
        else:
            self.operator("RESHAPE", [source, self.new(constant([1]))], [target])
