import math

import pytest

from nncli.model import ChannelQuantization, constant
from nncli.ops.arguments import Q8_CHANNEL, Q8_SYMM, Q16
from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, floats, halves, q8, s8

ROWS = ChannelQuantization(0, (0.5, 2))

EXAMPLES = [
    Example("CAST", [floats([-1.9, 1.9, 3e9, math.nan])], [-1, 1, 2**31 - 1, 0]),
    Example("CAST", [[-1, 7, 256]], q8([0, 7, 255]), label="saturates"),
    Example("CAST", [q8([0, 200])], halves([0, 200]), label="ignores-scale"),
    Example("CAST", [q8([60_000], type=Q16)], q8([60_000], type=Q16), label="identity"),
    Example("QUANTIZE", [floats([-5, -3, -1, 1, 3, 5])], q8([7, 8, 9, 11, 12, 13], 2, 10)),
    Example("QUANTIZE", [halves([-math.inf, 1, 99])], s8([-128, 2, 127]), label="saturates"),
    Example("DEQUANTIZE", [q8([0, 3, 255])], floats([-1.5, 0, 126])),
    Example("DEQUANTIZE", [q8([-128], 2, 0, Q8_SYMM)], halves([-256]), label="symmetric"),
    Example(
        "DEQUANTIZE",
        [constant([[1, -2], [1, -2]], Q8_CHANNEL, channels=ROWS)],
        floats([[0.5, -1], [2, -4]]),
        label="per-channel",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_later_types_are_cast_only_to_themselves():
    assert_refused("type", "CAST", [True], like=floats([0]))
