"""Searching, for each operation that a device refuses, for rules whose result it takes.

The device is only ever asked, so the search serves a feature level, a profile and a driver alike.
An operation is replaced only if the device takes all of the replacement.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.graph import validate
from nncli.model import Graph, Model, Operand, Operation
from nncli.ops import Unknown, bind
from nncli.ops.arguments import I32
from nncli.rewrite.editing import Editor, map_graphs
from nncli.rewrite.folding import fold
from nncli.rewrite.rule import Change, Explain, Fidelity, Meaning, Replacement, Rule, replacement
from nncli.rewrite.rules import RULES

# Why a device refuses each operation of a graph; None for each that it takes.
Support = Callable[[Graph], Sequence[str | None]]

DEEPEST = 4  # rules applied one to the result of another


def level_support(level: int) -> Support:
    """Takes exactly what a feature level allows, and so no extension operation."""

    def refusals(graph: Graph) -> list[str | None]:
        validation = validate(Model(graph))
        validation.require_valid()
        needs = validation.needs[validation.model.main]
        return [
            (operation.reason or "it is an extension operation")
            if not isinstance(operation.type, str)
            else f"{need.cause} needs feature level {need.level}"
            if need.level > level
            else None
            for operation, need in zip(graph.operations, needs, strict=True)
        ]

    return refusals


def no_meaning(graph: Graph, operation: Operation) -> Meaning | None:
    return None


def apply(
    model: Model, rule: Rule, where: Callable[[Graph, Operation], bool] = lambda *_: True
) -> Model:
    """Applies one rule to every standard operation that it fits, whatever a device takes."""

    def applied(graph: Graph) -> Graph:
        editor, largest = Editor(graph), largest_integers(graph)
        for operation in editor:
            is_taken = isinstance(operation.type, str) and rule.takes(operation.type)
            is_taken = is_taken and where(graph, operation)
            if is_taken and (made := replacement(graph, operation, rule, largest=largest)):
                editor.splice(*made, operation)
            else:
                editor.keep(operation)
        return editor.finish()

    return map_graphs(model, applied)


@dataclass(frozen=True)
class Search:
    support: Support
    approximate: bool = False
    explain: Explain = no_meaning

    def lower(self, graph: Graph, changes: list[Change]) -> Graph:
        """Operations for which no rules are found stay as they are."""
        editor, largest = Editor(graph), largest_integers(graph)
        for operation, refusal in zip(editor, self.support(graph), strict=True):
            if refusal and (made := self.replace(graph, operation, changes, largest)):
                editor.splice(*made, operation)
            else:
                editor.keep(operation)
        return editor.finish()

    def replace(
        self,
        graph: Graph,
        operation: Operation,
        changes: list[Change],
        largest: Mapping[int, int],
        stored: Mapping[int, Operand] | None = None,
    ) -> Replacement | None:
        """An exact replacement if there is one, and only otherwise an approximate one."""
        for approximate in sorted({False, self.approximate}):
            search = replace(self, approximate=approximate)
            if found := search._by_rules(graph, operation, (), largest, stored):
                made, steps = found
                changes += dict.fromkeys(
                    step._replace(operation=operation.type_name, name=operation.name)
                    for step in steps
                )
                return made
        return None

    def _by_rules(
        self,
        graph: Graph,
        operation: Operation,
        chain: tuple[str, ...],
        largest: Mapping[int, int],
        stored: Mapping[int, Operand] | None = None,
    ) -> tuple[Replacement, list[Change]] | None:
        meaning = None
        if not isinstance(operation.type, str) and not (meaning := self.explain(graph, operation)):
            return None
        type = meaning.type if meaning else operation.type_name
        for rule in RULES:
            is_allowed = self.approximate or rule.fidelity is not Fidelity.APPROXIMATE
            if not (is_allowed and rule.takes(type)) or rule.name in chain:
                continue
            if stored and not rule.takes_new_forms:
                continue
            if made := replacement(graph, operation, rule, meaning, stored, largest):
                steps = [rule.change(graph, operation)]
                known = {
                    inner: largest[outer]
                    for inner, outer in zip(made.fragment.inputs, made.inputs, strict=True)
                    if outer in largest
                }
                if whole := self._wholly(made.fragment, (*chain, rule.name), steps, known):
                    return made._replace(fragment=whole), steps
        return None

    def _wholly(
        self, fragment: Graph, chain: tuple[str, ...], steps: list[Change], known: Mapping[int, int]
    ) -> Graph | None:
        """The fragment as operations that the device takes; None if one is left."""
        by_position = [known.get(index) for index in fragment.inputs]
        fragment = fold(fragment, [])
        given = zip(fragment.inputs, by_position, strict=True)
        largest = largest_integers(fragment, {i: n for i, n in given if n is not None})
        editor = Editor(fragment)
        for operation, refusal in zip(editor, self.support(fragment), strict=True):
            if refusal is None:
                editor.keep(operation)
                continue
            found = len(chain) < DEEPEST and self._by_rules(fragment, operation, chain, largest)
            if not found:
                return None
            editor.splice(*found[0], operation)
            steps += found[1]
        return editor.finish()


_KEEP_VALUES = (
    *("CAST", "EXPAND_DIMS", "GATHER", "MAXIMUM", "MINIMUM", "MIRROR_PAD", "PACK", "RESHAPE"),
    *("REVERSE", "SELECT", "SLICE", "SPLIT", "TILE", "DIV"),
)


def largest_integers(graph: Graph, known: Mapping[int, int] | None = None) -> dict[int, int]:
    """For each int32 tensor whose size is bounded whatever the inputs, that bound."""
    largest = dict(known or {})
    for index, operand in enumerate(graph.operands):
        if operand.type is I32 and operand.data is not None:
            largest[index] = int(np.abs(operand.value().astype(np.int64)).max())
    for operation in graph.operations:
        outputs = [i for i in operation.outputs if graph.operands[i].type is I32]
        if not outputs or not isinstance(operation.type, str):
            continue
        read = [largest.get(i) for i in operation.inputs if graph.operands[i].type is I32]
        bounds = [bound for bound in read if bound is not None]
        if operation.type in ("ARGMAX", "ARGMIN", "TOPK_V2"):
            try:
                largest[outputs[-1]] = max(bind(graph, operation).x.dims)
            except Unknown:
                continue
        elif not read or len(bounds) < len(read):
            continue
        elif operation.type in _KEEP_VALUES:
            largest |= dict.fromkeys(outputs, max(bounds))
        elif operation.type in ("ADD", "SUB", "MUL"):
            largest[outputs[0]] = math.prod(bounds) if operation.type == "MUL" else sum(bounds)
    return largest
