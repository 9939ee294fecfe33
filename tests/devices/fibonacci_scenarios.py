"""The eight scenarios of Android's extension test."""

import numpy as np
import pytest

import nncli
from nncli.devices.fibonacci import (
    FIBONACCI,
    INT64,
    NAME,
    QUANT64_PARAMS,
    TENSOR_QUANT64_ASYMM,
)
from nncli.errors import NnapiError
from nncli.graph import Builder
from nncli.model import ExtensionCode, tensor
from nncli.ops.arguments import F32, I32

TEN = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55]
ONE_FLOAT, ONE_INT, SCALAR = tensor(F32, [1]), tensor(I32, [1]), tensor(INT64, [])


def quant64(extent, scale=1.0, zero_point=0):
    params = QUANT64_PARAMS.pack(scale, zero_point)
    return tensor(TENSOR_QUANT64_ASYMM, [extent], extension_params=params)


def model(inputs, outputs, code=FIBONACCI):
    b = Builder()
    given = [b.input(f"n{i or ''}", o.type, o.shape) for i, o in enumerate(inputs)]
    return b.model(*b.operation(code, given, outputs))


def between_additions():
    b = Builder()
    n = b.add("ADD", b.input("n", F32, [1]), [0.0])
    (numbers,) = b.operation(FIBONACCI, [n], [tensor(F32, [10])])
    return b.model(b.add("ADD", numbers, np.zeros(10)))


# The model, n, which operations are supported, and the result or its code.
SCENARIOS = {
    "extension types": (
        model([SCALAR], [quant64(10, 0.5, 10)]),
        10,
        [1],
        [2 * f + 10 for f in TEN],
    ),
    "temporaries": (between_additions(), 10, [1, 1, 1], TEN),
    "input type": (model([ONE_INT], [ONE_FLOAT]), 1, [0], "BAD_DATA"),
    "output type": (model([ONE_FLOAT], [ONE_INT]), 1, [0], "BAD_DATA"),
    "input value": (model([ONE_FLOAT], [ONE_FLOAT]), -1, [1], "OP_FAILED"),
    "input count": (model([ONE_FLOAT] * 2, [ONE_FLOAT]), 1, [0], "BAD_DATA"),
    "output count": (model([ONE_FLOAT], [ONE_FLOAT] * 2), 1, [0], "BAD_DATA"),
    "operation": (model([ONE_FLOAT], [ONE_FLOAT], ExtensionCode(NAME, 1)), 1, [0], "BAD_DATA"),
}
each_scenario = pytest.mark.parametrize(
    ("subject", "n", "supported", "result"), SCENARIOS.values(), ids=SCENARIOS
)


def outcome(subject, n, devices):
    """The result, or the name of the error's code."""
    try:
        (output,) = nncli.compile(subject, devices).run([n] * len(subject.inputs)).values()
    except NnapiError as error:
        return error.code.name
    return output.tolist()
