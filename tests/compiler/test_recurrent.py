import numpy as np
import pytest

from nncli.model import constant
from nncli.ops.common.gates import AUX_WEIGHTS, NORMS, STATES, WEIGHTS
from nncli.ops.families import rnn
from tests.compiler.harness import F32, Net, on_each_target

EXTENTS = {"batch": 2, "inputs": 7, "aux inputs": 7, "units": 19, "outputs": 19}
VARIANTS = {
    "plain": ("cell_to", "projection", "norm"),
    "coupled with peepholes": ("_to_input", "input_bias", "projection", "norm"),
    "projected and normalized": ("cell_to",),
}
"""The parts that each leaves out."""


def arguments(net, parts, without=(), side="", extents=EXTENTS):
    def make(part):
        shape = [extents[name] for name in part.layout]
        return net.feed(shape) if "state" in part.name else constant(net.random(F32, shape) / 4)

    return {side + p.name: make(p) for p in parts if not any(word in p.name for word in without)}


def lstm_arguments(net, variant, side="", more=()):
    extents = EXTENTS if "projection" in VARIANTS[variant] else EXTENTS | {"outputs": 5}
    return arguments(net, [*WEIGHTS, *STATES, *NORMS, *more], VARIANTS[variant], side, extents)


@on_each_target
@pytest.mark.parametrize("variant", VARIANTS)
def test_lstm(target, variant):
    net = Net()
    named = lstm_arguments(net, variant) | {"activation": "TANH", "cell_clip": 0.8}
    one = net.add_many("LSTM", net.feed((2, 7)), **named, projection_clip=0.5, outputs=4)
    many = net.add_many("UNIDIRECTIONAL_SEQUENCE_LSTM", net.feed((2, 5, 7)), **named, outputs=3)
    net.check(target, *one, *many)


@on_each_target
@pytest.mark.parametrize("aux_weights, merge", [((), False), (AUX_WEIGHTS, True)])
def test_bidirectional_lstm(target, aux_weights, merge):
    net = Net()
    named = {"activation": "TANH", "time_major": True, "merge_outputs": merge}
    for side in "fw_", "bw_":
        named |= lstm_arguments(net, "plain", side, aux_weights)
    x, aux = net.feed((3, 2, 7)), net.add("NEG", net.feed((3, 2, 7)))
    ys = net.add_many("BIDIRECTIONAL_SEQUENCE_LSTM", x, aux=aux, **named, outputs=6 - merge)
    net.check(target, *ys)


@on_each_target
@pytest.mark.parametrize("activation", ["RELU6", "SIGMOID"])
def test_rnn(target, activation):
    net = Net()
    named = arguments(net, rnn.CELL) | {"activation": activation}
    one = net.add_many("RNN", net.feed((2, 7)), **named, outputs=2)
    many = net.add_many("UNIDIRECTIONAL_SEQUENCE_RNN", net.feed((2, 1, 7)), **named, outputs=2)
    net.check(target, *one, *many)


@on_each_target
@pytest.mark.parametrize("memory, rank", [(1, 1), (5, 3)])
def test_svdf(target, memory, rank):
    net = Net()
    weights = [constant(net.random(F32, (6, extent))) for extent in (7, memory)]
    bias, state = constant(np.ones(6 // rank, np.float32)), net.feed((2, 6 * memory))
    ys = net.add_many(
        "SVDF", net.feed((2, 7)), *weights, bias, state, rank=rank, activation="RELU", outputs=2
    )
    net.check(target, *ys)


def test_a_long_sequence_is_a_loop_that_no_limit_on_while_applies_to():
    net = Net()
    named = arguments(net, rnn.CELL) | {"activation": "SIGMOID"}
    generated = net.check(
        None, net.add("UNIDIRECTIONAL_SEQUENCE_RNN", net.feed((2, 500, 7)), **named)
    )
    assert (len(generated.calls) < 20, generated.loops) == (True, [])
