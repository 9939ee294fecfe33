"""Over a real adb and adbd, which ../shared/tools/fake-phone shuts off from everything else."""

import json
import os
import subprocess
import sys

import pytest

from tests import ROOT
from tests.checking import planted
from tests.cli.models import DIGITS, REFERENCE, SAMPLES
from tests.plans import HIDDEN_PROFILES

pytestmark = pytest.mark.slow

# The phone passes on no PYTHONPATH, so this library sets it, and then is nncli's own.
WITH_PLUG_INS = """
#include <stdlib.h>
__attribute__((constructor)) static void find_plug_ins(void) {{ setenv("PYTHONPATH", "{}", 1); }}
"""
SPECS = "test", SAMPLES / "specs", "-k", "dense_none"
FUZZ = "fuzz", "--ops", "FULLY_CONNECTED,CONV_2D", "--count", 15, "--exact"
COMPARE = "compare", DIGITS, "--atol", 0
# The others cannot show through C: each run has new buffers, and runs take turns.
PLANTED = {
    "stale": ("earlier runs", SPECS, FUZZ, COMPARE),
    "keeps-one-graph": ("affect each other", SPECS, FUZZ, COMPARE),
    "writes-input": ("inputs unchanged", SPECS, FUZZ, COMPARE),
    "wrong-type": ("it returned float64", SPECS, FUZZ, COMPARE),
    "raises-when-asked": ("", SPECS, COMPARE),
    "takes-nothing": ("", SPECS, FUZZ, COMPARE),
    "transposes-weights": ("", SPECS, FUZZ, COMPARE),
    "one-step-off": ("", FUZZ, COMPARE),
    "scales-in-double": ("", FUZZ),
    "crashes": ("FULLY_CONNECTED", SPECS, FUZZ, COMPARE),
    "exits-in-c": ("exit status 0", COMPARE),
    "hangs": ("it hung", (*COMPARE, "--hang-timeout", 10)),
}


@pytest.fixture
def beside_phone(shared, libraries, tmp_path):
    """Runs Python with these arguments. The phone's NNAPI is nncli's own, with these devices."""
    if os.geteuid():
        pytest.skip("fake-phone needs root")
    lent = libraries, ROOT, sys.prefix, sys.base_prefix

    def run(*arguments, devices=""):
        env = {name: value for name, value in os.environ.items() if name != "ADB_SERVER_SOCKET"}
        env |= {"LEND": " ".join(map(str, lent)), "NNCLI_DEVICES": devices, "PYTHONPATH": str(ROOT)}
        command = [shared / "tools/fake-phone", sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    return run


@pytest.fixture(scope="module")
def with_plug_ins(libraries):
    source = WITH_PLUG_INS.format(f"{planted.install(libraries)}:{ROOT}")
    path, links = (
        libraries / "libplanted.so",
        [f"-L{libraries}", "-Wl,--no-as-needed", "-lneuralnetworks"],
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, *links],
        input=source,
        text=True,
        check=True,
    )
    return path


def report_of(result, status=0):
    assert result.returncode == status, result.stdout
    return json.loads(result.stdout)


@pytest.mark.parametrize("device", ["adb:nnapi-reference", "adb:cpu-jit"])
def test_the_sample_specs_pass(beside_phone, device):
    report = report_of(
        beside_phone("-m", "nncli", "test", SAMPLES / "specs", "-d", device, "--json")
    )
    assert (report["passed"], report["failed"], report["skipped"]) == (68, 0, 0)


def test_random_graphs_pass(beside_phone):
    command = "fuzz", "-d", "adb:nnapi-reference", "--exact", "--count", 1000, "--json"
    assert report_of(beside_phone("-m", "nncli", *command))["passed"] == 1000


@pytest.mark.parametrize("name", [*PLANTED, "sound", "prints"])
def test_each_planted_fault_is_caught(beside_phone, with_plug_ins, name):
    cause, *commands = PLANTED.get(name, ("", SPECS, FUZZ, COMPARE))
    for command in commands:
        devices = "-d", f"adb:{with_plug_ins}:{name}", "-d", REFERENCE
        result = beside_phone("-m", "nncli", *command, *devices, "--json", devices=name)
        report = report_of(result, status=name in PLANTED)
        assert cause in result.stdout
        assert report.get("error", {}).get("code") != "UNAVAILABLE_DEVICE"


def test_the_fibonacci_extension(beside_phone):
    script = """if True:
        from nncli.devices.discovery import open_device
        from tests.devices.fibonacci_scenarios import SCENARIOS, outcome

        devices = [open_device(f"adb:{name}") for name in ("sample-fibonacci", "nnapi-reference")]
        cases = SCENARIOS.values()
        print(sum(outcome(model, n, devices) == result for model, n, _, result in cases))
    """
    assert report_of(beside_phone("-c", script, devices="sample-fibonacci")) == 8


@pytest.mark.parametrize("hidden", HIDDEN_PROFILES, ids=lambda path: path.stem)
def test_a_recorded_profile_plans_as_the_phone_does(beside_phone, shared, hidden, tmp_path):
    device = f"adb:{hidden.stem}"
    command = "-m", "nncli", "devices", "-d", device, "--record", "phone.toml", "--json"
    recording = report_of(beside_phone(*command, devices=str(hidden)))
    assert recording["agreement"]["agreed"] == recording["agreement"]["tested"]
    assert "release = " in (tmp_path / "phone.toml").read_text()

    script = "-m", "tests.plans", device, "phone.toml", *sorted((shared / "models").iterdir())
    same = report_of(beside_phone(*script, devices=str(hidden)))
    assert same and all(same.values()), same


def test_a_run_of_mobilenet_costs_one_round_trip(beside_phone, shared):
    script = """if True:
        import sys
        from unittest.mock import patch
        import numpy as np
        import nncli
        from nncli.devices.remote.adb import Shell

        model, image = nncli.load(sys.argv[1]), np.full((1, 224, 224, 3), 99, np.uint8)
        compiled = nncli.compile(model, ["adb:nnapi-reference"])
        with patch.object(Shell, "send", autospec=True, side_effect=Shell.send) as send:
            (there,) = compiled.run([image]).values()
        (here,) = nncli.compile(model, ["nnapi-reference"]).run([image]).values()
        assert np.array_equal(there, here)
        print(send.call_count)
    """
    path = shared / "models/mobilenet_v2_1.0_224_quant.tflite"
    assert report_of(beside_phone("-c", script, path)) == 1
