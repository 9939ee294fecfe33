"""Each row is a model, and the operations that it must become. Results are ONNX Runtime's."""

import numpy as np
import pytest

import nncli
from tests.convert.onnx.harness import agrees, make, random, types

CONSTANTS = {
    "w": random(6, 4, 3, 3),
    "w1": random(4, 4, 1, 1),
    "depthwise": random(8, 1, 3, 3),
    "grouped": random(6, 2, 3, 3),
    "taps": random(6, 4, 3),
    "up": random(4, 6, 3, 3),
    "b": random(6),
    "b2": random(2),
    "b4": random(4),
    "positive": random(6, low=0.5),
    "positive4": random(4, low=0.5),
    "per_channel": random(6, 1, 1),
    "dense": random(4 * 6 * 8, 6),
    "m": random(8, 6),
    "mt": random(6, 8),
    "b8": random(8),
    "zero": 0.0,
    "six": 6.0,
    "half": 0.5,
    "two": 2.0,
    "double": [1.0, 1.0, 2.0, 2.0],
    "uneven": [1.0, 1.0, 1.5, 0.75],
    "i0": 0,
    "i1": 1,
    "v0": [0],
    "v1": [1],
    "v2": [2],
    "v3": [3],
    "last": [-1],
    "far": [-(2**62)],
    "spatial": [2, 3],
    "parts": [1, 3],
    "all_and_none": [4, 0],
    "picks": [3, -1, 0],
    "pads": [0, 0, 1, 2, 0, 0, 2, 1],
    "crops": [0, 0, -1, 0, 0, -1, 0, -2],
    "tokens": [2, 4, 48],
    "in_groups": [2, 2, 2, 6, 8],
    "halves": [0, 2, -1],
    "whole": [2, 4, 6, 8],
    "repeats": [1, 2, 1, 3],
}
IMAGE, ANY_BATCH, ANY_IMAGE = "float[2,4,6,8] x", "float[n,4,6,8] x", "float[n,4,h,w] x"
GROUP_MEAN = "MEAN RESHAPE MEAN TILE RESHAPE"
NORMALIZED = "MEAN SUB MUL MEAN ADD RSQRT MUL MUL ADD"


def convert_row(folder, inputs, body, opset=18, result="float[] y"):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    return agrees(folder, make(f"({inputs}) => ({result})", body, opset, **used))


# These follow a convolution, so that their input is in NHWC. Neither end's transpose is listed.
AFTER_CONVOLUTION = {
    "y = Conv<pads=[1,0,2,1], strides=[2,1]>(c, w, b)": "CONV_2D",
    'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(c, w)': "CONV_2D",
    "y = Conv<dilations=[2,1]>(c, w)": "CONV_2D",
    "y = Conv<pads=[3,0,0,4]>(c, w)": "PAD CONV_2D",
    "y = Conv<group=4>(c, depthwise)": "DEPTHWISE_CONV_2D",
    "y = Conv<group=2>(c, grouped, b)": "GROUPED_CONV_2D",
    "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,0]>(c, up, b)": (
        "TRANSPOSE_CONV_2D"
    ),
    "d = Conv(c, w)  e = BatchNormalization(d, positive, b, b, positive)  y = Relu(e)": "CONV_2D",
    "d = ConvTranspose(c, up)  y = BatchNormalization(d, positive, b, b, positive)": (
        "TRANSPOSE_CONV_2D"
    ),
    "d = Conv(c, w)  e = Mul(per_channel, d)  f = Add(e, half)  y = Clip(f, zero, six)": "CONV_2D",
    "d = Conv(c, w)  e = Relu(d)  y = Add(d, e)": "CONV_2D RELU ADD",
    "d = Relu(c)  e = BatchNormalization(d, positive4, b4, b4, positive4)  y = Relu(e)": "MUL ADD",
    "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(c)": "MAX_POOL_2D",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(c)": "AVERAGE_POOL_2D",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1,"
    " count_include_pad=1>(c)": "PAD AVERAGE_POOL_2D",
    "y = LpPool<kernel_shape=[2,3], pads=[1,0,0,1]>(c)": "PAD L2_POOL_2D MUL",
    "d = GlobalAveragePool(c)  e = Sigmoid(d)  y = Mul(c, e)": "AVERAGE_POOL_2D LOGISTIC MUL",
    "y = Add(c, x)": "ADD",
    "y = Sub(b8, c)": "SUB",
    "y = Concat<axis=1>(c, x, c)": "CONCATENATION",
    "d, e = Split<axis=1, num_outputs=2>(c)  y = Max(d, e)": "SPLIT MAXIMUM",
    "d, e = Split<axis=1>(c, parts)  y = Min(d, e)": "STRIDED_SLICE STRIDED_SLICE MINIMUM",
    "d, e = Split<axis=1>(c, all_and_none)  y = Concat<axis=1>(d, e, x)": "CONCATENATION",
    "y = Slice(c, last, far, v2, last)": "STRIDED_SLICE",
    "y = Gather<axis=1>(c, picks)": "GATHER",
    "y = Gather<axis=2>(c, i1)": "GATHER RESHAPE",
    "y = Pad(c, pads)": "PAD",
    "y = Pad(c, pads, half)": "PAD_V2",
    'y = Pad<mode="reflect">(c, pads)': "MIRROR_PAD",
    "y = Pad(c, crops)": "STRIDED_SLICE",
    "y = Tile(c, repeats)": "TILE",
    "y = ReduceMax(c, v1)": "REDUCE_MAX",
    "y = ReduceSum<keepdims=0>(c, v2)": "REDUCE_SUM",
    "y = ReduceL2(c, v1)": "MUL REDUCE_SUM SQRT",
    "y = Softmax<axis=1>(c)": "SOFTMAX",
    "y = LogSoftmax<axis=2>(c)": "LOG_SOFTMAX",
    "y = LRN<size=3, alpha=0.5>(c)": "LOCAL_RESPONSE_NORMALIZATION",
    "y = InstanceNormalization(c, positive4, b4)": NORMALIZED,
    "y = LayerNormalization(c, b8, b8)": NORMALIZED,
    "d = Reshape(c, halves)  e = InstanceNormalization(d, b2, b2)  y = Reshape(e, whole)": (
        f"RESHAPE {GROUP_MEAN} SUB MUL {GROUP_MEAN} ADD RSQRT MUL RESHAPE MUL ADD"
    ),
    "y = LeakyRelu<alpha=0.2>(c)": "PRELU",
    "y = HardSigmoid(c)": "MUL ADD MINIMUM MAXIMUM",
    "y = Pow(c, two)": "MUL",
    "d = Dropout(c)  y = Identity(d)": "",
    "y = DepthToSpace<blocksize=2>(c)": "DEPTH_TO_SPACE",
    'd = Concat<axis=1>(c, x)  y = DepthToSpace<blocksize=2, mode="CRD">(d)': (
        "CONCATENATION CHANNEL_SHUFFLE DEPTH_TO_SPACE"
    ),
    "y = SpaceToDepth<blocksize=2>(c)": "SPACE_TO_DEPTH",
    'y = Resize(c, "", double)': "RESIZE_NEAREST_NEIGHBOR",
    'y = Resize<nearest_mode="ceil">(c, "", uneven)': "GATHER GATHER",
    'y = Resize<mode="linear">(c, "", uneven)': "RESIZE_BILINEAR",
    "d = Reshape(c, in_groups)  e = Transpose<perm=[0,2,1,3,4]>(d)  y = Reshape(e, whole)": (
        "CHANNEL_SHUFFLE"
    ),
    "d = Reshape(c, tokens)  y = Transpose<perm=[0,2,1]>(d)": "RESHAPE",
    "d = Flatten(c)  e = Gemm<alpha=0.5, beta=2.0>(d, dense, b)  y = Relu(e)": "FULLY_CONNECTED",
}


@pytest.mark.parametrize(("body", "expected"), AFTER_CONVOLUTION.items())
def test_nodes_read_nhwc_without_a_transpose(tmp_path, body, expected):
    model = convert_row(tmp_path, IMAGE, f"c = Conv(x, w1)  {body}")
    first, convolution, *rest = types(model)
    assert (first, convolution) == ("TRANSPOSE", "CONV_2D")
    assert rest[: len(expected.split())] == expected.split()
    assert rest[len(expected.split()) :] in ([], ["TRANSPOSE"], ["RESHAPE"])


@pytest.mark.parametrize(
    "body", [body for body in AFTER_CONVOLUTION if "Reshape" not in body and "none" not in body]
)
def test_nodes_take_any_batch(tmp_path, body):
    assert not convert_row(tmp_path, ANY_BATCH, f"c = Conv(x, w1)  {body}").used_extensions()


OTHERS = [
    (
        "float[2,4,9] x",
        "y = Conv<strides=[2]>(x, taps, b)",
        "TRANSPOSE RESHAPE CONV_2D RESHAPE TRANSPOSE",
    ),
    ("float[n,4,t] x", "y = Conv(x, taps)", "TRANSPOSE EXPAND_DIMS CONV_2D SQUEEZE TRANSPOSE"),
    (ANY_IMAGE, 'y = Conv<auto_pad="SAME_UPPER">(x, w)', "TRANSPOSE CONV_2D TRANSPOSE"),
    (ANY_IMAGE, "y = GlobalAveragePool(x)", "MEAN"),
    (ANY_IMAGE, 'y = Resize(x, "", double)', "TRANSPOSE RESIZE_NEAREST_NEIGHBOR TRANSPOSE"),
    (
        "float[2,4,6,8] x, float[6,4,3,3] f",
        "y = Conv(x, f)",
        "TRANSPOSE TRANSPOSE CONV_2D TRANSPOSE",
    ),
    ("float[5,8] x", "y = Gemm<transB=1>(x, mt, b)", "FULLY_CONNECTED"),
    ("float[8,5] x, float[5,1] z", "y = Gemm<transA=1>(x, m, z)", "TRANSPOSE FULLY_CONNECTED ADD"),
    ("float[n,5,8] x", "d = MatMul(x, m)  y = Add(b, d)", "FULLY_CONNECTED RESHAPE"),
    (
        "float[n,s,8] x",
        "d = MatMul(x, m)  y = Add(b, d)",
        "FULLY_CONNECTED nncli.extra:SHAPE GATHER GATHER nncli.extra:CONCATENATION RESHAPE",
    ),
    ("float[8] x", "y = MatMul(x, m)", "RESHAPE FULLY_CONNECTED RESHAPE"),
    (IMAGE, "t = Transpose<perm=[0,1,3,2]>(x)  y = MatMul(x, t)", "BATCH_MATMUL"),
    ("float[2,3,5,8] x, float[1,3,8,4] z", "y = MatMul(x, z)", "TILE BATCH_MATMUL"),
    (
        IMAGE,
        "t = Transpose<perm=[3,0,1,2]>(x)  u = Transpose<perm=[1,2,3,0]>(t)  y = Relu(u)",
        "RELU",
    ),
    (IMAGE, "d = Greater(x, zero)  y = Where(d, x, x)", "GREATER SELECT"),
    ("float[5] x, int32[4] i", "y = Gather(x, i)", "LESS ADD SELECT GATHER"),
    (IMAGE, "i = ArgMax<axis=1, keepdims=0>(x)  y = Cast<to=1>(i)", "ARGMAX CAST"),
    (IMAGE, "y, i = TopK(x, v3)", "TOPK_V2"),
    (
        ANY_BATCH,
        "s = Shape(x)  n = Gather(s, i0)  u = Unsqueeze(n, v0)  t = Concat<axis=0>(u, last)"
        "  f = Reshape(x, t)  y = MatMul(f, dense)",
        "FULLY_CONNECTED",
    ),
    (
        IMAGE,
        "s = Shape(x)  n = Slice(s, v1, v2)  k = Mul(n, v2)  t = Concat<axis=0>(k, last)"
        "  y = Reshape(x, t)",
        "RESHAPE",
    ),
]


@pytest.mark.parametrize(("inputs", "body", "expected"), OTHERS)
def test_other_forms(tmp_path, inputs, body, expected):
    assert types(convert_row(tmp_path, inputs, body)) == expected.split()


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Softmax<axis=2>(x)"),
        (11, "y = LogSoftmax(x)"),
        (9, 'y = Upsample<mode="linear">(x, double)'),
        (9, "y = Upsample(x, double)"),
        (10, 'y = Resize<mode="linear">(x, double)'),
        (9, "y = Clip<min=0.25, max=0.5>(x)"),
        (9, "y = Pad<pads=[0,0,1,1,0,0,1,1], value=3.0>(x)"),
        (9, "y = Slice<starts=[1], ends=[99], axes=[2]>(x)"),
        (9, "d = ReduceMean<axes=[0]>(x)  e = Squeeze<axes=[0]>(d)  y = Unsqueeze<axes=[3]>(e)"),
        (11, "d, y = Split<axis=1, split=[1,3]>(x)"),
        (9, "y, i = TopK<k=2, axis=1>(x)"),
        (21, "y = GroupNormalization<num_groups=2>(x, positive4, b4)"),
        (20, 'y = Gelu<approximate="tanh">(x)'),
    ],
)
def test_each_opset_has_its_own_meaning(tmp_path, opset, body):
    assert not convert_row(tmp_path, IMAGE, body, opset).used_extensions()


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates", "outputs"), [("LSTM", 4, "y, h, c"), ("RNN", 1, "y, h")])
def test_recurrent_layers(tmp_path, direction, op, gates, outputs):
    count = 2 if direction == "bidirectional" else 1
    results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    source = make(
        f"(float[5,2,3] x, float[{count},2,4] h0) => ({results})",
        f'{outputs} = {op}<hidden_size=4, direction="{direction}">(x, w, r, b, "", h0)',
        w=random(count, gates * 4, 3),
        r=random(count, gates * 4, 4),
        b=random(count, gates * 8),
    )
    model = agrees(tmp_path, source)
    assert not model.used_extensions()
    assert types(model).count(f"UNIDIRECTIONAL_SEQUENCE_{op}") == count


@pytest.mark.parametrize(
    ("inputs", "body", "result", "reason"),
    [
        (IMAGE, "y = Erf(x)", "float", "NNAPI has no Erf"),
        (IMAGE, "y = Gelu(x)", "float", "NNAPI has no Gelu"),
        (IMAGE, "y = Celu<alpha=-1.0>(x)", "float", "alpha is -1"),
        (IMAGE, "d, y = MaxPool<kernel_shape=[2,2]>(x)", "int64", "does not give its output 1"),
        (IMAGE, "y = LayerNormalization<stash_type=11>(x, x)", "float", "stash_type = 11"),
        ("int64[3] x", "y = Add(x, x)", "int64", "has type int64"),
        ("uint8[3] x", "y = Add(x, x)", "uint8", "plain uint8"),
        ("int32[9] x", "y = Cast<to=2>(x)", "uint8", "wraps integers"),
        (ANY_IMAGE, "s = Shape(x)  y = Reshape(x, s)", "float", "--input-shape"),
    ],
)
def test_what_nnapi_lacks_has_a_reason(tmp_path, inputs, body, result, reason):
    model = convert_row(tmp_path, inputs, body, 20, f"{result}[] y")
    assert any(reason in operation.reason for operation in model.main.operations)


@pytest.mark.parametrize(("units", "expected"), [(4, []), (1024, ["CAST"])])
def test_large_float16_weights_are_widened_by_the_run(tmp_path, units, expected):
    weights = random(512, units, low=-0.1, high=0.1).astype(np.float16)
    source = make(
        "(float[1,512] x) => (float[] y)", "c = Cast<to=1>(w)  y = MatMul(x, c)", w=weights
    )
    assert types(agrees(tmp_path, source)) == [*expected, "FULLY_CONNECTED"]


def test_an_infinite_mask_is_not_clamped(tmp_path):
    body = "m = Where(keep, zero, lowest)  y = Add(x, m)"
    source = make("(float[8] x, bool[8] keep) => (float[8] y)", body, zero=0.0, lowest=-np.inf)
    assert types(agrees(tmp_path, source))[-1] == "ADD"
    source.graph.node[-1].op_type = "Sub"
    assert types(agrees(tmp_path, source))[-1] == "SUB"


def test_a_convolutional_network_needs_only_feature_level_2(tmp_path):
    body = "c = Conv(x, w, b)  d = GlobalAveragePool(c)  e = Flatten(d)  y = Softmax(e)"
    assert nncli.validate(convert_row(tmp_path, IMAGE, body)).feature_level == 2
