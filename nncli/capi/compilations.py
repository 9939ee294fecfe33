"""Compilations: a model, its devices and options, and then the compiled model."""

import os
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

import nncli
from nncli.capi import messages, settings
from nncli.capi.abi import LargeHandle, Pointer, UnexpectedNull, export, ffi, text
from nncli.capi.devices import platform, read_drivers
from nncli.capi.models import ClientModel
from nncli.capi.operands import port_at
from nncli.devices import Driver, Preference
from nncli.devices.c_interface import NANOSECONDS, PREFERENCES
from nncli.devices.reference import REFERENCE, is_reference
from nncli.errors import (
    BadData,
    BadState,
    MissedDeadline,
    OpFailed,
    ProblemsFound,
    UnavailableDevice,
    either,
)
from nncli.model import Array
from nncli.runtime import CompiledModel

PRIORITIES = (90, 100, 110)
CACHE_LINE_BYTES = 64  # the preferred alignment and padding of every buffer


class Compilation(LargeHandle):
    noun = "compilation"

    def __init__(self, model: ClientModel, drivers: Sequence[Driver] | None) -> None:
        super().__init__()
        self._admission = model.finished()
        self.model, self.nbytes = model, model.nbytes
        self._named_drivers = drivers
        self._preference = Preference.FAST_SINGLE_ANSWER
        self._cache: str | bool = True
        self._timeout = 0  # in nanoseconds; 0 is none
        self._attributes: set[int] = set()
        self._is_open = True
        self.is_ready = False
        self._compiled: CompiledModel | None = None  # None if the model cannot run
        # The runtime never falls back from named devices, and NNCLI_DEVICES names them. So the
        # fallback is done here.
        self._may_fall_back = False

    def require_ready(self) -> None:
        if not self.is_ready:
            state = "is not finished" if self._is_open else "has failed"
            raise BadState(f"the compilation {state}")

    def require_one_device(self) -> None:
        if len(self._named_drivers or ()) != 1:
            raise BadData(
                "this needs a compilation for exactly one device",
                "create it with ANeuralNetworksCompilation_createForDevices",
            )

    def add_attribute(self, attributes: set[int], name: Any, code: int) -> None:
        """Checks an extension attribute. The driver interface has no way to pass it on."""
        self.require_one_device()
        attribute = platform().encode(text(name), code)
        if attribute in attributes:
            raise BadData(f"attribute {code} of {text(name)} is already set")
        attributes.add(attribute)

    @export("Compilation_setPreference")
    def set_preference(self, preference: int) -> None:
        self._require_open()
        if not 0 <= preference < len(PREFERENCES):
            raise BadData(f"the preference is {preference}, but must be 0, 1 or 2")
        self._preference = PREFERENCES[preference]

    @export("Compilation_setPriority")
    def set_priority(self, priority: int) -> None:
        self._require_open()
        if priority not in PRIORITIES:
            raise BadData(f"the priority is {priority}, but must be {either(PRIORITIES)}")

    @export("Compilation_setCaching")
    def set_caching(self, folder: Pointer, token: Pointer) -> None:
        """The token goes unused, because the cache is keyed by the model's content."""
        self._require_open()
        self._cache = os.fsdecode(ffi.string(folder)) or True

    @export("Compilation_setTimeout")
    def set_timeout(self, duration: int) -> None:
        self._require_open()
        self.require_one_device()
        self._timeout = duration

    @export("Compilation_addExtensionAttribute")
    def add_extension_attribute(self, name: Pointer, code: int, data: Pointer, length: int) -> None:
        if length and not data:
            raise UnexpectedNull("the data")
        self._require_open()
        self.add_attribute(self._attributes, name, code)

    @export("Compilation_finish")
    def finish(self) -> None:
        self._require_open()
        self._is_open = False
        started = monotonic_ns()
        if self._admission.faults:
            compiled = self._compile_faulty()
        elif self._named_drivers is None and settings.current().devices:
            compiled = self._compile_for_platform()
        else:
            compiled = self._compile(self._named_drivers)
        if 0 < self._timeout < (taken := monotonic_ns() - started):
            raise MissedDeadline(
                f"compiling took {taken / NANOSECONDS:.3g} s, "
                f"but the timeout is {self._timeout / NANOSECONDS:.3g} s"
            )
        self._compiled, self.is_ready = compiled, True

    def _compile_faulty(self) -> CompiledModel | None:
        """As on a phone, a driver fails to compile such a model, and the CPU fails to run it."""
        drivers, admission = self._named_drivers, self._admission
        if drivers is not None and not any(map(is_reference, drivers)):
            if problems := admission.refusals(drivers):
                message = "the named devices cannot take these operations"
                raise ProblemsFound(message, problems=problems)
            raise admission.failure()
        messages.show_warning(f"{admission.failure()}\n  so {REFERENCE} takes the whole model")
        return self._compile([REFERENCE]) if admission.on_the_cpu else None

    def _compile(self, devices: Sequence[Driver | str] | None) -> CompiledModel:
        assert self._admission.on_the_cpu
        return nncli.compile(
            self._admission.on_the_cpu,
            devices,
            threads=settings.current().threads,
            preference=self._preference,
            cache=self._cache,
        )

    def _compile_for_platform(self) -> CompiledModel:
        self._may_fall_back = not self._admission.model.used_extensions()
        try:
            compiled = self._compile([device.driver for device in platform().devices])
        except (OpFailed, UnavailableDevice) as error:
            if not self._may_fall_back:
                raise
            self._may_fall_back = False
            messages.show_warning(f"{error.message}; {REFERENCE} takes the whole model")
            return self._compile([REFERENCE])
        steps = compiled.plan.steps
        on_cpu = sum(len(step.operations) for step in steps if step.device == REFERENCE)
        if on_cpu and len(platform().devices) > 1:
            total = sum(len(step.operations) for step in steps)
            messages.show_warning(
                f"{REFERENCE} takes {on_cpu} of the {total} operations; "
                "`nncli devices` on the captured model says why"
            )
        self._may_fall_back &= compiled.plan.devices != {REFERENCE}
        return compiled

    def run(
        self, inputs: list[Array | None], timeout: float | None, loop_timeout: float | None
    ) -> dict[str, Array]:
        may_fall_back = self._may_fall_back
        if self._compiled is None:
            raise self._admission.failure()
        try:
            return self._compiled.run(inputs, timeout=timeout, loop_timeout=loop_timeout)
        except (OpFailed, UnavailableDevice) as error:
            if not may_fall_back:
                raise
            reference = self._compile([REFERENCE])
            outputs = reference.run(inputs, timeout=timeout, loop_timeout=loop_timeout)
            self._compiled, self._may_fall_back = reference, False
            messages.show_warning(f"{error.message}; {REFERENCE} takes the whole model")
            return outputs

    @export("Compilation_getPreferredMemoryAlignmentForInput")
    @export("Compilation_getPreferredMemoryPaddingForInput")
    def get_input_preference(self, index: int, result: Pointer) -> None:
        self.require_ready()
        port_at(self.model.inputs, index, "input")
        result[0] = CACHE_LINE_BYTES

    @export("Compilation_getPreferredMemoryAlignmentForOutput")
    @export("Compilation_getPreferredMemoryPaddingForOutput")
    def get_output_preference(self, index: int, result: Pointer) -> None:
        self.require_ready()
        port_at(self.model.outputs, index, "output")
        result[0] = CACHE_LINE_BYTES

    def _require_open(self) -> None:
        if not self._is_open:
            raise BadState("the compilation is finished, and cannot be changed")


@export("Compilation_create")
def create(model: ClientModel, compilation: Pointer) -> None:
    compilation[0] = Compilation(model, None).new_handle()


@export("Compilation_createForDevices")
def create_for_devices(
    model: ClientModel, devices: Pointer, count: int, compilation: Pointer
) -> None:
    compilation[0] = Compilation(model, read_drivers(devices, count)).new_handle()


@export("Compilation_free")
def free(compilation: int) -> None:
    Compilation.release(compilation)
