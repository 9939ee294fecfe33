"""Between the numbers that people write and the values that a tensor stores."""

import numpy as np

from nncli.errors import warn
from nncli.model import Array, Operand, format_shape
from nncli.ops import Value
from nncli.ops.numerics.quantization import dequantize, round_half_away, scales_of
from nncli.tensors.destination import Destination
from nncli.tensors.options import ReadOptions, Values


def real_values(stored: Array, operand: Operand) -> Array:
    """Dequantizes a tensor to float32. One that is not quantized is returned unchanged."""
    with np.errstate(over="ignore"):
        return dequantize(stored, Value(operand.name, operand))


def fitted(given: Array, destination: Destination, options: ReadOptions) -> Array:
    """The stored values for an array that has a shape of its own."""
    return stored_values(
        given.reshape(destination.fit(given.shape, given.dtype)), destination, options.values
    )


def stored_values(given: Array, destination: Destination, meaning: Values) -> Array:
    """Converts values to the destination's type, in C order. One that does not fit is an error."""
    if given.dtype.kind not in "biuf":
        if given.dtype != destination.dtype:  # an extension may declare any type
            raise destination.mismatch(f"{given.dtype} {format_shape(given.shape)}")
        return np.array(given, order="C")
    is_real = meaning == Values.REAL or (meaning == Values.AUTO and given.dtype.kind == "f")
    with np.errstate(all="ignore"):
        if destination.operand.quantized and is_real:
            return _quantized(given, destination, may_clamp=meaning == Values.REAL)
        stored = given.astype(destination.dtype, order="C")
        may_round = destination.dtype.kind == "f"
        lost = np.isinf(stored) & np.isfinite(given) if may_round else stored != given
    if lost.any():
        raise destination.mismatch(_first(given, lost), _range_fix(destination))
    return stored


def _quantized(real: Array, destination: Destination, may_clamp: bool) -> Array:
    if not (finite := np.isfinite(real)).all():
        raise destination.mismatch(_first(real, ~finite))
    operand, limits = destination.operand, np.iinfo(destination.dtype)
    # In float32, as QUANTIZE computes it.
    steps = np.nan_to_num(real.astype(np.float32) / scales_of(operand, real.ndim))
    steps = round_half_away(steps) + operand.zero_point
    clamped = np.clip(steps, limits.min, limits.max)
    # Allow one step outside the range, since 1.0 is just outside a tensor with scale 1/256.
    outside = np.abs(steps - clamped) > 1
    if outside.any():
        scale = float(scales_of(operand, real.ndim).max())
        low, high = ((bound - operand.zero_point) * scale for bound in (limits.min, limits.max))
        span = f"{destination} spans only {low:.6g} to {high:.6g}"
        if not may_clamp:
            raise destination.mismatch(
                f"the real value {_first(real, outside)}",
                f"{span}; add --values stored if these are stored values, "
                "or --values real to clamp them",
            )
        count = np.count_nonzero(outside)
        warn(f"{count:,} of {real.size:,} values were clamped: {span}")
    return np.asarray(clamped).astype(destination.dtype, order="C")


def _first(values: Array, where: Array) -> str:
    index = np.unravel_index(np.argmax(where), values.shape)
    place = f" at {format_shape(list(map(int, index)))}" if values.size > 1 else ""
    return f"{values[index]!s}{place}"


def _range_fix(destination: Destination) -> str:
    if destination.dtype.kind == "b":
        return "give true, false, 1 or 0"
    if destination.dtype.kind not in "iu":
        return f"the largest {destination.dtype} is {np.finfo(destination.dtype).max:g}"
    limits = np.iinfo(destination.dtype)
    fix = f"give whole numbers from {limits.min} to {limits.max}"
    return f"{fix}, or real values with --values real" if destination.operand.quantized else fix
