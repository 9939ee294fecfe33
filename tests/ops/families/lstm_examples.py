"""Float LSTMs, with the oracle's results."""

import numpy as np

from tests.ops.examples import Example
from tests.ops.lstm_oracle import BATCH, INPUTS, UNITS, random_cell, random_values, unroll

X = random_values(0, (BATCH, 3, INPUTS))


EVERYTHING = {"peepholes": True, "projection": True, "norm": True}


CLIPS = {"cell_clip": 0.5, "projection_clip": 0.7}


def one_step(label="", activation=("TANH", np.tanh), **features):
    cell = random_cell(1, **features)
    _, h, c = unroll(cell, X[:, :1], activation=activation[1], **CLIPS)
    scratch = np.zeros((BATCH, UNITS * (3 if features.get("coupled") else 4)))
    named = cell | CLIPS | {"activation": activation[0]}
    return Example("LSTM", [X[:, 0]], (scratch, h, c, h), named, label)


def one_way(time_major):
    cell = random_cell(2, coupled=True, projection=True)
    y, h, c = unroll(cell, X)
    x, expected = (X.swapaxes(0, 1), (y.swapaxes(0, 1), h, c)) if time_major else (X, y)
    named = cell | {"activation": "TANH", "time_major": time_major}
    label = "time-major" if time_major else ""
    return Example("UNIDIRECTIONAL_SEQUENCE_LSTM", [x], expected, named, label)


def both_ways(linking, merge=False):
    weighed = 2 if linking == "cross" else 0
    aux = None if linking == "none" else random_values(5, (BATCH, 3, weighed or INPUTS))
    fw, bw = random_cell(3, aux=weighed, coupled=True), random_cell(4, aux=weighed, projection=True)
    fw_y, *fw_states = unroll(fw, X, aux)
    bw_y, *bw_states = unroll(bw, aux if linking == "parallel" else X, aux, backward=True)
    sequences = [np.dstack([fw_y, bw_y])] if merge else [fw_y, bw_y]
    named = {f"fw_{name}": value for name, value in fw.items()}
    named |= {f"bw_{name}": value for name, value in bw.items()}
    named |= {"aux": aux, "activation": "TANH", "merge_outputs": merge}
    expected = (*sequences, *fw_states, *bw_states)
    return Example("BIDIRECTIONAL_SEQUENCE_LSTM", [X], expected, named, linking)


PLAIN, FULL, COUPLED = one_step(), one_step("full", **EVERYTHING), one_step(coupled=True)


CROSS_LINKED = both_ways("cross", merge=True)
