from itertools import product

import numpy as np
import pytest

from nncli.ops.arguments import I32, Q8, Q8_SIGNED, Q8_SYMM, Q16_SYMM
from tests.ops.examples import Example, check_example, run
from tests.ops.families.quantized_lstm_examples import (
    FULL,
    GATES,
    HALVED,
    IDLE,
    SHOWN,
    X,
    cell_state,
    full_lstm,
    quantized,
    signed,
)
from tests.ops.lstm_oracle import BATCH, UNITS, random_cell, unroll
from tests.ops.spoiling import assert_invalid, changed, variant


def unsigned(real):
    return quantized(real, Q8, zero_point=128)


def plain_lstm(cell, y, c):
    named = {
        name: quantized(real, I32, 2**-14) if name.endswith("_bias") else unsigned(real)
        for name, real in cell.items()
        if name != "cell_state"
    }
    named["cell_state"] = cell_state(cell["cell_state"])
    return Example("QUANTIZED_16BIT_LSTM", [unsigned(X)], (cell_state(c), unsigned(y)), named)


PLAIN = plain_lstm(IDLE, SHOWN, HALVED)


def results(y, c=HALVED):
    return quantized(y, Q8_SIGNED), cell_state(c), quantized(y, Q8_SIGNED)


def projected(steps):
    y = signed(np.array([steps] * BATCH) / 32)
    return y, cell_state(HALVED), y


# The projection halves, and y's steps are four times as large: 30 / 8 and 62 / 8 round to 4 and 8.
HALVING = quantized(np.eye(UNITS) / 2, Q8_SYMM)
PROJECTED = variant(FULL, "projected", projected([0, 4, -4, 8]), projection=HALVING)
EXAMPLES = [PROJECTED, PLAIN]


@pytest.mark.parametrize(
    "example",
    [
        *EXAMPLES,
        FULL,
        variant(
            FULL,
            "cell-clip",
            results(SHOWN.clip(max=30 / 128), HALVED.clip(max=0.5)),
            cell_clip=0.5,
        ),
        variant(FULL, "zero-point-is-subtracted", results(SHOWN - 5 / 128), hidden_zero_point=5),
        variant(FULL, "bias-needs-layer-norm", FULL.expected, forget_bias=[10**6] * UNITS),
        variant(
            PROJECTED,
            "clip-in-the-projections-steps",
            projected([0, 3, -4, 3]),  # stored as 3, 6, −1 and 6
            projection_clip=6 / 128,
        ),
    ],
    ids=str,
)
def test_example(example):
    check_example(example)


def assert_near(example, steps):
    for actual, expected, allowed in zip(run(example.model()), example.results, steps, strict=True):
        np.testing.assert_allclose(actual.astype(int), expected.value(), atol=allowed, rtol=0)


@pytest.mark.parametrize("chosen", list(product([False, True], repeat=4)))
def test_every_kind_of_cell_follows_the_real_equations(chosen):
    cell = random_cell(1, *chosen)
    cell["output_state"] = np.round(cell["output_state"] * 32) / 32
    if "forget_norm" not in cell:
        cell |= {f"{gate}_bias": np.zeros(UNITS) for gate in GATES if f"{gate}_bias" in cell}
    _, h, c = unroll(cell, X[:, None])
    y = signed(h) if "projection" in cell else quantized(h, Q8_SIGNED)
    assert_near(full_lstm(cell, y, c), steps=(1, 4, 1))


def test_the_16_bit_cell_follows_the_real_equations_with_androids_order_of_columns():
    cell = random_cell(2)
    _, h, c = unroll(cell, X[:, None])
    for gate in GATES:
        names = f"recurrent_to_{gate}", f"input_to_{gate}"
        columns = np.hstack([cell[name] for name in reversed(names)])
        cell.update(zip(names, np.hsplit(columns, [UNITS]), strict=True))
    assert_near(plain_lstm(cell, h, c), steps=(2, 1))


ZEROS = np.zeros((BATCH, UNITS))


@pytest.mark.parametrize(
    ("example", "named", "rule"),
    [
        (FULL, {"cell_state": quantized(ZEROS, Q16_SYMM, 2**-8)}, "cell_scale"),
        (FULL, {"cell_state": quantized(ZEROS, Q16_SYMM, 3e-4)}, "cell_scale"),
        (FULL, {"input_intermediate_scale": 0.0}, "input_gate_scale"),
        (FULL, {"recurrent_to_input": None}, "input_gate"),
        (PLAIN, {"output_state": quantized(ZEROS, Q8)}, "unit_range"),
        (PLAIN, {"cell_bias": quantized(ZEROS[0], I32, 1)}, "bias_scale"),
        (PLAIN, {"input_to_cell": quantized(np.zeros((4, 3)), Q8)}, "same_quantization"),
    ],
)
def test_invalid(example, named, rule):
    assert_invalid(changed(example, **named), rule)


def test_the_16_bit_layer_needs_its_input_gate():
    assert_invalid(changed(PLAIN, input_bias=None), "required", "input_bias")
