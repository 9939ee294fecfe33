import numpy as np
import pytest

from nncli.model import OperandType, constant, tensor
from nncli.ops.common.gates import AUX_WEIGHTS, GATES, NORMS, STATES, WEIGHTS
from nncli.ops.families import rnn
from tests.compiler.harness import F32, I32, S8, U8, Net, on_each_target

S16, SYMMETRIC = OperandType.TENSOR_QUANT16_SYMM, OperandType.TENSOR_QUANT8_SYMM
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


def cell_state(net, scale):
    net.values.append(net.random(S16, (2, 19)))
    return net.input("cell", S16, (2, 19), scale=scale)


def add_quantized_lstm(net, variant):
    """Scales vary so widely that some gates saturate and some hardly move."""
    extents = EXTENTS if "projection" in VARIANTS[variant] else EXTENTS | {"outputs": 5}

    def scale(low, high):
        return float(np.float32(2 ** net.rng.uniform(low, high)))

    def make(part):
        shape = [extents[name] for name in part.layout]
        if "bias" in part.name:
            return constant(net.rng.integers(-(2**20), 2**20, shape) >> net.rng.integers(16), I32)
        if shape[1:]:
            return constant(net.random(S8, shape), SYMMETRIC, scale=scale(-11, -6))
        return constant(net.random(S16, shape), S16, scale=scale(-18, -12))

    parts = [p for p in (*WEIGHTS, *NORMS) if not any(w in p.name for w in VARIANTS[variant])]
    named = {part.name: make(part) for part in parts}
    named |= {f"{gate}_intermediate_scale": scale(-16, -8) for gate in GATES}
    named |= {"hidden_scale": scale(-9, -6), "hidden_zero_point": int(net.rng.integers(-128, 128))}
    named |= {"cell_clip": net.rng.choice([0, 0.7]), "projection_clip": net.rng.choice([0, 0.2])}
    cell = cell_state(net, 2.0 ** net.rng.integers(-15, -8))
    state, y = net.feed((2, extents["outputs"]), scale=1 / 128), net.result(1 / 128)
    outputs = [y, tensor(S16, scale=cell.operand.scale), y]
    x = net.feed((2, 7), scale=0.02)
    return net.add_many(
        "QUANTIZED_LSTM", x, output_state=state, cell_state=cell, **named, outputs=outputs
    )


@on_each_target
@pytest.mark.parametrize("variant", VARIANTS)
def test_quantized_lstm(target, variant):
    net = Net(S8, seed=len(variant))
    net.check(target, *add_quantized_lstm(net, variant))


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_quantized_lstms_of_many_scales(variant):
    for seed in range(30):
        net = Net(S8, seed)
        net.check(None, *add_quantized_lstm(net, variant))


@on_each_target
def test_quantized_16bit_lstm(target):
    net, unit, named = Net(U8), {"scale": 1 / 128, "zero_point": 128}, {}
    for gate in GATES:
        for source, depth in ("input", 7), ("recurrent", 19):
            weights = constant(net.random(U8, (19, depth)), U8, scale=2**-7, zero_point=100)
            named[f"{source}_to_{gate}"] = weights
        named[f"{gate}_bias"] = constant(net.rng.integers(-30000, 30000, 19), I32, scale=2**-14)
    for name, extent in ("x", 7), ("output_state", 19):
        net.values.append(net.random(U8, (2, extent)))
        named[name] = net.input(name, U8, (2, extent), **unit)
    named["cell_state"] = cell_state(net, 2**-11)
    outputs = [tensor(S16, scale=2**-11), tensor(U8, **unit)]
    net.check(target, *net.add_many("QUANTIZED_16BIT_LSTM", **named, outputs=outputs))
