"""Kinds of fault that other NNAPI clients have had, each with its right result."""

import math

import numpy as np
import pytest

import nncli
from nncli.errors import BadData
from tests.convert.onnx.harness import agrees, convert, make, random, run, types


def test_a_rank_0_index_removes_its_axis(tmp_path):
    source = make("(float[2,3,2] x) => (float[2,2] y)", "y = Gather<axis=1>(x, i)", i=1)
    model = convert(tmp_path, source, strict=True)
    assert run(model, [np.arange(12).reshape(2, 3, 2)])[0].tolist() == [[2, 3], [8, 9]]


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("shape", ["2,3,2", "3"])
def test_a_rank_0_index_at_run_time(tmp_path, index_type, shape):
    source = make(f"(float[{shape}] x, {index_type} i) => (float[] y)", "y = Gather<axis=-1>(x, i)")
    agrees(
        tmp_path, source, {"x": random(*map(int, shape.split(","))), "i": np.array(-2, index_type)}
    )


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[3] x, float e", "y = Mul(x, e)"),
        ("float x", "y = Pow(x, three)"),
        ("float x", "y = Tan(x)"),
        ("float x", "u = Unsqueeze(x, axis)  e = Tan(u)  s = Squeeze(e, axis)  y = Tan(s)"),
        ("float[1] x", "e = Tan(x)  s = Squeeze(e, axis)  y = Gather(x, zero)"),
        ("float[2,2] x", "y = ReduceMean<keepdims=0>(x)"),
        ("float[2] x", "y = MatMul(x, x)"),
        ("float[1,2] x", "y = Pad(x, pads, three)"),
    ],
)
def test_rank_0_operands_and_results(tmp_path, inputs, body):
    constants = {"three": 3.0, "axis": [0], "zero": 0, "pads": [0, 1, 0, 1]}
    agrees(tmp_path, make(f"({inputs}) => (float[] y)", body, **constants))


def test_a_rank_above_the_limit_falls_back_with_that_reason(tmp_path):
    model = convert(tmp_path, make("(float[1,1,2,1,2] x) => (float[] y)", "y = Sigmoid(x)"))
    assert "rank 5, but must have rank 1 to 4" in model.main.operations[0].reason
    x = np.reshape([0, math.log(3), -math.log(3), 0], (1, 1, 2, 1, 2))
    np.testing.assert_allclose(run(model, [x])[0].ravel(), [0.5, 0.75, 0.25, 0.5], atol=1e-6)


@pytest.mark.parametrize(
    ("coordinates", "expected", "level"),
    [
        ("asymmetric", [0, 6, 12, 12], 1),
        ("align_corners", [0, 4, 8, 12], 4),
        ("half_pixel", [0, 3, 9, 12], 4),
    ],
)
def test_resize_flags(tmp_path, coordinates, expected, level):
    body = (
        f'y = Resize<mode="linear", coordinate_transformation_mode="{coordinates}">(x, "", "", s)'
    )
    model = convert(tmp_path, make("(float[1,1,1,2] x) => (float[] y)", body, s=[1, 1, 1, 4]))
    assert run(model, [[[[[0, 12]]]]])[0].ravel().tolist() == expected
    assert nncli.validate(model).feature_level == level


@pytest.mark.parametrize(
    ("low", "high", "expected", "operations"),
    [
        (0.0, 1.0, [0, 0, 0.5, 1], ["MAXIMUM", "MINIMUM"]),
        (-1.0, 1.0, [-1, -0.5, 0.5, 1], ["RELU1"]),
        (0.0, 6.0, [0, 0, 0.5, 2], ["RELU6"]),
        (0.0, np.inf, [0, 0, 0.5, 2], ["RELU"]),
        (1.0, -1.0, [-1, -1, -1, -1], ["MAXIMUM", "MINIMUM"]),
    ],
)
def test_clamp_ranges(tmp_path, low, high, expected, operations):
    source = make("(float[4] x) => (float[4] y)", "y = Clip(x, low, high)", low=low, high=high)
    model = convert(tmp_path, source)
    assert types(model) == operations
    assert run(model, [[-2, -0.5, 0.5, 2]])[0].tolist() == expected


@pytest.mark.parametrize(
    ("extents", "target", "expected"),
    [
        ("2,3,1,1", [0, -1], (2, 3)),
        ("n,3,1,1", [0, -1], (2, 3)),
        ("2,3,1,1", [-1, 0, 0], (2, 3, 1)),
    ],
)
def test_a_zero_in_a_target_shape_copies_the_extent(tmp_path, extents, target, expected):
    source = make(f"(float[{extents}] x) => (float[] y)", "y = Reshape(x, s)", s=target)
    assert run(convert(tmp_path, source, strict=True), [random(2, 3, 1, 1)])[0].shape == expected


def test_a_zero_is_an_empty_extent_with_allowzero(tmp_path):
    body = "e = Slice(x, zero, zero)  y = Reshape<allowzero=1>(e, s)"
    agrees(tmp_path, make("(float[2,3] x) => (float[] y)", body, zero=[0], s=[5, 0]))


def test_a_mean_that_changes_scale_rounds_once(tmp_path):
    source = make(
        "(int8[1,1,2,2] x) => (int8[] y)",
        "d = DequantizeLinear(x, xs)  m = GlobalAveragePool(d)  y = QuantizeLinear(m, ys, yz)",
        xs=0.5,
        ys=0.0625,
        yz=np.int8(-10),
    )
    assert run(convert(tmp_path, source), [[[[[2, 4], [6, 13]]]]])[0].item() == 40


def test_per_channel_dense_weights(tmp_path):
    source = make(
        "(int8[1,2] x) => (int8[1,2] y)",
        "y = QLinearMatMul(x, xs, z, w, ws, wz, ys, z)",
        xs=0.5,
        z=np.int8(0),
        w=np.full((2, 2), 4, np.int8),
        ws=[0.25, 1.0],
        wz=np.zeros(2, np.int8),
        ys=1.0,
    )
    model = convert(tmp_path, source, strict=True)
    assert run(model, [[[4, 8]]])[0].tolist() == [[6, 24]]


def test_quantizing_rounds_ties_away_from_zero(tmp_path):
    source = make(
        "(float[6] x) => (uint8[6] y)", "y = QuantizeLinear(x, s, z)", s=2.0, z=np.uint8(10)
    )
    assert run(convert(tmp_path, source), [[-5, -3, -1, 1, 3, 5]])[0].tolist() == [
        7,
        8,
        9,
        11,
        12,
        13,
    ]


def test_nodes_in_any_order(tmp_path):
    agrees(tmp_path, make("(float[3] x) => (float[3] y)", "y = Add(a, b)  b = Neg(a)  a = Relu(x)"))


def test_nodes_in_a_cycle(tmp_path):
    with pytest.raises(BadData, match="depends on its own result"):
        convert(tmp_path, make("(float[3] x) => (float[3] y)", "a = Add(x, y)  y = Neg(a)"))
