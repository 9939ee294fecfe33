"""Reductions and rankings."""

import numpy as np

from nncli.convert.importing import copy, require, top_k_earlier_first
from nncli.convert.tflite.format.counterparts import REDUCTIONS
from nncli.convert.tflite.format.tensors import BYTES, quantization_of, retyped, unshaped
from nncli.convert.tflite.importer.lowerings.slicing import take
from nncli.convert.tflite.importer.node import Node, Results, axis_of, imports
from nncli.graph import Ref
from nncli.model import Operand
from nncli.ops import extra
from nncli.ops.arguments import I32
from nncli.rewrite.evaluating import MOST_SYMBOLIC_ELEMENTS
from nncli.rewrite.forms import mean_as_pool

NOT_OF_A_SHAPE = "NNAPI has no operation UNSORTED_SEGMENT_PROD"


@imports(*REDUCTIONS, through_float=True)
def reduction(node: Node) -> Results:
    x, axes = node.tensor(0), node.integers(1)
    if isinstance(axes, np.ndarray):
        axes = axes.ravel()
        if not (axes.size and node.shape(0)):
            return copy(node.builder, x, node.result())
    if node.builtin == "MEAN" and x.operand.type in BYTES:
        return _rounded_mean(node, x)
    return node.as_counterpart(x, axes=axes)


def _rounded_mean(node: Node, x: Ref) -> Ref:
    """Pooling rounds to nearest, as TFLite's MEAN does; NNAPI's MEAN rounds toward zero."""
    dims, y = node.shape(0), node.result()
    require(quantization_of(x.operand) == quantization_of(y), "NNAPI's MEAN cannot rescale")
    axes = sorted({axis_of(axis, len(dims)) for axis in node.integer_list(1)})
    kept = [axis for axis in range(len(dims)) if axis not in axes]
    shape = [dims[axis] for axis in kept]
    if node.options.keepDims:
        shape = [1 if axis in axes else extent for axis, extent in enumerate(dims)]

    means = mean_as_pool(node.add, x, axes, shape, y)
    node.changes.append("it becomes AVERAGE_POOL_2D, whose result can differ by one step")
    return means


@imports("ARG_MAX", "ARG_MIN")
def position_of_extreme(node: Node) -> Results:
    # An int64 result is widened later, and only if something needs it as one.
    declared = node.declared()
    output = declared if declared.type is I32 else retyped(declared, I32)
    return node.add(node.counterpart, node.tensor(0), axis=node.integer(1), output=output)


@imports("TOPK_V2")
def top_k(node: Node) -> Results:
    x, k, outputs = node.tensor(0), node.integer(1), [node.result(0), node.result(1)]
    if node.scope.is_read(node.operator.outputs[1]):
        if node.shape(0)[-1:] != (None,):
            return top_k_earlier_first(node.builder, x, node.extent(0, -1), k, outputs, node.name)
        return _top_k_of_any_length(node, x, k, outputs)
    return node.add_many("TOPK_V2", x, k=k, outputs=outputs)


def _top_k_of_any_length(node: Node, x: Ref, k: int, outputs: list[Operand]) -> Results:
    """As `top_k_earlier_first`, with positions that the run counts."""
    length = node.sizes(node.extents(x)[-1:], x)
    last = node.add("SUB", length, [1])
    backward = node.add("SUB", last, node.add_for_sizes(extra.RANGE, length=length))
    mirrored = node.add("GATHER", x, backward, axis=len(node.shape(0)) - 1)
    results = [outputs[0], unshaped(outputs[1])]
    best, positions = node.add_many("TOPK_V2", mirrored, k=k, outputs=results)
    return best, node.add("GATHER", backward, positions, axis=0, output=outputs[1])


@imports("UNSORTED_SEGMENT_PROD")
def segment_products(node: Node) -> Results:
    """Of a vector, as TensorFlow merges the extents of an Einsum. Short rows are filled with 1."""
    x, (length,), count = node.tensor(0), node.dims(0, rank=1), node.integer(2)
    segments = np.array(node.integer_list(1, length))
    require(segments.max() < count and 0 < count * length <= MOST_SYMBOLIC_ELEMENTS, NOT_OF_A_SHAPE)
    rows = np.where(segments == np.arange(count)[:, None], np.arange(length), length)
    factors = node.add("CONCATENATION", x, node.number_like(1, x.operand), axis=0)
    return node.finish("REDUCE_PROD", node.add("GATHER", factors, rows, axis=0), axes=[1])


@imports("CUMSUM")
def cumulative_sum(node: Node) -> Results:
    x, options, rank = node.tensor(0), node.options, len(node.shape(0))
    axis = axis_of(node.integer(1), rank)
    if options.reverse:
        x = node.add("REVERSE", x, axes=[axis])
    if options.exclusive:
        shifted = node.add("PAD", x, paddings=[[int(n == axis), 0] for n in range(rank)])
        x = take(node, shifted, (*[slice(None)] * axis, slice(0, -1)), unshaped(x.operand))
    if options.reverse:
        return node.finish("REVERSE", node.add(extra.CUMSUM, x, axis=axis), axes=[axis])
    return node.finish(extra.CUMSUM, x, axis=axis)
