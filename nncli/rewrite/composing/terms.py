"""Tensors for a lowering to compute with, as it would with NumPy's.

A term knows its extents as formulas, and what is constant is computed at once. So one lowering
serves fixed and open sizes alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nncli import limits
from nncli.graph import Ref
from nncli.model import TENSOR_INT64, Array, Dims, ExtensionCode, Operand, Type, known_dtype, tensor
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import B8, F16, F32, I32
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.symbols import Symbols, erased, unrelated
from nncli.rewrite.composing.writer import Writer
from nncli.rewrite.forms import BYTES, slice_parameters
from nncli.rewrite.rule import Inexpressible, NeedsSizes, require

T = TypeVar("T")

TYPES: dict[Any, Type] = {
    known_dtype(type): type for type in (F32, F16, I32, TENSOR_INT64, B8, *BYTES)
}
DTYPES: dict[Type, np.dtype[Any]] = {type: dtype for dtype, type in TYPES.items()}
MOST_FOLDED = 2**22  # elements; the run computes a larger result
COMPARISONS: dict[str | ExtensionCode, Callable[..., Array]] = {
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}
FOLDS: dict[str | ExtensionCode, Callable[..., Array]] = {
    **COMPARISONS,
    "ABS": np.abs,
    "ADD": np.add,
    "DIV": lambda a, b: a / b if a.dtype.kind == "f" else a // b,
    "FLOOR": np.floor,
    "LOGICAL_OR": np.logical_or,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "SIN": np.sin,
    "SUB": np.subtract,
    extra.COS: np.cos,
    extra.FLOOR_MOD: np.remainder,
    extra.ROUND: np.rint,
}


@dataclass(frozen=True, eq=False)
class Term:
    g: Writer
    held: Ref | Array  # a float64 constant becomes float32 when an operation reads it
    dims: Dims

    @classmethod
    def of(cls, g: Writer, x: Ref) -> Term:
        """An operand, with a new symbol for each open extent."""
        if x.operand.data is not None and not x.operand.quantized:
            return cls.constant(g, x.operand.value())
        dims = unrelated(x.operand.shape)
        if dims is None:
            raise NeedsSizes("a rank is not known before a run")
        g.measurer.note(x, dims, are_extents=True)
        return cls(g, x, dims)

    @classmethod
    def constant(cls, g: Writer, array: Any, dtype: Any = None) -> Term:
        try:
            held = np.asarray(array, dtype)
        except OverflowError as error:
            raise Inexpressible("a size is too large for int32") from error
        return cls(g, held, held.shape)

    @classmethod
    def number(cls, g: Writer, number: int) -> Term:
        """A formula of extents, as an int32 scalar."""
        if is_fixed(number):
            return cls.constant(g, number, np.int32)
        return cls(g, g.measurer.tensor([number], (1,)), ())

    @classmethod
    def counting(cls, g: Writer, length: int) -> Term:
        if is_fixed(length) and length <= MOST_FOLDED:
            return cls.constant(g, np.arange(length), np.int32)
        return cls(g, g.counting(length), (length,))

    @property
    def ref(self) -> Ref:
        if isinstance(self.held, Ref):
            return self.held
        name, array = f"{self.g.name}/constant", np.atleast_1d(self._stored())
        require(array.size, f'"{name}" is empty, which NNAPI cannot declare')
        require(array.size <= limits.OPERAND_BYTES, f'"{name}" is larger than an operand may be')
        return self.g.builder.operand(_plain(self.type, array.shape, name).holding(array))

    def _stored(self) -> Array:
        assert not isinstance(self.held, Ref)
        return self.held.astype(np.float32) if self.held.dtype == np.float64 else self.held

    @property
    def type(self) -> Type:
        if isinstance(self.held, Ref):
            return self.held.operand.type
        return TYPES[self._stored().dtype]

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.type] if self.array is None else self.array.dtype

    @property
    def array(self) -> Array | None:
        return None if isinstance(self.held, Ref) else self.held

    @property
    def rank(self) -> int:
        return len(self.dims)

    def then(
        self, type: str | ExtensionCode, dims: Sequence[int], /, *more: Any, **named: Any
    ) -> Term:
        """Adds an operation that reads this term first, and whose result has these extents."""
        refs = [each.ref if isinstance(each, Term) else each for each in (self, *more)]
        ref = self.g.add(type, *refs, shape=tuple(dims) or (1,), **named)
        self.g.measurer.note(ref, dims, are_extents=True)
        return Term(self.g, ref, tuple(dims))

    def _like(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return other
        if not isinstance(other, float) and not is_fixed(other):
            return Term.number(self.g, other).cast(self.type)
        return Term.constant(self.g, other, self.dtype)

    def apply(self, type: str | ExtensionCode, *others: Term | float) -> Term:
        """An operation on each element, with broadcasting. A number takes this term's type."""
        terms = [self, *map(self._like, others)]
        dims = _broadcast(terms)
        if type in FOLDS and _fold(terms, dims):
            with np.errstate(all="ignore"):
                return Term.constant(self.g, FOLDS[type](*(term.held for term in terms)))
        return self.then(type, dims, *terms[1:], result=B8 if type in COMPARISONS else None)

    def __add__(self, other: Term | float) -> Term:
        return self if _is(other, 0) else self.apply("ADD", other)

    def __sub__(self, other: Term | float) -> Term:
        return self if _is(other, 0) else self.apply("SUB", other)

    def __rsub__(self, other: float) -> Term:
        return self._like(other).apply("SUB", self)

    def __mul__(self, other: Term | float) -> Term:
        return self if _is(other, 1) else self.apply("MUL", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self if _is(other, 1) else self.apply("DIV", other)

    def __rtruediv__(self, other: float) -> Term:
        return self._like(other).apply("DIV", self)

    def __neg__(self) -> Term:
        return self.apply("NEG")

    def __abs__(self) -> Term:
        return self.apply("ABS")

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("LESS", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.apply("GREATER", other)

    def __or__(self, other: Term) -> Term:
        return self.apply("LOGICAL_OR", other)

    def clip(self, low: float, high: float) -> Term:
        return self.apply("MAXIMUM", low).apply("MINIMUM", high)

    def where(self, condition: Term, otherwise: Term | float) -> Term:
        """This term where the condition holds, and otherwise the other."""
        terms = [condition, self, self._like(otherwise)]
        dims = _broadcast(terms)
        if _fold(terms, dims):
            chosen, first, second = (np.asarray(term.held) for term in terms)
            return Term.constant(self.g, np.where(chosen, first, second))
        is_standard = all(t.dims == dims for t in terms) and self.type not in (TENSOR_INT64, B8)
        type = "SELECT" if is_standard else extra.SELECT_V2
        return condition.then(type, dims, *terms[1:], result=self.type)

    def cast(self, type: Type) -> Term:
        if self.array is not None and type not in BYTES:
            with np.errstate(all="ignore"):
                return Term.constant(self.g, self.array.astype(DTYPES[type]))
        if type == self.type:
            return self
        operation = extra.CAST_INT64 if TENSOR_INT64 in (type, self.type) else "CAST"
        result = _plain(type, self.dims or (1,), f"{self.g.name}/cast")
        return Term(self.g, self.g.operation(operation, self.ref, output=result), self.dims)

    def floats(self, precise: bool = False) -> Term:
        """With `precise`, a constant is computed on in float64."""
        if precise and self.array is not None:
            return Term.constant(self.g, self.array, np.float64)
        return self.cast(F32)

    def integers(self) -> Term:
        return self.cast(I32)

    def reshape(self, *dims: int) -> Term:
        if self.array is not None and is_fixed(*dims):
            return Term.constant(self.g, self.array.reshape(dims))
        if dims == self.dims:
            return self
        return Term(self.g, self.g.reshape(self.ref, dims), dims)

    def along(self, axis: int, rank: int) -> Term:
        """Shaped to broadcast against a tensor of this rank, starting at this axis."""
        return self.reshape(*self.dims, *[1] * (rank - axis - self.rank))

    def transpose(self, *order: int) -> Term:
        dims = layout.arranged(self.dims, order)
        if self.array is not None:
            return Term.constant(self.g, self.array.transpose(order))
        if layout.same_memory(self.dims, layout.plain(self.rank), order):
            return self.reshape(*dims)
        return self.then("TRANSPOSE", dims, perm=order)

    def expand(self, *dims: int) -> Term:
        """Broadcast against a shape."""
        joined = Symbols().broadcast(self.dims, dims)
        if joined == self.dims:
            return self
        if _fold([self], joined):
            return Term.constant(self.g, np.broadcast_to(np.asarray(self.held), joined))
        return self.then(extra.BROADCAST, joined, dims=dims)

    def take(self, indices: Term, axis: int) -> Term:
        dims = (*self.dims[:axis], *indices.dims, *self.dims[axis + 1 :])
        if _fold([self, indices], dims):
            return Term.constant(self.g, np.take(np.asarray(self.held), indices._stored(), axis))
        return self.then("GATHER", dims, indices, axis=axis)

    def cut(self, axis: int, start: int, length: int) -> Term:
        """`length` elements along an axis, which has them."""
        if (start, length) == (0, self.dims[axis]):
            return self
        if self.array is None and self.type is I32 and is_fixed(start, length):
            # NNAPI's STRIDED_SLICE takes no int32.
            begin, size = _with([0] * self.rank, axis, start), _with([-1] * self.rank, axis, length)
            return self.then("SLICE", _with(self.dims, axis, length), begin=begin, size=size)
        return self.sliced(axis, slice(start, start + length), length)

    def sliced(self, axis: int, part: slice, length: int) -> Term:
        if self.array is not None and is_fixed(length, part.start, part.stop or 0):
            return Term.constant(self.g, self.array[(*[slice(None)] * axis, part)])
        stop = part.stop
        if stop is not None and not is_fixed(stop) and is_fixed(stop - self.dims[axis]):
            stop = stop - self.dims[axis] or None  # which needs no formula
        cuts = _with([slice(None)] * self.rank, axis, slice(part.start, stop, part.step))
        return self.then("STRIDED_SLICE", _with(self.dims, axis, length), **slice_parameters(cuts))

    def pad(self, widths: dict[int, tuple[int, int]], value: float = 0) -> Term:
        """`widths` has what comes before and after, by axis."""
        paddings = [widths.get(axis, (0, 0)) for axis in range(self.rank)]
        dims = [extent + sum(pair) for extent, pair in zip(self.dims, paddings, strict=True)]
        if all(pair == (0, 0) for pair in paddings):
            return self
        if _fold([self], dims):
            return Term.constant(self.g, np.pad(self._stored(), paddings, constant_values=value))
        if value:
            return self.then("PAD_V2", dims, paddings=paddings, value=value)
        return self.then("PAD", dims, paddings=paddings)

    def reduce(self, type: str, axes: Sequence[int], keep: bool = False) -> Term:
        if not axes:
            return self
        if type == "REDUCE_SUM" and self.array is not None:
            return Term.constant(self.g, self.array.sum(tuple(axes), self.dtype, keepdims=keep))
        dims = [1 if i in axes else n for i, n in enumerate(self.dims) if keep or i not in axes]
        return self.then(type, dims, axes=list(axes), keep_dims=int(keep))

    def sum(self, *axes: int, keep: bool = False) -> Term:
        return self.reduce("REDUCE_SUM", axes, keep)

    def accumulated(self, axis: int, join: Callable[[Term, Term], Term]) -> Term:
        """Running totals along an axis of fixed length.

        Each element is joined with the one that is 1 before it, then 2, then 4, and so on.
        """
        x, length = self, self.dims[axis]
        for done in (2**step for step in range((length - 1).bit_length())):
            joined = join(x.cut(axis, done, length - done), x.cut(axis, 0, length - done))
            x = concatenated([x.cut(axis, 0, done), joined], axis)
        return x

    def dense(self, weights: Term) -> Term:
        """A matrix times the transpose of another."""
        dims = self.dims[0], weights.dims[0]
        if not is_fixed(*weights.dims):
            return self.then("BATCH_MATMUL", dims, weights, transpose_a=False, transpose_b=True)
        bias = Term.constant(self.g, np.zeros(dims[1]), self.dtype)
        return self.then("FULLY_CONNECTED", dims, weights, bias)


def concatenated(terms: Sequence[Term], axis: int) -> Term:
    first, *others = terms
    dims = _with(first.dims, axis, sum(term.dims[axis] for term in terms))
    if _fold(terms, dims):
        return Term.constant(first.g, np.concatenate([np.asarray(t.held) for t in terms], axis))
    return first.then("CONCATENATION", dims, *others, axis=axis) if others else first


def _plain(type: Type, dims: Dims, name: str) -> Operand:
    """A tensor of numbers. NNAPI holds bytes as quantized values, so those get a scale of 1."""
    return tensor(type, erased(dims), scale=float(type in BYTES), name=name)


def _with(items: Sequence[T], axis: int, item: T) -> list[T]:
    return [*items[:axis], item, *items[axis + 1 :]]


def _is(other: Term | float, number: int) -> bool:
    return not isinstance(other, Term) and other == number


def _broadcast(terms: Sequence[Term]) -> Dims:
    for extents in zip(*(reversed(term.dims) for term in terms if term.dims), strict=False):
        if len({n for n in extents if is_fixed(n)} - {1}) > 1:
            raise Inexpressible("the shapes of its inputs do not fit together")
    return Symbols().broadcast(*(term.dims for term in terms))


def _fold(terms: Sequence[Term], dims: Sequence[int]) -> bool:
    are_known = all(term.array is not None for term in terms) and is_fixed(*dims)
    return are_known and math.prod(dims) <= MOST_FOLDED
