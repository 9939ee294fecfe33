"""Working out shape arithmetic while importing, so that shapes reach NNAPI as constants."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.schema import DTYPES, TensorType, listed
from nncli.convert.tflite.importer.lowerings.slicing import strided_index
from nncli.convert.tflite.importer.node import Node
from nncli.model import Operand

MOST_ELEMENTS = 64  # of each input; shapes are short, and their broadcasts stay small
INTEGERS = (TensorType.INT32, TensorType.INT64)


def _binary(function: np.ufunc) -> Callable[..., Any]:
    return lambda node, a, b: None if node.parameters().get("activation") else function(a, b)


def _reshape(node: Node, x: Any, shape: Any = None) -> Any:
    return x.reshape(listed(node.options.newShape) if shape is None else shape.ravel())


def _gather(node: Node, x: Any, indexes: Any) -> Any:
    is_plain = not node.options.batchDims and indexes.min() >= 0
    return x.take(indexes, node.options.axis) if is_plain else None


FOLDS: dict[str, Callable[..., Any]] = {
    "ADD": _binary(np.add),
    "SUB": _binary(np.subtract),
    "MUL": _binary(np.multiply),
    "FLOOR_DIV": _binary(np.floor_divide),
    "FLOOR_MOD": _binary(np.mod),
    "MAXIMUM": _binary(np.maximum),
    "MINIMUM": _binary(np.minimum),
    "BROADCAST_ARGS": lambda _, a, b: np.broadcast_shapes(a.ravel(), b.ravel()),
    "CAST": lambda _, x: x,
    "CONCATENATION": lambda node, *xs: np.concatenate(xs, node.options.axis),
    "EXPAND_DIMS": lambda _, x, axis: np.expand_dims(x, axis.item()),
    "GATHER": _gather,
    "PACK": lambda node, *xs: np.stack(xs, node.options.axis),
    "REDUCE_PROD": lambda node, x, axes: x.prod(tuple(axes.flat), keepdims=node.options.keepDims),
    "RESHAPE": _reshape,
    "STRIDED_SLICE": lambda node, x, *_: x[strided_index(node)],
}
# What these give for two sizes says nothing about a third.
PIECEWISE = ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM")
# Where a builtin does not take two.
INPUT_COUNTS: dict[str, Container[int]] = {
    "CAST": (1,),
    "CONCATENATION": range(1, MOST_ELEMENTS),
    "PACK": range(1, MOST_ELEMENTS),
    "RESHAPE": (1, 2),
    "STRIDED_SLICE": (4,),
}


def fold(node: Node) -> Operand | None:
    """The operator's one result as a constant, if it is a few integers that the model fixes."""
    if len(node.operator.outputs) != 1 or node.output_table().type not in INTEGERS:
        return None
    try:
        value = _compute(node)
    except Inexpressible:
        return None  # it is imported like any other, and fails, if at all, with a reason
    if value is None or not np.size(value):
        return None
    table = node.output_table()
    stored = np.asarray(value).astype(DTYPES[table.type])
    return tensors.holding(tensors.describe(table, stored.shape), stored)


def _compute(node: Node) -> Any:
    if node.builtin == "SHAPE":
        return node.dims(0)
    if node.builtin == "RANK":
        return len(node.shape(0))
    if node.builtin not in FOLDS:
        return None
    values = [node.constant(position) for position in range(len(node.operator.inputs))]
    if len(values) not in INPUT_COUNTS.get(node.builtin, (2,)):
        return None
    if any(value.dtype.kind != "i" or value.size > MOST_ELEMENTS for value in values):
        return None
    if node.builtin in PIECEWISE:
        node.relies_on([number for value in values for number in value.ravel().tolist()])
    try:
        with np.errstate(all="raise"):
            return FOLDS[node.builtin](node, *values)
    except (ArithmeticError, IndexError, ValueError):  # how NumPy refuses these values
        return None
