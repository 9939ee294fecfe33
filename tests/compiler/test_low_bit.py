"""Products of weights in blocks, and of inputs that are quantized in each run."""

import numpy as np
import pytest

import nncli
from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.compiler.targets.target import SMALL_WEIGHTS
from nncli.model import ChannelQuantization, constant
from nncli.ops import extra
from tests.compiler.c_programs import ARM_MAX, CORTEX_A53, X86, run_libraries
from tests.compiler.harness import (
    F32,
    PER_CHANNEL,
    S8,
    U8,
    Net,
    assert_same,
    check_runs,
    kinds,
    on_each_target,
)
from tests.compiler.isas import TARGETS


def blocks(net, units, depth, block, bits=4, zero_points="bytes", late=False):
    shape = units, depth // block
    stored = net.random(U8, (units, depth * bits // 8))
    scales = net.rng.uniform(-1, 1, shape) / 2**bits / depth**0.5
    zero = {
        "one": constant([2 ** (bits - 1)], U8, scale=1.0),
        "bytes": constant(net.rng.integers(0, 2**bits, shape), U8, scale=1.0),
        "floats": constant(net.rng.uniform(0, 2**bits, shape), F32),
    }[zero_points]
    x = net.feed(stored.shape, U8, value=stored) if late else constant(stored, U8, scale=1.0)
    scales = constant(scales.astype(np.float16 if zero_points == "one" else np.float32))
    return net.add(extra.DEQUANTIZE_BLOCKS, x, scales, zero, bits=bits)


def bytes_of(net, shape, per_channel):
    scale = 0.01 / np.prod(shape[1:]) ** 0.5
    if per_channel:
        scales = ChannelQuantization(0, net.rng.uniform(0.5, 1, shape[0]) * scale)
        stored = constant(net.random(S8, shape), PER_CHANNEL, channels=scales)
    else:
        stored = constant(net.random(U8, shape), U8, scale=scale, zero_point=120)
    return net.add("DEQUANTIZE", stored, output=net.result(0))


def rounded(net, x, rounding, block=None):
    """With a scale for the tensor (ONNX), for each row (LITERT), or for each block."""
    if rounding is None:
        return x
    if block and rounding == "SYMMETRIC":
        x = net.add("RESHAPE", x, new_shape=[-1, block])
    return net.add(extra.FAKE_QUANTIZE, x, axis=int(rounding != "ONNX"), rounding=rounding)


def dense(net, x, weights):
    bias = net.random(F32, weights.operand.shape[:1])
    return net.add("FULLY_CONNECTED", x, weights, bias, activation="RELU")


@on_each_target
@pytest.mark.parametrize(
    ("rounding", "bits", "block", "zero_points"),
    [
        (None, 4, 32, "bytes"),
        (None, 2, 16, "floats"),
        ("SYMMETRIC", 4, 64, "bytes"),
        ("SYMMETRIC", 2, 16, "one"),
        ("SYMMETRIC", 8, 16, "one"),
        ("LITERT", 4, 32, "one"),
    ],
)
def test_blocks_at_any_number_of_rows(target, rounding, bits, block, zero_points):
    net = Net()
    x = rounded(net, net.input("x", F32, (None, 128)), rounding, block)
    model = net.model(dense(net, x, blocks(net, 45, 128, block, bits, zero_points)))
    runs = [[net.random(F32, (rows, 128)) + 0.5] for rows in (1, 3, 13)]
    assert "blockmatmul" in kinds(check_runs(model, runs, target))


@on_each_target
def test_the_largest_products_do_not_overflow_16_bits(target):
    net = Net()
    x = rounded(net, net.feed((9, 256), value=np.full((9, 256), -1.0)), "ONNX")
    stored = constant(np.full((32, 128), 0xFF), U8, scale=1.0)
    weights = net.add(extra.DEQUANTIZE_BLOCKS, stored, np.full((32, 1), -0.5, "f4"), [0.0], bits=4)
    assert "blockmatmul" in kinds(net.check(target, dense(net, x, weights)))


@on_each_target
@pytest.mark.parametrize("rounding", ["ONNX", "LITERT", "SYMMETRIC"])
def test_bytes_meet_8_bit_weights_as_integers(target, rounding):
    net = Net()
    rows, image = (rounded(net, net.feed(s), rounding) for s in ((5, 70), (2, 9, 8, 17)))
    outputs = (
        dense(net, rows, bytes_of(net, (21, 70), per_channel=rounding == "ONNX")),
        dense(net, rows, blocks(net, 21, 70, 70, bits=8)),
        net.add(
            "CONV_2D",
            image,
            bytes_of(net, (24, 3, 3, 17), per_channel=rounding != "ONNX"),
            net.random(F32, [24]),
            padding="SAME",
        ),
    )
    layers = net.check(target, *outputs).program.layers
    assert {layer.dot.total.kind for layer in layers if hasattr(layer, "dot")} == {"i"}


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_rows_that_are_shorter_than_one_sum_of_bytes(depth):
    net = Net()
    x = rounded(net, net.feed((2, depth)), "ONNX")
    net.check(TARGETS["avx2"], dense(net, x, bytes_of(net, (9, depth), per_channel=True)))


@pytest.mark.parametrize("stride", [1, 2])
def test_images_of_any_size_are_padded_with_their_zero_points(stride):
    net = Net()
    x = rounded(net, net.input("x", F32, (2, None, None, 32)), "LITERT")
    weights, bias = bytes_of(net, (32, 3, 3, 32), per_channel=True), net.random(F32, [32])
    y = net.add("CONV_2D", x, weights, bias, padding="SAME", stride_h=stride, stride_w=stride)
    runs = [[net.random(F32, (2, *sides, 32)) + 0.5] for sides in ((1, 2), (12, 9))]
    check_runs(net.model(y), runs, None)


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
@pytest.mark.parametrize(("rows", "units"), [(1, 40), (9, 40), (9, 3)])
def test_small_weights_are_summed_in_16_bits_without_overflow(isa, rows, units):
    net = Net()
    weights = net.rng.integers(-20, 20, (units, 1301))
    # Each is at the limit of a 16-bit sum, or past it.
    weights[0, :16], weights[1, 8:24], weights[2, -8:], weights[2, 99] = 33, -64, 32, -128
    values = np.ones((rows, 1301))
    values[:, 500] = 0
    x = rounded(net, net.feed(values.shape, value=values), "ONNX")
    real = net.add("DEQUANTIZE", constant(weights, S8, scale=2**-10), output=net.result(0))
    y = net.add("FULLY_CONNECTED", x, real, np.zeros(units, "f4"))
    (layer,) = (each for each in net.check(TARGETS[isa], y).program.layers if hasattr(each, "dot"))
    assert layer.dot is SMALL_WEIGHTS and layer.outliers


def test_other_readers_get_floats():
    net = Net()
    x = rounded(net, net.feed((4, 48)), "LITERT")
    few, odd = blocks(net, 5, 48, 16), blocks(net, 40, 48, 6)
    late = blocks(net, 40, 48, 16, late=True)
    outputs = x, late, *(dense(net, x, weights) for weights in (few, odd, late))
    assert "blockmatmul" not in kinds(net.check(None, *outputs))


@pytest.mark.parametrize("rounding", ["LITERT", "SYMMETRIC"])
def test_a_group_of_zeros_stays_so_and_one_that_is_not_finite_becomes_nan(rounding):
    net, values = Net(), np.ones((6, 32))
    values[0], values[1], values[2:, 3] = 0, 1e-44, [np.inf, -np.inf, np.nan, -np.nan]
    x = rounded(net, net.feed(values.shape, value=values), rounding)
    weights = blocks(net, 32, 32, 32), bytes_of(net, (32, 32), per_channel=True)
    outputs = x, *(net.add("FULLY_CONNECTED", x, each, np.zeros(32, "f4")) for each in weights)
    model = net.model(*outputs)
    for device in "cpu-jit", "nnapi-reference":
        for y in nncli.compile(model, [device]).run(net.values).values():
            assert (abs(y[:2]) < 1e-25).all() and np.isnan(y[2:]).all()


def both_ways(units, depth, rows):
    net = Net()
    x = net.feed((rows, depth))
    pairs = (
        (rounded(net, x, each, 32), blocks(net, units, depth, 32)) for each in (None, "SYMMETRIC")
    )
    return net.model(*(dense(net, *pair) for pair in pairs)), net.values


def test_a_library_holds_one_copy_of_the_weights_in_4_bits():
    model, _ = both_ways(512, 512, rows=1)
    library = build_library(model, PLATFORMS["aarch64-android"], "all")
    assert 0.5 < library.weight_bytes / (2 * 512 * 512) < 0.7


@pytest.mark.parametrize(
    "system", [ARM_MAX, *(pytest.param(s, marks=pytest.mark.slow) for s in (CORTEX_A53, X86))]
)
def test_libraries(system, tmp_path):
    work = [both_ways(40, 64, rows) for rows in (1, 9)]
    results = run_libraries(work, system.require(), "all", tmp_path)
    for (model, inputs), (code, outputs) in zip(work, results, strict=True):
        assert code == 0
        assert_same(outputs, nncli.compile(model, ["nnapi-reference"]).run(inputs).values())
