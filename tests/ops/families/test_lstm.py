from itertools import product

import numpy as np
import pytest

from nncli.errors import OpFailed
from nncli.graph import validate
from tests.ops.examples import check_example, run, with_inputs
from tests.ops.families.lstm_examples import (
    COUPLED,
    CROSS_LINKED,
    FULL,
    PLAIN,
    X,
    both_ways,
    one_step,
    one_way,
)
from tests.ops.lstm_oracle import sigmoid, unroll
from tests.ops.spoiling import assert_invalid, changed

FEATURES = ("coupled", "peepholes", "projection", "norm")


EXAMPLES = [COUPLED, one_way(False), both_ways("none")]


@pytest.mark.parametrize(
    "example",
    [
        *EXAMPLES,
        one_step("sigmoid", ("SIGMOID", sigmoid)),
        one_way(True),
        CROSS_LINKED,
        both_ways("parallel"),
    ],
    ids=str,
)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("chosen", list(product([False, True], repeat=len(FEATURES))))
def test_every_kind_of_cell(chosen):
    check_example(one_step(**dict(zip(FEATURES, chosen, strict=True))))


def test_layer_norm_needs_feature_level_3():
    assert [validate(example.model()).feature_level for example in (PLAIN, FULL)] == [1, 3]


def run_omitting(example, *names):
    """With every tensor an input of known shape, of which the run omits some."""
    model, values = with_inputs(example.model(), lambda operand: operand.type.is_tensor)
    omitted = [example.named[name] for name in names]
    return run(model, [None if any(np.array_equal(v, o) for o in omitted) else v for v in values])


def test_a_run_may_omit_optional_inputs():
    example = one_way(False)
    (y,) = run_omitting(example, "projection_bias")
    expected, *_ = unroll(example.named | {"projection_bias": 0}, X)
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_what_a_run_omits_must_leave_a_whole_cell():
    with pytest.raises(OpFailed, match="cell_norm is omitted, but is required with forget_norm"):
        run_omitting(FULL, "cell_norm")


@pytest.mark.parametrize(
    ("example", "named", "rule"),
    [
        (PLAIN, {"input_bias": None}, "input_gate"),
        (COUPLED, {"input_norm": np.ones(4)}, "input_gate"),
        (FULL, {"cell_to_input": None}, "peepholes"),
        (FULL, {"output_norm": None}, "layer_norm"),
        (PLAIN, {"projection_bias": np.ones(4)}, "projection"),
        (FULL, {"projection": None}, "shapes_fit"),
        (PLAIN, {"cell_state": np.ones((1, 4))}, "shapes_fit"),
        (PLAIN, {"cell_clip": -1.0}, "range"),
        (CROSS_LINKED, {"bw_aux_to_cell": None}, "aux_weights"),
        (CROSS_LINKED, {"fw_aux_to_input": np.ones((4, 2))}, "aux_weights"),
    ],
)
def test_invalid(example, named, rule):
    assert_invalid(changed(example, **named), rule)
