"""Each way of rescaling, on both sides of every step of the staircase."""

import numpy as np
import pytest

from nncli.compiler.targets.target import RescaleMethod
from nncli.model import ChannelQuantization, constant, tensor
from nncli.ops.numerics.quantization import Multiplier
from tests.compiler.harness import PER_CHANNEL, S8, U8, Net, on_each_target
from tests.compiler.isas import TARGETS

# Channel n's sum is x · [1, 127, 127, ...] plus its bias, so inputs can make any sum up to REACH.
DEPTH = 200
REACH = 127 * 127 * (DEPTH - 1)


def inputs_for(sums):
    coarse, fine = np.divmod(sums, 127)
    each, extra = np.divmod(coarse, DEPTH - 1)
    return np.column_stack([fine, each[:, None] + (np.arange(DEPTH - 1) < extra[:, None])])


def staircase(multipliers, activation, biases=0):
    """A convolution of the sums around each step of each multiplier, and the far ends."""
    multipliers = np.float32(multipliers)
    places = (np.arange(-130, 131)[:, None] - 0.5) / multipliers - biases
    sums = np.unique(np.append(places.round()[..., None] + np.arange(-3, 3), [-REACH, REACH]))
    values = inputs_for(sums[abs(sums) <= REACH].astype(np.int64))
    net = Net(S8)
    net.values = [values.astype(np.int8)[None, None]]
    x = net.input("x", S8, net.values[0].shape, 1.0)
    weights = np.tile([1, *[127] * (DEPTH - 1)], (len(multipliers), 1, 1, 1))
    filter = constant(weights, PER_CHANNEL, channels=ChannelQuantization(0, multipliers))
    bias = constant(np.broadcast_to(biases, len(multipliers)).astype(np.int32))
    named = {"padding": "VALID", "activation": activation, "output": tensor(S8, scale=1.0)}
    return net, net.add("CONV_2D", x, filter, bias, **named)


def method(generated):
    return generated.program.layers[-1].requantizer.formula.result.attribute.name


TIES = np.float32([2**-14, 2**-9, 0.25, 0.5, 0.75])
"""Multipliers at which many sums land exactly between two results."""


@on_each_target
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_every_step_is_where_the_reference_has_it(target, activation):
    net, y = staircase([*TIES, *2 ** np.random.default_rng(0).uniform(-14, 3, 12)], activation)
    in_float = method(net.check(target, y)) == "rescale_in_float"
    assert in_float == (target.rescaling is RescaleMethod.FLOAT)


@on_each_target
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize("toward", [0, 1])
def test_multipliers_that_just_miss_a_tie(target, activation, toward):
    net, y = staircase(np.nextafter(TIES, np.float32(toward)), activation)
    net.check(target, y)


@pytest.mark.parametrize("largest", [32_000, 33_000])
def test_results_are_narrowed_without_saturation_only_if_they_fit(largest):
    net, y = staircase([2**-9, largest / (128 * 127 * (DEPTH - 1))], "NONE")
    (*_, layer) = net.check(TARGETS["neon-dot"], y).program.layers
    assert layer.requantizer.fits_int16 == (largest < 2**15)


def test_a_dead_channel_keeps_the_float_form():
    net, y = staircase([0.01, 1e-9, 1e-20], "NONE", biases=np.array([0, 2 * 10**9, -5]))
    assert method(net.check(TARGETS["avx2"], y)) == "rescale_in_float"


@on_each_target
@pytest.mark.parametrize("multiplier, bias", [(2**-17.3, 0), (2**-24.2, 2**31 - 2**20)])
def test_sums_too_large_for_float32_are_rescaled_in_integers(target, multiplier, bias):
    assert Multiplier.of(multiplier).exponent < -14
    net, y = staircase([multiplier, 0.01], "NONE", biases=np.array([bias, 0]))
    assert method(net.check(target, y)) != "rescale_in_float"


@on_each_target
@pytest.mark.parametrize("zero_point", [0, 100, 255])
@pytest.mark.parametrize("input_zero_point", [0, 255])
def test_uint8_weights_that_need_nine_bits(target, zero_point, input_zero_point):
    net = Net(U8)
    net.values = [net.random(U8, (1, 5, 7, 21))]
    y = net.input("x", U8, (1, 5, 7, 21), 1.0, input_zero_point)
    outputs = []
    for type, shape in ("CONV_2D", (35, 2, 3, 21)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 21)):
        weights = np.full(shape, zero_point)
        places = net.rng.choice(weights.size, 40)
        weights.flat[places] = net.rng.choice([0, 1, 254, 255], 40)
        filter = constant(weights, U8, scale=1.0, zero_point=zero_point)
        bias = constant(np.zeros(shape[3 * (shape[0] == 1)], np.int32), scale=1.0)
        output = tensor(U8, scale=900.0, zero_point=128)
        outputs.append(net.add(type, y, filter, bias, padding="SAME", output=output))
    net.check(target, *outputs)
