"""IF and WHILE, whose subgraphs are inlined between jumps; FAIL; and loops over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nncli.compiler.ir.layers import Jump, Label
from nncli.compiler.ir.views import Role, Table, View, allocate, literal, numbers
from nncli.compiler.lowering.context import Context, Unsupported, lowers
from nncli.compiler.lowering.operands import element_of
from nncli.model import Graph
from nncli.model.extents import exceeds, is_fixed
from nncli.ops import Value
from nncli.ops.extra.control_flow import Fail
from nncli.ops.families.control_flow import ControlFlow, If, While

MOST_INLINED_OPERATIONS = 1_000


@lowers("IF")
def if_(context: Context, op: If) -> list[View]:
    _require_inlinable(op)
    xs, ys = [context[x] for x in op.xs], [_variable(y) for y in op.ys]
    otherwise, end = Label(), Label()
    context.steps.append(Jump(otherwise, unless=context[op.condition]))
    _assign_all(context, ys, context.lower_graph(op.then_graph, xs))
    context.steps += [Jump(end), otherwise]
    _assign_all(context, ys, context.lower_graph(op.else_graph, xs))
    context.steps.append(end)
    return ys


@lowers("WHILE")
def while_(context: Context, op: While) -> list[View]:
    _require_inlinable(op)
    xs, count = [context[x] for x in op.xs], len(op.body.outputs)
    carried = [_variable(x) for x in op.xs[:count]]
    _assign_all(context, carried, xs[:count])
    values = carried + xs[count:]
    top, end = Label(), Label()
    context.steps.append(top)
    context.steps.append(Jump(end, unless=context.lower_graph(op.cond, values)[0]))
    _assign_all(context, carried, context.lower_graph(op.body, values))
    context.steps += [Jump(top), end]
    return carried[: len(op.ys)]


@lowers("FAIL")
def fail(context: Context, op: Fail) -> list[View]:
    context.steps.append(Jump(None))
    return [literal(np.zeros((), element_of(y).compute)).broadcast(y.dims) for y in op.ys]


def scan(
    context: Context,
    xs: View,
    axis: int,
    initial: Sequence[View],
    step: Callable[[View, Sequence[View]], Sequence[View]],
    is_backward: bool,
) -> list[View]:
    """Repeats `states = step(x, states)` for each `x` along an axis.

    Returns the first state after every step, stacked along that axis, and then the final states.
    """
    length = xs.shape[axis]
    first, last, direction = (length - 1, 0, -1) if is_backward else (0, length - 1, 1)
    if exceeds(1, length):
        raise Unsupported("its sequence is empty", "an empty tensor")
    starts = [numbers([first]), *initial]
    time, *states = variables = [allocate(v.dtype, v.shape, role=Role.VARIABLE) for v in starts]
    ys = allocate(states[0].dtype, states[0].insert(axis, length).shape, role=Role.VARIABLE)
    _assign_all(context, variables, starts)

    top = Label(is_counted=True)
    context.steps.append(top)
    table = Table.of(xs.pick(axis, 0))
    x = context.map(xs.dtype, lambda all_xs, t: all_xs.at(t * xs.strides[axis]), table, time)
    following = step(x, states)
    place = context.map(np.int64, lambda t: t * ys.strides[axis], time)
    context.scatter(ys.pick(axis, 0), place.pick(0, 0), following[0], None)
    is_last = context.map(np.bool_, lambda t: t.equals(last), time)
    next_time = context.map(np.int64, lambda t: t + direction, time)
    _assign_all(context, variables, [next_time, *following])
    context.steps.append(Jump(top, unless=is_last))
    return [ys, *states]


def _variable(like: Value) -> View:
    return allocate(element_of(like), like.dims, role=Role.VARIABLE)


def _assign_all(context: Context, variables: Sequence[View], values: Sequence[View]) -> None:
    """Assigns all at once: a value may be a view of a variable that is about to change."""
    changing = {variable.buffer for variable in variables}
    saved = [
        context.copy(allocate(value.element, value.shape), value)
        if value.buffer in changing
        else value
        for value in values
    ]
    for variable, value in zip(variables, saved, strict=True):
        context.copy(variable, value)


def _require_inlinable(op: ControlFlow) -> None:
    extents = (extent for value in (*op.xs, *op.ys) for extent in value.shape or ())
    if not op.has_known_shapes or not is_fixed(*extents):
        raise Unsupported("a shape in its subgraphs is not known until run time", "unknown shapes")
    size = sum(map(_inlined_size, op.graphs))
    if size > MOST_INLINED_OPERATIONS:
        raise Unsupported(
            f"its subgraphs come to {size} operations, but the limit is {MOST_INLINED_OPERATIONS}",
            "subgraphs too large",
        )


def _inlined_size(root: Graph) -> int:
    sizes: dict[Graph, int] = {}
    for graph in root.family():
        branches = (branch for step in graph.operations for branch in graph.branches(step))
        sizes[graph] = len(graph.operations) + sum(sizes[branch] for branch in branches)
    return sizes[root]
