"""A file's operators and tensors, as TFLite shows them to a delegate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nncli.convert.importing import source_shape
from nncli.convert.tflite.exporter.marks import Marks
from nncli.convert.tflite.format.counterparts import options_of
from nncli.convert.tflite.format.schema import (
    ABSENT,
    DTYPES,
    Table,
    listed,
    operator_name,
    scales_of,
    text,
    type_name,
)
from nncli.errors import in_subgraph, shortened
from nncli.model import Array, Dims, Operand, known_dims


@dataclass(frozen=True, eq=False)
class Tensor:
    table: Table
    index: int
    shape: Dims
    data: Array | None  # the bytes of a constant
    is_sized: bool = True  # otherwise `shape` is the file's, which an import could not confirm

    @property
    def name(self) -> str:
        return text(self.table.name)

    @property
    def type(self) -> str:
        return type_name(self.table.type)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_quantized(self) -> bool:
        return self.type in ("int8", "uint8")

    @property
    def scales(self) -> list[float]:
        return scales_of(self.table)

    @property
    def scale(self) -> float:
        """0 for a tensor with per-channel scales, as is its `zero_point`."""
        return self.scales[0] if len(self.scales) == 1 else 0.0

    @property
    def zero_point(self) -> int:
        return sum(listed(self.table.quantization.zeroPoint)[:1]) if len(self.scales) == 1 else 0

    @property
    def values(self) -> Array:
        """A constant's elements, in one row."""
        assert self.data is not None
        dtype = DTYPES[self.table.type]
        return self.data[: len(self.data) - len(self.data) % dtype.itemsize].view(dtype)


@dataclass(frozen=True, eq=False)
class Node:
    subgraph: int
    number: int
    builtin: str
    version: int
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    table: Table
    tensors: list[Tensor] = field(repr=False)  # all of its subgraph's

    @property
    def options(self) -> Table:
        return options_of(self.builtin, self.table)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def name(self) -> str:
        return self.output.name if self.outputs else ""

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def type(self, position: int = 0) -> str:
        return tensor.type if (tensor := self.input(position)) else "absent"

    def shape(self, position: int = 0) -> Dims:
        return tensor.shape if (tensor := self.input(position)) else ()

    def scale(self, position: int = 0) -> float:
        return tensor.scale if (tensor := self.input(position)) else 0.0

    def zero_point(self, position: int = 0) -> int:
        return tensor.zero_point if (tensor := self.input(position)) else 0

    def values(self, position: int) -> list[float] | None:
        """The elements of an input, if it is a constant."""
        tensor = self.input(position)
        is_known = tensor and tensor.is_constant and tensor.table.type in DTYPES
        return tensor.values.tolist() if tensor and is_known else None

    def is_constant(self, position: int) -> bool:
        return bool((tensor := self.input(position)) and tensor.is_constant)

    @property
    def is_quantized(self) -> bool:
        return self.type() in ("int8", "uint8")

    @property
    def widens_weights(self) -> bool:
        return self.builtin == "DEQUANTIZE" and self.type() == "float16" and self.is_constant(0)

    def __str__(self) -> str:
        named = f' "{shortened(self.name)}"' if self.name else ""
        return in_subgraph(self.subgraph, f"node {self.number} {self.builtin}{named}")


class Finding(NamedTuple):
    """Something that goes wrong at one node."""

    node: Node
    cause: str

    def __str__(self) -> str:
        return f"{self.node}: {self.cause}"


class DelegateFails(Exception):
    """The delegate gives up on the whole model."""

    def __init__(self, node: Node, cause: str, when_run: bool = False) -> None:
        self.finding = Finding(node, cause)
        self.when_run = when_run  # it is applied without an error, and then every run fails


def nodes_of(file: Table, number: int, imported: Mapping[int, Operand], marks: Marks) -> list[Node]:
    """TFLite works out every shape anew, so those that an import found replace the file's.

    A node reads float16 weights directly, past the DEQUANTIZE that widens them, as the delegate
    arranges.
    """
    subgraph = file.subgraphs[number]

    def tensor(index: int, table: Table) -> Tensor:
        data = file.buffers[table.buffer].data if table.buffer else None
        is_found = data is None and index in imported
        dims = known_dims(source_shape(imported[index])) if is_found else tuple(table.shape)
        return Tensor(
            table, index, tuple(table.shape) if dims is None else dims, data, dims is not None
        )

    tensors = [tensor(*pair) for pair in enumerate(subgraph.tensors)]
    read_as: dict[int, Tensor | None] = {ABSENT: None, **dict(enumerate(tensors))}
    nodes = []
    for position, operator in enumerate(subgraph.operators):
        code = file.operatorCodes[operator.opcodeIndex]
        inputs, outputs = (
            [read_as[i] for i in operator.inputs],
            [tensors[i] for i in operator.outputs],
        )
        builtin = operator_name(code)
        version = marks.get((builtin, outputs[0].name), code.version) if outputs else code.version
        node = Node(number, position, builtin, version, inputs, outputs, operator, tensors)
        if node.widens_weights and outputs:
            read_as[node.output.index] = inputs[0]
        nodes.append(node)
    return nodes
