"""Taking tensors apart, and looking things up in them."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from types import EllipsisType
from typing import Any

import numpy as np

from nncli.convert.importing import Inexpressible, require
from nncli.convert.tflite.format.schema import generated
from nncli.convert.tflite.format.tensors import unshaped
from nncli.convert.tflite.importer.node import Node, Results, axis_of, imports
from nncli.graph import Ref
from nncli.model import Operand, constant
from nncli.ops import extra
from nncli.ops.arguments import F32, I32, Q8
from nncli.ops.numerics.quantization import INT32_MAX

Index = tuple[int | slice | EllipsisType | None, ...]  # as NumPy takes it


def take(node: Node, x: Ref, index: Index, y: Operand) -> Ref:
    """x[index], for an x of known shape."""
    dims = x.operand.dims
    require(dims is not None, "the shape of its input is not known before a run")
    extents = iter(dims or ())
    parts = _spelt_out(index, len(dims or ()))
    cuts = [part for part in parts if part is not None]
    ranges, shape = [], []
    for part in parts:
        if part is None:
            shape.append(1)
        elif isinstance(part, slice):
            ranges.append(range(next(extents))[part])
            shape.append(len(ranges[-1]))
        else:
            extent = next(extents)
            require(-extent <= part < extent, f"index {part} is outside an extent of {extent}")
            position = part % extent
            ranges.append(range(position, position + 1))
    require(0 not in shape, "its result is empty, which NNAPI cannot declare")
    begin = [taken.start for taken in ranges]

    def strided() -> Ref:
        has_new_axes = None in index
        output = unshaped(y) if has_new_axes else y
        cut = node.add("STRIDED_SLICE", x, **_bounds(cuts), output=output)
        return node.reshape(cut, shape, y) if has_new_axes else cut

    def contiguous() -> Ref:
        """SLICE takes more types and ranks, at a higher feature level."""
        require(all(taken.step == 1 for taken in ranges), "it has strides")
        size = list(map(len, ranges))
        node.relies_on([n for n, cut in zip(dims or (), cuts, strict=True) if _is_clamped(cut, n)])
        is_final = size == (shape or [1])
        cut = node.add("SLICE", x, begin=begin, size=size, output=y if is_final else unshaped(y))
        return cut if is_final else node.reshape(cut, shape, y)

    return node.first_of(strided, contiguous)


def _bounds(cuts: Sequence[int | slice]) -> dict[str, Any]:
    """The parameters of STRIDED_SLICE. They hold no extent, so they suit a dynamic one too."""
    slices = [cut if isinstance(cut, slice) else slice(cut, cut + 1 or None) for cut in cuts]
    clip = partial(np.clip, a_min=-INT32_MAX, a_max=INT32_MAX)

    def mask(flags: Iterable[bool]) -> int:
        return sum(flag << axis for axis, flag in enumerate(flags))

    return {
        "begin": clip([cut.start or 0 for cut in slices]).tolist(),
        "end": clip([cut.stop or 0 for cut in slices]).tolist(),
        "strides": clip([cut.step or 1 for cut in slices]).tolist(),
        "begin_mask": mask(cut.start is None and (cut.step or 1) < 0 for cut in slices),
        "end_mask": mask(cut.stop is None for cut in slices),
        "shrink_mask": mask(not isinstance(cut, slice) for cut in cuts),
    }


def _is_clamped(cut: int | slice, extent: int) -> bool:
    """Whether a bound lies beyond this extent, but not beyond every other."""
    bounds = (cut.start, cut.stop) if isinstance(cut, slice) else ()
    return any(extent < abs(bound or 0) < INT32_MAX for bound in bounds)


def _spelt_out(index: Index, rank: int) -> list[int | slice | None]:
    """The index with an entry for every axis."""
    unnamed = rank - sum(part is not None and part is not ... for part in index)
    require(unnamed >= 0 and index.count(...) <= 1, f"it indexes more axes than the rank, {rank}")
    parts: list[int | slice | None] = []
    for part in index if ... in index else (*index, ...):
        parts += [slice(None)] * unnamed if isinstance(part, EllipsisType) else [part]
    return parts


def strided_index(node: Node) -> Index:
    options = node.options
    count = len(node.integer_list(1))
    bounds = zip(*(node.integer_list(position, count) for position in (1, 2, 3)), strict=True)
    index: list[int | slice | EllipsisType | None] = []
    for position, (begin, end, stride) in enumerate(bounds):
        bit = 1 << position
        start = None if options.beginMask & bit else begin
        stop = None if options.endMask & bit else end + begin * options.offset
        if options.ellipsisMask & bit:
            index.append(...)
        elif options.newAxisMask & bit:
            index.append(None)
        elif options.shrinkAxisMask & bit:
            index.append(start or 0)
        else:
            require(stride, "a stride is 0")
            index.append(slice(start, stop, stride))
    if ... in index[:-1]:
        named = sum(part is not None and part is not ... for part in index)
        require(
            named < len(node.shape(0)), "its ellipsis stands for no axis, which LiteRT miscounts"
        )
    return tuple(index)


@imports("STRIDED_SLICE")
def strided_slice(node: Node) -> Results:
    x, options = node.tensor(0), node.options
    if x.operand.dims is not None and all(map(node.is_constant, (1, 2, 3))):
        return take(node, x, strided_index(node), node.result())
    special = options.ellipsisMask | options.newAxisMask | options.shrinkAxisMask | options.offset
    require(
        not special and node.dims(1) == (len(node.shape(0)),),
        "it changes the rank or omits axes, and its bounds or shape are not known before a run",
    )
    begin, end, strides = map(node.integers, (1, 2, 3))
    return node.as_counterpart(x, begin=begin, end=end, strides=strides)


@imports("SLICE")
def slice_(node: Node) -> Results:
    return node.as_counterpart(node.tensor(0), begin=node.integers(1), size=node.integers(2))


@imports("SPLIT")
def split(node: Node) -> Results:
    named = {"axis": node.integer(0), **node.parameters()}
    return node.builder.add_many(
        "SPLIT", node.tensor(1), outputs=node.results(), name=node.name, **named
    )


@imports("SPLIT_V")
def split_unevenly(node: Node) -> Results:
    x, axis = node.tensor(0), axis_of(node.integer(2), len(node.shape(0)))
    given, extent = node.integer_list(1), node.extent(0, axis)
    sizes = [extent - sum(given) - 1 if size == -1 else size for size in given]
    require(sum(sizes) == extent, f"the sizes {given} do not add up to {extent}")
    parts = [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]
    return _take_each(node, x, axis, parts)


@imports("UNPACK")
def unpack(node: Node) -> Results:
    x, axis = node.tensor(0), axis_of(node.options.axis, len(node.shape(0)))
    count = node.extent(0, axis)
    require(count == len(node.operator.outputs), f"it does not have {count} outputs")
    return _take_each(node, x, axis, range(count))


def _take_each(node: Node, x: Ref, axis: int, parts: Sequence[slice | int]) -> list[Ref]:
    before = (slice(None),) * axis
    return [take(node, x, (*before, part), node.result(i)) for i, part in enumerate(parts)]


@imports("GATHER")
def gather(node: Node) -> Results:
    batch_dims = node.options.batchDims
    require(not batch_dims, f"batch_dims is {batch_dims}, but NNAPI's GATHER has none")
    x, indexes = node.tensor(0), node.integers(1)
    if not isinstance(indexes, Ref):
        indexes = node.builder.operand(constant(indexes))
    if node.shape(1):
        return node.as_counterpart(x, indexes)
    shape = list(node.shape(0))
    del shape[axis_of(node.options.axis, len(shape))]
    return node.reshape(node.add("GATHER", x, indexes, **node.parameters()), shape, node.result())


@imports("GATHER_ND")
def gather_nd(node: Node) -> Results:
    x, positions = node.tensor(0), node.integers(1)
    if node.extra_reason:
        return node.finish(extra.GATHER_ND, x, positions)
    if isinstance(positions, Ref):
        raise Inexpressible("NNAPI has no operation GATHER_ND")
    # Constant positions are row numbers, once the axes that they index are merged.
    dims, depth = node.dims(0), positions.shape[-1]
    is_inside = 0 < depth <= len(dims) and ((positions >= 0) & (positions < dims[:depth])).all()
    require(is_inside, "a position is outside its input")
    rows = np.ravel_multi_index(tuple(np.moveaxis(positions, -1, 0)), dims[:depth])
    merged = node.reshape(x, [-1, *dims[depth:]])
    taken = node.add("GATHER", merged, constant(np.atleast_1d(rows), I32), axis=0)
    return node.reshape(taken, [*positions.shape[:-1], *dims[depth:]], node.result())


@imports("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> Results:
    indexes, table, y = node.tensor(0), node.tensor(1), node.result()
    if y.type is not F32 or table.operand.type is F32:
        return node.as_counterpart(indexes, table)
    require(table.operand.zero_point == 0, "its table has a zero point, which TFLite ignores")
    if table.operand.channels:
        return node.as_counterpart(indexes, node.weights(1, F32))
    require(table.operand.type is not Q8, "its table holds signed values, but is declared uint8")
    return node.finish("DEQUANTIZE", node.add("EMBEDDING_LOOKUP", indexes, table))


@imports("HASHTABLE_LOOKUP")
def hashtable_lookup(node: Node) -> Results:
    return node.builder.add_many(
        node.counterpart, *node.tensors(3), outputs=node.results(), name=node.name
    )


@imports("LSH_PROJECTION")
def lsh_projection(node: Node) -> Results:
    weights = node.tensor(2) if node.has(2) else None
    is_sparse = node.options.type == generated.LSHProjectionType.SPARSE
    require(not (is_sparse and weights), "NNAPI's sparse LSH_PROJECTION takes no weights")
    mode = "SPARSE" if is_sparse else "DENSE"
    return node.as_counterpart(node.tensor(0), node.tensor(1), weights, mode=mode)
