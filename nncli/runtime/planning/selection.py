"""Which devices take part in a compilation."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nncli.devices import Capability, DeviceType, Driver
from nncli.devices.discovery import JIT, Device, extension_sources, open_device
from nncli.devices.driver import capabilities_of
from nncli.devices.reference import REFERENCE, is_reference
from nncli.errors import BadData, MisconfiguredDevice, NnapiError, warn
from nncli.model import EXTRA_EXTENSION, Model
from nncli.ops import Catalog, Extension

Devices = Sequence[Device] | None  # None lets the runtime choose
Opener = Callable[[Device], Driver]


@dataclass(frozen=True)
class Selection:
    drivers: tuple[Driver, ...]
    automatic: bool  # the runtime chose, so it may fall back to the reference
    catalog: Catalog  # with the extensions that the drivers offer

    @cached_property
    def extensions_only(self) -> frozenset[str]:
        """The devices that get no standard operation, so that default results are exact."""
        if self.automatic:
            return frozenset(driver.info.name for driver in self.drivers) - {JIT, REFERENCE}
        return self.having(Capability.EXTENSIONS_ONLY)

    def having(self, capability: Capability) -> frozenset[str]:
        """The names of the devices that declare it."""
        return frozenset(d.info.name for d in self.drivers if capability in capabilities_of(d))

    @cached_property
    def targets(self) -> list[str]:
        """The devices that a check or a threshold is about. The others are their fallbacks.

        If devices were named, the targets are those that are not CPUs. If there are none, the
        target is the first CPU other than the reference, or else the reference.
        """
        infos = [driver.info for driver in self.drivers if not is_reference(driver)]
        if self.automatic:
            return [info.name for info in infos]
        accelerators = [info for info in infos if info.type is not DeviceType.CPU]
        return [info.name for info in accelerators or infos[:1]] or [REFERENCE]


def select(model: Model, devices: Devices, opener: Opener | None = None) -> Selection:
    opener = opener or open_device
    if devices is None:
        drivers = default_drivers(model, opener)
    else:
        drivers = list(map(opener, [devices] if isinstance(devices, str) else devices))
        if not drivers:
            raise BadData("the list of devices is empty")
        for name, uses in Counter(driver.info.name for driver in drivers).items():
            if uses > 1:
                raise BadData(f"the device {name} is named {uses} times")
    return Selection(tuple(drivers), devices is None, Catalog(_offered(drivers)))


def default_drivers(model: Model, opener: Opener, is_compiled: bool = True) -> list[Driver]:
    foreign = [name for name in model.used_extensions() if name != EXTRA_EXTENSION]
    names = [JIT] * is_compiled + [source.name for source in extension_sources(foreign)]
    drivers = []
    for name in [*names, REFERENCE]:
        try:
            drivers.append(opener(name))
        except MisconfiguredDevice:
            raise
        except NnapiError as error:
            loss = "running on the slower reference: " if name == JIT else ""
            warn(f"{loss}{error.message}; {error.fix}")
    return drivers


def _offered(drivers: Sequence[Driver]) -> list[Extension]:
    """The extensions that the drivers offer.

    As in NNAPI, one that two declare differently is disabled.
    """

    def layout(extension: Extension) -> set[tuple[int, bool, int]]:
        return {(t.code, t.is_tensor, np.dtype(t.dtype).itemsize) for t in extension.operand_types}

    first: dict[str, Extension] = {}
    disputed = set()
    for driver in drivers:
        for extension in driver.info.extensions:
            if layout(first.setdefault(extension.name, extension)) != layout(extension):
                disputed.add(extension.name)
                warn(
                    f"the extension {extension.name} is disabled: {driver.info.name} "
                    "declares its operand types differently from another device"
                )
    return [extension for name, extension in first.items() if name not in disputed]
