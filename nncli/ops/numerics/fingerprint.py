"""FarmHash's Fingerprint64, which defines LSH_PROJECTION, for many keys of one length at once.

The algorithm and its constants are those of Google's FarmHash library: a fixed recipe of wrapping
64-bit arithmetic, with a branch for each range of lengths.
"""

import numpy as np

from nncli.model import Array

K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
WORD = 2**64
BLOCK = 64


def fingerprint64(keys: Array) -> Array:
    """Hashes keys of bytes [..., length], with a length of at least 4, to uint64 [...]."""
    length = keys.shape[-1]
    if length > BLOCK:
        return _long(keys)
    multiplier = (K2 + 2 * length) % WORD
    if length < 8:
        first, last = _read(keys, 0, 4), _read(keys, -4, 4)
        return _combine((first << 3) + length, last, multiplier)
    if length <= 16:
        first, last = _read(keys, 0) + K2, _read(keys, -8)
        u = _rotate(last, 37) * multiplier + first
        return _combine(u, (_rotate(first, 25) + last) * multiplier, multiplier)

    first = _read(keys, 0) * (K1 if length <= 32 else K2)
    words = first, _read(keys, 8), _read(keys, -8) * multiplier, _read(keys, -16) * K2
    u, v = _fold(*words, K2)
    digest = _combine(u, v, multiplier)
    if length <= 32:
        return digest
    head = _read(keys, 16) * multiplier, _read(keys, 24)
    tail = (u + _read(keys, -32)) * multiplier, (digest + _read(keys, -24)) * multiplier
    return _combine(*_fold(*head, *tail, first), multiplier)


def _read(keys: Array, offset: int, size: int = 8) -> Array:
    start = offset % keys.shape[-1]
    field = np.ascontiguousarray(keys[..., start : start + size])
    return field.view(f"<u{size}")[..., 0].astype(np.uint64)


def _rotate(words: Array, bits: int) -> Array:
    return np.asarray(words >> bits | words << (64 - bits))


def _spread(words: Array) -> Array:
    return np.asarray(words ^ words >> 47)


def _combine(u: Array, v: Array, multiplier: Array | int) -> Array:
    mixed = _spread((u ^ v) * multiplier)
    return _spread((v ^ mixed) * multiplier) * multiplier


def _fold(a: Array, b: Array, c: Array, d: Array, salt: Array | int) -> tuple[Array, Array]:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + salt, 18) + c


def _absorb(words: list[Array], a: Array, b: Array) -> tuple[Array, Array]:
    start = a + words[0]
    end = start + words[1] + words[2]
    return end + words[3], _rotate(b + start + words[3], 21) + _rotate(end, 44) + start


def _long(keys: Array) -> Array:
    length = keys.shape[-1]
    zero = np.zeros(keys.shape[:-1], np.uint64)
    x = _read(keys, 0) + 81 * K2 % WORD
    y = zero + (81 * K1 + 113) % WORD
    z = _spread(y * K2 + 113) * K2
    v = w = (zero, zero)
    multiplier, weight = zero + K1, 1
    # The last block is the last 64 bytes, even where it overlaps the one before.
    for start in [*range(0, length - BLOCK, BLOCK), -BLOCK]:
        if start < 0:
            multiplier, weight = ((z & 0xFF) << 1) + K1, 9
            w = (w[0] + (length - 1) % BLOCK, w[1])
            v = (v[0] + w[0], v[1])
            w = (w[0] + v[0], w[1])
        words = [_read(keys, start + offset) for offset in range(0, BLOCK, 8)]
        x = _rotate(x + y + v[0] + words[1], 37) * multiplier ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * multiplier + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * multiplier
        v, w = (
            _absorb(words[:4], v[1] * multiplier, x + w[0]),
            _absorb(words[4:], z + w[1], y + words[2]),
        )
        x, z = z, x
    left = _combine(v[0], w[0], multiplier) + _spread(y) * K0 + z
    return _combine(left, _combine(v[1], w[1], multiplier) + x, multiplier)
