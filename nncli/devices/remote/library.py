"""An NNAPI in a runner: its functions, its devices, and what its result codes mean."""

from collections.abc import Sequence
from typing import NamedTuple

from nncli.compiler.image import WORD_BYTES
from nncli.devices.c_interface import (
    PREFIX,
    SIGNATURES,
    SUPPORT_LIBRARY_TABLE,
    TYPE_CODES,
    level_of_code,
)
from nncli.devices.driver import DeviceType
from nncli.devices.remote.runner import Call, Runner
from nncli.devices.remote.script import Argument, Attempt, Reply, Script, Stored
from nncli.errors import (
    BadData,
    DriverCrashed,
    MissedDeadline,
    NnapiError,
    OpFailed,
    OutOfMemory,
    ResultCode,
    UnavailableDevice,
)
from nncli.model import FeatureLevel

MOST_DEVICES = 256
ERRORS = {
    ResultCode.OUT_OF_MEMORY: OutOfMemory,
    ResultCode.BAD_DATA: BadData,
    ResultCode.UNAVAILABLE_DEVICE: UnavailableDevice,
    ResultCode.MISSED_DEADLINE_TRANSIENT: MissedDeadline,
    ResultCode.MISSED_DEADLINE_PERSISTENT: MissedDeadline,
}


class Device(NamedTuple):
    handle: int
    name: str
    type: DeviceType
    version: str
    feature_level: FeatureLevel


class Library:
    """A `libneuralnetworks.so`, or a Support Library, which has a table instead of symbols."""

    def __init__(self, runner: Runner, path: str) -> None:
        self.runner, self.path = runner, path
        script = runner.script()
        handle, cause = runner.load_library(script, script.put_text(path))
        names = (*SIGNATURES, "_getSLDriverImpl")
        places = {name: runner.find(script, handle, PREFIX + name) for name in names}
        reply = runner.run(script)
        if not reply.word(handle):
            raise UnavailableDevice(f"cannot load {path}: {reply.text(cause)}")
        self.functions = {name: reply.word(at) for name, at in places.items() if reply.word(at)}
        self.is_support_library = "_getSLDriverImpl" in self.functions
        if self.is_support_library:
            self.functions = self._table()
        if "_getDeviceCount" not in self.functions:
            raise UnavailableDevice(
                f"{path} is neither an NNAPI of Android 10 or later nor a Support Library"
            )
        self.devices = self._devices()

    def _table(self) -> dict[str, int]:
        script = self.runner.script()
        table = script.evaluate(self.functions["_getSLDriverImpl"])
        if not (address := self.runner.run(script).word(table)):
            raise UnavailableDevice(
                f"the Support Library {self.path} gave no functions",
                "check that it is made for this machine's chip",
            )
        script, count = self.runner.script(), len(SUPPORT_LIBRARY_TABLE)
        copy = script.returned(count * WORD_BYTES)
        script.call(self.runner["memcpy"], copy, address + WORD_BYTES, count * WORD_BYTES)
        addresses = self.runner.run(script).unpack(copy, f"{count}q")
        return {name: at for name, at in zip(SUPPORT_LIBRARY_TABLE, addresses, strict=True) if at}

    def _devices(self) -> list[Device]:
        script = self.runner.script()
        count, level = script.returned(), script.returned()
        with script.attempt() as attempt:
            self.call(script, "_getDeviceCount", count)
        if tells_level := "_getRuntimeFeatureLevel" in self.functions:
            script.call(self.functions["_getRuntimeFeatureLevel"], result=level)
        reply = self.run(script, attempt)
        older = FeatureLevel.FL4 if "Device_wait" in self.functions else FeatureLevel.FL3
        self.feature_level = level_of_code(reply.word(level)) if tells_level else older

        script, places = self.runner.script(), []
        with script.attempt() as attempt:
            for index in range(min(reply.word(count), MOST_DEVICES)):
                handle, name, type, version, level = (script.returned() for _ in Device._fields)
                self.call(script, "_getDevice", index, handle)
                facts = {"Name": name, "Type": type, "Version": version, "FeatureLevel": level}
                for fact, place in facts.items():
                    self.call(script, f"Device_get{fact}", Stored(handle), place)
                name, version = (self.runner.copy_text(script, Stored(p)) for p in (name, version))
                places.append((handle, name, type, version, level))
        reply, types = self.run(script, attempt), {n: type for type, n in TYPE_CODES.items()}
        return [
            Device(
                reply.word(handle),
                reply.text(name),
                types.get(reply.int32(type), DeviceType.OTHER),
                reply.text(version),
                # The CPU of Android 10 and 11 claims a level above all others.
                min(level_of_code(reply.word(level)), self.feature_level),
            )
            for handle, name, type, version, level in places
        ]

    def call(self, script: Script, name: str, *arguments: Argument) -> None:
        """One that returns a result code joins the script's attempt."""
        signature = SIGNATURES[name]
        assert len(arguments) == len(signature.parameters)
        if signature.result == "int":
            script.require(name, self.function(name), *arguments)
        else:
            script.call(self.function(name), *arguments)

    def function(self, name: str) -> int:
        if name not in self.functions:
            raise UnavailableDevice(f"{self.path} lacks the function {PREFIX}{name}")
        return self.functions[name]

    def freeing(self, kind: str, handles: Sequence[int]) -> list[Call]:
        return [(self.function(f"{kind}_free"), handle) for handle in handles if handle]

    def run(self, script: Script, attempt: Attempt) -> Reply:
        self.check(reply := self.runner.run(script), attempt)
        return reply

    def check(self, reply: Reply, attempt: Attempt) -> None:
        """Raises the error of the call that failed, if one did."""
        if failure := reply.failure(attempt):
            raise self._error(*failure)

    def _error(self, function: str, status: int) -> NnapiError:
        code = next((code for code in ResultCode if code == status), None)
        message = f"{PREFIX}{function} returned {code.name if code else status}"
        kind = ERRORS.get(code or ResultCode.OP_FAILED, OpFailed)
        log = self.runner.log()
        # On a phone a driver is a process of its own. Android 10 has no code for its death.
        if code is ResultCode.DEAD_OBJECT or (kind is OpFailed and log.reports_crash):
            self.runner.close()  # all that the driver had prepared has gone with it
            return DriverCrashed(log.after(f"it crashed: {message}"))
        return kind(log.after(message))
