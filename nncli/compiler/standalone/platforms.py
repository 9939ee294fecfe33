"""The systems that a standalone library can be written for."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nncli.compiler.targets import targets_for
from nncli.compiler.targets.arm import AARCH64
from nncli.compiler.targets.target import Machine, Target
from nncli.compiler.targets.x86 import X86_64
from nncli.errors import BadData, either

ALL_ISAS = "all"
NOT_IN_ALL = {AARCH64: {"portable"}, X86_64: {"avx512"}}
"""Every Arm CPU has `neon`. AVX-512 without VNNI would add 0.2 MB for few CPUs, which have AVX2."""
ANDROID_ARCHIVE = "android-aar"
"""The target that holds both of Android's platforms."""


@dataclass(frozen=True)
class Platform:
    name: str
    triple: str
    default_isa: str = "neon"

    @property
    def architecture(self) -> str:
        return self.name.partition("-")[0]

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    @property
    def machine(self) -> Machine:
        """What every CPU of the architecture has. Only kernels use more."""
        cpu = "x86-64" if self.architecture == X86_64 else "generic"
        return Machine(self.architecture, cpu, triple=self.triple)

    @property
    def function_attributes(self) -> str:
        """Unwind tables, the frame pointers that the platform expects, and branch protection."""
        attributes = ["uwtable"]
        if self.is_apple or self.architecture == AARCH64:
            attributes.append('"frame-pointer"="non-leaf"')
        if self._is_elf and self.architecture == AARCH64:
            attributes += '"branch-target-enforcement"', '"sign-return-address"="non-leaf"'
        return " ".join(attributes)

    @property
    def module_flags(self) -> tuple[str, ...]:
        """They make the GNU property note, without which a linker unprotects the whole program."""
        if not self._is_elf:
            return ()
        if self.architecture == AARCH64:
            return "branch-target-enforcement", "sign-return-address"
        return "cf-protection-branch", "cf-protection-return"

    @property
    def private_linkage(self) -> str:
        """For a symbol that one object file of a library defines for another.

        Hiding one on Windows takes a directive that only MinGW's newer linkers accept.
        """
        return "hidden" if self._is_elf or self.is_apple else "dso_local"

    @property
    def c_libraries(self) -> tuple[str, ...]:
        """Those with the C library, its threads and `dlopen`, on Android or Linux."""
        if "-android" in self.triple:
            return "libc.so", "libdl.so"
        return "libc.so.6", "libdl.so.2", "libpthread.so.0"

    @property
    def loader(self) -> str:
        """What starts a program, on Android or Linux."""
        if "-android" in self.triple:
            return "/system/bin/linker64"
        is_x86 = self.architecture == X86_64
        return "/lib64/ld-linux-x86-64.so.2" if is_x86 else "/lib/ld-linux-aarch64.so.1"

    @property
    def _is_elf(self) -> bool:
        return "-linux-" in self.triple

    def targets(self, isa: str | None = None) -> list[Target]:
        """Fastest first."""
        isa = isa or self.default_isa
        known = [
            replace(each, machine=replace(each.machine, triple=self.triple))
            for each in targets_for(self.architecture)
        ]
        if isa == ALL_ISAS:
            useful = [each for each in known if each.isa not in NOT_IN_ALL[self.architecture]]
            return [replace(each, shares_weights=True) for each in useful]
        if chosen := [each for each in known if each.isa == isa]:
            return chosen
        names = [*(each.isa for each in known), ALL_ISAS]
        raise BadData(f"{self.name} has no instruction set {isa}", f"use {either(names)}")


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("x86_64-linux", "x86_64-unknown-linux-gnu", "avx2"),
        Platform("aarch64-linux", "aarch64-unknown-linux-gnu"),
        Platform("aarch64-android", "aarch64-unknown-linux-android21"),
        Platform("x86_64-android", "x86_64-unknown-linux-android21", "portable"),
        Platform("aarch64-macos", "arm64-apple-macosx11.0"),
        Platform("aarch64-ios", "arm64-apple-ios13.0"),
        Platform("aarch64-ios-simulator", "arm64-apple-ios14.0-simulator"),
        Platform("x86_64-windows", "x86_64-pc-windows-gnu", "avx2"),
    )
}
