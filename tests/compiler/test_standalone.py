"""Standalone libraries, linked into C programs."""

import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.objects import LibrarySettings
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.errors import BadData, ProblemsFound, ResultCode
from nncli.ops import STANDARD
from nncli.tensors import random_inputs
from tests.compiler.c_programs import (
    ARM_SYSTEMS,
    CORTEX_A53,
    CORTEX_A76,
    STRICT,
    X86,
    System,
    run_libraries,
)
from tests.compiler.harness import F32, I32, S8, U8, Net, assert_same, counted_loop
from tests.compiler.isas import NATIVE

SAMPLES = Path(__file__).parents[2] / "samples"
SYSTEMS = {"avx2": X86, **ARM_SYSTEMS}
on_each_system = pytest.mark.parametrize("isa", SYSTEMS)


def system_for(isa):
    if SYSTEMS[isa] is X86 and isa not in NATIVE:
        pytest.skip(f"this CPU lacks {isa}")
    return SYSTEMS[isa].require()


def with_inputs(path):
    model = nncli.load(path)
    return model, random_inputs(model.main, STANDARD, 0)


def fibonacci(n):
    return nncli.load(SAMPLES / "fibonacci_while.nnm"), [np.int32([n])]


def quantized_loop():
    """Any difference in rounding would grow with each iteration."""
    net = Net(S8)
    x = net.feed((2, 19))
    weights, same = (
        net.weights(x, (19, 19)),
        nncli.model.tensor(S8, None, 0.05, x.operand.zero_point),
    )

    def step(builder, x):
        return [builder.add("FULLY_CONNECTED", x, *weights, output=same)]

    return net.model(*counted_loop(net, step, [x], [20])), net.values


def gather(index):
    net = Net()
    y = net.add("GATHER", net.feed((3, 5)), axis=0, indices=net.feed((1,), I32, value=[index]))
    return net.model(y), net.values


def sparse_image_with_an_infinity():
    """Winograd's kernel must sum most of its tiles again."""
    net = Net()
    image = net.random(F32, (1, 16, 16, 16)) * (net.rng.random((1, 16, 16, 1)) < 0.1)
    image[0, 5, 5, 0] = np.inf
    x, filter = net.feed(image.shape, value=image), net.random(F32, (16, 3, 3, 16))
    y = net.add("CONV_2D", x, filter, np.zeros(16, np.float32), padding="SAME")
    signs = net.add("TANH", net.add("MUL", y, [1e30]))  # a comparison would rule Winograd out
    return net.model(signs), net.values


def assert_like_the_reference(work, results):
    for (model, inputs), (code, outputs) in zip(work, results, strict=True):
        assert code == 0
        assert_same(outputs, nncli.compile(model, ["nnapi-reference"]).run(inputs).values())


@on_each_system
def test_several_models_in_one_program(isa, tmp_path):
    good = [with_inputs(SAMPLES / "digits.nnm"), fibonacci(21), quantized_loop(), gather(2)]
    good.append(sparse_image_with_an_infinity())
    bad = [fibonacci(22), gather(3), gather(-1)]
    results = run_libraries(good + bad, system_for(isa), isa, tmp_path, max_iterations=20)
    assert_like_the_reference(good, results[: len(good)])
    codes = [code for code, _ in results[len(good) :]]
    assert codes == [ResultCode.MISSED_DEADLINE_TRANSIENT, *[ResultCode.OP_FAILED] * 2]


@pytest.mark.slow
@on_each_system
def test_published_models(shared, isa, tmp_path):
    names = ["mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq", "vww_96_float"]
    work = [with_inputs(shared / "models" / f"{name}.tflite") for name in names]
    work.append(with_inputs(shared / "cases/quantized_loop/model.nnm"))
    assert_like_the_reference(work, run_libraries(work, system_for(isa), isa, tmp_path))


@pytest.mark.parametrize(
    "system, isa",
    [
        (CORTEX_A53, "neon-dot"),
        (CORTEX_A76, "neon-i8mm"),
        (System("x86_64", "Nehalem"), "avx2"),
        (System("x86_64", "max,-bmi2"), "avx2"),
        (System("x86_64", "qemu64"), "portable"),
        (System("x86_64", "max,-avx512f"), "avx512-vnni"),
    ],
)
def test_init_returns_a_code_where_the_cpu_lacks_the_instruction_set(system, isa, tmp_path):
    ((code, _),) = run_libraries([gather(0)], system.require(), isa, tmp_path)
    assert code == ResultCode.UNAVAILABLE_DEVICE


@pytest.mark.parametrize("target, isa", [("x86_64-linux", "avx2"), ("aarch64-android", "neon-dot")])
def test_it_has_no_writable_data_and_imports_almost_nothing(target, isa, tmp_path):
    if not shutil.which("nm") or sys.platform != "linux":
        pytest.skip("needs GNU nm")
    build_library(nncli.load(SAMPLES / "digits.nnm"), PLATFORMS[target], isa).write(tmp_path)
    lines = subprocess.check_output(["nm", "-P", tmp_path / "libmodel.a"], text=True).splitlines()
    kinds = {name: kind for name, kind, *_ in (x.split() for x in lines if not x.endswith(":"))}
    assert set(kinds.values()) <= set("TtRrnU")
    assert [n for n, kind in kinds.items() if kind == "R"] == ["model.weights"]
    assert {n for n, kind in kinds.items() if kind == "U"} <= {"memcpy", "memset", "getauxval"}
    exported = {name for name, kind in kinds.items() if kind == "T"}
    assert exported == {"model_init", "model_run", "model_run_parallel"}


@pytest.mark.parametrize("target", PLATFORMS)
def test_the_same_model_gives_the_same_bytes(target):
    first, second = (build_library(quantized_loop()[0], PLATFORMS[target]).files for _ in "12")
    assert list(map(bytes, first.values())) == list(map(bytes, second.values()))


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-std=c++17", "-x", "c++"]])
def test_the_header_keeps_a_name_as_text(compiler, tmp_path):
    X86.require()
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    name, net = 'a"\\\n*/ ??/ é$x\x1b7', Net()
    x = net.input(name, U8, (2, 3), 0.1, 7)
    build_library(
        net.model(net.add("RELU", x)), X86.platform, "portable", LibrarySettings("net")
    ).write(tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        int main(void) {
          const int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
          printf("%s %d %d %g %d %d", NET_INPUT_0_NAME, shape[1], NET_OUTPUT_0_BYTES,
              NET_INPUT_0_SCALE, NET_INPUT_0_ZERO_POINT, (int)(NET_INPUT_0_TYPE)-1);
          return net_init(NULL) != 3;
        }
    """)
    build = [*compiler, *STRICT, "-pedantic", "main.c", "-L.", "-lnet"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]).decode() == f"{name} 3 6 0.1 7 255"


def test_the_example_writes_what_run_expects(tmp_path):
    X86.require()
    model, (image,) = with_inputs(SAMPLES / "digits.nnm")
    build_library(model, X86.platform, "portable").write(tmp_path)
    image.tofile(tmp_path / "in.bin")
    build = ["cc", "-std=c99", "-pedantic", *STRICT, "-I.", "model_example/main.c", "libmodel.a"]
    subprocess.run(build, cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out", "in.bin", "out.bin", "3"], cwd=tmp_path)
    assert b"ms, the fastest of 3 run(s)" in printed
    (expected,) = nncli.compile(model, ["nnapi-reference"]).run([image]).values()
    assert (tmp_path / "out.bin").read_bytes() == expected.tobytes()
    short = subprocess.run(["./a.out", "out.bin", "x.bin"], cwd=tmp_path, capture_output=True)
    assert (short.returncode, b"must hold exactly" in short.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target, isa, triple, flags",
    [
        ("aarch64-macos", "neon-dot", "aarch64-macos", ["model_example/main.c"]),
        ("x86_64-windows", "avx2", "x86_64-windows-gnu", ["model_example/main.c"]),
    ],
)
def test_other_systems_link(target, isa, triple, flags, tmp_path):
    if not find_spec("ziglang"):
        pytest.skip("needs the ziglang package, as a linker for other systems")
    build_library(nncli.load(SAMPLES / "digits.nnm"), PLATFORMS[target], isa).write(tmp_path)
    link = [sys.executable, "-m", "ziglang", "cc", "-target", triple, "-I.", *flags, "libmodel.a"]
    subprocess.run([*link, "-o", "program"], cwd=tmp_path, check=True)
    assert (tmp_path / "program").stat().st_size > (tmp_path / "libmodel.a").stat().st_size / 2


def test_each_operation_that_it_cannot_take_is_named():
    net = Net()
    normalize = partial(net.add, "LOCAL_RESPONSE_NORMALIZATION", radius=1, bias=1, alpha=1, beta=1)
    model = net.model(normalize(net.add("NEG", normalize(net.feed((2,))))))
    with pytest.raises(ProblemsFound) as refusal:
        build_library(model, X86.platform)
    problems = refusal.value.problems
    assert [(p.operation, p.rule) for p in problems] == [(0, "compilable"), (2, "compilable")]
    assert all("LOCAL_RESPONSE_NORMALIZATION" in problem.message for problem in problems)

    net = Net()
    model = net.model(net.add("SQUEEZE", net.input("x", F32, [None, 2]), axes=None))
    with pytest.raises(ProblemsFound) as refusal:
        build_library(model, X86.platform, settings=LibrarySettings(max_shapes={"x": (4, 2)}))
    assert "--input-shape" in refusal.value.problems[0].fix


@pytest.mark.parametrize(
    "name, isa, message",
    [
        ("2fast", None, "C identifier"),
        ("../x", None, "C identifier"),
        ("features", None, "would hide"),
        ("Time", None, "would hide"),
        ("model", "neon", "has no"),
    ],
)
def test_bad_options(name, isa, message):
    with pytest.raises(BadData, match=message):
        build_library(gather(0)[0], X86.platform, isa, LibrarySettings(name))
