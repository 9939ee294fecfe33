import numpy as np
import pytest

from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, halves, image, q8, s8

LRN = "LOCAL_RESPONSE_NORMALIZATION"
ROOT = {"bias": 0, "alpha": 1, "beta": 0.5}

EXAMPLES = [
    Example("L2_NORMALIZATION", [floats([[3, -4], [0, 0]])], floats([[0.6, -0.8], [0, 0]])),
    Example(
        "L2_NORMALIZATION",
        [q8([[13, 10, 11], [6, 10, 10]], 0.5, 10)],
        q8([[205, 128, 255], [26, 128, 128]], 1 / 128, 128),
        {"axis": 0},
        "q8",
    ),
    Example(
        LRN,
        [floats([1, 2, 3])],
        floats([1 / 11, 2 / 29, 3 / 27]),
        {"radius": 1, "bias": 1, "alpha": 2, "beta": 1},
    ),
    Example(
        LRN, [halves([[3], [4]])], halves([[0.6], [0.8]]), ROOT | {"radius": 9, "axis": 0}, "wide"
    ),
    Example(
        "INSTANCE_NORMALIZATION",
        [image([1, 5, 7, 5], 1, 1, 2, 2)],
        image([-5, 1, 7, 1], 1, 1, 2, 2),
        {"gamma": 10, "beta": 1, "epsilon": 16},
    ),
    Example(
        "INSTANCE_NORMALIZATION",
        [image([1, 5, 7, 5], 1, 2, 1, 2)],
        image([-1, 1, 1, -1], 1, 2, 1, 2),
        {"epsilon": 0, "nchw": True},
        "nchw",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("length", [2, 50, 100_000])
def test_quantized_l2_normalization_gives_the_nearest_step(length):
    x = np.random.default_rng(length).integers(-128, 128, (3, length))
    real = 128 * (x - 90) / np.linalg.norm(x - 90, axis=1, keepdims=True)
    actual = evaluate("L2_NORMALIZATION", s8(x, 0.1, 90), like=s8([0], 1 / 128))
    assert np.abs(actual - real.clip(-128, 127)).max() <= 0.751  # two roundings


def test_refusals():
    assert_refused("fixed_quantization", "L2_NORMALIZATION", s8([1]))
    assert_refused("axis_in_range", LRN, floats([1]), radius=1, axis=1, **ROOT)
