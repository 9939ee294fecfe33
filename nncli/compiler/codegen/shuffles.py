"""Reading elements that are not neighbours, with whole vectors and shuffles."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.compiler.codegen.primitives import zip_halves
from nncli.compiler.codegen.values import Pointer, Value, concatenate
from nncli.compiler.targets.target import SHUFFLE_BYTES
from nncli.model.extents import is_fixed

LONGEST_SHUFFLED_STRIDE = 4


def is_shuffled(stride: int) -> bool:
    """Whether elements this far apart are close enough to be read as whole vectors."""
    return is_fixed(stride) and abs(stride) <= LONGEST_SHUFFLED_STRIDE


def load_strided(pointer: Pointer, lanes: int, stride: int) -> Value:
    """As `Pointer.load`. It may read what lies between the elements, but nothing beyond them."""
    fills_registers = lanes * pointer.dtype.itemsize % SHUFFLE_BYTES == 0
    if stride in (0, 1) or not (is_shuffled(stride) and fills_registers):
        return pointer.load(lanes, stride)
    if stride < 0:
        forward = load_strided(pointer + (lanes - 1) * stride, lanes, -stride)
        return forward.shuffle(reversed(range(lanes)))
    # The second half is loaded early by the gap that follows the last element.
    raw, half, early = pointer.cast(f"u{pointer.dtype.itemsize}"), lanes * stride // 2, stride - 1
    first, second = raw.load(half), (raw + (half - early)).load(half)
    picked = first.shuffle((n + early * (n >= half) for n in range(0, 2 * half, stride)), second)
    return picked.astype(bool) if pointer.dtype.kind == "b" else picked.bitcast(pointer.dtype)


def load_transposed(pointer: Pointer, lanes: int, stride: int) -> list[Value]:
    """For each element of the 16 bytes at `pointer`: the `lanes` that are `stride` apart from it.

    Each 16 bytes of the vectors hold a square, which rounds of interleaving transpose.
    """
    side = SHUFFLE_BYTES // pointer.dtype.itemsize
    vectors = [
        concatenate([(pointer + lane * stride).load(side) for lane in range(first, lanes, side)])
        for first in range(side)
    ]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [vector for pair in pairs for vector in zip_halves(*pair)]
    return vectors


def interleaved(vectors: Sequence[Value]) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    lanes, count = vectors[0].lanes, len(vectors)
    return concatenate(vectors).shuffle(n * lanes + i for i in range(lanes) for n in range(count))
