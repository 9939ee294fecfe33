import numpy as np
import pytest

from nncli.graph import validate
from tests.ops import oracles
from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, i32, image, per_channel, q8, s8

NINE, FOUR = image(range(1, 10), 1, 3, 3, 1), image([1, 2, 3, 4], 1, 2, 2, 1)
PIXEL, ZERO = image([1, 2, 3, 4], 1, 1, 1, 4), floats([0])
VALID = {"padding": "VALID"}
DOUBLING = {"stride_w": 2, "stride_h": 2}
NO_PADDING = {"pad_left": 0, "pad_right": 0, "pad_top": 0, "pad_bottom": 0}
RESCALE_ABOVE_ONE = Example(
    "CONV_2D",
    [q8(image([10, 11, 13, 60], 1, 1, 4, 1), 0.5, 10), q8([[[[3]]]], 2, 0), i32([0], 1)],
    q8(image([5, 17, 41, 255], 1, 1, 4, 1), 0.25, 5),
    VALID,
    "rescale-above-one",
)


EXAMPLES = [
    Example("CONV_2D", [NINE, FOUR, floats([1])], image([38, 48, 68, 78], 1, 2, 2, 1), VALID),
    Example(
        "CONV_2D",
        [NINE.reshape(1, 1, 3, 3), FOUR, ZERO],
        image([37, 21, 23, 9], 1, 1, 2, 2),
        DOUBLING | {"padding": "SAME", "nchw": True},
        "same",
    ),
    RESCALE_ABOVE_ONE,
    Example(
        "CONV_2D",
        [s8([[[[4, 8]]]]), per_channel(np.full((2, 1, 1, 2), 4), 0, [0.25, 1]), i32([0, 0])],
        s8([[[[6, 24]]]], 1),
        VALID,
        "per-channel",
    ),
    Example(
        "DEPTHWISE_CONV_2D",
        [image([1, 10], 1, 1, 1, 2), PIXEL, floats([0, 0, 0, 1])],
        image([1, 2, 30, 41], 1, 1, 1, 4),
        VALID | {"depth_multiplier": 2},
    ),
    Example(
        "GROUPED_CONV_2D",
        [PIXEL, image([1, 10, 100, 1000], 2, 1, 1, 2), floats([0, 5])],
        image([21, 4305], 1, 1, 1, 2),
        VALID | {"groups": 2},
    ),
    Example(
        "TRANSPOSE_CONV_2D",
        [image([1, 2], 1, 1, 2, 1), FOUR, ZERO],
        image([1, 2, 2, 4, 3, 4, 6, 8], 1, 2, 4, 1),
        VALID | DOUBLING | {"output_shape": [1, 2, 4, 1]},
    ),
    Example(
        "TRANSPOSE_CONV_2D",
        [image([1, 2], 1, 1, 1, 2), image([3], 1, 1, 1, 1), floats([1])],
        image([4, 1, 7, 1], 1, 1, 1, 4),
        DOUBLING | {"padding": "SAME", "output_shape": [1, 1, 1, 4], "nchw": True},
        "stride-past-filter",
    ),
    Example(
        "TRANSPOSE_CONV_2D",
        [s8([[[[1], [2]]]]), s8([[[[1], [2], [3]]]]), i32([0], 0.25)],
        s8([[[[4], [7], [6]]]], 0.25),
        NO_PADDING | {"pad_left": 1},
        "cropped",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize(
    "type", ["CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D", "TRANSPOSE_CONV_2D"]
)
def test_any_geometry_agrees_with_a_loop(type, seed):
    random = np.random.default_rng(seed)
    window, strides = random.integers(1, 4, (2, 2))
    before, after = random.integers(0, window, (2, 2))
    size, dilations = random.integers(5, 8, 2), (1, 1)
    names = "stride_h stride_w pad_top pad_left pad_bottom pad_right"
    named = dict(zip(names.split(), [*strides, *before, *after], strict=True))
    if type in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        dilations = random.integers(1, 3, 2)
        named |= {"dilation_h": dilations[0], "dilation_w": dilations[1]}

    # Every kind is a full filter with zeros outside its groups.
    groups = {"DEPTHWISE_CONV_2D": 4, "GROUPED_CONV_2D": 2}.get(type, 1)
    x, bias = random.integers(-99, 99, (2, *size, 4)), random.integers(-999, 999, 8)
    filter = random.integers(-99, 99, (8, *window, 4 // groups))
    full = np.tile(filter, groups)
    full *= (np.arange(8)[:, None] * groups // 8 == np.arange(4) * groups // 4)[:, None, None]
    channel_axis = 0
    if type == "DEPTHWISE_CONV_2D":
        filter, channel_axis, named["depth_multiplier"] = filter.swapaxes(0, 3), 3, 2
    elif type == "GROUPED_CONV_2D":
        named["groups"] = groups

    real = evaluate(type, floats(x), floats(filter), floats(bias), **named)

    sums = np.zeros(real.shape, int) + bias
    if type == "TRANSPOSE_CONV_2D":
        assert real.shape[1:3] == tuple((size - 1) * strides + window - before - after)
        for source, tap, target in oracles.taps(real.shape[1:3], size, window, strides, before):
            sums[:, *target] += x[:, *source] @ full[:, *tap].T
    else:
        meetings = oracles.taps(size, real.shape[1:3], window, strides, before, dilations)
        for target, tap, source in meetings:
            sums[:, *target] += x[:, *source] @ full[:, *tap].T
    np.testing.assert_array_equal(real, sums)

    if seed % 2:
        scales = floats(random.uniform(0.002, 0.01, 8))
        weights = per_channel(filter, channel_axis, scales)
        stored = evaluate(type, s8(x + 9, 1, 9), weights, i32(bias), **named)
        expected = oracles.requantized(sums, scales, 9, np.int8)
    else:
        weights = q8(filter + 120, 0.007, 120)
        stored = evaluate(type, q8(x + 130, 1, 130), weights, i32(bias, 0.007), **named)
        expected = oracles.requantized(sums, weights.scale, 130, np.uint8)
    np.testing.assert_array_equal(stored, expected)


def test_a_rescale_above_one_needs_feature_level_3():
    assert validate(RESCALE_ABOVE_ONE.model()).feature_level == 3


def test_refusals():
    three, four = image([1, 2, 3], 1, 1, 1, 3), floats([0] * 4)
    assert_refused("depth_multiplier_fits", "DEPTHWISE_CONV_2D", three, PIXEL, four, **VALID)
    doubled = np.concatenate([PIXEL, PIXEL])
    assert_refused("single_filter", "DEPTHWISE_CONV_2D", PIXEL, doubled, four, **VALID)
    assert_refused("filter_depth", "CONV_2D", three, PIXEL, ZERO, **VALID)
    assert_refused(
        "padding_within_window", "CONV_2D", NINE, FOUR, ZERO, **NO_PADDING | {"pad_top": 2}
    )
    crosswise = per_channel(FOUR, 3, [1])
    assert_refused("channel_axis", "CONV_2D", s8(NINE), crosswise, i32([0]), **VALID)

    grouped = ("GROUPED_CONV_2D", PIXEL, image([1, 2], 1, 1, 1, 2), ZERO)
    assert_refused("groups_cover_input", *grouped, groups=1, **VALID)
    assert_refused("groups_divide_output", *grouped, groups=2, **VALID)

    transposed = ("TRANSPOSE_CONV_2D", FOUR, FOUR, ZERO)
    assert_refused("output_shape_is_image", *transposed, output_shape=[3, 3], **VALID)
    assert_refused("output_not_empty", *transposed, **NO_PADDING | {"pad_left": 3})


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ({"dilation_w": 2, "dilation_h": 2}, "setting dilation_w and dilation_h"),
        ({"dilation_h": 2}, "setting dilation_h"),
        ({"nchw": True}, "setting nchw"),
    ],
)
def test_a_feature_level_is_blamed_on_the_argument_that_left_its_default(named, cause):
    tensors = [floats(np.ones((1, 1, 1, 1)))] * 2 + [floats([0])]
    model = Example("CONV_2D", tensors, floats([0]), {"padding": "SAME"} | named).model()
    assert validate(model).level_set_by == f"operation 0 CONV_2D: {cause}"
