"""Android's accuracy criteria for random graphs."""

import math
from typing import NamedTuple

import numpy as np

from nncli.checking.tolerance import EXACT, ONE_STEP, Mismatch, Tolerance, mismatch
from nncli.model import Array, OperandType
from nncli.ops.traits import Accuracy

SMALL_GRAPH_OPERATIONS = 5
FEWEST_FOR_STATISTICS = 10
WRONG_BOOLEAN_SHARE = 0.1
LARGEST_COMPARED = {4: 1e3, 2: 1e2}  # keyed by the float's size in bytes


class Limits(NamedTuple):
    bias: float
    mse: float
    atol: float  # for floats, also the relative tolerance


class Criteria(NamedTuple):
    name: str
    float32: Limits
    float16: Limits
    quantized: Limits


def _criteria(name: str, *limits: tuple[float, float, float]) -> Criteria:
    return Criteria(name, *(Limits(*each) for each in limits))


STRICT = _criteria("strict", (1e-7, 1e-10, 1e-6), (1e-4, 1e-8, 1e-3), (0.1, 0.1, 1))
MEDIUM = _criteria("medium", (1e-6, 1e-8, 1e-5), (1e-3, 1e-5, 1e-2), (1.2, 1.2, 2))
RELAXED = _criteria("relaxed", (3e-5, 1e-6, 1e-3), (5e-3, 1e-3, 1), (1.5, 1.5, 10))
CONVOLUTION = _criteria("convolution", (4e-4, 1e-5, 2e-2), (5e-2, 1e-2, 1), (1.5, 1.5, 10))
SMALL_GRAPH = _criteria("small graph", (4e-4, 1e-5, 1e-2), (5e-2, 1e-2, 1), (2, 2, 12))
LARGE_GRAPH = _criteria("large graph", (1e-2, 1e-4, 1e-1), (1e-1, 5e-2, 1), (2, 2, 12))
OF_OPERATIONS = {
    Accuracy.STRICT: STRICT,
    Accuracy.MEDIUM: MEDIUM,
    Accuracy.RELAXED: RELAXED,
    Accuracy.CONVOLUTION: CONVOLUTION,
}


def criteria_of_graph(operations: int) -> Criteria:
    return SMALL_GRAPH if operations <= SMALL_GRAPH_OPERATIONS else LARGE_GRAPH


def breach(
    actual: Array, expected: Array, type: OperandType, criteria: Criteria
) -> Mismatch | None:
    """Describes how a tensor fails the criteria, or gives None if it passes."""
    kind = type.dtype.kind
    if actual.shape != expected.shape:
        return mismatch(actual, expected, EXACT)
    if kind == "b":
        found = mismatch(actual, expected, EXACT)
        allowed = math.ceil(WRONG_BOOLEAN_SHARE * expected.size)
        return found if found and found.count > allowed else None
    if type.is_quantized:
        limits = criteria.quantized
        differences = actual.astype(np.float64) - expected
        found = mismatch(actual, expected, Tolerance(limits.atol, 0))
        return found or _statistical_breach(differences, limits)
    if kind != "f":
        return mismatch(actual, expected, ONE_STEP)

    limits = criteria.float16 if type.dtype.itemsize == 2 else criteria.float32
    compared = np.abs(expected) <= LARGEST_COMPARED[type.dtype.itemsize]
    tolerance = Tolerance(limits.atol, limits.atol)
    if found := mismatch(np.where(compared, actual, expected), expected, tolerance):
        return found
    wanted = expected[compared].astype(np.float64)
    return _statistical_breach((actual[compared] - wanted) / np.maximum(1, np.abs(wanted)), limits)


def _statistical_breach(differences: Array, limits: Limits) -> Mismatch | None:
    if differences.size < FEWEST_FOR_STATISTICS:
        return None
    for what, amount, limit in (
        ("bias", differences.mean(), limits.bias),
        ("mean squared error", np.square(differences).mean(), limits.mse),
    ):
        if abs(amount) > limit:
            message = f"the {what} of {differences.size} elements is {amount:.3g}"
            count = int(np.count_nonzero(differences))
            return Mismatch(f"{message}, but the limit is {limit:g}", count=count)
    return None
