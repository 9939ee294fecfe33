"""For each rule, a model and a device for which `adapt` must choose it."""

from typing import NamedTuple

import numpy as np
import pytest

import nncli
from nncli.model import ChannelQuantization, constant, tensor
from nncli.ops import extra
from nncli.ops.arguments import B8, F32, I32, Q8, Q8_CHANNEL, Q8_SIGNED
from nncli.rewrite.rules import RULES
from tests.compiler.harness import Net, counted_loop
from tests.drivers import Picky

IMAGE, SAME, VALID = (1, 8, 8, 2), {"padding": "SAME"}, {"padding": "VALID"}
BLOCKS = [[0.5], [0.25]], [8.0]  # the scales and the zero point


def one(operation, dims=(2, 3), *constants, type=F32, inputs=1, outputs=1, **parameters):
    b, scale = nncli.Builder(), (0.1, 3) if type.is_quantized else ()
    xs = (b.input(f"x{n}", type, dims, *scale) for n in range(inputs))
    return b.model(*b.add_many(operation, *xs, *constants, outputs=outputs, **parameters))


def weighted(operation, filter, dims=IMAGE, type=F32, per_channel=False, **parameters):
    taps = np.random.default_rng(0).integers(1, 9, filter)
    biases = np.arange(filter[3 if operation == "DEPTHWISE_CONV_2D" else 0])
    parameters = parameters if len(filter) == 2 else SAME | parameters
    if type is F32:
        return one(operation, dims, taps / 8, biases / 2, **parameters)
    weights = constant(taps, type, scale=0.5), constant(biases, scale=0.05)
    if per_channel:
        channels = ChannelQuantization(0, [0.5, 0.3])
        weights = constant(taps, Q8_CHANNEL, channels=channels), constant(biases)
    return one(
        operation, dims, *weights, type=type, outputs=[tensor(type, None, 30.0)], **parameters
    )


def convolution(taps=3, **details):
    return weighted("CONV_2D", (2, taps, taps, 2), **details)


def transposed(taps, **details):
    filter, shape = (2, taps, taps, 2), (1, 16, 16, 2)
    return weighted("TRANSPOSE_CONV_2D", filter, output_shape=shape, **STRIDE, **details)


def grouped(groups, **details):
    filter, dims = (groups, 1, 1, 2), (1, 2, 2, 2 * groups)
    return weighted("GROUPED_CONV_2D", filter, dims, groups=groups, **details)


def pool(taps, operation="AVERAGE_POOL_2D", **details):
    window = {"filter_h": taps, "filter_w": taps, "stride_h": taps, "stride_w": taps}
    return one(operation, IMAGE, **window, **VALID, **details)


def resize(operation="RESIZE_BILINEAR", **details):
    return one(operation, IMAGE, height=15, width=15, **details)


def scaled_index():
    b = nncli.Builder()
    return b.model(b.add("MUL", b.add("ARGMAX", b.input("x", F32, (2, 9)), axis=1), [7]))


def rescaled_maximum():
    b = nncli.Builder()
    x, y = b.input("x", Q8, (4,), 0.1, 3), b.input("y", Q8, (4,), 0.2, 9)
    return b.model(b.add("MAXIMUM", x, y, output=tensor(Q8, None, 0.2, 9)))


def weights_in_blocks():
    b, stored = nncli.Builder(), constant(np.arange(16).reshape(2, 8), Q8, scale=1.0)
    weights = b.add(extra.DEQUANTIZE_BLOCKS, stored, *BLOCKS, bits=4)
    return b.model(b.add("FULLY_CONNECTED", b.input("x", F32, (1, 16)), weights, [0.0, 1]))


def recurrent_layer():
    weights = np.eye(2, 3), np.eye(2) / 2, [0.0, 1], np.zeros((1, 2))
    return one("UNIDIRECTIONAL_SEQUENCE_RNN", (1, 2, 3), *weights, activation="RELU", time_major=0)


def three_doublings():
    net = Net()
    return net.model(*counted_loop(net, lambda b, x: [b.add("ADD", x, x)], [net.feed((2,))], [3]))


def anything(op):
    return True


def lacking(names, type=None):
    """What a device takes that lacks these operations, or lacks them in one type."""
    return lambda op: op.name not in names.split() or (type and op.results[0].type is not type)


def no_large_pools(op):
    return "POOL" not in op.name or op.filter_h <= 2


def no_large_kernels(op):
    return op.name != "CONV_2D" or op.filter.extent(1) <= 3


def no_strides(op):
    return op.name != "CONV_2D" or op.stride_h == 1


def no_dilation(op):
    return op.name != "CONV_2D" or op.dilation_h == 1


def both(*tests):
    return lambda op: all(test(op) for test in tests)


STRIDE, DILATION = {"stride_h": 2, "stride_w": 2}, {"dilation_h": 2, "dilation_w": 2}
WIDTHS = [[1, 0], [0, 1]]
NO_GROUPS = lacking("GROUPED_CONV_2D DEPTHWISE_CONV_2D")
NO_SLICES = lacking("STRIDED_SLICE SLICE SPLIT")


class Case(NamedTuple):
    model: nncli.Model
    takes: object = None  # a test of an operation; without one, the device lacks the model's last


EXACT = {
    "channels_last": Case(pool(2, nchw=True), lambda op: not getattr(op, "nchw", False)),
    "pack_as_concatenation": Case(one("PACK", inputs=2, axis=1)),
    "as_reshape": Case(one("EXPAND_DIMS", axis=1)),
    "reshape_as_expansion": Case(one("RESHAPE", type=I32, new_shape=(2, 1, 3))),
    "integers_as_floats": Case(one(extra.WIDENED["TRANSPOSE"], type=I32, perm=(1, 0)), anything),
    "booleans_as_bytes": Case(one(extra.WIDENED["TRANSPOSE"], type=B8, perm=(1, 0)), anything),
    "slice_as_strided": Case(one("SLICE", begin=[0, 1], size=[2, 2])),
    "split_as_slices": Case(one("SPLIT", axis=0, count=2, outputs=2)),
    "reverse_as_slice": Case(one("REVERSE", axes=[1])),
    "mirror_as_slices": Case(one("MIRROR_PAD", paddings=WIDTHS, mode="REFLECT")),
    "tile_as_concatenation": Case(one("TILE", multiples=[2, 3])),
    "pad_with_zeros": Case(one("PAD_V2", paddings=WIDTHS, value=0)),
    "pad_as_concatenation": Case(one("PAD", paddings=WIDTHS)),
    "hard_swish_in_floats": Case(one("HARD_SWISH")),
    "function_as_table": Case(one("HARD_SWISH", type=Q8)),
    "rescaling_as_table": Case(
        rescaled_maximum(), lambda op: op.name != "MAXIMUM" or op.a.scale == op.b.scale
    ),
    "elu_as_exponential": Case(one("ELU")),
    "prelu_as_relu": Case(one("PRELU", (2, 3), [0.1, -2, 3])),
    "negation_as_product": Case(one("NEG")),
    "division_as_product": Case(one("DIV", (2, 3), [3.0])),
    "integer_arithmetic_in_floats": Case(scaled_index(), lacking("MUL", I32)),
    "scatter_as_gather": Case(one(extra.SCATTER_ND, (2, 3), constant([[1]]), [[1.0, 2, 3]])),
    "as_constant": Case(one(extra.SHAPE)),
    "cosine_as_sine": Case(one(extra.COS)),
    "round_as_floor": Case(one(extra.ROUND)),
    "sign_as_clamp": Case(one(extra.SIGN)),
    "arctangent_as_polynomial": Case(one(extra.ATAN2, inputs=2)),
    "integer_remainder": Case(one(extra.FLOOR_MOD, (2, 3), [7], type=I32)),
    "running_sum_in_steps": Case(one(extra.CUMSUM, axis=1)),
    "reduction_in_pairs": Case(one(extra.WIDENED["REDUCE_MAX"], type=I32, axes=[1]), anything),
    "cast_in_steps": Case(one(extra.WIDENED["CAST"], type=B8, outputs=[tensor(F32)]), anything),
    "blocks_as_floats": Case(weights_in_blocks(), anything),
    "blocks_as_arithmetic": Case(one(extra.DEQUANTIZE_BLOCKS, (2, 8), *BLOCKS, type=Q8, bits=4)),
    "fake_quantize_as_arithmetic": Case(one(extra.FAKE_QUANTIZE, rounding="ONNX")),
    "unrolled": Case(recurrent_layer()),
    "as_steps": Case(three_doublings()),
    "gather_nd_as_gather": Case(one(extra.GATHER_ND, (2, 3), constant([[1], [0]]))),
    "restated": Case(one(extra.WIDENED["ADD"], (2, 1, 2, 3, 2), inputs=2), anything),
    "matmul_as_dense": Case(one("BATCH_MATMUL", (2, 3, 3), inputs=2)),
    "matmul_as_sum": Case(
        one("BATCH_MATMUL", (2, 3, 3), inputs=2), lacking("BATCH_MATMUL FULLY_CONNECTED CONV_2D")
    ),
    "dense_as_convolution": Case(weighted("FULLY_CONNECTED", (4, 3), (2, 3))),
    "convolution_as_dense": Case(convolution(8, **VALID)),
    "average_as_dense": Case(pool(8), lacking("AVERAGE_POOL_2D MEAN DEPTHWISE_CONV_2D")),
    "per_channel_weights": Case(
        transposed(2, type=Q8_SIGNED),
        lambda op: op.name == "TRANSPOSE_CONV_2D" and op.filter.operand.channels,
    ),
    "scales_as_size": Case(
        one("RESIZE_BILINEAR", IMAGE, height_scale=2.0, width_scale=2.0),
        lambda op: all(argument.name != "width_scale" for argument, _ in op.given),
    ),
    "corners_as_crop": Case(
        resize(align_corners=True), lambda op: not getattr(op, "align_corners", False)
    ),
    "nearest_as_gather": Case(resize("RESIZE_NEAREST_NEIGHBOR")),
    "signed_bilinear_in_floats": Case(
        resize(type=Q8_SIGNED), lacking("RESIZE_BILINEAR", Q8_SIGNED)
    ),
    "bilinear_as_blend": Case(resize()),
    "idle_stride": Case(
        convolution(8, **VALID, **STRIDE), lambda op: op.name == "CONV_2D" and no_strides(op)
    ),
    "dilation_as_batches": Case(convolution(**DILATION), no_dilation),
    "dilation_as_zeros": Case(
        convolution(type=Q8, **DILATION), both(no_dilation, lacking("SPACE_TO_BATCH_ND"))
    ),
    "dilation_as_lookup": Case(
        convolution(**DILATION), both(no_dilation, lacking("SPACE_TO_BATCH_ND"))
    ),
    "stride_as_depth": Case(convolution(2, **STRIDE), no_strides),
    "transposed_as_depth": Case(transposed(2)),
    "transposed_in_phases": Case(transposed(3)),
    "maximum_in_steps": Case(pool(4, "MAX_POOL_2D"), no_large_pools),
    "float_average_in_steps": Case(pool(4), no_large_pools),
    "mean_as_pool": Case(one("MEAN", IMAGE, axes=[1, 2])),
    "pool_as_mean": Case(pool(8), lacking("AVERAGE_POOL_2D FULLY_CONNECTED CONV_2D")),
    "average_as_depthwise": Case(pool(2)),
    "average_of_stored_values": Case(
        pool(2, type=Q8_SIGNED), lacking("AVERAGE_POOL_2D", Q8_SIGNED)
    ),
    "stride_in_steps": Case(convolution(**STRIDE), both(no_strides, lacking("SPACE_TO_DEPTH"))),
    "subsampling_as_pools": Case(
        one("STRIDED_SLICE", IMAGE, begin=[0] * 4, end=IMAGE, strides=[1, 2, 2, 1])
    ),
    "kernel_as_sum": Case(convolution(5), no_large_kernels),
    "kernel_in_tiles": Case(convolution(5, type=Q8), no_large_kernels),
    "groups_in_blocks": Case(grouped(33, type=Q8), NO_GROUPS),
    "groups_as_zeros": Case(grouped(2, type=Q8), NO_GROUPS),
    "depthwise_as_products": Case(
        weighted("DEPTHWISE_CONV_2D", (1, 2, 2, 2)), both(NO_GROUPS, lacking("CONV_2D"))
    ),
    "groups_apart": Case(grouped(2), NO_GROUPS),
    "groups_looked_up": Case(grouped(2), both(NO_GROUPS, NO_SLICES)),
}
APPROXIMATE = {
    "hard_swish_in_halves": Case(one("HARD_SWISH", type=Q8), lacking("HARD_SWISH GATHER")),
    "float_remainder": Case(one(extra.FLOOR_MOD, (2, 3), [0.7])),
    "in_tanh_form": Case(one(extra.ERF)),
    "per_tensor_weights": Case(
        convolution(type=Q8_SIGNED, per_channel=True),
        lambda op: op.name == "CONV_2D" and not op.filter.operand.channels,
    ),
    "quantized_mean_as_pool": Case(one("MEAN", IMAGE, type=Q8, axes=[1, 2])),
    "signed_average_as_depthwise": Case(
        pool(2, type=Q8_SIGNED), lambda op: op.name == "DEPTHWISE_CONV_2D"
    ),
    "rounded_average_in_steps": Case(
        pool(4, type=Q8), lambda op: "POOL" in op.name and no_large_pools(op)
    ),
    "spreading_dilation_as_zeros": Case(
        convolution(**DILATION), lambda op: op.name == "CONV_2D" and no_dilation(op)
    ),
    "spreading_stride_as_depth": Case(
        convolution(**STRIDE), both(no_strides, NO_SLICES, lacking("MAX_POOL_2D AVERAGE_POOL_2D"))
    ),
    "spreading_transposed_as_depth": Case(
        transposed(3), lacking("TRANSPOSE_CONV_2D CONCATENATION")
    ),
    "spreading_kernel_in_tiles": Case(
        convolution(5),
        lambda op: op.name != "ADD" and (op.name != "CONV_2D" or op.filter.extent(1) == 3),
    ),
    "spreading_groups_in_blocks": Case(grouped(130), NO_GROUPS),
    "spreading_groups_as_zeros": Case(grouped(2), lambda op: op.name == "CONV_2D"),
    "through_floats": Case(one("RELU", type=Q8), lacking("RELU", Q8)),
}


@pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")
@pytest.mark.parametrize("rule", EXACT | APPROXIMATE)
def test_adapt_chooses_the_rule(rule):
    model, takes = (EXACT | APPROXIMATE)[rule]
    device = Picky(takes or lacking(model.main.operations[-1].type_name.rpartition(":")[2]))
    adapted = nncli.adapt(model, devices=[device], approximate=rule in APPROXIMATE)
    assert rule in [change.rule for change in adapted.changes]
    assert adapted.complete and adapted.exact == (rule in EXACT)


def test_every_rule_has_a_case():
    assert {rule.id for rule in RULES} == EXACT.keys() | APPROXIMATE.keys()
