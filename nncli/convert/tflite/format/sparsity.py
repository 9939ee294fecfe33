"""Sparse constants, which NNAPI has only as dense ones."""

import numpy as np

from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.schema import Table, generated, listed, text
from nncli.model import Array


def densify(table: Table, values: Array) -> Array:
    try:
        dense = np.zeros(table.shape, values.dtype)
        coordinates = _coordinates(table.sparsity, len(table.shape), len(values))
        dense[coordinates] = values[: len(coordinates[0])]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(f'the sparse tensor "{text(table.name)}" is inconsistent') from error
    return dense


def _coordinates(sparsity: Table, rank: int, stored: int) -> tuple[Array, ...]:
    """Where each stored value belongs, found by descending the tree a level at a time."""
    order, levels = listed(sparsity.traversalOrder), sparsity.dimMetadata
    paths: list[Array] = []  # for each level so far, every node's index at that level
    count = 1
    for level in levels:
        if level.format == generated.DimensionType.DENSE:
            if count * level.denseSize > max(stored, *map(_segment_count, levels)):
                raise ValueError("more nodes than there is data for")
            children = np.full(count, level.denseSize)
            indexes = np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, np.int64))
            indexes = np.asarray(level.arrayIndices.values, np.int64)
            if children.sum() != len(indexes):
                raise ValueError("the segments do not cover the indexes")
        paths = [*(path.repeat(children) for path in paths), indexes]
        count = len(indexes)

    by_axis = dict(zip(order, paths, strict=True))
    for block, axis in enumerate(listed(sparsity.blockMap), rank):
        block_size = levels[order.index(block)].denseSize
        by_axis[axis] = by_axis[axis] * block_size + by_axis[block]
    return tuple(by_axis[axis] for axis in range(rank))


def _segment_count(level: Table) -> int:
    return len(level.arraySegments.values) if level.arraySegments else 0
