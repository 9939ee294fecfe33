import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, floats, q8, s8

M = floats([[1, 9, 9], [4, 2, 2]])

EXAMPLES = [
    Example("ARGMAX", [M], [1, 0], {"axis": -1}),
    Example("ARGMAX", [s8([-1, 5, 2])], [1], {"axis": 0}, "vector"),
    Example("ARGMIN", [M], [0, 1, 1], {"axis": 0}),
    Example("TOPK_V2", [M], (floats([[9, 9], [4, 2]]), [[2, 1], [0, 2]]), {"k": 2}),
    Example("TOPK_V2", [q8([0, 255, 7])], (q8([255, 7, 0]), [1, 2, 0]), {"k": 3}, "all"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_refusals():
    assert_refused("k_fits", "TOPK_V2", M, like=(M, [0]), k=4)
    assert_refused("axis_in_range", "ARGMIN", M, like=[0], axis=2)
