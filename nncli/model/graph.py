"""Operands, operations, graphs and models. An operand can hold a graph, so they stand together."""

from __future__ import annotations

import array
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nncli.errors import BadData, Problem, in_subgraph, shortened
from nncli.model.shape import Dims, Shape, format_shape, known_dims
from nncli.model.source import Attachment, Original, Source
from nncli.model.types import (
    EXTRA_EXTENSION,
    Array,
    ExtensionCode,
    OperandType,
    Type,
    known_dtype,
    readable_type,
)

CONSTANT_COPY_BYTES = 128
_STRIP = 64  # columns that are copied at once


class Lifetime(IntEnum):
    TEMPORARY_VARIABLE = 0
    SUBGRAPH_INPUT = 1
    SUBGRAPH_OUTPUT = 2
    CONSTANT_COPY = 3
    CONSTANT_REFERENCE = 4
    NO_VALUE = 5
    SUBGRAPH = 6
    POINTER = 7


def to_float32(number: float) -> float:
    return array.array("f", [number])[0]


@dataclass(frozen=True, slots=True)
class ChannelQuantization:
    axis: int
    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", tuple(array.array("f", self.scales)))


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    type: Type
    shape: Shape
    lifetime: Lifetime = Lifetime.TEMPORARY_VARIABLE
    name: str = ""
    scale: float = 0.0
    zero_point: int = 0
    channels: ChannelQuantization | None = None
    extension_params: bytes | None = None
    data: bytes | memoryview | None = field(default=None, repr=False)
    subgraph: Graph | None = field(default=None, repr=False)
    # NNAPI has no tensor of rank 0. An imported one has shape [1], but callers see rank 0.
    rank0: bool = False
    alias: str = ""  # a second name for a model's input or output, such as a signature gives
    # The axes whose extent the source model leaves open. `shape` holds their default size.
    dynamic_axes: tuple[int, ...] = ()
    # What the source model calls each extent of an input, or "". Open ones of one name are usually
    # equal, but files are often wrong about that.
    extent_names: tuple[str, ...] = ()
    # Only `rewrite/sizing.py` sets this, for the compiler: the elements of a small tensor that
    # follows from symbolic extents.
    symbolic: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.scale:
            object.__setattr__(self, "scale", to_float32(self.scale))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies take the bytes, since a memoryview allows neither."""
        values = (getattr(self, each.name) for each in fields(self))
        return Operand, tuple(bytes(v) if isinstance(v, memoryview) else v for v in values)

    @property
    def dims(self) -> Dims | None:
        """The shape, if every extent is known."""
        return known_dims(self.shape)

    @property
    def open_shape(self) -> Shape:
        """The shape without the extents of its dynamic axes."""
        return self.shape and tuple(
            None if axis in self.dynamic_axes else extent for axis, extent in enumerate(self.shape)
        )

    @property
    def names_of_extents(self) -> tuple[str, ...]:
        """`extent_names`, unless they are all empty or a rewrite has since changed the rank."""
        fits = any(self.extent_names) and len(self.extent_names) == len(self.shape or ())
        return self.extent_names if fits else ()

    @property
    def known_value(self) -> Array | None:
        """The elements of a constant, or of a tensor that follows from symbolic extents."""
        return self.symbolic if self.data is None else self.value()

    @property
    def quantized(self) -> bool:
        return isinstance(self.type, OperandType) and self.type.is_quantized

    @property
    def omitted(self) -> bool:
        return self.lifetime is Lifetime.NO_VALUE

    @property
    def nbytes(self) -> int | None:
        """The size in bytes, where the model alone tells it."""
        if self.data is not None:
            return len(self.data)
        dims = self.dims
        if dims is None or not isinstance(self.type, OperandType):
            return None
        return math.prod(dims) * self.type.dtype.itemsize

    def value(self, dtype: np.dtype[Any] | None = None) -> Array:
        """A constant's value, as a view of its bytes. An extension type needs its `dtype`."""
        dtype = known_dtype(self.type) if dtype is None else dtype
        assert self.data is not None and dtype is not None
        value = np.frombuffer(self.data, dtype).reshape(self.dims or ())
        # Any non-zero byte is true, but NumPy's operators expect exactly 1.
        return np.asarray(value.view(np.uint8) != 0) if dtype.kind == "b" else value

    def holding(self, value: ArrayLike) -> Operand:
        """A copy of this operand as a constant with the given stored values."""
        stored = np.asarray(value)
        if isinstance(self.type, OperandType):
            stored = _exactly(stored, self.type)
            if self.type.is_tensor:
                stored = np.atleast_1d(stored)
        data = _contiguous(stored).reshape(-1).view(np.uint8).data.toreadonly()
        small = len(data) <= CONSTANT_COPY_BYTES
        return replace(
            self,
            shape=stored.shape,
            data=bytes(data) if small else data,
            lifetime=Lifetime.CONSTANT_COPY if small else Lifetime.CONSTANT_REFERENCE,
        )

    def describe(self) -> str:
        """The type and shape, as messages write them."""
        type = readable_type(self.type)
        return type if self.shape == () else f"{type} {format_shape(self.shape)}"


def _contiguous(values: Array) -> Array:
    """Transposes a large matrix in strips, as NumPy would miss the cache on every element."""
    if values.ndim != 2 or not values.flags.f_contiguous or min(values.shape) < 4 * _STRIP:
        return np.ascontiguousarray(values)
    result, (rows, columns) = np.empty(values.shape, values.dtype), values.shape
    # Unpadded, lines whose length is a multiple of a page would compete for one set of the cache.
    strip = np.empty((_STRIP, rows + 64 // values.itemsize), values.dtype).T[:rows]
    for first in range(0, columns, _STRIP):
        part = strip[:, : columns - first]
        part[:] = values[:, first : first + _STRIP]
        result[:, first : first + _STRIP] = part
    return result


def _exactly(values: Array, type: OperandType) -> Array:
    if values.dtype == type.dtype:
        return values
    with np.errstate(all="ignore"):
        stored = values.astype(type.dtype)
    if type.dtype.kind != "f" and (stored != values).any():
        raise BadData(f"{type} cannot hold the value {values[stored != values].flat[0]}")
    return stored


def tensor(
    type: Type,
    shape: Sequence[int | None] | None = None,
    scale: float = 0.0,
    zero_point: int = 0,
    *,
    name: str = "",
    channels: ChannelQuantization | None = None,
    extension_params: bytes | None = None,
) -> Operand:
    """Describes an operand, for a builder to use as an input or a result."""
    if not isinstance(type, Type):
        raise TypeError(f"{type!r:.60} is not an operand type, such as OperandType.TENSOR_FLOAT32")
    if shape is None and isinstance(type, OperandType) and not type.is_tensor:
        shape = ()
    return Operand(
        type,
        None if shape is None else tuple(None if n is None else int(n) for n in shape),
        name=name,
        scale=scale,
        zero_point=int(zero_point),
        channels=channels,
        extension_params=extension_params,
    )


def constant(value: ArrayLike, type: Type | None = None, **details: Any) -> Operand:
    """A constant operand, with the details that `tensor` takes.

    Without a type, floats, integers and booleans become the tensor type of that kind.
    """
    if type is None:
        dtype = np.asarray(value).dtype
        if dtype.kind == "f":
            type = OperandType.TENSOR_FLOAT16 if dtype.itemsize == 2 else OperandType.TENSOR_FLOAT32
        else:
            type = OperandType.TENSOR_BOOL8 if dtype.kind == "b" else OperandType.TENSOR_INT32
    return tensor(type, **details).holding(value)


# The extensions in which importers keep the operations that NNAPI lacks. No phone offers them.
FOREIGN_FORMATS = {"org.tensorflow.lite": "TFLite", "ai.onnx": "ONNX"}
IMPORTED_EXTENSIONS = (*FOREIGN_FORMATS, EXTRA_EXTENSION)


def short_type(type_name: str, with_format: bool = False) -> str:
    """An operation's type for people: a TFLite or ONNX operator goes by the name it has there.

    `with_format` is for a list of types, in which NNAPI's operation of that name may stand too.
    """
    extension, _, name = type_name.partition(":")
    if extension not in FOREIGN_FORMATS or name.isdecimal():
        return type_name
    return f"{name} ({FOREIGN_FORMATS[extension]})" if with_format else name


@dataclass(frozen=True)
class Place:
    """An operation of a model, as every message and report names it."""

    subgraph: int  # the main graph is 0
    index: int
    type: str
    name: str
    source_node: int | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        named = f' "{shortened(self.name)}"' if self.name else ""
        node = node_note(self.index, self.source_node)
        return in_subgraph(
            self.subgraph, f"operation {self.index} {short_type(self.type)}{named}{node}"
        )


@dataclass(frozen=True, slots=True)
class Operation:
    type: str | ExtensionCode  # a standard operation goes by its NNAPI name
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""  # in the source model
    label: str = ""  # what its extension calls an extension operation
    reason: str = ""  # why an importer could not make it a standard operation
    source_node: int | None = None  # the number of the node that it came from in the source file
    # For each output: its position among that node's outputs, or None for an intermediate value.
    source_outputs: tuple[int | None, ...] = ()
    # The multiply-accumulates of an extension operation, if its importer knows them. Not stored.
    known_work: int = field(default=0, compare=False)
    # On the last of the operations that a node became: that node.
    original: Original | None = field(default=None, compare=False, repr=False)

    @property
    def type_name(self) -> str:
        if isinstance(self.type, ExtensionCode) and self.label:
            return f"{self.type.extension}:{self.label}"
        return str(self.type)

    @property
    def is_declared(self) -> bool:
        """Whether nncli itself declares it: a standard operation, or one of its own extension."""
        return isinstance(self.type, str) or self.type.extension == EXTRA_EXTENSION

    @property
    def is_imported(self) -> bool:
        """Whether it stands for a node of another format, and so may meet empty tensors."""
        return self.source_node is not None

    @property
    def is_imported_extension(self) -> bool:
        return isinstance(self.type, ExtensionCode) and self.type.extension in IMPORTED_EXTENSIONS

    def place(self, index: int, subgraph: int = 0) -> Place:
        return Place(subgraph, index, self.type_name, self.name, source_node=self.source_node)

    def describe(self, index: int) -> str:
        return str(self.place(index))


def node_note(index: int, source_node: int | None) -> str:
    """Gives " (node N)" if the source file numbers the operation differently, and otherwise ""."""
    return "" if source_node in (None, index) else f" (node {source_node})"


@dataclass(frozen=True, eq=False)
class Graph:
    """Operations in execution order, over operands that they refer to by index.

    A SUBGRAPH operand holds its graph, so a graph is complete in itself. Graphs compare by
    identity, which lets every pass visit a shared subgraph once.
    """

    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""
    # For a part of a larger graph: each operation's index there, which is the one users know.
    source_indexes: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.operations)} operations>"

    def select(self, indexes: Iterable[int]) -> list[Operand]:
        return [self.operands[index] for index in indexes]

    def place(self, index: int, subgraph: int = 0) -> Place:
        shown = index if self.source_indexes is None else self.source_indexes[index]
        return self.operations[index].place(shown, subgraph)

    def describe_operation(self, index: int) -> str:
        return str(self.place(index))

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return _unique_names(self.select(self.inputs), "input")

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return _unique_names(self.select(self.outputs), "output")

    @cached_property
    def input_aliases(self) -> Mapping[str, str]:
        """Maps each name and alias of an input to its name in `input_names`."""
        return _aliases(self.select(self.inputs), self.input_names)

    @cached_property
    def output_aliases(self) -> Mapping[str, str]:
        """Maps each name and alias of an output to its name in `output_names`."""
        return _aliases(self.select(self.outputs), self.output_names)

    @property
    def has_open_inputs(self) -> bool:
        return any(operand.dims is None for operand in self.select(self.inputs))

    @cached_property
    def children(self) -> tuple[Graph, ...]:
        """The graphs that this one's operands refer to, each once."""
        return tuple(dict.fromkeys(o.subgraph for o in self.operands if o.subgraph is not None))

    def branches(self, operation: Operation) -> list[Graph]:
        """The graphs that an IF or WHILE runs; none for any other operation."""
        return [o.subgraph for o in self.select(operation.inputs) if o.subgraph is not None]

    def family(self) -> list[Graph]:
        """This graph and all that it refers to, each after those that it refers to."""
        return _children_first([self])


def _unique_names(operands: list[Operand], role: str) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, operand in enumerate(operands):
        name = operand.name or f"{role}{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return tuple(names)


def _aliases(operands: list[Operand], names: Sequence[str]) -> dict[str, str]:
    aliases = {name: name for name in names}  # a name wins over another operand's alias
    for operand, name in zip(operands, names, strict=True):
        aliases.setdefault(operand.alias or name, name)
    return aliases


def _children_first(roots: Iterable[Graph]) -> list[Graph]:
    finished: dict[Graph, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        graph, expanded = pending.pop()
        if expanded:
            finished[graph] = None
        elif graph not in finished:
            pending.append((graph, True))
            pending.extend((child, False) for child in reversed(graph.children))
    return list(finished)


@dataclass(frozen=True, eq=False)
class Model:
    """A main graph with its subgraphs and its table of extension names and prefixes.

    Subgraphs and extensions that are used but not listed are added, in order of first use.
    """

    main: Graph
    subgraphs: tuple[Graph, ...] = ()
    extensions: tuple[tuple[str, int], ...] = ()
    relaxed: bool = False  # float32 may be computed as float16
    source: Source = field(default_factory=Source)

    def __post_init__(self) -> None:
        subgraphs = dict.fromkeys([*self.subgraphs, *self.children_first()])
        del subgraphs[self.main]
        object.__setattr__(self, "subgraphs", tuple(subgraphs))

        listed = dict(self.extensions)
        taken = set(listed.values())
        missing = [name for name in self.used_extensions() if name not in listed]
        free = (prefix for prefix in count(1) if prefix not in taken)
        object.__setattr__(
            self, "extensions", (*self.extensions, *zip(missing, free, strict=False))
        )

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (self.main, *self.subgraphs)

    @property
    def inputs(self) -> dict[str, Operand]:
        return dict(zip(self.main.input_names, self.main.select(self.main.inputs), strict=True))

    @property
    def outputs(self) -> dict[str, Operand]:
        return dict(zip(self.main.output_names, self.main.select(self.main.outputs), strict=True))

    @property
    def operation_count(self) -> int:
        return sum(len(graph.operations) for graph in self.graphs)

    @cached_property
    def numbers(self) -> Mapping[Graph, int]:
        """Each graph's number in files and reports. The main graph is 0."""
        return {graph: number for number, graph in enumerate(self.graphs)}

    def metadata_entry(self, name: str) -> bytes | None:
        return next((entry.content for entry in self.source.metadata if entry.name == name), None)

    def with_metadata_entry(self, name: str, content: bytes | None) -> Model:
        """A copy in which the entry has this content, and comes last. None removes it."""
        entries = [entry for entry in self.source.metadata if entry.name != name]
        if content is not None:
            entries.append(Attachment(name, content))
        return replace(self, source=replace(self.source, metadata=tuple(entries)))

    def problem_at(self, graph: Graph, index: int, rule: str, message: str) -> Problem:
        """A problem with one operation of one of the graphs."""
        number = self.numbers[graph]
        place = str(graph.place(index, number))
        return Problem(place, rule, message, subgraph=number, operation=index)

    def children_first(self) -> list[Graph]:
        """Every graph, each after those that it refers to."""
        return _children_first(self.graphs)

    def used_extensions(self) -> list[str]:
        return list(dict.fromkeys(code.extension for code in self._extension_codes()))

    def _extension_codes(self) -> Iterator[ExtensionCode]:
        for graph in self.graphs:
            types = [o.type for o in graph.operands] + [o.type for o in graph.operations]
            yield from (type for type in types if isinstance(type, ExtensionCode))
