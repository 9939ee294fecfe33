"""Writes addresses into code. The two architectures' relocation numbers do not overlap."""

from __future__ import annotations

import struct

from nncli.errors import OpFailed

PC32, PLT32, GOTPCREL, GOTPCRELX, REX_GOTPCRELX = 2, 4, 9, 41, 42
PREL32, PAGE, ADD_LOW, JUMP26, CALL26, GOT_PAGE, GOT_LOW = 261, 275, 277, 282, 283, 311, 312
LOAD64_LOW = 286

POINTERS = (1, 257)
"""These need the loader, which alone knows where the file lies."""
CALLS = (PLT32, JUMP26, CALL26)
THROUGH_GOT = {
    GOTPCREL: PC32,
    GOTPCRELX: PC32,
    REX_GOTPCRELX: PC32,
    GOT_PAGE: PAGE,
    GOT_LOW: LOAD64_LOW,
}
"""Each is the other relocation, aimed at a word that holds the symbol's address."""

# The place within a page, in units of what the instruction loads or stores.
_LOW_SHIFTS = {ADD_LOW: 0, 278: 0, 284: 1, 285: 2, LOAD64_LOW: 3, 299: 4}


def relocate(contents: bytearray, offset: int, kind: int, place: int, target: int) -> None:
    """Makes the bytes at `offset`, whose address is `place`, refer to the address `target`."""
    if kind in (PC32, PLT32, PREL32):
        bits = _signed(target - place, 32)
    elif kind in (JUMP26, CALL26):
        bits = _signed(target - place >> 2, 26)
    elif kind == PAGE:
        pages = _signed((target >> 12) - (place >> 12), 21)
        bits = (pages & 3) << 29 | pages >> 2 << 5
    elif kind in _LOW_SHIFTS:
        bits = (target & 0xFFF) >> _LOW_SHIFTS[kind] << 10
    else:
        raise OpFailed(f"cannot link a relocation of type {kind}")
    (word,) = struct.unpack_from("<I", contents, offset)  # LLVM leaves the field zero
    struct.pack_into("<I", contents, offset, word | bits)


def _signed(distance: int, bits: int) -> int:
    if not -(1 << bits - 1) <= distance < 1 << bits - 1:
        raise OpFailed("the code and its data are too large to link")
    return distance & (1 << bits) - 1
