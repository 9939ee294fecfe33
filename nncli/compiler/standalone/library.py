"""Builds a library's files in memory, and writes them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from nncli import limits
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.module import generate
from nncli.compiler.ir.layers import Program
from nncli.compiler.linker import MemoryLayout, extent, link
from nncli.compiler.lowering import KNOWN_LATE, refusals
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.archive import darwin_archive, gnu_archive, is_untouched_archive
from nncli.compiler.standalone.interface import add_interface, with_data
from nncli.compiler.standalone.maxima import Bounded, bounded
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.standalone.sources import (
    from_template,
    is_untouched_text,
    resizing_declarations,
    tensor_macros,
)
from nncli.errors import BadData, OpFailed, Problem, ProblemsFound, shortened
from nncli.files import reading, refuse_source, write_atomically
from nncli.folders import in_the_way
from nncli.graph import validate
from nncli.graph.schedule import require_memory
from nncli.model import Dims, Model
from nncli.model.extents import highest, stage_of
from nncli.rewrite.resizing import at_default_size
from nncli.version import __version__

FIX_SHAPES = "fix the inputs' extents with --input-shape, in place of --max-shape"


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
    max_shapes: Mapping[str, Dims] | None = None,
) -> Library:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise BadData(
            f'the name "{shortened(name)}" cannot start a C identifier',
            "use letters, digits and underscores, with a letter first",
        )
    target, taken = platform.target(isa), _compilable(model, max_shapes or {})
    model, program = taken.model, optimize(taken.model.main, target, taken.shapes)
    program = replace(program, assumptions=(*program.assumptions, *taken.assumptions))
    generated = generate(program, target)
    layout = MemoryLayout.of(generated)
    _require_bounded(program, layout)
    require_memory(extent(layout.arena) + layout.most_slot_bytes, max_memory)
    if (weight_bytes := extent(layout.constants)) > limits.LIBRARY_WEIGHT_BYTES:
        most = limits.LIBRARY_WEIGHT_BYTES
        raise BadData(
            f"its weights take {weight_bytes:,} bytes, but a library holds at most {most:,}"
        )
    image, module = link(generated, layout, max_iterations, exported=False)
    symbols = add_interface(module, program, image, name, platform, target)
    object_file = with_data(compile_object(module.text(), target.machine), image)
    workspace_bytes = image.workspace_bytes + layout.most_slot_bytes
    header = from_template(
        "header.h",
        name,
        version=__version__,
        platform=platform.name,
        isa=target.isa,
        workspace_bytes=workspace_bytes,
        alignment=ALIGNMENT,
        max_iterations=max_iterations,
        inputs=tensor_macros(f"{name.upper()}_INPUT", model.inputs, program.inputs),
        outputs=tensor_macros(f"{name.upper()}_OUTPUT", model.outputs, program.outputs),
        resizing=resizing_declarations(name, program) if program.is_open else "",
    )
    archive = darwin_archive if platform.is_apple else gnu_archive
    files = {f"lib{name}.a": archive(object_file, symbols), f"{name}.h": header.encode()}
    example = "resizing_main.c" if program.is_open else "main.c"
    for file, template in ("main.c", example), ("CMakeLists.txt", "CMakeLists.txt"):
        files[f"{name}_example/{file}"] = from_template(template, name).encode()
    code_bytes = len(object_file) - weight_bytes
    sizes = code_bytes, weight_bytes, workspace_bytes
    return Library(name, platform.name, target.isa, files, *sizes)


def _compilable(model: Model, max_shapes: Mapping[str, Dims]) -> Bounded:
    """The model with its shapes inferred, if the compiler takes all of it."""
    validation = validate(model if max_shapes else at_default_size(model))
    validation.require_valid()
    taken, problems = bounded(validation.model, max_shapes), list[Problem]()
    main = taken.model.main
    is_open = any(operand.dims is None for operand in main.select(main.inputs))
    for index, why in enumerate(refusals(main, taken.shapes)):
        if why:
            fix = FIX_SHAPES if is_open and why.cause == KNOWN_LATE else why.fix
            place = str(main.place(index))
            problems.append(Problem(place, "compilable", why.reason, fix, operation=index))
    if problems:
        message = "a library must hold the whole model, but the compiler cannot take all of it"
        raise ProblemsFound(message, problems=problems)
    return taken


def _require_bounded(program: Program, layout: MemoryLayout) -> None:
    buffers = (*(view.buffer for view in program.outputs), *chain(*layout.slots))
    too_large = [each for each in buffers if highest(each.nbytes) > limits.OPERAND_BYTES]
    if any(stage_of(buffer.size) for buffer in too_large):
        raise BadData(
            "the data decides the size of a tensor, so a library cannot set memory aside for it",
            "ship the model as .tflite",
        )
    if too_large:
        most = limits.OPERAND_BYTES
        raise BadData(f"a tensor could take more than {most:,} bytes", "lower --max-shape")
