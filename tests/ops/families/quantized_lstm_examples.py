"""Quantized LSTMs, with their results."""

import numpy as np

from nncli.model import constant
from nncli.ops.arguments import I32, Q8_SIGNED, Q8_SYMM, Q16_SYMM
from tests.ops.examples import Example
from tests.ops.lstm_oracle import BATCH, INPUTS, random_cell, random_values

GATES = ("input", "forget", "cell", "output")


X = random_values(0, (BATCH, INPUTS))


CELL_SCALE = 2**-11


def quantized(real, type, scale=2**-7, zero_point=0):
    stored = np.round(np.asarray(real) / scale) + zero_point
    return constant(stored, type, scale=scale, zero_point=zero_point)


def signed(real):
    return quantized(real, Q8_SIGNED, 2**-5, 3)


def cell_state(real):
    return quantized(real, Q16_SYMM, CELL_SCALE)


def full_lstm(cell, y, c):
    def operand(name, real):
        if name.endswith("_state"):
            return signed(real) if name == "output_state" else cell_state(real)
        if name.endswith("_bias"):
            return quantized(real, I32, 2**-14 if name == "projection_bias" else 2**-25)
        return quantized(real, Q8_SYMM) if real.ndim == 2 else quantized(real, Q16_SYMM, 2**-15)

    named = {name: operand(name, real) for name, real in cell.items()}
    named |= {f"{gate}_intermediate_scale": 2**-12 for gate in GATES}
    named |= {"hidden_zero_point": 0, "hidden_scale": 2**-7}
    return Example("QUANTIZED_LSTM", [quantized(X, Q8_SIGNED)], (y, cell_state(c), y), named)


# With no weights each gate is a half and the candidate 0: the state halves, and y is tanh of
# that, halved. tanh(0.5) / 2 is 29.6 / 128, and tanh(2) / 2 is 61.7 / 128.
IDLE = {name: 0 * real for name, real in random_cell(0).items()}
IDLE["cell_state"] = np.array([[0, 1, -1, 4]] * BATCH)
HALVED, SHOWN = IDLE["cell_state"] / 2, np.array([[0, 30, -30, 62]] * BATCH) / 128
FULL = full_lstm(IDLE, quantized(SHOWN, Q8_SIGNED), HALVED)
