"""The NNAPI graph that is being built, and which of its operands hold each source value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from nncli import limits
from nncli.convert import importing
from nncli.convert.importing import Inexpressible, source_tensor
from nncli.convert.onnx import extension, layout
from nncli.convert.onnx.layout import Order
from nncli.convert.onnx.source import (
    BYTES,
    FIX_SIZES,
    FLOATS,
    OLDEST_OPSET,
    PLAIN_INTEGERS,
    Malformed,
    Node,
    OnnxValue,
)
from nncli.graph import Builder, Ref
from nncli.model import (
    Array,
    ChannelQuantization,
    ExtensionCode,
    Lifetime,
    Operand,
    OperandType,
    format_shape,
    tensor,
)

MAX_RANK = 4  # of TRANSPOSE and RESHAPE


class GraphWriter:
    def __init__(self, name: str) -> None:
        self.builder = Builder(name)
        self.name = ""  # of the source node, for the operations that stand for it
        # What a reader may use in place of a value, to spare the operation between the two.
        self.reshaped_from: dict[OnnxValue, OnnxValue] = {}
        self.widened_from: dict[OnnxValue, OnnxValue] = {}
        self.extended: dict[OnnxValue, None] = {}  # the results of ai.onnx operations
        self._refs: dict[tuple[OnnxValue, Order], Ref] = {}
        self._orders: dict[OnnxValue, Order] = {}
        self._packed: dict[OnnxValue, OnnxValue] = {}
        self._absorbed: dict[Node, None] = {}

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Forgets what was recorded inside, if an exception leaves it."""
        records: tuple[dict[Any, Any], ...] = (
            *(self._refs, self._orders, self._packed, self._absorbed),
            *(self.reshaped_from, self.widened_from, self.extended),
        )
        lengths = [len(record) for record in records]
        try:
            yield
        except Exception:
            for record, length in zip(records, lengths, strict=True):
                while len(record) > length:
                    record.popitem()
            raise

    def absorb(self, node: Node, follower: Node) -> Node:
        """Merges a node with its follower. The caller must then do the follower's work too."""
        self._absorbed[follower] = None
        return replace(node, outputs=follower.outputs)

    def is_absorbed(self, node: Node) -> bool:
        return node in self._absorbed

    def holds(self, value: OnnxValue) -> bool:
        return value.constant is not None or value in self._orders or value in self._packed

    def order(self, value: OnnxValue) -> Order:
        """The axis order in which the value is stored, and can be read without a transpose."""
        return self._orders.get(value) or layout.plain(value.rank)

    def define(self, value: OnnxValue, ref: Ref, order: Order | None = None) -> None:
        require_standard(value)
        order = order or layout.plain(value.rank)
        if len(order) != value.rank:
            raise Inexpressible(f"it orders {len(order)} axes, but its result has {value.rank}")
        if order != layout.plain(value.rank) and not can_transpose(value):
            raise Inexpressible(
                f"TRANSPOSE takes floats and 8-bit values up to rank {MAX_RANK}, "
                f"but this is {value.type_name} {format_shape(value.shape)}"
            )
        if ref.operand.rank0 != (value.rank == 0):
            ref = importing.copy(self.builder, ref, describe(value, order))
        self._record(value, ref, order)

    def define_packed(self, value: OnnxValue, narrow: OnnxValue) -> None:
        """Defines float weights by their 8-bit or float16 form, which is widened when read."""
        self._packed[value] = narrow

    def add_input(self, value: OnnxValue) -> None:
        operand = replace(describe(value), lifetime=Lifetime.SUBGRAPH_INPUT)
        self._record(value, self.builder.operand(operand), _plain_order(value))

    def ref(self, value: OnnxValue, order: Order | None = None) -> Ref:
        """The value for a standard operation to read; by default, in the source model's order."""
        require_standard(value)
        return self.any_ref(value, order)

    def plain_ref(self, value: OnnxValue | None) -> Ref | None:
        """The operand that already holds the value in the source model's order, if one does."""
        return None if value is None else self._refs.get((value, _plain_order(value)))

    def any_ref(self, value: OnnxValue, order: Order | None = None) -> Ref:
        key = value, order or _plain_order(value)
        if key not in self._refs:
            self._refs[key] = self._make(*key)
        return self._refs[key]

    def constant(self, value: OnnxValue, array: Array, order: Order | None = None) -> Ref:
        """A constant with the type and quantization of `value`, whose elements `array` holds."""
        if array.dtype != value.dtype:  # 8-bit weights take the signedness of their partner
            array = np.bitwise_xor(array.view(np.uint8), 0x80, order="C").view(value.dtype)
        return self.builder.operand(describe(value, order).holding(np.atleast_1d(array)))

    def add(
        self, type: str, *tensors: Any, shape: Sequence[int | None] | None = None, **named: Any
    ) -> Ref:
        """Adds an intermediate operation, with the type and quantization of its first input."""
        refs = [given.operand for given in tensors if isinstance(given, Ref)]
        if shape is None:
            shape = [None] * max(len(operand.shape or ()) for operand in refs)
        first = refs[0]
        like = tensor(named.pop("result", first.type), shape, name=f"{self.name}/{type.lower()}")
        if like.type == first.type:
            like = replace(like, scale=first.scale, zero_point=first.zero_point)
        return self._operation(type, *tensors, output=like, **named)

    def emit(
        self,
        y: OnnxValue,
        type: str | ExtensionCode,
        *tensors: Any,
        order: Order | None = None,
        **named: Any,
    ) -> None:
        """Adds the operation that computes `y`, a result of the source node."""
        require_standard(y)
        result = describe(y, order)
        self.define(y, self._operation(type, *tensors, output=result, **named), order)

    def _operation(self, type: str | ExtensionCode, *tensors: Any, **named: Any) -> Ref:
        return importing.add_or_widen(self.builder, type, *tensors, name=self.name, **named)

    def reshape(self, ref: Ref, shape: Sequence[int | None]) -> Ref:
        shape = tuple(shape) or (1,)
        if ref.operand.dims == shape:
            return ref
        return self.add("RESHAPE", ref, new_shape=_with_one_open(shape), shape=shape)

    def emit_reshape(self, y: OnnxValue, ref: Ref, order: Order | None = None) -> None:
        result = describe(y, order)
        if result.dims is not None and is_alike(ref.operand, result):
            self.define(y, ref, order)
        else:
            self.emit(y, "RESHAPE", ref, new_shape=_with_one_open(result.shape or ()), order=order)

    def extend(self, node: Node, reason: str) -> None:
        """Adds the node as an extension operation."""
        model, inputs = extension.model_of(node)
        refs = importing.add_extension(
            self.builder,
            extension.NODE,
            model.SerializeToString(),
            [self.any_ref(value) for value in inputs],
            [describe(value) for value in node.writes],
            name=node.name,
            label=node.op.removeprefix("."),
            reason=reason,
        )
        for value, ref in zip(node.writes, refs, strict=True):
            self._record(value, ref, _plain_order(value))
            self.extended[value] = None

    def extend_with(
        self,
        opsets: Mapping[str, int],
        op: str,
        x: OnnxValue,
        y: OnnxValue,
        reason: str,
        **given: Any,
    ) -> None:
        """Adds an extension operation that the source model does not have."""
        proto = helper.make_node(op, ["x"], ["y"], self.name, **given)
        self.extend(Node(proto, op, None, {"": OLDEST_OPSET, **opsets}, [x], [y]), reason)

    def _record(self, value: OnnxValue, ref: Ref, order: Order) -> None:
        self._orders[value] = order
        self._refs[value, order] = ref

    def _make(self, value: OnnxValue, order: Order) -> Ref:
        if value.constant is not None:
            return self.constant(value, value.constant.transpose(order), order)
        if value in self._packed:
            stored = self.any_ref(self._packed[value], order)
            type = "DEQUANTIZE" if self._packed[value].element in BYTES else "CAST"
            return self.builder.add(type, stored, name=value.name, output=describe(value, order))
        held = self._orders[value]
        source, result = self._refs[value, held], describe(value, order)
        result = replace(result, scale=source.operand.scale, zero_point=source.operand.zero_point)
        shape = result.shape or ()
        if layout.same_memory(value.sizes, held, order) and shape.count(None) <= 1:
            if result.dims is not None and source.operand.dims == result.dims:
                return source
            type, named = "RESHAPE", {"new_shape": _with_one_open(shape)}
        else:
            type, named = "TRANSPOSE", {"perm": [held.index(axis) for axis in order]}
        return self.builder.add(type, source, name=value.name, output=result, **named)


def _plain_order(value: OnnxValue) -> Order:
    return layout.plain(len(value.extents or ()))


def _with_one_open(shape: Sequence[int | None]) -> list[int]:
    if list(shape).count(None) > 1:
        raise Inexpressible(
            f"RESHAPE can leave one extent open, but the shape is {format_shape(shape)}; "
            + FIX_SIZES
        )
    return [-1 if extent is None else extent for extent in shape]


def is_alike(one: Operand, other: Operand) -> bool:
    traits = ("type", "shape", "scale", "zero_point", "rank0")
    return all(getattr(one, trait) == getattr(other, trait) for trait in traits)


def can_transpose(value: OnnxValue) -> bool:
    return value.element in FLOATS + BYTES and value.rank <= MAX_RANK


def require_standard(value: OnnxValue) -> None:
    if value.element not in extension.STANDARD_TYPES:
        raise Inexpressible(f'"{value.name}" has type {value.type_name}, which NNAPI lacks')
    if 0 in value.sizes:
        raise Inexpressible(f'"{value.name}" is empty, which NNAPI cannot declare')
    if math.prod(extent for extent in value.sizes if extent > 0) > limits.OPERAND_BYTES:
        raise Inexpressible(f'"{value.name}" is larger than an operand may be')
    if value.sized_by_data and not value.is_static:
        raise Inexpressible(f'"{value.name}" may be empty, which few NNAPI operations accept')


def describe(value: OnnxValue, order: Order | None = None) -> Operand:
    """The operand that holds a value in this order."""
    type = extension.operand_type(value.element)
    if type == extension.OPAQUE:
        return tensor(type, [1], name=value.name)
    if order and value.shape is not None and len(order) != value.rank:
        raise Malformed(f'"{value.name}" has rank {value.rank}, but must have {len(order)}')
    shape = layout.arranged(value.shape, order) if value.shape and order else value.shape
    details: dict[str, Any] = {}
    if value.element in BYTES:
        scales, zero_point, axis = value.quantization or PLAIN_INTEGERS
        details = {"scale": scales[0], "zero_point": zero_point}
        if axis is not None:
            type = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
            stored_axis = order.index(axis) if order else axis
            details = {"channels": ChannelQuantization(stored_axis, scales)}
    return source_tensor(type, shape, name=value.name, **details)
