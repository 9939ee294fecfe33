import math

import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, floats, q8, s8

A, B = floats([1, 2, 3, math.nan]), floats([2])
P, Q = [[False], [True]], [False, True]

EXAMPLES = [
    Example("EQUAL", [A, B], [False, True, False, False]),
    Example("EQUAL", [q8([5, 6]), q8([14], 0.25, 10)], [True, False], label="real-values"),
    Example("NOT_EQUAL", [A, B], [True, False, True, True]),
    Example("GREATER", [A, B], [False, False, True, False]),
    Example("GREATER", [[2**24 + 1], [2**24]], [True], label="integers"),
    Example("GREATER_EQUAL", [A, B], [False, True, True, False]),
    Example("LESS", [A, B], [True, False, False, False]),
    Example("LESS", [P, Q], [[False, True], [False, False]], label="booleans"),
    Example("LESS_EQUAL", [A, B], [True, True, False, False]),
    Example("LOGICAL_AND", [P, Q], [[False, False], [False, True]]),
    Example("LOGICAL_OR", [P, Q], [[False, True], [True, True]]),
    Example("LOGICAL_NOT", [Q], [True, False]),
    Example("SELECT", [Q, floats([1, 2]), floats([3, 4])], floats([3, 2])),
    Example("SELECT", [Q, s8([0, 6]), s8([100, 0], 2)], s8([127, 4], 1, 1), label="rescaled"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_select_does_not_broadcast():
    assert_refused("same_shape", "SELECT", Q, A[:2], B, like=B)
