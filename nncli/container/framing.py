"""The outer layer of a .nnm file: signature, version, aligned blobs and checksum."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from nncli import limits
from nncli.container.packing import pack, unpack
from nncli.container.reading import model_from
from nncli.container.versions import VERSION, lowest_version
from nncli.container.writing import describe
from nncli.errors import BadData
from nncli.model import Model

SIGNATURE = b"\x95\xa7nnm\r\n\x1a\n"  # an array of five, and the string that is its first item
ALIGNMENT = 64

_HEADER = struct.Struct(">BI")  # a msgpack tag with a 32-bit number
_UINT32, _BIN32, _ARRAY32 = 0xCE, 0xC6, 0xDD
_CHECKSUM_HEADER = b"\xc4\x20"
_TRAILER_BYTES = len(_CHECKSUM_HEADER) + hashlib.sha256().digest_size


def _unsealed(
    model: Model, with_source: bool = True, every_original: bool = False
) -> Iterator[bytes | memoryview]:
    """Yields the file's bytes up to the checksum."""
    description, blobs = describe(model, with_source, every_original)
    version = lowest_version(model, description) if with_source else 1
    head = SIGNATURE + _HEADER.pack(_UINT32, version) + _HEADER.pack(_ARRAY32, 2 * len(blobs))
    yield head
    position = len(head)
    for blob in blobs:
        if len(blob) > limits.OPERAND_BYTES:
            limit = f"the limit is {limits.OPERAND_BYTES:,}"
            raise BadData(f"a constant has {len(blob):,} bytes; {limit}")
        lead = _padding(position) + _HEADER.pack(_BIN32, len(blob))
        yield lead
        yield blob
        position += len(lead) + len(blob)
    yield pack(description)


def _padding(position: int) -> bytes:
    """The padding item that, at this position, aligns the content of the next blob."""
    length = -(position + 2 * _HEADER.size) % ALIGNMENT
    return _HEADER.pack(_BIN32, length) + bytes(length)


def digest(model: Model) -> bytes:
    """Identifies a model, apart from facts about its source.

    The names of extents count, since a compiler may take those of one name to be equal.
    """
    return _checksum(_unsealed(model, with_source=False))


def _checksum(content: Iterable[bytes | memoryview]) -> bytes:
    checksum = hashlib.sha256()
    for piece in content:
        checksum.update(piece)
    return checksum.digest()


def pieces(model: Model, every_original: bool = False) -> list[bytes | memoryview]:
    """The file's bytes, without a copy of any large constant."""
    content = list(_unsealed(model, every_original=every_original))
    return [*content, _CHECKSUM_HEADER + _checksum(content)]


def write(model: Model, file: BinaryIO) -> None:
    """Writes `pieces`. Summing them takes about as long, so another thread does that meanwhile."""
    from concurrent.futures import ThreadPoolExecutor  # reading a file need not wait for it

    content = list(_unsealed(model))
    with ThreadPoolExecutor(1) as other_thread:
        checksum = other_thread.submit(_checksum, content)
        file.writelines(content)
    file.write(_CHECKSUM_HEADER + checksum.result())


def dumps(model: Model, every_original: bool = False) -> bytes:
    """`every_original` also keeps the source's operators that are not dynamic-range."""
    return b"".join(pieces(model, every_original))


def decode(data: bytes | memoryview, is_verified: bool = False) -> Model:
    """The model in a file's bytes. Its large constants are views of `data`.

    `is_verified` skips the checksum, for bytes that have just passed another.
    """
    view = memoryview(data)
    if view[: len(SIGNATURE)] != SIGNATURE:
        raise BadData("not a .nnm file: it does not begin with the .nnm signature")
    content, trailer = view[:-_TRAILER_BYTES], view[-_TRAILER_BYTES:]
    version, position = _number(view, len(SIGNATURE), _UINT32)
    if version > VERSION:
        raise BadData(
            f"the file has format version {version}, newer than this nncli's {VERSION}",
            "upgrade nncli; if it is up to date, the file is damaged",
        )
    if not is_verified and trailer != _CHECKSUM_HEADER + hashlib.sha256(content).digest():
        raise BadData("the checksum does not match: the file is damaged, cut short or added to")
    if version < 1:
        raise BadData(f"there is no format version {version}")
    blobs, position = _blobs(content, position)
    return model_from(unpack(content[position:]), blobs, version)


def _blobs(content: memoryview, position: int) -> tuple[list[memoryview], int]:
    count, position = _number(content, position, _ARRAY32)
    if count % 2:
        raise BadData(f"the blob array has {count} items, but must have them in pairs")
    if count > 2 * limits.OPERANDS:
        raise BadData(f"the file has {count // 2:,} blobs; the limit is {limits.OPERANDS:,}")
    blobs = []
    for number in range(count // 2):
        padding = _padding(position)
        if content[position : position + len(padding)] != padding:
            raise BadData(f"blob {number} is not padded to a multiple of {ALIGNMENT} bytes")
        length, start = _number(content, position + len(padding), _BIN32)
        position = start + length
        if position > len(content):
            raise BadData(f"blob {number} claims {length:,} bytes, more than the file has")
        blobs.append(content[start:position])
    return blobs, position


def _number(view: memoryview, position: int, tag: int) -> tuple[int, int]:
    end = position + _HEADER.size
    if end > len(view) or view[position] != tag:
        raise BadData(f"the file is damaged or cut short at byte {min(position, len(view))}")
    return _HEADER.unpack_from(view, position)[1], end
