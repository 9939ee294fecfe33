"""Short ways to write tensors, and to run or refuse one operation."""

import numpy as np

from nncli.model import ChannelQuantization, constant
from nncli.ops.arguments import I32, Q8, Q8_CHANNEL, Q8_SIGNED
from tests.ops.examples import Example, run
from tests.ops.spoiling import assert_invalid


def floats(values):
    return np.array(values, np.float32)


def halves(values):
    return constant(np.array(values, np.float16))


def image(values, *dims):
    return floats(values).reshape(dims)


def q8(values, scale=0.5, zero_point=3, type=Q8):
    return constant(values, type, scale=scale, zero_point=zero_point)


def s8(values, scale=0.5, zero_point=0):
    return q8(values, scale, zero_point, Q8_SIGNED)


def i32(values, scale=0.0):
    return constant(values, I32, scale=scale)


def _example(type, *tensors, like=None, **named):
    return Example(type, list(tensors), tensors[0] if like is None else like, named)


def evaluate(type, *tensors, **named):
    """The result, whose type and quantization are those of `like`, or of the first tensor."""
    return run(_example(type, *tensors, **named).model())[0]


def assert_refused(rule, type, *tensors, **named):
    assert_invalid(_example(type, *tensors, **named), rule)


def per_channel(values, axis, scales):
    return constant(values, Q8_CHANNEL, channels=ChannelQuantization(axis, tuple(scales)))
