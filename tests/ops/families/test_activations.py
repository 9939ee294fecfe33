import math

import numpy as np
import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, halves, image, q8, s8

X = floats([-2, -0.5, 0.5, 2, 7])
LN3 = math.log(3)

EXAMPLES = [
    Example("RELU", [X], floats([0, 0, 0.5, 2, 7])),
    Example("RELU1", [X], floats([-1, -0.5, 0.5, 1, 1])),
    Example("RELU1", [s8([-9, 1, 9])], s8([-2, 1, 2]), label="signed"),
    Example("RELU6", [X], floats([0, 0, 0.5, 2, 6])),
    Example("RELU6", [q8([0, 9, 200])], q8([3, 9, 15]), label="q8"),
    Example("LOGISTIC", [floats([0, LN3, -LN3, -200])], floats([0.5, 0.75, 0.25, 0])),
    Example("LOGISTIC", [q8([2, 3, 4, 99], LN3)], q8([64, 128, 192, 255], 1 / 256, 0), label="q8"),
    Example("TANH", [halves([0, LN3, -LN3])], halves([0, 0.8, -0.8])),
    Example("TANH", [s8([-99, 0, 1], LN3)], s8([-128, 0, 102], 1 / 128), label="signed"),
    Example("HARD_SWISH", [floats([-4, -1.5, 1.5, 4])], floats([0, -0.375, 1.125, 4])),
    Example(
        "HARD_SWISH",
        [q8([64, 80, 104, 112, 128, 144, 152, 176, 192], 1 / 16, 128)],
        q8([128, 128, 122, 123, 128, 139, 146, 176, 192], 1 / 16, 128),
        label="q8",
    ),
    Example("ELU", [floats([-LN3, 0, 200])], floats([-2, 0, 200]), {"alpha": 3}),
    Example("ELU", [floats([-1, 200])], floats([0, 200]), {"alpha": 0}, "flat"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("scale", [0.001, 0.02, 0.1, 0.9])
@pytest.mark.parametrize("zero_point", [-128, -7, 127])
def test_every_stored_value_follows_the_real_function(scale, zero_point):
    stored = np.arange(-128, 128)
    x = (stored - zero_point) * scale
    for type, real, like, allowed in [
        ("LOGISTIC", 1 / (1 + np.exp(-x)), s8([0], 1 / 256, -128), 0.501),
        ("TANH", np.tanh(x), s8([0], 1 / 128), 0.501),
        ("HARD_SWISH", x * np.clip(x + 3, 0, 6) / 6, s8([0], scale * 0.7, -20), 0.6),
    ]:
        actual = evaluate(type, s8(stored, scale, zero_point), like=like)
        steps = np.clip(real / like.scale + like.zero_point, -128, 127)
        assert np.abs(actual - steps).max() <= allowed, type


def test_refusals():
    assert_refused("rank", "LOGISTIC", image(X[:4], 1, 1, 2, 1, 2))
    assert_refused("fixed_quantization", "TANH", q8([1]))
    assert_refused("same_quantization", "RELU", q8([1]), like=q8([0], 1))
    assert_refused("input_scale_not_tiny", "TANH", s8([1], 1e-9), like=s8([0], 1 / 128))
    assert_refused("output_scale_not_tiny", "HARD_SWISH", s8([1], 64), like=s8([0]))
