"""Reductions and rankings."""

import numpy as np

from nncli.convert.importing import copy, require
from nncli.convert.tflite.format.counterparts import REDUCTIONS
from nncli.convert.tflite.format.tensors import BYTES, retyped, unshaped
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.graph import Ref
from nncli.ops.arguments import I32


@imports(*REDUCTIONS, through_float=True)
def reduction(node: Node) -> Results:
    x, axes = node.tensor(0), node.integers(1)
    if isinstance(axes, np.ndarray) and not (axes.size and node.shape(0)):
        return copy(node.builder, x, node.result())
    if node.builtin == "MEAN" and x.operand.type in BYTES:
        return node.first_of(
            lambda: _mean_of_pixels(node, x),
            lambda: node.as_counterpart(x, axes=axes),
            reason_of_last=True,
        )
    return node.as_counterpart(x, axes=axes)


def _mean_of_pixels(node: Node, x: Ref) -> Ref:
    """Pooling rounds to nearest, as TFLite's MEAN does; NNAPI's MEAN rounds toward zero."""
    is_spatial = len(node.shape(0)) == 4 and set(node.constant(1).ravel() % 4) == {1, 2}
    require(is_spatial and node.given(0).operand.dims, "it is not over known height and width")
    batch, height, width, channels = node.dims(0)
    y, keeps_dims = node.result(), node.options.keepDims
    window = {"padding": "VALID", "filter_h": height, "filter_w": width}
    means = node.add("AVERAGE_POOL_2D", x, output=y if keeps_dims else unshaped(y), **window)
    return means if keeps_dims else node.reshape(means, (batch, channels), y)


@imports("ARG_MAX", "ARG_MIN")
def position_of_extreme(node: Node) -> Results:
    # An int64 result is widened later, and only if something needs it as one.
    declared = node.declared()
    output = declared if declared.type is I32 else retyped(declared, I32)
    return node.add(node.counterpart, node.tensor(0), axis=node.number(1), output=output)


@imports("TOPK_V2")
def top_k(node: Node) -> Results:
    return node.builder.add_many(
        "TOPK_V2", node.tensor(0), k=node.number(1), outputs=node.results(), name=node.name
    )
