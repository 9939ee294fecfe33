"""Checks the rules that passes and kernels rely on. A broken rule is a bug in the compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nncli.compiler.ir.blockwise import BlockMatMul
from nncli.compiler.ir.elements import FLOAT32, DType
from nncli.compiler.ir.formulas import Formula
from nncli.compiler.ir.layers import (
    Computation,
    Depthwise,
    Jump,
    Label,
    Layer,
    Map,
    MatMul,
    Product,
    Program,
    Reduce,
)
from nncli.compiler.ir.tiled import Banded, SlidingRows, Tiled, TiledDepthwise, TiledMatMul
from nncli.compiler.ir.views import Buffer, Role, View
from nncli.model.extents import is_fixed


class InvalidProgram(Exception):
    pass


def verify(program: Program) -> None:
    written = {view.buffer for view in program.inputs}
    labels = {step for step in program.steps if isinstance(step, Label)}
    for position, step in enumerate(program.steps):
        problems: list[str] = []
        if isinstance(step, Layer):
            problems = [*_access_problems(step, written), *_layer_problems(step)]
            written.add(step.output.buffer)
        elif isinstance(step, Jump):
            if step.label is not None and step.label not in labels:
                problems.append("its label is not in the program")
            if step.unless and (step.unless.dtype.kind, step.unless.size) != ("b", 1):
                problems.append("its condition is not one boolean")
        if problems:
            raise InvalidProgram(f"step {position} ({type(step).__name__}): {problems[0]}")
    for number, view in enumerate(program.outputs):
        if view.buffer not in written:
            raise InvalidProgram(f"nothing writes output {number}")


def _access_problems(layer: Layer, written: set[Buffer]) -> Iterator[str]:
    for view in (*layer.writes, *layer.reads):
        first, last = view.reach
        if is_fixed(last, view.buffer.size) and (first < 0 or last >= view.buffer.size):
            yield f"a view reaches elements {first} to {last} of a buffer of {view.buffer.size}"
    if layer.output.buffer.role in (Role.INPUT, Role.CONSTANT, Role.EXTENTS):
        yield f"it writes to a read-only buffer ({layer.output.buffer.role.value})"
    computed = (v.buffer for v in layer.reads if not v.buffer.contents)
    if any(buffer not in written and buffer.role is not Role.STATE for buffer in computed):
        yield "it reads a buffer that nothing has written"


def _layer_problems(layer: Layer) -> Iterator[str]:
    if isinstance(layer, SlidingRows):
        yield from _layer_problems(*layer.body)
    if isinstance(layer, Banded):
        for inner in layer.body:
            if any(view.buffer not in layer.parameters for view in (inner.output, *inner.reads)):
                yield "a layer of its body uses a buffer that is not a parameter"
            yield from _layer_problems(inner)
    if not isinstance(layer, Computation):
        return
    if any(view.shape != layer.output.shape for view in layer.operands):
        yield "an operand's shape is not the output's"
    arguments = [*_own_result(layer), *(view.dtype for view in layer.operands)]
    yield from _signature_problems("epilogue", layer.epilogue, arguments, layer.output.dtype)
    if isinstance(layer, Reduce):
        total = layer.term.result.dtype
        yield from _signature_problems("term", layer.term, [v.dtype for v in layer.inputs], total)
        yield from _signature_problems("combine", layer.combine, [total, total], total)
        if any(view.shape[: layer.output.rank] != layer.output.shape for view in layer.inputs):
            yield "an input's shape does not start with the output's"
    if isinstance(layer, Product):
        yield from _product_problems(layer)
    if isinstance(layer, TiledMatMul | TiledDepthwise):
        if layer.input.element.storage != layer.dot.input:
            yield f"its dot product cannot take an input of {layer.input.element}"
        if layer.weights.dtype != layer.dot.weights:
            yield f"its dot product cannot take weights of {layer.weights.element}"


def _own_result(layer: Computation) -> list[DType]:
    if isinstance(layer, Map):
        return []
    if isinstance(layer, Reduce):
        return [layer.term.result.dtype]
    if isinstance(layer, BlockMatMul):
        return [FLOAT32]
    assert isinstance(layer, Product | Tiled)
    narrows = layer.requantization if isinstance(layer, Product) else layer.requantizer
    if narrows:
        return [np.dtype(np.int16)]
    return [FLOAT32 if layer.bias.dtype.kind == "f" else layer.bias.dtype]


def _signature_problems(
    name: str, formula: Formula, arguments: Sequence[DType], result: DType
) -> Iterator[str]:
    def signature(parameters: Sequence[DType], result: DType) -> str:
        return f"({', '.join(map(str, parameters))}) -> {result}"

    actual = [parameter.dtype for parameter in formula.parameters], formula.result.dtype
    if actual != (list(arguments), result):
        yield f"its {name} is {signature(*actual)}, but must be {signature(arguments, result)}"


def _product_problems(layer: Product) -> Iterator[str]:
    x, weights, (*leading, channels) = layer.input, layer.weights, layer.output.shape
    if x.strides[-1] != 1:
        yield "the last axis of its input is not contiguous"
    if x.dtype != weights.dtype:
        yield f"it multiplies {x.dtype} by {weights.dtype}"
    window = x.shape[len(leading) :]
    fits = x.shape[: len(leading)] == tuple(leading) and layer.bias.shape[-1] == channels
    if isinstance(layer, MatMul):
        fits &= weights.shape[layer.batch_rank :] == (channels, *window)
    elif isinstance(layer, Depthwise):
        fits &= weights.shape == window and window[-1] == channels
    if not fits:
        yield f"its shapes do not agree: {_shapes(x, weights, layer.bias, layer.output)}"


def _shapes(*views: View) -> str:
    return ", ".join(str(list(view.shape)) for view in views)
