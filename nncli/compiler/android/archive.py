"""Builds an .aar file in memory."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nncli import limits
from nncli.compiler.android.java import class_name, java_class
from nncli.compiler.android.javac import compile_class, find_javac
from nncli.compiler.android.jni import add_native_methods
from nncli.compiler.android.names import require_package
from nncli.compiler.elf.shared import link_shared
from nncli.compiler.standalone.library import Library
from nncli.compiler.standalone.objects import build_object
from nncli.compiler.standalone.platforms import ALL_ISAS, ANDROID_ARCHIVE, PLATFORMS
from nncli.errors import BadData
from nncli.model import Dims, Model

DEFAULT_PACKAGE = "nncli.models"
ABIS = {"x86_64": PLATFORMS["x86_64-android"], "arm64-v8a": PLATFORMS["aarch64-android"]}
SYSTEM_LIBRARIES = ("android", "c", "dl", "log", "m", "neuralnetworks", "z")

# Each archive of an app needs a package of its own here, though no class is in it.
MANIFEST = """\
<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="{}.lib{}">
  <uses-sdk android:minSdkVersion="21" />
</manifest>
"""
KEEP_RULES = """\
# The library's functions are found by the names of this class and its native methods.
-keep,includedescriptorclasses class {} {{ native <methods>; }}
# Nothing reads this field, which keeps buffers alive while native code uses them.
-keepclassmembers class {} {{ java.nio.Buffer[] inUse; }}
"""
CHECKSUM = b"nncli replaces this file only while it is unchanged: %08x"


@dataclass(frozen=True)
class Archive(Library):
    """The sizes are those for a phone."""

    java_class: str
    signatures: Sequence[str]

    @property
    def archive(self) -> bytes:
        return self.files[f"{self.name}.aar"]

    def _is_untouched(self, path: Path) -> bool:
        content = path.read_bytes()
        return content == _with_checksum(content)


def build_archive(
    model: Model,
    package: str = DEFAULT_PACKAGE,
    name: str = "model",
    max_iterations: int = limits.DEFAULT_LIBRARY_ITERATIONS,
    max_memory: int = limits.WORKING_MEMORY,
    max_shapes: Mapping[str, Dims] | None = None,
) -> Archive:
    require_package(package)
    if name in SYSTEM_LIBRARIES:
        raise BadData(f"Android has a lib{name}.so of its own", "choose another --name")
    simple_name, javac, members = class_name(name), find_javac(), dict[str, bytes]()
    full_name = f"{package}.{simple_name}"
    for abi, platform in ABIS.items():
        target = platform.targets(ALL_ISAS)[-1]
        extend = partial(add_native_methods, target=target, java_class=full_name)
        options = max_iterations, max_memory, max_shapes, extend
        # The suffix keeps its C functions apart from libc's, such as sem_init.
        built = build_object(model, platform, ALL_ISAS, f"{name}_model", *options)
        exports = [symbol for symbol in built.symbols if symbol.startswith("Java_")]
        library = link_shared([built.content], f"lib{name}.so", exports, ["libc.so"])
        members[f"jni/{abi}/lib{name}.so"] = library
    java = java_class(model, built.interface, package, name)
    members = {
        "AndroidManifest.xml": MANIFEST.format(package, name).encode(),
        "classes.jar": _zipped(compile_class(javac, simple_name, java.source)),
        "proguard.txt": KEEP_RULES.format(full_name, full_name).encode(),
        "R.txt": b"",
        f"{simple_name}.java": java.source.encode(),
        **members,
    }
    files = {f"{name}.aar": _with_checksum(_zipped(members, CHECKSUM % 0))}
    sizes = len(library) - built.weight_bytes, built.weight_bytes, built.interface.workspace_bytes
    return Archive(name, ANDROID_ARCHIVE, ALL_ISAS, files, *sizes, full_name, java.signatures)


def _zipped(members: Mapping[str, bytes], comment: bytes = b"") -> bytes:
    """With no trace of the time or the host."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.comment = comment
        for path, content in members.items():
            member = zipfile.ZipInfo(path)
            member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain Unix file
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def _with_checksum(content: bytes) -> bytes:
    """In place of the comment that ends the file."""
    body = content[: -len(CHECKSUM % 0)]
    return body + CHECKSUM % zlib.crc32(body)
