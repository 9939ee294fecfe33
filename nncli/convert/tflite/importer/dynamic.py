"""Keeping a file's dynamic extents open.

Lowerings work on known shapes, and may build an extent into a constant. So a file is imported at
two sizes, and the graphs are compared: what differs between them depends on a dynamic extent.
"""

from dataclasses import replace

import numpy as np

from nncli.model import Graph, Operand, Operation, common
from nncli.ops import Op, bind


class SizeFolded(Exception):
    """The graph works at one size only. The message names the operation that makes it so."""


def for_any_size(graph: Graph, probe: Graph) -> Graph:
    """`graph` with its dynamic axes marked, and with constants that suit every size."""
    operands = list(graph.operands)
    for number, operation in enumerate(graph.operations):
        is_alike = probe.operations[number : number + 1] == (operation,)
        general = _general_constants(graph, probe, operation) if is_alike else None
        if general is None:
            raise SizeFolded(graph.describe_operation(number))
        for index, values in general.items():
            operands[index] = operands[index].holding(values)
    if (graph.outputs, len(operands)) != (probe.outputs, len(probe.operands)):
        raise SizeFolded("an output")
    return replace(graph, operands=tuple(map(with_dynamic_axes, operands, probe.operands)))


def with_dynamic_axes(operand: Operand, probed: Operand) -> Operand:
    if operand.shape == probed.shape:
        return operand
    pairs = zip(operand.shape or (), common(operand.shape, probed.shape) or (), strict=False)
    return replace(operand, dynamic_axes=tuple(i for i, (a, b) in enumerate(pairs) if a != b))


def _general_constants(
    graph: Graph, probe: Graph, operation: Operation
) -> dict[int, list[int] | int] | None:
    """New values for the operation's constants that differ, or None if no values will do."""
    if graph.branches(operation):
        inputs = zip(graph.select(operation.inputs), probe.select(operation.inputs), strict=True)
        if any(ours.shape != other.shape for ours, other in inputs):
            return None
    differing = {i for i in operation.inputs if not _same(graph.operands[i], probe.operands[i])}
    if not differing:
        return {}
    if not operation.is_declared:
        return None
    op, other = bind(graph, operation), bind(probe, operation)
    if op.name not in _GENERALIZERS:
        return None
    indexes = {argument.name: index for argument, index in op.input_indexes}
    if op.pending or None in (op.x.operand.dims, other.x.operand.dims):
        return None
    general = {indexes[name]: v for name, v in _GENERALIZERS[op.name](op, other).items()}
    return general if differing <= general.keys() else None


def _same(ours: Operand, other: Operand) -> bool:
    if ours.data is None or other.data is None:
        return ours.data is other.data
    a, b = (np.frombuffer(data, np.uint8) for data in (ours.data, other.data))
    # Weights are views of the same place in the file, and need not be read.
    is_shared = a.size == b.size and a.ctypes.data == b.ctypes.data
    return ours.shape == other.shape and (is_shared or np.array_equal(a, b))


Parameters = dict[str, list[int] | int]


def _reshape(op: Op, other: Op) -> Parameters:
    shape = common(op.y.shape, other.y.shape) or ()
    return {"new_shape": [extent or -1 for extent in shape]} if shape.count(None) == 1 else {}


def _open_ended(op: Op, other: Op, name: str) -> list[bool] | None:
    """For each axis, whether a slice's bound differs. None unless each such is the axis's end."""
    differs = [a != b for a, b in zip(getattr(op, name), getattr(other, name), strict=True)]
    reaches_end = all(
        each.ranges[axis].stop == each.x.extent(axis)
        for each in (op, other)
        for axis in np.flatnonzero(differs).tolist()
    )
    return differs if reaches_end else None


def _slice(op: Op, other: Op) -> Parameters:
    if (is_open := _open_ended(op, other, "size")) is None:
        return {}
    return {"size": np.where(is_open, -1, op.size).tolist()}


def _strided_slice(op: Op, other: Op) -> Parameters:
    if (is_open := _open_ended(op, other, "end")) is None:
        return {}
    if any(
        each.end[i] != each.x.extent(i)
        for each in (op, other)
        for i in np.flatnonzero(is_open).tolist()
    ):
        return {}  # it only happens to lie beyond the end
    mask = sum(flag << axis for axis, flag in enumerate(is_open))
    return {"end": list(op.end), "end_mask": op.end_mask | mask}


_GENERALIZERS = {"RESHAPE": _reshape, "SLICE": _slice, "STRIDED_SLICE": _strided_slice}
