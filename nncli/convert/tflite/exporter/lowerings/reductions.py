"""Reductions, rankings, and what is computed along one axis."""

from math import prod

from nncli.convert.importing import require
from nncli.convert.tflite.exporter.emitter import Emitter, exports, shaped
from nncli.convert.tflite.exporter.lowerings.axes import XNNPACK_AXES
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import REDUCTIONS, operations
from nncli.convert.tflite.format.schema import TensorType, generated
from nncli.model import Operand
from nncli.ops import Op
from nncli.ops.arguments import F32
from nncli.ops.families.randomized import Projection


@exports(*operations(*REDUCTIONS))
def reduction(emitter: Emitter, op: Op) -> TensorRef:
    x, y, keeps_dims = emitter.read(op.x), emitter.result(), op.keep_dims > 0
    if len(op.x.shape or ()) > XNNPACK_AXES and op.x.dtype.kind != "b":
        return _as_matrix(emitter, op, x)
    if "axes" in op.pending:
        is_scalar = y.shape == (1,) and not keeps_dims
    else:
        is_scalar = len(op.reduced_axes) == op.x.rank and not keeps_dims
    like = shaped(y, x.operand.shape and [1] * op.x.rank) if is_scalar else y
    result = _reduce(emitter, x, emitter.parameter("axes"), like, keeps_dims or is_scalar)
    return emitter.reshape(result, [1]) if is_scalar and like.shape != (1,) else result


def _as_matrix(emitter: Emitter, op: Op, x: TensorRef) -> TensorRef:
    """Reduces each row of a matrix, which has a row for each element of the result."""
    dims, reduced = emitter.dims(x), op.reduced_axes
    kept = [axis for axis in range(op.x.rank) if axis not in reduced]
    rows, columns = (prod(dims[axis] for axis in axes) for axes in (kept, reduced))
    matrix = emitter.reshape(emitter.transpose(x, [*kept, *reduced]), (rows, columns))
    y = _reduce(emitter, matrix, emitter.constant([1]), shaped(emitter.result(), [rows]), False)
    axes = range(op.x.rank) if op.keep_dims > 0 else kept
    return emitter.reshape(y, [dims[axis] if axis in kept else 1 for axis in axes] or [1])


def _reduce(
    emitter: Emitter, x: TensorRef, axes: TensorRef, like: Operand, keeps_dims: bool
) -> TensorRef:
    """A mean is a sum and a DIV, where it would show that XNNPACK's 41 × (1/41) is below 1."""
    op = emitter.op
    is_plain = op.name != "MEAN" or op.x.quantized or "axes" in op.pending or not op.x.shape
    if is_plain or not emitter.is_stepped():
        return emitter.emit(emitter.counterpart, x, axes, like=like, keepDims=keeps_dims)
    dims = emitter.dims(emitter.stored(op.x))
    count = emitter.vector([prod(dims[axis] for axis in op.reduced_axes)])
    total = emitter.emit("SUM", x, axes, like=like, keepDims=keeps_dims)
    return emitter.emit("DIV", total, emitter.cast(count, F32))


@exports("ARGMAX", "ARGMIN")
def position_of_extreme(emitter: Emitter, op: Op) -> TensorRef:
    x, axis = emitter.read(op.x), op.x.axis(op.axis)
    if op.x.rank == 1:
        x, axis = emitter.reshape(x, [1, *emitter.dims(x)]), 1
    return emitter.as_counterpart(x, emitter.constant(axis), outputType=TensorType.INT32)


@exports("TOPK_V2")
def top_k(emitter: Emitter, op: Op) -> list[TensorRef]:
    """Of equal elements NNAPI gives the later first, and TFLite the earlier."""
    x, k, results = emitter.read(op.x), emitter.parameter("k"), [*map(emitter.result, op.results)]
    if not emitter.is_used(op.indices):
        return emitter.emit_many("TOPK_V2", [x, k], results)
    mirrored = emitter.emit("REVERSE_V2", x, emitter.constant([op.x.rank - 1]))
    values, positions = emitter.emit_many("TOPK_V2", [mirrored, k], results)
    last = emitter.vector([emitter.dims(x)[-1] - 1])
    return [values, emitter.emit("SUB", last, positions, like=positions.operand)]


@exports("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION")
def along_one_axis(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite works along the last axis only."""
    x, rank, axis = emitter.read(op.x), op.x.rank, op.x.axis(op.axis)
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    if axis != rank - 1:
        x = emitter.transpose(x, order)
    if op.name == "LOG_SOFTMAX" and op.beta != 1:
        x = emitter.emit("MUL", x, emitter.constant(op.beta))
    needs_image = op.name == "LOCAL_RESPONSE_NORMALIZATION" and rank != 4
    dims = emitter.dims(x) if needs_image or rank > XNNPACK_AXES else ()
    if dims:
        x = emitter.reshape(x, [1, 1, prod(dims[:-1]), dims[-1]])
    y = emitter.as_counterpart(x, like=shaped(emitter.result(), x.operand.shape))
    if dims:
        y = emitter.reshape(y, dims)
    return y if axis == rank - 1 else emitter.transpose(y, order)


@exports("RANDOM_MULTINOMIAL")
def multinomial(emitter: Emitter, op: Op) -> TensorRef:
    seed, seed2 = op.seeds
    x, samples = emitter.read(op.x), emitter.parameter("samples")
    return emitter.emit("MULTINOMIAL", x, samples, like=emitter.result(), seed=seed, seed2=seed2)


@exports("LSH_PROJECTION")
def lsh_projection(emitter: Emitter, op: Op) -> TensorRef:
    require(op.mode is not Projection.SPARSE_DEPRECATED, "TFLite lacks the mode SPARSE_DEPRECATED")
    types = generated.LSHProjectionType
    type = types.DENSE if op.mode is Projection.DENSE else types.SPARSE
    weights = [emitter.read(op.weights)] if op.weights else []
    # It hashes the input's bytes, so float16 stays as it is.
    return emitter.as_counterpart(emitter.read(op.seeds), emitter.stored(op.x), *weights, type=type)
