"""Matching `[NAME=]FILE` arguments, and the arrays in an archive, to a model's tensors."""

import re
from collections.abc import Sequence

from nncli.errors import BadData, suggest


def split_name(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    """The name, if the argument begins with a known one and `=`, and the rest."""
    name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default=None)
    return (None, argument) if name is None else (name, argument[len(name) + 1 :])


def unknown_name(role: str, name: str, names: Sequence[str]) -> BadData:
    fix = suggest(name, names) or f"its {role}s are {listed(names)}"
    return BadData(f'the model has no {role} "{name:.80}"', fix)


def listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:8]) + (", …" if len(names) > 8 else "")


def archive_keys(names: Sequence[str]) -> list[str]:
    """The keys for a .npz: the names, or arr_0, arr_1 and so on if any is unsafe as a path."""

    def is_safe(name: str) -> bool:
        return name.isprintable() and not re.search(r"^/|^.:|\\|\.\.|/$", name) and len(name) < 999

    safe = all(map(is_safe, names))
    return list(names) if safe else positional_keys(len(names))


def positional_keys(count: int) -> list[str]:
    """What `numpy.savez` calls arrays that have no name."""
    return [f"arr_{position}" for position in range(count)]
