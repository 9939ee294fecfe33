"""Where a real device is: `adb:NAME`, `PATH.so:NAME` or `adb:PATH.so:NAME`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nncli.errors import BadData

JIT = "cpu-jit"
ON_PHONE = "adb:"
SYSTEM_LIBRARY = "libneuralnetworks.so"
_IN_LIBRARY = re.compile(r"(.*?\.so(?:\.\d+)*)(?::(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Address:
    on_phone: bool
    library: str = ""  # "" is the phone's own
    device: str = ""

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """None if the name is no address."""
        on_phone, rest = name.startswith(ON_PHONE), name.removeprefix(ON_PHONE)
        if found := _IN_LIBRARY.fullmatch(rest):
            address = cls(on_phone, found[1], found[2] or "")
        elif on_phone or name == "adb":
            address = cls(True, device=rest * on_phone)
        else:
            return None
        if not address.device:
            option = f"--nnapi {name.rstrip(':')}" if address.library else "--adb"
            raise BadData(
                f'"{name}" needs a device, as in {address.of("NAME")}',
                f"`nncli devices {option}` lists them",
            )
        return address

    @classmethod
    def of_library(cls, name: str, on_phone: bool) -> Self:
        return cls(on_phone or name.startswith(ON_PHONE), name.removeprefix(ON_PHONE))

    def __str__(self) -> str:
        return ON_PHONE * self.on_phone + ":".join(filter(None, [self.library, self.device]))

    @property
    def is_jit(self) -> bool:
        return not self.library and self.device == JIT

    @property
    def path(self) -> str:
        """What the loader is given. It looks for a bare name in its own folders, and not here."""
        is_here = not self.on_phone and Path(self.library).is_file()
        return str(Path(self.library).absolute()) if is_here else self.library or SYSTEM_LIBRARY

    def of(self, device: str) -> Self:
        """The address of a device in the same library."""
        # The phone's NNAPI may be nncli's own, which also has a device of that name.
        library = self.library or SYSTEM_LIBRARY * (device == JIT)
        return replace(self, library=library, device=device)
