"""Simple recurrent layers, with their results."""

import numpy as np

from tests.ops.examples import Example

# Before the activation, the units are 1 + 4 + 20 + 0.5 and 3 − 8 + 0 + 3.
RNN = Example(
    "RNN",
    [],
    ([[25.5, -2]],) * 2,
    {
        "x": [[1, 2]],
        "weights": [[1, 2], [3, -4]],
        "recurrent_weights": [[0, 1], [0, 0]],
        "bias": [0.5, 3],
        "state": [[10, 20]],
        "activation": "NONE",
    },
)


def steps(*values):
    return np.array(values, float).reshape(1, -1, 1)


# Each step doubles the state and adds x.
DOUBLING = {"weights": [[1]], "recurrent_weights": [[2]], "bias": [0], "state": [[1]]}


SEQUENCE = {"x": steps(1, 2, 3), "activation": "NONE"}


FORWARD, BACKWARD = steps(3, 8, 19), steps(25, 12, 5)


BOTH_WAYS = Example(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    [],
    (FORWARD, BACKWARD),
    SEQUENCE | {side + name: value for side in ("fw_", "bw_") for name, value in DOUBLING.items()},
)
