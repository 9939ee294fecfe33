from dataclasses import replace

import numpy as np
import pytest

from nncli.model import constant
from nncli.ops.arguments import F16, Q8, Q8_SIGNED, Q16
from nncli.ops.families import regions
from tests.ops.examples import Example, check_example, run
from tests.ops.spoiling import assert_fails_to_run, assert_invalid, changed, variant


def image(rows):
    return np.array(rows, float)[None, :, :, None]


def eighths(values):
    return constant(np.array(values) * 8, Q16, scale=0.125)


def q8(values, scale=1.0, zero_point=0, type=Q8):
    return constant(values + zero_point, type, scale=scale, zero_point=zero_point)


# The value is 10 × row + column, so a bin's average is the value at its centre.
RAMP = image(10 * np.arange(4)[:, None] + np.arange(4))
REGION = {"x": RAMP, "batches": [0], "height": 1, "width": 2, "stride_h": 4.0, "stride_w": 2.0}
ALIGN = Example("ROI_ALIGN", [], image([[15.5, 16.5]]), REGION | {"boxes": [[0, 0, 4, 12]]})
QUANTIZED_ALIGN = variant(
    ALIGN,
    "quantized",
    q8(image([[31, 33]]), 0.5, 7),
    x=q8(RAMP, 1, 100),
    boxes=eighths([[0, 0, 4, 12]]),
)
POOLING = Example("ROI_POOLING", [], image([[21, 22]]), REGION | {"boxes": [[0, 4, 3, 8]]})
QUANTIZED_POOLING = variant(
    POOLING,
    "beyond-the-map",
    q8(image([[-7, 0]]), 1, 5, Q8_SIGNED),
    x=q8(RAMP - 40, 1, 5, Q8_SIGNED),
    boxes=eighths([[6, 0, 8, 16]]),
)

# A paraboloid, whose peak of 5 at x = 1.25 and y = 0.75 the quadratic finds exactly.
DX, DY = np.arange(3) - 1.25, np.arange(3)[:, None] - 0.75
HILL = image(5 - DX**2 - 2 * DY**2 + DX * DY)
HEATMAP = Example(
    "HEATMAP_MAX_KEYPOINT",
    [],
    ([[5.0]], [[[10 + 1.75 * 2, 1.25 * 4]]]),
    {"heatmaps": HILL, "boxes": [[10, 0, 16, 12]]},
)

EXAMPLES = [
    ALIGN,
    QUANTIZED_ALIGN,
    variant(ALIGN, "clamped-at-the-edge", image([[33, 33]]), boxes=[[8, 16, 8, 16]], samples_w=3),
    variant(
        ALIGN,
        "half-nchw",
        constant([[[[15.5, 16.5]]]], F16),
        x=constant(RAMP.reshape(1, 1, 4, 4), F16),
        nchw=True,
    ),
    POOLING,
    QUANTIZED_POOLING,
    HEATMAP,
    variant(HEATMAP, "flat", ([[1.0]], [[[11.0, 2.0]]]), heatmaps=image(np.ones((3, 3)))),
    variant(
        HEATMAP,
        "mirrored-corner",
        (q8(np.array([[18]]), 0.5), eighths([[[14.5, 3]]])),
        heatmaps=q8(image([[1, 9], [2, 3]])),
        boxes=eighths([[10, 0, 16, 12]]),
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


@pytest.mark.parametrize("example", [ALIGN, POOLING], ids=str)
def test_bins_that_straddle_chunks_and_boxes_of_different_images(example, monkeypatch):
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 3))
    boxes, batches = [[0, 0, 8, 16], [1, 2, 3, 9], [2, 0, 7, 5]], [0, 1, 1]
    alone = [
        run(changed(example, x=x[[batch]], boxes=[box]).model())[0]
        for box, batch in zip(boxes, batches, strict=True)
    ]
    monkeypatch.setattr(regions, "CHUNK_ELEMENTS", 9)
    (together,) = run(changed(example, x=x, boxes=boxes, batches=batches).model())
    np.testing.assert_allclose(together, np.concatenate(alone), atol=1e-6)


@pytest.mark.parametrize(
    ("example", "named", "rule"),
    [
        (ALIGN, {"batches": [0, 0]}, "shapes_fit"),
        (ALIGN, {"height": 2**13, "width": 2**13}, "sample_limit"),
        (QUANTIZED_POOLING, {"x": q8(RAMP, 2, 5, Q8_SIGNED)}, "same_quantization"),
        (HEATMAP, {"heatmaps": image([[1]])}, "has_neighbours"),
        (HEATMAP, {"heatmaps": HILL[:, :2]}, "shapes_fit"),
    ],
)
def test_invalid(example, named, rule):
    assert_invalid(changed(example, **named), rule)


@pytest.mark.parametrize(
    ("example", "named", "message"),
    [
        (ALIGN, {"batches": [1]}, "batches holds 1, but must be from 0 to 0"),
        (ALIGN, {"boxes": [[0, 0, 9, 1]]}, r"\[0, 0, 9, 1\], but must lie within \[0, 0, 8, 16\]"),
        (POOLING, {"boxes": [[-1, 0, 1, 1]]}, r"is \[-1, 0, 1, 1\], but must lie within"),
        (ALIGN, {"samples_h": 2**31 - 1, "samples_w": 2**31 - 1}, "the limit is 33,554,432"),
        (replace(QUANTIZED_ALIGN, expected=q8(RAMP, 1e-4)), {}, "output scale is 0.0001, but"),
        (HEATMAP, {"boxes": [[0, 2, 1, 1]]}, r"box 0 of boxes is \[0, 2, 1, 1\]"),
    ],
)
def test_malformed_data(example, named, message):
    assert_fails_to_run(changed(example, **named), message)
