"""Reaching a phone, and each way in which that can fail."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import nncli
from nncli.devices.discovery import open_device, source_of
from nncli.devices.remote.phone import Phone
from nncli.errors import Disconnected
from tests import ROOT
from tests.cli.harness import cli_json
from tests.devices.remote.models import X, functions


def error_of(*arguments):
    error = cli_json(*arguments or ("devices", "--adb"), status=1)["error"]
    assert error["code"] == "UNAVAILABLE_DEVICE"
    return f"{error['message']}; {error['fix']}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def unused_port(monkeypatch):
    with socket.socket() as held:  # bound, so that nothing else listens there
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:127.0.0.1:{held.getsockname()[1]}")
        yield


def test_no_adb(unused_port, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "platform tools" in error_of()


def test_a_server_that_is_not_running_is_started(unused_port, monkeypatch, tmp_path):
    (tmp_path / "adb").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/asked\n')
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "does not answer" in error_of()
    assert (tmp_path / "asked").read_text() == "start-server\n"


@pytest.mark.parametrize(
    ("states", "serial", "remedy"),
    [
        ({}, "", "USB debugging in its developer options"),
        ({"a": "unauthorized"}, "", "allow USB debugging"),
        ({"a": "offline"}, "", "plug it in again"),
        ({"a": "no permissions (not in the plugdev group)"}, "", "give your user access"),
        ({"a": "device", "b": "device"}, "", "ANDROID_SERIAL to a or b"),
        ({"a": "device"}, "c", "ANDROID_SERIAL to a"),
    ],
)
def test_no_one_usable_phone(adb, monkeypatch, states, serial, remedy):
    adb.states = states
    monkeypatch.setenv("ANDROID_SERIAL", serial)
    assert remedy in error_of()
    assert adb.commands == []


def test_android_serial_chooses(adb, monkeypatch):
    adb.states = {"a": "unauthorized", "b": "device"}
    monkeypatch.setenv("ANDROID_SERIAL", "b")
    open_device("adb:cpu-jit")
    assert {serial for serial, _ in adb.commands} == {"b"}


@pytest.mark.parametrize(
    ("facts", "cause"),
    [((28, 9, "arm64-v8a"), "Maker Handset 1 has Android 9"), ((30, 11, "armeabi-v7a"), "64-bit")],
)
def test_a_phone_that_is_too_old_or_has_32_bits(adb, facts, cause):
    adb.claim_android(*facts)
    assert cause in error_of()
    assert not any(adb.tmp.iterdir())


def test_a_phone_without_the_shell_protocol(adb):
    adb.features = "cmd"
    assert "from Android 10" in error_of()


def test_a_runner_that_cannot_be_copied_or_started(adb):
    adb.install("chmod", "echo chmod: Read-only file system >&2; exit 1")
    assert "Read-only file system" in error_of()
    (adb.tools / "chmod").unlink()
    adb.claim_android(33, 13, "x86_64")  # but Android's loader is not here
    assert "runner did not start" in error_of()


def test_an_android_phone_is_described_and_its_log_is_filtered(adb):
    adb.claim_android(33, 13, "arm64-v8a")
    log = """--------- beginning of main
W/Battery (   12): warm
W/Manager (   77): ours
E/npu-hal (  900): bad stride"""
    crash = """
F/libc    (  900): Fatal signal 11 (SIGSEGV), code 1 (SEGV_MAPERR) in tid 900 (npu), pid 900 (npu)
F/DEBUG   (  901): pid: 900, tid: 900, name: npu  >>> /vendor/bin/npu <<<
F/DEBUG   (  901):     x0  0000000000000000  x1  0000000000000001
F/DEBUG   (  901):       #00 pc 0000000000001234  /vendor/lib64/libnpu.so
E/Execution(  77): **Execution failed**"""
    adb.install("logcat", f'echo "$@" >{adb.tools}/asked; cat {adb.tools}/log')
    adb.environment = {"EPOCHREALTIME": "5000.750000"}  # as Android's shell has it
    started, found = time.monotonic(), Phone()
    assert found.platform == "aarch64-android"
    assert found.origin == {"phone": "Maker Handset 1", "release": "Android 13"}
    (adb.tools / "log").write_text(log)
    assert found.system_log(77, seconds=100) == (["Manager: ours", "npu-hal: bad stride"], False)
    since = (adb.tools / "asked").read_text().partition("-t ")[2].split()[0]
    assert 4900.75 <= float(since) <= 4900.751 + time.monotonic() - started

    (adb.tools / "log").write_text(log + crash)
    lines, reports_crash = found.system_log(77, seconds=100)
    assert reports_crash and lines[0].startswith("libc: Fatal signal 11")
    assert lines[1:] == [
        "DEBUG: pid: 900, tid: 900, name: npu  >>> /vendor/bin/npu <<<",
        "DEBUG: #00 pc 0000000000001234  /vendor/lib64/libnpu.so",
    ]


def test_a_board_without_nnapi_still_has_its_cpu(adb):
    missing, cpu = cli_json("devices", "--adb")["devices"]
    assert "libneuralnetworks.so" in missing["error"]["message"]
    assert (cpu["name"], cpu["available"]) == ("adb:cpu-jit", True)
    assert "adb:cpu-jit" in error_of("devices", "-d", "adb:npu")


def test_a_library_that_is_not_on_the_phone(adb):
    assert "adb push" in error_of("devices", "-d", "adb:./libvendor.so:npu")


def test_names_reach_the_shell_as_text_and_only_our_folder_is_written(adb, libraries, tmp_path):
    folder = tmp_path / 'it\'s $(touch made) `touch made` "here"'
    folder.mkdir()
    (folder / "libsl.so").write_bytes((libraries / "libsl.so").read_bytes())
    for device in (f"adb:{folder}/libsl.so:npu", "adb:cpu-jit"):
        assert nncli.compile(functions("ABS"), [device]).run([X])["y"].tolist() == [2, 3, 4]
    (written,) = (path for path in adb.tmp.rglob("*") if path.is_file())
    assert written.match("nncli/runner-*")


def test_unplugging_in_a_run_blames_no_operation(adb, libraries):
    compiled = nncli.compile(functions("ABS", "EXP"), [f"adb:{libraries}/libsl.so:flaky"])
    threading.Timer(0.2, adb.unplug).start()
    with pytest.raises(Disconnected, match="phone-1 was disconnected") as caught:
        compiled.run([X])
    assert "operation" not in caught.value.message
    wait_until(lambda: not adb.running())


def test_unplugging_ends_a_campaign(adb, libraries, tmp_path):
    def unplug_soon():
        wait_until(lambda: adb.round_trips > 20)
        adb.unplug()

    threading.Thread(target=unplug_soon).start()
    device = f"adb:{libraries}/libsl.so:npu"
    command = "fuzz", "-d", device, "--ops", "ABS", "--count", 10**6, "--findings", tmp_path
    assert "was disconnected" in error_of(*command)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_hung_runner_ends_with_the_command(support_library, how, tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVER_PID_FILE", str(hung := tmp_path / "hung"))
    nncli.save(functions("EXP"), tmp_path / "model.nnm")
    command = "run", "model.nnm", "--input=x=[1,2,3]", "-d", f"{support_library}:flaky"
    process = subprocess.Popen(
        [sys.executable, "-m", "nncli", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: hung.exists() and hung.read_text())
    process.send_signal(how)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: not is_running(hung.read_text()))


def test_a_program_that_a_driver_started_hides_no_crash_and_ends(libraries, tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVER_PID_FILE", str(helper := tmp_path / "helper"))
    device = source_of(f"{libraries}/libsl.so:flaky").with_hang_timeout(10).load()
    (refusal,) = device.supports(nncli.validate(functions("LOGISTIC")).model.main)
    assert "SIGABRT" in refusal.reason
    wait_until(lambda: not is_running(helper.read_text()))


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
