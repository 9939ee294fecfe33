import numpy as np
import pytest

import nncli
from nncli.compiler.ir.tiled import WinogradOutput
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.devices.jit.driver import JitDriver
from nncli.model import constant, tensor
from tests.compiler.harness import F32, S8, U8, Net, kinds, on_each_target
from tests.compiler.isas import TARGETS

ACTIVATIONS = ["NONE", "RELU", "RELU1", "RELU6"]
KINDS = ["CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D", "TRANSPOSE_CONV_2D"]
TYPES = [F32, U8, S8]


def random_convolution(seed):
    """Sizes that fit no vector width, with every option drawn at random."""
    net = Net(TYPES[seed % 3], seed)

    def pick(*choices):
        return choices[net.rng.integers(len(choices))]

    depth, channels = pick(1, 3, 8, 13, 24, 35), pick(1, 5, 12, 16, 21, 40, 67)
    taps = pick(1, 1, 2, 3, 3, 6), pick(1, 3, 3, 5)
    named = {"activation": pick(*ACTIVATIONS), "nchw": pick(False, False, True)}
    named |= {
        "stride_h": pick(1, 1, 2, 3),
        "stride_w": pick(1, 2),
        "padding": pick("SAME", "VALID"),
    }
    named |= {"per_channel": pick(False, True), "late": pick(False, False, True)}
    kind, shape = KINDS[seed // 3 % 4], (channels, *taps, depth)
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        named |= {"dilation_h": pick(1, 1, 2), "dilation_w": pick(1, 1, 3)}
    if kind == "DEPTHWISE_CONV_2D":
        named["depth_multiplier"] = pick(1, 1, 3)
        shape = (1, *taps, depth * named["depth_multiplier"])
    elif kind == "GROUPED_CONV_2D":
        named["groups"] = groups = pick(1, 2, 3)
        shape, depth = (channels * groups, *taps, depth), depth * groups
    elif kind == "TRANSPOSE_CONV_2D":
        del named["padding"]
        named |= {f"pad_{side}": pick(0, 1, 2) for side in ("left", "top")}
        named |= {f"pad_{side}": pick(-2, 0, 1, 4) for side in ("right", "bottom")}
    batch, height, width = pick(1, 1, 3), pick(11, 14), pick(13, 19)
    x = net.feed((batch, depth, height, width) if named["nchw"] else (batch, height, width, depth))
    return net, net.weighted(kind, x, shape, **named)


@on_each_target
@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(target, seed):
    net, y = random_convolution(seed)
    net.check(target, y)


@pytest.mark.slow
@on_each_target
def test_many_random_convolutions(target):
    for seed in range(100, 1100):
        net, y = random_convolution(seed)
        net.check(target, y)


@pytest.mark.parametrize("target", ["avx512", "avx512-vnni"], indirect=True)
def test_half_a_vector_of_clamped_bytes(target):
    """LLVM never finishes this unless the packed bytes pass through a fence."""
    net = Net(S8)
    x, result = net.feed((3, 2)), tensor(S8, scale=0.1, zero_point=-104)
    y = net.add("FULLY_CONNECTED", x, *net.weights(x, (8, 2)), output=result, activation="RELU")
    net.check(target, y)


@on_each_target
@pytest.mark.parametrize("type", TYPES, ids=str)
def test_a_comparison_as_the_epilogue_of_a_few_channels(target, type):
    net = Net(type)
    y = net.weighted("FULLY_CONNECTED", net.feed((3, 2)), (5, 2))
    assert kinds(net.check(target, net.add("LESS", y, net.feed((3, 5)))))[-1] == "matmul"


@on_each_target
@pytest.mark.parametrize("type", TYPES, ids=str)
@pytest.mark.parametrize("batch, depth, units", [(1, 1, 1), (1, 131, 77), (2, 64, 9), (23, 7, 50)])
def test_fully_connected(target, type, batch, depth, units):
    net = Net(type, batch)
    net.check(target, net.weighted("FULLY_CONNECTED", net.feed((batch, depth)), (units, depth)))


@pytest.mark.parametrize("isa", ["avx2", "avx512-vnni"])
def test_a_long_float_sum_of_one_row_is_split_to_round_less(isa):
    """Added one after another in float32, 4,096 tenths come to 409.616."""
    net = Net(F32)
    x = net.feed((1, 4096), value=np.ones((1, 4096)))
    filter, bias = constant(np.full((256, 4096), 0.1), F32), constant(np.zeros(256), F32)
    model = net.model(net.add("FULLY_CONNECTED", x, filter, bias))
    (y,) = nncli.compile(model, [JitDriver(TARGETS[isa])], cache=False).run(net.values).values()
    np.testing.assert_allclose(y, 409.6, rtol=1e-5)


@on_each_target
@pytest.mark.parametrize("multiplier", [1e-12, 2**-31, 2**-29, 2**-9, 0.25, 0.5, 0.75, 1, 12, 3e9])
def test_multipliers_of_every_size(target, multiplier):
    """Small weights and powers of two make ties, where the two roundings differ from one."""
    net = Net(S8)
    net.values = [np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)]
    x = net.input("x", S8, (1, 16, 16, 1), 1.0)
    filter = constant(np.arange(-9, 10).reshape(-1, 1, 1, 1), S8, scale=1.0)
    bias = constant(np.arange(19) - 5, scale=1.0)
    output = net.result(1 / multiplier)
    ys = [
        net.add("CONV_2D", x, filter, bias, padding="SAME", activation=activation, output=output)
        for activation in ("NONE", "RELU")
    ]
    net.check(target, *ys)


@on_each_target
@pytest.mark.parametrize("depth", [8200, 40_000])
def test_sums_that_fill_or_overflow_32_bits(target, depth):
    net = Net(U8)
    net.values = [np.full((3, depth), 255, np.uint8)]
    x = net.input("x", U8, (3, depth), 1.0)
    filter = constant(np.array([[255], [200], [0]]).repeat(depth, 1), U8, scale=1.0)
    bias = constant([0, -5, 7], scale=1.0)
    net.check(target, net.add("FULLY_CONNECTED", x, filter, bias, output=net.result(2e7)))


@on_each_target
@pytest.mark.parametrize("type", TYPES, ids=str)
@pytest.mark.parametrize("shape", [(2, 15, 18, 19), (1, 6, 6, 80)], ids=str)
def test_winograd(target, type, shape):
    net = Net(type, shape[0])
    x, filter = net.feed(shape), (shape[3] + 2, 3, 3, shape[3])
    y = net.weighted("CONV_2D", x, filter, padding="SAME", per_channel=type is S8)
    steps = kinds(net.check(target, y))
    multiplies_bytes = type is not F32 and target.integer_products[0].input.itemsize == 1
    assert "winogradinput" in steps or multiplies_bytes


@on_each_target
@pytest.mark.parametrize("type", [F32, S8], ids=str)
@pytest.mark.parametrize("taps", [(5, 5), (1, 3), (5, 1), (3, 5)], ids=str)
def test_winograd_with_other_filters(target, type, taps):
    """An axis with one tap may have any stride."""
    net, strides = Net(type), {"stride_h": 1 + (taps[0] == 1), "stride_w": 1 + (taps[1] == 1)}
    y = net.weighted(
        "CONV_2D", net.feed((2, 23, 25, 50)), (52, *taps, 50), padding="SAME", **strides
    )
    y = net.add("ADD", y, net.feed(y.operand.shape), output=net.result(2.0))
    may_overflow = type is S8 and min(taps) > 1
    takes_bytes = type is S8 and target.integer_products[0].input.itemsize == 1
    assert tile_sizes(net.check(target, y)) or may_overflow or takes_bytes


def tile_sizes(generated):
    """Of each layer that uses Winograd's algorithm."""
    layers = (each for top in generated.program.layers for each in getattr(top, "body", [top]))
    return [layer.transforms[1].size for layer in layers if isinstance(layer, WinogradOutput)]


@pytest.mark.parametrize("side, most", [(40, 4), (64, 9)])
def test_a_library_spends_room_on_transformed_bytes_only_for_large_images(side, most):
    net = Net(S8)
    y = net.weighted(
        "CONV_2D", net.input("x", S8, (1, side, side, 64), 0.1), (64, 3, 3, 64), padding="SAME"
    )
    (target,) = PLATFORMS["aarch64-android"].targets()
    program = optimize(nncli.validate(net.model(y)).model.main, target)
    steps = [step for layer in program.layers for step in (layer, *getattr(layer, "body", ()))]
    largest = max(view.buffer.nbytes for step in steps for view in step.reads if view.is_constant)
    assert most / 2 < largest / (64 * 3 * 3 * 64) < most


@pytest.mark.parametrize("isa", ["avx2", "avx512-vnni"])
@pytest.mark.parametrize(
    "depth, weight, bias, size",
    [(115, 127, 0, 4), (64, 227, 0, 4), (64, 228, 0, 2), (116, 127, 0, 2), (116, 127, -(2**20), 2)],
)
def test_winograd_is_exact_on_the_largest_integers(isa, depth, weight, bias, size):
    """Every filter is as large as can be, and so is each pattern of pixels in some channel."""
    net, side = Net(U8), 26
    signs = net.rng.integers(0, 2, (1, side, side, 1))
    signs[:, :8] = 1  # the largest sum
    signs[:, 8:16, :, 0] = np.outer([0, 0, 1, 1] * 2, np.resize([0, 0, 1, 1], side))
    net.values = [np.repeat(255 * signs, depth, 3).astype(np.uint8)]
    x = net.input("x", U8, net.values[0].shape, 1.0)
    taps = net.rng.integers(0, 2, (96, 3, 3, 1)) * weight
    taps[0] = weight
    filter, bias = constant(taps.repeat(depth, 3), U8, scale=1.0), constant([bias] * 96, scale=1.0)
    result = tensor(U8, scale=9 * depth * weight + 0.5)
    y = net.add("CONV_2D", x, filter, bias, padding="VALID", output=result)
    sizes = tile_sizes(net.check(TARGETS[isa], y))
    assert sizes == ([size] if size == 4 or isa == "avx2" else [])


@on_each_target
@pytest.mark.parametrize("type", TYPES, ids=str)
@pytest.mark.parametrize("depth, channels", [(40, 9), (11, 40), (70, 90)])
def test_winograd_with_ragged_channels_and_a_second_reader(target, type, depth, channels):
    net = Net(type)
    x = net.weighted("CONV_2D", net.feed((1, 27, 30, 5)), (depth, 1, 1, 5), padding="VALID")
    y = net.weighted("CONV_2D", x, (channels, 3, 3, depth), padding="VALID")
    generated = net.check(target, y, net.weighted("CONV_2D", x, (4, 1, 1, depth), padding="VALID"))
    assert tile_sizes(generated) or target.integer_products[0].input.itemsize == 1


@on_each_target
@pytest.mark.parametrize("type", TYPES, ids=str)
def test_inverted_residual_needs_no_layers_for_padding_or_addition(target, type):
    net = Net(type)
    x = net.weighted("CONV_2D", net.feed((1, 30, 30, 3)), (24, 1, 1, 3), padding="SAME")
    y = net.weighted("CONV_2D", x, (72, 1, 1, 24), padding="SAME", activation="RELU")
    y = net.weighted("DEPTHWISE_CONV_2D", y, (1, 3, 3, 72), padding="SAME")
    y = net.weighted("CONV_2D", y, (24, 1, 1, 72), padding="SAME")
    generated = net.check(target, net.add("ADD", x, y, output=net.result(y.operand.scale * 1.3)))
    assert kinds(generated)[-4:] == ["matmul", "matmul", "depthwise", "matmul"]


@on_each_target
@pytest.mark.parametrize("type", [F32, S8], ids=str)
@pytest.mark.parametrize("transpose_a, transpose_b", [(False, False), (True, True)])
def test_batch_matmul(target, type, transpose_a, transpose_b):
    net = Net(type)
    a = net.feed((2, 3, 19, 7) if transpose_a else (2, 3, 7, 19))
    b = net.feed((2, 3, 21, 19) if transpose_b else (2, 3, 19, 21))
    named = {"transpose_a": transpose_a, "transpose_b": transpose_b, "output": net.result(2.0)}
    net.check(target, net.add("BATCH_MATMUL", a, b, **named))


@on_each_target
def test_nchw_is_transposed_only_at_the_ends(target):
    net = Net()
    y = net.feed((1, 3, 9, 9))
    for depth in (3, 8, 8):
        y = net.weighted("CONV_2D", y, (8, 3, 3, depth), padding="SAME", nchw=True)
        y = net.add("RELU", net.add("MUL", y, net.random(F32, (8, 1, 1))))
    assert kinds(net.check(target, y)) == ["map", "matmul", "matmul", "matmul", "map"]


@on_each_target
@pytest.mark.parametrize("type", [F32, S8], ids=str)
@pytest.mark.parametrize("channels", [1, 3, 12])
def test_depthwise_of_few_channels(target, type, channels):
    net = Net(type, channels)
    y = net.feed((2, 5, 32, channels))
    for late in (False, True):
        named = {"padding": "SAME", "per_channel": True, "late": late, "dilation_w": 1 + late}
        y = net.weighted("DEPTHWISE_CONV_2D", y, (1, 3, 3, channels), **named)
    net.check(target, net.add("CONCATENATION", y, net.add("RELU", y), axis=3))


@on_each_target
def test_a_sum_of_one_step_prefetches_the_next_weights(target):
    net = Net()
    net.check(
        target,
        net.weighted(
            "CONV_2D", net.feed((1, 20, 40, 1)), (80, 12, 12, 1), padding="VALID", dilation_w=2
        ),
    )


@on_each_target
@pytest.mark.parametrize("taps, depth, parts", [(1, 2500, 3), (2, 601, 2)])
def test_a_long_float_sum_is_cut_into_parts(target, taps, depth, parts):
    net = Net()
    x, shape = net.feed((1, 5, 5, depth)), (130, taps, taps, depth)
    y = net.weighted("CONV_2D", x, shape, padding="VALID", activation="RELU")
    y = net.add("ADD", y, net.feed(y.operand.shape))
    assert kinds(net.check(target, y)).count("matmul") == parts


@on_each_target
@pytest.mark.parametrize("type", [F32, U8], ids=str)
@pytest.mark.parametrize("shape", [(1, 127, 130, 33), (3, 64, 80, 24)], ids=str)
def test_a_large_image_goes_through_winograd_in_bands(target, type, shape):
    net = Net(type)
    x = net.feed(shape)
    y = net.weighted("CONV_2D", x, (shape[3], 3, 3, shape[3]), padding="SAME", activation="RELU")
    if type is F32:
        net.values[0][:, 50:, 55:] = 0  # so that some tiles at the edges are summed again
    generated = net.check(target, net.add("ADD", x, y, output=net.result(0.3)))
    takes_bytes = type is U8 and target.integer_products[0].input.itemsize == 1
    assert kinds(generated)[-1] == "banded" or takes_bytes


@pytest.mark.parametrize("type", [U8, S8])
@pytest.mark.parametrize("rows, together", [(1, 1), (7, 2), (24, 2)])
def test_rows_go_in_pairs_where_the_cpu_multiplies_matrices(type, rows, together):
    net = Net(type)
    y = net.weighted("FULLY_CONNECTED", net.feed((rows, 117)), (37, 117))
    assert net.check(TARGETS["neon-i8mm"], y).program.layers[-1].dot.rows == together


@pytest.mark.parametrize("type", TYPES, ids=str)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_depthwise_filter_of_one_tap_joins_the_layer_before_it(type, layout):
    net, named = Net(type), {"padding": "VALID", "nchw": layout == "NCHW"}
    x = net.weighted("CONV_2D", net.feed((2, 21, 21, 21)), (21, 1, 1, 21), **named)
    weights = net.weights(x, (1, 1, 1, 21), channel_axis=3)
    if type is not F32:
        filter = constant(np.full((1, 1, 1, 21), 37), type, scale=0.02, zero_point=3)
        weights = filter, constant([-211] * 21, scale=x.operand.scale * filter.scale)
    y = net.add(
        "DEPTHWISE_CONV_2D", x, *weights, activation="RELU", output=net.result(0.2), **named
    )
    assert ("depthwise" in kinds(net.check(None, y))) == (type is not F32 and layout == "NCHW")


@on_each_target
@pytest.mark.parametrize("type", TYPES, ids=str)
@pytest.mark.parametrize("kind", [*KINDS[:2], "AVERAGE_POOL_2D"])
@pytest.mark.parametrize("sides", [(1, 1), (1, 9), (9, 1)])
def test_a_window_over_a_broadcast_image_counts_every_tap(target, type, kind, sides):
    net = Net(type)
    x = net.add("RESIZE_NEAREST_NEIGHBOR", net.feed((1, *sides, 5)), height=9, width=9)
    if kind in KINDS:
        y = net.weighted(kind, x, (1 if "DEPTHWISE" in kind else 7, 3, 3, 5), padding="VALID")
    else:
        y = net.add(kind, x, filter_h=3, filter_w=3, padding="VALID")
    net.check(target, y)
