"""The source model, as values and nodes that know their neighbours."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper

from nncli.convert.importing import Inexpressible
from nncli.model import Array, Dims, Shape, format_shape
from nncli.model.extents import is_fixed
from nncli.rewrite.composing.symbols import erased
from nncli.rewrite.evaluating import MOST_SYMBOLIC_ELEMENTS
from nncli.rewrite.rule import NeedsSizes

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
BYTES = (TensorProto.UINT8, TensorProto.INT8)
WHOLE_NUMBERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
OLDEST_OPSET = 7  # before it, broadcasting had other rules


class Malformed(Inexpressible):
    """A node's attributes or inputs make no sense. That is the file's fault."""


class Quantization(NamedTuple):
    scales: tuple[float, ...]
    zero_point: int
    axis: int | None = None  # along which there is a scale for each channel


PLAIN_INTEGERS = Quantization((1.0,), 0)


@dataclass(eq=False, slots=True)
class OnnxValue:
    name: str
    element: int = TensorProto.UNDEFINED  # so also for what is not a tensor
    extents: Dims | None = None  # an open one is a formula
    constant: Array | None = None
    extent_names: tuple[str, ...] = ()  # what the file calls those of an input
    # The elements of a small tensor that follows from open extents; None where data decides one.
    symbolic: Array | None = None
    other_type: TypeProto | None = None  # of a sequence, map or optional
    sized_by_data: bool = False  # so that fixing the inputs would not fix its shape
    quantization: Quantization | None = None
    views: dict[tuple[int, Quantization], OnnxValue] = field(default_factory=dict, repr=False)
    producer: Node | None = field(default=None, repr=False)
    readers: list[Node] = field(default_factory=list, repr=False)
    is_output: bool = False
    is_measured: bool = False  # a formula may need one of its extents

    @classmethod
    def of(cls, array: Array, name: str = "") -> OnnxValue:
        return cls(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.element)

    @property
    def type_name(self) -> str:
        if self.other_type is not None:
            return str(self.other_type.WhichOneof("value")).removesuffix("_type")
        if self.element in (TensorProto.UNDEFINED, TensorProto.STRING):
            return "string" if self.element else "unknown"
        return self.dtype.name

    @property
    def shape(self) -> Shape:
        return None if self.extents is None else erased(self.extents)

    @property
    def is_static(self) -> bool:
        return self.extents is not None and is_fixed(*self.extents)

    @property
    def is_formula(self) -> bool:
        """Whether extents alone give all its elements, so that no node need compute it."""
        return self.symbolic is not None and None not in self.symbolic.ravel().tolist()

    def elements(self) -> Array:
        """Whole numbers as Python's, with formulas, and None for each that data decides."""
        if self.constant is not None:
            return self.constant.astype(np.int64).astype(object)
        return np.full(self.dims, None) if self.symbolic is None else self.symbolic

    @property
    def sizes(self) -> Dims:
        """The extents, some of which may be formulas."""
        if self.extents is None:
            raise Inexpressible(f'the rank of "{self.name}" is not known until run time')
        return self.extents

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def dims(self) -> Dims:
        return tuple(self.extent(axis) for axis in range(self.rank))

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def extent(self, axis: int) -> int:
        if not is_fixed(self.sizes[self.axis(axis)]):
            raise NeedsSizes(
                f'"{self.name}" is {format_shape(self.shape)}, '
                f"but extent {axis % self.rank} must be known"
            )
        return self.sizes[axis]

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not isinstance(axis, int) or not -self.rank <= axis < self.rank:
            raise Malformed(f'"{self.name}" has rank {self.rank}, and so no axis {axis!s:.40}')
        return axis % self.rank

    @property
    def follower(self) -> Node | None:
        """The node that reads this value, if nothing else does."""
        return self.readers[0] if len(self.readers) == 1 and not self.is_output else None

    @property
    def is_used(self) -> bool:
        return self.is_output or self.is_measured or bool(self.readers)

    def type_proto(self, names: Mapping[int, str] | None = None) -> TypeProto:
        """`names` has one for each open extent."""
        if self.other_type is not None or not self.element:
            return self.other_type or TypeProto()
        if self.extents is None or not names:
            return helper.make_tensor_type_proto(self.element, self.shape)
        return helper.make_tensor_type_proto(self.element, [names.get(n, n) for n in self.extents])


@dataclass(eq=False, slots=True)
class Node:
    proto: NodeProto
    op: str  # with its domain, unless that is the standard one
    schema: onnx.defs.OpSchema | None
    opsets: Mapping[str, int]
    inputs: list[OnnxValue | None]  # None for one that is left out
    outputs: list[OnnxValue | None]
    captured: dict[str, OnnxValue] = field(default_factory=dict)  # by the name that subgraphs use
    # The first output of the If that this node was inlined for, if it was.
    inlined_for: str = ""
    # Why a branch of this If cannot run with the shapes that it gets, by the branch's attribute.
    branch_faults: dict[str, str] = field(default_factory=dict)
    has_faulty_branch: bool = False  # of its own, or at any depth inside it
    quantized: bool = False  # its 8-bit values stand for real numbers
    attributes_read: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.proto.name or next(iter(self.proto.output), "")

    @property
    def place(self) -> str:
        return describe_node(self.proto)

    @property
    def x(self) -> OnnxValue:
        return self.required(0)

    @property
    def y(self) -> OnnxValue:
        if self.outputs[0] is None:
            raise Inexpressible("its first output is left out")
        return self.outputs[0]

    @property
    def given(self) -> list[OnnxValue]:
        return [value for value in self.inputs if value is not None]

    @property
    def reads(self) -> list[OnnxValue]:
        return [*self.given, *self.captured.values()]

    @property
    def writes(self) -> list[OnnxValue]:
        return [value for value in self.outputs if value is not None]

    def optional(self, position: int) -> OnnxValue | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def required(self, position: int) -> OnnxValue:
        value = self.optional(position)
        if value is None:
            raise Malformed(f"input {position} is missing")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        """A parameter as plain Python values. Many began as attributes and are now inputs."""
        self.attributes_read.add(name)
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return _plain(attribute)
        if self.schema is None:
            return default
        if (value := self.named(name)) is not None:
            return constant_of(value, name).tolist()
        declared = self.schema.attributes.get(name)
        if default is None and declared is not None and declared.default_value.type:
            return _plain(declared.default_value)
        return default

    def named(self, name: str) -> OnnxValue | None:
        """The input of this name."""
        assert self.schema is not None
        pairs = zip(self.schema.inputs, self.inputs, strict=False)
        return next((value for formal, value in pairs if formal.name == name), None)

    def formulas(self, name: str) -> list[Any]:
        """A list such as `pads`, with formulas, and None for each number that data decides."""
        value = self.named(name)
        if value is None or value.constant is not None:
            return self.integers(name)
        if value.rank != 1 or value.size > MOST_SYMBOLIC_ELEMENTS:
            raise Malformed(f"{name} is {format_shape(value.shape)}, but must be a short list")
        return list(value.elements())

    def integers(self, name: str) -> list[int]:
        """A list such as `axes`, which is empty if it is left out."""
        numbers = self.get(name, [])
        if np.ndim(numbers) != 1:
            raise Malformed(f"{name} is {numbers!s:.60}, but must be a list")
        return list(map(int, numbers))

    def ignore(self, *names: str) -> None:
        """Notes that these attributes make no difference here."""
        self.attributes_read.update(names)

    def unread_attributes(self) -> Iterator[str]:
        """Each attribute that departs from its default, and that nothing has asked for."""
        known = self.schema.attributes if self.schema else {}
        for attribute in self.proto.attribute:
            if attribute.name not in self.attributes_read:
                declared = known.get(attribute.name)
                if declared is None or _plain(declared.default_value) != _plain(attribute):
                    yield f"{attribute.name} = {_plain(attribute)!s:.40}"


def describe_node(proto: NodeProto) -> str:
    return f'node {proto.op_type:.60} "{proto.name or next(iter(proto.output), ""):.200}"'


def constant_of(value: OnnxValue, role: str) -> Array:
    if value.constant is None:
        refusal = Inexpressible if value.symbolic is None else NeedsSizes
        raise refusal(f"{role} is not known until run time")
    return value.constant


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
