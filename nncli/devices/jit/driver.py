"""The driver. It imports the compiler only for a graph that is not in the cache."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from weakref import WeakKeyDictionary

from nncli.compiler.targets.target import Target
from nncli.devices.driver import (
    Cache,
    Capability,
    Cost,
    DeviceInfo,
    DeviceType,
    Options,
    Performance,
    Refusal,
)
from nncli.devices.jit.artifact import Artifact
from nncli.devices.jit.cache_key import cache_key
from nncli.devices.jit.host import chosen_target
from nncli.devices.jit.prepared import JitPrepared, PreparedByRank
from nncli.graph.schedule import require_memory
from nncli.model import Graph
from nncli.ops import EXTRA
from nncli.version import __version__


def cores() -> int:
    """How many cores this process may use. More threads than that would only take turns."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compiler_refusals(graph: Graph) -> list[Refusal | None]:
    from nncli.compiler.lowering import refusals

    return [Refusal(why.reason, why.cause, why.fix) if why else None for why in refusals(graph)]


class JitDriver:
    capabilities = (
        Capability.CACHING
        | Capability.FOLDING
        | Capability.PROFILING
        | Capability.SPECIALIZING
        | Capability.WELL_FORMED_OUTPUTS
    )

    def __init__(self, target: Target | None = None) -> None:
        if find_spec("llvmlite") is None:
            raise ModuleNotFoundError("No module named 'llvmlite'")
        self.target = target or chosen_target()
        self.info = DeviceInfo(
            "cpu-jit",
            DeviceType.CPU,
            __version__,
            extensions=(EXTRA,),
            performance=Performance(Cost(time=0.1, power=0.1)),
            exact=True,
            description=f"compiles to vector code for this CPU ({self.target.isa})",
        )
        self._found: WeakKeyDictionary[Graph, tuple[Target, memoryview]] = WeakKeyDictionary()

    def supports(self, graph: Graph) -> list[Refusal | None]:
        return compiler_refusals(graph)

    def has_compiled(self, graph: Graph, cache: Cache) -> bool:
        for target in dict.fromkeys([self.target, self.target.relaxed()]):
            if (content := cache.get(cache_key(graph, target))) is not None:
                self._found[graph] = target, content
                return True
        return False

    def prepare(self, graph: Graph, options: Options) -> JitPrepared | PreparedByRank:
        if any(operand.shape is None for operand in graph.select(graph.inputs)):
            return PreparedByRank(graph, partial(self._prepare, options=options))
        return self._prepare(graph, options)

    def _prepare(self, graph: Graph, options: Options) -> JitPrepared:
        cache, target = options.cache, self.target.relaxed() if options.relaxed else self.target
        found_for, content = self._found.pop(graph, (None, None))
        if found_for != target:
            content = None if cache is None else cache.get(cache_key(graph, target))
        if content is not None:
            artifact = Artifact.from_bytes(content)
            require_memory(artifact.working_bytes, options.max_memory)
        else:
            artifact = self.compile(graph, target, options.max_memory)
            if cache is not None:
                cache.put(cache_key(graph, target), artifact.to_bytes())
        return JitPrepared(artifact, graph, replace(options, threads=min(options.threads, cores())))

    def compile(self, graph: Graph, target: Target, max_memory: int) -> Artifact:
        from nncli.devices.jit.compilation import compile_graph

        return compile_graph(graph, target, max_memory)
