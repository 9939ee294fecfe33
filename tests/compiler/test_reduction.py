import numpy as np
import pytest

from nncli.model import tensor
from tests.compiler.harness import BOOL, F32, I32, S8, U8, Net, kinds, on_each_target
from tests.compiler.open_nets import Open

each_type = pytest.mark.parametrize("type", [F32, U8, S8], ids=str)


@on_each_target
@each_type
@pytest.mark.parametrize("shape, nchw", [((2, 9, 11, 19), False), ((1, 3, 8, 40), True)], ids=str)
def test_pooling(target, type, shape, nchw):
    net = Net(type, nchw)
    x = net.feed(shape)
    names = ["AVERAGE_POOL_2D", "MAX_POOL_2D"] + ["L2_POOL_2D"] * (type is F32)
    windows = [
        {"filter_w": 3, "filter_h": 4, "stride_w": 2, "padding": "SAME", "activation": "RELU6"},
        {"filter_w": 2, "filter_h": 8, "padding": "VALID"},
        {"filter_w": 7, "filter_h": 6, "padding": "SAME"},
    ]
    net.check(target, *(net.add(n, x, nchw=nchw, **window) for n in names for window in windows))


@on_each_target
def test_average_of_a_huge_window(target):
    net = Net(S8)
    x = net.feed((1, 200, 200, 2))
    net.check(target, net.add("AVERAGE_POOL_2D", x, filter_w=200, filter_h=199, padding="VALID"))


@on_each_target
@each_type
@pytest.mark.parametrize("axes", [[3], [1, 2], [0, -1], [0, 1, 2, 3]], ids=str)
def test_reductions(target, type, axes):
    net = Net(type)
    x = net.feed((2, 3, 5, 71))
    names = ["MEAN", "REDUCE_MAX", "REDUCE_MIN"] + ["REDUCE_SUM", "REDUCE_PROD"] * (type is F32)
    net.check(target, *(net.add(name, x, axes=axes) for name in names))


@on_each_target
def test_all_and_any(target):
    net = Net(BOOL)
    x = net.feed((40, 3))
    names = ["REDUCE_ALL", "REDUCE_ANY"]
    net.check(target, *(net.add(name, x, axes=[axis]) for name in names for axis in (0, 1)))


@on_each_target
@pytest.mark.parametrize("type", [F32, I32, S8], ids=str)
@pytest.mark.parametrize(
    "shape, k", [((1,), 1), ((75,), 75), ((19, 2, 37), 5), ((20, 3), 1), ((3, 2, 150), 70)]
)
def test_top_k_puts_the_later_of_equal_elements_first(target, type, shape, k):
    net = Net(type)
    choices = {F32: [0.0, -0.0, -1, -np.inf, np.nan], I32: [-(2**31), 0, 2**31 - 1], S8: [-128, 7]}
    x = net.feed(shape, value=net.rng.choice(choices[type], shape))
    net.check(target, *net.add_many("TOPK_V2", x, k=k, outputs=2))


@on_each_target
@pytest.mark.parametrize("type", [F32, I32, S8], ids=str)
def test_top_k_of_long_rows_in_any_order(target, type):
    net = Net(type)
    row = net.random(type, [4001])
    rows = [row, np.sort(row), np.sort(row)[::-1], np.full_like(row, row.min())]
    x = net.feed((4, 4001), value=rows)
    net.check(target, *(y for k in (3, 3500) for y in net.add_many("TOPK_V2", x, k=k, outputs=2)))


@on_each_target
def test_top_k_of_rows_of_any_length(target):
    net = Open(S8)
    ys = net.add_many("TOPK_V2", net.open("b", "n"), k=4, outputs=2)
    net.check_at(target, "bn", [(1, 4), (3, 17), (2, 900)], *ys)


@on_each_target
@pytest.mark.parametrize("type", [U8, S8], ids=str)
def test_quantized_l2_normalization(target, type):
    net = Net(type)
    x = net.feed((3, 1, 21, 130))
    result = tensor(type, scale=1 / 128, zero_point=128 * (type is U8))
    net.check(target, *(net.add("L2_NORMALIZATION", x, axis=a, output=result) for a in range(4)))


@on_each_target
@pytest.mark.parametrize("type", [F32, I32, U8], ids=str)
def test_the_first_extreme_wins(target, type):
    net = Net(type)
    choices = [0.0, -0.0, -1, -np.inf, np.nan] if type is F32 else [0, 1, 255]
    x = net.feed((21, 4, 9), value=net.rng.choice(choices, (21, 4, 9)))
    net.check(target, *(net.add(n, x, axis=a) for n in ("ARGMAX", "ARGMIN") for a in range(3)))


@on_each_target
@each_type
@pytest.mark.parametrize("shape, axis", [((300, 3), 1), ((2, 5000), 1), ((7, 1, 20), 0)], ids=str)
def test_softmax(target, type, shape, axis):
    net = Net(type)
    x = net.feed(shape, scale=0.1)
    output = tensor(F32) if type is F32 else tensor(type, None, 1 / 256, np.iinfo(type.dtype).min)
    ys = [net.add("SOFTMAX", x, beta=beta, axis=axis, output=output) for beta in (1e-3, 1.0, 30.0)]
    net.check(target, *ys)


@on_each_target
def test_normalizations(target):
    net = Net()
    x = net.feed((2, 5, 6, 11))
    net.check(
        target,
        net.add("LOG_SOFTMAX", x, axis=2),
        net.add("L2_NORMALIZATION", x),
        net.add("INSTANCE_NORMALIZATION", x, gamma=2.0, beta=0.5, epsilon=1e-3),
    )


@on_each_target
@pytest.mark.parametrize("axes", [[2], [0], [0, 2]], ids=str)
def test_a_norm_stores_only_its_statistics_and_its_result(target, axes):
    net = Net()
    x, named = net.feed((5, 3, 37)), {"axes": axes, "keep_dims": 1}
    centred = net.add("SUB", x, net.add("MEAN", x, **named))
    variance = net.add("MEAN", net.add("MUL", centred, centred), **named)
    y = net.add("MUL", centred, net.add("RSQRT", variance))
    assert kinds(net.check(target, y)) == ["reduce", "reduce", "map"]


@on_each_target
@each_type
def test_a_large_softmax_takes_a_few_rows_at_a_time(target, type):
    net = Net(type)
    x = net.feed((2, 301, 1100), scale=0.1)
    output = tensor(F32) if type is F32 else tensor(type, None, 1 / 256, np.iinfo(type.dtype).min)
    assert kinds(net.check(target, net.add("SOFTMAX", x, beta=1.0, output=output))) == ["banded"]


@on_each_target
@each_type
@pytest.mark.parametrize("mode", ["nchw", "align_corners", "half_pixel_centers"])
def test_resizing(target, type, mode):
    net = Net(type)
    x = net.feed((2, 5, 7, 21))
    names, sizes = ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], [(20, 9), (3, 4), (2, 1)]
    named = {"nchw": False, mode: True}
    net.check(target, *(net.add(n, x, height=h, width=w, **named) for n in names for h, w in sizes))
