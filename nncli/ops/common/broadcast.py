"""Broadcasting, as NumPy does it."""

from functools import reduce
from itertools import zip_longest

from nncli.model import Dims, format_shape
from nncli.model.extents import differ, is_fixed
from nncli.ops.value import Value
from nncli.ops.violation import Violation


def broadcast_dims(a: Value, b: Value) -> Dims:
    return _broadcast(a.dims, b.dims, (a.name, b.name))


def broadcast_shapes(*shapes: Dims) -> Dims:
    return reduce(_broadcast, shapes)


def _broadcast(a: Dims, b: Dims, names: tuple[str, str] = ("one shape", "another")) -> Dims:
    """A symbolic extent is taken to equal its partner, and not to be 1."""
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    for one, other in pairs:
        if 1 not in (one, other) and differ(one, other):
            raise Violation(
                f"{names[0]} is {format_shape(a)} and {names[1]} is {format_shape(b)}, "
                f"but to broadcast, extents {one} and {other} must be equal or one of them 1",
                rule="broadcast",
            )
    return tuple(
        other if one == 1 or (other != 1 and is_fixed(other)) else one
        for one, other in reversed(pairs)
    )
