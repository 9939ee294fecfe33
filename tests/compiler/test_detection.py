"""Suppression keeps the reference's boxes, in its order, also where many scores are equal."""

from itertools import product

import numpy as np
import pytest

import nncli
from nncli.model import tensor
from nncli.ops import extra
from tests.compiler.harness import F32, I32, Net, check_runs, on_each_target
from tests.compiler.open_nets import Open


def contest(rng, images, classes, count):
    boxes = rng.integers(0, 8, (images, count, 4)).astype(np.float32)
    return [boxes, rng.integers(-3, 4, (images, classes, count)).astype(np.float32)]


def suppressed(net, *inputs):
    return net.add(extra.NON_MAX_SUPPRESSION, *inputs, output=tensor(I32, (None, 3)))


@on_each_target
def test_any_number_of_boxes_with_limits_that_each_run_sets(target):
    net = Open()
    numbers = net.open(1, type=I32), net.open(1), net.open(1)
    y = suppressed(net, net.open("b", "n", 4), net.open("b", "c", "n"), *numbers)
    sizes = [(1, 1, 1), (2, 3, 7), (1, 2, 70), (2, 1, 0), (0, 2, 3), (1, 0, 3)]
    limits = [(2**31 - 1, 0.25, -9), (3, 0, 1), (0, 0.5, 0), (-1, 0.5, 0), (9, -1, 0), (9, 1, 3)]
    runs = [
        [np.int32([limit]), np.float32([overlap]), np.float32([least]), *contest(net.rng, *size)]
        for size, (limit, overlap, least) in product(sizes, limits)
    ]
    check_runs(net.imported(y), runs, target)


@on_each_target
@pytest.mark.parametrize("limit", [2, 1000])
def test_without_a_threshold_only_nan_does_not_compete(target, limit):
    net = Net()
    boxes, scores = contest(net.rng, 2, 2, 19)
    scores[..., :4] = np.nan, -np.inf, np.inf, -0.0
    boxes[:, 5, 1], boxes[:, 6, 2] = np.nan, np.inf
    inputs = (net.feed(each.shape, value=each) for each in (boxes, scores))
    net.check(target, suppressed(net, *inputs, [limit], [0.2]))


@on_each_target
def test_many_boxes_are_kept(target):
    net = Net()
    low = net.rng.uniform(0, 30, (1, 700, 2))
    boxes = net.feed((1, 700, 4), value=np.concatenate([low, low + 2], axis=2))
    net.check(target, suppressed(net, boxes, net.feed((1, 2, 700)), [500], [0.1], [-1.0]))


def detector(net, scores, deltas, anchors, type="DETECTION_POSTPROCESSING", **named):
    named = {"score_threshold": 0.3, "iou_threshold": 0.3, "max_detections": 12} | named
    scales = {"scale_y": 10.0, "scale_x": 9.0, "scale_h": 5.0, "scale_w": 3.0}
    anchors = net.rng.uniform(0.2, 0.8, (anchors, 4)).astype(np.float32)
    return net.add_many(type, scores, deltas, anchors, outputs=4, **scales, **named)


def detections(rng, images, anchors, classes):
    scores = rng.integers(0, 5, (images, anchors, classes)) / 4
    return [np.float32(scores), np.float32(rng.standard_normal((images, anchors, 5)))]


MODES = [
    {},
    {"max_classes_per_detection": 2, "background_in_labels": True},
    {"max_classes_per_detection": 9, "max_detections": 70, "iou_threshold": 0.7},
    {"regular_nms": True, "max_detections_per_class": 3},
    {"regular_nms": True, "max_detections_per_class": 100, "max_detections": 90},
    {"score_threshold": 2.0},
    {"type": extra.DETECTION_POSTPROCESSING, "score_threshold": -1.0, "iou_threshold": 0.0},
]


@on_each_target
@pytest.mark.parametrize("named", MODES, ids=lambda named: "-".join(named))
def test_postprocessing_orders_equal_scores_as_android_does(target, named):
    net = Open()
    ys = detector(net, net.open("b", 61, 4), net.open("b", 61, 5), 61, **named)
    runs = [detections(net.rng, images, 61, 4) for images in (1, 3, 2)]
    check_runs(net.imported(*ys), runs, target)


@pytest.mark.parametrize("anchors", [1, 2, 500])
@pytest.mark.parametrize("named", [MODES[2], MODES[4]], ids=["fast", "regular"])
def test_postprocessing_equals_the_reference_in_every_bit(named, anchors):
    net = Net()
    inputs = detections(net.rng, 2, anchors, 3)
    fed = (net.feed(each.shape, F32) for each in inputs)
    model = net.model(*detector(net, *fed, anchors, **named))
    ours, expected = (nncli.compile(model, [d]).run(inputs) for d in ("cpu-jit", "nnapi-reference"))
    np.testing.assert_equal(ours, expected)
