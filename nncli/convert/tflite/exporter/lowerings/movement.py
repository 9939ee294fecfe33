"""Operations that move values without computing any."""

import math
from functools import partial

from nncli.convert.importing import require
from nncli.convert.tflite.exporter.emitter import MOST_AXES, Emitter, exports, shaped
from nncli.convert.tflite.exporter.lowerings.axes import PADDED_AXES, XNNPACK_AXES, along
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.model import Operand, OperandType, tensor
from nncli.ops import Op
from nncli.ops.arguments import F16, Q8
from nncli.rewrite.rule import require_known

# The parameters that follow x as tensors. Any others are the builtin's options.
TENSOR_PARAMETERS = {
    "DEPTH_TO_SPACE": (),
    "MIRROR_PAD": ("paddings",),
    "SLICE": ("begin", "size"),
    "SPACE_TO_BATCH_ND": ("block_size", "paddings"),
    "SPACE_TO_DEPTH": (),
    "TILE": ("multiples",),
}


@exports(*TENSOR_PARAMETERS)
def with_parameters(emitter: Emitter, op: Op) -> TensorRef:
    return emitter.as_counterpart(
        emitter.read(op.x), *map(emitter.parameter, TENSOR_PARAMETERS[op.name])
    )


@exports("REVERSE")
def reverse(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    if len(op.x.shape or ()) <= MOST_AXES:
        return emitter.as_counterpart(x, emitter.parameter("axes"))
    middle = emitter.constant([1])
    return along(emitter, [x], op.axes[0], lambda x: [emitter.emit("REVERSE_V2", x, middle)])[0]


@exports("RESHAPE")
def reshape(emitter: Emitter, op: Op) -> TensorRef:
    new_shape = emitter.parameter("new_shape")
    if len(new_shape.operand.shape or ()) > 1:  # LiteRT ignores one that is not a vector
        new_shape = emitter.reshape(new_shape, [op.y.rank])
    return emitter.as_counterpart(emitter.read(op.x), new_shape)


@exports("EXPAND_DIMS")
def expand_dims(emitter: Emitter, op: Op) -> TensorRef:
    # XNNPACK crashes on an axis that counts from the end.
    return emitter.as_counterpart(emitter.read(op.x), emitter.constant(op.axis % (op.x.rank + 1)))


@exports("PAD", "PAD_V2")
def pad(emitter: Emitter, op: Op) -> TensorRef:
    x, paddings = emitter.read(op.x), emitter.parameter("paddings")
    value = [emitter.filled(op.value, x.operand)] if op.name == "PAD_V2" else []
    if len(op.x.shape or ()) <= PADDED_AXES:
        return emitter.as_counterpart(x, paddings, *value)

    def pad_middle(before: int, after: int, x: TensorRef) -> list[TensorRef]:
        outer, extent, inner = emitter.dims(x)
        widths = emitter.vector([0, 0, before, after, 0, 0], dims=(3, 2))
        like = shaped(x.operand, (outer, extent + before + after, inner))
        return [emitter.as_counterpart(x, widths, *value, like=like)]

    widths = emitter.numbers("paddings")
    for axis in range(op.x.rank):
        if any(pair := widths[2 * axis : 2 * axis + 2]) or not axis:
            (x,) = along(emitter, [x], axis, partial(pad_middle, pair[0], pair[1]))
    return x


@exports("SQUEEZE")
def squeeze(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    if op.y.operand.dims:
        return emitter.reshape(x, op.y.dims)
    require_known(op.axes, "the rank of its result")
    if len(op.axes) < op.x.rank <= XNNPACK_AXES:
        return emitter.as_counterpart(x, squeezeDims=op.axes)
    return _without_axes(emitter, x, list(map(op.x.axis, op.axes)))


def _without_axes(emitter: Emitter, x: TensorRef, axes: list[int]) -> TensorRef:
    kept = [extent for axis, extent in enumerate(emitter.dims(x)) if axis not in axes]
    return emitter.reshape(x, kept or [1])


@exports("TRANSPOSE")
def transpose(emitter: Emitter, op: Op) -> TensorRef:
    if "perm" not in op.pending and op.perm is None:
        return emitter.transpose(emitter.read(op.x), range(op.x.rank)[::-1])
    if len(op.x.shape or ()) > MOST_AXES:
        return emitter.transpose(emitter.read(op.x), op.perm)
    order = emitter.parameter("perm")
    require(order.operand.dims, "perm may be omitted at run time")
    return emitter.as_counterpart(emitter.read(op.x), order)


@exports("STRIDED_SLICE")
def strided_slice(emitter: Emitter, op: Op) -> TensorRef:
    every_axis = 2**op.x.rank - 1
    bounds = list(map(emitter.parameter, ("begin", "end", "strides")))
    masks = {field: mask & every_axis for field, mask in emitter.fields().items()}
    if op.shrink_mask & every_axis and ("begin" in op.pending or _begins_late(op)):
        shrunk = [axis for axis in range(op.x.rank) if op.shrink_mask >> axis & 1]
        like = shaped(
            emitter.result(), [1 if axis in shrunk else None for axis in range(op.x.rank)]
        )
        masks["shrinkAxisMask"] = 0
        y = emitter.as_counterpart(emitter.read(op.x), *bounds, like=like, **masks)
        return _without_axes(emitter, y, shrunk)
    if op.shrink_mask & every_axis:  # TFLite takes `begin` itself on such an axis, unclamped
        begin = [_first_index(op, axis) for axis in range(op.x.rank)]
        bounds[0] = emitter.constant(begin)
        if masks["shrinkAxisMask"] == every_axis:  # the first axis stays, so that it is no scalar
            bounds[1] = emitter.constant([index + 1 for index in begin])
            masks = {"beginMask": 0, "endMask": int(begin[0] < 0), "shrinkAxisMask": every_axis - 1}
    return emitter.as_counterpart(emitter.read(op.x), *bounds, **masks)


def _begins_late(op: Op) -> bool:
    """Whether a first index is counted from an end that is not known before a run."""
    return any(
        n is None and first < -1 for n, first in zip(op.x.shape or (), op.begin, strict=True)
    )


def _first_index(op: Op, axis: int) -> int:
    if not op.shrink_mask >> axis & 1:
        return int(op.begin[axis])
    begin = 0 if op.begin_mask >> axis & 1 else int(op.begin[axis])
    return begin if begin >= -1 else range(op.x.extent(axis))[begin:].start


@exports("CONCATENATION", "PACK")
def join(emitter: Emitter, op: Op) -> TensorRef:
    xs = list(map(emitter.read, op.xs))
    if (op.name, op.y.type) != ("CONCATENATION", Q8):  # the only case that TFLite rescales itself
        xs = [emitter.quantized_like(x, emitter.result()) for x in xs]
    if op.name == "PACK":
        return emitter.as_counterpart(*xs, valuesCount=len(xs))
    if len(op.y.shape or ()) <= XNNPACK_AXES:
        return emitter.as_counterpart(*xs)

    def join_middles(*parts: TensorRef) -> list[TensorRef]:
        outer, _, inner = emitter.dims(parts[0])
        like = shaped(emitter.result(), (outer, sum(emitter.dims(x)[1] for x in parts), inner))
        return [emitter.as_counterpart(*parts, like=like, axis=1)]

    return along(emitter, xs, op.y.axis(op.axis), join_middles)[0]


@exports("SPLIT")
def split(emitter: Emitter, op: Op) -> list[TensorRef]:
    x, axis = emitter.read(op.x), op.x.axis(op.axis)

    def cut(axis: int, ys: list[Operand], x: TensorRef) -> list[TensorRef]:
        return emitter.emit_many("SPLIT", [emitter.constant(axis), x], ys, **emitter.fields())

    def cut_middle(x: TensorRef) -> list[TensorRef]:
        outer, extent, inner = emitter.dims(x)
        return cut(1, [shaped(x.operand, (outer, extent // op.count, inner))] * op.count, x)

    if op.x.rank <= XNNPACK_AXES:
        return cut(axis, list(map(emitter.result, op.ys)), x)
    return along(emitter, [x], axis, cut_middle)


@exports("CHANNEL_SHUFFLE")
def shuffle(emitter: Emitter, op: Op) -> TensorRef:
    x, axis = emitter.read(op.x), op.x.axis(op.axis)
    dims = emitter.dims(x)
    outer, inner = math.prod(dims[:axis]), math.prod(dims[axis + 1 :])
    groups = emitter.reshape(x, (outer, op.groups, dims[axis] // op.groups, inner))
    return emitter.reshape(emitter.transpose(groups, (0, 2, 1, 3)), dims)


@exports("GATHER", "EMBEDDING_LOOKUP")
def gather(emitter: Emitter, op: Op) -> TensorRef:
    x, indexes = emitter.read(op.x), emitter.read(op.indices)
    return emitter.emit("GATHER", x, indexes, like=emitter.result(), axis=op.along)


@exports("HASHTABLE_LOOKUP")
def hashtable_lookup(emitter: Emitter, op: Op) -> list[TensorRef]:
    inputs = [emitter.read(value) for value in (op.lookups, op.keys, op.x)]
    return emitter.emit_many(op.name, inputs, list(map(emitter.result, op.results)))


@exports("FILL")
def fill(emitter: Emitter, op: Op) -> TensorRef:
    value = emitter.stored(op.value)
    if op.y.type is F16:
        value = emitter.emit("CAST", value, like=tensor(OperandType.FLOAT32))
    return emitter.as_counterpart(emitter.parameter("dims"), value)


@exports("RANK")
def rank(emitter: Emitter, op: Op) -> TensorRef:
    return emitter.as_counterpart(emitter.stored(op.x))
