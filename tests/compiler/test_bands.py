"""Layers of a large image, which run a band of rows at a time."""

from dataclasses import replace

import pytest

import nncli
from nncli.compiler.ir.printer import program_text
from nncli.compiler.ir.tiled import Banded
from nncli.compiler.passes.memory import plan_memory
from nncli.compiler.pipeline import optimize
from nncli.graph import validate
from tests.compiler.c_programs import ARM_MAX, CORTEX_A53, X86, run_libraries
from tests.compiler.harness import F32, S8, U8, Net, assert_same, kinds, on_each_target
from tests.compiler.isas import FASTEST

SAME, VALID = {"padding": "SAME"}, {"padding": "VALID"}


@pytest.fixture(autouse=True)
def images_are_large_early(monkeypatch):
    monkeypatch.setattr("nncli.compiler.schedule.chains.CACHES_OF_IMAGE", 1)


def with_small_cache(target):
    """So that images are large while they are still quick to check."""
    return replace(target, l1_bytes=1 << 10, l2_bytes=16 << 10)


def chains(generated):
    """The kinds of the layers of each chain."""
    bands = (layer for layer in generated.program.layers if isinstance(layer, Banded))
    return [[type(each).__name__.removeprefix("Tiled") for each in band.body] for band in bands]


def block(net, x, taps=3, wide=35, **window):
    narrow = x.operand.shape[-1]
    y = net.weighted("CONV_2D", x, (wide, 1, 1, narrow), activation="RELU6", **VALID)
    y = net.weighted("DEPTHWISE_CONV_2D", y, (1, taps, taps, wide), **window)
    return net.weighted("CONV_2D", y, (narrow, 1, 1, wide), **VALID)


def strides(stride):
    return {"stride_h": stride, "stride_w": stride}


@on_each_target
@pytest.mark.parametrize(
    "type, shape, taps, window",
    [
        (F32, (1, 131, 13, 5), 3, SAME),
        (S8, (1, 163, 15, 5), 3, SAME | strides(2)),
        (U8, (3, 59, 14, 3), 5, SAME),
        (F32, (2, 140, 11, 4), 5, VALID | strides(2)),
        (U8, (1, 211, 12, 6), 3, SAME | {"dilation_h": 2, "dilation_w": 2}),
        (F32, (1, 290, 7, 5), 2, VALID | strides(3)),
    ],
    ids=str,
)
def test_a_block_that_expands_filters_and_projects(target, type, shape, taps, window):
    net = Net(type)
    x = net.feed(shape)
    y = block(net, x, taps, **window)
    if y.operand.shape == shape:
        y = net.add("ADD", x, y, output=net.result(1.0))
    generated = net.check(with_small_cache(target), y)
    assert chains(generated) == [["SlidingRows", "Depthwise", "MatMul"]]
    assert "SlidingRows" in program_text(generated.program)


@on_each_target
@pytest.mark.parametrize("type", [F32, U8], ids=str)
def test_a_stem_and_its_pool(target, type):
    """The pool's padding is not zero, and the stem's rows move two at a time."""
    net = Net(type)
    x = net.weighted("CONV_2D", net.feed((1, 333, 35, 3)), (24, 3, 3, 3), **SAME, **strides(2))
    y = net.add("MAX_POOL_2D", x, filter_h=3, filter_w=3, **SAME, **strides(2))
    assert ["SlidingRows", "Reduce"] in chains(net.check(with_small_cache(target), y))


@on_each_target
def test_padding_that_is_taller_than_a_band(target):
    net = Net(S8)
    x = net.weighted("CONV_2D", net.feed((1, 150, 20, 3)), (21, 1, 1, 3), **VALID)
    x = net.add("PAD", x, paddings=[[0, 0], [23, 31], [0, 2], [1, 2]])
    y = net.weighted("CONV_2D", x, (5, 3, 2, 24), **VALID)
    assert chains(net.check(with_small_cache(target), y)) == [["SlidingRows", "MatMul"]]


@on_each_target
def test_a_norm_of_each_pixel_between_two_products(target):
    net = Net()
    x = net.weighted("CONV_2D", net.feed((2, 43, 11, 6)), (30, 1, 1, 6), **VALID)
    y = net.weighted("CONV_2D", net.add("L2_NORMALIZATION", x), (7, 1, 1, 30), **VALID)
    assert kinds(net.check(with_small_cache(target), y)) == ["banded"]


def test_an_image_that_is_needed_again_is_kept_whole():
    net = Net()
    x = net.weighted("CONV_2D", net.feed((1, 131, 13, 5)), (35, 1, 1, 5), **VALID)
    y = net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 35), **SAME)
    mean = net.add("MEAN", x, axes=[1, 2])
    assert chains(net.check(with_small_cache(FASTEST), y, mean)) == []


@pytest.mark.parametrize(
    "operation, how", [("REVERSE", {"axes": [1]}), ("TRANSPOSE", {"perm": [0, 2, 1, 3]})]
)
def test_rows_that_are_read_in_another_order_are_kept_whole(operation, how):
    net = Net()
    x = net.weighted("CONV_2D", net.feed((1, 131, 13, 5)), (35, 1, 1, 5), **VALID)
    x = net.add(operation, x, **how)
    y = net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 35), **VALID)
    assert chains(net.check(with_small_cache(FASTEST), y)) == []


def test_bands_need_less_memory_than_the_image():
    net = Net()
    model = net.model(block(net, net.feed((1, 1024, 64, 8)), wide=96, **SAME))
    offsets = plan_memory(optimize(validate(model).model.main, FASTEST))
    assert max(at + buffer.nbytes for buffer, at in offsets.items()) < 1024 * 64 * 96 * 4 / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "system, isa", [(X86, "all"), (ARM_MAX, "all"), (CORTEX_A53, "neon")], ids=["x86", "max", "a53"]
)
def test_bands_in_a_library(system, isa, tmp_path):
    work = []
    for type in (F32, S8):
        net = Net(type)
        y = block(net, net.feed((1, 170, 101, 17)), wide=67, **SAME)
        for taps in (3, 3), (5, 5), (1, 3):
            y = net.weighted("CONV_2D", y, (33, *taps, y.operand.shape[-1]), **SAME)
        work.append((net.model(y), net.values))
    results = run_libraries(work, system.require(), isa, tmp_path)
    for (model, inputs), (code, outputs) in zip(work, results, strict=True):
        assert code == 0
        assert_same(outputs, nncli.compile(model, ["nnapi-reference"]).run(inputs).values())
