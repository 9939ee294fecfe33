"""A loop whose steps can be counted before a run, as those steps in a row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Graph, Lifetime, Operand, Operation
from nncli.ops import STANDARD, Trait, extra, has_trait
from nncli.rewrite.evaluating import checked, constant_results
from nncli.rewrite.forms import concatenate, values_of
from nncli.rewrite.rule import Results, Site, dims_of, is_float, require, rule
from nncli.rewrite.rules.recurrent import MOST_STEPS

MOST_OPERATIONS = 2**13  # that one loop may become
LARGEST_COMPUTED = 2**16  # bytes

Row = tuple[Ref, int]  # a tensor, and an index along its first axis


@rule("a loop as its steps", "WHILE")
def as_steps(site: Site) -> Results:
    cond, body, values = site.op.cond, site.op.body, site.tensors[2:]
    inner = (each.type for graph in (*cond.family(), *body.family()) for each in graph.operations)
    require(extra.RANDOM_UNIFORM not in inner, "each step would draw the same random numbers")
    inliner, steps = _Inliner(site.builder), 0
    while values_of(inliner.call(cond, values)[0]).item():
        steps += 1
        is_short = steps <= MOST_STEPS and steps * len(body.operations) <= MOST_OPERATIONS
        require(is_short, "it has too many steps")
        values[: len(body.outputs)] = inliner.call(body, values)
    results = values[: len(site.outputs)]
    require(len(set(results)) == len(results), "two of its results are one tensor")
    return results


class _Inliner:
    """Adds the operations of graphs to a builder, and works out their counters."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._constants: dict[tuple[Graph, int], Ref] = {}
        self._done: dict[tuple[object, ...], Sequence[Ref]] = {}  # such as widened weights
        self._rows: dict[Ref, list[Row]] = {}  # of tensors that only join or pick those of others

    def call(self, graph: Graph, arguments: Sequence[Ref]) -> list[Ref]:
        refs = dict(zip(graph.inputs, arguments, strict=True))
        for number, operation in enumerate(graph.operations):
            inputs = [refs.get(i) or self._constant(graph, i) for i in operation.inputs]
            key = graph, number, *inputs
            if key not in self._done or not _is_repeatable(operation):
                results = [
                    replace(y, name="", lifetime=Lifetime.TEMPORARY_VARIABLE)
                    for y in graph.select(operation.outputs)
                ]
                self._done[key] = self._add(operation, inputs, results)
            refs.update(zip(operation.outputs, self._done[key], strict=True))
        return [refs[index] for index in graph.outputs]

    def _constant(self, graph: Graph, index: int) -> Ref:
        if (graph, index) not in self._constants:
            self._constants[graph, index] = self._builder.operand(graph.operands[index])
        return self._constants[graph, index]

    def _add(self, operation: Operation, xs: list[Ref], ys: list[Operand]) -> Sequence[Ref]:
        if constants := _computed(operation, [x.operand for x in xs], ys):
            return list(map(self._builder.operand, constants))
        if operation.type == "GATHER" and xs[0] in self._rows and _is_zero(xs[1]):
            picks = xs[2].operand
            if picks.data is not None and len(dims_of(picks)) == 1:
                return [self._picked(self._rows[xs[0]], picks.value().tolist(), ys[0])]
        results = self._builder.operation(
            operation.type, xs, ys, label=operation.label, reason=operation.reason
        )
        is_join = operation.type == "CONCATENATION" and _is_zero(xs[-1]) and not ys[0].quantized
        if is_join and all(x.operand.dims for x in xs[:-1]):
            self._rows[results[0]] = [row for x in xs[:-1] for row in self._rows_of(x)]
        return results

    def _rows_of(self, x: Ref) -> list[Row]:
        return self._rows.get(x) or [(x, row) for row in range(dims_of(x)[0])]

    def _picked(self, rows: list[Row], picks: list[int], y: Operand) -> Ref:
        """Takes rows from where they were computed, so that no step copies a whole sequence."""
        require(all(0 <= pick < len(rows) for pick in picks), "an index is out of range")
        rows = [rows[pick] for pick in picks]
        sources = list(dict.fromkeys(x for x, _ in rows))
        held = [(x, row) for x in sources for row in range(dims_of(x)[0])]
        result = concatenate(self._builder, sources, 0)
        if held != rows:
            places = {row: place for place, row in enumerate(held)}
            order = np.array([places[row] for row in rows], np.int32)
            result = self._builder.add("GATHER", result, order, axis=0, output=y)
        self._rows[result] = rows
        return result


def _is_zero(parameter: Ref) -> bool:
    return parameter.operand.data is not None and not values_of(parameter).any()


def _is_repeatable(operation: Operation) -> bool:
    """Whether it gives the same results for the same inputs, and runs no subgraph."""
    is_plain = operation.is_declared and operation.type not in ("IF", "WHILE")
    return is_plain and not has_trait(operation.type, Trait.RANDOM)


def _computed(operation: Operation, xs: list[Operand], ys: list[Operand]) -> list[Operand]:
    """The results as constants, if the inputs are. Weights that it would widen stay narrow."""
    is_known = _is_repeatable(operation) and all(x.data is not None or x.omitted for x in xs)
    if not is_known or any(not 0 < (y.nbytes or 0) <= LARGEST_COMPUTED for y in ys):
        return []
    if any(map(is_float, ys)) and sum(y.nbytes or 0 for y in ys) > sum(x.nbytes or 0 for x in xs):
        return []
    op = STANDARD.declaration(operation.type)(xs, ys, is_imported=operation.is_imported)
    return [y.holding(array) for y, array in zip(ys, constant_results(checked(op)), strict=True)]
