"""Extents that a TFLite file works out as it runs, with the arithmetic of ints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partialmethod
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

from nncli.convert.importing import source_shape
from nncli.convert.tflite.exporter.subgraph import SubgraphBuilder, TensorRef
from nncli.convert.tflite.format.counterparts import new_options
from nncli.convert.tflite.format.schema import TensorType
from nncli.model import Dims, Type, constant, tensor
from nncli.ops import Unknown
from nncli.ops.arguments import B8, F32, I32

NEUTRAL = {"ADD": 0, "SUB": 0, "MUL": 1, "FLOOR_DIV": 1}

# Like a symbolic extent, it is an int to the type checker only.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Computed(_Number):
    """An int32 tensor of one element. Its operators are written only if something reads it."""

    if TYPE_CHECKING:

        def __new__(cls, builder: SubgraphBuilder, write: Callable[[], TensorRef]) -> Computed: ...

    def __init__(self, builder: SubgraphBuilder, write: Callable[[], TensorRef]) -> None:
        self._builder, self._write = builder, write

    @cached_property
    def ref(self) -> TensorRef:
        return self._write()

    def _then(self, *steps: tuple[str, Type, Any]) -> int:
        """Applies builtins in turn. Each has its result's type, and a second input or None."""

        def write() -> TensorRef:
            ref = self.ref
            for builtin, type, other in steps:
                others = [] if other is None else [vector(self._builder, [other])]
                ref = _emit(self._builder, builtin, [ref, *others], type)
            return ref

        return Computed(self._builder, write)

    def _with(self, builtin: str, other: int) -> int:
        return self if other == NEUTRAL.get(builtin) else self._then((builtin, I32, other))

    if not TYPE_CHECKING:
        __add__ = __radd__ = partialmethod(_with, "ADD")
        __mul__ = __rmul__ = partialmethod(_with, "MUL")
        __sub__ = partialmethod(_with, "SUB")
        __floordiv__ = partialmethod(_with, "FLOOR_DIV")
        __mod__ = partialmethod(_with, "FLOOR_MOD")

    def scaled(self, factor: float) -> int:
        """Multiplied in float32, and rounded toward 0."""
        return self._then(("CAST", F32, None), ("MUL", F32, factor), ("CAST", I32, None))

    def is_one(self) -> int:
        return self._then(("EQUAL", B8, 1), ("CAST", I32, None))


def known(dims: Sequence[int | None]) -> tuple[int | None, ...]:
    return tuple(None if isinstance(extent, Computed) else extent for extent in dims)


def extents(builder: SubgraphBuilder, x: TensorRef) -> Dims:
    shape = source_shape(x.operand)
    if shape is None:
        raise Unknown(f"the rank of {x.operand.name or 'an input'} is not known until run time")
    measured = _elements(builder, cache(lambda: shape_of(builder, x)), len(shape))
    return tuple(late if n is None else n for n, late in zip(shape, measured, strict=True))


def shape_of(builder: SubgraphBuilder, x: TensorRef) -> TensorRef:
    length = None if x.operand.shape is None else len(x.operand.shape)
    return _emit(builder, "SHAPE", [x], I32, length, outType=TensorType.INT32)


def elements(builder: SubgraphBuilder, numbers: TensorRef) -> Dims:
    """Those of an int32 tensor, in order."""
    if numbers.operand.data is not None:
        return tuple(numbers.operand.value().ravel().tolist())
    if numbers.operand.dims is None:
        raise Unknown(f"the length of {numbers.operand.name or 'a list'} is not known before a run")
    length = math.prod(numbers.operand.dims)
    if len(numbers.operand.dims) > 1:
        numbers = _emit(builder, "RESHAPE", [numbers, vector(builder, [length])], I32, length)
    return _elements(builder, lambda: numbers, length)


def vector(builder: SubgraphBuilder, numbers: Sequence[int]) -> TensorRef:
    def parts(is_computed: bool, run: Any) -> list[TensorRef]:
        return [n.ref for n in run] if is_computed else [builder.new(constant(list(run)))]

    runs = groupby(numbers, lambda number: isinstance(number, Computed))
    refs = list(chain.from_iterable(parts(*run) for run in runs))
    return refs[0] if len(refs) == 1 else _emit(builder, "CONCATENATION", refs, I32, len(numbers))


def _elements(builder: SubgraphBuilder, numbers: Callable[[], TensorRef], length: int) -> Dims:
    def element(index: int) -> int:
        def write() -> TensorRef:
            bounds = [vector(builder, [n]) for n in (index, index + 1, 1)]
            return _emit(builder, "STRIDED_SLICE", [numbers(), *bounds])

        return Computed(builder, write)

    return tuple(map(element, range(length)))


def _emit(
    builder: SubgraphBuilder,
    builtin: str,
    inputs: Sequence[TensorRef],
    type: Type = I32,
    length: int | None = 1,
    **fields: Any,
) -> TensorRef:
    result = builder.new(tensor(type, [length]))
    builder.operator(builtin, inputs, [result], new_options(builtin, **fields))
    return result
