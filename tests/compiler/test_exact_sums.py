"""A sum that is exact when taken directly stays exact, and NaN or infinity stays in its windows."""

import numpy as np
import pytest

import nncli
from nncli.compiler.pipeline import optimize
from nncli.devices.jit.driver import JitDriver
from nncli.model import OperandType, constant, tensor
from tests.compiler.harness import F32, U8, Net, check, kinds, on_each_target
from tests.compiler.isas import FASTEST
from tests.convert.onnx.harness import agrees, make

IMAGE, FILTER = (1, 22, 19, 18), (20, 3, 3, 18)
SPECIAL = [np.nan, np.inf, -np.inf]


def outputs(model, inputs, target):
    """Those of cpu-jit, and those of the reference."""
    compiled = (
        nncli.compile(model, [d], cache=False) for d in (JitDriver(target), "nnapi-reference")
    )
    return [result for each in compiled for result in each.run(inputs).values()]


def results(net, target, y):
    return outputs(net.model(y), net.values, target)


def assert_exact(net, target, y):
    np.testing.assert_array_equal(*results(net, target, y))


def mask(net, shape=IMAGE, share=0.1):
    """Ones in all channels of a few pixels."""
    return net.feed(shape, value=np.broadcast_to(net.rng.random((*shape[:3], 1)) < share, shape))


def convolve(net, x, filter, bias=0.0, type="CONV_2D"):
    biases = np.full(filter.shape[3 if "DEPTHWISE" in type else 0], bias)
    return net.add(type, x, constant(filter, net.type), constant(biases, net.type), padding="SAME")


def trained(net, shape=FILTER):
    return net.random(F32, shape) / 12


@on_each_target
@pytest.mark.parametrize("bias", [0, 0.1])
@pytest.mark.parametrize("largest, step", [(1, 1), (4, 1 / 16), (200, 2**-20)])
def test_dyadic_weights_on_whole_numbers(target, largest, step, bias):
    net = Net()
    x = net.feed(IMAGE, value=net.rng.integers(0, 256, IMAGE))
    filter = net.rng.integers(-largest, largest + 1, FILTER) * step
    assert_exact(net, target, convolve(net, x, filter, bias))


def test_one_counting_channel_among_trained_ones():
    net = Net()
    filter = trained(net)
    filter[7] = 1
    x = net.feed(IMAGE, value=net.rng.integers(0, 2, IMAGE))
    actual, expected = results(net, FASTEST, convolve(net, x, filter))
    np.testing.assert_array_equal(actual[..., 7], expected[..., 7])


@pytest.mark.parametrize("type, shape", [("CONV_2D", FILTER), ("DEPTHWISE_CONV_2D", (1, 3, 3, 18))])
def test_a_filter_that_arrives_at_run_time(type, shape):
    net = Net()
    x, filter = mask(net, share=0.5), net.feed(shape, value=net.rng.integers(-3, 4, shape))
    bias = net.feed([shape[0] if type == "CONV_2D" else shape[3]])
    assert_exact(net, FASTEST, net.add(type, x, filter, bias, padding="SAME"))


def assert_same_zeros(net, target, y):
    """No operation reads the sums, so Winograd's kernel must find the zeros itself."""
    model = net.model(y)
    assert "winogradinput" in kinds(check(model, net.values, target))
    actual, expected = outputs(model, net.values, target)
    assert (expected == 0).any()
    np.testing.assert_array_equal(actual == 0, expected == 0)


@on_each_target
@pytest.mark.parametrize("shape", [IMAGE, (2, 6, 7, 80)], ids=str)
@pytest.mark.parametrize("weights", ["trained", "ninths"])
def test_a_window_of_zeros_gives_zero_under_winograd(target, shape, weights):
    net = Net()
    filter = np.abs(trained(net, (shape[3] + 2, 3, 3, shape[3])))
    filter = filter if weights == "trained" else np.full_like(filter, 1 / 9)
    assert_same_zeros(net, target, convolve(net, mask(net, shape), filter))


@pytest.mark.parametrize("taps", [(5, 5), (1, 3), (1, 5), (3, 1)], ids=str)
def test_zeros_and_special_values_under_other_filters(taps):
    shape, filter = (1, 15, 17, 48), (50, *taps, 48)
    net = Net()
    lone_pixels = net.feed(shape, value=net.rng.random(shape) < 0.05 / 48)
    assert_same_zeros(net, FASTEST, convolve(net, lone_pixels, trained(net, filter)))
    net = Net()
    y = net.weighted("CONV_2D", with_special_values(net, shape), filter, padding="SAME")
    assert "winogradinput" in kinds(net.check(FASTEST, y))


@pytest.mark.parametrize(
    "read",
    [np.eye(20, 18), np.kron(np.eye(2), np.ones((10, 9))), np.arange(18)[None] < 14],
    ids=["one each", "two groups", "pruned channels"],
)
def test_zeros_in_just_the_channels_that_a_filter_reads(read):
    net = Net()
    x = net.feed(IMAGE, value=(net.rng.random(IMAGE) < 0.02) + (np.arange(18) > 13))
    filter = np.abs(trained(net)) * read[:, None, None]
    assert_same_zeros(net, FASTEST, convolve(net, x, filter))


@on_each_target
def test_signs_that_cancel(target):
    """A binary network's weights, whose scale is short enough for these sums to be exact."""
    net = Net()
    x = net.feed(IMAGE, value=net.rng.choice([-1, 1], IMAGE))
    filter = net.rng.choice([-1, 1], FILTER) * 38797 / 2**20
    assert_same_zeros(net, target, convolve(net, x, filter))


@pytest.mark.parametrize("reader", ["GREATER_EQUAL", "FLOOR"])
def test_a_sum_that_meets_a_threshold_other_than_zero(reader):
    net = Net()
    x = net.feed(IMAGE, value=net.rng.random(IMAGE) < 0.02)
    y = net.add("DIV", convolve(net, x, np.full(FILTER, 0.037)), [0.037])
    y = net.add("MAX_POOL_2D", y, filter_w=2, filter_h=2, padding="VALID")
    y = net.add(reader, y) if reader == "FLOOR" else net.add(reader, y, [4.0])
    assert "winogradinput" not in kinds(net.check(FASTEST, y))


@on_each_target
@pytest.mark.parametrize("outlier", [1e4, 1e6, -1e9, 1e20])
def test_a_large_value_stays_in_its_windows(target, outlier):
    net = Net()
    x = net.random(F32, IMAGE)
    x[0, 2::7, 1::5, 3] = outlier  # at every kind of place in a tile
    y = convolve(net, net.feed(IMAGE, value=x), trained(net))
    actual, expected = results(net, target, y)
    outside = np.abs(expected).max(axis=-1) < 50
    assert outside.mean() > 0.5
    np.testing.assert_allclose(actual[outside], expected[outside], atol=2e-5)


def test_weights_of_16_bits_on_a_mask():
    net = Net()
    x = net.feed(IMAGE, value=net.rng.integers(0, 2, IMAGE))
    assert_exact(net, FASTEST, convolve(net, x, (trained(net) / 4).astype(np.float16)))


@pytest.mark.parametrize("count", [41, 47, 55])
def test_division_by_the_count(count):
    """Each of these times its float32 reciprocal is less than 1."""
    net = Net()
    shape = (1, 4, 4, count)
    sums = convolve(net, net.feed(shape, value=np.ones(shape)), np.ones((3, 1, 1, count)))
    assert_exact(net, FASTEST, net.add("DIV", sums, [float(count)]))


def test_ones_that_are_stored_in_8_bits():
    net = Net()
    stored = constant(np.full((64, 3, 3, 32), 255), U8, scale=1 / 255)
    ones = net.add("DEQUANTIZE", stored, output=tensor(F32))
    x = net.feed((1, 9, 9, 32), value=net.rng.integers(0, 256, (1, 9, 9, 32)))
    assert_exact(net, FASTEST, net.add("CONV_2D", x, ones, np.zeros(64, "f4"), padding="SAME"))


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, w)  y = Mul(c, ninth)",
        "f = Flatten(x)  y = Gemm<alpha=0.1>(f, matrix)",
        "f = Flatten(x)  m = MatMul(f, matrix)  y = Mul(m, ninth)",
    ],
)
def test_an_onnx_import_folds_no_factor_into_whole_weights(tmp_path, body):
    constants = {"w": np.ones((2, 4, 3, 3), "f4"), "matrix": np.ones((36, 2), "f4"), "ninth": 1 / 9}
    source = make("(float[50,4,3,3] x) => (float[] y)", body, **constants)
    x = np.random.default_rng(0).integers(0, 9, (50, 4, 3, 3)).astype(np.float32)
    (y,) = nncli.compile(agrees(tmp_path, source, {"x": x}), cache=False).run([x]).values()
    factor = np.float32(0.1 if "alpha" in body else 1 / 9)
    np.testing.assert_array_equal(y.reshape(50, 2)[:, 0], x.sum(axis=(1, 2, 3)) * factor)


def with_special_values(net, shape):
    x = net.random(F32, shape)
    x.flat[net.rng.choice(x.size, 6, replace=False)] = SPECIAL * 2
    return net.feed(shape, value=x)


@on_each_target
@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize("shape", [(2, 15, 18, 19), (3, 6, 6, 80)], ids=str)
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_winograd_keeps_special_values_in_their_windows(target, shape, activation, is_imported):
    net = Net()
    x, filter = with_special_values(net, shape), (shape[3] + 2, 3, 3, shape[3])
    with net.source_node(0 if is_imported else None):
        y = net.weighted("CONV_2D", x, filter, padding="SAME", activation=activation)
        y = net.add("ADD", y, net.feed(y.operand.shape))
    assert "winogradinput" in kinds(net.check(target, y))


def test_an_infinity_that_nnapi_has_clamped_stays_in_its_windows():
    net = Net()
    x = net.random(F32, IMAGE)
    x[0, 9, 9, 3] = np.inf
    y = convolve(net, net.add("RELU", net.feed(IMAGE, value=x)), trained(net))
    assert "winogradinput" in kinds(net.check(FASTEST, y))


def test_winograd_does_not_overflow_where_the_direct_sum_is_finite():
    net = Net()
    x = net.feed(IMAGE, value=np.full(IMAGE, 3e38))
    y = convolve(net, x, np.abs(trained(net)) / 100)
    assert "winogradinput" in kinds(net.check(FASTEST, y))


@on_each_target
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("taps, strides", [((3, 3), (2, 2)), ((5, 1), (3, 2)), ((2, 4), (3, 2))])
def test_transposed_convolution_keeps_special_values_in_their_windows(target, taps, strides, late):
    net = Net()
    named = dict(zip(("stride_h", "stride_w"), strides, strict=True))
    named |= {"pad_top": 1, "pad_bottom": 0, "pad_left": 0, "pad_right": -1, "late": late}
    x = with_special_values(net, (2, 7, 8, 5))
    net.check(target, net.weighted("TRANSPOSE_CONV_2D", x, (6, *taps, 5), **named))


@pytest.mark.parametrize("kind", ["float32", "float16", "pruned", "dead channels"])
def test_a_trained_classifier_keeps_winograd(kind):
    net = Net()
    filter = trained(net, (64, 3, 3, 64))
    if kind == "pruned":
        filter *= net.rng.random(filter.shape) < 0.2
    elif kind == "dead channels":
        filter[:3] *= np.float32([0, 1e-4, 1e-40]).reshape(3, 1, 1, 1)
    filter = filter if kind == "float32" else filter.astype(np.float16)
    y = net.add("RELU", convolve(net, net.feed((1, 28, 28, 64)), filter, 0.1))
    y = net.add("ARGMAX", y, axis=3, output=tensor(OperandType.TENSOR_INT32))
    layers = optimize(nncli.validate(net.model(y)).model.main, FASTEST).layers
    assert "WinogradInput" in [type(layer).__name__ for layer in layers]


def test_hard_swish_of_a_huge_value_is_that_value():
    net, x = Net(), np.float32([3e38, -3e38, 41])
    for y in results(net, FASTEST, net.add("HARD_SWISH", net.feed(x.shape, value=x))):
        np.testing.assert_array_equal(y, np.maximum(x, 0))
