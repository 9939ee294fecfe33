"""What convolutions and FULLY_CONNECTED share: sums of products, a bias and an activation."""

from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np

from nncli.model import Array, to_float32
from nncli.ops.arguments import FL3, Q8
from nncli.ops.common.rules import require_extent
from nncli.ops.declaration import Need, Op, rule
from nncli.ops.numerics.activation import Activation, activation_bounds, activator
from nncli.ops.numerics.quantization import (
    Multiplier,
    centred,
    product_multipliers,
    requantizer,
    stored_range,
)
from nncli.ops.traits import Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation

FLOAT32_EXACT_INTEGERS = 2**24


class Weighted(Op):
    filter_channel_axis: ClassVar[int] = 0  # the axis of `filter` that counts output channels
    traits = Trait.SUMS

    filter: Value
    bias: Value
    activation: Activation

    @property
    def channels(self) -> int:
        return self.filter.extent(self.filter_channel_axis)

    @property
    def multiplier(self) -> Multiplier:
        return Multiplier.of(product_multipliers(self.x, self.filter, self.y))

    @property
    def bounds(self) -> tuple[float, float]:
        return activation_bounds(self.activation, self.y, self.is_imported)

    @rule
    def bias_per_channel(self) -> None:
        """bias has one element for each output channel."""
        require_extent(self.bias, 0, self.channels, "the number of output channels")

    @rule
    def bias_scale_is_product(self) -> None:
        """A quantized bias has the input's scale times the filter's.

        With per-channel scales the bias's own is ignored, as in Android. The header asks for 0.
        """
        if not self.x.quantized or self.filter.operand.channels:
            return
        product = to_float32(self.x.scale * self.filter.scale)
        if abs(product - self.bias.scale) > 1e-6 * min(product, self.bias.scale):
            raise Violation(
                f"bias scale is {self.bias.scale:.7g}, "
                f"but must be input scale × filter scale = {product:.7g}",
                "quantize the bias again, with input scale × filter scale",
            )

    @rule
    def channel_axis(self) -> None:
        """Per-channel scales run along the filter's output channels."""
        channels = self.filter.operand.channels
        if channels and channels.axis != self.filter_channel_axis:
            raise Violation(
                f"the filter's scales run along axis {channels.axis}, "
                f"but must run along axis {self.filter_channel_axis}"
            )

    def needs(self) -> Iterator[Need]:
        """An output scale of at most input scale × filter scale needs feature level 3."""
        if self.filter.type is Q8 and self.y.scale <= to_float32(self.x.scale * self.filter.scale):
            yield Need(FL3, "an output scale that is not above input scale × filter scale")

    def factors(
        self, arrange: Callable[[Array], Array]
    ) -> Callable[[Array, Array], tuple[Array, Array]]:
        """Makes a function that converts `x` and `filter` to float arrays for BLAS.

        For quantized values, the float type is wide enough to sum their products exactly. `arrange`
        lays the filter out for the kernel.
        """
        if not self.x.quantized:
            arranged = self.filter.precompute(arrange)
            return lambda x, filter: (x, arranged(filter))
        weights_of = self.filter.precompute(lambda filter: arrange(self._exact_weights(filter)))

        def centre(x: Array, filter: Array) -> tuple[Array, Array]:
            weights = weights_of(filter)
            return centred(x, self.x, weights.dtype.type), weights

        return centre

    def _exact_weights(self, filter: Array) -> Array:
        # No partial sum, in any order, exceeds the largest input times a channel's absolute sum.
        weights = centred(filter, self.filter)
        by_channel = np.moveaxis(np.abs(weights), self.filter_channel_axis, 0)
        largest_sum = by_channel.reshape(self.channels, -1).sum(axis=1, dtype=np.int64).max()
        largest_input = max(abs(bound - self.x.zero_point) for bound in stored_range(self.x))
        fits = largest_sum * largest_input <= FLOAT32_EXACT_INTEGERS
        return weights.astype(np.float32 if fits else np.float64)

    def finisher(self) -> Callable[[Array, Array], Array]:
        """Makes a function that adds the bias to the sums, and requantizes or clamps them.

        The sums have their channels last, and are overwritten.
        """
        if not self.x.quantized:
            activate = activator(self.bounds, self.y)
            return lambda sums, bias: activate(np.add(sums, bias, out=sums))
        requantize = requantizer(self.multiplier, self.y, self.bounds)

        def finish(sums: Array, bias: Array) -> Array:
            whole = sums if sums.dtype == np.float32 else sums.astype(np.int64)
            accumulators = whole.astype(np.int32)  # wraps, as Android's accumulator does
            accumulators += bias
            return requantize(accumulators)

        return finish
