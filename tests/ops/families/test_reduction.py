import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, floats, q8, s8

M = floats([[1, 3], [5, 7]])
TRUTHS = [[True, False], [True, True], [False, False]]

EXAMPLES = [
    Example("MEAN", [M], floats([2, 6]), {"axes": [1]}),
    Example("MEAN", [M], floats([[4]]), {"axes": [0, -1, 1], "keep_dims": 1}, "repeats"),
    Example("MEAN", [s8([[1, 2], [-1, -2]])], s8([1, -1]), {"axes": [1]}, "toward-zero"),
    Example("REDUCE_SUM", [M], floats([16]), {"axes": [0, 1]}),
    Example("REDUCE_PROD", [M], floats([[5, 21]]), {"axes": [0], "keep_dims": True}),
    Example("REDUCE_PROD", [floats([3e38, 3e38, 0])], floats([0]), {"axes": [0]}, "zero"),
    Example("REDUCE_MAX", [M], floats([3, 7]), {"axes": [-1]}),
    Example("REDUCE_MIN", [q8(M)], q8([1, 3]), {"axes": [0]}),
    Example("REDUCE_ALL", [TRUTHS], [False, True, False], {"axes": [1]}),
    Example("REDUCE_ANY", [TRUTHS], [True, True, False], {"axes": [1]}),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_refusals():
    assert_refused("axis_in_range", "REDUCE_SUM", M, axes=[0, -3])
    assert_refused("same_quantization", "MEAN", s8(M), like=s8([0], 0.0625), axes=[0])
