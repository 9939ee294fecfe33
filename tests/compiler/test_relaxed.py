"""Relaxed models, whose products are in float16 where the CPU has it."""

import re
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.compiler.codegen.llvm import compile_assembly
from nncli.compiler.codegen.module import generate
from nncli.compiler.ir.printer import program_text
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.devices.jit.driver import JitDriver
from nncli.graph import validate
from nncli.ops import extra
from tests.compiler.c_programs import CORTEX_A53, CORTEX_A76, run_libraries
from tests.compiler.harness import F32, I32, Net, assert_same, check, check_runs
from tests.compiler.isas import TARGETS

TARGET = TARGETS["neon-dot"]


def product_types(generated):
    return [layer.dot.input.name for layer in generated.program.layers if hasattr(layer, "dot")]


def checked(net, *outputs):
    return product_types(check(net.model(*outputs, relaxed=True), net.values, TARGET))


def reference(model, inputs):
    return list(nncli.compile(model, ["nnapi-reference"]).run(inputs).values())


def dense(net, x, weights):
    bias = np.zeros(len(weights), np.float32)
    return net.add("FULLY_CONNECTED", x, np.float32(weights), bias)


def block():
    """Its epilogues and its pool go from one float16 buffer to the next."""
    net = Net()
    x = net.weighted("CONV_2D", net.feed((1, 6, 7, 3)), (19, 3, 3, 3), padding="SAME")
    x = net.add("PRELU", x, net.random(F32, [19]) / 4)
    y = net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 19), padding="SAME", activation="RELU6")
    y = net.add("ADD", net.weighted("CONV_2D", y, (19, 1, 1, 19), padding="SAME"), x)
    pooled = net.add("MAX_POOL_2D", y, filter_w=2, filter_h=2, padding="VALID")
    ends = (net.weighted("CONV_2D", each, (9, 1, 1, 19), padding="SAME") for each in (y, pooled))
    return net.model(*ends, relaxed=True), net.values


@pytest.mark.parametrize(
    "type, image, filter",
    [
        ("CONV_2D", (1, 5, 6, 1), (3, 5, 4, 1)),
        ("CONV_2D", (2, 3, 5, 77), (21, 1, 1, 77)),
        ("CONV_2D", (1, 4, 5, 150), (8, 3, 3, 150)),
        ("DEPTHWISE_CONV_2D", (1, 7, 6, 5), (1, 3, 3, 5)),
        ("DEPTHWISE_CONV_2D", (1, 4, 6, 20), (1, 5, 5, 20)),
    ],
)
def test_a_product_is_within_androids_tolerance(type, image, filter):
    net = Net()
    assert checked(net, net.weighted(type, net.feed(image), filter, padding="SAME")) == ["float16"]


def test_simple_arithmetic_between_products_needs_no_conversion():
    (target,) = PLATFORMS["aarch64-linux"].targets("neon-dot")
    target = target.relaxed()
    generated = generate(optimize(validate(block()[0]).model.main, target), target)
    assembly = compile_assembly(generated.module.text(), target.machine)
    assert not re.search(r"f(add|mul|mla)\tv\d+\.4s", assembly)
    assert re.search(r"fmla\tv\d+\.8h", assembly)


def test_a_large_image_in_bands(monkeypatch):
    monkeypatch.setattr("nncli.compiler.schedule.chains.CACHES_OF_IMAGE", 1)
    net = Net()
    y = net.weighted("CONV_2D", net.feed((1, 131, 13, 5)), (35, 1, 1, 5), padding="SAME")
    y = net.weighted("DEPTHWISE_CONV_2D", y, (1, 3, 3, 35), padding="SAME", activation="RELU6")
    y = net.weighted("CONV_2D", y, (5, 1, 1, 35), padding="SAME")
    small_cache = replace(TARGET, l1_bytes=1 << 10, l2_bytes=16 << 10)
    text = program_text(check(net.model(y, relaxed=True), net.values, small_cache).program)
    assert ("SlidingRows" in text, text.count("multiply_add_float16")) == (True, 3)


def test_a_network_with_open_extents():
    net = Net()
    x = net.weighted("FULLY_CONNECTED", net.input("x", F32, (None, 45)), (30, 45))
    model = net.model(net.weighted("FULLY_CONNECTED", x, (11, 30)), relaxed=True)
    runs = [[net.random(F32, (rows, 45))] for rows in (1, 14)]
    assert product_types(check_runs(model, runs, TARGET)) == ["float16"] * 2


@pytest.mark.parametrize("depth", [100, 380, 20_000])
def test_a_long_sum_neither_stalls_nor_overflows(depth):
    """Added one by one, the longest would stop growing at a quarter of its value of 100,000."""
    net = Net()
    x = net.feed((3, depth), value=net.rng.uniform(4, 6, (3, depth)))
    assert checked(net, dense(net, x, net.rng.uniform(0.9, 1.1, (9, depth)))) == ["float16"]


@pytest.mark.parametrize("is_scattered", [False, True])
def test_running_totals_do_not_stall_in_a_products_input(is_scattered):
    net = Net()
    x = net.feed((3000, 64), value=np.ones((3000, 64)))
    if is_scattered:
        rows = net.feed((3000, 1), I32, value=np.zeros((3000, 1)))
        totals = net.add(extra.SCATTER_ND, net.feed((2, 64)), rows, x, combination="ADD")
    else:
        totals = net.add(extra.CUMSUM, x, axis=0)
    assert checked(net, dense(net, totals, net.rng.uniform(0.009, 0.011, (9, 64)))) == ["float16"]


@pytest.mark.parametrize("type", ["L2_NORMALIZATION", "SOFTMAX"])
def test_norms_and_softmax_keep_the_range_of_float32(type):
    net = Net()
    large = net.add("ADD", net.feed((4, 40)), np.float32([1e5]))
    y = net.add(type, large, **({"beta": 1.0} if type == "SOFTMAX" else {}))
    assert checked(net, net.weighted("FULLY_CONNECTED", y, (9, 40))) == ["float16"]


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_weights_beyond_the_range_of_float16_stay_in_float32(scale):
    net = Net()
    x = net.feed((3, 30), value=net.random(F32, (3, 30)) / scale)
    assert checked(net, dense(net, x, net.random(F32, (9, 30)) * scale)) == ["float32"]


def test_counts_stay_exact():
    net = Net()
    x = net.feed((3, 30), value=net.rng.integers(0, 5000, (3, 30)))
    assert checked(net, dense(net, x, np.ones((9, 30)))) == ["float32"]


@pytest.mark.parametrize("isa, is_relaxed", [("neon-dot", False), ("neon", True), ("avx2", True)])
def test_other_models_and_cpus_never_round_to_float16(isa, is_relaxed):
    target = TARGETS[isa].relaxed() if is_relaxed else TARGETS[isa]
    program = optimize(validate(block()[0]).model.main, target)
    assert "half" not in generate(program, target).module.text()


def test_the_cache_keeps_a_relaxed_model_apart(tmp_path):
    net = Net()
    plain = net.model(net.weighted("FULLY_CONNECTED", net.feed((2, 9)), (5, 9)))
    for is_relaxed in False, True, False, True:
        model = replace(plain, relaxed=is_relaxed)
        (result,) = (
            nncli.compile(model, [JitDriver(TARGET)], cache=tmp_path).run(net.values).values()
        )
        assert np.array_equal(result, result.astype(np.float16)) == is_relaxed


@pytest.mark.parametrize("system", [CORTEX_A53, CORTEX_A76], ids=lambda system: system.cpu)
def test_one_library_serves_cpus_with_and_without_float16(system, tmp_path):
    model, inputs = block()
    ((code, outputs),) = run_libraries([(model, inputs)], system.require(), "all", tmp_path)
    assert code == 0
    assert_same(outputs, reference(model, inputs), is_relaxed=True)
    assert np.array_equal(outputs[0], outputs[0].astype(np.float16)) == (system is CORTEX_A76)


def test_that_library_holds_the_weights_once_in_float16():
    net = Net()
    model = net.model(net.weighted("FULLY_CONNECTED", net.feed((8, 300)), (500, 300)), relaxed=True)
    library = build_library(model, PLATFORMS["aarch64-android"], "all")
    assert 1 < library.weight_bytes / (2 * 500 * 300) < 1.1
