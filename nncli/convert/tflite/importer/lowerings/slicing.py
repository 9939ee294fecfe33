"""Taking tensors apart, and looking things up in them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from types import EllipsisType
from typing import Any

import numpy as np

from nncli.convert.importing import Inexpressible, require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.schema import generated, is_blockwise
from nncli.convert.tflite.format.tensors import unshaped
from nncli.convert.tflite.importer.lowerings.blockwise import dequantized_blocks
from nncli.convert.tflite.importer.node import EMPTY_RESULT, Node, Results, axis_of, imports
from nncli.graph import Ref
from nncli.model import Dims, Operand, constant
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import F32, I32, Q8
from nncli.rewrite.forms import slice_parameters

Index = tuple[int | slice | EllipsisType | None, ...]  # as NumPy takes it


def take(node: Node, x: Ref, index: Index, y: Operand) -> Ref:
    """x[index]. A bound may be a formula only if it is the extent of its axis."""
    dims = node.extents(x) or (1,)
    parts = _spelt_out(index, len(dims))
    if (cuts := _to_the_end(parts, dims)) is None:
        raise Inexpressible("a bound is not known before a run")
    for cut, extent in zip(cuts, dims, strict=True):
        if not is_fixed(extent):
            continue
        if isinstance(cut, slice):
            require(range(extent)[cut], EMPTY_RESULT)
        else:
            require(-extent <= cut < extent, f"index {cut} is outside an extent of {extent}")

    def contiguous() -> Ref:
        """SLICE takes more types and ranks, at a higher feature level."""
        begin, size = map(list, zip(*map(_stretch, cuts, dims), strict=True))
        is_final = len(parts) == 1 or all(isinstance(part, slice) for part in parts)
        cut = node.add("SLICE", x, begin=begin, size=size, output=y if is_final else unshaped(y))
        lengths = (
            n for n, part in zip(node.extents(cut), cuts, strict=False) if isinstance(part, slice)
        )
        return cut if is_final else _with_new_axes(node, cut, parts, lengths, y)

    return node.first_of(lambda: _strided(node, x, parts, _bounds(cuts), y), contiguous)


def _to_the_end(parts: Sequence[int | slice | None], dims: Dims) -> list[int | slice] | None:
    """The cut of each axis, without formulas. None if one remains."""
    cuts = [part for part in parts if part is not None]
    for axis, (cut, extent) in enumerate(zip(cuts, dims, strict=True)):
        if isinstance(cut, slice) and cut.stop == extent and not is_fixed(extent):
            cuts[axis] = cut = slice(cut.start, None, cut.step) if cut.step > 0 else cut
        if not (is_fixed(cut.start, cut.stop) if isinstance(cut, slice) else is_fixed(cut)):
            return None
    return cuts


def _stretch(cut: int | slice, extent: int) -> tuple[int, int]:
    """The begin and the size with which SLICE makes a cut."""
    if not isinstance(cut, slice):
        require(cut >= 0 or is_fixed(extent), "it counts from the end of an open extent")
        return cut if cut >= 0 else cut + extent, 1
    if not is_fixed(extent):
        is_whole = not cut.start and cut.stop is None and cut.step in (None, 1)
        require(is_whole, "it cuts an open extent")
        return 0, -1
    taken = range(extent)[cut]
    require(taken.step == 1, "it has strides")
    return taken.start, len(taken)


def _strided(
    node: Node, x: Ref, parts: Sequence[int | slice | None], bounds: dict[str, Any], y: Operand
) -> Ref:
    if None not in parts:
        return node.add("STRIDED_SLICE", x, **bounds, output=y)
    cut = node.add("STRIDED_SLICE", x, **bounds, output=unshaped(y))
    return _with_new_axes(node, cut, parts, iter(node.extents(cut)), y)


def _with_new_axes(
    node: Node, x: Ref, parts: Sequence[int | slice | None], lengths: Iterator[int], y: Operand
) -> Ref:
    kept = (part for part in parts if part is None or isinstance(part, slice))
    return node.reshape(x, [1 if part is None else next(lengths) for part in kept], y)


def _bounds(cuts: Sequence[int | slice]) -> dict[str, Any]:
    """The parameters of STRIDED_SLICE. They hold no extent, so they suit a dynamic one too."""
    slices = [cut if isinstance(cut, slice) else slice(cut, cut + 1 or None) for cut in cuts]
    shrink_mask = sum((not isinstance(cut, slice)) << axis for axis, cut in enumerate(cuts))
    return slice_parameters(slices) | {"shrink_mask": shrink_mask}


def _spelt_out(index: Index, rank: int) -> list[int | slice | None]:
    """The index with an entry for every axis."""
    unnamed = rank - sum(part is not None and part is not ... for part in index)
    require(unnamed >= 0 and index.count(...) <= 1, f"it indexes more axes than the rank, {rank}")
    parts: list[int | slice | None] = []
    for part in index if ... in index else (*index, ...):
        parts += [slice(None)] * unnamed if isinstance(part, EllipsisType) else [part]
    return parts


def _index(node: Node, begins: Sequence[int], ends: Sequence[int]) -> Index:
    options, strides = node.options, node.integer_list(3, len(begins))
    require(
        len(ends) == len(begins), f"input 2 has {len(ends)} values, but must have {len(begins)}"
    )
    bounds = zip(begins, ends, strides, strict=True)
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
    if x.operand.shape is not None and node.is_constant(3):
        begins, ends = node.formulas(1), node.formulas(2)
        if begins is not None and ends is not None:
            index, dims = _index(node, begins, ends), node.extents(x) or (1,)
            if _to_the_end(_spelt_out(index, len(dims)), dims) is not None:
                return take(node, x, index, node.result())
        return _between_computed_bounds(node, x)
    special = options.ellipsisMask | options.newAxisMask | options.shrinkAxisMask | options.offset
    require(
        not special and node.dims(1) == (len(node.shape(0)),),
        "it changes the rank or omits axes, and its strides or rank are not known before a run",
    )
    begin, end, strides = map(node.integers, (1, 2, 3))
    return node.as_counterpart(x, begin=begin, end=end, strides=strides)


def _between_computed_bounds(node: Node, x: Ref) -> Ref:
    """NNAPI takes a bound for every axis, so each is gathered from its place in the file's."""
    require(not node.options.offset, "its ends are offsets that are not known before a run")
    count = len(node.integer_list(3))
    require(node.dims(1) == node.dims(2) == (count,), f"its bounds must have {count} values")
    begin, end = (node.as_tensor(node.integers(position)) for position in (1, 2))
    # With these as bounds, each cut tells its place, from 1. An open bound stays None.
    places = range(1, count + 1)
    parts = _spelt_out(_index(node, places, places), len(node.shape(0)))
    cuts = [part for part in parts if part is not None]
    slices = [cut if isinstance(cut, slice) else slice(cut, cut) for cut in cuts]
    bounds = _bounds(cuts)
    bounds["begin_mask"] = sum((cut.start is None) << axis for axis, cut in enumerate(slices))
    sources = [max((cut.start or 0), (cut.stop or 0), 1) - 1 for cut in slices]
    if sources != list(range(count)):
        begin, end = (node.add("GATHER", given, sources, axis=0) for given in (begin, end))
    if bounds["shrink_mask"]:
        is_shrunk = [not isinstance(cut, slice) for cut in cuts]
        following = node.add("ADD", begin, [1])
        following = node.add(
            "SELECT", node.add("EQUAL", following, [0]), node.shape_of(x), following
        )
        end = node.add("SELECT", is_shrunk, following, end)
    return _strided(node, x, parts, bounds | {"begin": begin, "end": end}, node.result())


@imports("SLICE")
def slice_(node: Node) -> Results:
    x, begins, sizes = node.tensor(0), node.formulas(1), node.formulas(2)
    size: Any = node.integers(2)
    if begins and sizes and not is_fixed(*sizes) and x.operand.shape is not None:
        rests = (extent - begin for extent, begin in zip(node.extents(x), begins, strict=False))
        plain = [-1 if n == rest else n for n, rest in zip(sizes, rests, strict=False)]
        size = plain if len(plain) == len(sizes) and is_fixed(*plain) else size
    return node.as_counterpart(x, begin=node.integers(1), size=size)


@imports("SPLIT")
def split(node: Node) -> Results:
    named = {"axis": node.integer(0), "reason": node.extra_reason, **node.parameters()}
    type = extra.WIDENED["SPLIT"] if node.extra_reason else "SPLIT"
    return node.add_many(type, node.tensor(1), outputs=node.results(), **named)


@imports("SPLIT_V")
def split_unevenly(node: Node) -> Results:
    x, axis = node.tensor(0), axis_of(node.integer(2), len(node.shape(0)))
    given, extent = node.integer_list(1), node.shape(0)[axis]
    require(given.count(-1) < 2 and min(given, default=0) >= -1, f"the sizes are {given}")
    if extent is None:  # those after the open size count from the end
        first = given.index(-1) if -1 in given else len(given)
        from_end = [-sum(given[n:]) or None for n in range(first + 1, len(given) + 1)]
        bounds = [*accumulate(given[:first], initial=0), *from_end]
    else:
        sizes = [extent - sum(given) - 1 if size == -1 else size for size in given]
        require(sum(sizes) == extent, f"the sizes {given} do not add up to {extent}")
        bounds = list(accumulate(sizes, initial=0))
    parts = [slice(*pair) for pair in pairwise(bounds)]
    return _take_each(node, x, axis, parts)


@imports("UNPACK")
def unpack(node: Node) -> Results:
    x, axis = node.tensor(0), axis_of(node.options.axis, len(node.shape(0)))
    count = node.shape(0)[axis] or len(node.operator.outputs)
    require(count == len(node.operator.outputs), f"it does not have {count} outputs")
    return _take_each(node, x, axis, range(count))


def _take_each(node: Node, x: Ref, axis: int, parts: Sequence[slice | int]) -> list[Ref | None]:
    """A part that the file declares empty gets no value, like an empty constant."""
    before = (slice(None),) * axis
    return [
        None if _is_left_out(node, i) else take(node, x, (*before, part), node.result(i))
        for i, part in enumerate(parts)
    ]


def _is_left_out(node: Node, position: int) -> bool:
    """Only a CONCATENATION can do without the value."""
    if 0 not in tensors.open_shape(node.output_table(position)):
        return False
    index = node.operator.outputs[position]
    readers = (Node(node.scope, reader).builtin for reader in node.scope.readers[index])
    return index not in node.scope.subgraph.outputs and {"CONCATENATION"}.issuperset(readers)


@imports("GATHER")
def gather(node: Node) -> Results:
    batch_dims = node.options.batchDims
    require(not batch_dims, f"batch_dims is {batch_dims}, but NNAPI's GATHER has none")
    x, indexes = node.tensor(0), node.integers(1)
    if not isinstance(indexes, Ref):
        indexes = node.builder.operand(constant(indexes))
    if node.shape(1):
        return node.as_counterpart(x, indexes)
    shape = list(node.extents(x))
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
    dims, depth = node.extents(x), positions.shape[-1]
    require(is_fixed(*dims[1:depth]), "it indexes an axis whose extent is not known before a run")
    sides = [n if is_fixed(n) else max(positions[..., 0].max(), 0) + 1 for n in dims[:depth]]
    is_inside = 0 < depth <= len(dims) and ((positions >= 0) & (positions < sides)).all()
    require(is_inside, "a position is outside its input")
    rows = np.ravel_multi_index(tuple(np.moveaxis(positions, -1, 0)), sides)
    merged = node.reshape(x, [-1, *dims[depth:]])
    taken = node.add("GATHER", merged, constant(np.atleast_1d(rows), I32), axis=0)
    return node.reshape(taken, [*positions.shape[:-1], *dims[depth:]], node.result())


@imports("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> Results:
    if is_blockwise(node.table(1)):
        return dequantized_blocks(node, 1, node.tensor(0), node.result())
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
    return node.add_many(node.counterpart, *node.tensors(3), outputs=node.results())


@imports("LSH_PROJECTION")
def lsh_projection(node: Node) -> Results:
    weights = node.tensor(2) if node.has(2) else None
    is_sparse = node.options.type == generated.LSHProjectionType.SPARSE
    require(not (is_sparse and weights), "NNAPI's sparse LSH_PROJECTION takes no weights")
    mode = "SPARSE" if is_sparse else "DENSE"
    return node.as_counterpart(node.tensor(0), node.tensor(1), weights, mode=mode)
