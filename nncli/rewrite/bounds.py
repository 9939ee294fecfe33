"""The range of each integer in a graph, for all of its inputs."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nncli.model import TENSOR_INT64, Array, Graph, Operand, OperandType, known_dtype
from nncli.ops import Op, Trait, bind
from nncli.ops.arguments import I32
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN
from nncli.rewrite.rule import is_float


class Bounds(NamedTuple):
    """No element is outside these. NaN is left aside, as no format says what integer it becomes."""

    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, values: Array) -> "Bounds":
        if not values.size or np.isnan(values).any():
            return cls()
        return cls(values.min().item(), values.max().item())

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, other: "Bounds") -> bool:
        return other.low <= self.low and self.high <= other.high

    def stored_as(self, dtype: np.dtype[np.generic]) -> "Bounds":
        """The bounds once a result is rounded to a float type, or wraps in an integer type."""
        if dtype.kind == "f":
            largest = float(np.finfo(dtype.name).max)
            return Bounds(
                self.low - abs(self.low) * FLOAT_ERROR if abs(self.low) < largest else -math.inf,
                self.high + abs(self.high) * FLOAT_ERROR if abs(self.high) < largest else math.inf,
            )
        if dtype.kind == "b":
            return Bounds(0, 1)
        whole = _integers_of(dtype)
        return Bounds(int(self.low), int(self.high)) if self.within(whole) else whole


def _integers_of(dtype: np.dtype[np.generic]) -> Bounds:
    limits = np.iinfo(dtype.name)
    return Bounds(limits.min, limits.max)


INT32 = Bounds(INT32_MIN, INT32_MAX)
FLOAT_ERROR = 2**-10  # of one operation, even if a device computes it in float16

# The last result holds positions or extents.
_POSITIONS = ("ARGMAX", "ARGMIN", "NON_MAX_SUPPRESSION", "NONZERO", "RANGE", "SHAPE", "TOPK_V2")
_COUNTED = {"NON_MAX_SUPPRESSION": "scores", "RANGE": "y"}  # they lie in this tensor, or else in x

# From an operation and the bounds of its tensors to those of its result, before that is stored.
_Law = Callable[..., Bounds]


def _hull(*numbers: float) -> Bounds:
    return Bounds(min(numbers), max(numbers))


def _joined(*xs: Bounds) -> Bounds:
    return _hull(*(end for x in xs for end in x))


def _monotone(function: Callable[..., float]) -> _Law:
    """For a function that is at its lowest and highest where its inputs are."""

    def law(op: Op, *xs: Bounds) -> Bounds:
        ends = [function(*corner) for corner in product(*xs)]
        if any(map(math.isnan, ends)):
            return Bounds()
        may_activate = op.operand("activation") and is_float(op.y.operand)
        return _hull(0, *ends) if may_activate else _hull(*ends)  # which moves it toward 0

    return law


def _divided(op: Op, a: Bounds, b: Bounds) -> Bounds:
    if is_float(op.y.operand):
        return Bounds()
    return Bounds(0 if min(a.low, b.low) >= 0 else -a.magnitude, a.magnitude)


def _padded(op: Op, x: Bounds) -> Bounds:
    is_known = "value" not in op.pending and not math.isnan(op.fill)
    return _hull(op.fill, *x) if is_known else Bounds()


def _scattered(op: Op, x: Bounds, _: Bounds, updates: Bounds) -> Bounds:
    picks = not op.pending and op.combination.name not in ("ADD", "MUL")
    return _joined(x, updates) if picks else Bounds()


def _summed(op: Op, x: Bounds) -> Bounds:
    if is_float(op.y.operand) or op.pending or (dims := op.x.operand.dims) is None:
        return Bounds()
    axes = [op.axis] if op.name == "CUMSUM" else op.reduced_axes
    return _hull(0, *(end * math.prod(dims[axis] for axis in axes) for end in x))


def _extreme(op: Op, x: Bounds) -> Bounds:
    """That of an empty tensor is a limit of its type, and an open extent may be 0."""
    return x if op.x.operand.dims else Bounds()


_LAWS: dict[str, _Law] = {
    "ABS": lambda _, *xs: Bounds(0, xs[0].magnitude),
    "ADD": _monotone(operator.add),
    "ATAN2": lambda *_: Bounds(-math.pi, math.pi),
    "COS": lambda *_: Bounds(-1, 1),
    "CUMSUM": _summed,
    "DIV": _divided,
    "FLOOR": _monotone(lambda x: float(np.floor(x))),
    "FLOOR_MOD": lambda _, *xs: _hull(0, *xs[1]),
    "LOGISTIC": _monotone(lambda x: (1 + math.tanh(x / 2)) / 2),
    "MAXIMUM": _monotone(max),
    "MINIMUM": _monotone(min),
    "MUL": _monotone(lambda a, b: a * b if a and b else 0),
    "NEG": _monotone(operator.neg),
    "PAD": _padded,
    "PAD_V2": _padded,
    "REDUCE_MAX": _extreme,
    "REDUCE_MIN": _extreme,
    "REDUCE_SUM": _summed,
    "RELU": _monotone(lambda x: max(x, 0)),
    "RELU1": _monotone(lambda x: min(max(x, -1), 1)),
    "RELU6": _monotone(lambda x: min(max(x, 0), 6)),
    "ROUND": _monotone(lambda x: float(np.rint(x))),
    "SCATTER_ND": _scattered,
    "SELECT": lambda _, *xs: _joined(*xs[1:]),
    "SELECT_V2": lambda _, *xs: _joined(*xs[1:]),
    "SIGN": _monotone(lambda x: (x > 0) - (x < 0)),
    "SIN": lambda *_: Bounds(-1, 1),
    "SUB": _monotone(operator.sub),
    "TANH": _monotone(math.tanh),
}


def _law_of(op: Op) -> _Law | None:
    if Trait.REARRANGES in op.traits:
        return lambda _, *xs: _joined(*xs)
    if Trait.MOVES in op.traits or Trait.CASTS in op.traits:
        return lambda _, *xs: xs[0]
    return _LAWS.get(op.name)


def _position_bounds(op: Op) -> Bounds:
    """Of an operation that gives positions or extents."""
    dims = getattr(op, _COUNTED.get(op.name, "x")).operand.dims
    return Bounds(0, max(dims) - (op.name != "SHAPE") if dims else INT32_MAX)


class _Step(NamedTuple):
    op: Op
    tensors: list[int]
    outputs: tuple[int, ...]

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def saturates(self) -> bool:
        return self.type == "CAST_INT64" and not self.op.pending and self.op.saturates


def _dtype_of(operand: Operand) -> np.dtype[np.generic] | None:
    """The type of a tensor of plain numbers."""
    return None if operand.quantized else known_dtype(operand.type)


class Ranges:
    """Follows values through the operations that are understood. Any other can give anything."""

    def __init__(
        self, graph: Graph, of: Iterable[int] | None = None, known: Mapping[int, Bounds] = {}
    ) -> None:
        """It finds the bounds `of` these operands, or else of all integers, from those `known`."""
        self.operands, self._known = graph.operands, known
        self._steps: list[_Step] = []
        self._lookups: list[_Step] = []
        integers = (i for i, o in enumerate(graph.operands) if o.type in (I32, TENSOR_INT64))
        wanted = set(integers if of is None else of)
        for operation in reversed(graph.operations):
            if wanted.isdisjoint(operation.outputs + operation.inputs) or not operation.is_declared:
                continue
            op = bind(graph, operation)
            step = _Step(op, op.tensor_indexes, operation.outputs)
            if step.type in ("GATHER", "GATHER_ND"):
                self._lookups.append(step)
            is_understood = step.type in _POSITIONS or _law_of(op)
            if is_understood and not wanted.isdisjoint(step.outputs):
                self._steps.append(step)
                read = () if step.type in _POSITIONS else step.tensors
                wanted.update(index for index in read if index not in known)
        self._steps.reverse()

    def bounds(self, known: Mapping[int, Bounds] = {}) -> dict[int, Bounds]:
        """The bounds of the constants and results that matter to integers."""
        found = {**self._known, **known}
        for index, _, bounds in self._results(found):
            found[index] = self._stored(index, bounds)
        return found

    def magnitudes(self, known: Mapping[int, Bounds] = {}) -> dict[int, float]:
        return {index: each.magnitude for index, each in self.bounds(known).items()}

    def beyond_int32(self, narrowed_inputs: Sequence[int]) -> set[int]:
        """The int64 results that int32 would change, given that these inputs are int32.

        An index may overflow, if it is then still out of range, so that both models fail.
        """
        limits, unsafe = self._index_limits(), set()

        def if_run_succeeds(index: int, bounds: Bounds) -> Bounds:
            limit = limits.get(index, math.inf)
            return Bounds(*(min(max(end, -limit), limit) for end in bounds))

        found = {index: if_run_succeeds(index, INT32) for index in narrowed_inputs}
        results = {index for step in self._steps for index in step.outputs}
        for index, step, bounds in self._results(found):
            bounds = self._stored(index, bounds)
            source = _dtype_of(step.op.x.operand) if Trait.CASTS in step.op.traits else None
            saturates = source is not None and source.kind == "f"
            if index in limits and (saturates or bounds.magnitude < 2**32 - limits[index]):
                bounds = if_run_succeeds(index, bounds)
            found[index] = bounds
            if not bounds.within(INT32):
                unsafe.add(index)
        others = (i for i, o in enumerate(self.operands) if i not in results and o.data is None)
        unsafe.update(index for index in others if index not in narrowed_inputs)
        return {index for index in unsafe if self.operands[index].type == TENSOR_INT64}

    def indexed_extents(self) -> set[int]:
        """The extents of the tensors in which indexes look something up."""
        return {n for step in self._lookups for n in self.operands[step.tensors[0]].dims or ()}

    def _results(self, found: dict[int, Bounds]) -> Iterator[tuple[int, _Step, Bounds]]:
        """Each result in turn. The caller adds it to `found` before it takes the next."""
        for step in self._steps:
            if (law := _law_of(step.op)) is None:  # it gives positions
                yield step.outputs[-1], step, _position_bounds(step.op)
                continue
            for index in (index for index in step.tensors if index not in found):
                found[index] = self._declared(index)
            bounds = law(step.op, *(found[index] for index in step.tensors))
            yield from ((index, step, bounds) for index in step.outputs)

    def _declared(self, index: int) -> Bounds:
        operand = self.operands[index]
        if operand.data is not None and (dtype := _dtype_of(operand)) is not None:
            return Bounds.of(operand.value(dtype))
        return self._stored(index, Bounds())

    def _stored(self, index: int, bounds: Bounds) -> Bounds:
        operand = self.operands[index]
        if isinstance(operand.type, OperandType) and operand.quantized:
            return _integers_of(operand.type.dtype)
        return Bounds() if (dtype := _dtype_of(operand)) is None else bounds.stored_as(dtype)

    def _index_limits(self) -> dict[int, float]:
        """For each tensor that ends up as indexes, a magnitude above which every run fails."""
        limits: dict[int, float] = {}
        for lookup in self._lookups:
            x, indices = lookup.tensors
            if dims := self.operands[x].dims:
                limits[indices] = max(dims)
        writers = {step.outputs[0]: step for step in self._steps}
        for step in reversed(self._steps):
            if (limit := limits.get(step.outputs[0])) is None:
                continue
            widens = Trait.CASTS in step.op.traits and self.operands[step.tensors[0]].type is I32
            if Trait.REARRANGES in step.op.traits or step.saturates or widens:
                limits |= dict.fromkeys(step.tensors, limit)
            elif step.type.startswith("SELECT"):  # `count_from_start`: x, or x plus a constant
                _, moved, x = step.tensors
                if (sum := writers.get(moved)) and sum.type == "ADD" and sum.tensors[0] == x:
                    limits[x] = limit + self._declared(sum.tensors[1]).magnitude
        return {index: limit for index, limit in limits.items() if limit < INT32_MAX}
