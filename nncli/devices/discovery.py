"""Finding devices. A driver is imported only when it is needed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name

from nncli.devices.driver import DeviceInfo, Driver
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData, NnapiError, UnavailableDevice, needs_extra, suggest
from nncli.files import PathLike
from nncli.ops import EXTRA, Extension

JIT = "cpu-jit"
ENTRY_POINT_GROUP = "nncli.drivers"


@dataclass(frozen=True)
class DeviceSource:
    """Where a device comes from."""

    name: str
    factory: str  # "module:callable"
    arguments: tuple[object, ...] = ()
    extra: str | None = None
    # The extensions for which it is loaded when no device is named. If None, it must be loaded to
    # find out.
    extensions: tuple[str, ...] | None = ()

    in_engine: bool = False  # it runs another project's native code, which may abort the process

    @property
    def is_plug_in(self) -> bool:
        return self.extensions is None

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
        "nncli.devices.onnxruntime:OnnxRuntimeDriver",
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


def open_device(device: PathLike | Driver) -> Driver:
    """The driver for a device's name, or for the path of a profile."""
    if isinstance(device, os.PathLike):
        device = os.fspath(device)
    if not isinstance(device, str):
        return device
    if device.lower().endswith(".toml"):
        return DeviceSource(device, "nncli.devices.profiles:load_profile", (device,)).load()
    for source in sources():
        if source.name == device:
            return source.load()
    fix = suggest(device, (source.name for source in sources())) or "`nncli devices` lists them"
    if "," in device:
        fix = "repeat --device for each one"
    raise BadData(f'there is no device "{device}"', fix)


def runs_foreign_code(name: str) -> bool:
    """Whether the device is LiteRT, ONNX Runtime or a plug-in, any of which may crash."""
    source = (
        None
        if name.lower().endswith(".toml")
        else next((s for s in sources() if s.name == name), None)
    )
    return source is not None and (source.in_engine or source.is_plug_in)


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
    for source in extension_sources([name]):
        loaded = _try_loading(source)
        for extension in () if isinstance(loaded, Unavailable) else loaded.info.extensions:
            if extension.name == name and extension.operations:
                return extension
    known = [offered for source in sources() for offered in source.extensions or ()]
    raise BadData(
        f'no installed driver declares the operations of the extension "{name:.60}"',
        (name not in known and suggest(name, known)) or "install a plug-in that does",
    )


@dataclass(frozen=True)
class Unavailable:
    name: str
    error: NnapiError


def inventory(devices: Sequence[str | Driver] | None = None) -> list[Driver | Unavailable]:
    """Loads the given devices, or else tries to load every device that has a name."""
    if devices is not None:
        return [open_device(device) for device in devices]
    return [_try_loading(source) for source in sources()]


def _try_loading(source: DeviceSource) -> Driver | Unavailable:
    try:
        return source.load()
    except NnapiError as error:
        return Unavailable(source.name, error)
