"""One or more small uses of each of TFLite's builtin operators."""

from typing import Any, NamedTuple

import numpy as np

from tests.tflite_files import (
    const,
    fed,
    floats,
    options,
    out,
    stored,
)


class Case(NamedTuple):
    builtin: str
    inputs: list
    outputs: Any = None
    options: Any = None
    steps: int = 0  # by which a quantized result may differ
    reason: str = ""  # a part of why it stays an extension operation


def f32(*shape):
    return fed(floats(*shape))


def i8(*shape, scale=0.05, zero_point=-3):
    return fed(stored(*shape), None, scale, zero_point)


def u8(*shape, scale=0.05, zero_point=120):
    return fed(stored(*shape, dtype="uint8"), None, scale, zero_point)


def flags(*shape):
    return fed(floats(*shape) > 0)


def per_channel(*shape, axis=0):
    return const(stored(*shape), None, np.linspace(0.002, 0.01, shape[axis]), 0, axis)


def channel_bias(count):
    return const(stored(count), "int32", 0.05 * np.linspace(0.002, 0.01, count))


def strides(table, stride=1, **fields):
    return options(table, strideW=stride, strideH=stride, **fields)


def sliced(x, begin, end, step, dtype="float32", **masks):
    return Case(
        "STRIDED_SLICE", [x, begin, end, step], out(dtype), options("StridedSlice", **masks)
    )


def transposed(size, taps, stride, padding):
    inputs = [[1, size, size, 2], floats(2, taps, taps, 3), f32(1, 3, 3, 3), floats(2)]
    return Case("TRANSPOSE_CONV", inputs, None, strides("TransposeConv", stride, padding=padding))


SAME_I8, SAME_U8, OTHER_I8 = ("int8", 0.05, -3), ("uint8", 0.05, 120), ("int8", 0.11, 9)


POOL = {"filterWidth": 3, "filterHeight": 2}


KEEP, DROP = options("Reducer", keepDims=True), options("Reducer")


UNARY = "ABS CEIL ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIN"


COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"


ELEMENTWISE = [
    *(Case(name, [f32(2, 9)]) for name in f"{UNARY} SQUARE TANH LOG_SOFTMAX ZEROS_LIKE".split()),
    *(Case(name, [fed([0.5, 4.0])]) for name in ("LOG", "SQRT", "RSQRT")),
    *(Case(name, [f32(2, 3), f32(3)], out("bool")) for name in COMPARISONS.split()),
    *(
        Case(
            name, [f32(2, 1, 3), f32(4, 1)], None, options(name.title(), fusedActivationFunction=3)
        )
        for name in ("ADD", "SUB", "MUL", "DIV")
    ),
    *(
        Case(name, [f32(2, 3), f32()])
        for name in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "SQUARED_DIFFERENCE")
    ),
    Case("POW", [fed([0.5, 2.0]), f32(2)]),
    Case("PRELU", [f32(1, 2, 2, 3), floats(1, 1, 3)]),
    Case("ADD", [f32(), f32()], None, options("Add")),
    Case("ADD", [i8(4, 9), i8(9, scale=0.02)], out(*OTHER_I8), options("Add")),
    Case("MUL", [u8(40), u8(40)], out("uint8", 0.002, 128), options("Mul"), steps=1),
    Case("ADD_N", [f32(3), f32(3), f32(3)]),
    Case("FLOOR_DIV", [fed([7, -7, 7, -7]), [2, 2, -2, -2]], out("int32")),
    Case("LOGICAL_AND", [flags(8), flags(8)], out("bool")),
    Case("LOGICAL_OR", [flags(8), flags(8)], out("bool")),
    Case("LOGICAL_NOT", [flags(8)], out("bool")),
    Case("SELECT", [flags(2, 3), f32(2, 3), f32(2, 3)]),
    Case("SELECT_V2", [flags(2, 3), f32(3), -9.0]),
    Case("FAKE_QUANT", [f32(99)], None, options("FakeQuant", min=-1.1, max=0.7, numBits=8)),
    Case("LEAKY_RELU", [f32(9)], None, options("LeakyRelu", alpha=0.2)),
    Case("LEAKY_RELU", [i8(99)], out(*OTHER_I8), options("LeakyRelu", alpha=0.2), steps=1),
    Case("RELU6", [i8(99)], out("int8", 0.02, -128), steps=1),
    Case("ABS", [i8(99)], out(*OTHER_I8), steps=1),
    Case("LOGISTIC", [i8(99)], out("int8", 1 / 256, -128), steps=1),
    Case("TANH", [u8(99)], out("uint8", 1 / 128, 128), steps=1),
    Case("HARD_SWISH", [i8(99)], out(*SAME_I8), steps=1),
    Case("SOFTMAX", [f32(2, 3, 5)], None, options("Softmax", beta=0.5)),
    Case("SOFTMAX", [i8(3, 9)], out("int8", 1 / 256, -128), options("Softmax", beta=1), steps=1),
    Case("L2_NORMALIZATION", [f32(2, 5)], None, options("L2Norm")),
    Case("QUANTIZE", [f32(99)], out(*SAME_I8)),
    Case("QUANTIZE", [u8(99)], out("int8", 0.05, -8)),
    Case("QUANTIZE", [i8(1, 8, 8, 4)], out(*OTHER_I8)),
    Case("QUANTIZE", [i8(99)], out(*OTHER_I8), steps=1),
    Case("DEQUANTIZE", [u8(9)]),
    Case("DEQUANTIZE", [fed(floats(9), "float16")]),
    Case("CAST", [fed([-2.7, 2.7])], out("int32")),
    Case("CAST", [fed([0, 255], "uint8")]),
    Case("CAST", [fed([0, -0.0, 0.25, np.nan])], out("bool")),
    Case("CAST", [flags(2, 5)]),
    Case("CAST", [flags()], out("int32")),
    Case("GELU", [f32(9)], None, options("Gelu", approximate=True)),
    Case("CAST", [fed([-128, 127], "int8")]),
]


WEIGHTED = [
    Case(
        "CONV_2D",
        [f32(2, 7, 6, 3), floats(4, 3, 2, 3), floats(4)],
        None,
        strides("Conv2D", dilationHFactor=2, fusedActivationFunction=2),
    ),
    Case("CONV_2D", [f32(1, 5, 5, 4), floats(6, 3, 3, 2), floats(6)], None, strides("Conv2D", 2)),
    Case(
        "CONV_2D",
        [i8(1, 7, 7, 3), per_channel(4, 3, 3, 3), channel_bias(4)],
        out(*OTHER_I8),
        strides("Conv2D", 2, padding=1),
    ),
    Case(
        "DEPTHWISE_CONV_2D",
        [i8(1, 5, 5, 2), per_channel(1, 3, 3, 4, axis=3), channel_bias(4)],
        out(*SAME_I8),
        strides("DepthwiseConv2D", depthMultiplier=2),
    ),
    Case(
        "DEPTHWISE_CONV_2D",
        [f32(1, 5, 5, 2), floats(1, 3, 3, 6), floats(6)],
        None,
        strides("DepthwiseConv2D", depthMultiplier=0),
    ),
    *(transposed(size, 3, 2, padding) for size, padding in ((5, 0), (6, 0), (7, 1), (8, 1))),
    transposed(9, 2, 3, 0),
    Case(
        "TRANSPOSE_CONV",
        [[1, 6, 6, 4], per_channel(4, 3, 3, 3), i8(1, 3, 3, 3), channel_bias(4)],
        out(*OTHER_I8),
        strides("TransposeConv", 2),
    ),
    Case(
        "FULLY_CONNECTED", [f32(2, 3, 4), floats(5, 4), floats(5)], None, options("FullyConnected")
    ),
    Case("FULLY_CONNECTED", [f32(4), floats(5, 4), None], None, options("FullyConnected")),
    Case(
        "FULLY_CONNECTED",
        [i8(2, 3, 4), per_channel(5, 4), channel_bias(5)],
        out(*SAME_I8),
        options("FullyConnected", keepNumDims=True),
        steps=1,
    ),
    Case("BATCH_MATMUL", [f32(2, 4, 3), f32(2, 4, 5)], None, options("BatchMatMul", adjX=True)),
    Case("BATCH_MATMUL", [f32(2, 3, 4), floats(4, 5)], None, options("BatchMatMul")),
    Case("BATCH_MATMUL", [f32(2, 3, 4), f32(1, 5, 4)], None, options("BatchMatMul", adjY=True)),
    Case("BATCH_MATMUL", [i8(3, 4), i8(4, 5)], out("int8", 0.5), options("BatchMatMul"), steps=1),
]


IMAGES = [
    *(
        Case(name, [f32(1, 5, 6, 2)], None, strides("Pool2D", 2, **POOL))
        for name in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
    ),
    Case("AVERAGE_POOL_2D", [i8(1, 5, 6, 2)], out(*SAME_I8), strides("Pool2D", **POOL), steps=1),
    *(
        Case(name, [f32(1, 3, 4, 2), [5, 7]], None, options(table, **{flag: True}))
        for name, table in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for flag in ("alignCorners", "halfPixelCenters")
    ),
    Case("SPACE_TO_DEPTH", [f32(1, 4, 2, 3)], None, options("SpaceToDepth", blockSize=2)),
    Case("DEPTH_TO_SPACE", [f32(1, 1, 2, 8)], None, options("DepthToSpace", blockSize=2)),
    Case("SPACE_TO_BATCH_ND", [u8(1, 3, 4, 2), [2, 2], [[1, 0], [1, 1]]], out(*SAME_U8)),
    Case("BATCH_TO_SPACE_ND", [f32(4, 2, 2, 1), [2, 2], [[0, 0], [0, 0]]]),
    Case("BATCH_TO_SPACE_ND", [f32(4, 2, 3, 1), [2, 2], [[1, 0], [1, 2]]]),
]


REDUCTIONS = [
    *(
        Case(name, [f32(2, 3, 4), axes], None, keep)
        for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
        for axes, keep in (([-1, 0], KEEP), ([0, 1, 2], DROP))
    ),
    Case("REDUCE_ALL", [flags(9, 2), 1], out("bool"), DROP),
    Case("REDUCE_ANY", [flags(9, 2), 1], out("bool"), DROP),
    Case("MEAN", [i8(2, 3, 3, 8), [1, 2]], out(*SAME_I8), DROP, steps=1),
    Case("MEAN", [u8(6, 5), [1]], out(*SAME_U8), KEEP, steps=1),
    Case("SUM", [i8(6, 5), [1]], out(*OTHER_I8), KEEP, steps=1),
    Case("SUM", [f32(2, 3), np.zeros(0, int)], None, DROP),
    Case("ARG_MAX", [f32(3, 4), -1], out("int32"), options("ArgMax", outputType=2)),
    Case("ARG_MIN", [f32(4), [0]], out("int32"), options("ArgMin", outputType=2)),
    Case("TOPK_V2", [f32(2, 6), 3], [out(), out("int32")]),
]


MOVEMENT = [
    Case("RESHAPE", [f32(2, 6), [3, -1]]),
    Case("RESHAPE", [f32(2, 6)], None, options("Reshape", newShape=[4, 3])),
    Case("RESHAPE", [flags(1), np.zeros(0, int)], out("bool")),
    Case("SQUEEZE", [f32(1, 3, 1)], None, options("Squeeze", squeezeDims=[-1])),
    Case("SQUEEZE", [f32(1, 1)], None, options("Squeeze")),
    Case("EXPAND_DIMS", [f32(2, 3), -1]),
    Case("EXPAND_DIMS", [f32(), 0]),
    Case("TRANSPOSE", [f32(2, 3, 4), [2, 0, -2]]),
    Case("REVERSE_V2", [f32(2, 3, 4), [1, 2]]),
    Case("CONCATENATION", [f32(2, 3), f32(2, 1)], None, options("Concatenation", axis=-1)),
    Case("CONCATENATION", [u8(9), u8(9, scale=0.03)], out(*SAME_U8), options("Concatenation"), 1),
    Case("PACK", [f32(2, 3), f32(2, 3)], None, options("Pack", valuesCount=2, axis=-1)),
    Case("PACK", [f32(), f32()], None, options("Pack", valuesCount=2)),
    Case("UNPACK", [f32(3, 2)], [out(), out()], options("Unpack", num=2, axis=-1)),
    Case("UNPACK", [fed([4, 5])], [out("int32"), out("int32")], options("Unpack", num=2)),
    Case("SPLIT", [-1, f32(2, 4)], [out(), out()], options("Split", numSplits=2)),
    Case("SPLIT_V", [f32(2, 5), [-1, 2], 1], [out(), out()], options("SplitV", numSplits=2)),
    Case("SLICE", [f32(3, 4), const([1, 1], "int64"), const([-1, 2], "int64")]),
    sliced(f32(4, 5), [3, 0], [0, 9], [-1, 2], endMask=1),
    sliced(f32(2, 3, 4), [0, 0, -1], [0, 0, 0], [1, 1, 1], ellipsisMask=2, shrinkAxisMask=5),
    sliced(f32(3, 4), [0, 1], [0, 3], [1, 1], newAxisMask=1),
    sliced(f32(6), [1], [3], [1], offset=True),
    sliced(fed([4, 5, 6]), [-2], [0], [1], "int32", shrinkAxisMask=1),
    sliced(f32(6), fed([1]), fed([5]), [2]),
    Case("TILE", [f32(2, 3), [2, 2]]),
    Case("BROADCAST_TO", [f32(3, 1), [2, 3, 4]]),
    Case("FILL", [fed([2, 3]), 1.5]),
    Case("PAD", [i8(2, 3), const([[1, 0], [0, 2]], "int64")], out(*SAME_I8)),
    Case("PADV2", [i8(2, 3), [[1, 0], [0, 2]], const(7, *SAME_I8)], out(*SAME_I8)),
    *(
        Case("MIRROR_PAD", [f32(3, 3), [[1, 2], [0, 1]]], None, options("MirrorPad", mode=mode))
        for mode in (0, 1)
    ),
    Case("GATHER", [f32(2, 5, 3), fed([[4, 0]])], None, options("Gather", axis=-2)),
    Case("GATHER", [f32(2, 3, 2), const(1, "int64")], None, options("Gather", axis=1)),
    Case("GATHER", [f32(4), fed(2)], None, options("Gather")),
    Case("GATHER_ND", [f32(3, 4, 2), [[2, 1], [0, 3]]]),
    Case("EMBEDDING_LOOKUP", [fed([2, 0]), floats(3, 4)]),
    Case("EMBEDDING_LOOKUP", [fed([2, 0]), const(stored(3, 4), None, 0.1)]),
    Case("EMBEDDING_LOOKUP", [fed([2, 0]), per_channel(3, 4)]),
    Case("HASHTABLE_LOOKUP", [fed([7, 3]), [1, 7], floats(2, 3)], [out(), out("uint8")]),
    *(
        Case("LSH_PROJECTION", inputs, out("int32"), options("LSHProjection", type=type))
        for type, inputs in ((1, [floats(3, 2), f32(4, 2)]), (2, [floats(3, 2), f32(4), f32(4)]))
    ),
]


HUGE = fed([2**32 + 1, 1, 0, -(2**40), 2**31 - 1], "int64")


# Each becomes one operation of nncli's own extension, and perhaps standard ones.
EXTRA = [
    Case("GATHER_ND", [i8(3, 4), fed([[2, 1]])], out(*SAME_I8), reason="no operation GATHER_ND"),
    Case("ARG_MAX", [f32(3, 4), 1], out("int64"), options("ArgMax", outputType=4), reason="widens"),
    Case("TRANSPOSE", [f32(1, 2, 3, 2, 2), [4, 3, 2, 1, 0]], reason="rank 5"),
    Case("GELU", [f32(9)], reason="no operation GELU"),
    Case("GATHER", [f32(5, 3), fed([4, 0], "int64")], None, options("Gather"), reason="is int64"),
    Case("CAST", [fed([2**32 + 5, -7], "int64")], out("int32"), reason="is int64"),
    Case("CAST", [fed([2**40, -7], "int64")], reason="is int64"),
    Case("CAST", [fed([-2.7, 2.0**40])], out("int64"), reason="is int64"),
    Case("CAST", [fed([2**32, 0], "int64")], out("bool"), reason="is int64"),
    *(
        Case(name, [HUGE, const(1, "int64")], out("bool"), reason="is int64")
        for name in COMPARISONS.split()
    ),
    Case("SELECT_V2", [flags(3), f32(2, 3), f32(2, 1)], reason="may not broadcast"),
    Case("RESHAPE", [flags(2, 3), [-1]], out("bool"), reason="TENSOR_BOOL8"),
    Case("EQUAL", [HUGE, const(2**31 - 1, "int64")], out("bool"), reason="are int64"),
    Case("MAXIMUM", [HUGE, const(0, "int64")], out("int64"), reason="are int64"),
    Case("ADD", [fed([2**40], "int64")] * 2, out("int64"), options("Add"), reason="is int64"),
    Case("COS", [f32()], reason="no operation COS"),
    Case("ROUND", [fed([0.5, 1.5, -2.5, 2.4])], reason="no operation ROUND"),
    Case("SUM", [fed([[2**30, 1], [3, 4]]), [1]], out("int32"), DROP, reason="TENSOR_INT32"),
    Case(
        "BATCH_MATMUL",
        [f32(2, 1, 2, 3), f32(4, 3, 2)],
        None,
        options("BatchMatMul"),
        reason="must be equal",
    ),
]


CARRIED = [
    Case("RFFT2D", [f32(2, 4), [2, 4]], out("complex64"), reason="used as complex64"),
    Case("CAST", [fed([300, -1])], out("uint8"), reason="wraps"),
    Case("CAST", [fed([200, 1], "uint8")], out("int8"), reason="wraps"),
    Case(
        "GATHER",
        [f32(2, 3), fed([[2], [0]])],
        None,
        options("Gather", axis=1, batchDims=1),
        reason="batch_dims is 1",
    ),
    Case(
        "CONV_2D",
        [
            fed(stored(1, 3, 3, 2, dtype="int16"), None, 0.001),
            per_channel(2, 2, 2, 2),
            const([5, -5], "int64", 0.001 * np.linspace(0.002, 0.01, 2)),
        ],
        out("int16", 0.01),
        strides("Conv2D"),
        steps=1,
        reason="int64",
    ),
]


CASES = ELEMENTWISE + WEIGHTED + IMAGES + REDUCTIONS + MOVEMENT + EXTRA + CARRIED
