"""Narrowing a tensor's range to where it still matters.

HARD_SWISH gives 0 for everything below −3, so its input needs no steps there, however far
calibration saw it go. The same holds for any function of one element that flattens out.
"""

from collections.abc import Mapping

import numpy as np

from nncli.model import Array, Graph, Operation, tensor
from nncli.ops import bind, check
from nncli.ops.arguments import F32
from nncli.ops.launch import launcher
from nncli.rewrite.quantizing.ranges import Seen
from nncli.rewrite.quantizing.tensors import floats_of, readers_of

POINTS = 1025
# A function is flat where it moves by less than this share of its range, and less than this much.
FLAT_SHARE, FLAT_AMOUNT = 2**-10, 2**-9


def without_saturation(graph: Graph, seen: Mapping[int, Seen]) -> dict[int, Seen]:
    readers = readers_of(graph)
    pointwise = {n for n, o in enumerate(graph.operations) if _is_pointwise(graph, o)}

    def narrowed(index: int, each: Seen) -> Seen:
        if not (readers[index] <= pointwise and np.isfinite(each.range).all()):
            return each
        grid = np.linspace(*each.range, POINTS, dtype=np.float32)
        values, done, waiting = {index: grid}, set[int](), set(readers[index])
        while waiting & pointwise:
            waiting.remove(number := min(waiting & pointwise))
            operation = graph.operations[number]
            if values.keys() >= set(floats_of(graph, operation.inputs)):
                values[operation.outputs[0]] = _applied(graph, operation, values)
                done.add(number)
                waiting |= readers[operation.outputs[0]]
        results = [y for i, y in values.items() if i in graph.outputs or readers[i] - done]
        first = min((_flat_points(y) for y in results), default=1) - 1
        last = -min((_flat_points(y[::-1]) for y in results), default=1)
        return each.within(grid[first], grid[last]) if grid[first] < grid[last] else each

    return {index: narrowed(index, each) for index, each in seen.items()}


def _is_pointwise(graph: Graph, operation: Operation) -> bool:
    """Whether it is one function of its computed float inputs, for every element."""
    if not operation.is_declared or not floats_of(graph, operation.outputs):
        return False
    op = bind(graph, operation)
    if not op.is_elementwise or op.pending:
        return False
    given = graph.select(op.tensor_indexes)
    return all(x.type is F32 and (x.data is None or x.value().size == 1) for x in given)


def _applied(graph: Graph, operation: Operation, values: Mapping[int, Array]) -> Array:
    op = bind(graph, operation)
    arrays = {
        i: values[i] if i in values else graph.operands[i].value().ravel()
        for i in op.tensor_indexes
    }
    inputs = [
        tensor(F32, arrays[i].shape) if i in arrays else graph.operands[i] for i in operation.inputs
    ]
    on_grid = type(op)(inputs, [tensor(F32)])
    assert not check(on_grid)
    with np.errstate(all="ignore"):
        return np.asarray(launcher(on_grid)(*map(arrays.get, op.tensor_indexes)))


def _flat_points(y: Array) -> int:
    """How many of the first points give the same result; at least 1."""
    if not np.isfinite(y).all():
        return 1
    moved = np.maximum.accumulate(y).astype(float) - np.minimum.accumulate(y)
    return int((moved <= min(FLAT_SHARE * moved[-1], FLAT_AMOUNT)).sum())
