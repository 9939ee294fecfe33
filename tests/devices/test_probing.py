"""Reasons that are inferred from a device which answers only yes or no."""

from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.devices import Refusal
from nncli.devices.discovery import open_device
from nncli.graph import Builder
from nncli.model import ChannelQuantization, constant, tensor
from nncli.ops.arguments import F16, F32, I32, Q8, Q8_CHANNEL, Q8_SIGNED
from tests.drivers import Picky, SilentDriver
from tests.graphs import branch, chain

SAMPLES = Path(__file__).parents[2] / "samples"


def single(type, *shapes, **parameters):
    """Floats. A tuple is the shape of an input, and a list that of a constant."""
    b = Builder()
    tensors = [
        b.input(f"x{n}", F32, shape) if isinstance(shape, tuple) else np.full(shape, 3, np.float32)
        for n, shape in enumerate(shapes)
    ]
    return b.model(b.add(type, *tensors, **parameters)).main


def convolution(x=(1, 40, 40, 24), kernel=3, **parameters):
    depth = x[1 if parameters.get("nchw") else 3]
    return single("CONV_2D", x, [32, kernel, kernel, depth], [32], padding="SAME", **parameters)


def quantized(type=Q8_SIGNED, per_channel=False, zero_point=0):
    b = Builder()
    x = b.input("x", type, (1, 20, 20, 3), 0.5, zero_point)
    weights = np.ones((20, 3, 3, 3))
    if per_channel:
        filter = constant(weights, Q8_CHANNEL, channels=ChannelQuantization(0, [0.5] * 20))
    else:
        filter = constant(weights, type, scale=0.5)
    bias = constant(np.zeros(20), I32, scale=0 if per_channel else 0.25)
    y = b.add("CONV_2D", x, filter, bias, padding="SAME", output=tensor(type, None, 1.0))
    return b.model(y).main


def reshape_at_run_time():
    b = Builder()
    x, shape = b.input("x", F32, (4, 6)), b.input("shape", I32, (2,))
    return b.model(b.add("RESHAPE", x, new_shape=shape, output=tensor(F32, (3, 8)))).main


def squared():
    b = Builder()
    x = b.input("x", F32, (4,))
    return b.model(b.add("MUL", x, x)).main


def reason(graph, takes, level=8):
    (refusal,) = SilentDriver(Picky(takes, level)).supports(graph)
    return refusal.reason


# A refused operation, what the device takes, the actual value and the nearest accepted one.
CASES = {
    "type": (convolution(), lambda op: op.x.type in (F16, Q8), "FLOAT32", "FLOAT16"),
    "signedness": (quantized(), lambda op: op.x.type in (F32, Q8), "SIGNED", "ASYMM ("),
    "per-channel": (
        quantized(per_channel=True),
        lambda op: not op.filter.operand.channels,
        "PER_CHANNEL",
        "ASYMM_SIGNED",
    ),
    "stride": (convolution(stride_w=7, stride_h=2), lambda op: op.stride_w <= 5, "2 × 7", "most 5"),
    "dilation": (convolution(dilation_w=6), lambda op: op.dilation_w <= 4, "1 × 6", "most 4"),
    "kernel": (convolution(kernel=20), lambda op: op.filter.extent(1) <= 7, "20 × 20", "most 7"),
    "one kernel": (convolution(kernel=5), lambda op: op.filter.extent(1) == 3, "5 × 5", "most 3"),
    "pool": (
        single("MAX_POOL_2D", (1, 40, 40, 2), padding="VALID", filter_w=40, filter_h=40),
        lambda op: op.filter_w <= 32,
        "40 × 40",
        "most 32",
    ),
    "multiplier": (
        single(
            "DEPTHWISE_CONV_2D", (1, 9, 9, 20), [1, 3, 3, 40], [40], padding=1, depth_multiplier=2
        ),
        lambda op: op.depth_multiplier == 1,
        "depth_multiplier is 2",
        "most 1",
    ),
    "size": (convolution((1, 300, 9, 8)), lambda op: op.x.extent(1) < 256, "[1,300,9,8]", "255"),
    "batch": (convolution((20, 8, 8, 8)), lambda op: op.x.extent(0) <= 2, "batch is 20", "most 2"),
    "layout": (convolution(nchw=True), lambda op: not op.nchw, "NCHW", "NHWC"),
    "activation": (convolution(activation="RELU1"), lambda op: op.activation != 2, "RELU1", "NONE"),
    "padding": (
        single(
            "MAX_POOL_2D",
            (1, 8, 8, 2),
            filter_w=2,
            filter_h=2,
            pad_left=0,
            pad_right=0,
            pad_top=0,
            pad_bottom=0,
        ),
        lambda op: op.padding,
        "pad_left",
        "with padding",
    ),
    "high rank": (single("SOFTMAX", (2, 3, 4, 5)), lambda op: op.x.rank <= 2, "rank 4", "rank 2"),
    "low rank": (
        single("TRANSPOSE", (2, 3), perm=[1, 0]),
        lambda op: op.x.rank == 4,
        "rank 2",
        "rank 4",
    ),
    "axis": (single("SOFTMAX", (2, 3, 4), axis=1), lambda op: op.axis in (2, -1), "axis is 1", "2"),
    "axes": (single("MEAN", (1, 3, 4, 5), axes=[3]), lambda op: op.axes == [1, 2], "[3]", "[1, 2]"),
    "count": (
        single("CONCATENATION", *[(2,)] * 9, axis=0),
        lambda op: len(op.xs) < 7,
        "9 inputs",
        "6",
    ),
    "broadcast": (
        single("ADD", (30, 4), (4,)),
        lambda op: op.a.dims == op.b.dims,
        "[30,4]",
        "equal",
    ),
    "weights": (
        single("FULLY_CONNECTED", (1, 50), (30, 50), [30]),
        lambda op: op.filter.constant is not None,
        "filter is not a constant",
        "a constant",
    ),
    "constant": (single("ADD", (4,), [4]), lambda op: op.b.constant is None, "b is a", "run time"),
    "parameter": (reshape_at_run_time(), lambda op: not op.pending, "new_shape", "a constant"),
    "shape": (convolution((1, None, None, 8)), lambda op: op.x.operand.dims, "[1,?,?,8]", "known"),
    "values": (
        single("POW", (4,), [1]),
        lambda op: np.all(op.b.constant == 1),
        "values of b",
        "other",
    ),
    "zero point": (
        quantized(zero_point=5),
        lambda op: not op.x.zero_point,
        "zero point 5",
        "middle",
    ),
    "twice": (squared(), lambda op: len(set(op.tensor_indexes)) == 2, "twice", "two tensors"),
}


@pytest.mark.parametrize(("graph", "takes", "actual", "nearest"), CASES.values(), ids=CASES)
def test_a_reason_names_the_actual_value_and_the_nearest_accepted(graph, takes, actual, nearest):
    found, wanted = reason(graph, takes).split(", but it takes ")
    assert actual in found
    assert nearest in wanted
    assert wanted.endswith("(inferred)")


def test_every_cause_is_named_and_nothing_else():
    graph = convolution(kernel=5, stride_w=4, dilation_h=2, activation="RELU")
    device = Picky(lambda op: op.x.type is Q8 and op.stride_w <= 3 and op.dilation_h == 1)
    (refusal,) = SilentDriver(device).supports(graph)
    assert refusal.reason.startswith("x is TENSOR_FLOAT32")
    others = refusal.fix.partition(": ")[2].split("; ")
    assert [part.split()[0] for part in others] == ["stride", "dilation"]
    assert others[0].endswith("at most 3")


def test_nothing_above_the_feature_level_is_asked_or_suggested():
    assert "no similar CONV_2D" in reason(convolution(), lambda op: op.x.type is F16, level=2)


def test_searches_in_vain_do_not_end_those_for_an_operation_that_the_device_takes():
    driver = SilentDriver(Picky(lambda op: op.beta == 7 and op.x.rank == 2))  # no search tries 7
    assert driver.supports(single("SOFTMAX", (2, 3), beta=7)) == [None]
    for beta in range(2, 7):
        assert "no similar" in driver.supports(single("SOFTMAX", (2, 3), beta=beta))[0].reason
    assert "rank 2" in driver.supports(single("SOFTMAX", (2, 3, 4), beta=7))[0].reason


def test_an_operation_may_be_refused_only_in_its_model():
    class Short(Picky):
        def supports(self, graph):
            return [Refusal("hidden") if index else None for index in range(len(graph.operations))]

    first, second = SilentDriver(Short(None)).supports(chain("ADD", "MUL").main)
    assert first is None
    assert "alone" in second.reason


def test_the_reason_for_an_if_is_found_inside_it():
    class Looking(Picky):
        def supports(self, graph):
            inside = [self.supports(child) for child in graph.children]
            return [Refusal("hidden")] if any(map(any, inside)) else super().supports(graph)

    graph = branch(chain("ADD").main, chain("MUL").main).main
    (refusal,) = SilentDriver(Looking(lambda op: op.name != "MUL")).supports(graph)
    assert "inside it, operation 0 MUL" in refusal.reason
    (refusal,) = SilentDriver(Looking(lambda op: op.name != "IF")).supports(graph)
    assert "not this IF" in refusal.reason


def test_alike_operations_share_few_small_questions_and_none_is_repeated():
    b = Builder()
    x = b.input("x", F32, (1, 32, 32, 64))
    for n in range(60):
        weights = np.full((64 + n + 1, 1, 1, 64 + n), n, np.float32)
        x = b.add("CONV_2D", x, weights, weights[:, 0, 0, 0], padding="SAME", name=f"layer{n}")
    graph, driver = b.model(x).main, SilentDriver(Picky(lambda op: op.x.type is Q8))

    refusals = driver.supports(graph)
    assert len({refusal.cause for refusal in refusals}) == 1
    asked = [each for batch in driver.batches[1:] for each in batch]
    assert len(asked) < 30
    assert max(len(o.data or b"") for each in asked for o in each.operands) <= 1024
    assert len(driver.batches) <= 4

    driver.batches.clear()
    assert driver.supports(graph) == refusals
    assert not driver.batches


def test_adapt_works_on_answers_without_reasons():
    profile = open_device(SAMPLES / "profiles/toy-dsp.toml")
    model = nncli.model.Model(quantized(per_channel=True))
    told, untold = (
        nncli.adapt(model, devices=[driver], approximate=True)
        for driver in (profile, SilentDriver(profile))
    )
    assert untold.changes
    assert untold.changes == told.changes
    assert not any(profile.supports(untold.model.main))
