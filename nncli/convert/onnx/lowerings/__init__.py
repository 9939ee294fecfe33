"""How each ONNX operation becomes standard operations. Importing a module registers its own."""

from nncli.convert.onnx.lowerings import (  # noqa: F401
    blockwise,
    convolution,
    dynamic,
    einsum,
    elementwise,
    fourier,
    functions,
    generating,
    indexing,
    linear,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    reshaping,
    resizing,
    sampling,
    selecting,
    slicing,
    suppression,
)
from nncli.convert.onnx.registry import LOWERINGS

__all__ = ["LOWERINGS"]
