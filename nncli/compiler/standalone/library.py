"""Builds a library's files, and writes them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.rope import Rope
from nncli.compiler.standalone.archive import (
    CODE,
    DATA,
    Member,
    darwin_archive,
    gnu_archive,
    is_untouched_archive,
)
from nncli.compiler.standalone.data_object import data_object
from nncli.compiler.standalone.objects import DEFAULT_SETTINGS, LibrarySettings, build_object
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.standalone.sources import (
    from_template,
    is_untouched_text,
    resizing_declarations,
    state_declarations,
    tensor_macros,
)
from nncli.errors import BadData, OpFailed
from nncli.files import reading, refuse_source, write_atomically
from nncli.folders import in_the_way
from nncli.model import Model
from nncli.version import __version__

SYSTEM_HEADERS = ("features", "jni", "stdarg", "stddef", "stdint", "stdio", "stdlib", "time")
"""The example or any JNI code includes these, and would find the library's header first."""


@dataclass(frozen=True)
class Library:
    name: str
    platform: str
    isa: str
    files: dict[str, Rope]
    """By their paths within the output folder."""
    code_bytes: int
    weight_bytes: int
    workspace_bytes: int

    @property
    def archive(self) -> Rope:
        return self.files[f"lib{self.name}.a"]

    def write(self, folder: Path) -> list[Path]:
        contents = {folder / relative: content for relative, content in self.files.items()}
        for path in contents:
            refuse_source(path)
            with reading(path):
                if path.exists() and not (path.is_file() and self._is_untouched(path)):
                    raise in_the_way(path, "nncli did not write, or which has changed since")
        for path, content in contents.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise OpFailed(f"cannot make the folder {path.parent}: {error.strerror}") from error
            with write_atomically(path) as file:
                file.writelines(content.chunks())
        return list(contents)

    def _is_untouched(self, path: Path) -> bool:
        """Each file holds its own checksum, so it can be committed or copied alone."""
        if path.suffix == ".a":
            with path.open("rb") as file:
                return is_untouched_archive(file, f"{self.name}_run_parallel")
        template = "header.h" if path.suffix == ".h" else path.name
        return is_untouched_text(path.read_text("utf-8", "replace"), template, self.name)


def build_library(
    model: Model,
    platform: Platform,
    isa: str | None = None,
    settings: LibrarySettings = DEFAULT_SETTINGS,
) -> Library:
    name = settings.name
    if name.lower() in SYSTEM_HEADERS:  # some file systems ignore case
        raise BadData(f"{name}.h would hide the system's header", "choose another --name")
    built = build_object(model, platform, isa, settings)
    interface, program = built.interface, built.interface.program
    resizing = resizing_declarations(name, program) if program.is_open else ""
    header = from_template(
        "header.h",
        name,
        version=__version__,
        platform=platform.name,
        isa=built.isa,
        workspace_bytes=interface.workspace_bytes,
        alignment=ALIGNMENT,
        max_iterations=settings.max_iterations,
        inputs=tensor_macros(f"{name.upper()}_INPUT", interface.inputs, program.inputs),
        outputs=tensor_macros(f"{name.upper()}_OUTPUT", interface.outputs, program.outputs),
        further=resizing + (state_declarations(name) if interface.has_state else ""),
    )
    archive = darwin_archive if platform.is_apple else gnu_archive
    members = [
        Member(CODE, Rope(built.object_file), built.symbols),
        Member(DATA, data_object(built.data_symbol, built.data, platform), [built.data_symbol]),
    ]
    files = {f"lib{name}.a": archive(members), f"{name}.h": Rope(header.encode())}
    example = "resizing_main.c" if program.is_open else "main.c"
    for file, template in ("main.c", example), ("CMakeLists.txt", "CMakeLists.txt"):
        files[f"{name}_example/{file}"] = Rope(from_template(template, name).encode())
    code_bytes = sum(len(member.content) for member in members) - built.weight_bytes
    sizes = code_bytes, built.weight_bytes, interface.workspace_bytes
    return Library(name, platform.name, built.isa, files, *sizes)
