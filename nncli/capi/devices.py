"""The devices that a C program sees, and the extensions that they offer."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from nncli import limits
from nncli.capi import messages, settings
from nncli.capi.abi import Handle, Pointer, export, ffi, text
from nncli.devices import Driver
from nncli.devices.c_interface import NANOSECONDS, TYPE_CODES, level_code
from nncli.devices.discovery import JIT, open_device, plug_ins
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData, NnapiError, suggest
from nncli.model import ExtensionCode
from nncli.ops import Catalog
from nncli.version import __version__

PREFIX_SHIFT = 16  # an extension's type is its prefix, and then 16 bits of code


class Device(Handle):
    noun = "device"

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self.driver = driver
        self.handle = self.new_handle()
        self._name = ffi.new("char[]", driver.info.name.encode())
        self._version = ffi.new("char[]", (driver.info.version or __version__).encode())

    @export("Device_getName")
    def get_name(self, name: Pointer) -> None:
        name[0] = self._name

    @export("Device_getVersion")
    def get_version(self, version: Pointer) -> None:
        version[0] = self._version

    @export("Device_getType")
    def get_type(self, type: Pointer) -> None:
        type[0] = TYPE_CODES[self.driver.info.type]

    @export("Device_getFeatureLevel")
    def get_feature_level(self, level: Pointer) -> None:
        level[0] = level_code(min(self.driver.info.feature_level, settings.current().feature_level))

    @export("Device_getExtensionSupport")
    def get_extension_support(self, name: Pointer, supported: Pointer) -> None:
        supported[0] = text(name) in (extension.name for extension in self.driver.info.extensions)

    @export("Device_wait")
    def wait(self) -> None:
        """A device that has loaded is always ready."""


class DeviceRegistry:
    """The devices in NNAPI's order, the CPU last, and the prefixes of their extensions."""

    def __init__(self, drivers: Sequence[Driver]) -> None:
        self.devices = [Device(driver) for driver in drivers]
        self.catalog = Catalog(e for driver in drivers for e in driver.info.extensions)
        self._extensions = dict(enumerate(self.catalog.extensions, 1))

    def encode(self, extension: str, code: int) -> int:
        for prefix, name in self._extensions.items():
            if name == extension:
                return prefix << PREFIX_SHIFT | code
        fix = suggest(extension, self.catalog.extensions) or "add its device to NNCLI_DEVICES"
        raise BadData(f'no device offers the extension "{extension}"', fix)

    def decode(self, number: int) -> ExtensionCode | None:
        name = self._extensions.get(number >> PREFIX_SHIFT)
        return ExtensionCode(name, number % (1 << PREFIX_SHIFT)) if name else None


_loading = threading.Lock()


def platform() -> DeviceRegistry:
    with _loading:
        return _load()


@cache
def _load() -> DeviceRegistry:
    named = settings.current().devices
    drivers = _named_drivers(named) if named else _default_drivers()
    return DeviceRegistry([*drivers, open_device(REFERENCE)])


def _named_drivers(names: Sequence[str]) -> list[Driver]:
    try:
        drivers = [open_device(name) for name in names if name != REFERENCE]
        _require_distinct(drivers)
    except NnapiError as error:
        error.locate("NNCLI_DEVICES")
        raise
    return drivers


def _default_drivers() -> list[Driver]:
    drivers = []
    for name in dict.fromkeys([JIT, "sample-fibonacci", *(source.name for source in plug_ins())]):
        try:
            drivers.append(open_device(name))
        except NnapiError as error:
            messages.show_warning(f"{error.message}; {error.fix}")
    return drivers


def _require_distinct(drivers: Sequence[Driver]) -> None:
    names = [driver.info.name for driver in drivers]
    for name in names:
        if names.count(name) > 1:
            raise BadData(f"the device {name} is listed more than once")


def read_drivers(handles: Any, count: int) -> list[Driver]:
    """Reads a C array of device handles, and gives their drivers."""
    if not count:
        raise BadData("the list of devices is empty")
    drivers: list[Driver] = []
    for position in range(count):
        drivers.append(Device.of(handles[position]).driver)
        _require_distinct(drivers)
    return drivers


@export("_getDeviceCount")
def get_device_count(count: Pointer) -> None:
    count[0] = len(platform().devices)


@export("_getDevice")
def get_device(index: int, device: Pointer) -> None:
    devices = platform().devices
    if index >= len(devices):
        raise BadData(f"the index is {index}, but must be below {len(devices)}")
    device[0] = devices[index].handle


@export("_getRuntimeFeatureLevel")
def get_runtime_feature_level() -> int:
    return level_code(settings.current().feature_level)


@export("_getDefaultLoopTimeout")
def get_default_loop_timeout() -> int:
    return round(limits.DEFAULT_LOOP_SECONDS * NANOSECONDS)


@export("_getMaximumLoopTimeout")
def get_maximum_loop_timeout() -> int:
    return round(limits.MAX_LOOP_SECONDS * NANOSECONDS)
