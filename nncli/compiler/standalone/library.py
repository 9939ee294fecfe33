"""Builds a library's files in memory, and writes them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from nncli import limits
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.module import generate
from nncli.compiler.linker import MemoryLayout, extent, link
from nncli.compiler.lowering import why_unsupported
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.archive import darwin_archive, gnu_archive, is_untouched_archive
from nncli.compiler.standalone.interface import add_interface
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.standalone.sources import from_template, is_untouched_text, tensor_macros
from nncli.errors import BadData, OpFailed, Problem, ProblemsFound, shortened
from nncli.files import reading, refuse_source, write_atomically
from nncli.folders import in_the_way
from nncli.graph import validate
from nncli.graph.schedule import require_memory
from nncli.model import Model
from nncli.version import __version__


@dataclass(frozen=True)
class Library:
    name: str
    platform: str
    isa: str
    files: dict[str, bytes]
    """By their paths within the output folder."""
    code_bytes: int
    weight_bytes: int
    workspace_bytes: int

    @property
    def archive(self) -> bytes:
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
                file.write(content)
        return list(contents)

    def _is_untouched(self, path: Path) -> bool:
        """Each file holds its own checksum, so it can be committed or copied alone."""
        if path.suffix == ".a":
            return is_untouched_archive(path.read_bytes(), f"{self.name}_run_parallel")
        template = "header.h" if path.suffix == ".h" else path.name
        return is_untouched_text(path.read_text("utf-8", "replace"), template, self.name)


def build_library(
    model: Model,
    platform: Platform,
    isa: str | None = None,
    name: str = "model",
    max_iterations: int = limits.DEFAULT_LIBRARY_ITERATIONS,
    max_memory: int = limits.WORKING_MEMORY,
) -> Library:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise BadData(
            f'the name "{shortened(name)}" cannot start a C identifier',
            "use letters, digits and underscores, with a letter first",
        )
    target, model = platform.target(isa), _compilable(model)
    generated = generate(optimize(model.main, target), target, exported=False)
    layout = MemoryLayout.of(generated)
    require_memory(extent(layout.arena), max_memory)
    if (weight_bytes := extent(layout.constants)) > limits.LIBRARY_WEIGHT_BYTES:
        most = limits.LIBRARY_WEIGHT_BYTES
        raise BadData(
            f"its weights take {weight_bytes:,} bytes, but a library holds at most {most:,}"
        )
    image = link(generated, layout, max_iterations)
    symbols = add_interface(generated, image, name, platform, target)
    object_file = compile_object(generated.module.text(), target.machine)
    header = from_template(
        "header.h",
        name,
        version=__version__,
        platform=platform.name,
        isa=target.isa,
        workspace_bytes=image.workspace_bytes,
        alignment=ALIGNMENT,
        max_iterations=max_iterations,
        inputs=tensor_macros(f"{name.upper()}_INPUT", model.inputs),
        outputs=tensor_macros(f"{name.upper()}_OUTPUT", model.outputs),
    )
    archive = darwin_archive if platform.is_apple else gnu_archive
    files = {f"lib{name}.a": archive(object_file, symbols), f"{name}.h": header.encode()}
    for file in "main.c", "CMakeLists.txt":
        files[f"{name}_example/{file}"] = from_template(file, name).encode()
    code_bytes = len(object_file) - weight_bytes
    sizes = code_bytes, weight_bytes, image.workspace_bytes
    return Library(name, platform.name, target.isa, files, *sizes)


def _compilable(model: Model) -> Model:
    """The model with its shapes inferred, if the compiler takes all of it."""
    validation = validate(model)
    validation.require_valid()
    model, problems = validation.model, list[Problem]()
    unshaped = [name for name, operand in model.inputs.items() if operand.dims is None]
    give_shapes = " ".join(f"--input-shape {shortened(name)}=..." for name in unshaped[:3])
    for index, operation in enumerate(model.main.operations):
        if why := why_unsupported(model.main, operation):
            fix = f"fix the inputs' extents with {give_shapes}" if unshaped else why.fix
            place = str(model.main.place(index))
            problems.append(Problem(place, "compilable", why.reason, fix, operation=index))
    if problems:
        message = "a library must hold the whole model, but the compiler cannot take all of it"
        raise ProblemsFound(message, problems=problems)
    if unshaped:
        raise BadData("an input's extents are unknown", f"fix them with {give_shapes}")
    return model
