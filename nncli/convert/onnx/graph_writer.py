"""The NNAPI graph that is being built, and which of its operands hold each source value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from nncli import limits
from nncli.convert import importing
from nncli.convert.importing import Inexpressible, require, source_tensor
from nncli.convert.onnx import extension
from nncli.convert.onnx.source import (
    BYTES,
    FLOATS,
    OLDEST_OPSET,
    PLAIN_INTEGERS,
    Malformed,
    Node,
    OnnxValue,
)
from nncli.graph import Builder, Ref
from nncli.graph.widening import NO_INT64
from nncli.model import (
    TENSOR_INT64,
    Array,
    ChannelQuantization,
    ExtensionCode,
    Lifetime,
    Operand,
    OperandType,
    format_shape,
    tensor,
)
from nncli.model.extents import is_fixed, symbol, terms_of
from nncli.ops import extra
from nncli.ops.arguments import I32
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN
from nncli.rewrite.bounds import Bounds, Ranges
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.layout import Order
from nncli.rewrite.composing.symbols import erased
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.composing.writer import Writer, new_shape
from nncli.rewrite.forms import MAX_RANK

FIX_SIZES = "--input-shape fixes dynamic sizes"


class GraphWriter(Writer):
    def __init__(self, name: str, has_open_inputs: bool = False) -> None:
        super().__init__(Builder(name), advice=f"; {FIX_SIZES}" * has_open_inputs)
        # What a reader may use in place of a value, to spare the operation between the two.
        self.reshaped_from: dict[OnnxValue, OnnxValue] = {}
        self.widened_from: dict[OnnxValue, OnnxValue] = {}
        self._refs: dict[tuple[OnnxValue, Order], Ref] = {}
        self._orders: dict[OnnxValue, Order] = {}
        self._packed: dict[OnnxValue, OnnxValue] = {}
        self._absorbed: dict[Node, None] = {}
        self._bounds: dict[int, Bounds] = {}  # by operand index

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Forgets what was recorded inside, if an exception leaves it."""
        records: tuple[dict[Any, Any], ...] = (
            *(self._refs, self._orders, self._packed, self._absorbed, self._bounds),
            *(self.reshaped_from, self.widened_from, self.measurer.sources, self.measurer.made),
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
        is_known = value.constant is not None or value.is_formula or self.is_empty(value)
        return is_known or value in self._orders or value in self._packed

    def is_empty(self, value: OnnxValue) -> bool:
        """Whether it has no elements in any run, so that its shape is enough to make it."""
        extents = value.extents or ()
        is_standard = value.element in extension.STANDARD_TYPES
        return is_standard and 0 in extents and all(map(self.measurer.can_compute, extents))

    def order(self, value: OnnxValue) -> Order:
        """The axis order in which the value is stored, and can be read without a transpose."""
        return self._orders.get(value) or layout.plain(value.rank)

    def define(self, value: OnnxValue, ref: Ref, order: Order | None = None) -> None:
        require_standard(value)
        order = order or layout.plain(value.rank)
        if len(order) != value.rank:
            raise Inexpressible(f"it orders {len(order)} axes, but its result has {value.rank}")
        if ref.operand.rank0 != (value.rank == 0):
            result = describe(value, order)
            if value.element in (TensorProto.INT64, TensorProto.BOOL):
                ref = self.operation("RESHAPE", ref, new_shape=result.shape, output=result)
            else:
                ref = importing.copy(self.builder, ref, result)
        self.record(value, ref, order)

    def define_packed(self, value: OnnxValue, narrow: OnnxValue) -> None:
        """Defines float weights by their 8-bit or float16 form, which is widened when read."""
        self._packed[value] = narrow

    def add_input(self, value: OnnxValue) -> None:
        operand = replace(describe(value), lifetime=Lifetime.SUBGRAPH_INPUT)
        if not value.is_static and any(value.extent_names):
            operand = replace(operand, extent_names=value.extent_names)
        self.record(value, self.builder.operand(operand))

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

    def narrowed(self, value: OnnxValue) -> OnnxValue:
        """An int64 as a saturated int32: enough for an index, or to compare with a small number."""
        if value.element != TensorProto.INT64 or value in self.widened_from:
            return self.widened_from.get(value, value)
        if value.constant is not None:
            array = value.constant.clip(INT32_MIN, INT32_MAX).astype(np.int32)
            return OnnxValue.of(array, value.name)
        narrow, order = as_int32(value), self.order(value)
        if value.is_formula and all(map(_fits_int32, value.elements().flat)):
            return replace(narrow, symbolic=value.symbolic)
        wide = self.ref(value, order)
        named: dict[str, Any] = {"saturates": True, "reason": NO_INT64}
        ref = self.measurer.once(
            (extra.CAST_INT64, wide),
            lambda: self.operation(extra.CAST_INT64, wide, output=describe(narrow, order), **named),
        )
        self.define(narrow, ref, order)
        return narrow

    def may_have_wrapped(self, value: OnnxValue) -> bool:
        """For a computed int32. One that may wrap has all of int32 as its bounds."""
        ref = self.ref(value, self.order(value))
        ranges = Ranges(self.builder.draft(), [ref.index], self._bounds)
        self._bounds |= ranges.bounds()
        return self._bounds.get(ref.index, Bounds()).magnitude > INT32_MAX

    def numbers(self, node: Node, name: str) -> list[int]:
        """A list such as `pads`, with a new symbol for each number that data decides."""
        listed, value = node.formulas(name), node.named(name)
        if value is None or None not in listed:
            return listed
        numbers = [symbol(name, INT32_MIN, INT32_MAX) if n is None else n for n in listed]
        self.measurer.note(self.ref(self.narrowed(value)), numbers, are_extents=False)
        return numbers

    def term(self, value: OnnxValue, order: Order | None = None) -> Term:
        require_standard(value)
        order = order or layout.plain(value.rank)
        if len(order) != value.rank:
            raise Malformed(f'"{value.name}" has rank {value.rank}, but must have {len(order)}')
        if value.constant is not None and value.element not in BYTES:
            return Term.constant(self, value.constant.transpose(order))
        return Term(self, self.ref(value, order), tuple(layout.arranged(value.sizes, order)))

    def real(self, value: OnnxValue, order: Order | None = None) -> Term:
        """Floats as float32, so that float16 is rounded only once, by `emit_term`."""
        require(value.element in FLOATS, f'"{value.name}" is {value.type_name}, and not float')
        return self.term(value, order).floats()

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
        self.define(y, self.operation(type, *tensors, output=result, **named), order)

    def emit_term(self, y: OnnxValue, term: Term, order: Order | None = None) -> None:
        require_standard(y)
        wanted = layout.arranged(y.sizes, order) if order else y.sizes
        pairs = zip(term.dims, wanted, strict=False)
        if len(wanted) != term.rank or any(is_fixed(a, b) and a != b for a, b in pairs):
            shapes = (format_shape(erased(dims)) for dims in (term.dims, wanted))
            raise Malformed("its inputs give {}, but its result is {}".format(*shapes))
        self.define(y, term.cast(describe(y).type).ref, order)

    def emit_reshape(
        self, y: OnnxValue, ref: Ref, order: Order | None = None, sizes: Sequence[int] = ()
    ) -> None:
        """`sizes` stand in for those of `y`, where these are new symbols."""
        result = describe(y, order)
        if result.dims is not None and is_alike(ref.operand, result):
            self.define(y, ref, order)
            return
        wanted = y.sizes if (y.shape or ()).count(None) <= 1 else sizes or y.sizes
        shape = new_shape(layout.arranged(wanted, order or _plain_order(y)))
        self.emit(y, "RESHAPE", ref, new_shape=shape or [1], order=order)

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
            self.record(value, ref)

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

    def record(self, value: OnnxValue, ref: Ref, order: Order | None = None) -> None:
        """Like `define`, for a value of any type or of unknown rank."""
        order = self._orders[value] = order or _plain_order(value)
        self._refs[value, order] = ref
        if value.extents and value.element in extension.NUMERIC_ELEMENTS:
            self.measurer.note(ref, layout.arranged(value.extents, order), are_extents=True)

    def _from_formulas(self, value: OnnxValue, order: Order) -> Ref:
        array = value.elements().transpose(order)
        type = I32 if value.element == TensorProto.INT32 else TENSOR_INT64
        ref = self.measurer.tensor(array.ravel().tolist(), array.shape or (1,), type)
        result = describe(value, order)
        if value.element == TensorProto.BOOL:
            return self.operation("NOT_EQUAL", ref, [0], output=result)
        if value.element == TensorProto.FLOAT:
            return self.operation(extra.CAST_INT64, ref, output=result, reason=NO_INT64)
        if value.rank == 0:  # only to mark it as a scalar
            return self.operation("RESHAPE", ref, new_shape=[1], output=result)
        return ref

    def _make(self, value: OnnxValue, order: Order) -> Ref:
        if self.is_empty(value):  # no constant may be empty
            one = self.constant(replace(value, extents=(1,)), np.zeros(1, value.dtype))
            dims, reason = layout.arranged(value.sizes, order), "NNAPI cannot declare it empty"
            result = describe(value, order)
            return self.operation(extra.BROADCAST, one, dims=dims, output=result, reason=reason)
        if value.constant is not None:
            return self.constant(value, value.constant.transpose(order), order)
        if value.is_formula and value not in self._orders:
            key = value.element, value.dims, order, *value.elements().flat
            return self.measurer.once(key, lambda: self._from_formulas(value, order))
        if value in self._packed:
            stored = self.any_ref(self._packed[value], order)
            type = "DEQUANTIZE" if self._packed[value].element in BYTES else "CAST"
            return self.operation(type, stored, name=value.name, output=describe(value, order))
        held = self._orders[value]
        source, result = self._refs[value, held], describe(value, order)
        result = replace(result, scale=source.operand.scale, zero_point=source.operand.zero_point)
        shape = result.shape or ()
        if layout.same_memory(value.sizes, held, order) and shape.count(None) <= 1:
            if result.dims is not None and source.operand.dims == result.dims:
                return source
            type, named = "RESHAPE", {"new_shape": new_shape(shape)}
        else:
            type, named = "TRANSPOSE", {"perm": [held.index(axis) for axis in order]}
        return self.operation(type, source, name=value.name, output=result, **named)


def _plain_order(value: OnnxValue) -> Order:
    return layout.plain(len(value.extents or ()))


def _fits_int32(number: int) -> bool:
    """Arithmetic on extents is taken to stay within int32, unless it holds a larger number."""
    return all(INT32_MIN <= factor <= INT32_MAX for factor in terms_of(number).values())


def as_int32(y: OnnxValue) -> OnnxValue:
    return OnnxValue(f"{y.name}/int32", TensorProto.INT32, y.extents)


def is_alike(one: Operand, other: Operand) -> bool:
    traits = ("type", "shape", "scale", "zero_point", "rank0")
    return all(getattr(one, trait) == getattr(other, trait) for trait in traits)


def can_transpose(value: OnnxValue) -> bool:
    """Whether NNAPI's own TRANSPOSE takes it."""
    return value.element in FLOATS + BYTES and value.rank <= MAX_RANK


def require_standard(value: OnnxValue) -> None:
    if value.element not in extension.STANDARD_TYPES:
        raise Inexpressible(f"NNAPI has no {value.type_name}")
    if 0 in value.sizes:
        raise Inexpressible(f'"{value.name}" is empty, which NNAPI cannot declare')
    if math.prod(filter(is_fixed, value.sizes)) > limits.OPERAND_BYTES:
        raise Inexpressible(f'"{value.name}" is larger than an operand may be')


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
