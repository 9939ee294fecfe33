"""Models of one node with random attributes, for every operator that the importer lowers.

python -m tests.convert.onnx.random_nodes [--seeds N] [--empty] [--open] [OPERATOR]...
"""

import argparse
import math
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.convert.onnx.harness import convert, run, run_source

NEWEST_OPSET = 24
F32, F16, I32, I64, U8, I8, BOOL = map(np.dtype, ("f4", "f2", "i4", "i8", "u1", "i1", "?"))
FLOATS = (F32, F32, F32, F16)
NUMBERS = (F32, F32, F32, F32, F16, I32, U8)
ANY_TYPE = (*NUMBERS, I8, I64, BOOL)
GENERATORS = {}
# The axes of the first input that must fit the weights, or that heads or steps are counted along.
WEIGHTED = {
    **dict.fromkeys(("Conv", "ConvTranspose", "QLinearConv", "GroupNormalization"), (1,)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), (1,)),
    **dict.fromkeys(("Gemm", "QLinearMatMul", "GRU", "LSTM", "RNN", "RotaryEmbedding"), (-1,)),
    **dict.fromkeys(("Gemm", "QLinearMatMul", "LSTM", "RNN", "RotaryEmbedding"), (-1,)),
    **dict.fromkeys(("DFT", "STFT"), (-1,)),
}


class RandomNode:
    """Draws one node's inputs and attributes, and then wraps it in a model."""

    def __init__(self, op, seed, empty=False, opened=False):
        self.op, self.empty, self.opened = op, empty, opened
        self.random = random.Random(f"{op} {seed}")
        self.rng = np.random.default_rng(self.random.getrandbits(64))
        self.feeds, self.constants = {}, {}
        self.before, self.parameters, self.rulers = [], set(), set()  # for `sizes`
        self.steps = 0  # of difference that NNAPI's rounding may make to an integer result
        self.dtype = F32
        function, since, until = GENERATORS[op]
        self.opset = self.between(since, until)
        self.proto = function(self)

    def pick(self, *options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def maybe(self, value, since=0):
        """An optional attribute or input: the value, or None to leave it out."""
        return value if self.opset >= since and self.chance(0.7) else None

    def flag(self, since=0):
        return self.maybe(self.between(0, 1), since)

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def shape(self, least=0, most=5, largest=5):
        shape = self.several(self.between(least, most), 1, largest)
        if self.empty and shape:
            shape[self.between(0, len(shape) - 1)] = 0
        return shape

    def broadcastable(self, shape):
        return [self.pick(n, n, 1) for n in shape[self.pick(0, self.between(0, len(shape))) :]]

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        axes = self.random.sample(range(rank), self.between(min(least, rank), rank))
        return [axis - rank * (self.opset >= 11 and self.chance()) for axis in axes]

    def type(self, options):
        self.dtype = self.pick(*options)

    def values(self, shape, low=-3, high=3, dtype=None):
        dtype = dtype or self.dtype
        if dtype.kind == "f":
            values = self.rng.uniform(low, high, shape)
            return np.asarray(np.round(values) if self.chance(0.2) else values).astype(dtype)
        low, high = {"b": (0, 1), "u": (max(low, 0), high * 2)}.get(dtype.kind, (low, high))
        return self.rng.integers(math.ceil(low), high, shape, endpoint=True).astype(dtype)

    def input(self, shape, *bounds, dtype=None):
        return self.feed(self.values(shape, *bounds, dtype=dtype))

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        return name

    def constant(self, value, dtype=None):
        if value is None:
            return ""
        name = f"k{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype)
        return name

    def integers(self, values):
        return self.constant(values, I64)

    def sizes(self, values):
        """Integers that an `opened` model computes: from an extent, or from data."""
        if not self.opened or values is None or not np.size(values) or self.chance(0.2):
            return self.integers(values)
        array = np.asarray(values, I64)
        if self.chance(0.3) or np.abs(array).max() > 2**20:
            name = self.feed(array)
            self.parameters.add(name)
            return name
        ruler = self.feed(np.zeros(self.between(0, 3), F32))
        self.rulers.add(ruler)
        name, offset = f"{ruler}_sizes", self.integers(array - len(self.feeds[ruler]))
        self.before += [
            helper.make_node("Shape", [ruler], [f"{ruler}_shape"]),
            helper.make_node("Gather", [f"{ruler}_shape", self.integers(0)], [f"{ruler}_length"]),
            helper.make_node("Add", [f"{ruler}_length", offset], [name]),
        ]
        return name

    def scales(self, values):
        if not self.opened or self.chance(0.7):
            return self.constant(values, F32)
        self.parameters.add(name := self.feed(np.asarray(values, F32)))
        return name

    def weights(self, shape, *bounds, dtype=None):
        """Mostly a constant, and sometimes an input."""
        values = self.values(shape, *bounds, dtype=dtype)
        return self.constant(values) if self.chance(0.75) else self.feed(values)

    def optional_weights(self, shape, *bounds):
        return self.weights(shape, *bounds) if self.chance() else ""

    def node(self, *inputs, outputs=1, **attributes):
        inputs = list(inputs)
        while not inputs[-1]:
            inputs.pop()
        return helper.make_node(self.op, inputs, [f"y{i}" for i in range(outputs)], **attributes)

    def with_axes(self, x, axes, input_since, **attributes):
        """For the operators whose axes were an attribute, and later became an input."""
        if self.opset >= input_since:
            return self.node(x, self.integers(axes), **attributes)
        return self.node(x, axes=axes or None, **attributes)

    def fixed_axes(self, name, array):
        """An `opened` model fixes only what real ones do: parameters, weights and channels."""
        everything, first = range(array.ndim), self.proto.input[:1]
        if name in self.rulers:
            return set()
        if name in self.parameters or (self.op in WEIGHTED and name not in first):
            return set(everything)
        if self.op in ("GatherND", "ScatterND") and name == self.proto.input[1]:
            return {array.ndim - 1}
        if self.op == "Squeeze" and not (self.proto.attribute or self.proto.input[1:]):
            return set(everything)  # or its rank would be open
        return {axis % array.ndim for axis in WEIGHTED.get(self.op, ()) if array.ndim}

    def model(self):
        """Some inputs arrive transposed, some extents are open, and one result is a shape."""
        is_dynamic = self.chance(0.3)
        nodes, inputs = list(self.before), []
        for name, array in list(self.feeds.items()):
            kept = self.fixed_axes(name, array)
            if array.ndim > 1 and self.chance(0.25):
                perm = self.rng.permutation(array.ndim)
                nodes.append(helper.make_node("Transpose", [f"{name}t"], [name], perm=perm))
                array, name = self.feeds.pop(name).transpose(np.argsort(perm)).copy(), f"{name}t"
                self.feeds[name], kept = array, {perm[axis] for axis in kept}
            if self.opened:
                is_open = [axis not in kept for axis in range(array.ndim)]
            else:
                is_open = [not n or (is_dynamic and self.chance()) for n in array.shape]
            shape = [f"{name}_{i}" if is_open[i] else n for i, n in enumerate(array.shape)]
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, element, shape))
        # The importer folds this from what it inferred, even where ONNX Runtime runs the node.
        nodes += [self.proto, helper.make_node("Shape", ["y0"], ["shape"])]
        names = [name for name in self.proto.output if name != "unused"]
        outputs = [onnx.ValueInfoProto(name=name) for name in (*names, "shape")]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(nodes, self.op, inputs, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def draws(ops, since=9, until=NEWEST_OPSET):
    def register(function):
        GENERATORS.update(dict.fromkeys(ops.split(), (function, since, until)))
        return function

    return register


@draws("Ceil Cos Erf Exp Floor Reciprocal Sigmoid Sin Softplus Softsign Tanh")
@draws("Round", 11)
@draws("HardSwish", 14)
@draws("Mish", 18)
def curve(d):
    d.type(FLOATS)
    x = d.values(d.shape(), -8, 8)
    return d.node(d.feed(np.where(x == 0, d.dtype.type(0.5), x) if d.op == "Reciprocal" else x))


@draws("Log Sqrt")
def of_positives(d):
    d.type(FLOATS)
    return d.node(d.input(d.shape(), 1, 9))


@draws("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan")
def composed(d):
    low, high = {"Acosh": (1, 9), "Atanh": (-0.49, 0.49)}.get(d.op, (-1, 1))
    return d.node(d.input(d.shape(), low, high))


@draws("IsInf", 10)
def is_infinite(d):
    x = d.rng.choice(np.array([0, 3e38, np.inf, -np.inf, np.nan], F32), d.shape())
    return d.node(d.feed(x), detect_negative=d.flag(), detect_positive=d.flag())


@draws("Abs Neg Relu Sign")
def signed(d):
    d.type((*FLOATS, I32, I64, I8))
    return d.node(d.input(d.shape()))


@draws("IsNaN")
def is_nan(d):
    x = d.values(d.shape())
    return d.node(d.feed(np.where(x > 1, np.float32("nan"), x)))


@draws("Not")
def negation(d):
    return d.node(d.input(d.shape(), dtype=BOOL))


@draws("Elu HardSigmoid LeakyRelu Selu Shrink")
@draws("ThresholdedRelu", 10)
@draws("Celu", 12)
@draws("Swish", 24)
def with_coefficients(d):
    names = onnx.defs.get_schema(d.op, d.opset).attributes
    coefficients = {name: d.maybe(d.pick(-2.0, -0.5, 0.25, 1.0, 3.0)) for name in sorted(names)}
    return d.node(d.input(d.shape()), **coefficients)


@draws("Gelu", 20)
def gelu(d):
    return d.node(d.input(d.shape()), approximate=d.maybe(d.pick("none", "tanh")))


@draws("Clip")
def clip(d):
    d.type(NUMBERS if d.opset >= 12 else FLOATS)
    x, bounds = d.input(d.shape(), -8, 8), d.pick((0, 6), (-1, 1), (0, 2), (2, 1), (-2, 5))
    low, high = (d.maybe(float(abs(bound) if d.dtype == U8 else bound)) for bound in bounds)
    if d.opset < 11:
        return d.node(x, min=low, max=high)
    return d.node(x, d.constant(low, d.dtype), d.constant(high, d.dtype))


@draws("Dropout")
def dropout(d):
    x = d.input(d.shape())
    if d.opset < 12:
        return d.node(x, ratio=d.maybe(0.3))
    ratio, training = d.constant(d.maybe(0.3), F32), d.constant(d.maybe(False))
    return d.node(x, ratio, training, outputs=d.pick(1, 1, 2), seed=d.maybe(1))


@draws("Add And Div Equal Greater Less Mul Or Sub Xor")
@draws("GreaterOrEqual LessOrEqual", 12)
def binary(d):
    d.type([BOOL] if d.op in ("And", "Or", "Xor") else (*NUMBERS, I64))
    shape = d.shape()
    bounds = d.pick((1, 3), (-3, -1) if d.dtype != U8 else (1, 2)) if d.op == "Div" else ()
    return d.node(d.input(d.broadcastable(shape)), d.weights(d.broadcastable(shape), *bounds))


@draws("BitShift", 11)
def shift(d):
    d.type([U8])
    shape = d.shape()
    x, by = d.input(shape, 0, 127), d.weights(d.broadcastable(shape), 0, 3)
    return d.node(x, by, direction=d.pick("LEFT", "RIGHT"))


@draws("Mod", 10)
def remainder(d):
    d.type((F32, I32, I64))
    shape, bounds = d.shape(), d.pick((1, 4), (-4, -1))
    a, b = d.input(d.broadcastable(shape), -9, 9), d.weights(d.broadcastable(shape), *bounds)
    return d.node(a, b, fmod=1 if d.dtype == F32 else d.flag())


@draws("Max Mean Min Sum")
def variadic(d):
    d.type(NUMBERS if d.op in ("Max", "Min") and d.opset >= 12 else FLOATS)
    shape = d.shape()
    others = [d.weights(d.broadcastable(shape)) for _ in range(d.between(0, 2))]
    return d.node(d.input(d.broadcastable(shape)), *others)


@draws("Pow")
def power(d):
    shape, dtype = d.shape(), d.pick(F32, F32, I64, I32) if d.opset >= 12 else F32
    if d.chance():
        return d.node(d.input(shape), d.constant(np.full(d.broadcastable(shape), 2), dtype))
    return d.node(d.input(shape, 1, 3), d.weights(d.broadcastable(shape), dtype=dtype))


@draws("PRelu")
def prelu(d):
    shape = d.shape()
    return d.node(d.input(shape), d.weights(d.broadcastable(shape)))


@draws("Where")
def where(d):
    d.type((*NUMBERS, I64, BOOL))
    shape = d.shape()
    condition = d.pick(d.input, d.weights)(d.pick(shape, d.broadcastable(shape)), dtype=BOOL)
    return d.node(condition, d.input(d.broadcastable(shape)), d.weights(d.broadcastable(shape)))


@draws("Cast")
def cast(d):
    d.type(ANY_TYPE)
    to = d.pick(*ANY_TYPE)
    # The standard leaves open what a negative float becomes as an unsigned integer.
    x = d.input(d.shape(), 0 if to == U8 and d.dtype.kind == "f" else -3, 3)
    return d.node(x, to=helper.np_dtype_to_tensor_dtype(to))


@draws("ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd")
@draws("ReduceLogSumExp ReduceSum ReduceSumSquare")
def reduction(d):
    d.type((*NUMBERS, BOOL) if d.op in ("ReduceMax", "ReduceMin") else (F32, F32, I32, I64))
    shape, since = d.shape(largest=3), 13 if d.op == "ReduceSum" else 18
    x = d.input(shape, *((1, 2) if d.op in ("ReduceLogSum", "ReduceProd") else ()))
    attributes = {"keepdims": d.flag(), "noop_with_empty_axes": d.flag(since)}
    return d.with_axes(x, d.maybe(d.axes(len(shape), least=0)), since, **attributes)


@draws("ArgMax ArgMin")
def arg_extreme(d):
    d.type(NUMBERS)
    shape = d.shape(1)
    axis = d.maybe(d.axis(len(shape)))
    return d.node(d.input(shape), axis=axis, keepdims=d.flag(), select_last_index=d.flag(12))


@draws("TopK")
def top_k(d):
    d.type((F32, F32, I32) if d.opset >= 11 else [F32])
    shape = d.shape(1)
    x, axis = d.input(shape), d.axis(len(shape))
    k = d.between(0, shape[axis])
    if d.opset < 10:
        node = d.node(x, outputs=2, axis=axis, k=k)
    else:
        node = d.node(x, d.sizes([k]), outputs=2, axis=axis, largest=d.flag(11))
    if d.chance():
        node.output[1] = "unused"
    return node


@draws("Hardmax LogSoftmax Softmax")
def softmax(d):
    d.type(FLOATS)
    shape = d.shape(2)
    return d.node(d.input(shape), axis=d.maybe(d.axis(len(shape))))


def image(d, channels=None):
    spatial = d.several(d.pick(1, 2, 2, 2, 2, 3), 1, 9)
    return [0 if d.empty else d.between(1, 2), channels or d.between(1, 3), *spatial]


def window(d, shape, taps, dilates=True, overhangs=0):
    """The attributes of a window whose padding may pass it by `overhangs`. Grows `shape` to fit."""
    scheme = d.pick(None, None, None, "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    pads = [d.between(0, n - 1 + overhangs) for n in taps * 2]
    # ONNX Runtime refuses SAME with dilations, or pads as if there were none.
    dilates = dilates and "SAME" not in (scheme or "") and d.chance(0.3)
    pads = d.maybe(pads) if scheme in (None, "NOTSET") else None
    dilations = d.several(len(taps), 1, 2) if dilates else None
    for axis, n in enumerate(taps):
        span = (n - 1) * (dilations[axis] if dilations else 1) + 1
        shape[axis + 2] = max(shape[axis + 2], span - sum(pads[axis :: len(taps)] if pads else ()))
    strides = d.maybe(d.several(len(taps), 1, 4))
    return {"auto_pad": scheme, "pads": pads, "strides": strides, "dilations": dilations}


@draws("AveragePool LpPool MaxPool")
def pool(d):
    d.type((F32, F32, F32, U8) if d.op == "MaxPool" and d.opset >= 12 else [F32])
    shape = image(d)
    taps = [d.between(1, min(4, n + 1)) for n in shape[2:]]
    dilates = d.opset >= {"AveragePool": 19, "LpPool": 18, "MaxPool": 10}[d.op]
    attributes = window(d, shape, taps, dilates) | {
        "ceil_mode": d.flag(18 if d.op == "LpPool" else 10)
    }
    if d.op == "AveragePool":
        # ONNX Runtime departs from the standard where a dilated window overhangs the padding.
        overhangs = attributes["dilations"] and attributes["ceil_mode"]
        attributes["count_include_pad"] = None if overhangs else d.flag()
    elif d.op == "LpPool":
        attributes["p"] = d.maybe(d.pick(1, 2, 2, 3))
    else:
        attributes["storage_order"] = d.flag()
    return d.node(d.input(shape), kernel_shape=taps, **attributes)


@draws("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return d.node(d.input(image(d)), p=d.maybe(d.between(1, 3)) if "Lp" in d.op else None)


@draws("LpNormalization")
def unit_length(d):
    shape = d.shape(1)
    return d.node(d.input(shape, -1, 1), axis=d.maybe(d.axis(len(shape))), p=d.maybe(d.pick(1, 2)))


def convolution_shapes(d):
    """The input's shape, the filter's, and the attributes."""
    groups, inner, outer = d.pick(1, 1, 2, 3), d.between(1, 2), d.between(1, 2)
    shape = image(d, groups * inner)
    taps = d.several(len(shape) - 2, 1, 3)
    attributes = window(d, shape, taps, overhangs=1) | {
        "group": groups,
        "kernel_shape": d.maybe(taps),
    }
    return shape, [groups * outer, inner, *taps], attributes


@draws("Conv")
def convolution(d):
    shape, filter, attributes = convolution_shapes(d)
    return d.node(d.input(shape), d.weights(filter), d.optional_weights(filter[:1]), **attributes)


@draws("ConvTranspose")
def transposed_convolution(d):
    groups, outer = d.pick(1, 1, 2, 3), d.between(1, 2)
    shape = image(d, groups * d.between(1, 2))
    taps = d.several(len(shape) - 2, 1, 4)
    attributes = window(d, shape, taps) | {"group": groups, "kernel_shape": d.maybe(taps)}
    strides = attributes["strides"] or [1] * len(taps)
    attributes["output_padding"] = d.maybe([d.between(0, stride - 1) for stride in strides])
    if d.chance(0.25):
        full = [(n - 1) * s + k for n, s, k in zip(shape[2:], strides, taps, strict=True)]
        attributes["output_shape"] = [max(1, n + d.between(-3, 1)) for n in full]
    weights, bias = d.weights([shape[1], outer, *taps]), d.optional_weights([groups * outer])
    return d.node(d.input(shape), weights, bias, **attributes)


def product_shapes(d):
    rows, inner, columns = d.shape(3, 3)
    batch = d.several(d.between(0, 3), 1, 3)
    left = d.pick([*d.broadcastable(batch), rows, inner], [*batch, rows, inner], [inner])
    return left, d.pick([*d.broadcastable(batch), inner, columns], [inner, columns], [inner])


@draws("MatMul")
def matmul(d):
    d.type((F32, F32, F32, I32))
    left, right = product_shapes(d)
    return d.node(d.input(left), d.weights(right))


@draws("Gemm")
def gemm(d):
    (rows, inner, columns), flip_a, flip_b = d.shape(3, 3), d.flag(), d.flag()
    a = d.input([inner, rows] if flip_a else [rows, inner])
    b = d.weights([columns, inner] if flip_b else [inner, columns])
    c = d.weights(d.broadcastable([rows, columns])) if d.opset < 11 or d.chance(0.7) else ""
    factors = {name: d.maybe(d.pick(1.0, 0.0, -0.5, 2.0)) for name in ("alpha", "beta")}
    return d.node(a, b, c, transA=flip_a, transB=flip_b, **factors)


def quantization(d, dtype, channels=()):
    """A scale and a zero point. With a scale for each channel, it is mostly symmetric."""
    middle = 128 if dtype == U8 else 0
    offset = 0 if channels and d.chance(0.8) else d.between(-20, 20)
    scales = d.rng.uniform(0.05, 0.2, channels)
    return d.constant(scales, F32), d.constant(np.full(channels, middle + offset), dtype)


def stored(d, shape, dtype):
    # Small enough that no sum of two products saturates 16 bits in ONNX Runtime's x86 kernels.
    return (d.rng.integers(-20, 20, shape) + (128 if dtype == U8 else 0)).astype(dtype)


@draws("QuantizeLinear DequantizeLinear", 10)
def conversion(d):
    shape, dtype, d.steps = d.shape(), d.pick(U8, I8), 1
    axis = d.axis(len(shape)) if shape and d.opset >= 13 and d.chance(0.3) else None
    scale, zero_point = quantization(d, dtype, () if axis is None else (shape[axis],))
    x = d.values(shape, -30, 30) if d.op == "QuantizeLinear" else stored(d, shape, dtype)
    return d.node(d.feed(x), scale, d.maybe(zero_point), axis=axis)


@draws("QLinearConv QLinearMatMul", 10)
def quantized_product(d):
    dtype, d.steps = d.pick(U8, I8), 1
    weights_type, attributes, bias = d.pick(dtype, I8), {}, ""
    if d.op == "QLinearConv":
        shape, filter, attributes = convolution_shapes(d)
        bias, channels = d.constant(d.maybe(d.values(filter[:1], -99, 99, I32))), (filter[0],)
    else:
        shape, filter = product_shapes(d)
        channels = (filter[1],) if len(filter) == 2 else ()
    return d.node(
        *(d.feed(stored(d, shape, dtype)), *quantization(d, dtype)),
        d.constant(stored(d, filter, weights_type)),
        *quantization(d, weights_type, d.pick((), channels)),
        *(*quantization(d, dtype), bias),
        **attributes,
    )


@draws("Resize", 10)
@draws("Upsample", 7, 9)
def resize(d):
    d.type((F32, F32, F32, F32, F32, U8))
    shape = d.pick(*[[1, 2, *d.several(2, 1, 24)]] * 4, d.several(d.between(1, 5), 1, 10))
    count = len(shape)
    resized = d.pick(*[range(count)[-2:]] * 4, range(count)[-1:], range(count)[1:3])
    choices = [1, 1.1, 1.3, 1.5, 1.7, 2, 2, 2.3, 3, 4, 7 / 3]
    choices += [0.3, 0.5, 0.6, 0.7, 0.9, 1 / 3] * (d.op == "Resize")
    scales = [float(d.pick(*choices)) if axis in resized else 1.0 for axis in range(count)]
    x, mode = d.input(shape, 0, 99), d.pick(None, "nearest", "nearest", "linear", "linear")
    if d.opset < 9:
        return d.node(x, mode=mode, scales=scales)
    if d.opset < 11:
        return d.node(x, d.constant(scales, F32), mode=mode)
    sampling = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    sampling += ["half_pixel_symmetric"] * (d.opset >= 19)
    sampling += ["tf_half_pixel_for_nn"] * (d.opset < 13)
    rounding = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    mode = "cubic" if d.dtype == F32 and d.chance(0.3) else mode
    filters = mode in ("linear", "cubic") and d.opset >= 18 and d.chance()
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": d.maybe(d.pick(*sampling)),
        "nearest_mode": d.maybe(d.pick(*rounding)),
        "antialias": 1 if filters else None,
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.flag() if filters or mode == "cubic" else None,
    }
    axes = list(range(count))
    if resized and d.opset >= 18 and d.chance():
        axes = d.random.sample(resized, len(resized))
        attributes["axes"] = axes
    nothing = d.constant([], F32) if d.opset < 13 else ""
    roi = nothing
    if not filters and d.chance(0.1):  # ONNX Runtime does not crop an axis that keeps its size
        attributes["coordinate_transformation_mode"] = "tf_crop_and_resize"
        attributes["extrapolation_value"] = d.maybe(7.0)
        ends = [
            (d.pick(-0.21, 0.13), d.pick(0.77, 1.19)) if scales[i] >= 2 else (0, 1) for i in axes
        ]
        roi = d.constant(np.transpose(ends).ravel(), F32)
    if roi != nothing or d.chance():
        return d.node(x, roi, d.scales([scales[i] for i in axes]), **attributes)
    if "axes" in attributes:
        policies = ("stretch", "not_larger", "not_smaller")
        attributes["keep_aspect_ratio_policy"] = d.maybe(d.pick(*policies))
    sizes = [d.between(1, 24) if i in resized else shape[i] for i in axes]
    return d.node(x, nothing, nothing, d.sizes(sizes), **attributes)


@draws("GridSample", 16)
def grid_sample(d):
    shape = [
        d.between(1, 2),
        d.between(1, 3),
        *d.several(d.pick(2, 2, 3) if d.opset >= 20 else 2, 2, 6),
    ]
    count, prefix = len(shape) - 2, "bi" * (d.opset < 20)
    grid = d.weights([shape[0], *d.several(count, 1, 4), count], *d.pick((-1, 1), (-4, 4)))
    mode = d.pick("nearest", f"{prefix}linear", *[f"{prefix}cubic"] * (count == 2))
    padding = d.maybe(d.pick("zeros", "border", "reflection"))
    return d.node(d.input(shape), grid, mode=mode, padding_mode=padding, align_corners=d.flag())


@draws("AffineGrid", 20)
def affine_grid(d):
    count, batch = d.between(2, 3), d.between(1, 2)
    size = d.sizes([batch, 1, *d.several(count, 2, 5)])
    return d.node(d.input([batch, count, count + 1]), size, align_corners=d.flag())


@draws("Col2Im", 18)
def columns_to_image(d):
    count = d.between(1, 3)
    # ONNX Runtime follows the standard's dilations only for two axes.
    block, strides, dilations = (d.several(count, 1, most) for most in (3, 3, 1 + (count == 2)))
    sizes, pads = d.several(count, 5, 7), d.several(2 * count, 0, 1)
    padded = np.add(sizes, pads[:count]) + pads[count:]
    windows = ((padded - np.multiply(np.subtract(block, 1), dilations) - 1) // strides + 1).prod()
    x = d.input([d.between(1, 2), d.between(1, 2) * math.prod(block), windows])
    return d.node(
        x, d.sizes(sizes), d.integers(block), strides=strides, dilations=dilations, pads=pads
    )


@draws("Einsum", 12)
def einsum(d):
    d.type((*FLOATS, F32, I32, I64))
    extents = dict(zip("abcDe", d.several(5, 1, 4), strict=True))
    batch, parts, inputs = d.shape(0, 2, 3) if d.chance(0.3) else None, [], []
    for _ in range(d.pick(1, 2, 2, 2, 3, 4)):
        labels = d.pick(*[d.random.sample] * 4, d.random.choices)([*extents], k=d.between(0, 3))
        shape = [extents[c] if labels.count(c) > 1 or d.chance(0.9) else 1 for c in labels]
        if batch is not None:
            at = d.between(0, len(labels))
            labels.insert(at, "...")
            shape[at:at] = [d.pick(n, n, 1) for n in batch]
        parts.append("".join(labels))
        inputs.append((d.weights if inputs and d.chance() else d.input)(shape))
    used = sorted(set("".join(parts)) - {"."})
    kept = d.random.sample(used, d.between(0, len(used))) + ["..."] * (batch is not None)
    d.random.shuffle(kept)
    return d.node(*inputs, equation=", ".join(parts) + f" -> {''.join(kept)}" * d.chance(0.8))


@draws("DFT", 17)
def fourier(d):
    shape, is_inverse, is_half = d.shape(2, 3, 9), d.flag(), d.flag()
    axis = d.between(1, len(shape) - 1)
    shape[axis] = d.pick(shape[axis] + 1, shape[axis] + 1, 1025 if is_inverse and is_half else 1024)
    x = d.input([*shape, (2 if is_inverse else 1) if is_half else d.between(1, 2)])
    length = d.integers(d.pick(None, None, d.between(2, 12), 2048))
    if is_inverse and is_half:  # ONNX Runtime neither cuts nor fills the bins as the standard does
        length = d.integers(d.maybe(2 * shape[axis] - 1) if shape[axis] < 99 else None)
    axis -= (len(shape) + 1) * d.chance()
    if d.opset >= 20:
        return d.node(x, length, d.integers(axis), inverse=is_inverse, onesided=is_half)
    return d.node(x, length, axis=axis, inverse=is_inverse, onesided=is_half)


@draws("STFT", 17)
def short_time_fourier(d):
    length, is_half = d.pick(4, 6, 7, 16, 1024), d.flag()
    parts = d.pick([], [1], [1]) if is_half != 0 else [1]
    x, window = (
        d.input([d.between(1, 2), length + d.between(0, 20), *parts]),
        d.optional_weights([length]),
    )
    given = d.integers(length if not window or d.chance() else None)
    return d.node(x, d.integers(d.between(1, 8)), window, given, onesided=is_half)


@draws("BlackmanWindow HammingWindow HannWindow", 17)
def window_function(d):
    return d.node(d.sizes(d.between(2, 20)), periodic=d.flag())


@draws("OneHot", 11)
def one_hot(d):
    d.type((F32, I64))
    shape, depth = d.shape(1, 3), d.between(1, 5)
    x, values = d.input(shape, -6, 6, dtype=I64), d.weights([2])
    return d.node(x, d.sizes(depth), values, axis=d.maybe(d.axis(len(shape) + 1)))


@draws("EyeLike")
def eye(d):
    d.type((F32, I32, I64))
    return d.node(d.input(d.shape(2, 2)), k=d.maybe(d.between(-3, 3)), dtype=d.maybe(d.pick(1, 7)))


@draws("Compress", 11)
def compress(d):
    d.type((F32, I32, I64))
    shape = d.shape(1)
    x, condition = d.input(shape), d.weights([d.between(1, 6)], dtype=BOOL)
    return d.node(x, condition, axis=d.maybe(d.axis(len(shape))))


@draws("ReverseSequence", 10)
def reverse_sequences(d):
    d.type((F32, I32, I64))
    shape, time = d.shape(2), d.between(0, 1)
    x, lengths = d.input(shape), d.weights([shape[1 - time]], 0, shape[time], dtype=I64)
    return d.node(x, lengths, time_axis=time, batch_axis=1 - time)


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 13)
def loss(d):
    batch, classes, *others = shape = [n + 1 for n in d.shape(2, 4)]
    x, labels = d.input(shape), d.values([batch, *others], 0, classes - 1, dtype=I64)
    if (ignored := d.maybe(d.pick(-100, classes))) is not None:
        labels.flat[1:2] = ignored
    inputs = x, d.feed(labels), d.optional_weights([classes], 1, 2)
    outputs, reduction = 1 + ("Softmax" in d.op and d.chance()), d.pick("none", "sum", "mean")
    return d.node(*inputs, outputs=outputs, ignore_index=ignored, reduction=reduction)


def epsilon(d):
    return d.maybe(d.pick(1e-3, 0.5))


def spread(d, shape):
    """Values far enough apart that dividing by their deviation does not magnify rounding."""
    return d.feed(d.rng.permutation(math.prod(shape)).reshape(shape).astype(F32) / 4)


@draws("BatchNormalization")
def batch_normalization(d):
    shape = d.shape(2)
    vectors = [d.weights(shape[1:2], *bounds) for bounds in ((), (), (), (1, 3))]
    return d.node(d.input(shape), *vectors, epsilon=epsilon(d), momentum=d.maybe(0.5))


@draws("InstanceNormalization")
@draws("GroupNormalization", 21)
def group_normalization(d):
    shape, groups = d.shape(3, largest=3), d.between(1, 3)
    shape[1] *= groups
    attributes = {"num_groups": groups if d.op == "GroupNormalization" else None}
    scale, shift = d.weights(shape[1:2]), d.weights(shape[1:2])
    return d.node(spread(d, shape), scale, shift, epsilon=d.pick(0.1, 0.5), **attributes)


@draws("LayerNormalization", 17)
@draws("RMSNormalization", 23)
def layer_normalization(d):
    shape = d.shape(1, largest=3)
    axis = d.maybe(d.axis(len(shape)))
    inner = shape[-1 if axis is None else axis :]
    inputs, outputs = [spread(d, shape), d.weights(d.pick(inner, d.broadcastable(inner)))], 1
    if d.op == "LayerNormalization":
        inputs, outputs = [*inputs, d.optional_weights(inner)], d.pick(1, 1, 3)
    return d.node(*inputs, outputs=outputs, axis=axis, epsilon=d.pick(0.1, 0.5))


@draws("MeanVarianceNormalization", 13)
def mean_variance_normalization(d):
    shape = d.several(4, 2, 3)
    return d.node(spread(d, shape), axes=d.maybe([0, *d.pick([], [1], [2, 3], [1, 2, 3])]))


@draws("LRN")
def local_response(d):
    coefficients = {name: d.maybe(d.pick(0.25, 0.5, 2.0)) for name in ("alpha", "beta", "bias")}
    return d.node(d.input(d.shape(4, 4)), size=d.pick(1, 3, 5), **coefficients)


@draws("GRU LSTM RNN")
def recurrent(d):
    steps, batch, inputs, units = d.several(4, 1, 3)
    direction, is_lstm = d.maybe(d.pick("forward", "reverse", "bidirectional")), d.op == "LSTM"
    sides, rows = (
        2 if direction == "bidirectional" else 1,
        units * {"GRU": 3, "LSTM": 4, "RNN": 1}[d.op],
    )
    shapes = [(sides, rows, inputs), (sides, rows, units), (sides, 2 * rows)]
    weights, recurrence, bias = (d.values(shape, -1, 1) for shape in shapes)
    lengths = d.pick(None, None, None, [steps] * batch, *[d.several(batch, 0, steps)] * 2)
    given = [d.input([steps, batch, inputs]), *map(d.constant, (weights, recurrence))]
    given += [d.constant(d.maybe(bias)), d.constant(lengths, I32)]
    given += [d.optional_weights([sides, batch, units], -1, 1) for _ in range(1 + is_lstm)]
    attributes = {"direction": direction, "clip": 0.5 if d.chance(0.1) else None}
    if is_lstm:
        given.append(d.constant(d.maybe(d.values([sides, 3 * units], -1, 1))))
        attributes["input_forget"] = 1 if d.chance(0.1) else None
    elif d.op == "GRU":
        attributes["linear_before_reset"] = d.flag()
        names = [d.pick("Tanh", "Relu", "Sigmoid") for _ in range(2 * sides)]
        attributes["activations"] = d.pick(None, names)
    else:
        names = [d.pick("Tanh", "Relu", "Sigmoid") for _ in range(sides)]
        attributes["activations"] = d.maybe(names)
    return d.node(*given, outputs=d.between(1, 2 + is_lstm), hidden_size=units, **attributes)


@draws("NonMaxSuppression", 11)
def non_max_suppression(d):
    """Whole coordinates and scores give many ties, also with the thresholds."""
    images, classes, count = d.between(1, 2), d.between(1, 3), 0 if d.empty else d.between(1, 30)
    boxes = d.feed(d.rng.integers(-1, 5, (images, count, 4)).astype(F32))
    scores = d.input([images, classes, count])
    limit = d.sizes(d.pick([2**63 - 1], [2**63 - 1], [3], 2, [0], [-1], None))
    thresholds = d.maybe([d.pick(0, 0.25, 0.5, 1)]), d.maybe([d.pick(-1, 0, 1, 5)])
    given = [d.scales(each) if each else "" for each in thresholds]
    return d.node(boxes, scores, limit, *given, center_point_box=d.flag())


@draws("Attention", 23)
def attention(d):
    batch, heads, repeats, queries, keys, depth = d.several(6, 1, 3)
    is_flat = d.chance()
    shapes = [(heads * repeats, queries), (heads, keys), (heads, keys)]
    given = [d.input([batch, n, h * depth] if is_flat else [batch, h, n, depth]) for h, n in shapes]
    attributes = {"q_num_heads": heads * repeats, "kv_num_heads": heads} if is_flat else {}
    attributes |= {"scale": d.maybe(0.25), "softcap": 2.0 if d.chance(0.2) else None}
    mask = d.optional_weights([queries, keys]) if not attributes["softcap"] else ""
    return d.node(*given, mask, is_causal=int(d.chance(0.2)), **attributes)


@draws("RotaryEmbedding", 23)
def rotary_embedding(d):
    batch, heads, steps, half = d.several(4, 1, 3)
    rotated, is_flat = d.maybe(2 * d.between(1, half)), d.chance()
    x = d.input([batch, steps, heads * 2 * half] if is_flat else [batch, heads, steps, 2 * half])
    positions = d.maybe(d.values([batch, steps], 0, 4, I64))
    cache = [*([batch, steps] if positions is None else [5]), rotated // 2 if rotated else half]
    attributes = {"num_heads": heads if is_flat else None, "rotary_embedding_dim": rotated}
    caches = d.weights(cache), d.weights(cache)
    return d.node(x, *caches, d.integers(positions), interleaved=d.flag(), **attributes)


def moved(d, least=0):
    """The shape and name of an input of any type."""
    d.type(ANY_TYPE)
    shape = d.shape(least)
    return shape, d.input(shape, -60, 60)


@draws("Transpose")
def transpose(d):
    shape, x = moved(d, 1)
    return d.node(x, perm=d.maybe(d.random.sample(range(len(shape)), len(shape))))


@draws("Reshape")
def reshape(d):
    shape, x = moved(d)
    factors = [part for n in shape for part in ((2, 2) if n == 4 else (n,))]
    target = []
    for factor in d.pick(factors, factors, factors[::-1]):
        if target and d.chance(0.4):
            target[-1] *= factor
        else:
            target += [1] * d.chance(0.1) + [factor]
    allowzero = d.flag(14)
    if not allowzero:
        target = [0 if shape[i : i + 1] == [n] and d.chance() else n for i, n in enumerate(target)]
    if target and not (allowzero and 0 in target) and d.chance():
        target[d.between(0, len(target) - 1)] = -1
    return d.node(
        x,
        d.sizes(target) if allowzero or 0 not in target else d.integers(target),
        allowzero=allowzero,
    )


@draws("Flatten")
def flatten(d):
    shape, x = moved(d, 1)
    return d.node(x, axis=d.maybe(d.pick(d.axis(len(shape)), len(shape))))


@draws("Squeeze")
def squeeze(d):
    d.type(ANY_TYPE)
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return d.with_axes(d.input(shape), d.maybe(axes), 13)


@draws("Unsqueeze")
def unsqueeze(d):
    (shape, x), count = moved(d), d.between(1, 2)
    return d.with_axes(x, d.axes(len(shape) + count, count)[:count], 13)


@draws("Expand")
def expand(d):
    d.type(ANY_TYPE)
    shape = d.shape()
    return d.node(d.input(d.broadcastable(shape)), d.sizes(d.broadcastable(shape)))


@draws("Tile")
def tile(d):
    shape, x = moved(d, 1)
    return d.node(x, d.sizes([d.pick(1, 1, 1, 2, 2, 2, 3, 3, 0) for _ in shape]))


@draws("ConstantOfShape")
def constant_of_shape(d):
    d.type(ANY_TYPE)
    value = d.maybe(numpy_helper.from_array(d.values([1])))
    return d.node(
        (d.sizes if d.opened else d.pick(d.integers, d.feed))(np.array(d.shape(1), I64)),
        value=value,
    )


@draws("Concat")
def concatenate(d):
    shape, x = moved(d, 1)
    axis, others = d.axis(len(shape)), []
    for _ in range(d.between(0, 2)):
        shape[axis] = d.between(0, 3)
        others.append(d.weights(shape))
    return d.node(x, *others, axis=axis)


@draws("Split")
def split(d):
    d.type(ANY_TYPE)
    shape, count = d.shape(1), d.between(1, 3)
    axis, sizes = d.axis(len(shape)), d.maybe(d.several(count, 0, 3))
    is_counted = sizes is None and d.opset >= 18
    shape[axis] = sum(sizes) if sizes else count * d.between(2, 3) - d.between(0, is_counted)
    x, attributes = d.input(shape, -60, 60), {"num_outputs": count if is_counted else None}
    if d.opset < 13:
        return d.node(x, outputs=count, axis=axis, split=sizes)
    return d.node(x, d.sizes(sizes), outputs=count, axis=axis, **attributes)


@draws("Slice")
def strided(d):
    shape, x = moved(d, 1)
    axes = d.axes(len(shape))[:2]
    steps = [d.pick(1, 1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        far, near = d.pick(9, 2**31 - 1, 2**63 - 1), d.between(-shape[axis] - 1, shape[axis])
        start, end = d.pick((near, far), (-far, near), (-far, far), (near, near + 2))
        start, end = (end, start) if (step < 0) != d.chance(0.1) else (start, end)
        starts, ends = [*starts, start], [*ends, end]
    if d.opset < 10:
        return d.node(x, starts=starts, ends=ends, axes=axes)
    return d.node(x, d.sizes(starts), d.sizes(ends), d.integers(axes), d.integers(d.maybe(steps)))


@draws("Gather")
def gather(d):
    shape, x = moved(d, 1)
    axis = d.axis(len(shape))
    bounds = (-shape[axis], shape[axis] - 1) if shape[axis] else (0, 0)
    indices = d.weights(d.shape(0, 2, 3), *bounds, dtype=d.pick(I32, I64))
    return d.node(x, indices, axis=axis)


@draws("GatherND", 12)
def gather_nd(d):
    shape, x = moved(d, 1)
    batch_dims = int(len(shape) > 1 and d.chance(0.2))
    leading = [*shape[:batch_dims], *d.shape(0, 2, 3)]
    extents = shape[batch_dims : d.between(batch_dims + 1, len(shape))]
    columns = [d.values(leading, -n, max(n - 1, 0), I64) for n in extents]
    indices = d.pick(d.constant, d.feed)(np.stack(columns, -1))
    return d.node(x, indices, batch_dims=batch_dims)


@draws("GatherElements", 11)
def gather_elements(d):
    shape, x = moved(d, 1)
    axis = d.axis(len(shape))
    taken = [d.between(min(n, 1), n) for n in shape]
    taken[axis] = d.between(1, 6)
    bounds = -shape[axis], max(shape[axis] - 1, 0)
    return d.node(x, d.weights(taken, *bounds, dtype=d.pick(I32, I64)), axis=axis)


@draws("ScatterND", 11)
def scatter_nd(d):
    shape, x = moved(d, 1)
    extents = shape[: d.between(1, len(shape))]
    places = d.rng.permutation(list(np.ndindex(*extents))).reshape(-1, len(extents))
    places = places[: d.between(1, 4)].astype(I64) - np.array(extents) * d.between(0, 1)
    updates = d.input([len(places), *shape[len(extents) :]])
    return d.node(x, d.pick(d.constant, d.feed)(places), updates, reduction=combination(d))


@draws("ScatterElements", 11)
def scatter_elements(d):
    shape, x = moved(d, 1)
    axis, taken = d.axis(len(shape)), [d.between(min(n, 1), n) for n in shape]
    places = d.rng.permuted(np.indices(taken, I64)[axis], axis=axis) - shape[axis] * d.between(0, 1)
    indices = d.pick(d.constant, d.feed)(places)
    return d.node(x, indices, d.input(taken), axis=axis, reduction=combination(d))


def combination(d):
    names = ["none", "add", "mul", *["max", "min"] * (d.opset >= 18)]
    return d.maybe(d.pick(*names), 16) if d.dtype in (F32, I32, I64) else None


@draws("NonZero")
def non_zero(d):
    d.type((F32, I32, I64, U8, BOOL))
    return d.node(d.input(d.shape(1), -1, 1))


@draws("Trilu", 14)
def triangle(d):
    d.type((F32, I32, I64, BOOL))
    x = d.input(d.shape(2))
    return d.node(x, d.sizes(d.maybe(d.between(-3, 3))), upper=d.flag())


@draws("Range", 11)
def series(d):
    d.type((F32, I32, I64))
    start, limit, delta = d.between(-3, 3), d.between(-9, 9), d.pick(1, 1, 2, -1, -3)
    if d.dtype == I64 and d.opened:
        return d.node(d.sizes(start), d.sizes(limit), d.integers(delta))
    unit = d.pick(1, 0.25) if d.dtype == F32 else 1
    start, limit, delta = (np.array(n * unit, d.dtype) for n in (start, limit, delta))
    return d.node(d.pick(d.constant, d.feed)(start), d.feed(limit), d.constant(delta))


@draws("CumSum", 11)
def running_sum(d):
    d.type((*FLOATS, I32, I64))
    shape = d.shape(1, 4, 9)
    x, axis = d.input(shape), d.integers(d.axis(len(shape)))
    return d.node(x, axis, exclusive=int(d.chance(0.1)), reverse=int(d.chance(0.1)))


@draws("Pad")
def pad(d):
    d.type(NUMBERS if d.opset >= 11 else [F32])
    shape = d.shape(1)
    x, modes = d.input(shape, -60, 60), ["constant", "constant", "reflect", "edge"]
    mode = d.maybe(d.pick(*modes, *["wrap"] * (d.opset >= 19)))
    axes = d.maybe(d.axes(len(shape)), 18)
    low, high = d.pick((0, 1), (0, 1), (0, 2), (-1, 0), (-1, 1))
    extents = [shape[axis] for axis in axes or range(len(shape))]
    pads = [d.between(low if n > 2 else 0, high if n > 2 or not mode else 0) for n in extents * 2]
    value = d.maybe(d.pick(0.0, 3.0))
    if d.opset < 11:
        return d.node(x, mode=mode, pads=pads, value=value)
    return d.node(x, d.sizes(pads), d.constant(value, d.dtype), d.integers(axes), mode=mode)


@draws("CenterCropPad", 18)
def center_crop_pad(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape)))
    return d.node(d.input(shape), d.integers(d.several(len(axes or shape), 1, 6)), axes=axes)


@draws("DepthToSpace SpaceToDepth")
def move_blocks(d):
    (batch, channels, height, width), block = d.shape(4, 4, 3), d.between(1, 3)
    if d.op == "SpaceToDepth":
        return d.node(d.input([batch, channels, height * block, width * block]), blocksize=block)
    x = d.input([batch, channels * block**2, height, width])
    return d.node(x, blocksize=block, mode=d.maybe(d.pick("DCR", "CRD"), 11))


def spoil(drawn):
    """Gives one of the node's attributes, constants or inputs a value that may make no sense."""
    d, node = drawn, drawn.proto
    numbers = [d.pick(-7, -1, 0, 1, 2, 7, 2**40) for _ in range(d.pick(0, 1, 1, 2, 3, 4))]
    attributes = onnx.defs.get_schema(d.op, d.opset).attributes
    name = d.pick(*sorted(attributes), *d.constants, *d.feeds)
    if name in attributes:
        choices = {"INT": (numbers or [0])[0], "INTS": numbers, "STRING": "none", "FLOAT": -1.0}
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        node.ClearField("attribute")
        node.attribute.extend(kept)
        if (value := choices.get(attributes[name].type.name)) not in (None, []):
            node.attribute.append(helper.make_attribute(name, value))
    elif name in d.constants and d.chance():
        d.constants[name] = np.minimum(numbers, 2**15).astype(d.constants[name].dtype)
    else:
        arrays = d.constants if name in d.constants else d.feeds
        arrays[name] = np.ones(d.shape(0, 4, 3), d.pick(*[arrays[name].dtype] * 3, *ANY_TYPE))


def compare(folder, op, seed, empty=False, opened=False, execute=run):
    """How the node ran: "lowered", on the "engine", or "invalid" if ONNX Runtime refuses it.

    Raises an error if nncli refuses it or gives another result.
    """
    drawn = RandomNode(op, seed, empty, opened)
    source = drawn.model()
    try:
        expected = run_source(source, drawn.feeds)
    except Exception:  # the engine's errors have no common base
        return "invalid"
    try:
        model = convert(folder, source)
        for actual, wanted in zip(execute(model, drawn.feeds), expected, strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            tolerance = {F16: 5e-3, F32: 2e-5}.get(wanted.dtype, 0)
            steps = drawn.steps if wanted.dtype in (U8, I8) else 0
            atol = steps + tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), 0, atol)
    except Exception as error:
        shapes = {name: array.shape for name, array in drawn.feeds.items()}
        error.add_note(f"{op}, seed {seed}, with {shapes}:\n{onnx.printer.to_text(source)}")
        raise
    return "lowered" if all(o.is_declared for o in model.main.operations) else "engine"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=sorted(GENERATORS))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--empty", action="store_true", help="give inputs an extent of 0")
    parser.add_argument("--open", action="store_true", help="leave extents open, and compute sizes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for op in arguments.ops:
            seeds = range(arguments.seeds)
            outcomes = Counter(
                compare(Path(folder), op, seed, arguments.empty, arguments.open) for seed in seeds
            )
            print(op, dict(outcomes))


if __name__ == "__main__":
    main()
