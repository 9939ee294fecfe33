"""One copy of the weights for several instruction sets, each of which packs them differently.

The library holds the plain weights, and a recipe for each packed constant. `init` follows the
recipes of the instruction set that it chose, and so packs the weights into the workspace. Recipes
are data, because a kernel for each would outweigh the rest of the code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum, auto

import numpy as np
from numpy.typing import DTypeLike

from nncli.compiler.codegen.function import Function
from nncli.compiler.codegen.halves import float_from_half
from nncli.compiler.codegen.values import Pointer, Value
from nncli.compiler.ir.elements import FLOAT16, FLOAT32, DType
from nncli.compiler.ir.views import Buffer, View
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.standalone.pool import Pool, digest
from nncli.model import Array

SMALLEST = 256
"""A recipe is no smaller than a constant of this many bytes."""
COPIES = [(np.dtype(each), np.dtype(each)) for each in (np.int8, np.int16, np.int32)]
WIDENINGS = [(np.dtype(a), np.dtype(b)) for a in (np.uint8, np.int8) for b in (np.int8, np.int16)]
"""These subtract the zero point, and cut a value into terms that fit."""
FROM_HALVES = np.dtype(np.uint16), FLOAT32
METHODS: list[tuple[DType, DType]] = [*COPIES, *WIDENINGS, FROM_HALVES]


class Recipe(IntEnum):
    """Its int32 words. See `Packing`. A list is an offset in the data, of int32 values."""

    METHOD = 0
    DESTINATION = auto()  # in the arena, in units of its alignment
    SOURCE = auto()
    ZERO = auto()  # what a copy stores for a zero, or what a widening subtracts
    BATCH_COUNT = auto()
    BATCHES = auto()  # a list of offsets into the source
    BLOCK_STEP = auto()
    EXTENT = auto()
    CHANNELS = auto()
    CHANNEL_STRIDE = auto()
    LANE_COUNT = auto()
    LANES = auto()  # a list
    STEP_COUNT = auto()
    GROUP = auto()
    PLACES = auto()  # a list of offsets into the source, [step, group]; -1 stands for a zero
    TERM_COUNT = auto()


def worth_repacking(constants: Sequence[Sequence[Buffer]]) -> set[Buffer]:
    """Those of each instruction set's constants that would be a second or a wider copy."""
    if len(constants) == 1:
        return set()
    users: defaultdict[bytes, set[int]] = defaultdict(set)
    keys: dict[Buffer, bytes] = {}
    widened = set()
    for number, buffers in enumerate(constants):
        for buffer in buffers:
            if not buffer.packing or buffer.nbytes <= SMALLEST:
                continue
            plain, stored = buffer.packing.source.buffer, buffer.stored()
            users[key := digest(stored)].add(number)
            if stored.itemsize > plain.element.storage.itemsize:
                widened.add(buffer)
            elif buffer.nbytes != plain.nbytes or key != digest(plain.stored()):
                keys[buffer] = key
    return widened | {buffer for buffer, key in keys.items() if len(users[key]) < len(constants)}


def add_recipes(pool: Pool, destinations: Mapping[Buffer, int]) -> range:
    """Returns the offset of each."""
    recipes = [_recipe(pool, buffer, offset) for buffer, offset in destinations.items()]
    start = pool.append(array := np.array(recipes, "<i4"))
    return range(start, start + array.nbytes, len(Recipe) * array.itemsize)


def _recipe(pool: Pool, buffer: Buffer, destination: int) -> list[int]:
    packing, element = buffer.packing, buffer.element
    assert packing
    source, axis = packing.source, packing.batch_rank
    pair = source.element.storage, element.storage
    is_plain = element.compute.kind == "i" and not element.zero_point
    if is_plain and pair in WIDENINGS:
        method, zero = len(COPIES) + WIDENINGS.index(pair), source.element.zero_point
        stored = source.buffer.stored()
    elif pair == (FLOAT16, FLOAT32):
        method, zero, stored = METHODS.index(FROM_HALVES), 0, source.buffer.stored()
    else:
        method = [own.itemsize for own, _ in COPIES].index(element.storage.itemsize)
        stored, zero = replace(source.buffer, element=element).stored(), element.zero_point

    def listed(values: Array) -> int:
        return pool.add(values.astype("<i4"), alignment=4)

    places, within = packing.places(), _offsets(source, range(axis + 1, source.rank))
    batches = _offsets(source, range(axis)) + source.offset + within.min()
    channels = source.shape[axis]
    words = {
        Recipe.METHOD: method,
        Recipe.DESTINATION: destination // ALIGNMENT,
        Recipe.SOURCE: pool.add(stored),
        Recipe.ZERO: zero,
        Recipe.BATCH_COUNT: len(batches),
        Recipe.BATCHES: listed(batches),
        Recipe.BLOCK_STEP: packing.block_step,
        Recipe.EXTENT: packing.extent,
        Recipe.CHANNELS: channels,
        Recipe.CHANNEL_STRIDE: source.strides[axis],
        Recipe.LANE_COUNT: len(packing.lanes),
        Recipe.LANES: listed(np.array(packing.lanes)),
        Recipe.STEP_COUNT: len(places),
        Recipe.GROUP: places.shape[1],
        Recipe.PLACES: listed(np.where(places < 0, -1, within[places] - within.min())),
        Recipe.TERM_COUNT: packing.terms,
    }
    return [words[word] for word in Recipe]


def _offsets(view: View, axes: range) -> Array:
    offsets = np.zeros(1, np.int64)
    for axis in axes:
        offsets = np.add.outer(offsets, np.arange(view.shape[axis]) * view.strides[axis]).ravel()
    return offsets


def emit_repack() -> Function:
    """`repack(arena, data, recipe)`"""
    code = Function()
    arena, data = code.pointer_parameter(np.uint8), code.pointer_parameter(np.uint8)
    recipe = code.pointer_parameter(np.int32)
    words = {word: (recipe + word).load().astype(np.int64) for word in Recipe}
    words[Recipe.DESTINATION] *= ALIGNMENT

    def at(base: Pointer, word: Recipe, dtype: DTypeLike = np.int32) -> Pointer:
        return Pointer(code, (base + words[word]).name, np.dtype(dtype))

    def item(word: Recipe, index: Value) -> Value:
        return (at(data, word) + index).load().astype(np.int64)

    def smaller(a: Value, b: Value) -> Value:
        return (a < b).select(a, b)

    lanes, steps, group = (words[n] for n in (Recipe.LANE_COUNT, Recipe.STEP_COUNT, Recipe.GROUP))
    each, extent, zero = (words[n] for n in (Recipe.BLOCK_STEP, Recipe.EXTENT, Recipe.ZERO))
    blocks, terms = (extent + each - 1) // each, words[Recipe.TERM_COUNT]

    def pack_lane(method: int, row: Value, first: Value) -> None:
        source_type, packed_type = METHODS[method]
        source = at(data, Recipe.SOURCE, source_type) + row
        packed = at(arena, Recipe.DESTINATION, packed_type) + first
        is_from_halves = METHODS[method] == FROM_HALVES
        for step in code.loop(steps):
            for member in code.loop(group):
                place = item(Recipe.PLACES, step * group + member)
                value = (source + (place < 0).select(0, place)).load().astype(np.int64)
                value, to = (place < 0).select(zero, value), packed + member
                if is_from_halves:
                    value = float_from_half(value.astype(source_type))
                if method < len(COPIES) or is_from_halves:
                    (to + step * lanes * group).store(value.astype(packed_type))
                    continue
                rest, limits = [value - zero], np.iinfo(packed_type)
                for term in code.loop(terms, rest):
                    part = (rest[0] < limits.min).select(limits.min, rest[0])
                    part = smaller(part, code.index(limits.max))
                    (to + (step * terms + term) * lanes * group).store(part.astype(packed_type))
                    rest[0] = rest[0] - part

    for batch in code.loop(words[Recipe.BATCH_COUNT]):
        for block in code.loop(blocks):
            start = smaller(block * each, extent - smaller(each, extent))
            for lane in code.loop(lanes):
                channel = smaller(start + item(Recipe.LANES, lane), extent - 1)
                row = channel % words[Recipe.CHANNELS] * words[Recipe.CHANNEL_STRIDE]
                first = ((batch * blocks + block) * steps * terms * lanes + lane) * group
                for method in range(len(METHODS)):
                    with code.when(words[Recipe.METHOD].equals(method)):
                        pack_lane(method, row + item(Recipe.BATCHES, batch), first)
    return code
