"""The systems that a standalone library can be written for."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nncli.compiler.targets import targets_for
from nncli.compiler.targets.arm import AARCH64
from nncli.compiler.targets.target import Target
from nncli.compiler.targets.x86 import X86_64
from nncli.errors import BadData, either

DEFAULT_ISAS = {X86_64: "avx2", AARCH64: "neon"}


@dataclass(frozen=True)
class Platform:
    name: str
    triple: str

    @property
    def architecture(self) -> str:
        return self.name.partition("-")[0]

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    def target(self, isa: str | None = None) -> Target:
        targets = {target.isa: target for target in targets_for(self.architecture)}
        target = targets.get(isa or DEFAULT_ISAS[self.architecture])
        if target is None:
            raise BadData(f"{self.name} has no instruction set {isa}", f"use {either(targets)}")
        return replace(target, machine=replace(target.machine, triple=self.triple))


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("x86_64-linux", "x86_64-unknown-linux-gnu"),
        Platform("aarch64-linux", "aarch64-unknown-linux-gnu"),
        Platform("aarch64-android", "aarch64-unknown-linux-android21"),
        Platform("aarch64-macos", "arm64-apple-macosx11.0"),
        Platform("aarch64-ios", "arm64-apple-ios13.0"),
        Platform("x86_64-windows", "x86_64-pc-windows-gnu"),
    )
}
