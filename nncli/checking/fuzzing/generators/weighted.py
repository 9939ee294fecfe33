"""Sums of products: convolutions and matrix products."""

import math

import numpy as np

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.elementwise import broadcasting_dims
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.generators.windows import SIDES, slide
from nncli.checking.fuzzing.recipe import Sample
from nncli.checking.fuzzing.values import Domain
from nncli.model import Array, Dims, to_float32
from nncli.ops.common.window import Padding
from nncli.ops.numerics.activation import Activation
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN
from nncli.ops.value import TO_NCHW

generates = Generates()

MOST_CHANNELS = 160
VECTOR_LANES = 16
LARGEST_MULTIPLIER = 64
LARGE_BIAS_PROBABILITY, AIMED_BIAS_PROBABILITY = 0.2, 0.6  # a large one is always aimed
MOST_MULTIPLIED_ELEMENTS = 8  # a filter has up to this many times the elements of other tensors


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def gain_of_one(depth: int) -> Domain:
    """Weights with which a sum of `depth` products is about as large as one of its inputs."""
    return Domain(most=math.sqrt(3 / depth))


def _channels(d: OperationDraft, label: str, pixels: int, depth: int) -> int:
    """As many output channels as the output and the filter have room for."""
    room = d.surroundings.elements * min(2 / pixels, MOST_MULTIPLIED_ELEMENTS / depth)
    most = min(int(room), MOST_CHANNELS)
    if most > VECTOR_LANES:  # whole vectors and a part of one
        ragged = [count for count in range(VECTOR_LANES, most + 1) if count % VECTOR_LANES]
        d.choices.favour(label, int(d.choices.stream(label).choice(ragged)), 1, 0.25)
    return d.choices.extent(label, most)


def _typical_steps(sample: Sample) -> float:
    return math.sqrt(np.square(sample.value.astype(np.float64) - sample.operand.zero_point).mean())


def _filter_and_bias(d: OperationDraft, dims: Dims, channel_axis: int = 0) -> None:
    channels = dims[channel_axis]
    depth = math.prod(dims) // channels
    d.channel_axis = channel_axis
    x, filter = d.samples["x"], d.weights("filter", dims, gain_of_one(depth))
    if not x.operand.quantized:
        d.weights("bias", (channels,), Domain(most=1))
        return
    stored = d.recorded("bias", (channels,))
    if stored is None:
        reach = math.ceil(_typical_steps(x) * _typical_steps(filter) * math.sqrt(depth))
        stored = _new_bias(d, channels, reach)
    d.given("bias", stored, to_float32(x.operand.scale * filter.operand.scale))
    per_channel = filter.operand.channels
    scales = np.array(per_channel.scales if per_channel else filter.operand.scale)
    d.in_float["bias"] = stored * scales * x.operand.scale
    # A multiplier above 1 needs feature level 3, so it is a choice that a device can refuse.
    may_exceed_one = d.choices.chance("multiplier_above_one", 0.8)
    product = to_float32(x.operand.scale * scales.max())
    # Scaling up must not overflow int32 either, since Android leaves that undefined.
    largest = min(
        LARGEST_MULTIPLIER if may_exceed_one else 1, 2**24 / (np.abs(stored * 1.0).max() + 1)
    )
    d.rescale(least_scale=product / largest, product=product)


def _new_bias(d: OperationDraft, channels: int, reach: int) -> Array:
    """Mostly as large as the sums of products, and now and then up to the limits of int32."""
    rng = d.choices.stream("bias")
    kind = rng.random() if d.surroundings.kept is None else 1
    d.aims_bias = kind < AIMED_BIAS_PROBABILITY
    if kind >= LARGE_BIAS_PROBABILITY:
        return rng.integers(-reach, reach, channels, endpoint=True)
    d.choices.favour("activation", Activation.NONE, 0, 0.8)  # the others would clip most results
    reach = round(2 ** rng.choice([32, rng.uniform(20, 31)]))
    # A bias of one sign gives a result whose zero point is at an end of its range.
    low, high = rng.choice([(-reach, reach), (-reach, reach), (0, reach), (-reach, 0)])
    return rng.integers(low, high, channels).clip(INT32_MIN, INT32_MAX)


@generates("FULLY_CONNECTED")
def fully_connected(d: OperationDraft) -> None:
    dims = d.subject()
    size = math.prod(dims)
    depth = dims[-1]
    if d.choices.chance("regrouped", 0.5):
        depth = d.choices.pick("depth", divisors(size)[::-1])
    _filter_and_bias(d, (_channels(d, "units", size // depth, depth), depth))


@generates("CONV_2D", "GROUPED_CONV_2D")
def convolution(d: OperationDraft) -> None:
    groups = d.choices.integer("groups", 1, 4, plain=2) if d.has("groups") else 1
    batch, height, width, depth = d.subject(multiples=(1, 1, 1, groups))
    taps = slide(d, height, width)
    if depth <= MOST_CHANNELS:
        d.choices.favour("channels", depth // groups, 1, 0.25)  # as in a residual block
    per_group = _channels(d, "channels", batch * height * width * groups, math.prod(taps) * depth)
    d.set(groups=groups)
    _filter_and_bias(d, (per_group * groups, *taps, depth // groups))


@generates("DEPTHWISE_CONV_2D")
def depthwise_convolution(d: OperationDraft) -> None:
    _, height, width, depth = d.subject()
    channels = depth * d.parameter("depth_multiplier", most=4)
    _filter_and_bias(d, (1, *slide(d, height, width), channels), channel_axis=3)


@generates("TRANSPOSE_CONV_2D")
def transposed_convolution(d: OperationDraft) -> None:
    batch, height, width, depth = d.subject()
    taps, sizes = [], []
    for axis, extent in (("h", height), ("w", width)):
        stride, count = d.parameter(f"stride_{axis}"), d.choices.integer(f"taps_{axis}", 1, 5)
        size = (extent - 1) * stride + count
        if d.parameter("padding") is Padding.SAME:
            size = extent * stride - d.choices.integer(f"short_{axis}", 0, stride - 1)
        for side in () if d.has("padding") else SIDES[axis]:
            d.parameters[side] = d.choices.integer(side, 0, min(count, size) - 1)
            size -= d.parameters[side]
        taps.append(count)
        sizes.append(size)
    channels = _channels(d, "channels", batch * math.prod(sizes), math.prod(taps) * depth)
    shape = (batch, *sizes, channels)
    d.set(output_shape=[shape[axis] for axis in TO_NCHW] if d.parameter("nchw") else shape)
    _filter_and_bias(d, (channels, *taps, depth))


@generates("BATCH_MATMUL")
def batch_matmul(d: OperationDraft) -> None:
    *batch, rows, depth = d.subject("a")
    if d.parameter("transpose_a"):
        rows, depth = depth, rows
    columns = d.extent("columns", math.prod(batch) * max(rows, depth))
    matrix = (columns, depth) if d.parameter("transpose_b") else (depth, columns)
    if d.step.kind.is_extra and batch:  # its batch axes broadcast
        own = broadcasting_dims(d, tuple(batch), d.highest_new_rank - 2, max(rows, columns) * depth)
        batch = list(own[d.choices.chance("b.fewer_axes", 0.3) :])
    b = d.data("b", (*batch, *matrix), gain_of_one(depth))
    product = to_float32(d.samples["a"].operand.scale * b.operand.scale)
    d.rescale(least_scale=product / LARGEST_MULTIPLIER, product=product)
