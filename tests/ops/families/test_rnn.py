import math
from dataclasses import replace

import numpy as np
import pytest

from nncli.graph import validate
from nncli.model import constant
from nncli.ops.arguments import F16
from tests.ops.examples import Example, check_example
from tests.ops.families.rnn_examples import (
    BACKWARD,
    BOTH_WAYS,
    DOUBLING,
    FORWARD,
    RNN,
    SEQUENCE,
    steps,
)
from tests.ops.spoiling import assert_invalid, changed, variant

ACTIVATED = {
    "RELU": [25.5, 0],
    "RELU1": [1.0, -1],
    "RELU6": [6.0, 0],
    "TANH": [1, math.tanh(-2)],
    "SIGMOID": [1, 1 / (1 + math.exp(2))],
}


ONE_WAY = Example("UNIDIRECTIONAL_SEQUENCE_RNN", [], FORWARD, SEQUENCE | DOUBLING)
CROSS_LINKED = variant(
    BOTH_WAYS,
    "cross-linked",
    (steps(4, 10, 23), steps(23, 12, 5), [[23.0]], [[23.0]]),
    aux=steps(1, 0, 0),
    fw_aux_weights=[[1]],
    bw_aux_weights=[[-2]],
)
WITH_STATE = variant(
    ONE_WAY, "time-major", (FORWARD.swapaxes(0, 1), [[19.0]]), x=[[[1]], [[2]], [[3]]], time_major=1
)

# The filters find 3 and −1. With their memories that makes 1 + 2 × 2 + 3 × 3 and 5 − 1.
SVDF = Example(
    "SVDF",
    [],
    ([[2.0, 3, 0, 5, -1, 0]], [[18.5]]),
    {
        "x": [[1, 2]],
        "weights_feature": [[1, 1], [1, -1]],
        "weights_time": [[1, 2, 3], [0, 1, 1]],
        "bias": [0.5],
        "state": [[1, 2, 99, 4, 5, 99]],
        "rank": 2,
        "activation": "NONE",
    },
)

EXAMPLES = [
    RNN,
    variant(RNN, "half", (constant([[25.5, -2]], F16),) * 2, x=constant([[1, 2]], F16)),
    ONE_WAY,
    WITH_STATE,
    BOTH_WAYS,
    CROSS_LINKED,
    variant(BOTH_WAYS, "merged", np.dstack([FORWARD, BACKWARD]), merge_outputs=True),
    variant(
        BOTH_WAYS,
        "parallel",
        (FORWARD, steps(7, 4, 2)),
        aux=[[[1, 2], [0, 0], [0, 0]]],
        bw_weights=[[1, -1]],
    ),
    SVDF,
    variant(SVDF, "rank-1", (SVDF.expected[0], [[6.0, 4]]), rank=1, bias=None, activation="RELU6"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize(("activation", "expected"), ACTIVATED.items())
def test_activation(activation, expected):
    check_example(variant(RNN, "", ([expected],) * 2, activation=activation))


def test_giving_out_the_state_needs_feature_level_4():
    examples = (RNN, ONE_WAY, BOTH_WAYS, WITH_STATE, CROSS_LINKED)
    assert [validate(example.model()).feature_level for example in examples] == [1, 3, 3, 4, 4]


@pytest.mark.parametrize(
    ("example", "named", "rule"),
    [
        (RNN, {"bias": [1]}, "shapes_fit"),
        (RNN, {"activation": 5}, "range"),
        (ONE_WAY, {"time_major": 1}, "shapes_fit"),
        (BOTH_WAYS, {"merge_outputs": True}, "merged_output_count"),
        (replace(BOTH_WAYS, expected=FORWARD), {}, "merged_output_count"),
        (BOTH_WAYS, {"bw_weights": [[1, 1]]}, "shapes_fit"),
        (BOTH_WAYS, {"aux": np.ones((1, 3, 2))}, "shapes_fit"),
        (CROSS_LINKED, {"aux": None}, "aux_weights_paired"),
        (CROSS_LINKED, {"bw_aux_weights": None}, "aux_weights_paired"),
        (SVDF, {"rank": 3}, "whole_units"),
        (SVDF, {"rank": 1}, "whole_units"),
        (SVDF, {"state": [[1, 2]]}, "state_holds_memory"),
    ],
)
def test_invalid(example, named, rule):
    assert_invalid(changed(example, **named), rule)


def test_a_shape_that_does_not_fit_is_traced_to_the_tensor_that_set_the_extent():
    assert_invalid(changed(RNN, bias=[1]), "shapes_fit", "bias is [1]", "units is 2", "weights")
