"""From NNAPI operations to layers, for any target. A support query is a dry run of this."""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.views import Role
from nncli.compiler.lowering import (  # noqa: F401  (each registers its operations)
    arithmetic,
    control_flow,
    convolution,
    extra,
    logic,
    movement,
    pooling,
    quantized_lstm,
    ranking,
    recurrent,
    reduction,
    resize,
    softmax,
    unary,
)
from nncli.compiler.lowering.context import Context, Unsupported
from nncli.compiler.lowering.operands import view_of
from nncli.model import Graph, Operation
from nncli.ops import Unknown, Violation


# Lowering runs the reference's arithmetic, where an absurd scale may overflow without harm.
@np.errstate(all="ignore")
def why_unsupported(graph: Graph, operation: Operation) -> Unsupported | None:
    try:
        Context(is_dry_run=True).lower_operation(graph, operation, {})
    except Unsupported as unsupported:
        return unsupported
    except Unknown as unknown:
        return Unsupported(str(unknown), "a shape or argument is known only at run time")
    except Violation as violation:
        return Unsupported(violation.message, fix=violation.fix)
    return None


@np.errstate(all="ignore")
def lower(graph: Graph) -> Program:
    context = Context()
    inputs = [view_of(operand, Role.INPUT) for operand in graph.select(graph.inputs)]
    outputs = [view_of(operand, Role.OUTPUT) for operand in graph.select(graph.outputs)]
    results = context.lower_graph(graph, inputs, is_main=True)
    context.origins = ()
    for output, result in zip(outputs, results, strict=True):
        context.copy(output, result)
    return Program(context.steps, inputs, outputs)
