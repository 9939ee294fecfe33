"""The description as msgpack, within limits that hold for writer and reader alike."""

from typing import Any

import msgpack

from nncli import limits
from nncli.container.records import Fields
from nncli.errors import BadData

# One byte of msgpack can stand for an empty map, which takes 64 in memory.
CONTAINERS = 6 * limits.OPERANDS
ARRAY_ITEMS = 2 * limits.OPERANDS


def pack(description: Fields) -> bytes:
    try:
        packed: bytes = msgpack.packb(description, use_single_float=True)
    except OverflowError as error:
        raise BadData("the model has a number that is too large to store") from error
    except ValueError as error:
        raise BadData(f"the model cannot be stored: {error}") from error
    _require_size(packed)
    return packed


def unpack(packed: bytes | memoryview) -> Any:
    _require_size(packed)
    builder = _Builder()
    try:
        # Skipping allocates nothing, so an array header that overstates its length costs no memory.
        dry_run = msgpack.Unpacker(max_buffer_size=limits.DESCRIPTION_BYTES)
        dry_run.feed(packed)
        dry_run.skip()
        return msgpack.unpackb(
            packed,
            object_pairs_hook=builder.map,
            list_hook=builder.array,
            max_array_len=ARRAY_ITEMS,
            max_map_len=ARRAY_ITEMS,
        )
    except (ValueError, msgpack.UnpackException) as error:
        cause = str(error) or type(error).__name__
        raise BadData(f"the model's description is not valid msgpack ({cause})") from error


def _require_size(packed: bytes | memoryview) -> None:
    if len(packed) > limits.DESCRIPTION_BYTES:
        raise BadData(
            f"the model's description has {len(packed):,} bytes; "
            f"the limit is {limits.DESCRIPTION_BYTES:,}"
        )


class _Builder:
    def __init__(self) -> None:
        self._count = 0

    def array(self, items: list[Any]) -> list[Any]:
        self._count += 1
        if self._count > CONTAINERS:
            raise BadData(f"the model's description has over {CONTAINERS:,} arrays and maps")
        return items

    def map(self, pairs: list[tuple[str, Any]]) -> Fields:
        fields = dict(self.array(pairs))
        if len(fields) != len(pairs):
            raise BadData("a map in the model's description repeats a key")
        return fields
