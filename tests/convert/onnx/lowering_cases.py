"""Small ONNX graphs, in its text syntax, and the constants that they read."""

from tests.convert.onnx.harness import random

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
