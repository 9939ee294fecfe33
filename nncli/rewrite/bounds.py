"""The range of each integer in a graph, for all of its inputs."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nncli.model import TENSOR_INT64, Array, Graph, Operand, OperandType
from nncli.ops import Op, Trait, bind
from nncli.ops.arguments import I32
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN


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
# Each is at its lowest and highest where its inputs are.
_MONOTONE: dict[str, Callable[..., float]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": lambda a, b: a * b if a and b else 0,
    "MAXIMUM": max,
    "MINIMUM": min,
    "NEG": operator.neg,
    "FLOOR": lambda x: float(np.floor(x)),
    "ROUND": lambda x: float(np.rint(x)),
    "SIGN": lambda x: (x > 0) - (x < 0),
    "RELU": lambda x: max(x, 0),
    "RELU1": lambda x: min(max(x, -1), 1),
    "RELU6": lambda x: min(max(x, 0), 6),
    "LOGISTIC": lambda x: (1 + math.tanh(x / 2)) / 2,
    "TANH": math.tanh,
}
_WITHIN = {"ATAN2": Bounds(-math.pi, math.pi), "COS": Bounds(-1, 1), "SIN": Bounds(-1, 1)}


def _hull(*numbers: float) -> Bounds:
    return Bounds(min(numbers), max(numbers))


def result_bounds(declaration: type[Op], xs: Sequence[Bounds]) -> Bounds:
    """The bounds of an operation's result, before it is stored in its type."""
    type, traits = declaration.name, declaration.traits
    if Trait.REARRANGES in traits or type.startswith("SELECT"):
        chosen = xs[1:] if type.startswith("SELECT") else xs
        return _hull(*(end for x in chosen for end in x))
    if Trait.MOVES in traits or Trait.CASTS in traits or type in ("REDUCE_MAX", "REDUCE_MIN"):
        return xs[0]
    if type == "ABS":
        return Bounds(0, xs[0].magnitude)
    if type == "FLOOR_MOD":
        return _hull(0, *xs[1])
    if type in _WITHIN:
        return _WITHIN[type]
    if type in _MONOTONE:
        ends = [_MONOTONE[type](*corner) for corner in product(*xs)]
        return Bounds() if any(map(math.isnan, ends)) else _hull(*ends)
    return Bounds()


_NAMED = {*_POSITIONS, *_MONOTONE, *_WITHIN, "ABS", "CUMSUM", "DIV", "FLOOR_MOD", "PAD", "PAD_V2"}
_NAMED |= {"REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM", "SCATTER_ND", "SELECT", "SELECT_V2"}


def _is_understood(op: Op) -> bool:
    return op.name in _NAMED or Trait.MOVES in op.traits or Trait.CASTS in op.traits


def _position_bounds(op: Op) -> Bounds:
    """Of an operation that gives positions or extents."""
    dims = getattr(op, _COUNTED.get(op.name, "x")).operand.dims
    return Bounds(0, max(dims) - (op.name != "SHAPE") if dims else INT32_MAX)


def _value_bounds(op: Op, xs: Sequence[Bounds], is_float: bool) -> Bounds:
    """Like `result_bounds`, with what the operation's parameters and shapes add."""
    if op.name in ("PAD", "PAD_V2"):
        is_known = "value" not in op.pending and not math.isnan(op.fill)
        return _hull(op.fill, *xs[0]) if is_known else Bounds()
    if op.name == "SCATTER_ND":
        picks = not op.pending and op.combination.name not in ("ADD", "MUL")
        return _hull(*xs[0], *xs[2]) if picks else Bounds()
    if op.name in ("CUMSUM", "REDUCE_SUM"):
        if is_float or op.pending or (dims := op.x.operand.dims) is None:
            return Bounds()
        axes = [op.axis] if op.name == "CUMSUM" else op.reduced_axes
        return _hull(0, *(end * math.prod(dims[axis] for axis in axes) for end in xs[0]))
    if op.name == "DIV" and not is_float:
        is_natural = min(xs[0].low, xs[1].low) >= 0
        return Bounds(0 if is_natural else -xs[0].magnitude, xs[0].magnitude)
    bounds = result_bounds(type(op), xs)
    has_activation = is_float and op.name in ("ADD", "MUL", "SUB")  # which moves it toward 0
    return _hull(0, *bounds) if has_activation else bounds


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


def dtype_of(operand: Operand) -> np.dtype[np.generic] | None:
    """The type of a tensor of plain numbers."""
    if operand.type == TENSOR_INT64:
        return np.dtype(np.int64)
    if isinstance(operand.type, OperandType) and not operand.quantized:
        return operand.type.dtype
    return None


def magnitudes(bounds: Mapping[int, Bounds]) -> dict[int, float]:
    return {index: each.magnitude for index, each in bounds.items()}


class Ranges:
    """Follows values through the operations that are understood. Any other can give anything."""

    def __init__(self, graph: Graph) -> None:
        self.operands = graph.operands
        self._steps: list[_Step] = []
        self._lookups: list[_Step] = []
        wanted = {i for i, o in enumerate(graph.operands) if o.type in (I32, TENSOR_INT64)}
        for operation in reversed(graph.operations):
            if wanted.isdisjoint(operation.outputs + operation.inputs) or not operation.is_declared:
                continue
            op = bind(graph, operation)
            step = _Step(op, op.tensor_indexes, operation.outputs)
            if step.type in ("GATHER", "GATHER_ND"):
                self._lookups.append(step)
            if _is_understood(op) and not wanted.isdisjoint(step.outputs):
                self._steps.append(step)
                wanted.update(() if step.type in _POSITIONS else step.tensors)
        self._steps.reverse()

    def bounds(self, known: Mapping[int, Bounds] = {}) -> dict[int, Bounds]:
        """The bounds of the constants and results that matter to integers."""
        found = dict(known)
        for index, _, bounds in self._results(found):
            found[index] = self._stored(index, bounds)
        return found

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
            source = dtype_of(step.op.x.operand) if Trait.CASTS in step.op.traits else None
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
            if step.type in _POSITIONS:
                yield step.outputs[-1], step, _position_bounds(step.op)
                continue
            for index in (index for index in step.tensors if index not in found):
                found[index] = self._declared(index)
            xs, dtype = [found[i] for i in step.tensors], dtype_of(self.operands[step.outputs[0]])
            bounds = _value_bounds(step.op, xs, dtype is not None and dtype.kind == "f")
            yield from ((index, step, bounds) for index in step.outputs)

    def _declared(self, index: int) -> Bounds:
        operand = self.operands[index]
        if operand.data is not None and (dtype := dtype_of(operand)) is not None:
            return Bounds.of(operand.value(dtype))
        return self._stored(index, Bounds())

    def _stored(self, index: int, bounds: Bounds) -> Bounds:
        operand = self.operands[index]
        if isinstance(operand.type, OperandType) and operand.quantized:
            return _integers_of(operand.type.dtype)
        return Bounds() if (dtype := dtype_of(operand)) is None else bounds.stored_as(dtype)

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
