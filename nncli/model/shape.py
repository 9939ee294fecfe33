"""Shapes that may be partly unknown.

NNAPI writes an unknown extent as 0, which collides with an empty tensor. Here it is None, and a
shape of None is an unknown rank.
"""

from collections.abc import Sequence
from typing import cast

from nncli.errors import shortened
from nncli.model.extents import differ

Dims = tuple[int, ...]
Shape = tuple[int | None, ...] | None


def known_dims(shape: Shape) -> Dims | None:
    """The shape, if every extent is known."""
    return None if shape is None or None in shape else cast(Dims, shape)


def agree(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes. See `differ` for symbolic extents."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(
        x is None or y is None or not differ(x, y) for x, y in zip(a, b, strict=True)
    )


def merge(a: Shape, b: Shape) -> Shape:
    """Combines two descriptions of the same tensor's shape, which must agree."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def common(a: Shape, b: Shape) -> Shape:
    """The shape of a tensor that may have either shape. Where they differ, it is unknown."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def format_shape(shape: Sequence[int | None] | None, names: Sequence[str] = ()) -> str:
    """An unknown extent goes by its name in `names`, if it has one."""
    if shape is None:
        return "[...]"
    named = {axis: shortened(name) for axis, name in enumerate(names) if name}
    words = [named.get(axis, "?") if n is None else str(n) for axis, n in enumerate(shape)]
    has_names = any(shape[axis] is None for axis in named)
    return f"[{(', ' if has_names else ',').join(words)}]"
