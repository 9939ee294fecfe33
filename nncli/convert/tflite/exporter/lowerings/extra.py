"""The operations of nncli's own extension. Those that widen a standard one share its export."""

import numpy as np

from nncli.convert.tflite.exporter.emitter import Emitter, exports
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.ops import Op
from nncli.ops.arguments import I32
from nncli.ops.numerics.erf import ERF_LIMIT, ERF_POLYNOMIAL
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN


@exports("ERF")
def erf(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite has no such builtin, so this spells out the reference's formula."""
    x = _clamped(emitter, emitter.read(op.x), *map(emitter.constant, (-ERF_LIMIT, ERF_LIMIT)))
    square = emitter.emit("MUL", x, x)
    total = emitter.constant(ERF_POLYNOMIAL[0])
    for coefficient in ERF_POLYNOMIAL[1:]:
        total = emitter.emit(
            "ADD", emitter.emit("MUL", square, total), emitter.constant(coefficient)
        )
    return emitter.emit("TANH", emitter.emit("MUL", x, total), like=emitter.result())


@exports("GELU", "GATHER_ND", "SELECT_V2")
def same_builtin(emitter: Emitter, op: Op) -> TensorRef:
    return emitter.as_counterpart(*(emitter.read(value) for value in op.tensors if value))


@exports("CAST_INT64")
def cast(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    if op.saturates and op.y.type is I32:
        bounds = (emitter.constant(np.int64(n), op.x.type) for n in (INT32_MIN, INT32_MAX))
        x = _clamped(emitter, x, *bounds)
    return emitter.emit("CAST", x, like=emitter.result())


def _clamped(emitter: Emitter, x: TensorRef, *bounds: TensorRef) -> TensorRef:
    low, high = bounds
    return emitter.emit("MINIMUM", emitter.emit("MAXIMUM", x, low), high)
