"""Each check catches the planted faults that the manual says, and each broken promise is named."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import cache

import pytest

import nncli
from nncli.checking import contract
from nncli.checking.case import Status, run_case
from nncli.checking.fuzzing.growing import Grower, OperationSet
from nncli.checking.fuzzing.recipe import kinds_of
from nncli.checking.fuzzing.trial import DevicesUnderTest
from nncli.checking.specs import expand
from tests import ROOT
from tests.checking import planted
from tests.checking.comparison.faulty import compare
from tests.cli.models import DIGITS, REFERENCE, SAMPLES

# Whether `test`, `fuzz` and `compare` catch each fault.
CAUGHT = {name: [True, True, True] for name in planted.PROGRAMS} | {
    "sound": [False, False, False],
    "one-step-off": [False, True, True],
    "scales-in-double": [False, True, False],
}
NAMED = {
    "stale": contract.STATELESS,
    "caches-by-address": contract.STATELESS,
    "reuses-outputs": contract.NEW_OUTPUTS,
    "takes-turns": contract.NEW_OUTPUTS,
    "clears-old-outputs": contract.NEW_OUTPUTS,
    "keeps-one-graph": contract.INDEPENDENT,
    "writes-input": contract.KEEPS_INPUTS,
    "shares-scratch": contract.THREAD_SAFE,
    "raises-when-asked": "supports must answer",
    "wrong-type": "it returned float64",
    "crashes": "it crashed",
    "hangs": "it hung",
}
NEED_A_PROCESS = ("crashes", "hangs", "raises-when-asked", "takes-nothing")


def test_the_manual_counts_the_faults():
    page = (ROOT / "docs" / "correctness.md").read_text("utf-8")
    assert f"plants {len(CAUGHT.keys() - {'sound'})} faults" in " ".join(page.split())


@cache
def spec_cases():
    specs = sorted((SAMPLES / "specs").glob("*.mod.py"))
    return [each.case for spec in specs for each in expand(spec.read_bytes(), str(spec))][::4]


@cache
def random_graphs():
    kinds = (*kinds_of("CONV_2D")[1:], *kinds_of("FULLY_CONNECTED"))
    graphs = map(Grower(OperationSet(kinds), exact=True).grow, range(12))
    return [nodes[:3] for nodes in graphs]


@pytest.mark.parametrize("name", [name for name in CAUGHT if name not in NEED_A_PROCESS])
def test_each_check_catches_what_the_manual_says(name):
    driver = contract.CheckedDriver(planted.Planted(name))
    outcomes = (run_case(case, [driver]) for case in spec_cases())
    faults = map(DevicesUnderTest([driver]).fault_in, random_graphs())
    comparison = compare(nncli.load(DIGITS), driver, REFERENCE)
    messages = [
        next((o.message for o in outcomes if o.status is Status.FAILED), None),
        next((fault.message for fault in faults if fault), None),
        None if comparison.passed else comparison.broken_promise or comparison.failure or "wrong",
    ]
    assert list(map(bool, messages)) == CAUGHT[name]
    assert all(NAMED.get(name, "") in message for message in filter(None, messages))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(planted.install(folder)), str(ROOT)])}
    return lambda *arguments: subprocess.Popen(
        [sys.executable, "-m", "nncli", *map(str, arguments), "--json"],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", CAUGHT)
def test_each_command_catches_what_the_manual_says(name, start):
    devices = ("-d", name, "-d", REFERENCE, *(("--hang-timeout", 3) if name == "hangs" else ()))
    count = 2 if name in ("crashes", "hangs") else 15
    commands = [
        ("test", SAMPLES / "specs", "-k", "dense_none_float16" if count == 2 else ""),
        ("fuzz", "--ops", "FULLY_CONNECTED" + ",CONV_2D" * (count > 2), "--count", count),
        ("compare", DIGITS),
    ]
    for command, is_caught in zip(commands, CAUGHT[name], strict=True):
        process = start(*command, *devices)
        report, _ = process.communicate()
        assert process.returncode == is_caught, report
        assert not is_caught or NAMED.get(name, "") in report


@pytest.mark.parametrize(
    "command",
    [("compare", DIGITS), ("run", DIGITS, "-i", SAMPLES / "digit.png")],
    ids=lambda c: c[0],
)
def test_a_crash_is_an_error_that_names_the_operation(command, start):
    process = start(*command, "-d", "crashes")
    report = json.loads(process.communicate()[0])
    assert process.returncode == 1
    message = report.get("failure") or report["error"]["message"]
    assert re.search(r"operation 4 FULLY_CONNECTED .*: it crashed", message)


@pytest.mark.parametrize(
    ("name", "cause"), [("exits-in-c", "4 FULLY_CONNECTED"), ("exits-in-python", "sys.exit()")]
)
@pytest.mark.skipif(sys.platform == "win32", reason="there, a driver always runs in a worker")
def test_a_driver_that_exits_with_status_0_does_not_pass(name, cause, start):
    process = start("run", DIGITS, "-i", SAMPLES / "digit.png", "-d", name)
    assert cause in json.loads(process.communicate()[0])["error"]["message"]
    assert process.returncode == 1


def test_what_a_driver_prints_stays_out_of_the_json(start):
    process = start("run", DIGITS, "-i", SAMPLES / "digit.png", "-d", "prints")
    assert json.loads(process.communicate()[0])["devices"] == {"prints": 6}


@pytest.mark.slow
def test_compare_keeps_to_its_timeout_when_the_driver_hangs(start):
    report = json.loads(start("compare", DIGITS, "-d", "hangs", "--timeout", 1).communicate()[0])
    assert re.search(r"operation 4 FULLY_CONNECTED .*: it hung", report["failure"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("command", ["compare", "bench"])
def test_ctrl_c_ends_a_command_whose_driver_hangs(command, start):
    process = start(command, DIGITS, "-d", "hangs")
    time.sleep(8)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=20)
    assert process.returncode == 130


@pytest.mark.slow
def test_a_published_model_that_aborts_litert_gives_an_error(shared, start):
    process = start(
        "bench", shared / "cases/keyword_scrambled_8bit_abort/model.tflite", "--runs", 1
    )
    report = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert re.search(r"operation \d+ \S*SVDF", json.dumps(report["error"]))
