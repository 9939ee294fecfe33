"""Storing tensors in a form that NNAPI has: int32 for int64, and rank 4 for higher ranks.

Such a tensor can change only if its writer and all its readers change with it. So the operations
that these tensors connect are rewritten as a group, or not at all. int32 is exact only where no
result can outgrow it, whatever the int32 inputs are.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from nncli.graph.extraction import COMPUTED
from nncli.model import TENSOR_INT64, Graph, Operand
from nncli.ops.arguments import I32
from nncli.rewrite.bounds import INT32, Bounds, Ranges
from nncli.rewrite.editing import Editor
from nncli.rewrite.forms import MAX_RANK
from nncli.rewrite.rule import Change, Fidelity, Replacement, Subject
from nncli.rewrite.rules.ranks import flattened, restated
from nncli.rewrite.search import Search, on_open_extents

MAY_OVERFLOW = "int64 as int32, which may overflow"


def new_form(operand: Operand) -> Operand | None:
    """The operand as int32, or at rank 4. None if it needs no change, or its values do not fit."""
    new = operand
    if operand.type == TENSOR_INT64:
        new = replace(operand, type=I32)
        if operand.data is not None:
            values = operand.value(np.dtype(np.int64))
            if not Bounds.of(values).within(INT32):
                return None
            new = new.holding(values)
    if new.dims is not None and len(new.dims) > MAX_RANK and not new.channels:
        new = replace(new, shape=flattened(new.dims))
    return None if new is operand else new


def store_natively(
    graph: Graph, search: Search, changes: list[Change], may_change_edges: bool
) -> Graph:
    """Rewrites each group in which the device refuses something."""
    forms = {i: form for i, operand in enumerate(graph.operands) if (form := new_form(operand))}
    if not forms:
        return graph
    refusals, ranges = search.support(graph), Ranges(graph)
    editor, usual = Editor(graph), ranges.magnitudes()
    made: dict[int, Replacement] = {}
    kept = on_open_extents(graph)
    for group in _groups(graph, forms):
        touched = {i for n in group for i in _operands(graph, n) if i in forms}
        is_fixed = not may_change_edges and not touched.isdisjoint(graph.inputs + graph.outputs)
        if is_fixed or not kept.isdisjoint(group) or not any(refusals[n] for n in group):
            continue
        is_narrowed = any(graph.operands[index].type == TENSOR_INT64 for index in touched)
        narrowed = [
            i for i in graph.inputs if i in touched and graph.operands[i].type == TENSOR_INT64
        ]
        unsafe = ranges.beyond_int32(narrowed) if is_narrowed else set()
        overflowing = [
            Change(MAY_OVERFLOW, Fidelity.APPROXIMATE, operation.type_name, operation.name)
            for operation in (graph.operations[n] for n in group)
            if not unsafe.isdisjoint(operation.outputs)
        ]
        if overflowing and not search.approximate:
            continue
        largest = ranges.magnitudes(dict.fromkeys(narrowed, INT32)) if narrowed else usual
        steps: list[Change] = []
        found = {}
        for n in group:
            subject = Subject(graph, graph.operations[n], largest, forms)
            if not (one := search.replace(subject, refusals[n], steps)):
                break
            found[n] = one
        else:
            made |= found
            how = "int64 as int32" if is_narrowed else "a rank above 4 as rank 4"
            inexact = {(change.operation, change.name): change for change in overflowing}
            for step in steps:
                if step.rule == restated.id:
                    step = inexact.pop((step.operation, step.name), step._replace(rewrite=how))
                changes.append(step)
            changes += inexact.values()
            for index in touched:
                if graph.operands[index].lifetime in COMPUTED:
                    editor.operands[index] = forms[index]
    for n, operation in enumerate(editor):
        if n in made:
            editor.splice(*made[n], operation)
        else:
            editor.keep(operation)
    return editor.finish()


def _operands(graph: Graph, n: int) -> tuple[int, ...]:
    return graph.operations[n].inputs + graph.operations[n].outputs


def _groups(graph: Graph, changing: Collection[int]) -> Iterator[list[int]]:
    """The operations that use changing operands. Those that share a computed one form a group."""
    users = defaultdict(list)
    for n in range(len(graph.operations)):
        for index in _operands(graph, n):
            if index in changing:
                users[index].append(n)
    seen: set[int] = set()
    for start in sorted({n for group in users.values() for n in group}):
        if start in seen:
            continue
        seen.add(start)
        group = [start]
        for n in group:
            for index in _operands(graph, n):
                if graph.operands[index].lifetime in COMPUTED:
                    met = [
                        other for other in dict.fromkeys(users.pop(index, ())) if other not in seen
                    ]
                    seen.update(met)
                    group += met
        yield sorted(group)
