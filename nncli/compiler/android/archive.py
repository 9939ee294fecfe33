"""Builds an .aar file."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from nncli.compiler.android.java import class_name, java_class
from nncli.compiler.android.javac import compile_class, find_javac
from nncli.compiler.android.jni import add_native_methods
from nncli.compiler.android.names import require_package
from nncli.compiler.rope import Rope, Spool, chunks_of
from nncli.compiler.standalone.library import Library
from nncli.compiler.standalone.objects import DEFAULT_SETTINGS, LibrarySettings, build_object
from nncli.compiler.standalone.platforms import ALL_ISAS, ANDROID_ARCHIVE, PLATFORMS
from nncli.errors import BadData
from nncli.files import crc32
from nncli.model import Model
from nncli.tensors.labels import LabelFile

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
    tensors: Mapping[str, str]

    @property
    def archive(self) -> Rope:
        return self.files[f"{self.name}.aar"]

    def _is_untouched(self, path: Path) -> bool:
        with path.open("rb") as file:
            return _comment_for(file) == file.read()


def build_archive(
    model: Model,
    package: str = DEFAULT_PACKAGE,
    settings: LibrarySettings = DEFAULT_SETTINGS,
    labels: LabelFile | None = None,
) -> Archive:
    require_package(package)
    if (name := settings.name) in SYSTEM_LIBRARIES:
        raise BadData(f"Android has a lib{name}.so of its own", "choose another --name")
    simple_name, javac, members = class_name(name), find_javac(), dict[str, Rope]()
    full_name = f"{package}.{simple_name}"
    # The suffix keeps its C functions apart from libc's, such as sem_init.
    settings = replace(settings, name=f"{name}_model")
    for abi, platform in ABIS.items():
        target = platform.targets(ALL_ISAS)[-1]
        extend = partial(add_native_methods, target=target, java_class=full_name)
        built = build_object(model, platform, ALL_ISAS, settings, extend)
        library = built.shared_library(f"lib{name}.so", "Java_", ["libc.so"])
        members[f"jni/{abi}/lib{name}.so"] = library
    java = java_class(model, built.interface, package, name, labels)
    classes = compile_class(javac, simple_name, java.source)
    members = {
        "AndroidManifest.xml": Rope(MANIFEST.format(package, name).encode()),
        "classes.jar": Rope(_zipped({path: Rope(each) for path, each in classes.items()})),
        "proguard.txt": Rope(KEEP_RULES.format(full_name, full_name).encode()),
        "R.txt": Rope(),
        f"{simple_name}.java": Rope(java.source.encode()),
        **members,
    }
    files = {f"{name}.aar": Rope(_zipped(members, summed=True))}
    sizes = len(library) - built.weight_bytes, built.weight_bytes, built.interface.workspace_bytes
    return Archive(
        name, ANDROID_ARCHIVE, ALL_ISAS, files, *sizes, full_name, java.signatures, java.tensors
    )


def _zipped(members: Mapping[str, Rope], summed: bool = False) -> Spool:
    """With no trace of the time or the host. If it is `summed`, its comment has its checksum."""
    with (spool := Spool()).appending() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = CHECKSUM % 0 if summed else b""
            for path, content in members.items():
                member = zipfile.ZipInfo(path)
                member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain Unix file
                member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, len(content)
                with archive.open(member, "w") as compressed:
                    compressed.writelines(content.chunks())
        if summed:
            file.write(_comment_for(file))
    return spool


def _comment_for(file: IO[bytes]) -> bytes:
    """The comment that should end the file. This leaves the file at the start of its comment."""
    start = max(file.seek(0, os.SEEK_END) - len(CHECKSUM % 0), 0)
    comment = CHECKSUM % crc32(chunks_of(file, 0, start))
    file.seek(start)
    return comment
