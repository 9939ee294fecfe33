"""Values that deserve a look whatever the tolerance: NaN, infinity and float16 overflow."""

from enum import StrEnum

import numpy as np

from nncli.checking.comparison.rounding import FLOATS
from nncli.checking.tolerance import peak
from nncli.checking.tracing import Trace, result_in
from nncli.model import Array, Graph, Operation
from nncli.ops.catalog import own_declaration

FLOAT16_MAX = 65504.0


class Flag(StrEnum):
    NAN = "nan"
    INFINITY = "infinity"
    FLOAT16_OVERFLOW = "float16_overflow"
    BEYOND_FLOAT16 = "beyond_float16"  # it did not overflow, but a relaxed model may
    REFERENCE_NAN = "reference_nan"
    REFERENCE_INFINITY = "reference_infinity"


def flags_of(
    graph: Graph, operation: Operation, index: int, seen: list[Array], trace: Trace, relaxed: bool
) -> list[Flag]:
    """Finds the flags of operand `index`.

    `seen` are the device's values for it, and `trace` has the reference's values.
    """
    expected = result_in(trace, index)
    if expected.dtype.kind != "f":
        return []
    read = _floats_read(graph, operation, trace)
    if expected.dtype == np.float16:
        overflowed = _overflowed_in_float16(operation, read, [expected, *seen])
    else:
        too_large = any(map(_exceeds_float16, [expected, *read]))
        overflowed = too_large and any(_hit_the_limit(actual, expected) for actual in seen)
    raised = {
        Flag.NAN: any(np.isnan(actual).any() for actual in seen),
        Flag.INFINITY: any(np.isinf(actual).any() for actual in seen),
        Flag.FLOAT16_OVERFLOW: overflowed,
        Flag.BEYOND_FLOAT16: relaxed and not overflowed and _exceeds_float16(expected),
        Flag.REFERENCE_NAN: np.isnan(expected).any(),
        Flag.REFERENCE_INFINITY: np.isinf(expected).any(),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _floats_read(graph: Graph, operation: Operation, trace: Trace) -> list[Array]:
    operands = zip(operation.inputs, graph.select(operation.inputs), strict=True)
    arrays = (
        trace.get(i) if o.data is None else o.value() for i, o in operands if o.type in FLOATS
    )
    return [array for array in arrays if array is not None]


def _exceeds_float16(array: Array) -> bool:
    return peak(array) > FLOAT16_MAX


def _hit_the_limit(actual: Array, expected: Array) -> bool:
    """Whether a value overflowed float16. Some devices then saturate, and others give infinity."""
    if actual.shape != expected.shape:
        return False
    at_limit = ~np.isfinite(actual) | (np.abs(actual) == FLOAT16_MAX)
    return bool((at_limit & np.isfinite(expected) & (actual != expected)).any())


def _overflowed_in_float16(operation: Operation, read: list[Array], results: list[Array]) -> bool:
    """Whether an infinity came from finite values, other than by dividing by zero."""
    declaration = own_declaration(operation.type)
    if declaration and declaration.pole and not all(array.all() for array in read):
        return False
    return any(np.isinf(r).any() for r in results) and all(np.isfinite(a).all() for a in read)
