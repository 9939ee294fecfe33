"""Compiles a whole model to one object file and its data, and describes their interface."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from nncli import limits
from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.elf.linking import Bulk, link_shared
from nncli.compiler.ir.layers import Program
from nncli.compiler.lowering import KNOWN_LATE, refusals
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.rope import Rope
from nncli.compiler.standalone.interface import add_interface
from nncli.compiler.standalone.maxima import Bounded, bounded
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.standalone.pool import Pool
from nncli.compiler.standalone.state import State
from nncli.compiler.standalone.variants import compile_variants
from nncli.container.state import streaming
from nncli.errors import BadData, Problem, ProblemsFound, shortened
from nncli.graph import validate
from nncli.model import Dims, Model, Operand
from nncli.rewrite.resizing import at_default_size

FIX_SHAPES = "fix the inputs' extents with --input-shape, in place of --max-shape"


@dataclass(frozen=True)
class Interface:
    """What a caller of `NAME_init`, `NAME_run` and the others must know."""

    name: str
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]
    program: Program
    """Its `inputs` and `outputs` have the tensors' shapes, and `given` lists the open extents. If
    it `is_open`, there are `NAME_resize`, `NAME_input_shape` and `NAME_output_shape`."""
    workspace_bytes: int
    has_state: bool
    """Whether there is `NAME_reset`."""


@dataclass(frozen=True)
class LibrarySettings:
    name: str = "model"
    max_iterations: int = limits.DEFAULT_LIBRARY_ITERATIONS
    max_memory: int = limits.WORKING_MEMORY
    max_shapes: Mapping[str, Dims] = field(default_factory=dict)


DEFAULT_SETTINGS = LibrarySettings()


@dataclass(frozen=True)
class ModelCode:
    object_file: bytes
    symbols: Sequence[str]
    """Those that the object file exports."""
    data: Rope
    """The weights and tables, which the object file imports as `data_symbol`."""
    data_symbol: str
    interface: Interface
    isa: str
    weight_bytes: int

    def shared_library(self, file_name: str, prefix: str, needed: Sequence[str]) -> Rope:
        """An ELF file that exports the symbols with this prefix."""
        exports = [symbol for symbol in self.symbols if symbol.startswith(prefix)]
        data = Bulk(self.data_symbol, self.data, ALIGNMENT)
        return link_shared([self.object_file], file_name, exports, needed, data)


Extension = Callable[[Module, Interface], Sequence[str]]
"""Adds functions, which may call the library's. Returns the symbols that it exports."""


def build_object(
    model: Model,
    platform: Platform,
    isa: str | None = None,
    settings: LibrarySettings = DEFAULT_SETTINGS,
    extend: Extension | None = None,
) -> ModelCode:
    name = settings.name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise BadData(
            f'the name "{shortened(name)}" cannot start a C identifier',
            "use letters, digits and underscores, with a letter first",
        )
    targets, whole = platform.targets(isa), streaming(model)
    taken = _compilable(whole.model, settings.max_shapes)
    pool = Pool(f"{name}.weights")  # no C program can define this name
    variants = compile_variants(taken, targets, pool, settings.max_iterations, settings.max_memory)
    module, state = variants.module, State(variants, whole.initial)
    symbols, program = add_interface(variants, state, name, platform), state.program
    inputs = dict(islice(taken.model.inputs.items(), len(program.inputs)))
    outputs = dict(islice(taken.model.outputs.items(), len(program.outputs)))
    interface = Interface(name, inputs, outputs, program, state.workspace_bytes, state.nbytes > 0)
    symbols += extend(module, interface) if extend else ()
    attributes = platform.function_attributes
    if len(targets) > 3:  # this takes a tenth off x86-64's code, and costs under 3% in time
        attributes += " optsize"
    text = module.text(attributes, platform.module_flags)
    code, isa = compile_object(text, platform.machine), isa or platform.default_isa
    return ModelCode(
        code, symbols, pool.content, pool.symbol, interface, isa, variants.weight_bytes
    )


def _compilable(model: Model, max_shapes: Mapping[str, Dims]) -> Bounded:
    """The model with its shapes inferred, if the compiler takes all of it."""
    validation = validate(model if max_shapes else at_default_size(model))
    validation.require_valid()
    taken, problems = bounded(validation.model, max_shapes), list[Problem]()
    main = taken.model.main
    is_open = main.has_open_inputs
    for index, why in enumerate(refusals(main, taken.shapes)):
        if why:
            fix = FIX_SHAPES if is_open and why.cause == KNOWN_LATE else why.fix
            place = str(main.place(index))
            problems.append(Problem(place, "compilable", why.reason, fix, operation=index))
    if problems:
        message = "a library must hold the whole model, but the compiler cannot take all of it"
        raise ProblemsFound(message, problems=problems)
    return taken
