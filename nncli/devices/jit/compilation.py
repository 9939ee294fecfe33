"""From a graph to an artifact. Only this module loads the compiler and LLVM."""

from __future__ import annotations

from functools import cache, lru_cache

from nncli.compiler.codegen.entry_points import add_entry_points
from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.module import Generated, generate
from nncli.compiler.codegen.thread_pool import add_thread_pool
from nncli.compiler.linker import MemoryLayout, link
from nncli.compiler.passes.memory import bytes_spanned
from nncli.compiler.pipeline import optimize
from nncli.compiler.targets.target import Target
from nncli.devices.jit.artifact import Artifact
from nncli.devices.jit.pages import zeroed
from nncli.graph.schedule import require_memory
from nncli.model import Graph
from nncli.model.extents import stage_of

SMALL_MODULE = 2**18  # characters of LLVM IR
# Checks compile each operation alone, and a model's layers often differ only in their weights.
_recent_object = lru_cache(maxsize=64)(compile_object)


def compile_graph(graph: Graph, target: Target, max_memory: int) -> Artifact:
    return assemble(generate(optimize(graph, target), target), target, max_memory)


def assemble(generated: Generated, target: Target, max_memory: int) -> Artifact:
    layout = MemoryLayout.of(generated)
    outputs = generated.program.outputs
    working_bytes = bytes_spanned(layout.arena) + sum(
        y.buffer.nbytes for y in outputs if y.is_fixed
    )
    require_memory(working_bytes, max_memory)
    image, module = link(generated, layout, allocate=zeroed)
    text = module.text()
    compile = _recent_object if len(text) <= SMALL_MODULE else compile_object
    return Artifact(
        kernels=compile(text, target.machine),
        runtime=_runtime(target),
        workspace_bytes=image.workspace_bytes,
        working_bytes=working_bytes,
        is_open=generated.program.is_open,
        extents_word=image.extents_word,
        shapes_word=image.shapes_word,
        outputs=[(y.rank, stage_of(*y.shape)) for y in outputs],
        origins=[call.origins for call in generated.calls],
        loops=generated.loops,
        data=image.data,
    )


@cache
def _runtime(target: Target) -> bytes:
    module = Module()
    add_entry_points(module, exported=True)
    add_thread_pool(module, target)
    return compile_object(module.text(), target.machine)
