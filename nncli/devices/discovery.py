"""Finding devices. A driver is imported only when it is needed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from nncli import limits
from nncli.devices.address import JIT as JIT
from nncli.devices.address import ON_PHONE, Address
from nncli.devices.driver import DeviceInfo, Driver
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData, NnapiError, UnavailableDevice, needs_extra, suggest
from nncli.files import PathLike, reading
from nncli.ops import EXTRA, Extension

ENTRY_POINT_GROUP = "nncli.drivers"
REMOTE = "nncli.devices.remote.opening"


@dataclass(frozen=True)
class DeviceSource:
    """Where a device comes from. It can be sent to a worker that does not see our files."""

    name: str
    factory: str  # "module:callable"
    arguments: tuple[object, ...] = ()
    extra: str | None = None
    # The extensions for which it is loaded when no device is named. If None, it must be loaded to
    # find out.
    extensions: tuple[str, ...] | None = ()

    in_engine: bool = False  # it runs another project's native code, which may abort the process
    address: Address | None = None  # of a real device

    @property
    def is_plug_in(self) -> bool:
        return self.extensions is None

    @property
    def may_crash(self) -> bool:
        """Whether it runs LiteRT, ONNX Runtime or a plug-in in the process that loads it."""
        return self.in_engine or self.is_plug_in

    @property
    def is_nnapi(self) -> bool:
        """Whether it is a device of a real NNAPI, or a profile of one."""
        if self.address:
            return not self.address.is_jit
        return self.factory.startswith("nncli.devices.profiles:")

    def with_hang_timeout(self, seconds: float | None) -> "DeviceSource":
        """A real device keeps that watch itself, as only it can show its log."""
        return replace(self, arguments=(self.address, seconds)) if self.address else self

    def load(self) -> Driver:
        try:
            with needs_extra(self.extra, self.name) if self.extra else nullcontext():
                driver: Driver = resolve_name(self.factory)(*self.arguments)
            if not isinstance(driver.info, DeviceInfo):
                raise TypeError(f"its info is {type(driver.info).__name__}, not a DeviceInfo")
            if self.is_plug_in and driver.info.name != self.name:
                raise UnavailableDevice(
                    f'the plug-in {self.name} calls itself "{driver.info.name}"',
                    "give its entry point and its DeviceInfo the same name",
                )
        except NnapiError:
            raise
        except Exception as error:
            raise UnavailableDevice(
                f"{self.name} failed to load: {type(error).__name__}: {error}",
                "reinstall or remove the package that provides it",
            ) from error
        return driver


BUILT_IN = (
    DeviceSource(JIT, "nncli.devices.jit.driver:JitDriver", extra="jit"),
    DeviceSource(
        "sample-fibonacci",
        "nncli.devices.fibonacci:FibonacciDriver",
        extensions=("com.example.fibonacci",),
    ),
    DeviceSource(
        "litert-cpu",
        "nncli.devices.litert.cpu:LitertCpuDriver",
        extra="litert",
        extensions=("org.tensorflow.lite",),
        in_engine=True,
    ),
    DeviceSource(
        "litert-gpu", "nncli.devices.litert.gpu:LitertGpuDriver", extra="litert", in_engine=True
    ),
    DeviceSource(
        "onnxruntime",
        "nncli.devices.onnxruntime.driver:OnnxRuntimeDriver",
        extra="onnx",
        extensions=("ai.onnx",),
        in_engine=True,
    ),
    DeviceSource(REFERENCE, "nncli.devices.reference:ReferenceDriver"),
)
LEVEL_PROFILES = tuple(
    DeviceSource(f"feature-level-{level}", "nncli.devices.profiles:feature_level_driver", (level,))
    for level in range(1, 9)
)


@cache
def plug_ins() -> tuple[DeviceSource, ...]:
    from importlib.metadata import entry_points  # slow to import, and rarely needed

    points = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
    return tuple(DeviceSource(point.name, point.value, extensions=None) for point in points)


def sources() -> Iterator[DeviceSource]:
    """Lists every named device. A plug-in cannot use the name of a built-in device."""
    yield from BUILT_IN
    yield from LEVEL_PROFILES
    taken = {source.name for source in BUILT_IN + LEVEL_PROFILES}
    yield from (source for source in plug_ins() if source.name not in taken)


Device = PathLike | Driver | DeviceSource  # a name, an address, a profile's path, or one of these


def source_of(device: Device) -> DeviceSource:
    """The one place where a device's name is parsed. It reads a profile, but loads no driver."""
    if isinstance(device, DeviceSource):
        return device
    if not isinstance(device, str | os.PathLike):
        return DeviceSource(device.info.name, f"{__name__}:_given", (device,))
    name = os.fspath(device)
    if name.lower().endswith(".toml") and not name.startswith(ON_PHONE):
        from nncli.tensors.text import read_text  # slow to import, and rarely needed

        with reading(name):
            arguments: tuple[object, ...] = read_text(name), name
        return DeviceSource(Path(name).name, "nncli.devices.profiles:profile_driver", arguments)
    if address := Address.parse(name):
        arguments = address, limits.HANG_SECONDS
        return DeviceSource(name, f"{REMOTE}:open_driver", arguments, address=address)
    for source in sources():
        if source.name == name:
            return source
    fix = suggest(name, (source.name for source in sources())) or "`nncli devices` lists them"
    if "," in name:
        fix = "repeat --device for each one"
    raise BadData(f'there is no device "{name}"', fix)


def _given(driver: Driver) -> Driver:
    return driver


def under_watch(
    devices: Sequence[DeviceSource], hang_timeout: float | None
) -> tuple[list[DeviceSource], float | None]:
    """The devices for a worker, and the worker's own timeout.

    A real device waits out a hang once more to find the operation, so its worker gets longer.
    """
    is_real = any(device.address for device in devices)
    timeout = hang_timeout and hang_timeout * 3 + limits.HANG_SECONDS if is_real else hang_timeout
    return [device.with_hang_timeout(hang_timeout) for device in devices], timeout


def open_device(device: Device) -> Driver:
    return source_of(device).load()


def extension_sources(extensions: Iterable[str]) -> list[DeviceSource]:
    """The devices that may offer any of these extensions."""
    wanted = set(extensions)
    if not wanted:
        return []
    return [s for s in sources() if s.extensions is None or wanted.intersection(s.extensions)]


def installed_extension(name: str) -> Extension:
    """An extension's declarations, from the first installed driver that has them."""
    if name == EXTRA.name:  # which every catalog knows
        return EXTRA
    for extension in _declared_by(extension_sources([name])):
        if extension.name == name:
            return extension
    known = [offered for source in sources() for offered in source.extensions or ()]
    raise BadData(
        f'no installed driver declares the operations of the extension "{name:.60}"',
        (name not in known and suggest(name, known)) or "install a plug-in that does",
    )


def installed_extensions() -> list[Extension]:
    """Those that a phone may offer, and that an installed driver declares."""
    offering = (s for s in sources() if s.extensions != () and not s.in_engine)
    return list({each.name: each for each in _declared_by(offering)}.values())


def _declared_by(offering: Iterable[DeviceSource]) -> Iterator[Extension]:
    for loaded in map(_try_loading, offering):
        if not isinstance(loaded, Unavailable):
            yield from (extension for extension in loaded.info.extensions if extension.operations)


@dataclass(frozen=True)
class Unavailable:
    name: str
    error: NnapiError


def inventory(devices: Sequence[Device] | None = None) -> list[Driver | Unavailable]:
    """Loads the given devices, or else tries to load every device that has a name."""
    if devices is not None:
        return [open_device(device) for device in devices]
    return [_try_loading(source) for source in sources()]


def real_inventory(address: Address) -> list[Driver | Unavailable]:
    """The devices of a phone or a library."""
    found: list[Driver | Unavailable] = resolve_name(f"{REMOTE}:list_drivers")(address)
    return found


def _try_loading(source: DeviceSource) -> Driver | Unavailable:
    try:
        return source.load()
    except NnapiError as error:
        return Unavailable(source.name, error)
