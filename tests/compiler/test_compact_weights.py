"""8-bit weights under float activations stay 8-bit in memory."""

import numpy as np
import pytest

from nncli.compiler.linker import MemoryLayout
from nncli.model import ChannelQuantization, constant, tensor
from nncli.ops.common.gates import GATES
from tests.compiler.harness import F32, I32, PER_CHANNEL, S8, U8, Net, on_each_target


def dequantized(net, shape, axis, zero_point=140):
    if axis is None:
        scale = net.rng.uniform(0.0005, 0.001)
        stored = constant(net.random(U8, shape), U8, scale=scale, zero_point=zero_point)
    else:
        scales = ChannelQuantization(axis, net.rng.uniform(0.0002, 0.001, shape[axis]))
        stored = constant(net.random(S8, shape), PER_CHANNEL, channels=scales)
    return net.add("DEQUANTIZE", stored, output=tensor(F32))


def constant_bytes(generated):
    return sum(buffer.nbytes for buffer in MemoryLayout.of(generated).constants)


@on_each_target
@pytest.mark.parametrize("side, axis", [(3, None), (5, 0), (9, 0), (5, 3)])
def test_a_filter_unless_a_sum_mixes_scales(target, side, axis):
    net = Net()
    x, weights = net.feed((1, side, side, 45)), dequantized(net, (43, 3, 3, 45), axis)
    bias = constant(net.random(F32, [43]))
    y = net.add("CONV_2D", x, weights, bias, padding="SAME", activation="RELU")
    assert (constant_bytes(net.check(target, y)) < 2 * 43 * 9 * 45) == (axis != 3)


@on_each_target
@pytest.mark.parametrize("scale_axis, axis", [(None, 0), (0, 0), (1, 0), (0, 1)])
def test_a_table_of_embeddings(target, scale_axis, axis):
    net = Net()
    table, indices = dequantized(net, (70, 37), scale_axis), net.feed([3], I32, value=[36, 0, 5])
    y = net.add("GATHER", x=table, axis=axis, indices=indices)
    assert constant_bytes(net.check(target, y)) < 2 * 70 * 37


@on_each_target
@pytest.mark.parametrize("zero_points", [[128] * 4, [128, 128, 100, 128]])
def test_the_gates_of_an_lstm_unless_their_zero_points_differ(target, zero_points):
    net, units = Net(), 80
    named = {name: net.feed((1, units)) for name in ("output_state", "cell_state")}
    for gate, zero_point in zip(GATES, zero_points, strict=True):
        named[f"{gate}_bias"] = constant(net.random(F32, [units]))
        for side in "input", "recurrent":
            named[f"{side}_to_{gate}"] = dequantized(net, (units, units), None, zero_point)
    x = net.feed((1, 3, units))
    y = net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", x, activation="TANH", **named)
    is_compact = constant_bytes(net.check(target, y)) < 2 * 8 * units**2
    assert is_compact == (len(set(zero_points)) == 1)


@on_each_target
@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("kind", ["bfloat16", "float16", "all but one"])
def test_float32_weights_that_fit_in_16_bits_stay_there_for_few_rows(target, rows, kind):
    net = Net()
    weights = net.random(F32, (1100, 1000)) / 32
    if kind == "float16":
        weights = weights.astype(np.float16).astype(np.float32)
    else:
        weights = (weights.view(np.uint32) & 0xFFFF0000).view(np.float32)
        weights[-1, -1] += 1e-7 * (kind == "all but one")
    y = net.add("FULLY_CONNECTED", net.feed((rows, 1000)), weights, np.zeros(1100, "f"))
    can_convert = kind == "bfloat16" or (kind == "float16" and target.machine.converts_halves)
    assert (constant_bytes(net.check(target, y)) < 3 * weights.size) == (rows == 1 and can_convert)
