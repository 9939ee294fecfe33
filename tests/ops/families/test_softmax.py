import math

import numpy as np
import pytest

from nncli.graph import validate
from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, q8, s8

LOGS = np.log(floats([[1, 3], [1, 1]]))

EXAMPLES = [
    Example("SOFTMAX", [LOGS + 100], floats([[0.25, 0.75], [0.5, 0.5]])),
    Example("SOFTMAX", [LOGS], floats([[0.5, 0.9], [0.5, 0.1]]), {"beta": 2, "axis": 0}, "axis"),
    Example(
        "SOFTMAX",
        [q8([[0, 1], [0, 255]], math.log(3))],
        q8([[64, 192], [0, 255]], 1 / 256, 0),
        label="q8",
    ),
    Example("SOFTMAX", [s8([5, 5, 5, 5])], s8([-64] * 4, 1 / 256, -128), label="signed"),
    Example("LOG_SOFTMAX", [LOGS], np.log(floats([[0.1, 0.9], [0.5, 0.5]])), {"beta": 2}),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("scale", [1e-4, 0.02, 0.3, 40])
@pytest.mark.parametrize("length", [3, 100, 600, 20_000])
def test_quantized_softmax_gives_the_nearest_step(scale, length):
    x = np.random.default_rng(length).integers(0, 256, (4, length))
    powers = np.exp((x - x.max(1, keepdims=True)) * scale)
    real = np.minimum(256 * powers / powers.sum(1, keepdims=True), 255)
    actual = evaluate("SOFTMAX", q8(x, scale), like=q8([0], 1 / 256, 0))
    assert np.abs(actual - real).max() <= 0.51


@pytest.mark.parametrize(("rank", "level"), [(1, 3), (2, 1), (3, 3), (4, 1)])
def test_ranks_1_and_3_came_later(rank, level):
    x = np.ones([1] * rank, np.float32)
    assert validate(Example("SOFTMAX", [x], x).model()).feature_level == level


def test_refusals():
    assert_refused("range", "SOFTMAX", LOGS, beta=0)
    assert_refused("axis_in_range", "LOG_SOFTMAX", LOGS, axis=2)
    assert_refused("fixed_quantization", "SOFTMAX", q8([1]))
    like = q8([0], 1 / 256, 0)
    assert_refused("input_scale_not_tiny", "SOFTMAX", q8([1], 1e-9), like=like)
