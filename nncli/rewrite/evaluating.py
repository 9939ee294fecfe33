"""Computing an operation before the run, on constants or on formulas of symbolic extents."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from nncli.model import Array, Graph, Operand, known_dtype
from nncli.model.extents import at_least, is_fixed, maximum, minimum
from nncli.ops import Op, Trait, bind, check
from nncli.ops.launch import launcher
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN

MOST_SYMBOLIC_ELEMENTS = 128


def _equal(a: int, b: int) -> int:
    return at_least(a, b) + at_least(b, a) - 1


def _select(condition: int, a: int, b: int) -> int:
    return b + condition * (a - b)


# A boolean is 0 or 1.
FORMULAS: dict[str, Callable[..., int]] = {
    "ABS": abs,
    "ADD": lambda a, b: a + b,
    "DIV": lambda a, b: a // b if b else 0,
    "EQUAL": _equal,
    "FLOOR_MOD": lambda a, b: a % b if b else 0,
    "GREATER": lambda a, b: at_least(a, b + 1),
    "GREATER_EQUAL": at_least,
    "LESS": lambda a, b: at_least(b, a + 1),
    "LESS_EQUAL": lambda a, b: at_least(b, a),
    "LOGICAL_AND": minimum,
    "LOGICAL_NOT": lambda x: 1 - x,
    "LOGICAL_OR": maximum,
    "MAXIMUM": maximum,
    "MINIMUM": minimum,
    "MUL": lambda a, b: a * b,
    "NEG": lambda x: -x,
    "NOT_EQUAL": lambda a, b: 1 - _equal(a, b),
    "SELECT": _select,
    "SELECT_V2": _select,
    "SIGN": lambda x: at_least(x, 1) - at_least(-1, x),
    "SUB": lambda a, b: a - b,
}
REDUCTIONS = {
    "REDUCE_ALL": "MINIMUM",
    "REDUCE_ANY": "MAXIMUM",
    "REDUCE_MAX": "MAXIMUM",
    "REDUCE_MIN": "MINIMUM",
    "REDUCE_PROD": "MUL",
    "REDUCE_SUM": "ADD",
}


def checked(op: Op) -> Op:
    """Infers its results' shapes, or raises the first `Violation`."""
    for violation in check(op):
        raise violation
    return op


def constant_results(op: Op) -> Sequence[Array]:
    """The results of a checked operation whose inputs are all constants."""
    with np.errstate(all="ignore"):
        results = launcher(op)(*(value and value.constant for value in op.tensors))
    return [results] if op.has_one_output() else results


def graph_results(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a small graph of standard operations, with fixed shapes and no subgraphs."""
    operands = list(graph.operands)
    for index, array in zip(graph.inputs, inputs, strict=True):
        operands[index] = operands[index].holding(array)
    for operation in graph.operations:
        op = checked(bind(replace(graph, operands=tuple(operands)), operation))
        for index, result in zip(operation.outputs, constant_results(op), strict=True):
            operands[index] = operands[index].holding(result)
    return [operands[index].value() for index in graph.outputs]


def takes_formulas(op: Op) -> bool:
    """Whether it is arithmetic on a few plain integers, which `symbolic_results` can follow."""

    def is_small(operand: Operand, shape: Any) -> bool:
        dtype = known_dtype(operand.type)
        is_plain = dtype is not None and dtype.kind in "ib" and not operand.scale
        is_known = shape is not None and None not in shape and is_fixed(*shape)
        return is_plain and is_known and 0 < np.prod(shape) <= MOST_SYMBOLIC_ELEMENTS

    has_formula = op.name in FORMULAS or op.name in REDUCTIONS or Trait.CASTS in op.traits
    is_followed = has_formula or Trait.MOVES in op.traits
    if (indices := op.operand("indices")) and indices.data is None:
        return False
    values = [value for value in (*op.tensors, *op.results) if value]
    return is_followed and all(is_small(v.operand, v.stored_shape) for v in values)


def symbolic_results(op: Op, arrays: Sequence[Array]) -> Sequence[Array]:
    """The results of an operation that `takes_formulas`, as arrays of ints and extents."""
    if Trait.MOVES in op.traits:  # its kernel moves formulas as it does numbers
        results = op.kernel()(*arrays)
        return [results] if op.has_one_output() else results
    arrays = [(x.astype(int) if x.dtype == bool else x).astype(object) for x in arrays]
    if op.name in REDUCTIONS:
        combine = np.frompyfunc(FORMULAS[REDUCTIONS[op.name]], 2, 1)
        total = reduce(
            lambda x, axis: combine.reduce(x, axis, keepdims=True), op.reduced_axes, *arrays
        )
        return [total.reshape(op.y.dims)]
    formula = _conversion(op) if Trait.CASTS in op.traits else FORMULAS[op.name]
    return [np.frompyfunc(formula, len(arrays), 1)(*arrays)]


def _conversion(op: Op) -> Callable[[int], int]:
    """Arithmetic on extents is taken to stay within int32. Constants beside it may not."""

    def narrowed(x: int) -> int:
        if not is_fixed(x):
            return x
        is_saturating = op.name == "CAST" or op.saturates
        return min(max(x, INT32_MIN), INT32_MAX) if is_saturating else int(np.int64(x).astype("i4"))

    if op.y.dtype == bool:
        return lambda x: 1 - _equal(x, 0)
    return narrowed if op.y.dtype == np.int32 else lambda x: x
