"""The key under which a compiled graph is cached: everything that the code depends on."""

from __future__ import annotations

import hashlib
import sys
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

import nncli.compiler
import nncli.graph
import nncli.model
import nncli.ops
import nncli.rewrite
from nncli.compiler.targets.target import Target
from nncli.container import digest
from nncli.model import Graph, Model
from nncli.version import __version__

_DIGESTS: WeakKeyDictionary[Graph, bytes] = WeakKeyDictionary()


def cache_key(graph: Graph, target: Target) -> bytes:
    if graph not in _DIGESTS:
        # The digest leaves out which operations are imported, and those keep infinities.
        imported = bytes(o.is_imported for each in graph.family() for o in each.operations)
        _DIGESTS[graph] = digest(Model(graph)) + imported
    machine = (sys.platform, target.isa, target.machine, sorted(target.instructions))
    return repr((machine, _compiler_version(), _DIGESTS[graph])).encode()


@cache
def _compiler_version() -> bytes:
    """Covers the source itself, so that an edited compiler never meets its old output."""
    checksum = hashlib.sha256(__version__.encode())
    packages = nncli.compiler, nncli.graph, nncli.model, nncli.ops
    folders = (Path(file).parent for file in (__file__, *(str(each.__file__) for each in packages)))
    paths = [path for folder in folders for path in folder.rglob("*.py")]
    for path in sorted([*paths, *Path(nncli.rewrite.__file__).parent.glob("*.py")]):
        checksum.update(path.read_bytes())
    return checksum.digest()
