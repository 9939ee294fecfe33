"""Operand types as specs write them, and the arithmetic that moves values between them."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncli.checking.specs.mistakes import SpecMistake
from nncli.checking.specs.names import ExtensionOperandType, type_named
from nncli.model import Array, ChannelQuantization, Dims, Operand, OperandType, format_shape, tensor


@dataclass(frozen=True)
class SymmPerChannelQuantParams:
    channelDim: int
    scales: Sequence[float]
    hide: bool = False  # the scales convert values, but the model omits them, as for a bias


@dataclass(frozen=True)
class SpecType:
    code: OperandType | ExtensionOperandType
    dims: Dims  # 0 is an unknown extent, and on an output also an empty one
    scale: float = 0.0
    zero_point: int = 0
    channels: SymmPerChannelQuantParams | None = None
    extension_params: bytes | None = None

    def __str__(self) -> str:
        return f"{self.code} {format_shape(self.dims)}"

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def operand(self, name: str) -> Operand:
        shown = None
        if self.channels and not self.channels.hide:
            shown = ChannelQuantization(self.channels.channelDim, tuple(self.channels.scales))
        shape = [extent or None for extent in self.dims] or None
        if isinstance(self.code, ExtensionOperandType):
            own = shape if self.code.is_tensor else ()
            return tensor(self.code.code, own, name=name, extension_params=self.extension_params)
        return tensor(self.code, shape, self.scale, self.zero_point, name=name, channels=shown)

    def decode(self, values: Array) -> Array:
        """The real numbers that stored values stand for, in float32 as Android has them."""
        real = (values.astype(np.float32) - self.zero_point) * (self.scale or 1)
        return np.asarray(real * self._channel_scales(), np.float32)

    def encode(self, real: Array) -> Array:
        """The nearest stored values, with ties to even."""
        steps = real / (self.scale or 1) / self._channel_scales() + self.zero_point
        if self.code.dtype.kind == "f":
            return np.asarray(steps)
        lowest, highest = self._range()
        if self.code is OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
            lowest = -highest
        return np.asarray(np.clip(np.rint(steps).astype(np.float64), lowest, highest), np.int64)

    def store(self, values: Array) -> Array:
        """The values in the type's own representation. An integer type drops fractions."""
        dtype = self.code.dtype
        if dtype.kind == "f":
            return values.astype(np.promote_types(dtype, np.float32)).astype(dtype)
        if dtype.kind != "b":
            lowest, highest = self._range()
            outside = ~((values > lowest - 1) & (values < highest + 1))
            if outside.any():
                raise SpecMistake(
                    f"holds {values[outside].flat[0]}, but {self.code} holds {lowest} to {highest}"
                )
        return values.astype(dtype)

    def _range(self) -> tuple[int, int]:
        if self.code.dtype.kind == "b":
            return 0, 1
        limits = np.iinfo(self.code.dtype)
        return int(limits.min), int(limits.max)

    def _channel_scales(self) -> Array | int:
        if self.channels is None:
            return 1
        shape = [1] * len(self.dims)
        shape[self.channels.channelDim] = -1
        return np.reshape(self.channels.scales, shape)


def spec_type(
    name: str,
    dims: Sequence[int],
    scale: float = 0.0,
    zero_point: int = 0,
    channels: SymmPerChannelQuantParams | None = None,
) -> SpecType:
    """Reads a type in the tuple syntax: ("TENSOR_QUANT8_ASYMM", [2, 3], 0.5, 128)."""
    code = type_named(name)
    if not isinstance(dims, list | tuple):
        raise SpecMistake(f"the shape is {dims!r}, but must be a list such as [2, 3]")
    extents = tuple(map(operator.index, dims))
    if min(extents, default=0) < 0:
        raise SpecMistake(f"the shape is {format_shape(extents)}, but no extent may be negative")
    return SpecType(code, extents, float(scale), int(zero_point), channels)


def parse_type(name: str, description: Any) -> SpecType:
    """Reads a type in the string syntax: "TENSOR_QUANT8_ASYMM", "{2, 3}, 0.5f, 128"."""
    try:
        parts = re.fullmatch(r"[^{]*\{(.*)\}(.*)|", description, re.DOTALL)
        if parts is None:
            raise ValueError(description)
        dims = [int(word) for word in _words(parts[1])]
        quantization = [word.removesuffix("f") for word in _words(parts[2])]
        scale, zero_point = quantization + ["0"] * (2 - len(quantization))
        numbers = float(scale), int(zero_point)
    except (TypeError, ValueError):
        raise SpecMistake(
            f'the shape is {description!r:.60}, but must be like "{{2, 3}}" or "{{2, 3}}, 0.5, 128"'
        ) from None
    return spec_type(name, dims, *numbers)


def _words(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]
