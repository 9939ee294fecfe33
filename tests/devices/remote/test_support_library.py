"""A vendor's library as a device, here and on a phone, with all that its driver can do wrong."""

import re

import numpy as np
import pytest

import nncli
from nncli.devices import Cost
from nncli.devices.c_interface import SUPPORT_LIBRARY_TABLE
from nncli.devices.discovery import open_device, source_of
from nncli.devices.remote.hosts import Log, ThisMachine
from nncli.errors import BrokenPromise, DriverCrashed, DriverHung, NnapiWarning, OpFailed
from nncli.graph import Builder
from nncli.model import OperandType
from nncli.runtime import Planner
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS
from tests.devices.remote.models import X, functions


def test_the_table_has_androids_order():
    known = {
        0: "Burst_create",
        24: "Execution_compute",
        46: "Memory_copy",
        70: "_getRuntimeFeatureLevel",
    }
    assert {number: SUPPORT_LIBRARY_TABLE[number] for number in known} == known


def test_its_devices_are_listed_with_their_costs(support_library):
    npu, flaky = cli_json("devices", "--nnapi", support_library)["devices"]
    facts = [npu[key] for key in ("name", "type", "version", "feature_level", "exact")]
    assert facts == [f"{support_library}:npu", "accelerator", "7.1", 4, False]
    assert flaky["feature_level"] == 5  # it claims 10000, as Android 11's CPU does
    costs = open_device(npu["name"]).info.performance
    assert costs.by_type == {
        OperandType.TENSOR_FLOAT32: Cost(0.5, 0.25),
        OperandType.TENSOR_QUANT8_ASYMM: Cost(2, 3),
    }
    assert (costs.relaxed, costs.while_cost) == (Cost(0.125, 0.25), Cost(0.375, 0.75))


def test_a_wrong_path_or_name_says_what_is_there(libraries, tmp_path):
    def message(device):
        error = cli_json("devices", "-d", device, status=1)["error"]
        return error["message"] + error["fix"]

    assert "libsl.so:npu or " in message(f"{libraries}/libsl.so:tpu")
    assert "cannot load" in message(f"{tmp_path}/absent.so:npu")
    assert "neither an NNAPI" in message("libm.so.6:npu")


def test_a_bare_name_is_a_file_here(libraries, monkeypatch):
    monkeypatch.chdir(libraries)
    assert open_device("libsl.so:npu").info.version == "7.1"


def test_it_runs_what_it_takes_and_everything_is_freed(support_library):
    device = open_device(f"{support_library}:npu")
    for _ in range(25):  # the library fails once 20 objects are alive
        compiled = nncli.compile(functions("NEG", "FLOOR", "RELU"), [device, "nnapi-reference"])
        assert compiled.run([X + 0.5])["y"].tolist() == [1, 0, 3]
    assert [step.device == device.info.name for step in compiled.plan.steps] == [1, 0, 1]


def test_a_step_that_reads_only_constants(libraries):
    b = Builder()
    model = b.model(b.add("ABS", b.constant(X), name="y"))
    assert nncli.compile(model, [f"{libraries}/libsl.so:npu"]).run([])["y"].tolist() == [2, 3, 4]


def test_a_large_run_costs_one_round_trip(adb, libraries):
    x = np.random.default_rng(0).standard_normal((500, 1000), np.float32)
    compiled = nncli.compile(functions("NEG", shape=x.shape), [f"adb:{libraries}/libsl.so:npu"])
    before = adb.round_trips, len(adb.commands)
    assert np.array_equal(compiled.run([x])["y"], -x)
    assert (adb.round_trips, len(adb.commands)) == (before[0] + 1, before[1])


@pytest.mark.parametrize(
    ("type", "error", "message"),
    [
        ("SQRT", DriverCrashed, "to run: operation 1 SQRT .*SIGABRT.*no square roots today"),
        ("SIN", DriverCrashed, "to compile: operation 1 SIN .*SIGSEGV"),
        ("RSQRT", DriverCrashed, "operation 1 RSQRT .*DEAD_OBJECT"),
        ("EXP", DriverHung, "operation 1 EXP .*it hung.*waiting for the DSP"),
        ("LOG", OpFailed, "Execution_compute returned OP_FAILED.*out of logarithms"),
        ("FLOOR", BrokenPromise, 'it wrote into "x"'),
    ],
)
def test_a_fault_is_named_and_the_device_works_on(support_library, type, error, message):
    device = (
        source_of(f"{support_library}:flaky").with_hang_timeout(0.5 if type == "EXP" else 60).load()
    )
    earlier = nncli.compile(functions("ABS"), [device])
    types = [type] if type == "FLOOR" else ["ABS", type, "NEG"]
    with pytest.raises(error, match=message) as caught:
        nncli.compile(functions(*types), [device]).run([X])
    assert "hello from the driver" not in caught.value.message  # it printed that earlier
    assert earlier.run([X])["y"].tolist() == [2, 3, 4]


def test_a_crash_that_only_the_log_shows_is_named(libraries, monkeypatch):
    """Android 10 returns OP_FAILED when a driver's service dies."""
    monkeypatch.setattr(ThisMachine, "system_log", lambda *_: Log(["libc: Fatal signal 11"], True))
    compiled = nncli.compile(functions("ABS", "LOG", "NEG"), [f"{libraries}/libsl.so:flaky"])
    with pytest.raises(DriverCrashed, match=r"operation 1 LOG .*it crashed.*Fatal signal 11"):
        compiled.run([X])


def test_a_drivers_log_cannot_control_the_terminal(libraries, tmp_path):
    nncli.save(functions("LOG"), path := tmp_path / "model.nnm")
    shown = cli(
        "run", path, "-i", "x=[1,2,3]", "-d", f"{libraries}/libsl.so:flaky", status=1
    ).stderr
    assert "\\x1b[31mout of logarithms" in shown


def test_only_the_operation_that_breaks_a_query_is_refused(libraries):
    device = open_device(f"{libraries}/libsl.so:flaky")
    answers = Planner(functions("ABS", "TANH", "RELU1", "NEG"), [device]).plan().answers
    first, crashing, rejected, last = answers[device.info.name]
    assert first is last is None
    assert re.search("failed when asked.*SIGABRT", crashing.reason)
    assert re.search("addOperation returned BAD_DATA.*has no RELU1", rejected.reason)
    graphs = [nncli.validate(functions(t)).model.main for t in ("ABS", "TANH", "RELU1", "NEG")]
    with pytest.warns(NnapiWarning, match="TANH"):
        assert device.accepts(graphs) == [[True], [False], [False], [True]]


def test_a_query_that_hangs_names_the_operation(libraries):
    device = source_of(f"{libraries}/libsl.so:flaky").with_hang_timeout(0.5).load()
    refusal, *_ = device.supports(nncli.validate(functions("ABS", "RELU6", "NEG")).model.main)
    assert re.search("operation 1 RELU6 .*it hung", refusal.reason)
    assert refusal.reason.count("waiting for the DSP") == 1


def test_fuzzing_goes_on_after_each_crash(support_library, tmp_path):
    device = f"{support_library}:flaky"
    command = "fuzz", "-d", device, "--ops", "ABS,NEG,SQRT", "--count", 8, "--findings", tmp_path
    report = cli_json(*command, status=1)
    (finding,) = report["findings"]
    assert (finding["kind"], "SQRT" in finding["message"]) == ("crash", True)
    assert report["passed"] and report["passed"] + report["failed"] == 8


def test_compare_keeps_to_its_hang_timeout(adb, libraries, tmp_path):
    nncli.save(functions("ABS", "EXP"), path := tmp_path / "model.nnm")
    device = f"adb:{libraries}/libsl.so:flaky"
    report = cli_json("compare", path, "-d", device, "--hang-timeout", 0.5, status=1)
    assert re.search("operation 1 EXP .*no result in 0.5 s.*waiting for the DSP", report["failure"])


def test_one_command_checks_and_times_our_code_on_the_phone(adb):
    report = cli_json("compare", DIGITS, "-d", "adb:cpu-jit", "--outputs-only")
    assert report["passed"] and re.search(r"took [\d.]+ ms on phone-1", report["notes"][0])


def test_a_time_that_includes_a_fallback_is_not_called_the_phones(adb, libraries, tmp_path):
    nncli.save(functions("ABS", "EXP"), path := tmp_path / "model.nnm")
    devices = "-d", f"adb:{libraries}/libsl.so:npu", "-d", "nnapi-reference"
    assert cli_json("compare", path, *devices)["notes"][0].endswith("and this machine")


def test_bench_gives_the_phones_time_and_the_transports_apart(adb, libraries, tmp_path):
    nncli.save(functions("ABS"), path := tmp_path / "model.nnm")
    adb.environment, device = {"DRIVER_MICROSECONDS": "2000"}, f"adb:{libraries}/libsl.so:npu"
    command = "bench", path, "-d", device, "-d", "nnapi-reference", "--runs", 3, "--profile"
    there, here = cli_json(*command)["results"]
    assert there["min_seconds"] >= 0.002 and there["profile"][0]["seconds"] >= 0.002
    assert there["transport_seconds"] > 0 and "phone-1" in there["phone"]
    assert here["transport_seconds"] is here["phone"] is None
    shown = words(cli(*command).stdout)
    assert "more in transport" in shown and "timings are the phone's" in shown
