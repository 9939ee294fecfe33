"""Devices, and all that a driver needs in order to be one."""

from nncli.devices.driver import (
    Cache,
    Capability,
    Cost,
    DeviceInfo,
    DeviceType,
    Driver,
    Options,
    Performance,
    Preference,
    Prepared,
    Refusal,
)
from nncli.devices.interpreter import Interpreter, declaration_refusal

__all__ = [
    "Cache",
    "Capability",
    "Cost",
    "DeviceInfo",
    "DeviceType",
    "Driver",
    "Interpreter",
    "Options",
    "Performance",
    "Preference",
    "Prepared",
    "Refusal",
    "declaration_refusal",
]
