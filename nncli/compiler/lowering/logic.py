"""Comparisons, logic and selection."""

from __future__ import annotations

import operator

import numpy as np

from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.views import View
from nncli.compiler.lowering.context import Context, lowers, real
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.tables import requantized
from nncli.ops.common.elementwise import Binary, Unary
from nncli.ops.extra.indexing import BroadcastingSelect
from nncli.ops.families.logic import Select

RELATIONS: dict[str, Function] = {
    "EQUAL": lambda a, b: a.equals(b),
    "NOT_EQUAL": lambda a, b: ~a.equals(b),
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
}


@lowers(*RELATIONS)
def relate(context: Context, op: Binary) -> View:
    relation = RELATIONS[op.name]
    return context.map(
        np.bool_, lambda a, b: relation(real(a, op.a), real(b, op.b)), context[op.a], context[op.b]
    )


@lowers("LOGICAL_NOT")
def logical_not(context: Context, op: Unary) -> View:
    return context.map(np.bool_, operator.invert, context[op.x])


@lowers("SELECT")
def select(context: Context, op: Select) -> View:
    a, b = (requantized(context, context[x], x, op.y) for x in (op.a, op.b))
    return context.map(element_of(op.y), Expression.select, context[op.condition], a, b)


@lowers("SELECT_V2")
def broadcasting_select(context: Context, op: BroadcastingSelect) -> View:
    operands = (context[value] for value in (op.condition, op.a, op.b))
    return context.map(element_of(op.y), Expression.select, *operands)
