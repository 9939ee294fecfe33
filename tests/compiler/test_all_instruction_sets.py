"""Libraries that choose their instruction set at `init`, and their branch protection."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

import nncli
from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.platforms import PLATFORMS, Platform
from nncli.ops import STANDARD
from nncli.tensors import random_inputs
from tests.compiler.c_programs import ARM_MAX, CORTEX_A53, CORTEX_A76, X86, System, run_libraries
from tests.compiler.harness import F32, S8, U8, Net, assert_same

DIGITS = Path(__file__).parents[2] / "samples/digits.nnm"
MOBILENETS = ["mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq"]
NEHALEM = System("x86_64", "Nehalem")
SLOW = [pytest.param(system, marks=pytest.mark.slow) for system in (X86, CORTEX_A53, CORTEX_A76)]


def name_of(system):
    return system.cpu or "host"


def reference(model, inputs):
    return list(nncli.compile(model, ["nnapi-reference"]).run(inputs).values())


def with_inputs(path):
    model = nncli.load(path)
    return model, random_inputs(model.main, STANDARD, 0)


def odd_products(type):
    """No extent fills a vector or a group, and random 8-bit weights need 9 bits."""
    net = Net(type)
    x = net.feed((1, 6, 7, 19))
    wide = net.weighted("CONV_2D", x, (21, 3, 3, 19), padding="SAME", per_channel=type is S8)
    thin = net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 19), padding="SAME")
    small = net.weighted("CONV_2D", x, (5, 1, 1, 19), padding="SAME")
    return net.model(wide, thin, small), net.values


def assert_exact(work, system, folder):
    results = run_libraries(work, system.require(), "all", folder)
    for (model, inputs), (code, outputs) in zip(work, results, strict=True):
        assert code == 0
        assert_same(outputs, reference(model, inputs))


@pytest.mark.parametrize("system", [NEHALEM, ARM_MAX, *SLOW], ids=name_of)
def test_repacked_weights_are_exact(system, tmp_path):
    assert_exact([odd_products(type) for type in (U8, S8, F32)], system, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("system", [X86, NEHALEM, CORTEX_A53, CORTEX_A76, ARM_MAX], ids=name_of)
def test_published_models(shared, system, tmp_path):
    names = [*MOBILENETS, "pretrainedResnet"]
    assert_exact([with_inputs(shared / f"models/{n}.tflite") for n in names], system, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64-android", "x86_64-android"])
@pytest.mark.parametrize("name", MOBILENETS)
def test_mobilenet_is_within_700_kb_of_its_file(shared, name, target):
    path = shared / f"models/{name}.tflite"
    library = build_library(nncli.load(path), PLATFORMS[target], "all")
    assert len(library.archive) - path.stat().st_size < 700_000


@pytest.mark.parametrize("type", [U8, F32])
@pytest.mark.parametrize("target", ["aarch64-android", "x86_64-android"])
def test_it_holds_the_weights_once(target, type):
    net = Net(type)
    x = net.feed((8, 300))
    model = net.model(net.weighted("FULLY_CONNECTED", x, (500, 300)))
    plain = 500 * 300 * type.dtype.itemsize
    assert plain < build_library(model, PLATFORMS[target], "all").weight_bytes < 1.1 * plain


def hardened_program(model, folder):
    """The linker fails unless every part has BTI's note."""
    ARM_MAX.require()
    build_library(model, ARM_MAX.platform, "all").write(folder)
    flags = ["-static", "-nostdlib", "-fno-stack-protector", "-mbranch-protection=standard", "-I."]
    forced = "-Wl,-z,force-bti,--fatal-warnings"
    source = Path(__file__).with_name("hardened.c")
    subprocess.run([ARM_MAX.compiler, *flags, forced, source, "libmodel.a"], cwd=folder, check=True)


def emulate(system, x, folder):
    """QEMU lists the instructions that it reaches."""
    command = [*system.emulator, "-d", "in_asm", "-D", "reached", "a.out"]
    return subprocess.run(command, input=x.tobytes(), capture_output=True, cwd=folder)


def test_one_arm_library_uses_the_best_of_each_cpu_with_bti_forced(tmp_path):
    model, (x,) = with_inputs(DIGITS)
    hardened_program(model, tmp_path)
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-d", "a.out"],
        cwd=tmp_path,
        text=True,
    )
    kernels = re.findall(r"(?s)<(\w+)>:\n(.*?)\n\n", listing + "\n")
    for system, best in (CORTEX_A53, []), (CORTEX_A76, ["sdot"]), (ARM_MAX, ["sdot", "smmla"]):
        done = emulate(system, x, tmp_path)
        assert (done.returncode, done.stdout) == (0, reference(model, [x])[0].tobytes())
        reached = set(re.findall(r"IN: (\w+)", (tmp_path / "reached").read_text()))
        code = "".join(body for name, body in kernels if name in reached)
        assert [name for name in ("sdot", "smmla") if name in code] == best


def test_the_emulator_would_notice_a_missing_landing_pad(tmp_path, monkeypatch):
    monkeypatch.setattr(Platform, "function_attributes", "")
    model, (x,) = with_inputs(DIGITS)
    hardened_program(model, tmp_path)
    assert emulate(ARM_MAX, x, tmp_path).returncode == -signal.SIGILL


@pytest.mark.parametrize(
    "target, features", [("aarch64-android", "BTI, PAC"), ("x86_64-android", "IBT, SHSTK")]
)
def test_the_note_and_the_unwind_tables(target, features, tmp_path):
    X86.require()
    build_library(nncli.load(DIGITS), PLATFORMS[target]).write(tmp_path)
    command = ["readelf", "--notes", "--syms", "--debug-dump=frames", tmp_path / "libmodel.a"]
    listing = subprocess.check_output(command, text=True)
    assert f"feature: {features}" in listing
    functions = set(re.findall(r" FUNC .* (\w+)\n", listing)) - {"cpuid", "xgetbv"}
    assert listing.count(" FDE ") >= len(functions) > 5
