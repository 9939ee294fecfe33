"""Short runs of operations that rules and importers build from."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Array, Dims, Graph, Lifetime, Operand, constant, known_dims, tensor
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import F32, I32, Q8, Q8_SIGNED
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.editing import as_temporary
from nncli.rewrite.rule import Inexpressible, dims_of, require

BYTES = (Q8, Q8_SIGNED)
MAX_RANK = 4  # of most of NNAPI's operations
FLOAT32_EXACT_INTEGERS = 2**24
GELU_CUBIC = 0.044715  # from Hendrycks and Gimpel, "Gaussian Error Linear Units"

Add = Callable[..., Ref]  # `Builder.add`, or an importer's own, which also names the operation
Extents = tuple[int | None, ...]


def values_of(x: Ref | Operand) -> Array:
    operand = x.operand if isinstance(x, Ref) else x
    if operand.data is None:
        raise Inexpressible("a tensor that must be constant is not")
    return operand.value()


def holding(builder: Builder, like: Ref, values: Array) -> Ref:
    return builder.operand(replace(like.operand, rank0=False).holding(values))


def _is_plain_constant(x: Ref) -> bool:
    return x.operand.data is not None and not x.operand.channels


def convert(builder: Builder, type: str, x: Ref, like: Operand) -> Ref:
    """CAST, QUANTIZE or DEQUANTIZE to the type and quantization of `like`."""
    return builder.add(type, x, output=as_temporary(like, shape=None))


def extents_of(x: Ref | Operand) -> Extents:
    """Like `dims_of`, for a rule that can do with unknown extents."""
    shape = (x.operand if isinstance(x, Ref) else x).shape
    if shape is None:
        raise Inexpressible("a rank is not known before a run")
    return shape


def size_of(extents: Extents) -> int | None:
    dims = known_dims(extents)
    return None if dims is None else math.prod(dims)


def _declared(x: Ref, extents: Extents) -> Operand | None:
    """A result like x, where its shape cannot be inferred because x's is only partly known."""
    return None if x.operand.dims else as_temporary(x.operand, shape=extents)


def _add_reshape(add: Add, x: Ref, extents: Extents, y: Operand | None = None) -> Ref:
    """RESHAPE can work out one extent, such as a dynamic batch."""
    require(extents.count(None) <= 1, "more than one extent is not known before a run")
    new_shape = tuple(-1 if extent is None else extent for extent in extents)
    return add("RESHAPE", x, new_shape=new_shape, output=y or _declared(x, extents))


def reshape(builder: Builder, x: Ref, extents: Sequence[int | None]) -> Ref:
    extents = tuple(extents) or (1,)
    if x.operand.shape == extents:
        return x
    if _is_plain_constant(x):
        return holding(builder, x, values_of(x).reshape([n or -1 for n in extents]))
    return _add_reshape(builder.add, x, extents)


def transpose(builder: Builder, x: Ref, order: Sequence[int]) -> Ref:
    if list(order) == sorted(order):
        return x
    if _is_plain_constant(x):
        return holding(builder, x, values_of(x).transpose(order))
    return builder.add("TRANSPOSE", x, perm=order)


def take(builder: Builder, x: Ref, ranges: Sequence[range]) -> Ref:
    """The elements at these indexes along each axis."""
    if list(ranges) == list(map(range, dims_of(x))):
        return x
    require(all(ranges), "its result is empty, which NNAPI cannot declare")
    if _is_plain_constant(x):
        return holding(builder, x, values_of(x)[np.ix_(*ranges)])
    cuts = [slice(each.start, None if each.stop < 0 else each.stop, each.step) for each in ranges]
    return builder.add("STRIDED_SLICE", x, **slice_parameters(cuts))


def slice_parameters(cuts: Sequence[slice]) -> dict[str, Any]:
    """Those with which STRIDED_SLICE cuts each axis as Python does. A bound may be a formula."""

    def clipped(number: int) -> int:
        return max(-INT32_MAX, min(number, INT32_MAX)) if is_fixed(number) else number

    def mask(flags: Iterable[bool]) -> int:
        return sum(flag << axis for axis, flag in enumerate(flags))

    return {
        "begin": [0 if cut.start is None else clipped(cut.start) for cut in cuts],
        "end": [0 if cut.stop is None else clipped(cut.stop) for cut in cuts],
        "strides": [clipped(cut.step or 1) for cut in cuts],
        "begin_mask": mask(cut.start is None and (cut.step or 1) < 0 for cut in cuts),
        "end_mask": mask(cut.stop is None for cut in cuts),
    }


def take_along(builder: Builder, x: Ref, axis: int, taken: range) -> Ref:
    return take(builder, x, [taken if i == axis else range(n) for i, n in enumerate(dims_of(x))])


def concatenate(builder: Builder, xs: Sequence[Ref], axis: int) -> Ref:
    return xs[0] if len(xs) == 1 else builder.add("CONCATENATION", *xs, axis=axis)


def around(dims: Dims, axis: int) -> Dims:
    """The shape as [everything before the axis, the axis, everything after it]."""
    return math.prod(dims[:axis]), dims[axis], math.prod(dims[axis + 1 :])


def zero_bias(x: Operand, filter: Operand, channels: int) -> Operand:
    if x.quantized:
        return constant(np.zeros(channels, np.int32), scale=x.scale * filter.scale)
    return constant(np.zeros(channels), x.type)


def count_from_start(add: Add, indices: Ref, extent: int) -> Ref:
    """NNAPI has no index that counts from the end, so the extent is added to a negative one."""
    return add("SELECT", add("LESS", indices, [0]), add("ADD", indices, [extent]), indices)


def tanh_gelu_gate(add: Add, x: Ref) -> Ref:
    """What GELU's tanh form multiplies x by.

    With z = √(2/π) × (x + 0.044715 x³), that is (1 + tanh z) / 2, or the logistic function of 2z.
    """
    slope = 2 * math.sqrt(2 / math.pi)
    factor = add("ADD", add("MUL", add("MUL", x, x), [GELU_CUBIC * slope]), [slope])
    return add("LOGISTIC", add("MUL", x, factor))


def mean_as_pool(
    add: Add, x: Ref, axes: Sequence[int], shape: Sequence[int | None], y: Operand
) -> Ref:
    """The mean along sorted axes, as `y` of this shape. A quantized pool rounds to nearest."""
    dims, first, last = extents_of(x), axes[0], axes[-1]
    if last - first >= len(axes):  # other axes lie between them
        order = [*(axis for axis in range(len(dims)) if axis not in axes), *axes]
        dims = tuple(dims[axis] for axis in order)
        x = add("TRANSPOSE", x, perm=order, output=_declared(x, dims))
        first, last = len(dims) - len(axes), len(dims) - 1
    runs = dims[:first], dims[first:last], dims[last : last + 1], dims[last + 1 :]
    image = batch, height, width, channels = tuple(map(size_of, runs))
    require(height and width, "the number of values in each mean is not known before a run")
    if image != dims:
        x = _add_reshape(add, x, image)
    is_final = list(shape) == [batch, 1, 1, channels]
    pooled = y if is_final else as_temporary(y, shape=(batch, 1, 1, channels))
    means = add(
        "AVERAGE_POOL_2D", x, padding="VALID", filter_h=height, filter_w=width, output=pooled
    )
    return means if is_final else _add_reshape(add, means, tuple(shape) or (1,), y)


def dense_as_convolution(
    add: Add, x: Ref, filter: Ref, bias: Ref | Operand, y: Operand, **parameters: Any
) -> Ref:
    """FULLY_CONNECTED, as [rows, 1, 1, units]. Only a convolution takes per-channel weights."""
    units, depth = dims_of(filter)
    require(filter.operand.data is not None, "its weights are not constant")
    pixels = _add_reshape(add, x, (None, 1, 1, depth))
    taps = replace(filter.operand, shape=(units, 1, 1, depth))
    sums = as_temporary(y, shape=(extents_of(pixels)[0], 1, 1, units))
    return add("CONV_2D", pixels, taps, bias, padding="VALID", output=sums, **parameters)


def failing_branch(
    name: str, inputs: Sequence[Operand], results: Sequence[Operand], message: str, node: str = ""
) -> Graph:
    """Stands for a branch of an IF that does not fit its inputs' shapes. `node` names the IF."""
    builder, reason = Builder(name), "the branch cannot run with these shapes"
    for operand in inputs:
        builder.operand(replace(operand, lifetime=Lifetime.SUBGRAPH_INPUT))
    text = constant(np.frombuffer(message.encode(), np.uint8), Q8, scale=1)
    ys = builder.add_many(extra.FAIL, text, outputs=results, name=node, reason=reason)
    return builder.graph(*ys)


def stored_as_floats(builder: Builder, x: Ref, zero_point: int = 0) -> Ref:
    """The stored values of an 8-bit tensor less `zero_point`, whatever its own quantization."""
    if x.operand.type is Q8 and not zero_point:
        return convert(builder, "CAST", x, tensor(F32))
    plain = convert(builder, "CAST", x, tensor(x.operand.type, None, 1.0, zero_point))
    return convert(builder, "DEQUANTIZE", plain, tensor(F32))


def floats_as_stored(builder: Builder, x: Ref, like: Operand) -> Ref:
    """Rounds floats, with ties away from zero, and makes them the stored values of `like`."""
    plain = convert(builder, "QUANTIZE", x, tensor(like.type, None, 1.0))
    return convert(builder, "CAST", plain, like)


def truncated_as_stored(builder: Builder, x: Ref, like: Operand) -> Ref:
    """Like `floats_as_stored`, but it rounds toward zero."""
    whole = convert(builder, "CAST", x, tensor(I32))
    return floats_as_stored(builder, convert(builder, "CAST", whole, tensor(F32)), like)


def look_up(builder: Builder, x: Ref, table: Array, like: Operand) -> Ref:
    """Any function of an 8-bit tensor. `table` has the result for each byte."""
    if x.operand.type is Q8_SIGNED:
        x, table = stored_as_floats(builder, x, -128), np.roll(table, 128)
    indices = convert(builder, "CAST", x, tensor(I32))
    return builder.add("GATHER", as_temporary(like).holding(table), indices)


def range_quantization(like: Operand, low: float, high: float, **details: Any) -> Operand:
    """A tensor of the 8-bit type of `like` that covers a real range, and 0 exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max((high - low) / 255, float(np.finfo(np.float32).tiny)) if high > low else 1.0
    zero_point = round(-low / scale) - (128 if like.type is Q8_SIGNED else 0)
    return tensor(like.type, None, scale, zero_point, **details)


def real_range(operand: Operand) -> tuple[float, float]:
    """The lowest and highest real value of an 8-bit tensor."""
    lowest = (-128 if operand.type is Q8_SIGNED else 0) - operand.zero_point
    return lowest * operand.scale, (lowest + 255) * operand.scale
