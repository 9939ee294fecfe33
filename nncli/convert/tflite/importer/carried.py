"""The results of an operator that stays in the extension, where no shape rule of NNAPI applies."""

import copy
import math
from dataclasses import replace

from nncli.convert.importing import Inexpressible, source_shape
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import BROADCASTING, ELEMENTWISE, POOLS, REDUCTIONS
from nncli.convert.tflite.importer.following import Follower
from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.convert.tflite.importer.node import Node, axis_of
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Array, Dims, Operand, Shape, agree, merge, tensor
from nncli.ops.arguments import F32, I32
from nncli.rewrite.rule import DOES_NOT_FIT

KEEPS_SHAPE = {
    *(*ELEMENTWISE, "CAST", "CEIL", "COS", "CUMSUM", "DEQUANTIZE", "ELU", "GELU", "LEAKY_RELU"),
    *("LOG_SOFTMAX", "QUANTIZE", "REVERSE_V2", "ROUND", "SIGN", "SOFTMAX", "SQUARE"),
}
BROADCASTS = {*BROADCASTING, "ATAN2", "FLOOR_DIV", "FLOOR_MOD", "SELECT_V2", "SQUARED_DIFFERENCE"}
REDUCING = {*REDUCTIONS, "ARG_MAX", "ARG_MIN"}
KEEPS_SIZE = {"EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE"}
KEEPS_BATCH = {
    *(*POOLS, "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "RFFT2D"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
}
# These are often carried only for their type, such as int16, which has no effect on their shapes.
SIZED_AS_FLOAT = {
    *(*POOLS, *REDUCING, "BATCH_MATMUL", "CONCATENATION", "CONV_2D"),
    *("DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MIRROR_PAD", "PACK", "PAD", "RESHAPE", "SLICE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "TILE"),
    *("BATCH_TO_SPACE_ND", "GATHER", "SPACE_TO_BATCH_ND", "TRANSPOSE", "TRANSPOSE_CONV", "UNPACK"),
}


def carried_results(node: Node, is_custom: bool) -> list[Operand]:
    """At the inputs' default size. Each extent that may differ at another is a dynamic axis."""
    results = _results(node, is_custom)
    given = {i: ref for i in node.operator.inputs if (ref := node.scope.find(i))}
    if all(node.builder.followed(ref) is ref.operand for ref in given.values()):
        return results
    scope = copy.copy(node.scope)
    scope.builder, scope.narrowed = Follower(), {}
    scope.values = {
        index: scope.builder.operand(replace(node.builder.at_default(ref), dynamic_axes=()))
        for index, ref in given.items()
    }
    return list(map(_marked, _results(Node(scope, node.operator), is_custom), results))


def _marked(sized: Operand, general: Operand) -> Operand:
    if sized.shape is None or sized.rank0:
        return sized
    fixed = general.shape if general.shape and agree(general.shape, sized.shape) else ()
    axes = (i for i, n in enumerate(sized.shape) if n and fixed[i : i + 1] != (n,))
    return replace(sized, dynamic_axes=tuple(axes))


def _results(node: Node, is_custom: bool) -> list[Operand]:
    """Inferred from the inputs where that is possible, and otherwise as the file declares them."""
    results = [_result(node, position, is_custom) for position in range(len(node.operator.outputs))]
    for position, dims in zip(range(len(results)), _dims_as_float(node), strict=False):
        if dims and dims != (1,) and 0 not in dims:  # (1,) may stand for a scalar
            results[position] = replace(results[position], shape=dims, rank0=False)
    return results


class _FloatNode(Node):
    """The operator as if all its data were float32. It adds to a graph that is thrown away."""

    def tensor(self, position: int) -> Ref:
        return self.builder.operand(tensor(F32, self.shape(position) or (1,)))

    def integers(self, position: int) -> Ref | Array:
        if self.is_constant(position):
            return super().integers(position)
        return self.builder.operand(tensor(I32, self.shape(position) or (1,)))

    def formulas(self, position: int) -> list[int] | None:
        return self.integer_list(position) if self.is_constant(position) else None

    def result(self, position: int = 0) -> Operand:
        return tensor(F32, None)


def _dims_as_float(node: Node) -> list[Dims | None]:
    if node.builtin not in SIZED_AS_FLOAT:
        return []
    stand_in = _FloatNode(node.scope, node.operator, trusts_shapes=False)
    stand_in.builder = Follower()
    try:
        given = IMPORTS[node.builtin].function(stand_in)
    except (*DOES_NOT_FIT, BadData):
        return []
    results = [given] if isinstance(given, Ref | Operand) else given
    return [(y.operand if isinstance(y, Ref) else y).dims if y else None for y in results]


def _result(node: Node, position: int, is_custom: bool) -> Operand:
    table, declared = node.output_table(position), node.declared(position)
    if known := node.scope.known_shapes.get(node.operator.outputs[position]):
        return tensors.describe(table, source_shape(known))
    if is_custom and not (table.shape or table.hasRank):
        return tensors.describe(table, None)
    if node.builtin in ("UNIQUE", "WHERE") and position == 0:  # the values decide its length
        return tensors.describe(table, [None, *table.shape[1:]] if table.shape else None)
    inferred = _inferred_shape(node, declared.shape)
    if inferred is not None and node.builtin in KEEPS_SHAPE | BROADCASTS:
        inputs = (
            node.scope.find(index)
            for index in node.operator.inputs[: 1 if node.builtin in KEEPS_SHAPE else None]
        )
        return replace(declared, shape=inferred, rank0=all(x and x.operand.rank0 for x in inputs))
    fits = agree(declared.shape, inferred)
    return replace(declared, shape=merge(declared.shape, inferred)) if fits else declared


def _reduced(node: Node, dims: Dims) -> Shape:
    try:
        axes = {axis_of(axis, len(dims)) for axis in node.integer_list(1)}
    except Inexpressible:
        return None
    if node.builtin in REDUCTIONS and node.options.keepDims:
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(dims))
    return tuple(extent for axis, extent in enumerate(dims) if axis not in axes) or None


def _inferred_shape(node: Node, declared: Shape) -> Shape:
    """Fills in a dynamic batch, so that the operations that follow can be compiled."""
    given = [node.scope.values.get(index) for index in node.operator.inputs]
    shapes = [ref.operand.dims if ref else None for ref in given]
    first = shapes[0] if shapes else None
    if first is None or node.builtin in KEEPS_SHAPE:
        return first
    if node.builtin in REDUCING:
        return _reduced(node, first)
    if node.builtin in BROADCASTS:
        if None in shapes:
            return None
        known = [shape for shape in shapes if shape]
        rank = max(map(len, known), default=0)
        return tuple(map(max, zip(*[(1,) * (rank - len(s)) + s for s in known], strict=True)))
    if not declared or declared.count(None) != 1:
        return None
    if node.builtin in KEEPS_SIZE:
        rest = math.prod(first) // math.prod(extent or 1 for extent in declared)
        return tuple(extent or rest or None for extent in declared)
    return (first[0], *declared[1:]) if node.builtin in KEEPS_BATCH else None
