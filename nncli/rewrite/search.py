"""Searching for rules that turn an operation which a device refuses into ones that it takes.

The search only asks the device yes or no, so it works for a feature level, a profile and a driver.
An operation is replaced only if the device takes all of the replacement.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nncli.graph import validate
from nncli.model import Graph, Model, Operand, Operation, level_name
from nncli.ops import bind, extra
from nncli.rewrite.bounds import Bounds, Ranges, magnitudes
from nncli.rewrite.editing import Editor, map_graphs, with_shapes
from nncli.rewrite.folding import at_any_size, fold, is_copy
from nncli.rewrite.rule import Change, Fidelity, Replacement, Rule, is_float, replacement
from nncli.rewrite.rules import RULES

# Why a device refuses each operation of a graph; None for each that it takes.
Support = Callable[[Graph], Sequence[str | None]]

DEEPEST = 4  # the longest chain of rules, each applied to the result of the one before


def level_support(level: int) -> Support:
    """Takes exactly what a feature level allows, and so no extension operation."""

    def refusals(graph: Graph) -> list[str | None]:
        validation = validate(Model(graph))
        validation.require_valid()
        needs = validation.needs[validation.model.main]
        return [
            (operation.reason or "it is an extension operation")
            if not isinstance(operation.type, str)
            else f"{need.cause} needs {level_name(need.level)}"
            if need.level > level
            else None
            for operation, need in zip(graph.operations, needs, strict=True)
        ]

    return refusals


def apply(
    model: Model, rule: Rule, where: Callable[[Graph, Operation], bool] = lambda *_: True
) -> Model:
    """Applies one rule to every operation that it fits, whatever a device takes.

    The rule sees dynamic extents as unknown, so it cannot build their default size in.
    """

    def applied(graph: Graph) -> Graph:
        taken = [
            each.is_declared and rule.takes(each.type) and where(graph, each)
            for each in graph.operations
        ]
        if not any(taken):
            return graph
        seen = graph if model.source.sizes_folded else at_any_size(graph)
        editor, largest = Editor(graph), magnitudes(Ranges(seen).bounds())
        for operation, is_taken in zip(editor, taken, strict=True):
            if is_taken and (made := replacement(seen, operation, rule, largest=largest)):
                editor.splice(*made, operation)
            else:
                editor.keep(operation)
        return editor.finish()

    changed = map_graphs(model, applied)
    is_dynamic = any(operand.dynamic_axes for operand in model.inputs.values())
    return with_shapes(changed) if is_dynamic else changed


def on_open_extents(graph: Graph) -> set[int]:
    """The operations that do integer arithmetic on extents that only a run tells.

    No rewrite can make them NNAPI, and one through floats would hide the extents from a compiler.
    """
    numbers, extents = set[int](), set[int]()
    for number, operation in enumerate(graph.operations):
        read = [index for index in operation.inputs if graph.operands[index].data is None]
        if operation.type == extra.SHAPE:
            is_one = any(x.dims is None for x in graph.select(read))
        else:
            results = graph.select(operation.outputs)
            is_small = all(y.dims is not None and not is_float(y) for y in results)
            is_one = bool(read) and extents.issuperset(read) and is_small
        if is_one:
            numbers.add(number)
            extents.update(operation.outputs)
    return numbers


class _Path(NamedTuple):
    """The rules that led to an operation, and the refusals that were met on the way."""

    rules: tuple[str, ...] = ()
    refusals: frozenset[tuple[str, str | None]] = frozenset()  # (operation type, reason)


@dataclass(frozen=True)
class Search:
    support: Support
    approximate: bool = False

    def rewrite(self, graph: Graph, changes: list[Change]) -> Graph:
        """Replaces each refused operation. One for which no rule works stays as it is."""
        editor, largest = Editor(graph), magnitudes(Ranges(graph).bounds())
        kept = on_open_extents(graph)
        for n, (operation, refusal) in enumerate(zip(editor, self.support(graph), strict=True)):
            is_wanted = refusal and n not in kept
            if is_wanted and (made := self.replace(graph, operation, refusal, changes, largest)):
                editor.splice(*made, operation)
            else:
                editor.keep(operation)
        return editor.finish()

    def replace(
        self,
        graph: Graph,
        operation: Operation,
        refusal: str | None,
        changes: list[Change],
        largest: Mapping[int, float],
        stored: Mapping[int, Operand] | None = None,
    ) -> Replacement | None:
        """An exact replacement if there is one, and only otherwise an approximate one."""
        # In new forms an operation may meet the same refusal, which further rules can then mend.
        path = _Path((), frozenset(() if stored else {(operation.type_name, refusal)}))
        found = self._by_rules(graph, operation, path, largest, stored)
        if found is None:
            return None
        if any(step.fidelity is Fidelity.APPROXIMATE for step in found[1]):
            exact = replace(self, approximate=False)
            found = exact._by_rules(graph, operation, path, largest, stored) or found
        changes += dict.fromkeys(
            step._replace(operation=operation.type_name, name=operation.name) for step in found[1]
        )
        return found[0]

    def _by_rules(
        self,
        graph: Graph,
        operation: Operation,
        path: _Path,
        largest: Mapping[int, float],
        stored: Mapping[int, Operand] | None = None,
    ) -> tuple[Replacement, list[Change]] | None:
        if not operation.is_declared:
            return None
        best: tuple[Replacement, list[Change]] | None = None
        for rule in RULES:
            is_allowed = self.approximate or rule.fidelity is not Fidelity.APPROXIMATE
            if not (is_allowed and rule.takes(operation.type)) or rule.name in path.rules:
                continue
            if stored and not rule.takes_new_forms:
                continue
            # Where a chain of rules needed an approximate one, see whether that is enough alone.
            if best and (rule.name, Fidelity.APPROXIMATE) not in (s[:2] for s in best[1][1:]):
                continue
            if made := replacement(graph, operation, rule, stored, largest):
                steps = [rule.change(graph, operation)]
                further = path._replace(rules=(*path.rules, rule.name))
                bounds = [largest.get(index) for index in made.inputs]
                whole = self._rewrite_fragment(fold(made.fragment, []), further, steps, bounds)
                if whole and (best is None or len(steps) < len(best[1])):
                    best = made._replace(fragment=whole), steps
        return best

    def taken(self, fragment: Graph, changes: list[Change]) -> Graph | None:
        """A small graph as operations that the device takes; None if any would be left."""
        steps: list[Change] = []
        whole = self._rewrite_fragment(fragment, _Path(), steps, [None] * len(fragment.inputs))
        changes += steps if whole else []
        return whole

    def _rewrite_fragment(
        self, fragment: Graph, path: _Path, steps: list[Change], bounds: Sequence[float | None]
    ) -> Graph | None:
        """Rewrites a rule's result until the device takes all of it; None if that fails."""
        (first, *others), answers = fragment.operations, self.support(fragment)
        if not others and first.type == "CAST" and is_copy(bind(fragment, first)):
            return fragment  # int64 has become int32 on both sides, so folding will drop it
        pairs = zip(fragment.operations, answers, strict=True)
        refusals = {(operation.type_name, answer) for operation, answer in pairs if answer}
        # Meeting the same refusal again means that the rules so far have not helped with it.
        if refusals and (len(path.rules) >= DEEPEST or refusals & path.refusals):
            return None
        given = zip(fragment.inputs, bounds, strict=True)
        known = {index: Bounds(-n, n) for index, n in given if n is not None}
        largest = magnitudes(Ranges(fragment).bounds(known))
        editor = Editor(fragment)
        for operation, answer in zip(editor, answers, strict=True):
            further = path._replace(refusals=path.refusals | {(operation.type_name, answer)})
            if answer is None:
                editor.keep(operation)
            elif found := self._by_rules(fragment, operation, further, largest):
                editor.splice(*found[0], operation)
                steps += found[1]
            else:
                return None
        return editor.finish()
