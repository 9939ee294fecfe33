"""Keeping graphs well conditioned, so that a device is never blamed for rounding differently.

An inexact tensor carries a second, "nearby" value: the same computation, with a small error added
by every operation that rounds. An operation that would magnify that error too much is not added.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from nncli.checking.criteria import SMALL_GRAPH, breach
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.recipe import Sample
from nncli.checking.fuzzing.values import stored_limits
from nncli.devices import Interpreter, Options
from nncli.model import TENSOR_INT64, Array, ExtensionCode, Graph, OperandType
from nncli.ops import Extension, Kernel, Op, Trait, has_trait, standard_operation
from nncli.ops.traits import Accuracy

RELATIVE_ERROR = {4: 1e-5, 2: 1e-3}  # keyed by the float's size in bytes
OFF_BY_ONE_SHARE = 0.25
# In a tensor this small every element gets an error, as a random choice might give none.
FEW_ELEMENTS = 16
# The nearby value must meet the criteria even with its error multiplied by this.
FLOAT_MARGIN, QUANTIZED_MARGIN = 4, 1.5
LARGEST_FED_REAL, LARGEST_FED_INTEGER = 64, 2**12
SMALLEST_FED_PEAK = 2**-6


class NoisyInterpreter(Interpreter):
    """The reference, with errors such as a correct device may make."""

    def __init__(
        self,
        graph: Graph,
        options: Options,
        rng: Generator,
        exact: bool,
        extensions: Sequence[Extension] = (),
    ) -> None:
        self.has_erred = False
        self._rng = rng
        self._exact = exact
        super().__init__(graph, options, extensions)

    def wrap(self, op: Op, kernel: Kernel) -> Kernel:
        types = [result.type for result in op.results]
        if not self._may_round(op):
            return kernel
        if op.has_one_output():
            return lambda *arrays: self._disturbed(kernel(*arrays), types[0])
        return lambda *arrays: list(map(self._disturbed, kernel(*arrays), types))

    def _may_round(self, op: Op) -> bool:
        if standard_operation(op.name) is not type(op):
            return True
        if Trait.SELECTS in op.traits:
            is_copy = op.accuracy is Accuracy.STRICT and op.name != "SELECT"
            return op.results[0].quantized and not is_copy  # it may have to requantize
        return op.name != "DEQUANTIZE" or not self._exact

    def _disturbed(self, array: Array, type: object) -> Array:
        if not isinstance(type, OperandType):  # int64
            return array
        signs = self._rng.integers(0, 2, array.shape) * 2 - 1
        if type.dtype.kind == "f":
            require_finite(array)
            sizes = np.abs(array, dtype=np.float64)
            # If a sum's terms cancel, its error scales with the terms and not with the small
            # result.
            errors = RELATIVE_ERROR[type.dtype.itemsize] * (sizes + np.median(sizes))
            moved = array + signs * errors
        elif type.is_quantized and not self._exact:
            share = max(OFF_BY_ONE_SHARE, FEW_ELEMENTS / max(array.size, 1))
            steps = signs * (self._rng.random(array.shape) < share)
            moved = np.clip(array + steps, *stored_limits(type))
        else:
            return array
        self.has_erred = True
        return np.asarray(moved).astype(type.dtype)


def require_finite(array: Array) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise Unfit("a result is not finite")


def require_stable(operation: str | ExtensionCode, results: Sequence[Sample], exact: bool) -> None:
    """Raises `Unfit` if the operation would magnify the error of an inexact input too much."""
    if has_trait(operation, Trait.JUMPS):
        raise Unfit("it is discontinuous, and its input is inexact")
    for result in results:
        if result.nearby is None or not result.is_compared:
            continue
        is_float = result.value.dtype.kind == "f"
        if not is_float and (exact or not result.operand.quantized):
            raise Unfit("its result must be exact, but its input is not")
        error = result.nearby.astype(np.float64) - result.value
        worse = result.value + error * (FLOAT_MARGIN if is_float else QUANTIZED_MARGIN)
        assert isinstance(result.type, OperandType)
        if breach(worse, result.value, result.type, SMALL_GRAPH):
            raise Unfit("it magnifies the error of its input")


def is_tame(sample: Sample) -> bool:
    """Whether its values are of a moderate size, so that later operations can read them."""
    if (
        isinstance(sample.type, OperandType) and not sample.type.is_tensor
    ) or sample.operand.channels:
        return False
    if sample.value.dtype.kind == "b":
        return True
    peak = float(np.abs(sample.real.astype(np.float64)).max())
    is_integer = sample.type in (OperandType.TENSOR_INT32, TENSOR_INT64)
    return SMALLEST_FED_PEAK <= peak <= (LARGEST_FED_INTEGER if is_integer else LARGEST_FED_REAL)
