"""From an address to its driver."""

import os
import posixpath

from nncli import limits
from nncli.devices.address import JIT, Address
from nncli.devices.discovery import Unavailable
from nncli.devices.driver import Driver
from nncli.devices.remote.driver import Runners
from nncli.devices.remote.hosts import IN_RUNNER, ThisMachine
from nncli.devices.remote.library import Library
from nncli.devices.remote.nnapi import NnapiDriver
from nncli.devices.remote.phone import Phone
from nncli.errors import BadData, Disconnected, MisconfiguredDevice, NnapiError, either, needs_extra


def open_driver(address: Address, hang_timeout: float | None) -> Driver:
    runners = _start(address, hang_timeout)
    if address.is_jit:
        return _jit(runners)
    library = _library(address, runners)
    for device in library.devices:
        if device.name == address.device:
            return NnapiDriver(str(address), runners, library, device)
    names = [str(address.of(device.name)) for device in library.devices]
    raise BadData(f'there is no device "{address}"', f"name {either(names)}" if names else "")


def list_drivers(address: Address) -> list[Driver | Unavailable]:
    """Every device of the address's library. The phone's own has `adb:cpu-jit` beside it."""
    runners = _start(address, limits.HANG_SECONDS)
    found: list[Driver | Unavailable] = []
    try:
        library = _library(address, runners)
        for device in library.devices:
            found.append(NnapiDriver(str(address.of(device.name)), runners, library, device))
    except NnapiError as error:
        if address.library or isinstance(error, Disconnected):
            raise
        found.append(Unavailable(str(address.of("NAME")), error))  # as on a Linux board
    return found if address.library else [*found, _jit(runners)]


def _start(address: Address, hang_timeout: float | None) -> Runners:
    if os.environ.get(IN_RUNNER):
        raise MisconfiguredDevice(
            f"{address} cannot be opened by a library that is itself opened as a device",
            "name it with --device, and not in NNCLI_DEVICES",
        )
    host = Phone() if address.on_phone else ThisMachine()
    with needs_extra("jit", "a real device"):
        return Runners(host, hang_timeout, posixpath.dirname(address.path))


def _library(address: Address, runners: Runners) -> Library:
    try:
        return Library(runners.current(), address.path)
    except NnapiError as error:
        if not address.library and not error.fix:
            error.fix = f"adb:{JIT} needs no NNAPI, and adb:PATH.so:NAME loads another"
        elif address.on_phone and not error.fix:
            error.fix = "give its whole path on the phone; `adb push` copies it there"
        raise


def _jit(runners: Runners) -> Driver:
    from nncli.devices.remote.jit import RemoteJitDriver  # it loads the whole compiler

    return RemoteJitDriver(f"adb:{JIT}", runners)
