"""Bringing a float MEAN between DEQUANTIZE and QUANTIZE back to 8 bits.

TFLite's MEAN can change the scale and NNAPI's cannot, so it is imported as those three operations.
Most int8 classifiers have one, and it splits the model on a device that takes no floats.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Graph, Lifetime, Operand, Operation, constant
from nncli.ops import bind
from nncli.rewrite.editing import Editor, as_temporary
from nncli.rewrite.forms import BYTES, mean_as_pool, zero_bias
from nncli.rewrite.rule import DOES_NOT_FIT, Change, Fidelity, dims_of
from nncli.rewrite.search import Search

REWRITE = "a MEAN that rescales, in 8 bits"


def quantize_means(graph: Graph, search: Search, changes: list[Change]) -> Graph:
    """Replaces each such MEAN that the device refuses. A result can move by a step or more."""
    if not (search.approximate and any(o.type == "MEAN" for o in graph.operations)):
        return graph
    refusals = dict(zip(graph.operations, search.support(graph), strict=True))
    reads = Counter([*graph.outputs, *(i for o in graph.operations for i in o.inputs)])
    editor = Editor(graph)
    for operation in editor:
        mean = editor.writers.get(operation.inputs[0]) if operation.type == "QUANTIZE" else None
        first = editor.writers.get(mean.inputs[0]) if mean and mean.type == "MEAN" else None
        found = None
        if mean and first and first.type == "DEQUANTIZE" and reads[mean.outputs[0]] == 1:
            steps = [Change(REWRITE, Fidelity.APPROXIMATE)]
            x, y = graph.select([first.inputs[0], operation.outputs[0]])
            if any(map(refusals.get, (first, mean, operation))) and x.type is y.type in BYTES:
                forms = (search.taken(form, steps) for form in _forms(graph, mean, x, y))
                found = next(filter(None, forms), None)
            if found:
                editor.splice(found, first.inputs[:1], operation)
                changes += (step._replace(operation="MEAN", name=mean.name) for step in steps)
        if not found:
            editor.keep(operation)
    return editor.finish()


def _forms(graph: Graph, mean: Operation, x: Operand, y: Operand) -> Iterator[Graph]:
    """The more precise one first."""
    average: Callable[..., Ref]
    for average in (_as_convolution, _as_pool_and_add):
        with suppress(*DOES_NOT_FIT):
            builder = Builder()
            source = builder.operand(as_temporary(x, lifetime=Lifetime.SUBGRAPH_INPUT))
            add, axes = partial(_adding, builder, average), bind(graph, mean).reduced_axes
            if axes:
                yield builder.graph(mean_as_pool(add, source, axes, dims_of(y), as_temporary(y)))


def _adding(builder: Builder, average: Callable[..., Ref], type: str, x: Ref, **named: Any) -> Ref:
    """`Builder.add`, with `average` in place of the pool."""
    if type == "AVERAGE_POOL_2D":
        return average(builder, x, named["output"])
    return builder.add(type, x, **named)


def _as_convolution(builder: Builder, x: Ref, y: Operand) -> Ref:
    _, height, width, depth = dims_of(x)
    ones = constant(np.ones((1, height, width, depth)), y.type, scale=1 / (height * width))
    bias = zero_bias(x.operand, ones, depth)
    return builder.add("DEPTHWISE_CONV_2D", x, ones, bias, padding="VALID", output=y)


def _as_pool_and_add(builder: Builder, x: Ref, y: Operand) -> Ref:
    _, height, width, _ = dims_of(x)
    means = builder.add("AVERAGE_POOL_2D", x, padding="VALID", filter_h=height, filter_w=width)
    return builder.add("ADD", means, constant([0], y.type, scale=x.operand.scale), output=y)
