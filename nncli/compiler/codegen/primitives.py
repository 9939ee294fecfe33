"""Vector operations that some CPUs have an instruction for.

Each has a definition in plain LLVM operations, which is used wherever the target names no
instruction for it. So any machine can run any target's layouts and schedules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from operator import add

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nncli.compiler.codegen.values import (
    Pointer,
    Value,
    Writer,
    call_intrinsic,
    concatenate,
    overload_suffix,
)
from nncli.compiler.targets.target import INT16_PAIRS, SHUFFLE_BYTES, DotProduct, Target


def dot_product(target: Target, dot: DotProduct, total: Value, x: Value, weights: Value) -> Value:
    """`total` plus, in each lane, the sum of `dot.group` neighbouring products."""
    if total.dtype == np.float16 and total.number == 0:
        return x * weights
    if total.dtype.kind == "f":
        return x.multiply_add(weights, total)
    if instruction := target.instructions.get(dot.name):
        if not dot.accumulates:
            return total + call_intrinsic(instruction, [x, weights], np.int32, total.lanes)
        # The factor that may be one lane goes last.
        factors = [weights, x] if target.multiplies_by_lane and dot.rows == 1 else [x, weights]
        return call_intrinsic(instruction, [total, *factors], np.int32, total.lanes)
    if dot.rows > 1:
        return _by_quads(target, dot, total, x, weights)
    if dot.group == 4:  # each byte of a lane in turn, which needs no shuffles
        pairs = zip(_bytes_of_lanes(x), _bytes_of_lanes(weights), strict=True)
        return reduce(add, (a * b for a, b in pairs), total)
    products = x.astype(np.int32) * weights.astype(np.int32)
    members = (products.shuffle(range(n, x.lanes, dot.group)) for n in range(dot.group))
    return total + reduce(add, members)


def _by_quads(target: Target, dot: DotProduct, total: Value, x: Value, weights: Value) -> Value:
    """A product of matrices of bytes: each lane in turn gets four of its row and of its channel."""
    quads, one_row = dot.group // 4, replace(dot, group=4, rows=1)
    cells = list(product(range(dot.rows), range(total.lanes // dot.rows)))
    for quad in range(quads):
        a, b = (
            factor.bitcast(np.int32).shuffle(n * quads + quad for n in own).bitcast(factor.dtype)
            for factor, own in zip((x, weights), zip(*cells, strict=True), strict=True)
        )
        total = dot_product(target, one_row, total, a, b)
    return total


def dot_byte_pairs(target: Target, unsigned: Value, signed: Value) -> Value:
    """In each int16, the sum of two neighbouring products of bytes, which must fit."""
    if instruction := target.instructions.get("dot_byte_pairs"):
        return call_intrinsic(instruction, [unsigned, signed], np.int16, signed.lanes // 2)
    a, b = unsigned.bitcast(np.uint16), signed.bitcast(np.int16)
    return (a & 0xFF).bitcast(np.int16) * (b << 8 >> 8) + (a >> 8).bitcast(np.int16) * (b >> 8)


def add_int16_pairs(target: Target, total: Value, parts: Value) -> Value:
    """`total` plus, in each lane, two neighbouring parts. It is not for targets with VNNI."""
    return dot_product(target, INT16_PAIRS, total, parts, parts.like(1))


def _bytes_of_lanes(vector: Value) -> list[Value]:
    lanes = vector.bitcast(f"{vector.dtype.kind}4")
    return [(lanes << 24 - shift >> 24).astype(np.int32) for shift in range(0, 32, 8)]


def pack(target: Target, low: Value, high: Value, dtype: DTypeLike, fits: bool = False) -> Value:
    """Saturates two registers into one of half-width elements, 16 bytes at a time.

    It may be quicker if every element is known to fit.
    """
    goal = np.dtype(dtype)
    if instruction := target.instructions.get(f"pack_{goal}"):
        return call_intrinsic(instruction, [low, high], goal, 2 * low.lanes)
    each = SHUFFLE_BYTES // low.dtype.itemsize
    order = [
        side * low.lanes + first + lane
        for first in range(0, low.lanes, each)
        for side in (0, 1)
        for lane in range(each)
    ]
    low, high = (side.astype(goal) if fits else side.saturate(goal) for side in (low, high))
    return low.shuffle(order, high)


def interleave(dot: DotProduct, members: Sequence[Value]) -> list[Value]:
    """From one register of channels for each member of a group, to inputs for `dot_product`.

    The channels come out in `Target.packed_order`, so packing the sums restores their order.
    """
    first = members[0]
    if dot.group == 1:
        lanes = first.lanes // dot.sums_per_register
        return [first.part(lane, lanes) for lane in range(0, first.lanes, lanes)]
    # A missing member meets zero weights, so any value will do.
    padded = [*members, *[members[-1]] * (dot.group - len(members))]
    if dot.group == 2:
        return zip_halves(*padded)
    halves = zip(zip_halves(*padded[:2]), zip_halves(*padded[2:]), strict=True)
    return [
        quads.bitcast(first.dtype)
        for left, right in halves
        for quads in zip_halves(left.bitcast(np.int16), right.bitcast(np.int16))
    ]


def zip_halves(a: Value, b: Value) -> list[Value]:
    """Alternates the elements of the lower, and of the upper, half of each 16 bytes."""
    each = SHUFFLE_BYTES // a.dtype.itemsize
    return [
        a.shuffle(
            (
                side * a.lanes + first + lane
                for first in range(half, a.lanes, each)
                for lane in range(each // 2)
                for side in (0, 1)
            ),
            b,
        )
        for half in (0, each // 2)
    ]


def doubling_high_multiply(target: Target, x: Value, q: Value) -> Value:
    """`(x * q + 2 ** 30) >> 31`, for a `q` above the lowest int32."""
    if instruction := target.instructions.get("doubling_high_multiply"):
        return _on_int32_registers(target, instruction, x, q)
    return (x.astype(np.int64) * q.astype(np.int64) + 2**30 >> 31).astype(np.int32)


def rounding_shift(target: Target, x: Value, exponent: Value) -> Value:
    """`x * 2 ** exponent` for an exponent from -31 to 0, to nearest with ties upward."""
    if instruction := target.instructions.get("rounding_shift"):
        return _on_int32_registers(target, instruction, x, exponent)
    return (x >> -exponent) + (x << 1 >> -exponent & 1)


def float_extremum(target: Target, operation: str, x: Value, bound: Value) -> Value:
    """A `minimum` or `maximum` that is `x` where either is NaN."""
    instruction = target.instructions.get(f"float_{operation}")
    if instruction and bound.number is not None:  # the instruction is NaN where either is
        name = f"{instruction}.{overload_suffix(x.dtype, x.lanes)}"
        return call_intrinsic(name, [x, bound.splat(x.lanes)], x.dtype, x.lanes)
    return x.apply(operation, bound)


def _on_int32_registers(target: Target, instruction: str, a: Value, b: Value) -> Value:
    def call(*parts: Value) -> Value:
        return call_intrinsic(instruction, parts, np.int32, target.lanes)

    return _in_parts(target.lanes, call, a, b)


def _in_parts(size: int, function: Callable[..., Value], *vectors: Value) -> Value:
    """Applies a function of `size` lanes to vectors of any length."""
    lanes = max(vector.lanes for vector in vectors)
    padded = [vector.splat(lanes).resize(lanes + -lanes % size) for vector in vectors]
    parts = [function(*(v.part(first, size) for v in padded)) for first in range(0, lanes, size)]
    return concatenate(parts).resize(lanes)


def byte_table(target: Target, entries: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Lays out a table of 256 bytes for `look_up`."""
    if "permute_words" in target.instructions:
        return entries.reshape(2, 128).T.reshape(-1)
    if "shuffle_bytes" in target.instructions:
        # The halves of a register serve the halves of the table, 16 entries a round. An index
        # takes part in every round up to its own, so a round holds its change from the last.
        rounds = entries.reshape(2, 8, SHUFFLE_BYTES).swapaxes(0, 1).copy()
        rounds[1:] ^= rounds[:-1].copy()
        return rounds.reshape(-1)
    return entries


def look_up(target: Target, table: Pointer, indexes: Value) -> Value:
    """The entry of each uint8 index."""
    methods = [
        ("permute_words", _by_word_permutes, 32),
        ("shuffle_bytes", _by_byte_shuffles, 16),
        ("look_up_64", _by_quarters, 16),
    ]
    for name, method, lanes in methods:
        if instruction := target.instructions.get(name):
            return _in_parts(lanes, partial(method, instruction, table), indexes)
    places = (indexes.lane(lane).astype(np.int64) for lane in range(indexes.lanes))
    return concatenate([(table + place).load() for place in places])


def _by_word_permutes(instruction: str, table: Pointer, indexes: Value) -> Value:
    """A permute chooses among 64 words, each of which holds two entries that are 128 apart."""
    words = [(table.cast(np.uint16) + first).load(32) for first in range(0, 128, 32)]
    wide = indexes.astype(np.uint16)
    lower, upper = (
        call_intrinsic(instruction, [words[n], wide, words[n + 1]], np.uint16, 32) for n in (0, 2)
    )
    pairs = (wide & 64).equals(0).select(lower, upper)
    return (wide & 128).equals(0).select(pairs, pairs >> 8).astype(np.uint8)


def _by_byte_shuffles(instruction: str, table: Pointer, indexes: Value) -> Value:
    """A shuffle chooses among 16 bytes, and gives 0 for a negative index."""
    signed = indexes.astype(np.int8)
    remaining, found = concatenate([signed, signed ^ -128]), indexes.like(0).splat(32)
    for first in range(0, 256, 32):
        found ^= call_intrinsic(instruction, [(table + first).load(32), remaining], np.uint8, 32)
        remaining = remaining.apply("ssub.sat", SHUFFLE_BYTES)
    return found.part(0, 16) ^ found.part(16, 16)


def _by_quarters(instruction: str, table: Pointer, indexes: Value) -> Value:
    """The instruction chooses among 64 bytes, and leaves a lane as it is for a higher index."""
    found = indexes
    for first in range(0, 256, 64):
        quarter = [(table + first + start).load(16) for start in range(0, 64, 16)]
        found = call_intrinsic(instruction, [found, *quarter, indexes ^ first], np.uint8, 16)
    return found


def pause(target: Target, code: Writer) -> None:
    """Tells the CPU that this thread is waiting for another."""
    if instruction := target.instructions.get("pause"):
        code.declarations.add(f"declare void @{instruction}()")
        code.write(f"call void @{instruction}()")
