"""Products of bytes on x86 without VNNI, where the only such instruction sums in 16 bits.

That is exact if the weights that meet in one sum are small, as ONNX Runtime's quantizer mostly
leaves them. The few others become outliers, which take a step of their own.
"""

from __future__ import annotations

from nncli.compiler.ir.layers import MatMul, Product
from nncli.compiler.targets.target import Target
from nncli.model import Array

LARGEST_TOTAL = 2**15 // 255
"""For the positive weights of a 16-bit sum, and for the negative ones."""
LARGEST_WEIGHT = LARGEST_TOTAL // 2
MOST_OUTLIERS = 0.01
"""As a share of those sums. At twice as many, int16 weights are as quick."""


def has_small_weights(target: Target, layer: Product) -> bool:
    """Layers with a fixed scale are left out: their weights fill their range."""
    is_dense = isinstance(layer, MatMul) and layer.weights.rank == 2 and not layer.requantization
    is_slower = target.integer_products[0].input.itemsize > 1 and not target.shares_weights
    if not (is_dense and is_slower and target.sums_byte_pairs):
        return False
    channels, depth = layer.weights.shape
    if depth < 4:
        return False
    rows = layer.weights.array()[:: max(channels // 64, 1), : depth - depth % 4]
    sums = rows.reshape(-1, 2, 1, 2)
    outliers = (small_part(sums) != sums).any(axis=(1, 2, 3))
    return bool(outliers.sum() < MOST_OUTLIERS * outliers.size)


def small_part(weights: Array) -> Array:
    """Of `[..., step, channel, group]`. A sum takes two neighbours from each of two steps."""
    small = weights.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    pairs = small.reshape(*small.shape[:-1], -1, 2)
    first, second = pairs[..., :-1:2, :, :, :], pairs[..., 1::2, :, :, :]
    a, b, c, d = (step[..., n] for step in (first, second) for n in (0, 1))
    # The larger of the two totals is half the sum of the magnitudes and the total's magnitude.
    second[abs(a) + abs(b) + abs(c) + abs(d) + abs(a + b + c + d) > 2 * LARGEST_TOTAL] = 0
    return pairs.reshape(small.shape)
