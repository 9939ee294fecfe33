"""The phone or Linux board that adb reaches, as a host for the runner."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping
from time import monotonic, time

from nncli.devices.remote import adb
from nncli.devices.remote.hosts import IN_RUNNER, Log, Process
from nncli.errors import UnavailableDevice, either

FOLDER = "/data/local/tmp/nncli"  # nothing is written anywhere else
OLDEST_API_LEVEL = 29  # Android 10, the first that lets a program choose a device
ARCHITECTURES = {"arm64-v8a": "aarch64", "aarch64": "aarch64", "x86_64": "x86_64"}
QUESTIONS = {
    "api_level": "getprop ro.build.version.sdk",
    "release": "getprop ro.build.version.release",
    "maker": "getprop ro.product.manufacturer",
    "model": "getprop ro.product.model",
    "abi": "getprop ro.product.cpu.abi",
    "machine": "uname -m",
    "kernel": "uname -sr",
    "time": "echo $EPOCHREALTIME",  # Android's shell has it, and a board needs none
}
REMEDIES = {
    "unauthorized": "unlock it, and allow USB debugging from this computer",
    "no permissions": "give your user access to it; `adb devices` says how",
}
_LOG_LINE = re.compile(r"([WEF])/(.*?) *\( *(\d+)\): (.*)")
# Of a crash report, the lines with the signal, the process, the cause and the innermost frames.
_CRASH_LINE = re.compile(r"^Fatal signal |>>>|^Abort message|^Cause:|#0[0-3] pc")


class Phone:
    def __init__(self) -> None:
        self._serial = _chosen_serial()
        if "shell_v2" not in adb.query(f"host-serial:{self._serial}:features").split(","):
            raise _too_old(f"{self._serial} has Android 6 or older")
        command = "; ".join(f'echo "{key}=$({ask} 2>/dev/null)"' for key, ask in QUESTIONS.items())
        lines = adb.run(self._serial, command)[1].splitlines()
        facts = dict.fromkeys(QUESTIONS, "") | dict(line.partition("=")[::2] for line in lines)
        self._clock_offset = float(facts["time"].replace(",", ".") or time()) - monotonic()
        self._is_android = facts["api_level"].isdecimal()

        maker = "" if facts["model"].lower().startswith(facts["maker"].lower()) else facts["maker"]
        name = f"{maker} {facts['model']}".strip() or self._serial
        release = f"Android {facts['release']}" if self._is_android else facts["kernel"]
        if self._is_android and int(facts["api_level"]) < OLDEST_API_LEVEL:
            raise _too_old(f"{name} has {release}")
        if (machine := facts["abi"] or facts["machine"]) not in ARCHITECTURES:
            raise UnavailableDevice(
                f"{name} is {machine}, but nncli's runner needs a 64-bit Arm or x86 system",
                "use a 64-bit phone, or describe this one in a profile",
            )
        self.platform = f"{ARCHITECTURES[machine]}-{'android' if self._is_android else 'linux'}"
        self.name = f"{name} ({release})"
        self.origin: Mapping[str, str] = {"phone": name, "release": release}

    def start(self, program: bytes, library_folder: str) -> Process:
        name = f"runner-{hashlib.sha256(program).hexdigest()[:12]}"
        # Other workers may be running the file, so it is replaced whole.
        steps = "umask 022", f"mkdir -p {FOLDER}", f"cd {FOLDER}", "cat >new$$", "chmod +x new$$"
        copy = " && ".join([*steps, f"mv new$$ {name}"])
        status, printed = adb.run(self._serial, copy, program)
        if status:
            raise UnavailableDevice(
                f"cannot copy the runner to {FOLDER} on the phone: {printed.strip()}",
                "check that the phone has room, and that adb may write there",
            )
        settings = f"{IN_RUNNER}=1"
        if library_folder:
            others = "${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}"
            settings += f' LD_LIBRARY_PATH="{others}"{shlex.quote(library_folder)}'
        return adb.Shell(self._serial, f"cd {FOLDER} && export {settings} && exec ./{name}")

    def system_log(self, pid: int, seconds: float) -> Log:
        """A driver is a service of its own, so every process's errors count.

        If one has crashed, only its report is given, as the errors that follow would hide it.
        """
        if not self._is_android:
            return Log([])
        since = monotonic() - seconds + self._clock_offset
        command = f"logcat -b main -b crash -v brief -t {since:.3f} '*:W'"
        lines = filter(None, map(_LOG_LINE.match, adb.run(self._serial, command)[1].splitlines()))
        errors, crash = list[str](), list[str]()
        for level, tag, writer, text in (line.groups() for line in lines):
            if level == "F" and _CRASH_LINE.search(text):
                crash.append(f"{tag}: {text.strip()}")
            elif level != "W" or int(writer) == pid:
                errors.append(f"{tag}: {text.strip()}")
        return Log(crash or errors, bool(crash))


def _chosen_serial() -> str:
    states = dict(line.split("\t", 1) for line in adb.query("host:devices").splitlines())
    if not states:
        raise UnavailableDevice(
            "adb sees no phone", "plug one in, and turn on USB debugging in its developer options"
        )
    serial = os.environ.get("ANDROID_SERIAL") or next(iter(states))
    choose = f"set ANDROID_SERIAL to {either(states)}"
    if serial not in states:
        raise UnavailableDevice(f'ANDROID_SERIAL is "{serial}", but adb sees no such phone', choose)
    if len(states) > 1 and not os.environ.get("ANDROID_SERIAL"):
        raise UnavailableDevice(f"adb sees {len(states)} phones", choose)
    if (state := states[serial].partition(" (")[0]) != "device":
        remedy = REMEDIES.get(state, "let it finish starting, or plug it in again")
        raise UnavailableDevice(f'adb lists the phone {serial} as "{state}"', remedy)
    return serial


def _too_old(fact: str) -> UnavailableDevice:
    return UnavailableDevice(
        f"{fact}, but NNAPI names its devices only from Android 10",
        "use a newer phone, or simulate this one with --device feature-level-1 or feature-level-2",
    )
