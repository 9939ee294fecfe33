"""A model compiled for each of a library's instruction sets, with one module and one pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from nncli import limits
from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.module import Generated, generate
from nncli.compiler.image import Image
from nncli.compiler.ir.layers import Program
from nncli.compiler.linker import MemoryLayout, link
from nncli.compiler.passes.memory import bytes_spanned
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.maxima import Bounded
from nncli.compiler.standalone.pool import Pool
from nncli.compiler.standalone.repacking import add_recipes, worth_repacking
from nncli.compiler.targets.target import Target
from nncli.errors import BadData
from nncli.graph.schedule import require_memory
from nncli.model.extents import highest, stage_of


@dataclass(frozen=True)
class Variant:
    target: Target
    image: Image
    table: int
    """Where its table starts in the data."""
    recipes: range
    """Where in the data the recipes for its repacked constants lie."""
    suffix: str
    """What ends the name of its `list_kernels`."""
    workspace_bytes: int


@dataclass(frozen=True)
class Variants:
    each: Sequence[Variant]
    """Fastest first."""
    program: Program
    """One of theirs. All have the same inputs, outputs and extents."""
    module: Module
    pool: Pool
    weight_bytes: int


def compile_variants(
    taken: Bounded, targets: Sequence[Target], pool: Pool, max_iterations: int, max_memory: int
) -> Variants:
    if taken.model.relaxed and any(target.has_halves for target in targets):
        targets = [replace(each, is_relaxed=True) for each in targets]  # all share float16 weights
    module, generated, layouts = Module(), list[Generated](), list[MemoryLayout]()
    for target in reversed(targets):  # so that a later one can use an earlier one's kernels
        program = optimize(taken.model.main, target, taken.shapes)
        program = replace(program, assumptions=(*program.assumptions, *taken.assumptions))
        generated.append(generate(program, target, module))
        layouts.append(layout := MemoryLayout.of(generated[-1]))
        _require_bounded(program, layout)
        require_memory(bytes_spanned(layout.arena) + layout.most_slot_bytes, max_memory)
        _require_small(bytes_spanned(layout.constants))

    variants = list[Variant]()
    repacked = worth_repacking([list(layout.constants) for layout in layouts])
    for number, (target, layout) in enumerate(zip(reversed(targets), layouts, strict=True)):
        own = [buffer for buffer in layout.constants if buffer in repacked]
        layout = layout.with_in_arena(own)
        shared = {buffer: pool.add(buffer.stored()) for buffer in layout.constants}
        recipes = add_recipes(pool, {buffer: layout.arena[buffer] for buffer in own})
        before = {buffer: offset - pool.end for buffer, offset in shared.items()}
        layout, suffix = replace(layout, constants={}, shared=before), str(number)
        code = replace(generated[number], module=module)
        image, module = link(code, layout, max_iterations, exported=False, suffix=suffix)
        table, nbytes = pool.append(image.data), image.workspace_bytes + layout.most_slot_bytes
        variants.insert(0, Variant(target, image, table, recipes, suffix, nbytes))
    _require_small(weight_bytes := pool.end - sum(len(each.image.data) for each in variants))
    return Variants(variants, generated[0].program, module, pool, weight_bytes)


def _require_small(weight_bytes: int) -> None:
    if weight_bytes > (most := limits.LIBRARY_WEIGHT_BYTES):
        raise BadData(
            f"its weights take {weight_bytes:,} bytes, but a library holds at most {most:,}"
        )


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
