"""Naming a device to a worker that cannot see this machine's files."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from nncli.devices import Driver
from nncli.devices.discovery import open_device
from nncli.files import reading


@dataclass(frozen=True)
class PortableDevice:
    name: str
    profile: bytes | None = None
    driver: Driver | None = None

    @classmethod
    def named(cls, device: str | Driver) -> Self:
        """Describes a device for a worker.

        A profile's content is sent; any other is loaded there by name.
        """
        if not isinstance(device, str):
            return cls(device.info.name, driver=device)
        if not device.lower().endswith(".toml"):
            return cls(device)
        open_device(device)  # so that a mistake in it is reported under the user's own path
        with reading(device):
            return cls(Path(device).name, Path(device).read_bytes())

    def open(self) -> Driver:
        if self.profile is None:
            return open_device(self.driver or self.name)
        with TemporaryDirectory() as folder:
            copy = Path(folder, self.name)
            copy.write_bytes(self.profile)
            return open_device(str(copy))
