from dataclasses import replace

import numpy as np
import pytest

from nncli.ops import bind, check
from tests.ops import oracles
from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, image, q8, s8

NINE = image(range(1, 10), 1, 3, 3, 1)
WINDOW = {"filter_w": 2, "filter_h": 2, "padding": "VALID"}
HALVING = WINDOW | {"padding": "SAME", "stride_w": 2, "stride_h": 2}
PAIRS = WINDOW | {"filter_h": 1, "stride_w": 2}

EXAMPLES = [
    Example("AVERAGE_POOL_2D", [NINE], image([3, 4.5, 7.5, 9], 1, 2, 2, 1), HALVING),
    Example(
        "AVERAGE_POOL_2D",
        [s8([[[[1, 2, -1, -2]]]])],
        s8([[[[2, -2]]]]),
        PAIRS | {"nchw": True},
        "ties",
    ),
    Example("MAX_POOL_2D", [-NINE], image([-1, -3, -7, -9], 1, 2, 2, 1), HALVING),
    Example(
        "MAX_POOL_2D",
        [q8([[[[1], [2], [4], [99]]]])],
        q8([[[[3], [15]]]]),
        PAIRS | {"activation": "RELU6"},
        "clamped",
    ),
    Example("L2_POOL_2D", [image([1, -7, 0, 0], 1, 1, 4, 1)], image([5, 0], 1, 1, 2, 1), PAIRS),
]
FOLDS = {
    "AVERAGE_POOL_2D": np.mean,
    "MAX_POOL_2D": np.max,
    "L2_POOL_2D": lambda values, axis: np.sqrt(np.mean(np.square(values), axis)),
}


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("type", FOLDS)
@pytest.mark.parametrize("seed", range(12))
def test_any_window_agrees_with_a_loop(type, seed):
    random = np.random.default_rng(seed)
    window, strides = random.integers(1, 7, 2), random.integers(1, 4, 2)
    before, after = random.integers(0, window, (2, 2))
    size = np.maximum(window - before - after, random.integers(1, 6, 2))
    x = floats(random.normal(size=(2, *size, 3)))
    names = "filter_h filter_w stride_h stride_w pad_top pad_left pad_bottom pad_right"
    named = dict(zip(names.split(), [*window, *strides, *before, *after], strict=True))

    actual = evaluate(type, x, **named)

    assert actual.shape[1:3] == tuple((size + before + after - window) // strides + 1)
    seen = {}
    for position, _, pixel in oracles.taps(size, actual.shape[1:3], window, strides, before):
        seen.setdefault(position, []).append(x[:, *pixel])
    for position, pixels in seen.items():
        np.testing.assert_allclose(actual[:, *position], FOLDS[type](pixels, 0), atol=1e-5)


def test_a_window_far_larger_than_the_image_needs_no_memory():
    huge = {"filter_w": 2**31 - 1, "filter_h": 2**31 - 1, "padding": "SAME"}
    assert evaluate("AVERAGE_POOL_2D", NINE, **huge).ravel().tolist() == [5] * 9


@pytest.mark.parametrize(
    ("shape", "rules"), [((0, 3, 3, 1), []), ((1, 3, 3, 0), ["only_batch_is_empty"])]
)
def test_only_the_batch_may_be_empty(shape, rules):
    graph = EXAMPLES[0].model().main
    op = bind(graph, graph.operations[0])
    x, *parameters = (operand for _, operand in op.given)
    emptied = type(op)(
        [x.holding(np.empty(shape)), *parameters], [replace(op.y.operand, shape=None)]
    )
    assert [violation.rule for violation in check(emptied)] == rules


def test_refusals():
    assert_refused("window_fits", "MAX_POOL_2D", NINE, **WINDOW | {"filter_w": 4})
    x = q8(NINE)
    assert_refused("same_quantization", "AVERAGE_POOL_2D", x, like=q8([0], 1), **WINDOW)
