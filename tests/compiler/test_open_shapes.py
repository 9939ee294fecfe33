"""One compilation serves every size of a graph's open extents."""

from itertools import product

import numpy as np
import pytest

import nncli
from nncli.errors import NnapiWarning, OpFailed, OutOfMemory
from nncli.model import tensor
from nncli.model.extents import terms_of
from nncli.ops import extra
from tests.compiler.harness import (
    BOOL,
    F32,
    I32,
    S8,
    U8,
    assert_same,
    check_runs,
    kinds,
    on_each_target,
)
from tests.compiler.open_nets import Open

LENGTHS = [1, 2, 5, 7, 8, 9, 16, 17, 33, 70]
IMAGES = [
    (1, 1, 1),
    (1, 2, 9),
    (2, 3, 3),
    (1, 4, 4),
    (1, 9, 2),
    (3, 7, 10),
    (1, 19, 23),
    (1, 38, 31),
]
each_type = pytest.mark.parametrize("type", [F32, U8, S8], ids=str)


@on_each_target
@each_type
def test_arithmetic_broadcasts_between_open_extents(target, type):
    net = Open(type)
    x, rows, columns = net.open("b", "n", 3), net.open("b", 1, 1), net.open("n", 1)
    y = net.add("ADD", net.add("ADD", x, rows, output=net.result(0.1)), columns)
    z = net.add("TRANSPOSE", y, perm=[2, 0, 1])
    net.check_at(target, "bn", [*product([1, 3], LENGTHS), (0, 4), (2, 0)], y, net.add("RELU", z))


@on_each_target
@each_type
def test_rows_of_any_number_meet_constant_weights(target, type):
    net = Open(type)
    y = net.weighted("FULLY_CONNECTED", net.open("b", "n", 37), (21, 37))
    net.check_at(target, "bn", [*product([1, 3], LENGTHS), (1, 0)], y)


@on_each_target
@pytest.mark.parametrize("type", [F32, S8], ids=str)
def test_attention_has_open_rows_columns_and_depth(target, type):
    net = Open(type)
    query, past, new = net.open("b", 2, "n", 5), net.open("b", 2, "p", 5), net.open("b", 2, "n", 5)
    keys = net.add("CONCATENATION", past, new, axis=2)
    scores = net.add("BATCH_MATMUL", query, keys, transpose_b=True, output=net.result(2.0))
    scores = net.add("ADD", scores, net.open("b", 1, 1, "pn"))
    shares = tensor(S8, None, 1 / 256, -128) if type is S8 else None
    y = net.add("BATCH_MATMUL", net.add("SOFTMAX", scores, beta=1.0, output=shares), keys)
    sizes = [(1, 1, 0), (2, 3, 0), (1, 1, 15), (1, 11, 9), (1, 12, 0), (2, 30, 37), (1, 0, 4)]
    assert ("banded" in kinds(net.check_at(target, "bnp", sizes, y, keys))) == (type is F32)


@on_each_target
def test_one_row_meets_its_weights_unpacked(target):
    net = Open()
    query, keys = net.open(2, 1, 24), net.open(2, "n", 24)
    scores = net.add("BATCH_MATMUL", query, keys, transpose_b=True)
    generated = net.check_at(target, "n", LENGTHS, net.add("BATCH_MATMUL", scores, keys))
    assert kinds(generated) == ["reduce", "reduce"]


@on_each_target
@each_type
@pytest.mark.parametrize(
    ("operation", "shape", "named"),
    [
        ("CONV_2D", (20, 3, 3, 16), {"padding": "SAME"}),
        ("CONV_2D", (5, 3, 3, 16), {"padding": "SAME", "stride_w": 2, "stride_h": 2}),
        ("CONV_2D", (9, 1, 1, 16), {"padding": "VALID"}),
        ("GROUPED_CONV_2D", (6, 3, 1, 8), {"padding": "SAME", "groups": 2}),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 16), {"padding": "SAME", "depth_multiplier": 1}),
        (
            "DEPTHWISE_CONV_2D",
            (1, 5, 5, 32),
            {"padding": "SAME", "depth_multiplier": 2, "stride_w": 2, "stride_h": 2},
        ),
        (
            "TRANSPOSE_CONV_2D",
            (7, 4, 3, 16),
            {
                "pad_left": 1,
                "pad_right": 0,
                "pad_top": 1,
                "pad_bottom": 1,
                "stride_w": 2,
                "stride_h": 2,
            },
        ),
    ],
)
def test_convolutions_take_any_image(target, type, operation, shape, named):
    net = Open(type)
    x = net.add("RELU6", net.open("b", "h", "w", 16))
    net.check_at(target, "bhw", IMAGES, net.weighted(operation, x, shape, **named))


def test_padding_and_joining_still_copy_nothing():
    net = Open()
    x = net.weighted("CONV_2D", net.open(1, "h", "w", 4), (4, 1, 1, 4), padding="VALID")
    a, b = (net.weighted("CONV_2D", x, (4, 3, 3, 4), padding="SAME") for _ in range(2))
    y = net.add("CONCATENATION", a, b, axis=3)
    generated = net.check_at(None, "hw", [(1, 1), (6, 11)], y)
    assert kinds(generated) == ["matmul", "map", "matmul", "matmul"]


@on_each_target
@each_type
def test_pools_and_reductions(target, type):
    net = Open(type)
    x = net.open("b", "h", "w", 5)
    window = {"filter_w": 3, "filter_h": 2, "stride_w": 2, "padding": "SAME"}
    pools = [net.add(name, x, **window) for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D")]
    flipped = net.add("TRANSPOSE", x, perm=[0, 3, 1, 2])
    others = [
        net.add("MEAN", x, axes=[1, 2]),
        net.add("REDUCE_MAX", x, axes=[3]),
        net.add("MEAN", flipped, axes=[1, 3]),
        net.add("ARGMAX", x, axis=2),
    ]
    net.check_at(target, "bhw", IMAGES, *pools, *others)


@on_each_target
@each_type
@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(
    "mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str
)
def test_resizing_by_a_scale_and_to_another_tensors_size(target, type, name, mode):
    net = Open(type)
    x, like = net.open("b", "h", "w", 3), net.open("w", "bh")
    doubled = net.add(name, x, width_scale=2.0, height_scale=1.5, **mode)
    matched = net.add(extra.WIDENED[name], x, size=net.add(extra.SHAPE, like), **mode)
    net.check_at(target, "bhw", IMAGES, doubled, matched)


@on_each_target
def test_arithmetic_on_shapes_steers_operations(target):
    net = Open()
    x = net.open("b", "n", 12)
    batch, length = net.extent(x, 0), net.extent(x, 1)
    heads = net.add("RESHAPE", x, new_shape=net.sizes(batch, length, 3, -1))
    table = net.constant(net.random(F32, (80, 12)))
    positions = net.add("SLICE", table, begin=[0, 0], size=net.sizes(length, -1))
    half = net.add("DIV", length, [2])
    pads = net.add("RESHAPE", net.sizes(0, 0, half, 1, 0, batch), new_shape=[3, 2])
    counted = net.add("CAST", net.add(extra.RANGE, length=length), output=tensor(F32))
    outputs = [
        net.add("TRANSPOSE", heads, perm=[0, 2, 1, 3]),
        net.add("ADD", x, positions),
        net.add("PAD", x, paddings=pads),
        net.add("DIV", counted, net.add("CAST", length, output=tensor(F32))),
        net.add(extra.BROADCAST, counted, dims=net.sizes(batch, 2, 1)),
        net.add("TILE", counted, multiples=batch),
        net.add("STRIDED_SLICE", x, begin=[0, -3, 0], end=[9, -99, 5], strides=[1, -2, 1]),
        net.add(extra.CUMSUM, x, axis=1),
        net.sizes(half, batch),
    ]
    net.check_at(target, "bn", product([1, 3], LENGTHS), *outputs)


@on_each_target
def test_extents_that_the_data_decides_are_measured(target):
    net = Open()
    x = net.open("b", "n")
    places = net.add(extra.NONZERO, net.add("GREATER", x, [0.3]))
    doubled = net.add("MUL", net.add(extra.GATHER_ND, x, places), [2.0])
    scattered = net.add(extra.SCATTER_ND, x, places, doubled)
    total = net.add("REDUCE_SUM", net.add("ABS", scattered), axes=[0, 1])
    length = net.add("CAST", net.add("FLOOR", net.add("ADD", total, [0.123])), output=tensor(I32))
    frames = net.add(extra.BROADCAST, x, dims=net.sizes(length, 1, 1))
    net.check_at(target, "bn", product([1, 3], LENGTHS), doubled, net.add("NEG", frames), scattered)


@on_each_target
@pytest.mark.parametrize("combination", ["REPLACE", "ADD", "MUL", "MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("rows", [[1], [2, 0, 2, -1, 0]], ids=str)
def test_updates_to_one_place_apply_in_order(target, combination, rows):
    net = Open()
    x, updates = net.open(3, "n"), net.open(len(rows), "n")
    places = np.array(rows, np.int32)[:, None]
    y = net.add(extra.SCATTER_ND, x, places, updates, combination=combination, wraps=True)
    net.check_at(target, "n", LENGTHS, y, net.add("NEG", x))


@on_each_target
def test_a_sequence_of_any_length(target):
    net = Open()
    x, state = net.open("b", "n", 3), net.open("b", 4)
    weights = [net.random(F32, shape) for shape in ((4, 3), (4, 4), (4,))]
    y = net.add("UNIDIRECTIONAL_SEQUENCE_RNN", x, *weights, state, activation="TANH", time_major=0)
    net.check_at(target, "bn", product([1, 3], [1, 2, 9]), y)


def test_random_numbers_are_new_in_each_run_and_equal_the_references():
    net = Open()
    x = net.open("n", type=BOOL)
    model = net.imported(net.add(extra.RANDOM_UNIFORM, dims=net.add(extra.SHAPE, x), seed=-7))
    ours, theirs = (nncli.compile(model, [name]) for name in ("cpu-jit", "nnapi-reference"))
    seen = set()
    for _ in range(3):
        (drawn,), (expected,) = (each.run([np.zeros(50, bool)]).values() for each in (ours, theirs))
        np.testing.assert_array_equal(drawn, expected)
        seen.add(drawn.tobytes())
    assert len(seen) == 3


def test_shapes_that_break_an_assumption_get_the_references_answer():
    net = Open()
    model = net.imported(net.add("ADD", net.open("a"), net.open("b")))
    run = nncli.compile(model, ["cpu-jit"]).prepare_plan()
    clock = nncli.ops.Clock()
    with pytest.warns(NnapiWarning, match="slower reference"):
        assert run([np.ones(3, "f"), np.ones(1, "f")], clock)[0].tolist() == [2, 2, 2]
    with pytest.raises(OpFailed, match="extents 3 and 2 must be equal"):
        run([np.ones(3, "f"), np.ones(2, "f")], clock)


@pytest.mark.parametrize("length", [2**20, 2**31 - 1])
def test_a_measured_extent_cannot_exhaust_or_wrap_the_memory(length):
    net = Open()
    count = net.open(1, type=I32)
    cube = net.add(extra.BROADCAST, [1.0], dims=net.sizes(count, count, count))
    compiled = nncli.compile(
        net.imported(net.add("REDUCE_SUM", net.add("EXP", cube), axes=[0])), ["cpu-jit"]
    )
    with pytest.raises((OpFailed, OutOfMemory), match="limit"):
        compiled.run([[length]])
    assert compiled.run([[2]]).popitem()[1].shape == (2, 2)


@on_each_target
def test_attention_to_nothing_is_zero(target):
    net = Open()
    query, keys = net.open(2, "n", 5), net.open(2, "p", 5)
    shares = net.add("SOFTMAX", net.add("BATCH_MATMUL", query, keys, transpose_b=True), beta=1.0)
    net.check_at(target, "np", [(4, 3), (4, 0), (13, 0)], net.add("BATCH_MATMUL", shares, keys))


@each_type
def test_the_mean_of_nothing(type):
    net = Open(type)
    net.check_at(None, "n", [3, 0], net.add("MEAN", net.open(4, "n"), axes=[1]))


@pytest.mark.parametrize("device", ["cpu-jit", "nnapi-reference"])
@pytest.mark.parametrize(
    ("operation", "named", "cause"),
    [
        ("ARGMAX", {"axis": 1}, "axis 1 of x is empty"),
        ("RESIZE_BILINEAR", {"width": 2, "height": 3}, "no pixels"),
        ("RESIZE_NEAREST_NEIGHBOR", {"width": 2, "height": 3}, "no pixels"),
    ],
)
def test_nothing_can_be_picked_from_an_empty_axis(device, operation, named, cause):
    net = Open()
    model = net.imported(net.add(operation, net.open(1, "n", 2, 3), **named))
    with pytest.raises(OpFailed, match=cause):
        nncli.compile(model, [device]).run([np.ones((1, 0, 2, 3), "f")])


def test_an_empty_sequence_splits_into_heads_as_any_other():
    net = Open()
    x = net.open("b", "n", 12)
    heads = net.add("RESHAPE", x, new_shape=net.sizes(net.extent(x, 0), net.extent(x, 1), 3, -1))
    net.check_at(None, "bn", [(2, 3), (2, 0), (0, 5), (0, 0)], heads)


def test_every_number_of_a_shape_may_be_measured():
    """Multiplied out, the size of such a result has thousands of terms."""
    net = Open()
    x, shape, begin, size = net.open("n"), *(net.open(4, type=I32) for _ in range(3))
    part = net.add("SLICE", net.add("RESHAPE", x, new_shape=shape), begin=begin, size=size)
    numbers = [
        ([2, 3, 4, 1], [0, 1, 2, 0], [2, 1, -1, 1]),
        ([2, -1, 2, 2], [1, 0, 0, 1], [-1, -1, 1, 0]),
    ]
    runs = [[np.arange(24, dtype="f"), *np.array(each, np.int32)] for each in numbers]
    program = check_runs(net.imported(part), runs, None).program
    assert len(terms_of(program.outputs[0].size)) == 1


def test_arithmetic_on_extents_wraps_as_in_a_run():
    net = Open()
    large = net.add("MUL", net.extent(net.open("n"), 0), [2**30])
    model = net.imported(net.add("ADD", net.add("DIV", large, [2**20]), [1]))
    run = nncli.compile(model, ["cpu-jit"]).prepare_plan()
    assert run([np.ones(1, "f")], nncli.ops.Clock())[0].tolist() == [1025]
    with pytest.warns(NnapiWarning, match="slower reference"):
        assert run([np.ones(4, "f")], nncli.ops.Clock())[0].tolist() == [1]


def test_a_partition_may_not_know_its_inputs_rank():
    net = Open()
    image = net.add("RESHAPE", net.open("n"), new_shape=net.open(4, type=I32))
    named = {"radius": 2, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
    model = net.imported(net.add("NEG", net.add("LOCAL_RESPONSE_NORMALIZATION", image, **named)))
    mixed = nncli.compile(model, ["cpu-jit", "nnapi-reference"])
    assert [step.device for step in mixed.plan.steps] == ["cpu-jit", "nnapi-reference", "cpu-jit"]
    for shape in [1, 2, 2, 3], [1, 3, 1, 2]:
        inputs = [net.random(F32, [np.prod(shape)]), shape]
        expected = nncli.compile(model, ["nnapi-reference"]).run(inputs)
        assert_same(mixed.run(inputs).values(), expected.values())


def test_an_empty_result_with_absurd_extents_is_refused():
    net = Open()
    model = net.imported(net.add(extra.BROADCAST, [1.0], dims=net.open(4, type=I32)))
    with pytest.raises(OpFailed, match="limit"):
        nncli.compile(model, ["cpu-jit"]).run([[0, *[2**31 - 1] * 3]])


def test_every_width_of_a_padding_may_be_measured():
    net = Open()
    x = net.open(2, "h", "w", 1)
    for _ in range(2):
        widths = net.add("MAXIMUM", net.add("MINIMUM", net.open(4, 2, type=I32), [1]), [0])
        x = net.add("PAD", net.add("NEG", x), paddings=widths)
    program = net.check_at(None, "hw", [(5, 7), (0, 3), (1, 20)], x).program
    assert len(terms_of(program.outputs[0].size)) == 1
