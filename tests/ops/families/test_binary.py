import math

import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, floats, q8, s8

EXAMPLES = [
    Example("POW", [floats([-2, 0.5, 3]), floats([3])], floats([-8, 0.125, 27])),
    Example(
        "POW", [floats([-1, 0]), floats([0.5, -1])], floats([math.nan, math.inf]), label="edges"
    ),
    Example("MAXIMUM", [[[1], [4]], [2, 5]], [[2, 5], [4, 5]]),
    Example("MAXIMUM", [q8([3, 23]), q8([2], 2, 0)], q8([5, 11], 1, 1), label="rescaled"),
    Example("MINIMUM", [floats([1, 4]), floats([2])], floats([1, 2])),
    # −0.5 + 10 rounds to 10; rounding before adding the zero point would give 9.
    Example("MINIMUM", [s8([-1]), s8([9])], s8([10], 1, 10), label="tie"),
    Example("PRELU", [floats([[-4, -4], [0, 2]]), floats([0.5, 2])], floats([[-2, -8], [0, 2]])),
    Example(
        "PRELU",
        [q8([120, 128, 132, 255], 0.5, 128), q8([52], 0.25, 50)],
        q8([112, 120, 128, 255], 0.25, 120),
        label="q8",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_shapes_must_broadcast():
    assert_refused("broadcast", "PRELU", floats([1, 2]), floats([1, 2, 3]))
