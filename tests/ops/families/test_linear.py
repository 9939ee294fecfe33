import numpy as np
import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, i32, q8, s8

A, B = floats([[1, 2, 3], [4, 5, 6]]), floats([[1, 0], [0, 1], [1, -1]])
PRODUCT = floats([[4, -1], [10, -1]])
BOTH = {"transpose_a": True, "transpose_b": True}

EXAMPLES = [
    Example("FULLY_CONNECTED", [[[1.0, 2]], [[1.0, 2], [3, -4]], [0.0, 0]], floats([[5, -5]])),
    Example(
        "FULLY_CONNECTED",
        [A.reshape(3, 1, 2), B.T, floats([1, 0])],
        floats([[5, 0], [6, 0]]),
        {"activation": "RELU6"},
        "flattens",
    ),
    Example(
        "FULLY_CONNECTED",
        [q8([[4, 5]]), q8([[4, 5], [0, 3]]), i32([0, -1], 0.25)],
        q8([[12, 9]], 1, 10),
        label="two-roundings",
    ),
    Example("BATCH_MATMUL", [A, B], PRODUCT),
    Example("BATCH_MATMUL", [[A.T, -A.T], [B.T, B.T]], floats([PRODUCT, -PRODUCT]), BOTH, "both"),
    Example("BATCH_MATMUL", [[[2**30 + 1, 1]], [[1], [2]]], [[2**30 + 3]], label="integers"),
    Example(
        "BATCH_MATMUL",
        [s8(A + 2, 0.5, 2), s8(B - 1, 0.5, -1)],
        s8(2 * PRODUCT + 5, 0.125, 5),
        label="signed",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_sums_past_the_integers_of_float32_are_exact():
    x, filter = q8(np.full((1, 1001), 255), 1, 0), q8(np.full((1, 1001), 255), 1, 0)
    bias = i32([7 - 1001 * 255 * 255], 1)
    assert evaluate("FULLY_CONNECTED", x, filter, bias).tolist() == [[7]]


def test_refusals():
    assert_refused("whole_rows", "FULLY_CONNECTED", PRODUCT, A, floats([0, 0]))
    assert_refused("bias_per_channel", "FULLY_CONNECTED", A, A, floats([0]))
    assert_refused("bias_scale_is_product", "FULLY_CONNECTED", q8(A), q8(A), i32([0, 0], 0.5))
    assert_refused("matrices_fit", "BATCH_MATMUL", A, A)
    assert_refused("same_batch", "BATCH_MATMUL", [A, A], [B])
