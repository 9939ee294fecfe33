"""Seeded random uses of each TFLite builtin that the importer lowers."""

import math
from typing import Any, NamedTuple

import numpy as np

from tests.tflite_files import const, fed, options, out, variable


class Use(NamedTuple):
    inputs: list
    outputs: Any = None
    options: Any = None
    steps: int = 0  # by which a quantized result may differ


class Draw:
    """The random choices for one use. Its data is float32, int8 or uint8 throughout."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.one_of("float32", "int8", "uint8")
        self.quantization = self.new_quantization()

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def flag(self):
        return bool(self.between(0, 1))

    def one_of(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def only(self, *dtypes):
        if self.dtype not in dtypes:
            self.dtype = self.one_of(*dtypes)
            self.quantization = self.new_quantization()

    def new_quantization(self, low=0.02, high=0.1):
        if self.dtype not in ("int8", "uint8"):
            return ()
        return self.rng.uniform(low, high), self.between(-30, 30) + 128 * (self.dtype == "uint8")

    def shape(self, low=1, high=4):
        return [self.between(1, 4) for _ in range(self.between(low, high))]

    def image(self, channels=None):
        return [
            self.between(1, 2),
            self.between(4, 8),
            self.between(4, 8),
            channels or self.between(1, 3),
        ]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def broadcastable(self, shape):
        return [n if self.flag() else 1 for n in shape[self.between(0, len(shape)) :]]

    def values(self, shape, ties=False):
        if self.dtype == "bool":
            return self.rng.random(shape) < 0.7
        if ties or self.dtype == "int32":
            return self.rng.integers(0 if self.dtype == "uint8" else -2, 3, shape)
        if self.dtype == "float32":
            return 2 * self.rng.standard_normal(shape)
        return self.rng.integers(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max + 1, shape)

    def x(self, shape, **how):
        return fed(self.values(shape, **how), self.dtype, *self.quantization)

    def other(self, shape):
        return fed(self.values(shape), self.dtype, *self.new_quantization())

    def floats(self, *shape):
        return self.rng.standard_normal(shape) / 2

    def same(self):
        return out(self.dtype, *self.quantization)

    def rescaled(self, low=0.05, high=0.2):
        return out(self.dtype, *self.new_quantization(low, high))

    def fixed(self, scale, zero_point):
        """A result whose quantization the operator prescribes; the zero point is for uint8."""
        shifted = zero_point - 128 * (self.dtype == "int8")
        return out(self.dtype, *((scale, shifted) if self.quantization else ()))

    def weights(self, shape, axis):
        """A filter, and a bias that suits it."""
        count = shape[axis]
        if not self.quantization:
            return self.floats(*shape), self.floats(count)
        is_signed = self.dtype == "int8"
        scales = self.rng.uniform(0.002, 0.01, count if is_signed and self.flag() else 1)
        stored = self.rng.integers(-127, 128, shape) + (0 if is_signed else 128)
        filter = const(stored, self.dtype, scales, 0 if is_signed else 120, axis)
        return filter, const(
            self.rng.integers(-999, 999, count), "int32", scales * self.quantization[0]
        )

    def activation(self):
        return {"fusedActivationFunction": self.between(0, 3)}

    def window(self):
        strides = {"strideH": self.between(1, 3), "strideW": self.between(1, 3)}
        return {"padding": self.between(0, 1), **strides, **self.activation()}

    def dilation(self):
        return {"dilationHFactor": self.between(1, 2), "dilationWFactor": self.one_of(1, 1, 3)}


class WideDraw(Draw):
    """For operators that only move values: also the types and ranks that NNAPI lacks."""

    def only(self, *dtypes):
        self.dtype = self.one_of("float32", "int32", "int64", "bool")
        self.quantization = ()

    def shape(self, low=1, high=4):
        return super().shape(low, high + 2 * (low < high))

    def values(self, shape, ties=False):
        if self.dtype == "int64":
            return self.rng.integers(-(2**40), 2**40, shape)
        return super().values(shape, ties)


def with_8bit_weights(builtin, use, d):
    """A float use as a dynamic-range one: its constant matrices and filters are int8."""
    per_channel = builtin.endswith(("CONV_2D", "CONNECTED", "CONV", "LOOKUP")) and d.flag()
    per_channel |= builtin in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")  # their only kernels
    if builtin == "CONV_2D":  # as are grouped ones
        per_channel |= use.inputs[0].shape[3] != use.inputs[1].shape[3]
    axis = 3 * builtin.startswith("DEPTHWISE")

    def quantized(position, given):
        if builtin in ("BATCH_MATMUL", "EMBEDDING_LOOKUP") and position == 1:
            given = given.value
        if not isinstance(given, np.ndarray) or given.dtype.kind != "f":
            return given
        is_peephole = "LSTM" in builtin and position in (
            9,
            10,
            11,
            *(26, 27, 28) * ("BI" in builtin),
        )
        if given.ndim < 2 and not is_peephole:
            return given
        scales = d.rng.uniform(0.005, 0.02, given.shape[axis] if per_channel else 1)
        return const(d.rng.integers(-127, 128, given.shape), "int8", scales, 0, axis)

    if hasattr(use.options, "asymmetricQuantizeInputs"):
        use.options.asymmetricQuantizeInputs = d.flag()
    if builtin == "BIDIRECTIONAL_SEQUENCE_RNN":  # LiteRT's symmetric kernel crashes on merging
        use.options.asymmetricQuantizeInputs |= use.options.mergeOutputs
    return use._replace(inputs=[quantized(*each) for each in enumerate(use.inputs)])


class FloatDraw(Draw):
    def only(self, *dtypes):
        super().only("float32")


GENERATORS = {}


def generates(builtins, *dtypes):
    def register(function):
        def generate(builtin, draw):
            draw.only(*dtypes or ("float32", "int8", "uint8"))
            return function(builtin, draw)

        GENERATORS.update(dict.fromkeys(builtins.split(), generate))

    return register


def table_of(builtin):
    return builtin.title().replace("_", "")


@generates("CEIL ELU EXP FLOOR NEG SIN SQUARE ZEROS_LIKE", "float32")
def _(builtin, d):
    return Use([d.x(d.shape(0))])


@generates("FAKE_QUANT", "float32")
def _(builtin, d):
    bounds = {"min": d.one_of(0, -0.1, -1.3), "max": d.one_of(0.7, 6)}
    return Use([d.x(d.shape())], None, options("FakeQuant", numBits=d.one_of(8, 4, 16), **bounds))


@generates("LOG RSQRT SQRT", "float32")
def _(builtin, d):
    return Use([fed(abs(d.values(d.shape(0))) + 0.1)])


@generates("GELU", "float32", "int8")
def _(builtin, d):
    return Use([d.x(d.shape(0))], d.rescaled(), options("Gelu", approximate=d.flag()), 1)


@generates("ABS", "float32", "int8")
def _(builtin, d):
    return Use([d.x(d.shape())], d.rescaled(), steps=1)


@generates("HARD_SWISH LEAKY_RELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1")
def _(builtin, d):
    settings = options("LeakyRelu", alpha=d.one_of(-0.5, 0.2, 2)) if "LEAKY" in builtin else None
    return Use([d.x(d.shape())], d.one_of(d.same, d.rescaled)(), settings, 1)


@generates("LOGISTIC SOFTMAX TANH LOG_SOFTMAX L2_NORMALIZATION")
def _(builtin, d):
    if builtin == "LOG_SOFTMAX":  # LiteRT's integer kernel drops whatever is far below the maximum
        d.only("float32")
    y = d.fixed(1 / 128, 128) if builtin in ("TANH", "L2_NORMALIZATION") else d.fixed(1 / 256, 0)
    settings = {
        "SOFTMAX": options("Softmax", beta=d.one_of(0.5, 1, 2)),
        "L2_NORMALIZATION": options("L2Norm"),
    }
    return Use([d.x(d.shape())], y, settings.get(builtin), 1)


@generates("ADD SUB MUL")
def _(builtin, d):
    shape = d.shape(0)
    pair = [d.x(shape), d.other(d.broadcastable(shape))][:: d.one_of(1, -1)]
    return Use(pair, d.rescaled(), options(table_of(builtin), **d.activation()), 1)


@generates("DIV FLOOR_DIV POW", "float32")
def _(builtin, d):
    if builtin == "FLOOR_DIV" and d.flag():
        d.only("int32")
    shape = d.shape(0)
    a, b = d.values(shape), d.values(d.broadcastable(shape))
    a, b = (abs(a) + 0.1, b) if builtin == "POW" else (3 * a, np.where(abs(b) < 0.5, 2, b))
    settings = options("Div", **d.activation()) if builtin == "DIV" else None
    return Use([fed(a), fed(b)], d.same(), settings)


@generates("MAXIMUM MINIMUM", "float32", "int8", "uint8", "int32")
def _(builtin, d):
    shape = d.shape(0)
    return Use([d.x(shape), d.x(d.broadcastable(shape))], d.same())


@generates("PRELU SQUARED_DIFFERENCE", "float32", "int8")
def _(builtin, d):
    shape = d.shape()
    return Use([d.x(shape), d.other(d.broadcastable(shape))], d.rescaled(0.2, 0.5), steps=1)


@generates("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
def _(builtin, d):
    shape = d.shape(0)
    return Use([d.x(shape, ties=True), d.x(d.broadcastable(shape), ties=True)], out("bool"))


@generates("LOGICAL_AND LOGICAL_OR LOGICAL_NOT", "bool")
def _(builtin, d):
    shape = d.shape(0)
    return Use([d.x(shape), d.x(d.broadcastable(shape))][: 2 - ("NOT" in builtin)], d.same())


@generates("SELECT SELECT_V2")
def _(builtin, d):
    shape = d.shape()
    shapes, y = [shape] * 3, out(d.dtype, *d.quantization, shape=shape)
    if d.flag() and builtin == "SELECT_V2":
        shapes[d.between(0, 2)] = d.broadcastable(shape)
    elif d.between(0, 3) == 0 and builtin == "SELECT":  # a vector picks whole rows
        shapes[0] = shape[: d.between(0, 1)]
    return Use([fed(d.rng.random(shapes[0]) < 0.5), d.x(shapes[1]), d.x(shapes[2])], y)


@generates("ADD_N", "float32")
def _(builtin, d):
    shape = d.shape()
    return Use([d.x(shape) for _ in range(d.between(2, 4))])


@generates("QUANTIZE")
def _(builtin, d):
    x = d.x(d.shape())
    d.only(d.one_of("int8", "uint8"))
    return Use([x], d.rescaled(), steps=1)


@generates("DEQUANTIZE", "int8", "uint8")
def _(builtin, d):
    return Use([d.x(d.shape(0))])


@generates("CAST", "float32", "int32", "uint8", "int8")
def _(builtin, d):
    x = d.values(d.shape(0))
    target = d.one_of("float32", "int32", "uint8")
    return Use([fed(abs(x) if target == "uint8" else x, d.dtype)], out(target))


@generates("CONV_2D")
def _(builtin, d):
    groups, depth = d.one_of(1, 1, 1, 2), d.between(1, 3)
    shape = [groups * d.between(1, 3), d.between(1, 2), d.between(1, 2), depth]
    settings = options("Conv2D", **d.window(), **(d.dilation() if groups == 1 else {}))
    return Use([d.x(d.image(groups * depth)), *d.weights(shape, 0)], d.rescaled(), settings, 1)


@generates("DEPTHWISE_CONV_2D")
def _(builtin, d):
    image, multiplier = d.image(), d.between(1, 3)
    shape = [1, d.between(1, 2), d.between(1, 2), image[3] * multiplier]
    settings = options("DepthwiseConv2D", depthMultiplier=multiplier, **d.window(), **d.dilation())
    return Use([d.x(image), *d.weights(shape, 3)], d.rescaled(), settings, 1)


@generates("TRANSPOSE_CONV")
def _(builtin, d):
    window, wanted, taps = d.window(), d.image(), [d.between(1, 4), d.between(1, 4)]
    extents = [
        math.ceil((size - (tap - 1) * window["padding"]) / window[stride])
        for size, tap, stride in zip(wanted[1:3], taps, ("strideH", "strideW"), strict=True)
    ]
    filter, bias = d.weights([wanted[3], *taps, 2], 0)
    inputs = [wanted, filter, d.x([wanted[0], *extents, 2]), bias][: d.between(3, 4)]
    return Use(inputs, d.rescaled(), options("TransposeConv", **window), 1)


@generates("FULLY_CONNECTED")
def _(builtin, d):
    shape, keeps = d.shape(), d.flag()
    depth = shape[-1] if keeps or d.flag() else math.prod(shape[-2:])
    filter, bias = d.weights([d.between(1, 4), depth], 0)
    settings = options("FullyConnected", keepNumDims=keeps, **d.activation())
    return Use([d.x(shape), filter, d.one_of(bias, None)], d.rescaled(), settings, 1)


@generates("BATCH_MATMUL", "float32", "int8")
def _(builtin, d):
    batch, (rows, depth, columns), flips = d.shape(0, 2), d.shape(3, 3), (d.flag(), d.flag())
    a = d.x(batch + [rows, depth][:: -1 if flips[0] else 1])
    b = d.other(
        d.one_of(batch, batch, d.broadcastable(batch)) + [depth, columns][:: -1 if flips[1] else 1]
    )
    return Use(
        [a, b], d.rescaled(0.3, 0.6), options("BatchMatMul", adjX=flips[0], adjY=flips[1]), 1
    )


@generates("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D")
def _(builtin, d):
    if builtin == "L2_POOL_2D":
        d.only("float32")
    taps = {"filterHeight": d.between(1, 4), "filterWidth": d.between(1, 4)}
    return Use([d.x(d.image())], d.same(), options("Pool2D", **d.window(), **taps))


@generates("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _(builtin, d):
    flags = d.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
    inputs = [d.x(d.image()), [d.between(1, 14), d.between(1, 14)]]
    # NNAPI rounds a negative blend toward zero, on top of the step that LiteRT's weights lose.
    steps = (2 if d.dtype == "int8" else 1) if "BILINEAR" in builtin else 0
    return Use(inputs, d.same(), options(table_of(builtin), **flags), steps)


@generates("SPACE_TO_DEPTH DEPTH_TO_SPACE")
def _(builtin, d):
    block = d.between(1, 3)
    factors = [1, block, block, 1] if builtin == "SPACE_TO_DEPTH" else [1, 1, 1, block**2]
    x = d.x(np.multiply(d.shape(4, 4), factors))
    return Use([x], d.same(), options(table_of(builtin), blockSize=block))


@generates("SPACE_TO_BATCH_ND")
def _(builtin, d):
    image, blocks, before = d.image(), d.shape(2, 2), [d.between(0, 2), d.between(0, 2)]
    paddings = [[n, -(n + e) % b] for n, e, b in zip(before, image[1:3], blocks, strict=True)]
    return Use([d.x(image), blocks, paddings], d.same())


@generates("BATCH_TO_SPACE_ND")
def _(builtin, d):
    image, blocks = d.image(), d.shape(2, 2)
    image[0] *= math.prod(blocks)
    return Use([d.x(image), blocks, d.rng.integers(0, 2, (2, 2))], d.same())


@generates("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY")
def _(builtin, d):
    if builtin in ("REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY"):
        d.only("float32" if builtin == "REDUCE_PROD" else "bool")
    shape, rounds = d.shape(), builtin in ("MEAN", "SUM")
    axes = [d.axis(len(shape)) for _ in range(d.between(1, 2))]
    y = d.rescaled() if rounds and d.flag() else d.same()
    return Use([d.x(shape), axes], y, options("Reducer", keepDims=d.flag()), int(rounds))


@generates("ARG_MAX ARG_MIN")
def _(builtin, d):
    shape = d.shape()
    inputs = [d.x(shape, ties=True), d.axis(len(shape))]
    return Use(inputs, out("int32"), options(table_of(builtin), outputType=2))


@generates("TOPK_V2", "float32", "int8", "uint8", "int32")
def _(builtin, d):
    shape = [*d.shape(0, 2), d.between(1, 9)]
    return Use([d.x(shape, ties=True), d.between(1, shape[-1])], [d.same(), out("int32")])


@generates("RESHAPE")
def _(builtin, d):
    shape = d.shape()
    wanted = d.rng.permutation(shape).tolist()
    wanted[d.axis(len(shape))] = -1
    if d.flag():
        return Use([d.x(shape)], d.same(), options("Reshape", newShape=wanted))
    return Use([d.x(shape), wanted], d.same())


@generates("SQUEEZE")
def _(builtin, d):
    shape = [d.one_of(1, 1, 3) for _ in d.shape()]
    axes = [i - d.flag() * len(shape) for i, n in enumerate(shape) if n == 1 and d.flag()]
    return Use([d.x(shape)], d.same(), options("Squeeze", squeezeDims=axes))


@generates("EXPAND_DIMS")
def _(builtin, d):
    shape = d.shape(0)
    return Use([d.x(shape), d.axis(len(shape) + 1)], d.same())


@generates("TRANSPOSE")
def _(builtin, d):
    shape = d.shape()
    order = [axis - d.flag() * len(shape) for axis in d.rng.permutation(len(shape)).tolist()]
    return Use([d.x(shape), order], d.same())


@generates("REVERSE_V2")
def _(builtin, d):
    shape = d.shape()
    first = d.between(0, len(shape) - 1)
    return Use([d.x(shape), list(range(first, d.between(first + 1, len(shape))))], d.same())


@generates("CONCATENATION")
def _(builtin, d):
    shape = d.shape()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.between(1, 3)):
        shape[axis] = d.between(1, 3)
        parts.append((d.other if d.dtype == "uint8" else d.x)(shape))
    return Use(parts, d.same(), options("Concatenation", axis=axis), int(d.dtype == "uint8"))


@generates("PACK")
def _(builtin, d):
    while d.dtype == "bool":  # which LiteRT cannot pack
        d.only()
    shape, count = d.shape(0, 3), d.between(1, 3)
    settings = options("Pack", valuesCount=count, axis=d.axis(len(shape) + 1))
    return Use([d.x(shape) for _ in range(count)], d.same(), settings)


@generates("UNPACK SPLIT SPLIT_V")
def _(builtin, d):
    shape, count = d.shape(), d.between(1, 3)
    axis, sizes = d.axis(len(shape)), d.shape(count, count)
    shape[axis] = {"UNPACK": count, "SPLIT": count * sizes[0], "SPLIT_V": sum(sizes)}[builtin]
    x, ys = d.x(shape), [d.same() for _ in range(count)]
    if builtin == "UNPACK":
        return Use([x], ys, options("Unpack", num=count, axis=axis))
    if d.flag():
        sizes[d.axis(count)] = -1
    inputs = [axis, x] if builtin == "SPLIT" else [x, sizes, axis]
    return Use(inputs, ys, options(table_of(builtin), numSplits=count))


@generates("SLICE")
def _(builtin, d):
    shape = d.shape()
    begin = [d.between(0, n - 1) for n in shape]
    size = [d.between(0, n - b) or -1 for n, b in zip(shape, begin, strict=True)]
    return Use([d.x(shape), begin, size], d.same())


@generates("STRIDED_SLICE")
def _(builtin, d):
    shape, bounds = d.shape(), []
    masks = dict.fromkeys(("beginMask", "endMask", "shrinkAxisMask"), 0)
    for axis, extent in enumerate(shape):
        stride, first = d.one_of(1, 1, 2, -1, -2), d.between(0, extent - 1)
        stop = d.between(first + 1, extent + 2) if stride > 0 else d.between(-3, first - 1) - extent
        bounds.append((first - d.flag() * extent, stop, stride))
        mask = d.one_of(None, "beginMask", "endMask", "shrinkAxisMask" if stride == 1 else None)
        if mask:
            masks[mask] |= 1 << axis
    if d.between(0, 2) == 0:  # an entry in front that adds an axis, or stands for some
        masks = {name: mask << 1 for name, mask in masks.items()}
        masks[d.one_of("newAxisMask", "ellipsisMask")] = 1
        bounds.insert(0, (0, 0, 1))
        shape = d.shape(0, 1) + shape if "ellipsisMask" in masks else shape
    return Use([d.x(shape), *np.transpose(bounds)], d.same(), options("StridedSlice", **masks))


@generates("TILE")
def _(builtin, d):
    shape = d.shape(1, 3)
    return Use([d.x(shape), d.shape(len(shape), len(shape))], d.same())


@generates("BROADCAST_TO")
def _(builtin, d):
    shape = d.shape()
    return Use([d.x(d.broadcastable(shape)), shape], d.same())


@generates("FILL", "float32", "int32")
def _(builtin, d):
    return Use([d.shape(), const(d.values(()), d.dtype)], d.same())


@generates("PAD PADV2 MIRROR_PAD")
def _(builtin, d):
    shape, mode = d.shape(), d.between(0, 1)
    paddings = [[d.between(0, n - 1 + mode) for _ in "ab"] for n in shape]
    fill = [const(d.values(()), d.dtype, *d.quantization)] if builtin == "PADV2" else []
    settings = options("MirrorPad", mode=mode) if builtin == "MIRROR_PAD" else None
    return Use([d.x(shape), paddings, *fill], d.same(), settings)


@generates("GATHER_ND")
def _(builtin, d):
    shape = d.shape()
    depth = d.between(1, len(shape))
    positions = d.rng.integers(0, shape[:depth], [*d.shape(0, 2), depth])
    return Use([d.x(shape), d.one_of(fed, const)(positions, d.one_of("int32", "int64"))], d.same())


@generates("GATHER")
def _(builtin, d):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    indexes = d.one_of(fed, const)(d.rng.integers(0, shape[axis], d.shape(0, 2)))
    return Use([d.x(shape), indexes], d.same(), options("Gather", axis=axis))


@generates("EMBEDDING_LOOKUP")
def _(builtin, d):
    shape = d.shape(2, 3)
    return Use([fed(d.rng.integers(0, shape[0], 3)), d.x(shape)], d.same())


@generates("HASHTABLE_LOOKUP", "float32")
def _(builtin, d):
    keys = np.sort(d.rng.permutation(9)[:4])
    return Use(
        [fed(d.rng.integers(0, 9, 5)), keys, d.x([4, *d.shape(1, 1)])], [out(), out("uint8")]
    )


@generates("LSH_PROJECTION", "float32")
def _(builtin, d):
    kind, rows = d.between(1, 2), d.between(1, 4)
    inputs = [d.floats(*d.shape(2, 2)), d.x([rows, 2]), *([d.x([rows])] if d.flag() else [])]
    return Use(inputs, out("int32"), options("LSHProjection", type=kind))


BATCH, STEPS, INPUTS, UNITS = 2, 3, 4, 3


def _sequence(builtin, d):
    """A recurrent builtin's input, and the options that say how it and its results are laid out."""
    if "SEQUENCE" not in builtin:
        return d.x([BATCH, INPUTS]), [out()], {}
    fields = {"timeMajor": d.flag()} | ({"mergeOutputs": d.flag()} if "BI" in builtin else {})
    x = d.x([STEPS, BATCH, INPUTS] if fields["timeMajor"] else [BATCH, STEPS, INPUTS])
    return x, [out() for _ in range(1 if fields.get("mergeOutputs", True) else 2)], fields


@generates("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", "float32")
def _(builtin, d):
    def cell():
        weights = d.floats(UNITS, INPUTS), d.floats(UNITS, UNITS), d.floats(UNITS)
        return [*weights, variable((BATCH, UNITS))]

    x, ys, fields = _sequence(builtin, d)
    table = {"R": "RNN", "U": "SequenceRNN", "B": "BidirectionalSequenceRNN"}[builtin[0]]
    inputs = [x, *cell(), *([*cell(), None, None, None] if "BI" in builtin else [])]
    return Use(inputs, ys, options(table, fusedActivationFunction=d.one_of(0, 1, 3, 4), **fields))


@generates("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM", "float32")
def _(builtin, d):
    coupled, peepholes, width = d.flag(), d.flag(), d.one_of(UNITS, 2)

    def gates(*shape, count=4):
        return [None if coupled and not i else d.floats(*shape) for i in range(count)]

    def cell():
        projection = [d.floats(width, UNITS), d.one_of(None, d.floats(width))]
        return [
            *gates(UNITS, INPUTS),
            *gates(UNITS, width),
            *(gates(UNITS, count=3) if peepholes else [None] * 3),
            *gates(UNITS),
            *(projection if width != UNITS else [None] * 2),
        ]

    def states():
        return [variable((BATCH, width)), variable((BATCH, UNITS))]

    x, ys, fields = _sequence(builtin, d)
    if "BI" in builtin:
        inputs = [x, *cell(), *cell(), *states(), *states(), *[None] * 9]
        fields["mergeOutputs"] &= fields["timeMajor"]  # LiteRT's kernel misplaces the state
        ys = [out() for _ in range(2 - fields["mergeOutputs"])]
    else:
        inputs = [x, *cell(), *states(), *(gates(UNITS) if d.flag() else [None] * 4)]
    fields |= {"cellClip": d.one_of(0, 0.4), "projClip": d.one_of(0, 0.1)}
    table = table_of(builtin).replace("Lstm", "LSTM")
    return Use(inputs, ys, options(table, fusedActivationFunction=d.one_of(1, 3, 4), **fields))


@generates("SVDF", "float32")
def _(builtin, d):
    rank, memory = d.between(1, 3), d.between(1, 4)
    filters = rank * UNITS
    weights = d.floats(filters, INPUTS), d.floats(filters, memory), d.one_of(None, d.floats(UNITS))
    inputs = [d.x([BATCH, INPUTS]), *weights, variable((BATCH, filters * memory))]
    return Use(inputs, None, options("SVDF", rank=rank, fusedActivationFunction=d.between(0, 1)))


@generates("LOCAL_RESPONSE_NORMALIZATION", "float32")
def _(builtin, d):
    numbers = {"bias": d.one_of(1, 2), "alpha": d.one_of(0.1, 1), "beta": d.one_of(0.5, 0.75, 1)}
    settings = options("LocalResponseNormalization", radius=d.between(0, 3), **numbers)
    return Use([d.x(d.image(d.between(4, 8)))], None, settings)


# NNAPI has nothing like these, or only special cases.
OWN_OPERATIONS = {
    *(
        "ATAN2",
        "CONV_3D",
        "COS",
        "CUMSUM",
        "DYNAMIC_UPDATE_SLICE",
        "FLOOR_MOD",
        "GATHER_ND",
        "GELU",
    ),
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "ROUND", "SCATTER_ND", "SIGN", "WHERE"),
}


@generates("COS ROUND SIGN", "float32")
def _(builtin, d):
    return Use([d.x(d.shape(1, 5))])


@generates("ATAN2", "float32")
def _(builtin, d):
    shape = d.shape()
    return Use([d.x(shape, ties=d.flag()), d.x(shape, ties=d.flag())])


@generates("FLOOR_MOD", "float32", "int32")
def _(builtin, d):
    shape = d.shape()
    divisors = d.rng.choice([-3, -2, 2, 5], d.broadcastable(shape))
    return Use([fed(3 * d.values(shape), d.dtype), fed(divisors, d.dtype)], d.same())


@generates("CUMSUM", "float32", "int32")
def _(builtin, d):
    shape, settings = d.shape(1, 5), options("Cumsum", exclusive=d.flag(), reverse=d.flag())
    return Use([d.x(shape), d.axis(len(shape))], d.same(), settings)


@generates("WHERE", "bool", "float32", "int32")
def _(builtin, d):
    values = d.values(d.shape(), ties=True)
    values.flat[d.between(0, values.size - 1)] = 1  # LiteRT's interpreter gives no empty result
    return Use([fed(values, d.dtype)], out("int64"))


@generates("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "float32")
def _(builtin, d):
    """LiteRT is right only for distinct scores, and boxes with an area."""
    count, is_v5 = d.between(1, 20), builtin.endswith("5")
    low = d.rng.integers(0, 3, (count, 2))
    boxes = np.hstack([low, low + d.rng.integers(1, 3, (count, 2))])
    inputs = [fed(boxes, "float32"), fed(d.rng.permutation(count), "float32"), d.between(1, 12)]
    inputs += [d.one_of(0.0, 0.25, 0.5, 1.0), d.one_of(-1.0, 3.0), *[0.0] * is_v5]
    return Use(inputs, [out("int32"), *[d.same()] * is_v5, out("int32")])


@generates("ONE_HOT", "float32")
def _(builtin, d):
    shape = d.shape(0, 3)
    indexes = fed(d.rng.integers(-1, 5, shape), "int32")
    return Use([indexes, 4, 2.5, -1.0], None, options("OneHot", axis=d.between(-1, len(shape))))


@generates("SCATTER_ND", "float32", "int32")
def _(builtin, d):
    shape, leading = d.shape(), d.shape(1, 2)
    depth = d.between(1, len(shape))
    positions = fed(d.rng.integers(0, shape[:depth], (*leading, depth)), "int32")
    return Use([positions, d.x([*leading, *shape[depth:]]), shape], d.same())


@generates("DYNAMIC_UPDATE_SLICE", "float32", "int32", "int8")
def _(builtin, d):
    shape = d.shape()
    part = [d.one_of(n, d.between(1, n)) for n in shape]
    start = fed(d.rng.integers(-1, 4, len(shape)), "int32")
    return Use([d.x(shape), d.x(part), start], d.same())


@generates("CONV_3D", "float32")
def _(builtin, d):
    batch, *image, channels = d.image()
    filter = d.floats(*(d.between(1, 2) for _ in "dhw"), channels, 2)
    dilations = {f"dilation{axis}Factor": d.between(1, 2) for axis in "DHW"}
    settings = options("Conv3D", strideD=d.between(1, 3), **d.window(), **dilations)
    inputs = [d.x([batch, d.between(3, 7), *image, channels]), d.one_of(fed, const)(filter)]
    return Use([*inputs, d.floats(2)], None, settings)
