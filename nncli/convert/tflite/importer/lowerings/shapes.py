"""Reshaping, joining and padding."""

import math

import numpy as np

from nncli.convert.importing import copy, require
from nncli.convert.tflite.format.schema import listed
from nncli.convert.tflite.importer.lowerings.lists import written_list
from nncli.convert.tflite.importer.node import EMPTY_RESULT, Node, Results, axis_of, imports
from nncli.model.extents import exact_quotient, is_fixed


@imports("RESHAPE")
def reshape(node: Node) -> Results:
    x = node.tensor(0)
    if not (node.has(1) and len(node.shape(1)) == 1):
        is_given_empty = len(node.operator.inputs) > 1 and node.table(1).shape == [0]
        shape = [] if is_given_empty else listed(node.options.newShape)
        # Early converters wrote a scalar's shape as [0].
        return node.reshape(x, [] if shape == [0] else shape, node.result())
    if node.is_constant(1):
        return node.reshape(x, node.integer_list(1), node.result())
    if (wanted := node.formulas(1)) and x.operand.shape is not None:
        if wanted.count(-1) == 1:
            rest = exact_quotient(math.prod(node.extents(x)), -math.prod(wanted))
            wanted[wanted.index(-1)] = rest or -1
        if sum(extent == -1 or not is_fixed(extent) for extent in wanted) < 2:
            return node.reshape(x, wanted, node.result())
    return node.finish("RESHAPE", x, new_shape=node.integers(1))


@imports("SQUEEZE")
def squeeze(node: Node) -> Results:
    x, axes = node.tensor(0), listed(node.options.squeezeDims)
    return node.as_counterpart(x, axes=axes or None)


@imports("EXPAND_DIMS")
def expand_dims(node: Node) -> Results:
    x = node.tensor(0)
    if x.operand.rank0:
        return node.reshape(x, [1], node.result())
    return node.as_counterpart(x, axis=node.integer(1))


@imports("TRANSPOSE")
def transpose(node: Node) -> Results:
    order = node.integers(1)
    if isinstance(order, np.ndarray):
        order = np.array([axis_of(axis, order.size) for axis in order.ravel().tolist()] or [0])
    return node.as_counterpart(node.tensor(0), perm=order)


@imports("REVERSE_V2")
def reverse(node: Node) -> Results:
    x, rank = node.tensor(0), len(node.shape(0))
    axes = [axis_of(axis, rank) for axis in node.integer_list(1)]
    if not axes:
        return copy(node.builder, x, node.result())
    *first, last = axes
    for axis in first:
        x = node.add("REVERSE", x, axes=[axis])
    return node.as_counterpart(x, axes=[last])


@imports("CONCATENATION")
def concatenate(node: Node) -> Results:
    node.require_no_activation()
    return node.first_of(lambda: written_list(node), lambda: _joined(node), reason_of_last=True)


def _joined(node: Node) -> Results:
    given = [position for position in range(len(node.operator.inputs)) if node.has(position)]
    require(given, EMPTY_RESULT)
    axis = node.options.axis
    if axis < 0:
        axis = axis_of(axis, len(node.shape(given[0])) or 1)
    return node.as_counterpart(*map(node.tensor, given), axis=axis)


@imports("PACK")
def pack(node: Node) -> Results:
    xs, rank = node.tensors(), len(node.shape(0))
    axis = axis_of(node.options.axis, rank + 1)
    if node.extra_reason and not rank:
        return node.finish("CONCATENATION", *xs, axis=0)
    if rank == 0:
        return node.reshape(node.add("PACK", *xs, axis=0), [len(xs)], node.result())
    return node.as_counterpart(*xs, axis=axis)


@imports("TILE")
def tile(node: Node) -> Results:
    return node.as_counterpart(node.tensor(0), multiples=node.integers(1))


@imports("BROADCAST_TO")
def broadcast(node: Node) -> Results:
    return node.broadcast(node.tensor(0), node.as_tensor(node.integers(1)), node.result())


@imports("PAD", "PADV2")
def pad(node: Node) -> Results:
    x, paddings = node.tensor(0), node.integers(1)
    if not node.has(2) or node.number(2) == x.operand.zero_point:
        return node.finish("PAD", x, paddings=paddings)
    return node.finish("PAD_V2", x, paddings=paddings, value=node.number(2))


@imports("MIRROR_PAD")
def mirror_pad(node: Node) -> Results:
    return node.as_counterpart(node.tensor(0), paddings=node.integers(1))
