import numpy as np
import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, halves, q8, s8

LARGEST = np.finfo(np.float32).max

EXAMPLES = [
    Example("ADD", [floats([[1], [2]]), floats([10, 20])], floats([[11, 21], [12, 22]])),
    Example("ADD", [floats([LARGEST]), floats([LARGEST])], floats([LARGEST]), label="overflow"),
    Example("ADD", [q8([5, 255]), q8([14, 255], 0.25, 10)], q8([9, 255], 0.25, 1), label="q8"),
    Example("ADD", [[2**31 - 1], [1]], [-(2**31)], label="wraps"),
    Example("SUB", [halves([1, 9]), halves([2])], halves([0, 6]), {"activation": "RELU6"}),
    Example("SUB", [s8([4, -4]), s8([1], 1)], s8([1, -3], 1), label="signed"),
    Example("MUL", [floats([3, -0.25]), floats([2])], floats([1, -0.5]), {"activation": "RELU1"}),
    Example("MUL", [s8([5, -5]), s8([1])], s8([2, -1], 1), label="two-roundings"),
    Example("DIV", [floats([1, -3]), floats([2])], floats([0.5, -1.5])),
    Example("DIV", [[7, -7, 7], [2, 2, 0]], [3, -4, 0], label="integers"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize(("type", "sign"), [("ADD", 1), ("SUB", -1)])
def test_every_pair_of_bytes_gives_the_nearest_step(type, sign):
    a, b = np.arange(256)[:, None], np.arange(256)
    actual = evaluate(type, q8(a, 0.031, 100), q8(b, 0.017, 140), like=q8([0], 0.043, 120))
    real = ((a - 100) * 0.031 + sign * (b - 140) * 0.017) / 0.043 + 120
    assert np.abs(actual - real.clip(0, 255)).max() <= 0.501


def test_refusals():
    assert_refused("broadcast", "ADD", floats([1, 2]), floats([1, 2, 3]))
    assert_refused("integers_have_no_activation", "SUB", [1], [1], activation="RELU")
    assert_refused("output_scale_not_tiny", "ADD", q8([1]), q8([1]), like=q8([0], 1e-7))
    assert_refused("output_scale_above_product", "MUL", q8([1]), q8([1]), like=q8([0], 0.25))
