"""Numbers, lists and tensors as people read them."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from nncli.graph.description import TensorDescription
from nncli.model import format_shape, readable_type, short_type


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def byte_size(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def magnitude(count: float) -> str:
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f}"


def duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    amount = seconds / size
    return f"{amount:.{2 if amount < 10 else 1 if amount < 100 else 0}f} {unit}"


def share(part: float, whole: float) -> str:
    """A percentage that reads 0% only for none, and 100% only for all."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def listed(items: Iterable[object], most: int = 8) -> str:
    words = list(map(str, items))
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def index_ranges(indexes: Iterable[int], most: int = 6) -> str:
    """Ascending indexes with their runs joined: 0-3, 7."""
    runs = groupby(enumerate(indexes), key=lambda pair: pair[1] - pair[0])
    spans = [[index for _, index in run] for _, run in runs]
    words = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans[:most]]
    rest = sum(map(len, spans[most:]))
    return ", ".join(words) + (f" and {rest:,} more" if rest else "")


def tallied(counts: Mapping[str, int], most: int) -> str:
    """Types of operation, each with its count."""
    return listed((short_type(kind) + f" ×{n:,}" * (n > 1) for kind, n in counts.items()), most)


def tensor_type(tensor: TensorDescription) -> str:
    """The type, shape and quantization in one phrase."""
    is_scalar = tensor.shape == () and not tensor.type.startswith("TENSOR_")
    type = readable_type(tensor.type)
    written = type if is_scalar else f"{type} {format_shape(tensor.shape, tensor.extent_names)}"
    if tensor.channels:
        return f"{written}, a scale for each index of axis {tensor.channels.axis}"
    if tensor.scale:
        return f"{written}, scale {tensor.scale:.6g}, zero point {tensor.zero_point}"
    return written
