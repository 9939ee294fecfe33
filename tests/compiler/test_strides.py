"""Elements that are not neighbours in memory: transposed blocks, short strides and long columns."""

import pytest

from nncli.model import OperandType
from nncli.ops import extra
from tests.compiler.harness import BOOL, F32, S8, Net, kinds, on_each_target
from tests.compiler.open_nets import Open

F16 = OperandType.TENSOR_FLOAT16
TRANSPOSE = extra.WIDENED["TRANSPOSE"]
each_width = pytest.mark.parametrize("type", [BOOL, S8, F16, F32], ids=str)


def feed(net, shape):
    return net.feed(shape, value=net.rng.integers(0, 2 if net.type is BOOL else 100, shape))


@on_each_target
@each_width
def test_transposes_of_ragged_blocks_and_of_few_planes(target, type):
    net = Net(type)
    shapes = [(2, 67, 37), (1, 16, 130), (1, 5, 21), (2, 3, 41), (1, 41, 3), (1, 35, 4), (1, 2, 64)]
    net.check(target, *(net.add(TRANSPOSE, feed(net, s), perm=[0, 2, 1]) for s in shapes))


@on_each_target
def test_a_formula_of_operands_that_lie_in_different_orders(target):
    net = Net()
    turned = [net.add(TRANSPOSE, net.feed((35, 50), type), perm=[1, 0]) for type in (BOOL, F32)]
    scaled = net.add("MUL", net.feed((50, 35)), net.feed((50, 1)))
    total = scaled
    for _ in range(5):
        total = net.add("SUB", total, net.add("TRANSPOSE", net.feed((35, 50)), perm=[1, 0]))
    net.check(target, net.add("SELECT", *turned, scaled), total)


@on_each_target
@pytest.mark.parametrize("type", [S8, F32], ids=str)
def test_transposes_of_any_size(target, type):
    net = Open(type)
    inputs = net.open(2, "h", "w"), net.open(1, 20, "w"), net.open(1, 3, "w")
    ys = (net.add("TRANSPOSE", x, perm=[0, 2, 1]) for x in inputs)
    net.check_at(target, "hw", [(1, 1), (3, 40), (40, 3), (16, 16), (33, 47)], *ys)


@on_each_target
@each_width
def test_short_strides(target, type):
    net, whole = Net(type), {"begin": [0], "end": [0], "begin_mask": 1, "end_mask": 1}
    code, steps = extra.WIDENED["STRIDED_SLICE"], (-4, -3, -2, -1, 2, 3, 4)
    inputs = (feed(net, [70 * abs(step) + 1]) for step in steps)
    pairs = zip(inputs, steps, strict=True)
    net.check(target, *(net.add(code, x, strides=[step], **whole) for x, step in pairs))


@on_each_target
@pytest.mark.parametrize("type", [S8, F32], ids=str)
def test_reductions_down_long_columns(target, type):
    net = Net(type)
    cases = [((523, 601), [0]), ((2, 4200, 70), [1]), ((9, 2, 131, 300), [0, 2]), ((203, 3), [0])]
    inputs = [(net.feed(shape), axes) for shape, axes in cases]
    net.check(target, *(net.add(n, x, axes=a) for n in ("MEAN", "REDUCE_MAX") for x, a in inputs))


@on_each_target
def test_sums_down_columns_of_any_length(target):
    net = Open()
    inputs = net.open("n", 1100), net.open("n", 3), net.open("n", 6)
    means = (net.add("MEAN", x, axes=[0]) for x in inputs)
    net.check_at(target, "n", [1, 7, 8, 45], *means, net.add(extra.CUMSUM, inputs[0], axis=0))


@on_each_target
@pytest.mark.parametrize("type", [S8, F32], ids=str)
def test_one_row_times_a_matrix_that_arrives_at_run_time(target, type):
    net = Net(type)
    row, matrices = net.feed((2, 1, 75)), [net.feed((2, 75, 41)), net.feed((2, 41, 75))]
    ys = (
        net.add("BATCH_MATMUL", row, b, transpose_b=bool(number), output=net.result(3.0))
        for number, b in enumerate(matrices)
    )
    assert kinds(net.check(target, *ys)) == ["reduce"] * 2


@on_each_target
@pytest.mark.parametrize("type", [S8, F32], ids=str)
def test_planes_and_few_channels_through_windows_of_any_size(target, type):
    net = Open(type)
    window = {"filter_w": 3, "filter_h": 3, "stride_w": 2, "stride_h": 2, "padding": "SAME"}
    images = (net.open(1, 2, "h", "w"), True), (net.open(1, "h", "w", 3), False)
    ys = [net.add("MAX_POOL_2D", x, nchw=nchw, **window) for x, nchw in images]
    ys.append(net.add("DEPTH_TO_SPACE", net.open(1, 8, "h", "w"), block_size=2, nchw=True))
    net.check_at(target, "hw", [(1, 1), (4, 15), (3, 77)], *ys)
