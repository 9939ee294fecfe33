"""Searching for rules that turn an operation which a device refuses into ones that it takes.

The search only asks the device yes or no, so it works for a feature level, a profile and a driver.
An operation is replaced only if the device takes all of the replacement.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from nncli.graph import validate
from nncli.model import Graph, Model, Operand, Operation, level_name
from nncli.ops import bind, extra
from nncli.rewrite.bounds import Bounds, Ranges, magnitudes
from nncli.rewrite.editing import Editor, map_graphs, with_shapes
from nncli.rewrite.folding import at_any_size, fold, is_copy
from nncli.rewrite.rule import (
    Change,
    Fidelity,
    Inexpressible,
    NeedsSizes,
    Replacement,
    Rule,
    is_float,
    replacement,
)
from nncli.rewrite.rules import RULES

# Why a device refuses each operation of a graph; None for each that it takes.
Support = Callable[[Graph], Sequence[str | None]]

DEEPEST = 4  # the longest chain of rules, each applied to the result of the one before
INEXACT = "it changes results, which --approximate allows"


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
            if is_taken:
                with suppress(Inexpressible):
                    editor.splice(*replacement(seen, operation, rule, largest=largest), operation)
                    continue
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

    @classmethod
    def start(cls, operation: Operation, refusal: str | None) -> "_Path":
        return cls((), frozenset({(operation.type_name, refusal)} if refusal else ()))


class Distance(IntEnum):
    """How far a rule was from being applied."""

    WORKS = 0  # but it was not allowed
    REFUSED = 1  # the device refuses what it makes
    NEEDS_SIZES = 2
    DOES_NOT_FIT = 3


class Miss(NamedTuple):
    """A rule that was tried on an operation, and why it was not applied."""

    rule: Rule
    reason: str
    distance: Distance


class _StillRefused(Inexpressible):
    def __init__(self, type: str, refusal: str | None) -> None:
        super().__init__(f"it gives {type}, which is refused")
        self.refusal = refusal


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
        path = _Path.start(operation, None if stored else refusal)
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
        best: tuple[Replacement, list[Change]] | None = None
        for rule in _rules_for(operation, bool(stored)):
            if not (self.approximate or _is_exact(rule)) or rule.name in path.rules:
                continue
            # Where a chain of rules needed an approximate one, see whether that is enough alone.
            if best and (rule.name, Fidelity.APPROXIMATE) not in (s[:2] for s in best[1][1:]):
                continue
            with suppress(Inexpressible):  # `misses` tells why
                found = self._by_rule(rule, graph, operation, path, largest, stored)
                if best is None or len(found[1]) < len(best[1]):
                    best = found
        return best

    def _by_rule(
        self,
        rule: Rule,
        graph: Graph,
        operation: Operation,
        path: _Path,
        largest: Mapping[int, float],
        stored: Mapping[int, Operand] | None,
    ) -> tuple[Replacement, list[Change]]:
        made = replacement(graph, operation, rule, stored, largest)
        steps = [rule.change(graph, operation)]
        further = path._replace(rules=(*path.rules, rule.name))
        bounds = [largest.get(index) for index in made.inputs]
        whole = self._rewrite_fragment(fold(made.fragment, []), further, steps, bounds)
        return made._replace(fragment=whole), steps

    def misses(
        self,
        graph: Graph,
        operation: Operation,
        refusal: str,
        largest: Mapping[int, float],
        stored: Mapping[int, Operand],
        otherwise: str,
    ) -> Iterator[Miss]:
        """Why each rule leaves the operation, up to the first that would work.

        `otherwise` is the reason if that one is allowed.
        """
        path = _Path.start(operation, None if stored else refusal)
        # The approximate rules are few and often work, which spares a search through the others.
        for rule in sorted(_rules_for(operation, bool(stored)), key=_is_exact):
            search = self if _is_exact(rule) else replace(self, approximate=True)
            try:
                search._by_rule(rule, graph, operation, path, largest, stored)
            except _StillRefused as still:
                why = " for the same reason" if still.refusal == refusal else f": {still.refusal}"
                yield Miss(rule, f"{still}{why}", Distance.REFUSED)
            except NeedsSizes as reason:
                yield Miss(rule, str(reason), Distance.NEEDS_SIZES)
            except Inexpressible as reason:
                yield Miss(rule, str(reason), Distance.DOES_NOT_FIT)
            else:
                yield Miss(rule, otherwise if search == self else INEXACT, Distance.WORKS)
                return

    def taken(self, fragment: Graph, changes: list[Change]) -> Graph | None:
        """A small graph as operations that the device takes; None if any would be left."""
        steps: list[Change] = []
        try:
            whole = self._rewrite_fragment(fragment, _Path(), steps, [None] * len(fragment.inputs))
        except _StillRefused:
            return None
        changes += steps
        return whole

    def _rewrite_fragment(
        self, fragment: Graph, path: _Path, steps: list[Change], bounds: Sequence[float | None]
    ) -> Graph:
        """Rewrites a rule's result until the device takes all of it, or raises `_StillRefused`."""
        (first, *others), answers = fragment.operations, self.support(fragment)
        if not others and first.type == "CAST" and is_copy(bind(fragment, first)):
            return fragment  # int64 has become int32 on both sides, so folding will drop it
        pairs = zip(fragment.operations, answers, strict=True)
        # Meeting the same refusal again means that the rules so far have not helped with it.
        for refusal in ((operation.type_name, answer) for operation, answer in pairs if answer):
            if len(path.rules) >= DEEPEST or refusal in path.refusals:
                raise _StillRefused(*refusal)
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
                raise _StillRefused(operation.type_name, answer)
        return editor.finish()


def _is_exact(rule: Rule) -> bool:
    return rule.fidelity is not Fidelity.APPROXIMATE


def _rules_for(operation: Operation, in_new_forms: bool) -> Iterator[Rule]:
    for rule in RULES if operation.is_declared else ():
        if rule.takes(operation.type) and (rule.takes_new_forms or not in_new_forms):
            yield rule
