"""How far a rewritten model's results are from its source's. The reference runs both."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from nncli.checking.difference import FLOAT16_ROUNDING, FLOAT32_ROUNDING, RunningDifference
from nncli.checking.reference import reference_devices
from nncli.errors import NnapiError
from nncli.model import Array, Model, Operand, OperandType
from nncli.ops import Value
from nncli.ops.arguments import F16
from nncli.ops.numerics.quantization import quantize
from nncli.runtime import CompiledModel, Compiler
from nncli.tensors import real_values

LARGE_MODEL_BYTES = 2**24


def on_reference(model: Model, compiler: Compiler) -> CompiledModel:
    return compiler.compile(model, reference_devices(model, opener=compiler.opener))


def carried_over(array: Array | None, source: Operand, target: Operand) -> Array | None:
    """Converts a source model's input to the type and shape that the rewritten model takes."""
    if array is None or not isinstance(target.type, OperandType):
        return array
    if target.quantized:
        array = quantize(real_values(array, source).astype(np.float32), Value("", target))
    else:
        array = real_values(array, source).astype(target.type.dtype)
    return array if source.shape == target.shape else array.reshape(target.dims or ())


class RewriteComparison:
    """Two models whose inputs and outputs correspond in order."""

    def __init__(self, source: Model, rewritten: Model, compiler: Compiler) -> None:
        self.source, self._rewritten = (on_reference(m, compiler) for m in (source, rewritten))
        has_halves = any(o.type is F16 for graph in source.graphs for o in graph.operands)
        margin = FLOAT16_ROUNDING if has_halves else FLOAT32_ROUNDING
        # NumPy releases the interpreter's lock for large arrays. A loop could miss its deadline.
        weights = sum(len(operand.data or b"") for operand in source.main.operands)
        self._runs_both_at_once = weights > LARGE_MODEL_BYTES and not (
            source.subgraphs or rewritten.subgraphs
        )
        self.runs = 0
        self.outputs = [
            RunningDifference(name, self.source.catalog.dtype(operand).kind == "f", margin)
            for name, operand in source.outputs.items()
        ]

    def add(
        self, inputs: Sequence[Array | None], rewritten_inputs: Sequence[Array | None] | None = None
    ) -> tuple[list[Array], list[Array]]:
        """Runs both, and gives the real values of each one's outputs."""
        source, rewritten = self.source.model, self._rewritten.model
        if rewritten_inputs is None:
            edges = source.inputs.values(), rewritten.inputs.values()
            rewritten_inputs = list(map(carried_over, inputs, *edges))
        second: Callable[[], list[Array]] = partial(real_outputs, self._rewritten, rewritten_inputs)
        with ThreadPoolExecutor(1) as other_thread:
            if self._runs_both_at_once:
                second = other_thread.submit(second).result
            wanted, actual = real_outputs(self.source, inputs), second()
        for difference, *pair in zip(self.outputs, wanted, actual, strict=True):
            difference.add(*pair)
        self.runs += 1
        return wanted, actual

    def alone(
        self, inputs: Sequence[Array | None], rewritten_inputs: Sequence[Array | None]
    ) -> list[RunningDifference]:
        """The differences in one run, which is not added. There are none if both models fail.

        Where only one fails, every output differs without limit.
        """
        results = []
        for compiled, given in ((self.source, inputs), (self._rewritten, rewritten_inputs)):
            with suppress(NnapiError):
                results.append(real_outputs(compiled, given))
        found = [RunningDifference(each.name, each.is_float, each.margin) for each in self.outputs]
        if len(results) == 1:
            return [replace(each, differing=1, largest_error=math.inf) for each in found]
        for difference, *pair in zip(found, *results, strict=True) if results else ():
            difference.add(*pair)
        return found


def real_outputs(compiled: CompiledModel, inputs: Sequence[Array | None]) -> list[Array]:
    return list(map(real_values, compiled.run(inputs).values(), compiled.model.outputs.values()))
