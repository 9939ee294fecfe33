"""The error function, which NumPy lacks."""

import numpy as np

from nncli.model import Array

# erf(x) is tanh(x × P(x²)) within 6e-8 up to |x| = ERF_LIMIT, where it has reached 1 in float32.
# These are P's coefficients, the highest first, from a minimax fit to `math.erf`.
ERF_POLYNOMIAL = (
    1.58971986e-07,
    -5.98589086e-06,
    8.97137873e-05,
    -0.000625722731,
    -0.00018437999,
    0.10276548,
    1.12837971,
)
ERF_LIMIT = 4.0
_BLOCK = 2**16  # elements, which stay in the cache through all of the passes


def erf(x: Array) -> Array:
    """The error function, in float32."""
    result = np.empty(x.shape, x.dtype)
    given, found = x.reshape(-1), result.reshape(-1)
    for first in range(0, x.size, _BLOCK):
        found[first : first + _BLOCK] = _erf(given[first : first + _BLOCK])
    return result


def _erf(x: Array) -> Array:
    x = x.clip(-ERF_LIMIT, ERF_LIMIT)
    square, total = x * x, np.full_like(x, ERF_POLYNOMIAL[0])
    for coefficient in ERF_POLYNOMIAL[1:]:
        total *= square
        total += coefficient
    total *= x
    # NumPy's tanh may stop one step short of 1, which GELU would multiply by a large x.
    return np.where(np.abs(x) == ERF_LIMIT, np.sign(x), np.tanh(total))
