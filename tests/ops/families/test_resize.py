import numpy as np
import pytest

from nncli.graph import validate
from tests.ops.examples import Example, check_example
from tests.ops.shorthand import assert_refused, evaluate, floats, halves, image, q8, s8


def row(*values):
    return image(values, 1, 1, -1, 1)


BILINEAR, NEAREST = "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"
FOUR_WIDE = {"width": 4, "height": 1}
CORNERS, CENTRES = {"align_corners": True}, {"half_pixel_centers": True}
TWO_WIDE = {"width": 2, "height": 1}

EXAMPLES = [
    Example(BILINEAR, [row(0, 12)], row(0, 6, 12, 12), FOUR_WIDE),
    Example(BILINEAR, [row(0, 12)], row(0, 4, 8, 12), FOUR_WIDE | CORNERS, "corners"),
    Example(BILINEAR, [row(0, 12)], row(0, 3, 9, 12), FOUR_WIDE | CENTRES, "centres"),
    Example(BILINEAR, [s8(row(-3, 6))], s8(row(-2, 2, 6, 6)), FOUR_WIDE, "signed"),
    Example(BILINEAR, [s8(row(-20, -8))], s8(row(-19, -13, -7, -7)), FOUR_WIDE, "negative"),
    Example(
        BILINEAR,
        [halves([[[[0, 4], [8, 20]]]])],
        halves([[[[0, 2, 4], [4, 8, 12], [8, 14, 20]]]]),
        {"width_scale": 1.75, "height_scale": 1.5, "nchw": True} | CORNERS,
        "scales",
    ),
    Example(NEAREST, [row(1, 2, 3, 4, 5)], row(1, 3), TWO_WIDE),
    Example(NEAREST, [row(1, 2, 3, 4, 5)], row(2, 4), TWO_WIDE | CENTRES, "centres"),
    Example(
        NEAREST,
        [q8([[[[1], [2]]]])],
        q8([[[[1], [2], [2]]] * 2]),
        {"width": 3, "height": 2} | CORNERS,
        "corners",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("flag", [{}, CORNERS, CENTRES], ids=str)
def test_bilinear_is_linear_interpolation_along_each_axis(flag):
    x = floats(np.random.default_rng(0).normal(size=(2, 7, 3, 2)))
    expected = x
    for axis, size in ((1, 4), (2, 8)):
        source = x.shape[axis]
        positions = np.arange(size) * source / size
        if flag == CORNERS:
            positions = np.linspace(0, source - 1, size)
        elif flag == CENTRES:
            positions += source / size / 2 - 0.5
        weights = np.array([np.interp(positions, range(source), unit) for unit in np.eye(source)])
        expected = np.moveaxis(np.moveaxis(expected, axis, -1) @ weights, -1, axis)
    actual = evaluate(BILINEAR, x, height=4, width=8, **flag)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("named", "level"),
    [
        (FOUR_WIDE, 1),
        ({"width_scale": 2, "height_scale": 1}, 3),
        (FOUR_WIDE | CORNERS, 4),
        (FOUR_WIDE | CENTRES, 4),
    ],
)
def test_feature_level(named, level):
    assert validate(Example(BILINEAR, [row(0, 12)], row(0), named).model()).feature_level == level


def test_refusals():
    assert_refused("one_sampling_mode", BILINEAR, row(0, 12), **FOUR_WIDE, **CORNERS, **CENTRES)
    assert_refused("scaled_size", NEAREST, row(0, 12), width_scale=0.25, height_scale=1)
