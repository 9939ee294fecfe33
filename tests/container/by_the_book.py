"""A reader and a writer that follow formats/nnm.md, and use nothing from nncli."""

import hashlib
import struct

import msgpack

SIGNATURE = bytes.fromhex("95 a7 6e 6e 6d 0d 0a 1a 0a")


def read(data):
    """The description and the blobs."""
    magic, version, items, description, checksum = msgpack.unpackb(data)
    assert magic == "nnm\r\n\x1a\n" and version in (1, 2, 3)
    assert checksum == hashlib.sha256(data[:-34]).digest()
    return description, items[1::2]


def seal(content):
    return content + b"\xc4\x20" + hashlib.sha256(content).digest()


def head(items=0, version=1):
    return SIGNATURE + b"\xce" + struct.pack(">I", version) + b"\xdd" + struct.pack(">I", items)


def bin32(content):
    return b"\xc6" + struct.pack(">I", len(content)) + content


def write(description, blobs=(), single_floats=True, version=1):
    content = head(2 * len(blobs), version)
    for blob in blobs:
        content += bin32(bytes(-(len(content) + 10) % 64)) + bin32(blob)
    return seal(content + msgpack.packb(description, use_single_float=single_floats))
