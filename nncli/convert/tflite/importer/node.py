"""One TFLite operator, as the function that imports it sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nncli.convert.importing import (
    Inexpressible,
    add_or_widen,
    copy,
    natively_or,
    require,
    source_shape,
)
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import (
    OPERATION_NAMES,
    PADDINGS,
    REDUCTIONS,
    fields_of,
    options_of,
)
from nncli.convert.tflite.format.schema import ABSENT, Table, listed, operator_name, text, type_name
from nncli.convert.tflite.format.tensors import BYTES, retyped
from nncli.convert.tflite.importer.scope import Scope
from nncli.graph import Ref
from nncli.model import (
    TENSOR_INT64,
    Array,
    Dims,
    ExtensionCode,
    Operand,
    OperandType,
    Shape,
    Type,
    agree,
    format_shape,
    known_dims,
    merge,
)
from nncli.model.extents import exact_quotient, is_fixed
from nncli.ops import extra
from nncli.ops.arguments import F16, F32, I32, Q8_SYMM
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN

T = TypeVar("T")

# The value of each output, in order. A constant may be a bare operand, and an empty one None.
Results = Ref | Operand | Sequence[Ref | Operand | None]


THROUGH_FLOAT = "quantized values are computed in float32, which can move a result by one step"

# The inputs whose values decide the shape of a builtin's result.
SIZING_INPUTS = {
    **dict.fromkeys(("FILL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"), (0,)),
    **dict.fromkeys((*REDUCTIONS, "ARG_MAX", "ARG_MIN", "EXPAND_DIMS", "ONE_HOT", "RFFT2D"), (1,)),
    **dict.fromkeys(("BROADCAST_TO", "MIRROR_PAD", "PAD", "PADV2", "RESHAPE", "TILE"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "TOPK_V2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SLICE", "SPACE_TO_BATCH_ND", "SPLIT_V"), (1, 2)),
    **dict.fromkeys(("DILATE", "IRFFT2D", "MULTINOMIAL", "SEGMENT_SUM", "SPARSE_TO_DENSE"), (1,)),
    **dict.fromkeys(("SCATTER_ND", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), (2,)),
    **dict.fromkeys((f"UNSORTED_SEGMENT_{how}" for how in ("MAX", "MIN", "PROD", "SUM")), (2,)),
    **dict.fromkeys(("CONV_3D_TRANSPOSE", "SPLIT", "TRANSPOSE_CONV"), (0,)),
    "RANGE": (0, 1, 2),
    "STRIDED_SLICE": (1, 2, 3),
}
# How the names begin of builtins that can make a scalar out of tensors with axes.
MAY_GIVE_SCALAR = (
    *("ARG_M", "BITCAST", "GATHER", "HASHTABLE_", "IF", "NON_MAX_SUPPRESSION", "RANK", "RESHAPE"),
    *("SQUEEZE", "STABLEHLO_", "STRIDED_SLICE", "UNPACK", "WHILE"),
)
NEVER_SCALAR = ("EXPAND_DIMS", "ONE_HOT", "PACK", "RANGE", "WHERE")
EMPTY_RESULT = "its result is empty, which NNAPI cannot declare"
AT_ANY_SIZE = "it computes on extents that are not known before a run"


class Import(NamedTuple):
    function: Callable[["Node"], Results]
    # If NNAPI lacks the quantized form, it may be computed between DEQUANTIZE and QUANTIZE.
    through_float: bool


IMPORTS: dict[str, Import] = {}


def imports(*builtins: str, through_float: bool = False) -> Callable[[T], T]:
    """Registers a function as the importer of these builtins, in place of any earlier one."""

    def register(function: Any) -> Any:
        IMPORTS.update(dict.fromkeys(builtins, Import(function, through_float)))
        return function

    return register


class Node:
    """One operator being imported. What NNAPI cannot express raises `Inexpressible`."""

    def __init__(
        self,
        scope: Scope,
        operator: Table,
        *,
        trusts_shapes: bool = True,
        in_float: bool = False,
        extra_reason: str = "",
    ) -> None:
        self.scope = scope
        self.builder = scope.builder
        self.operator = operator
        self.builtin = operator_name(scope.model.operatorCodes[operator.opcodeIndex])
        self.counterpart = OPERATION_NAMES.get(self.builtin, self.builtin)
        self.name = text(self.output_table(0).name) if operator.outputs else ""
        self.in_float = in_float  # 8-bit tensors are seen as float32
        # Once standard operations have failed: why. The node may then use nncli's own extension.
        self.extra_reason = extra_reason
        self._trusts_shapes = trusts_shapes
        # What the scope learns if the import succeeds.
        self.new_state: dict[int, Ref] = {}
        self.widened_weights: dict[int, Ref] = {}
        self.changes: list[str] = []  # each way in which the import is not exact
        self.is_dynamic_range = False  # LiteRT would quantize its input on every run
        self.keeps_original = True  # LiteRT can be given the operator for what it became

    @property
    def options(self) -> Table:
        return options_of(self.builtin, self.operator)

    def parameters(self) -> dict[str, Any]:
        """The options that equal a parameter of NNAPI's operation, by the parameter's name."""
        options = self.options
        found = {name: getattr(options, key) for key, name in fields_of(self.builtin).items()}
        if "padding" in found:
            found["padding"] = PADDINGS.get(found["padding"], 0)
        return found

    def require_no_activation(self) -> None:
        require(not self.options.fusedActivationFunction, "NNAPI fuses no activation with it")

    def has(self, position: int) -> bool:
        """Whether an optional input is given."""
        inputs = self.operator.inputs
        is_listed = position < len(inputs) and inputs[position] != ABSENT
        return is_listed and not self.scope.is_empty(inputs[position])

    def index(self, position: int) -> int:
        inputs = self.operator.inputs
        if position >= len(inputs) or inputs[position] == ABSENT:
            raise Inexpressible(f"input {position} is missing")
        return int(inputs[position])

    def table(self, position: int) -> Table:
        return self.scope.subgraph.tensors[self.index(position)]

    def output_table(self, position: int = 0) -> Table:
        require(position < len(self.operator.outputs), f"output {position} is missing")
        return self.scope.subgraph.tensors[self.operator.outputs[position]]

    def given(self, position: int) -> Ref:
        """An input as it is stored, even if its type is an extension's."""
        index = self.index(position)
        if index not in self.scope.values:
            if self.extra_reason and index in self.scope.narrowed:
                return self.scope.widened(index)
            raise Inexpressible(self.scope.why_no_operand(index))
        return self.scope.values[index]

    def tensor(self, position: int) -> Ref:
        ref = self.given(position)
        self._require_usable(ref.operand, f"input {position}", self.table(position))
        if self.in_float and ref.operand.type in BYTES:
            return self.add("DEQUANTIZE", ref, output=retyped(ref.operand, F32))
        return ref

    def tensors(self, count: int | None = None) -> list[Ref]:
        """Every input. There must be `count` of them, or without it at least one."""
        given = len(self.operator.inputs)
        require(given == (count or given or 1), f"it has {given} inputs, but needs {count or 1}")
        return [self.tensor(position) for position in range(given)]

    def weights(self, position: int, type: Type) -> Ref:
        """An input that may be stored as bytes although the operator computes in a float `type`."""
        stored, index = self.tensor(position), self.index(position)
        if type not in (F32, F16) or tensors.dtype_of(stored.operand).itemsize != 1:
            return stored
        self.is_dynamic_range = True
        if index not in self.scope.widened_weights:
            operand = stored.operand
            # For these, early converters wrote signed values and called them uint8.
            is_symmetric = operand.data is not None and operand.type in BYTES
            source = replace(operand, type=Q8_SYMM, zero_point=0) if is_symmetric else stored
            output = retyped(operand, type)
            self.widened_weights[index] = self.add("DEQUANTIZE", source, output=output)
        return self.widened_weights.get(index) or self.scope.widened_weights[index]

    def is_constant(self, position: int) -> bool:
        index = self.index(position)
        ref = self.scope.values.get(index)
        return self.scope.is_empty(index) or (ref is not None and ref.operand.data is not None)

    def constant(self, position: int) -> Array:
        if not self.is_constant(position):
            raise Inexpressible(f"input {position} is not a constant, but NNAPI needs its value")
        if self.scope.is_empty(self.index(position)):
            return np.zeros(0, np.int32)
        return tensors.value_of(self.given(position).operand)

    def number(self, position: int) -> Any:
        value = self.constant(position)
        require(value.size == 1, f"input {position} has {value.size} values, but must have one")
        require(value.dtype.kind != "c", f"input {position} is a complex number")
        return value.item()

    def integer(self, position: int) -> int:
        return self.integer_list(position, 1)[0]

    def integer_list(self, position: int, count: int | None = None) -> list[int]:
        """A constant's values in one list, which must have `count` of them if that is given."""
        values = self.constant(position)
        require(values.dtype.kind in "iu", f"input {position} is {values.dtype}, not integers")
        is_whole = count in (None, values.size)
        require(is_whole, f"input {position} has {values.size} values, but must have {count}")
        return listed(values.ravel())

    def integers(self, position: int) -> Ref | Array:
        """An input of any integer type as int32: its values if it is a constant."""
        if self.is_constant(position):
            values = np.atleast_1d(self.constant(position))
            require(values.dtype.kind in "iu", f"input {position} is {values.dtype}, not integers")
            return np.asarray(values.astype(np.int64).clip(INT32_MIN, INT32_MAX), np.int32)
        x = self.scope.narrowed.get(self.index(position)) or self.tensor(position)
        if x.operand.type == TENSOR_INT64:
            return self.add(extra.CAST_INT64, x, saturates=True, output=retyped(x.operand, I32))
        return x

    def as_tensor(self, integers: Ref | Sequence[int] | Array) -> Ref:
        return integers if isinstance(integers, Ref) else self.builder.constant(integers, I32)

    def number_like(self, number: int, like: Operand) -> Ref:
        value = np.full(1, number, tensors.dtype_of(like))
        return self.builder.operand(tensors.unshaped(like).holding(value))

    def formulas(self, position: int) -> list[int] | None:
        """An integer input's values, if they follow from constants and extents."""
        if self.is_constant(position):
            return self.integer_list(position)
        ref = self.scope.find(self.index(position))
        values = self.builder.followed(ref).symbolic if ref else None
        return None if values is None else list(values.flat)

    def extents(self, x: Ref) -> Dims:
        """The shape in the source, with a formula for each open extent."""
        dims = known_dims(source_shape(self.builder.followed(x)))
        if dims is None:
            raise Inexpressible("the rank of a tensor is not known before a run")
        return dims

    def shape(self, position: int) -> tuple[int | None, ...]:
        """An input's shape in the source, where a scalar has rank 0."""
        index = self.index(position)
        shape = source_shape((self.scope.narrowed.get(index) or self.given(position)).operand)
        if shape is None:
            raise Inexpressible(f"the rank of input {position} is not known before a run")
        return shape

    def dims(self, position: int, rank: int | None = None) -> Dims:
        dims = known_dims(self.shape(position))
        if dims is None:
            raise Inexpressible(f"the shape of input {position} is not known before a run")
        require(rank in (None, len(dims)), f"input {position} has rank {len(dims)}, not {rank}")
        return dims

    def extent(self, position: int, axis: int) -> int:
        shape = self.shape(position)
        extent = shape[axis_of(axis, len(shape))]
        if extent is None:
            raise Inexpressible(f"extent {axis} of input {position} is not known before a run")
        return extent

    def declared(self, position: int = 0) -> Operand:
        """An output as the file describes it."""
        table = self.output_table(position)
        # Without the flag, no extents may also mean that the converter did not know the rank.
        is_ranked = table.hasRank or table.shape or self._may_give_scalar()
        is_same_rank = all(
            ours is not None and len(ours) == len(its) for ours, its in self._departures
        )
        if not (is_ranked and is_same_rank and self._trusts_shapes):
            return tensors.describe(table, None)
        # A file that marks no dynamic extent here gives the shape for one size of the inputs.
        is_current = not self._departures if table.shapeSignature else self._has_declared_sizes
        shape = tensors.open_shape(table)
        return tensors.describe(table, shape if is_current else [None] * len(shape))

    @cached_property
    def _departures(self) -> list[tuple[Shape, tuple[int | None, ...]]]:
        """The real and the declared shape of each input whose declaration has proved stale."""
        found = []
        for index in self.operator.inputs:
            ref = self.scope.find(index)
            if ref and (table := self.scope.subgraph.tensors[index]).shape:
                ours, its = source_shape(ref.operand), tuple(tensors.open_shape(table))
                if ours is None or not agree(ours, its):
                    found.append((ours, its))
        return found

    @cached_property
    def _has_declared_sizes(self) -> bool:
        """Whether the inputs have their declared shapes, and those alone decide the results'."""
        for position, index in enumerate(self.operator.inputs):
            if (ref := self.scope.find(index)) is None or ref.operand.data is not None:
                continue
            if position in SIZING_INPUTS.get(self.builtin, ()):
                return False
            table = self.scope.subgraph.tensors[index]
            if source_shape(ref.operand) not in (None, tuple(table.shape)):
                return False
        return True

    def _may_give_scalar(self) -> bool:
        given = (self.scope.find(index) for index in self.operator.inputs)
        shapes = [source_shape(ref.operand) for ref in given if ref]
        if None in shapes or self.builtin in NEVER_SCALAR:
            return False
        if self.builtin in REDUCTIONS and len(shapes) == 2 and shapes[0]:
            axis_count = math.prod(extent or len(shapes[0]) for extent in shapes[1] or ())
            return axis_count >= len(shapes[0]) and not self.options.keepDims
        if self.builtin == "GATHER" and len(shapes) == 2:
            return not shapes[1]
        if self.builtin == "STRIDED_SLICE" and any(shapes[:1]):
            return bool(self.options.shrinkAxisMask)
        return not any(shapes) or self.builtin.startswith(MAY_GIVE_SCALAR)

    def result(self, position: int = 0) -> Operand:
        """The description of an output, whose type the new operations must be able to write."""
        operand = self.declared(position)
        self._require_usable(operand, f"output {position}", self.output_table(position))
        return retyped(operand, F32) if self.in_float and operand.type in BYTES else operand

    def results(self) -> list[Operand]:
        return [self.result(position) for position in range(len(self.operator.outputs))]

    def _require_usable(self, operand: Operand, role: str, table: Table) -> None:
        is_extra = self.extra_reason and operand.type == TENSOR_INT64
        if not (isinstance(operand.type, OperandType) or is_extra):
            is_quantized = table.quantization and table.quantization.scale is not None
            how = " with this quantization" if is_quantized else ""
            raise Inexpressible(f"{role} is {type_name(table.type)}, which NNAPI lacks{how}")

    def add(self, type: str | ExtensionCode, /, *inputs: Any, **named: Any) -> Ref:
        """An operation that computes part of this operator, and is named after it."""
        if not self.extra_reason:
            require(isinstance(type, str), f"NNAPI has no operation {self.builtin}")
            return self.builder.add(type, *inputs, name=self.name, **named)
        named["reason"] = self.extra_reason
        return add_or_widen(self.builder, type, *inputs, name=self.name, **named)

    def add_many(self, type: str | ExtensionCode, /, *inputs: Any, **named: Any) -> tuple[Ref, ...]:
        """Like `add`, with a list of `outputs`. It does not widen the operation."""
        return self.builder.add_many(type, *inputs, name=self.name, **named)

    def add_for_sizes(self, type: str | ExtensionCode, /, *inputs: Any, **named: Any) -> Ref:
        """A step of shape arithmetic. Fixing the sizes folds it, so it need not be standard."""
        if isinstance(type, ExtensionCode):
            named["reason"] = AT_ANY_SIZE
        return add_or_widen(self.builder, type, *inputs, name=self.name, **named)

    def shape_of(self, x: Ref) -> Ref:
        if x.operand.dims is not None:
            return self.builder.constant(x.operand.dims, I32)
        return self.add_for_sizes(extra.SHAPE, x)

    def sizes(self, extents: Sequence[int], *likes: Ref) -> Ref | list[int]:
        """These extents as a parameter. Each open one must be an extent of one of `likes`."""
        if is_fixed(*extents):
            return list(extents)
        parts = []
        for is_number, run in groupby(extents, is_fixed):
            if is_number:
                parts.append(self.builder.constant(list(run), I32))
                continue
            for extent in run:
                x = next((x for x in likes if extent in self.extents(x)), None)
                if x is None:
                    raise Inexpressible("an extent of its result is not known before a run")
                axis = self.extents(x).index(extent)
                parts.append(self.add("SLICE", self.shape_of(x), begin=[axis], size=[1]))
        return self.add_for_sizes("CONCATENATION", *parts, axis=0) if parts[1:] else parts[0]

    def finish(self, type: str | ExtensionCode, /, *inputs: Any, **named: Any) -> Ref:
        """Adds the operation that writes the operator's output."""
        return self.add(type, *inputs, output=self.result(), **named)

    def as_counterpart(self, *inputs: Any, **named: Any) -> Ref:
        return self.finish(self.counterpart, *inputs, **(self.parameters() | named))

    def reshape(
        self, x: Ref, shape: Sequence[int | None], output: Operand | None = None, *likes: Ref
    ) -> Ref:
        """One extent may be None or -1. Formulas are extents of `x` or of `likes`."""
        extents = [-1 if extent is None else extent for extent in shape] or [1]
        plain = [extent if is_fixed(extent) else -1 for extent in extents]
        require(all(abs(extent) <= INT32_MAX for extent in plain), "an extent exceeds 32 bits")
        require(extents.count(-1) < 2, "RESHAPE can leave only one extent open")
        if x.operand.dims is None and all(n > 0 or n == -1 for n in plain):  # nothing infers it
            output = _reshaped(output or tensors.unshaped(x.operand), plain[: len(shape)])
        if plain.count(-1) > 1:
            return self.add("RESHAPE", x, new_shape=self.sizes(extents, x, *likes), output=output)
        is_same = x.operand.shape == tuple(plain)  # only rank 0 can tell the two apart
        if output and is_same and not self.extra_reason:
            return copy(self.builder, x, output)
        return self.add("RESHAPE", x, new_shape=plain, output=output)

    def broadcast(self, x: Ref, shape: Ref, output: Operand | None = None) -> Ref:
        """Repeats x to the shape that a tensor of integers holds."""
        given, (rank, *_) = self.extents(x) or (1,), shape.operand.dims or (0,)
        dims = (1,) * (rank - len(given)) + given
        wanted = self.builder.followed(shape).known_value
        pairs = [] if wanted is None else list(zip(dims, listed(wanted), strict=False))
        fits = len(dims) == rank and all(n in (1, to) or not is_fixed(n, to) for n, to in pairs)
        require(
            fits, f"{format_shape(x.operand.shape)} may not broadcast to {[n for _, n in pairs]}"
        )
        if dims != given:
            x = self.reshape(x, dims)
        multiples: Any = [exact_quotient(target, extent) for extent, target in pairs]
        if not multiples or None in multiples or not is_fixed(*multiples):
            multiples = self.add("DIV", shape, self.shape_of(x))
        return self.add("TILE", x, multiples=multiples, output=output)

    def first_of(
        self, preferred: Callable[[], T], other: Callable[[], T], *, reason_of_last: bool = False
    ) -> T:
        """Tries `preferred`, then `other`. If both fail, it raises the first reason by default."""

        def instead(first_reason: str) -> T:
            def refuse(last_reason: str) -> T:
                raise Inexpressible(last_reason if reason_of_last else first_reason)

            return natively_or(self.builder, other, refuse)

        return natively_or(self.builder, preferred, instead)


def _reshaped(result: Operand, extents: Sequence[int | None]) -> Operand:
    shape = tuple(None if extent == -1 else extent for extent in extents)
    if agree(declared := source_shape(result), shape):
        shape = merge(declared, shape) or ()
    return replace(result, shape=shape or (1,), rank0=not shape)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Inexpressible(f"axis is {axis}, but the rank is {rank}")
    return axis % rank
