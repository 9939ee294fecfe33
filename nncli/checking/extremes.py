"""Checking a rewrite on the inputs at which integers overflow and indexes leave their range."""

from collections.abc import Iterator

import numpy as np

from nncli.model import TENSOR_INT64, Array, Graph, Model
from nncli.ops import Trait, has_trait
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN
from nncli.rewrite.bounds import Ranges
from nncli.rewrite.forms import FLOAT32_EXACT_INTEGERS
from nncli.rewrite.rule import is_float

INTEGERS = (INT32_MAX, INT32_MIN, FLOAT32_EXACT_INTEGERS + 1, -1)
FLOATS = (3e9, -5e9)  # beyond int32
MOST_EXTENTS = 4

Arrays = list[Array | None]
Run = tuple[Arrays, Arrays]  # the inputs of the source, and of the rewritten model


def extreme_runs(source: Model, rewritten: Model, usual: Run) -> Iterator[Run]:
    """Copies of a run that succeeds, each with one input made extreme."""
    graph = source.main
    if not _has_fixed_cost(rewritten):
        return
    extents = sorted(Ranges(graph).indexed_extents())[:MOST_EXTENTS]
    for position, (array, other) in enumerate(zip(*usual, strict=True)):
        # An input that has become pixels is of another kind.
        if array is None or other is None or not array.size or array.dtype.kind != other.dtype.kind:
            continue
        variants = []
        if array.dtype in (np.int32, np.int64):
            variants = [np.full_like(array, number) for number in INTEGERS]
            for index in (*extents, *(-1 - extent for extent in extents)):
                variants.append(np.zeros_like(array))
                variants[-1].flat[-1] = index
        elif array.dtype == np.float32 and _makes_int64_of_floats(graph):
            variants = [np.full_like(array, number) for number in FLOATS]
        for variant in variants:
            first, second = map(list, usual)
            first[position] = variant
            second[position] = variant.astype(other.dtype).reshape(other.shape)
            yield first, second


def _has_fixed_cost(model: Model) -> bool:
    """Otherwise an integer may be a size or a count of turns, and its extreme would never end."""
    graph = model.main
    return (
        not graph.children
        and all(operation.is_declared for operation in graph.operations)
        and all(o.dims is not None for o in graph.operands if not o.omitted)
    )


def _makes_int64_of_floats(graph: Graph) -> bool:
    return any(
        has_trait(operation.type, Trait.CASTS)
        and graph.operands[operation.outputs[0]].type == TENSOR_INT64
        and any(map(is_float, graph.select(operation.inputs)))
        for operation in graph.operations
    )
