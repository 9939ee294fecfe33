import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import nncli
from nncli.compiler.targets import arm, targets_for, x86
from nncli.devices.jit import host
from nncli.devices.jit.driver import JitDriver
from nncli.errors import UnavailableDevice
from tests.compiler.harness import Net

on_x86_linux = pytest.mark.skipif(not host.LINKS_WITHOUT_LLVM, reason="needs x86-64 Linux")


@pytest.fixture
def with_features(monkeypatch):
    monkeypatch.delenv("NNCLI_ISA", raising=False)
    monkeypatch.setattr(host, "ARCHITECTURE", x86.X86_64)
    return lambda *names: monkeypatch.setattr(host, "cpu_features", lambda: frozenset(names))


@pytest.mark.parametrize(
    "features, isa",
    [
        ([*x86.X86_64_V4, "avx512vnni", "avxvnni"], "avx512-vnni"),
        (x86.X86_64_V4, "avx512"),
        ([*x86.X86_64_V3, "avxvnni"], "avx-vnni"),
        ([*x86.X86_64_V3, "avx512f", "avx512vnni"], "avx2"),
        ([*x86.X86_64_V2, "avx", "avx2", "fma"], "portable"),
    ],
)
def test_the_fastest_whose_features_are_all_there(with_features, features, isa):
    with_features(*features)
    assert JitDriver().info.description.endswith(f"({isa})")


@pytest.mark.parametrize(
    "name, message",
    [
        ("avx-vnni", "this CPU lacks avxvnni"),
        ("neon", "this CPU is x86_64"),
        ("sse", "which is no instruction set"),
    ],
)
def test_an_instruction_set_that_cannot_run_is_an_error(with_features, monkeypatch, name, message):
    with_features(*x86.X86_64_V3)
    monkeypatch.setenv("NNCLI_ISA", name)
    net = Net()
    model = net.model(net.add("NEG", net.feed((2,))))
    for devices in ["cpu-jit"], None:
        with pytest.raises(UnavailableDevice, match=message) as error:
            nncli.compile(model, devices)
        assert "avx2 or portable" in error.value.fix


@pytest.mark.parametrize(
    "hwcap, hwcap2, isa",
    [
        (0x8FF, 0, "neon"),  # a Cortex-A53
        (0x1011_9FFF, 0, "neon-dot"),  # a Neoverse N1
        (0xDFFF_FFFF, 0x1_F201, "neon-i8mm"),  # a Neoverse V1
    ],
)
def test_the_best_for_what_getauxval_gives(hwcap, hwcap2, isa):
    found = arm.features_in(hwcap, hwcap2)
    runnable = (t for t in targets_for(arm.AARCH64) if found.issuperset(t.machine.features))
    assert next(runnable).isa == isa


@pytest.mark.parametrize("system", ["linux", "android", "darwin", "win32"])
@pytest.mark.parametrize("has_i8mm", [False, True])
def test_each_system_is_asked_for_arms_features(monkeypatch, system, has_i8mm):
    def sysctlbyname(name, answer, *_):
        if has_i8mm and name == b"hw.optional.arm.FEAT_I8MM":
            answer[0] = 1

    library = SimpleNamespace(
        getauxval=lambda type: {16: 0x1011_9FFF, 26: has_i8mm << 13}[type],
        sysctlbyname=sysctlbyname,
        IsProcessorFeaturePresent=lambda number: number == 43 or (has_i8mm and number == 66),
    )
    monkeypatch.setattr(host, "ARCHITECTURE", arm.AARCH64)
    with mock.patch("sys.platform", system), mock.patch("ctypes.CDLL", return_value=library):
        found = host.cpu_features.__wrapped__()
    assert found == {"dotprod", "fullfp16", *["i8mm"] * has_i8mm}


def test_the_cache_keeps_instruction_sets_apart(monkeypatch, tmp_path):
    net = Net()
    model = net.model(net.add("NEG", net.feed((40,))))
    for count, target in enumerate(host.host_targets(), 1):
        monkeypatch.setenv("NNCLI_ISA", target.isa)
        (y,) = nncli.compile(model, ["cpu-jit"], cache=tmp_path).run(net.values).values()
        np.testing.assert_array_equal(y, -net.values[0])
        assert len(list(tmp_path.iterdir())) == count


@on_x86_linux
def test_detection_agrees_with_llvm():
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    assert host.cpu_features() == {name for name in x86.CPUID_BITS if features[name]}


@pytest.mark.slow
@on_x86_linux
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs QEMU")
@pytest.mark.parametrize("cpu, isa", [("Haswell", "avx2"), ("Haswell,-movbe", "portable")])
def test_detection_on_other_cpus(cpu, isa):
    script = "from nncli.devices.jit.host import chosen_target; print(chosen_target().isa)"
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True).strip() == isa
