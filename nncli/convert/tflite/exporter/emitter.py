"""One standard operation, as the function that exports it sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nncli.convert.importing import as_result, require, source_shape
from nncli.convert.tflite.exporter import sizes
from nncli.convert.tflite.exporter.hybrids import StoredWeights
from nncli.convert.tflite.exporter.subgraph import SubgraphBuilder, TensorRef
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.blockwise import BlockwiseWeights, write_blockwise
from nncli.convert.tflite.format.counterparts import BROADCASTING, BUILTINS, fields_of, new_options
from nncli.convert.tflite.format.tensors import quantization_of, retyped
from nncli.model import Dims, Graph, Operand, Operation, Shape, Type, constant
from nncli.ops import Op, Value
from nncli.ops.arguments import B8, F16, F32, I32, Q8, Q8_SIGNED
from nncli.ops.value import TO_NCHW, TO_NHWC, permuted

T = TypeVar("T")
AWAY_FROM_ZERO = 1 + 2**-20
MOST_AXES = 8  # in LiteRT's kernels that broadcast, transpose or reverse
# The most axes in which each builtin can broadcast its inputs. With more, they are repeated first.
BROADCAST_AXES = {
    **dict.fromkeys((*BROADCASTING, "FLOOR_DIV", "FLOOR_MOD", "SELECT_V2"), MOST_AXES),
    "ATAN2": 0,
}
# Some of LiteRT's kernels for these take no booleans, so their exporters see int32.
WITHOUT_BOOLEANS = ("GATHER_ND", "PACK", "PAD", "PAD_V2", "SPLIT")

# Returns a new tensor for each of the operation's results; it may be None for an unused one.
Export = Callable[["Emitter", Any], TensorRef | Sequence[TensorRef | None]]
EXPORTS: dict[str, Export] = {}

# Writes a graph, whose last inputs (so many) it also returns unchanged; gives its index.
SubgraphWriter = Callable[[Graph, int], int]


def exports(*operations: str) -> Callable[[T], T]:
    """Registers a function as the exporter of these operations, in place of any earlier one."""

    def register(function: Any) -> Any:
        EXPORTS.update(dict.fromkeys(operations, function))
        return function

    return register


class Emitter:
    """Writes one operation. Exporters see NHWC and float32; this adds transposes and casts."""

    def __init__(
        self,
        builder: SubgraphBuilder,
        operation: Operation,
        op: Op,
        subgraph: SubgraphWriter,
        hybrid_weights: StoredWeights,
    ) -> None:
        self.builder = builder
        self.op = op
        self.subgraph = subgraph
        self.counterpart = BUILTINS.get(op.name, op.name)
        self._operation = operation
        self._hybrid_weights = hybrid_weights
        self._parameters = {argument.name: index for argument, index in op.input_indexes}
        self._indexes = dict(zip(op.tensors, op.tensor_indexes, strict=True))

    def write(self, export: Export) -> None:
        given = export(self, self.op)
        refs = [given] if isinstance(given, TensorRef) else given
        for index, value, ref in zip(self._operation.outputs, self.op.results, refs, strict=True):
            if ref is None:
                continue
            if self._is_nchw(value):
                ref = self.transpose(ref, TO_NCHW)
            if value.type in (F16, B8):
                ref = self.cast(ref, value.type)
            if index in self.builder.graph.outputs and self._only_widens_a_constant():
                ref = self.reshape(ref, value.dims)  # XNNPACK cannot give such a result itself
            self.builder.bind(index, ref)

    def _seen_type(self, value: Value) -> Type:
        if value.type is B8 and self.op.name in WITHOUT_BOOLEANS:
            return I32
        return F32 if value.type is F16 else value.type

    def _only_widens_a_constant(self) -> bool:
        return self.op.name in ("CAST", "DEQUANTIZE") and self.op.x.operand.data is not None

    def _is_nchw(self, value: Value) -> bool:
        require(value.nchw is not None, "nchw is not a constant")
        return bool(value.nchw)

    def is_used(self, result: Value) -> bool:
        return self._operation.outputs[self.op.results.index(result)] in self.builder.used

    def is_stepped(self) -> bool:
        """Whether a comparison or a rounding reads the result, so that its last bit counts."""
        return not self.builder.stepped.isdisjoint(self._operation.outputs)

    def stored(self, value: Value) -> TensorRef:
        """An input just as the graph holds it."""
        return self.builder.tensor_of(self._indexes[value])

    def read(self, value: Value) -> TensorRef:
        weights = self._hybrid_weights.get(self._indexes[value])
        if isinstance(weights, BlockwiseWeights):
            number = write_blockwise(self.builder.assembly, self.builder.subgraph, weights)
            return TensorRef(number, value.operand)
        if weights:
            return self.builder.new(weights)
        ref = self.stored(value)
        if value.type is F16 and value.operand.data is not None:  # delegates know no such CAST
            ref = self.emit("DEQUANTIZE", ref, like=retyped(ref.operand, F32))
        ref = self.cast(ref, self._seen_type(value))
        return self.transpose(ref, TO_NHWC) if self._is_nchw(value) else ref

    def optional(self, value: Value | None) -> TensorRef | None:
        return None if value is None else self.read(value)

    def parameter(self, name: str) -> TensorRef:
        """A parameter that TFLite takes as a tensor, and that need not be a constant."""
        return self.builder.tensor_of(self._parameters[name])

    def numbers(self, name: str) -> Dims:
        """The elements of a parameter that is a list. Like extents, they may be `Computed`."""
        return sizes.elements(self.builder, self.parameter(name))

    def dims(self, x: TensorRef) -> Dims:
        """Each extent that is not known before a run is `Computed`."""
        return sizes.extents(self.builder, x)

    def vector(self, numbers: Sequence[int], dims: Dims = ()) -> TensorRef:
        """An int32 tensor of these numbers, which is a constant if it can be."""
        if dims and None not in sizes.known(numbers):
            return self.constant(np.reshape(numbers, dims))
        flat = sizes.vector(self.builder, numbers)
        return self.reshape(flat, dims) if dims else flat

    def scalar(self, x: int | TensorRef) -> TensorRef:
        """A number, or a tensor of one element, with rank 0."""
        x = x.ref if isinstance(x, sizes.Computed) else x
        if not isinstance(x, TensorRef):
            return self.constant(x)
        return self.emit("RESHAPE", x, like=replace(x.operand, rank0=True), newShape=[])

    def result(self, value: Value | None = None) -> Operand:
        value = value or self.op.y
        type = self._seen_type(value)
        return replace(as_result(value.operand, ""), type=type, shape=value.shape, rank0=False)

    def constant(self, values: ArrayLike, type: Type | None = None, **details: Any) -> TensorRef:
        """A constant tensor with the rank of `values`, even if that is 0."""
        return self.builder.new(
            replace(constant(values, type, **details), rank0=not np.ndim(values))
        )

    def filled(self, value: float, like: Operand) -> TensorRef:
        """A scalar constant with this stored value, and the type and quantization of `like`."""
        stored = np.array(value, tensors.dtype_of(like))
        return self.builder.new(tensors.holding(as_result(like, ""), stored))

    def emit_many(
        self,
        builtin: str,
        inputs: Sequence[TensorRef | None],
        outputs: Sequence[Operand],
        **fields: Any,
    ) -> list[TensorRef]:
        given = [ref for ref in inputs if ref]
        rank = max((len(ref.operand.shape or ()) for ref in given), default=0)
        if rank > BROADCAST_AXES.get(builtin, math.inf):
            wanted = list(map(self.dims, given))
            inputs = [
                reduce(self.broadcast, wanted[:n] + wanted[n + 1 :], x) for n, x in enumerate(given)
            ]
        refs = [self.builder.new(as_result(operand, "")) for operand in outputs]
        self.builder.operator(builtin, inputs, refs, new_options(builtin, **fields))
        return refs

    def emit(
        self,
        builtin: str,
        x: TensorRef,
        *others: TensorRef | None,
        like: Operand | None = None,
        **fields: Any,
    ) -> TensorRef:
        """One operator, whose result is described like `like`, or else like `x`."""
        return self.emit_many(builtin, [x, *others], [like or x.operand], **fields)[0]

    def fields(self, builtin: str = "") -> dict[str, Any]:
        """The builtin's options that equal one of this operation's parameters, except padding."""
        pairs = fields_of(builtin or self.counterpart).items()
        known = self.op.signature.arguments.keys() - {"padding"}
        fields = {field: getattr(self.op, name) for field, name in pairs if name in known}
        if self._hybrid_weights and not self.op.name.endswith("CONV_2D"):  # those always do so
            fields["asymmetricQuantizeInputs"] = True
        return fields

    def as_counterpart(self, *inputs: Any, like: Operand | None = None, **fields: Any) -> TensorRef:
        like = like or self.result()
        return self.emit(self.counterpart, *inputs, like=like, **(self.fields() | fields))

    def transpose(self, x: TensorRef, order: Sequence[int]) -> TensorRef:
        if len(order) <= MOST_AXES:
            like = shaped(x.operand, permuted(x.operand.shape, tuple(order)))
            return self.emit("TRANSPOSE", x, self.constant(list(order)), like=like)
        dims, current = self.dims(x), list(range(len(order)))
        for axis in order:  # each in turn is moved to the end
            place, now = current.index(axis), [dims[each] for each in current]
            parts = math.prod(now[:place]), now[place], math.prod(now[place + 1 :])
            x = self.transpose(self.reshape(x, parts), (0, 2, 1))
            current.append(current.pop(place))
        return self.reshape(x, [dims[axis] for axis in order])

    def reshape(self, x: TensorRef, dims: Sequence[int]) -> TensorRef:
        shape = sizes.known(dims)
        if shape.count(None) == 1:  # so that the list is a constant, as delegates want it
            dims = [-1 if extent is None else extent for extent in shape]
        return self.emit("RESHAPE", x, self.vector(dims), like=shaped(x.operand, shape))

    def with_rank(self, x: TensorRef, rank: int) -> TensorRef:
        while len(shape := source_shape(x.operand) or ()) < rank:
            x = self.emit("EXPAND_DIMS", x, self.constant(0), like=shaped(x.operand, (1, *shape)))
        return x

    def broadcast(self, x: TensorRef, dims: Sequence[int]) -> TensorRef:
        """x as it would be if it met a tensor of this shape. Not all kernels have BROADCAST_TO."""
        x = self.with_rank(x, len(dims)) if self.dims(x) else self.reshape(x, [1] * len(dims))
        own = self.dims(x)
        multiples, shape = [1] * len(own), list(own)
        for axis, wanted in enumerate(dims, len(own) - len(dims)):
            if isinstance(extent := own[axis], sizes.Computed) and wanted != 1:
                multiples[axis], shape[axis] = extent.is_one() * (wanted - 1) + 1, wanted
            elif extent == 1:
                multiples[axis] = shape[axis] = wanted
        if all(multiple == 1 for multiple in multiples):
            return x
        return self.emit("TILE", x, self.vector(multiples), like=shaped(x.operand, shape))

    def cast(self, x: TensorRef, type: Type) -> TensorRef:
        if x.operand.type is I32 and type is F32 and x.operand.data is not None:
            return self.builder.new(retyped(x.operand, F32).holding(x.operand.value().astype("f4")))
        return x if x.operand.type == type else self.emit("CAST", x, like=retyped(x.operand, type))

    def clamped(self, x: TensorRef, low: float, high: float) -> TensorRef:
        x = self.emit("MAXIMUM", x, self.filled(low, x.operand))
        return self.emit("MINIMUM", x, self.filled(high, x.operand))

    def dequantized(self, x: TensorRef) -> TensorRef:
        if not x.operand.quantized:
            return x
        return self.emit("DEQUANTIZE", x, like=retyped(x.operand, F32))

    def quantized_like(self, x: TensorRef, like: Operand) -> TensorRef:
        """The same real values, in the type and quantization of `like`."""
        wanted = replace(x.operand, type=like.type, scale=like.scale, zero_point=like.zero_point)
        if not like.quantized or quantization_of(x.operand) == quantization_of(like):
            return x
        if x.operand.scale != like.scale:  # LiteRT limits the ratio of two scales
            has_ties = x.operand.quantized and _has_ties(x.operand.scale / like.scale)
            x = self.dequantized(x)
            if has_ties:  # XNNPACK would round them to even
                x = self.emit("MUL", x, self.constant(AWAY_FROM_ZERO))
        return self.emit("QUANTIZE", x, like=wanted)

    def as_bytes(self, x: TensorRef, type: Type) -> TensorRef:
        """The same real values, as the signed or the unsigned type."""
        wanted = as_type(x.operand, type)
        if x.operand.data is None or x.operand.type is type:
            return self.quantized_like(x, wanted)
        flipped = x.operand.value().view(np.uint8) ^ 0x80
        return self.builder.new(wanted.holding(flipped.view(tensors.dtype_of(wanted))))


def _has_ties(ratio: float) -> bool:
    """Whether some byte, rescaled by `ratio`, falls just between two others."""
    return bool((np.arange(256) * ratio % 1 == 0.5).any())


def as_type(operand: Operand, type: Type) -> Operand:
    """The signed or unsigned 8-bit type with the same real values."""
    shifts: dict[tuple[Type, Type], int] = {(Q8, Q8_SIGNED): -128, (Q8_SIGNED, Q8): 128}
    zero_point = operand.zero_point + shifts.get((operand.type, type), 0)
    return replace(operand, type=type, zero_point=zero_point)


def shaped(operand: Operand, shape: Shape | Sequence[int | None]) -> Operand:
    return replace(operand, shape=None if shape is None else sizes.known(shape), rank0=False)
