"""Making a bias undo the mean error of rounded weights (Nagel et al., "Data-Free Quantization")."""

import numpy as np

from nncli.model import Array, Operand, OperandType, constant, tensor
from nncli.ops import Value, check
from nncli.ops.arguments import F32
from nncli.ops.common.weighted import Weighted
from nncli.ops.launch import launcher
from nncli.ops.numerics.activation import Activation
from nncli.ops.numerics.quantization import dequantize


def corrected_bias(
    op: Weighted, bias: Array, real: Array, stored: Operand, mean_input: Array | None
) -> Array:
    error = dequantize(stored.value(), Value("", stored)) - real
    return np.asarray(bias - _mean_effect(op, error, mean_input))


def _mean_effect(op: Weighted, error: Array, mean_input: Array | None) -> Array:
    """What an error in the weights adds to each channel on average."""
    zeros = np.zeros(op.channels, np.float32)
    if mean_input is None:
        return zeros
    changed = {
        "x": tensor(F32, mean_input.shape),
        "filter": constant(error),
        "bias": constant(zeros),
        "activation": constant(Activation.NONE, OperandType.INT32),
    }
    inputs = [changed.get(argument.name, operand) for argument, operand in op.given]
    probe = type(op)(inputs, [tensor(F32)])
    if check(probe):
        return zeros
    effect = launcher(probe)(mean_input, error, zeros)
    by_channel = np.moveaxis(effect, 1 if probe.y.nchw else -1, 0)
    return np.asarray(by_channel.reshape(op.channels, -1).mean(axis=1))
