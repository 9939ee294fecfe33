"""From NNAPI operations to layers, for any target. A support query is a dry run of this."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.views import Role
from nncli.compiler.lowering import (  # noqa: F401  (each registers its operations)
    arithmetic,
    control_flow,
    convolution,
    detection,
    indexing,
    logic,
    low_bit,
    movement,
    pooling,
    quantized_lstm,
    ranking,
    recurrent,
    reduction,
    resize,
    sized,
    softmax,
    unary,
)
from nncli.compiler.lowering.context import Context, Unsupported
from nncli.compiler.lowering.operands import view_of
from nncli.model import Graph, Shape
from nncli.model.extents import Symbol, Undecided, assuming, symbols_of
from nncli.ops import Unknown, Violation
from nncli.rewrite.sizing import Sized, related

KNOWN_LATE = "a shape or argument is known only at run time"


def refusals(graph: Graph, shapes: Sequence[Shape] | None = None) -> list[Unsupported | None]:
    """Why it does not take each operation. `shapes` are as `related` takes them."""
    relations = related(graph, shapes)
    answers: list[Unsupported | None] = [None] * len(graph.operations)
    for step in relations.steps:
        answers[step.origin] = answers[step.origin] or _refusal(relations.graph, step)
    return answers


# Lowering runs the reference's arithmetic, where an absurd scale may overflow without harm.
@np.errstate(all="ignore")
def _refusal(graph: Graph, step: Sized) -> Unsupported | None:
    try:
        with assuming():
            Context(is_dry_run=True).lower_step(graph, step, {})
    except Unsupported as unsupported:
        return unsupported
    except (Undecided, Unknown) as unknown:
        return Unsupported(str(unknown), KNOWN_LATE)
    except Violation as violation:
        return Unsupported(violation.message, fix=violation.fix)
    return None


@np.errstate(all="ignore")
def lower(graph: Graph, shapes: Sequence[Shape] | None = None) -> Program:
    relations, context = related(graph, shapes), Context()
    graph = relations.graph
    inputs = [view_of(operand, Role.INPUT) for operand in graph.select(graph.inputs)]
    outputs = [view_of(operand, Role.OUTPUT) for operand in graph.select(graph.outputs)]
    with assuming() as assumed:
        results = context.lower_graph(graph, inputs, relations.steps)
    context.origins = ()
    for output, result in zip(outputs, results, strict=True):
        context.copy(output, result)
    extents = (extent for shape in relations.given for extent in shape or () if extent is not None)
    given = dict.fromkeys(symbol.extent for extent in extents for symbol in _in_order(extent))
    assumptions = dict.fromkeys([*relations.assumptions, *assumed])
    return Program(context.steps, inputs, outputs, tuple(given), tuple(assumptions))


def _in_order(extent: int) -> list[Symbol]:
    return sorted(symbols_of(extent), key=lambda symbol: symbol.serial)
