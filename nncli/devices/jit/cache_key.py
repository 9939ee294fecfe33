"""The key under which a compiled graph is cached: everything that the code depends on."""

from __future__ import annotations

import sys
from weakref import WeakKeyDictionary

from nncli.compiler.targets.target import Target
from nncli.container import digest
from nncli.model import Graph, Model
from nncli.own_code import code_digest

_DIGESTS: WeakKeyDictionary[Graph, bytes] = WeakKeyDictionary()


def cache_key(graph: Graph, target: Target) -> bytes:
    if graph not in _DIGESTS:
        # The digest leaves out which operations are imported, and those keep infinities.
        imported = bytes(o.is_imported for each in graph.family() for o in each.operations)
        _DIGESTS[graph] = digest(Model(graph)) + imported
    machine = (
        sys.platform,
        target.isa,
        target.is_relaxed,
        target.machine,
        sorted(target.instructions),
    )
    return repr((machine, code_digest("compiler", "devices/jit"), _DIGESTS[graph])).encode()
