"""Small models that broke other NNAPI clients."""

import math

import numpy as np
import pytest

import nncli
from nncli.errors import BadData, ProblemsFound
from tests.tflite_files import File, const, fed, one_operator, options, our_outputs, out, reasons

FULLY_CONNECTED = options("FullyConnected")


@pytest.fixture
def run(tmp_path):
    """The one result of a file that must be wholly standard, and its feature level."""

    def run(file):
        model = nncli.load(file.save(tmp_path), strict=True)
        (result,) = our_outputs(model, file.values)
        return result.tolist(), nncli.validate(model).feature_level

    return run


def image(values, *shape):
    return np.reshape(values, shape)


@pytest.mark.parametrize("exponent", [const(3.0), fed(3.0)])
def test_rank_0_operand(run, exponent):
    assert run(one_operator("POW", [fed([-2, 0.5, 3]), exponent]))[0] == [-8, 0.125, 27]


def test_rank_0_parameters(run):
    assert run(one_operator("PADV2", [fed([[1.0, 2]]), [[0, 0], [1, 1]], 7.0]))[0] == [[7, 1, 2, 7]]
    mean = one_operator("MEAN", [fed([[1.0, 3], [5, 7]]), 1], None, options("Reducer"))
    assert run(mean)[0] == [2, 6]


def test_rank_above_the_limit(tmp_path):
    x = fed(image([0, math.log(3), -math.log(3), 0], 1, 1, 2, 1, 2))
    path = one_operator("LOGISTIC", [x], out(shape=x.shape)).save(tmp_path)
    model = nncli.load(path)
    assert reasons(model) == ["LOGISTIC: x has rank 5, but must have rank 1 to 4"]
    (y,) = nncli.compile(model).run([x.value]).values()
    np.testing.assert_allclose(y, image([0.5, 0.75, 0.25, 0.5], *x.shape), atol=1e-6)
    with pytest.raises(ProblemsFound, match="rank 5"):
        nncli.load(path, strict=True)


def resize(**flags):
    inputs = [fed(image([0.0, 12], 1, 1, 2, 1)), [1, 4]]
    return one_operator("RESIZE_BILINEAR", inputs, None, options("ResizeBilinear", **flags))


@pytest.mark.parametrize(
    ("flags", "expected", "level"),
    [
        ({}, [0, 6, 12, 12], 1),
        ({"alignCorners": True}, [0, 4, 8, 12], 4),
        ({"halfPixelCenters": True}, [0, 3, 9, 12], 4),
    ],
)
def test_resize_flags(run, flags, expected, level):
    result, found = run(resize(**flags))
    assert (np.ravel(result).tolist(), found) == (pytest.approx(expected), level)


def test_both_resize_flags_are_invalid(tmp_path):
    with pytest.raises(BadData, match="align_corners and half_pixel_centers are both true"):
        nncli.load(resize(alignCorners=True, halfPixelCenters=True).save(tmp_path))


@pytest.mark.parametrize("keep", [False, True])
def test_mean_that_changes_scale(run, keep):
    x = fed(image([2, 4, 6, 13], 1, 2, 2, 1), "int8", 0.5)
    file = one_operator(
        "MEAN", [x, [1, 2]], out("int8", 0.0625, -10), options("Reducer", keepDims=keep)
    )
    assert np.ravel(run(file)[0]).tolist() == [40]


def test_hard_swish_within_one_step(run):
    x = fed([64, 80, 104, 112, 128, 144, 152, 176, 192], "uint8", 1 / 16, 128)
    result, _ = run(one_operator("HARD_SWISH", [x], out("uint8", 1 / 16, 128)))
    np.testing.assert_allclose(result, [128, 128, 122, 123, 128, 139, 146, 176, 192], atol=1)


def test_depth_multiplier(run):
    inputs = [fed(np.ones((1, 2, 2, 3))), np.ones((1, 1, 1, 4)), np.ones(4)]
    settings = options("DepthwiseConv2D", strideW=1, strideH=1, depthMultiplier=1)
    with pytest.raises(BadData, match=r"4 channels.*input's 3.*multiplier is 1"):
        run(one_operator("DEPTHWISE_CONV_2D", inputs, None, settings))


def test_tensor_order(run):
    file = File()
    y, filter, between = out(), const(image([1.0, 2, 3, 4], 1, 2, 2, 1)), out()
    x, shape = fed(image([1.0, 2], 1, 1, 2, 1)), const([1, 2, 4, 1])
    for tensor in (y, filter, between, x, shape):
        file.main.index(tensor)
    file.main.add("RELU", [x], between)
    settings = options("TransposeConv", padding=1, strideW=2, strideH=2)
    file.main.gives(file.main.add("TRANSPOSE_CONV", [shape, filter, between], y, settings))
    assert run(file)[0] == image([1, 2, 2, 4, 3, 4, 6, 8], 1, 2, 4, 1).tolist()


@pytest.mark.parametrize(
    ("builtin", "expected"),
    [("RELU_N1_TO_1", [-1, -0.5, 0.5, 1]), ("RELU_0_TO_1", [0, 0, 0.5, 1])],
)
def test_clamp_ranges(run, builtin, expected):
    assert run(one_operator(builtin, [fed([-2, -0.5, 0.5, 2])]))[0] == expected


@pytest.mark.parametrize(
    "weights",
    [
        const([[2, 4], [6, -8]], "int8", 0.5),
        const([[2, 4], [12, -16]], "int8", [0.5, 0.25]),
        const([[2, 4], [6, 248]], "uint8", 0.5),  # early converters' way to store signed values
    ],
)
def test_float_input_with_quantized_weights(run, weights):
    file = one_operator("FULLY_CONNECTED", [fed([[1.0, 2]]), weights, None], None, FULLY_CONNECTED)
    assert run(file)[0] == [[5, -5]]


@pytest.mark.parametrize("bias", [[None], [], [np.zeros(0)]])
def test_absent_bias(run, bias):
    inputs = [fed([[1.0, 2]]), [[1.0, 2], [3, -4]], *bias]
    assert run(one_operator("FULLY_CONNECTED", inputs, None, FULLY_CONNECTED)) == ([[5, -5]], 1)


@pytest.mark.parametrize("builtin", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_absent_bias_of_a_convolution(run, builtin):
    inputs = [fed([[[[4]]]], "uint8", 0.5), const([[[[3]]]], "uint8", 1.0), None]
    table = "Conv2D" if builtin == "CONV_2D" else "DepthwiseConv2D"
    file = one_operator(builtin, inputs, out("uint8", 1.0), options(table, strideW=1, strideH=1))
    assert run(file) == ([[[[6]]]], 1)


def test_per_channel_dense_weights(run):
    inputs = [fed([[4, 8]], "int8", 0.5), const(np.full((2, 2), 4), "int8", [0.25, 1]), None]
    file = one_operator("FULLY_CONNECTED", inputs, out("int8", 1.0), FULLY_CONNECTED)
    assert run(file)[0] == [[6, 24]]


def test_rescale_above_1(run):
    x = fed(image([10, 11, 13, 60], 1, 2, 2, 1), "uint8", 0.5, 10)
    inputs = [x, const([[[[3]]]], "uint8", 2.0), const([0], "int32", 1.0)]
    settings = options("Conv2D", strideW=1, strideH=1)
    result, level = run(one_operator("CONV_2D", inputs, out("uint8", 0.25, 5), settings))
    assert (np.ravel(result).tolist(), level) == ([5, 17, 41, 255], 3)


def test_rounding_ties(run):
    file = one_operator("QUANTIZE", [fed([-5.0, -3, -1, 1, 3, 5])], out("uint8", 2.0, 10))
    assert run(file)[0] == [7, 8, 9, 11, 12, 13]


def test_a_volume_convolution_in_16_bits_is_carried():
    inputs = [fed(np.ones((1, 2, 2, 2, 1)), "int16", 0.1), np.ones((1, 1, 1, 1, 1))]
    settings = options("Conv3D", strideD=1, strideH=1, strideW=1)
    file = one_operator("CONV_3D", inputs, out("int16", 0.1), settings)
    assert reasons(nncli.load(file.to_bytes())) == ["NNAPI has no operation CONV_3D"]
