"""Fused activations, which are all clamps."""

import math
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from nncli.model import Array
from nncli.ops.arguments import Choice
from nncli.ops.numerics.quantization import quantize
from nncli.ops.value import Value

FLOAT32_MAX = float(np.finfo(np.float32).max)


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    RELU1 = 2
    RELU6 = 3


ACTIVATION = Choice("activation", among=Activation, default=Activation.NONE)

REAL_BOUNDS = {
    Activation.NONE: (-math.inf, math.inf),
    Activation.RELU: (0.0, math.inf),
    Activation.RELU1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}


def activation_bounds(
    activation: Activation, y: Value, keeps_infinity: bool
) -> tuple[float, float]:
    """The lowest and highest stored value that `y` can take.

    In NNAPI even NONE clamps, so an overflow gives the largest float. ONNX and TFLite do not.
    """
    low, high = REAL_BOUNDS[activation]
    if y.quantized:
        with np.errstate(all="ignore"):
            low, high = quantize(np.array([low, high], np.float32), y).tolist()
    elif not keeps_infinity:
        low, high = max(low, -FLOAT32_MAX), min(high, FLOAT32_MAX)
    return low, high


def activator(bounds: tuple[float, float], y: Value) -> Callable[[Array], Array]:
    """Clamps, in place, an array of `y`'s type that the caller has just made."""
    if bounds == (-np.inf, np.inf):
        return lambda x: x
    low, high = (np.array(bound, y.dtype) for bound in bounds)
    return lambda x: np.minimum(np.maximum(x, low, out=x), high, out=x)
