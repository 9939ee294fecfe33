"""The operations of nncli's own extension. Those like a standard one share its export."""

import numpy as np

from nncli.convert.tflite.exporter.emitter import Emitter, exports
from nncli.convert.tflite.exporter.sizes import shape_of
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.model import tensor
from nncli.ops import Op
from nncli.ops.arguments import F32, I32
from nncli.ops.numerics.erf import ERF_LIMIT, ERF_POLYNOMIAL
from nncli.ops.numerics.hashing import FRACTION_BITS
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN

LEAST_RANDOM = 2.0 ** -(FRACTION_BITS + 1)  # TFLite can also draw 0


@exports("ERF")
def erf(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite has no such builtin, so this spells out the reference's formula."""
    x = emitter.clamped(emitter.read(op.x), -ERF_LIMIT, ERF_LIMIT)
    square = emitter.emit("MUL", x, x)
    total = emitter.constant(ERF_POLYNOMIAL[0])
    for coefficient in ERF_POLYNOMIAL[1:]:
        total = emitter.emit(
            "ADD", emitter.emit("MUL", square, total), emitter.constant(coefficient)
        )
    return emitter.emit("TANH", emitter.emit("MUL", x, total), like=emitter.result())


@exports("SHAPE")
def shape(emitter: Emitter, op: Op) -> TensorRef:
    return shape_of(emitter.builder, emitter.stored(op.x))


@exports("BROADCAST")
def broadcast(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    y = emitter.broadcast(x, emitter.numbers("dims"))
    return emitter.reshape(x, emitter.dims(x)) if y is x else y


@exports("CUMSUM")
def cumulative_sum(emitter: Emitter, op: Op) -> TensorRef:
    return emitter.as_counterpart(emitter.read(op.x), emitter.constant(op.axis))


@exports("RANDOM_UNIFORM")
def random_uniform(emitter: Emitter, op: Op) -> TensorRef:
    """Two seeds of 0 would make TFLite pick its own."""
    drawn = emitter.as_counterpart(emitter.parameter("dims"), seed=op.seed, seed2=1)
    return emitter.emit("MAXIMUM", drawn, emitter.constant(LEAST_RANDOM))


@exports("FAIL")
def fail(emitter: Emitter, op: Op) -> list[TensorRef]:
    """TFLite has no assertion, so each result is a GATHER with an index that is out of range.

    The index is a CAST, as LiteRT would gather at a constant one, and fail, on loading the model.
    """
    results = []
    for y in op.ys:
        like, dims = emitter.result(y), [extent or 1 for extent in y.shape or [1]]
        one = emitter.constant(np.ones([1] * len(dims)))
        indices = emitter.cast(
            emitter.emit("TILE", one, emitter.vector(dims), like=tensor(F32, dims)), I32
        )
        one_element = emitter.reshape(emitter.filled(0, like), [1])
        results.append(emitter.emit("GATHER", one_element, indices, like=like))
    return results


@exports("CAST_INT64")
def cast(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    if op.saturates and op.y.type is I32:
        x = emitter.clamped(x, INT32_MIN, INT32_MAX)
    return emitter.emit("CAST", x, like=emitter.result())
