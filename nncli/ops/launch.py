"""The wrapper around every kernel. It handles float16, NCHW, empty results and run-time shapes."""

from collections.abc import Callable

import numpy as np

from nncli.model import Array, known_dims, known_dtype
from nncli.ops.arguments import F16
from nncli.ops.checks import settle_shape
from nncli.ops.declaration import Kernel, Op
from nncli.ops.value import TO_NCHW, TO_NHWC, Value


def launcher(op: Op, other: Kernel | None = None) -> Kernel:
    """The kernel of a checked operation, taking and giving arrays as the model stores them.

    `other` takes the place of its own.
    """
    shapes = [None if r.data_dependent else known_dims(r.stored_shape) for r in op.results]
    if all(shape is not None and 0 in shape for shape in shapes):
        return _as_declared(op, lambda *_: [_empty(result) for result in op.results])

    kernel = other or op.kernel()
    values = [value for value in (*op.tensors, *op.results) if value is not None]
    if None not in shapes and not any(value.nchw or value.type is F16 for value in values):
        return kernel
    has_one_output = op.has_one_output()

    def run(*arrays: Array | None) -> list[Array]:
        results = kernel(*map(_presented, op.tensors, arrays))
        return list(map(_stored, op.results, [results] if has_one_output else results))

    return _as_declared(op, run)


def _as_declared(op: Op, run: Callable[..., list[Array]]) -> Kernel:
    return (lambda *arrays: run(*arrays)[0]) if op.has_one_output() else run


def _empty(result: Value) -> Array:
    return np.empty(known_dims(result.stored_shape) or (), known_dtype(result.type))


def _presented(value: Value | None, array: Array | None) -> Array | None:
    if value is None or array is None:
        return None
    if value.nchw:
        array = array.transpose(TO_NHWC)
    return array.astype(np.float32) if value.type is F16 else array


def _stored(result: Value, array: Array) -> Array:
    if result.nchw:
        array = array.transpose(TO_NCHW)
    settle_shape(result, array.shape)
    return array.astype(np.float16) if result.type is F16 else array
