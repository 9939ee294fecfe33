"""A checksum of nncli's own source, so that edited code never meets its old output in the cache."""

import hashlib
import os
from functools import cache
from pathlib import Path

from nncli.version import __version__

_ROOT = Path(__file__).parent
_SHARED = ("model", "ops", "graph", "container")  # whatever works on a model depends on these


def code_digest(*packages: str) -> bytes:
    """Of these packages, such as "devices/jit", and of all that every package builds on."""
    trees = (_tree_digest(f"{_ROOT}/{package}") for package in (*_SHARED, *packages))
    loose = (_modules_digest(f"{_ROOT}/{folder}") for folder in ("", "rewrite"))
    return hashlib.sha256(b"".join([__version__.encode(), *trees, *loose])).digest()


@cache
def _tree_digest(top: str) -> bytes:
    folders = (each.path for each in os.scandir(top) if each.is_dir() and each.name[0] != "_")
    return b"".join([_modules_digest(top), *map(_tree_digest, sorted(folders))])


@cache
def _modules_digest(folder: str) -> bytes:
    checksum = hashlib.sha256()
    for path in sorted(each.path for each in os.scandir(folder) if each.name.endswith(".py")):
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib takes twice as long)
            checksum.update(file.read())
    return checksum.digest()
