"""Random numbers without a state, written once for NumPy's arrays and the compiler's formulas."""

from typing import Any

import numpy as np

FRACTION_BITS = 23


def uniform(seed: int, run: Any, place: Any) -> Any:
    """A float32 between 0 and 1 for each place. `run` and `place` are uint32."""
    key = _mixed(_mixed(run) + seed % 2**32)
    bits = _mixed(_mixed(place ^ key) + key) >> 32 - FRACTION_BITS
    return (bits.astype(np.float32) + 0.5) * 2.0**-FRACTION_BITS


def _mixed(x: Any) -> Any:
    """Chris Wellons's "lowbias32" permutation of 32-bit words."""
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x846CA68B
    return x ^ x >> 16
