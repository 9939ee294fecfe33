import numpy as np
import pytest

import nncli
from nncli.compiler.ir.printer import formula_text
from nncli.devices.jit.driver import JitDriver
from nncli.model import constant, tensor
from nncli.ops import extra
from tests.compiler.harness import BOOL, F32, I32, S8, U8, Net, kinds, on_each_target

BROADCASTS = [((2, 5, 37), (37,)), ((3, 1, 3), (4, 1)), ((1,), (70,)), ((9, 11, 3), (3,))]
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-40, 1e-20, 88, 89, -104, 1e30, np.inf, -np.inf, np.nan]


def every_value(net, shape):
    return net.feed(shape, scale=net.rng.uniform(0.01, 0.1), value=ALL[net.type].reshape(shape))


ALL = {U8: np.arange(256), S8: np.arange(-128, 128)}


@on_each_target
@pytest.mark.parametrize("type", [U8, S8], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_every_pair_of_quantized_values(target, type, seed):
    net = Net(type, seed)
    a, b = every_value(net, (256, 1)), every_value(net, (256,))
    names = ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "PRELU"]
    ys = [net.add(name, a, b, output=net.result(net.rng.uniform(0.011, 0.2))) for name in names]
    net.check(target, *ys, net.add("LESS", a, b), net.add("EQUAL", a, b))


@on_each_target
@pytest.mark.parametrize("scales", [(1, 1, 1), (1, 2, 4), (1, 1e-11, 1), (1, 0.3, 2.1e-6)], ids=str)
def test_sums_with_ties_and_extreme_scales(target, scales):
    net = Net(U8)
    a = net.feed((256, 1), scale=scales[0], value=ALL[U8][:, None])
    b = net.feed((256,), scale=scales[1], value=ALL[U8])
    net.check(target, *(net.add(n, a, b, output=net.result(scales[2])) for n in ("ADD", "SUB")))


@on_each_target
@pytest.mark.parametrize("type", [F32, I32], ids=str)
@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_broadcasting(target, type, shapes):
    net = Net(type)
    a, b = map(net.feed, shapes)
    names = ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "GREATER_EQUAL", "NOT_EQUAL"]
    ys = [net.add(name, a, b) for name in names]
    net.check(target, *ys, net.add("SUB", a, net.random(type, shapes[1])))


@on_each_target
def test_integer_division_floors_and_survives_any_divisor(target):
    net, values = Net(I32), np.array([0, 1, -1, 7, -7, 2**31 - 1, -(2**31)])
    a, b = net.feed((7, 1), value=values[:, None]), net.feed((7,), value=values)
    net.check(target, net.add("DIV", a, b))


@on_each_target
def test_logic(target):
    net = Net(BOOL)
    a, b = net.feed((3, 21)), net.feed((3, 21))
    either = net.add("LOGICAL_OR", net.add("LOGICAL_NOT", a), b)
    chosen = net.add("SELECT", a, net.feed((3, 21), U8), net.feed((3, 21), U8, scale=0.3))
    net.check(target, either, chosen, net.add("LOGICAL_AND", a, b), net.add("LESS", a, b))


@on_each_target
def test_float_functions_are_within_a_few_roundings_over_the_whole_range(target):
    net = Net()
    sizes = np.geomspace(1e-8, 100, 2000)
    x = net.feed((4000 + len(SPECIAL),), value=[*sizes, *-sizes, *SPECIAL])
    names = [
        "EXP",
        "LOG",
        "TANH",
        "LOGISTIC",
        "SQRT",
        "RSQRT",
        "FLOOR",
        "ABS",
        "NEG",
        "ELU",
        "RELU6",
    ]
    ys = [net.add(name, x) for name in [*names, "HARD_SWISH"]]
    model = net.model(*ys, net.add("POW", net.add("EXPAND_DIMS", x, axis=1), np.float32(SPECIAL)))
    actual, expected = (
        nncli.compile(model, [device], cache=False).run(net.values).values()
        for device in (JitDriver(target), "nnapi-reference")
    )
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=5e-7, atol=1e-37)


@on_each_target
@pytest.mark.parametrize("type", [U8, S8], ids=str)
def test_quantized_functions(target, type):
    net = Net(type)
    x, low = every_value(net, (256,)), int(ALL[type][0])
    net.check(
        target,
        net.add("LOGISTIC", x, output=tensor(type, None, 1 / 256, low)),
        net.add("TANH", x, output=tensor(type, None, 1 / 128, low + 128)),
        *(net.add(name, x) for name in ("HARD_SWISH", "RSQRT", "RELU1")),
        net.add("DEQUANTIZE", x, output=tensor(F32)),
    )


@on_each_target
def test_conversions(target):
    net = Net()
    x = net.feed((600 + len(SPECIAL),), value=[*np.arange(-300, 300) / 2, *SPECIAL])
    bytes_ = net.add("CAST", x, output=net.result(0.5, U8))
    net.check(
        target,
        *(net.add("QUANTIZE", x, output=net.result(scale, S8)) for scale in (1, 0.1)),
        *(net.add("CAST", bytes_, output=tensor(type)) for type in (F32, I32)),
        net.add("CAST", x, output=tensor(I32)),
    )


@on_each_target
def test_a_chain_becomes_one_layer(target):
    net = Net()
    x = net.feed((5, 33))
    y = net.add("TANH", net.add("MUL", net.add("ADD", x, [1.0]), x))
    assert kinds(net.check(target, y)) == ["map"]


@on_each_target
@pytest.mark.parametrize("scale", [0.05, 0.03])
def test_requantizing_through_floats(target, scale):
    net = Net(U8)
    x = net.add("DEQUANTIZE", net.feed((256,), scale=0.05, value=ALL[U8]), output=tensor(F32))
    assert kinds(net.check(target, net.add("QUANTIZE", x, output=net.result(scale, S8)))) == ["map"]


@on_each_target
def test_narrow_weights_are_widened_ahead_of_time(target):
    net = Net()
    filter = constant(net.random(S8, (5, 7)), S8, scale=0.01, zero_point=3)
    bias = constant(net.random(F32, [5]).astype(np.float16))
    widened = (
        net.add("DEQUANTIZE", filter, output=tensor(F32)),
        net.add("CAST", bias, output=tensor(F32)),
    )
    y = net.add("FULLY_CONNECTED", net.feed((2, 7)), *widened)
    assert kinds(net.check(target, y)) == ["matmul"]


@on_each_target
@pytest.mark.parametrize("type", [U8, S8], ids=str)
def test_a_chain_of_functions_of_one_byte_is_one_table(target, type):
    net, other = Net(type), S8 if type is U8 else U8
    x = net.input("x", type, (2, 128), 0.05, 3)
    net.values = [np.arange(256).astype(type.dtype).reshape(2, 128)]
    gate = tensor(type, scale=1 / 256, zero_point=np.iinfo(type.dtype).min)
    swish = net.add("MUL", x, net.add("LOGISTIC", x, output=gate), output=net.result(0.03))
    real = net.add("SQRT", net.add("ADD", net.add("DEQUANTIZE", swish), [0.25]))
    (layer,) = net.check(
        target, net.add("QUANTIZE", real, output=net.result(0.01, other))
    ).program.steps
    assert formula_text(layer.epilogue).count("(") < 10
    assert "look_up" in formula_text(layer.epilogue)


@on_each_target
def test_any_elementwise_operation_joins_a_table(target):
    net = Net(U8)
    real = net.add("DEQUANTIZE", every_value(net, (2, 128)))
    is_low = net.add("LESS", real, [1.0])
    chosen = net.add("SELECT", is_low, net.add("SIN", real), net.add(extra.GELU, real))
    y = net.add("QUANTIZE", chosen, output=net.result(0.02))
    (layer,) = net.check(target, y).program.steps
    assert "look_up" in formula_text(layer.epilogue)


@on_each_target
def test_one_view_in_two_types_keeps_both_meanings(target):
    net = Net(U8)
    x = net.input("x", U8, (256,), 0.05, 128)
    net.values = [np.arange(256, dtype=np.uint8)]
    signed = net.add("QUANTIZE", net.add("DEQUANTIZE", x), output=tensor(S8, scale=0.05))
    product = net.add("MUL", *(net.add("DEQUANTIZE", y) for y in (x, net.add("RELU", signed))))
    net.check(target, net.add("QUANTIZE", product, output=net.result(0.2)), signed)
