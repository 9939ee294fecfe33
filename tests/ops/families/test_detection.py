import math

import numpy as np
import pytest

from nncli.errors import OpFailed
from nncli.graph import Builder
from nncli.model import constant, tensor
from nncli.ops.arguments import F32, I32, Q8, Q8_SIGNED, Q16, Q16_SYMM
from tests.ops.examples import Example, check_example, run
from tests.ops.spoiling import assert_fails_to_run, assert_invalid, changed, variant


def eighths(values, type=Q16):
    return constant(np.array(values) * 8, type, scale=0.125)


def q8(values, type=Q8):
    return constant(values, type, scale=0.01, zero_point=10)


LN2 = math.log(2)

# The first box doubles in width about (4, 5). The second moves off its image, 10 high and 7 wide.
TRANSFORM = Example(
    "AXIS_ALIGNED_BBOX_TRANSFORM",
    [],
    [[0.0, 3, 8, 7], [6, 2, 7, 6]],
    {
        "boxes": [[2, 2, 6, 6], [2, 2, 6, 6]],
        "deltas": [[0, 0.25, LN2, 0], [1, 0, 0, 0]],
        "batches": [0, 1],
        "image_sizes": [[20, 20], [10, 7]],
    },
)

# The first two overlap by a half of their union.
WIDE, NARROW, FAR = [0.0, 0, 4, 2], [0.0, 0, 2, 2], [8.0, 8, 9, 9]
NMS = Example(
    "BOX_WITH_NMS_LIMIT",
    [],
    ([0.9, 0.5], [WIDE, FAR], [1, 1], [3, 3]),
    {
        "scores": [[1, 0.8], [1, 0.9], [1, 0.5]],
        "boxes": [FAR + NARROW, FAR + WIDE, FAR + FAR],
        "batches": [3, 3, 3],
        "score_threshold": 0.1,
        "iou_threshold": 0.5,
        "nms_score_threshold": 0.1,
    },
)

# One anchor at three places, 2 apart, so that neighbours overlap by a third.
PROPOSALS = Example(
    "GENERATE_PROPOSALS",
    [],
    ([0.9, 0.5], [[4.0, 0, 7, 4], [0, 0, 4, 4]], [0, 0]),
    {
        "scores": np.reshape([0.5, 0.7, 0.9], (1, 1, 3, 1)),
        "deltas": np.zeros((1, 1, 3, 4)),
        "anchors": [[0, 0, 4, 4]],
        "image_sizes": [[4, 7]],
        "stride_h": 9.0,
        "stride_w": 2.0,
        "iou_threshold": 0.3,
        "min_size": 1.0,
    },
)

# The first two anchors coincide. The third moves down by 1 and doubles in width.
NEAR, MOVED, NONE = [0.0, 0, 2, 2], [5.0, 3, 7, 7], [0.0] * 4
DETECTIONS = Example(
    "DETECTION_POSTPROCESSING",
    [],
    ([[0.9, 0.6, 0]], [[NEAR, MOVED, NONE]], [[0, 1, 0]], [2]),
    {
        "scores": [[[1, 0.9, 0.1], [1, 0.2, 0.8], [1, 0.1, 0.6]]],
        "deltas": [[NONE, NONE, [5, 0, 0, 4 * LN2]]],
        "anchors": [[1, 1, 2, 2], [1, 1, 2, 2], [5, 5, 2, 2]],
        "scale_y": 10.0,
        "scale_x": 8.0,
        "scale_h": 5.0,
        "scale_w": 4.0,
        "max_detections": 3,
        "score_threshold": 0.15,
        "iou_threshold": 0.5,
    },
)


def softened(score):
    ranked = sorted([(0.9, WIDE), (0.5, FAR), (score, NARROW)], reverse=True)
    return (*map(list, zip(*ranked, strict=True)), [1] * 3, [3] * 3)


EXAMPLES = [
    TRANSFORM,
    variant(
        TRANSFORM,
        "quantized",
        eighths([[2, 3, 6, 7], [6, 2, 7, 6]]),
        boxes=eighths(TRANSFORM.named["boxes"]),
        deltas=q8([[10, 35, 10, 10], [110, 10, 10, 10]], Q8_SIGNED),
        image_sizes=eighths(TRANSFORM.named["image_sizes"]),
    ),
    NMS,
    variant(NMS, "linear", softened(0.8 * 0.5), method="LINEAR"),
    variant(NMS, "gaussian", softened(0.8 * math.exp(-0.25 / 2)), method="GAUSSIAN", sigma=2.0),
    variant(
        NMS,
        "limit-per-image",
        ([0.8, 0.9], [NARROW, WIDE], [1, 1], [0, 1]),
        batches=[0, 1, 1],
        max_detections=1,
    ),
    variant(
        NMS,
        "by-class",
        ([0.5, 0.9], [WIDE, NARROW], [1, 2], [0, 0]),
        scores=[[1, 0.5, 0.9]],
        boxes=[FAR + WIDE + NARROW],
        batches=[0],
    ),
    variant(
        NMS,
        "quantized",
        (q8([100, 60]), eighths([WIDE, FAR]), [1, 1], [3, 3]),
        scores=q8([[0, 90], [0, 100], [0, 60]]),
        boxes=eighths(NMS.named["boxes"]),
    ),
    PROPOSALS,
    variant(PROPOSALS, "best-two", ([0.9], [[4.0, 0, 7, 4]], [0]), pre_nms_limit=2),
    variant(PROPOSALS, "too-narrow", ([0.7], [[2.0, 0, 6, 4]], [0]), min_size=3.0),
    variant(
        PROPOSALS,
        "quantized-nchw",
        (q8([100]), eighths([[4, 0, 7, 4]]), [0]),
        scores=q8([[[[60, 80, 100]]]]),
        deltas=q8(np.full((1, 4, 1, 3), 10)),
        anchors=eighths([[0, 0, 4, 4]], Q16_SYMM),
        image_sizes=eighths([[4, 7]]),
        post_nms_limit=1,
        nchw=True,
    ),
    DETECTIONS,
    variant(
        DETECTIONS,
        "regular",
        ([[0.9, 0.8, 0.6]], [[NEAR, NEAR, MOVED]], [[1, 2, 2]], [3]),
        regular_nms=True,
        max_detections_per_class=2,
        background_in_labels=True,
    ),
    variant(
        DETECTIONS,
        "two-classes",
        ([[0.9, 0.1]], [[NEAR, NEAR]], [[0, 1]], [2]),
        max_detections=1,
        max_classes_per_detection=2,
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_equal_scores_are_taken_in_androids_order():
    # Box 0 suppresses box 1, whose place in the queue goes to the last box.
    boxes = [WIDE, WIDE, FAR, [20.0, 20, 21, 21]]
    tied = changed(NMS, scores=[[0, 0.5]] * 4, boxes=[FAR + box for box in boxes], batches=[0] * 4)
    assert run(tied.model())[1].tolist() == [boxes[0], boxes[3], boxes[2]]


def test_no_box_survives_and_the_empty_results_flow_on():
    b = Builder()
    _, boxes, _, batches = b.add_many(NMS.type, outputs=4, **NMS.named | {"score_threshold": 2.0})
    pooled = b.add("ROI_ALIGN", np.ones((1, 2, 2, 3)), boxes, batches, height=2, width=1)
    assert run(b.model(pooled))[0].shape == (0, 2, 1, 3)


def test_a_declared_number_of_boxes_is_checked():
    b = Builder()
    outputs = [tensor(F32, [3]), tensor(F32, [3, 4]), tensor(I32, [3]), tensor(I32, [3])]
    scores, *_ = b.add_many(NMS.type, outputs=outputs, **NMS.named)
    with pytest.raises(OpFailed, match=r"scores_out is declared \[3\], but .* \[2\]"):
        run(b.model(b.add("ADD", scores, scores)))


@pytest.mark.parametrize(
    ("example", "named", "rule"),
    [
        (TRANSFORM, {"batches": [0]}, "shapes_fit"),
        (TRANSFORM, {"deltas": np.zeros((2, 6))}, "four_deltas_per_class"),
        (TRANSFORM, {"image_sizes": [[1, 2, 3]]}, "shapes_fit"),
        (EXAMPLES[1], {"boxes": constant([[1] * 4] * 2, Q16, scale=1)}, "coordinates_in_eighths"),
        (NMS, {"boxes": [FAR] * 3}, "box_per_class"),
        (NMS, {"scores": [[1]] * 3, "boxes": [FAR] * 3}, "background_and_a_class"),
        (PROPOSALS, {"deltas": np.zeros((1, 1, 3, 8))}, "four_deltas_per_anchor"),
        (DETECTIONS, {"deltas": np.zeros((1, 3, 2))}, "four_deltas"),
        (DETECTIONS, {"max_classes_per_detection": 0}, "limit_in_use"),
        (DETECTIONS, {"max_detections": 2**31 - 1}, "operand_size"),
    ],
)
def test_invalid(example, named, rule):
    assert_invalid(changed(example, **named), rule)


@pytest.mark.parametrize(
    ("example", "named", "message"),
    [
        (TRANSFORM, {"batches": [0, -1]}, "batches holds -1, but must be from 0 to 1"),
        (TRANSFORM, {"boxes": [FAR, [3, 0, 2, 1]]}, r"box 1 of boxes is \[3, 0, 2, 1\]"),
        (NMS, {"boxes": [FAR + FAR[::-1]] * 3}, r"box 1 of boxes is \["),
        (PROPOSALS, {"anchors": [[0, 0, math.nan, 1]]}, r"anchors is \[0, 0, nan, 1\]"),
    ],
)
def test_malformed_data(example, named, message):
    assert_fails_to_run(changed(example, **named), message)
