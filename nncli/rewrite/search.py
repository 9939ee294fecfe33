"""Searching for rules that turn an operation which a device refuses into ones that it takes.

The search only asks the device yes or no, so it works for a feature level, a profile and a driver.
An operation is replaced only if the device takes all of the replacement.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import starmap
from typing import NamedTuple

from nncli.graph import validate
from nncli.model import Graph, Model, Operation, Type, level_name
from nncli.ops import bind, extra
from nncli.rewrite.bounds import Bounds, Ranges
from nncli.rewrite.editing import Editor, map_graphs, with_shapes
from nncli.rewrite.folding import at_any_size, fold, is_copy
from nncli.rewrite.likeness import Likeness, outline
from nncli.rewrite.rule import (
    Change,
    Fidelity,
    Inexpressible,
    NeedsSizes,
    Replacement,
    Rule,
    Subject,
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
        editor, largest = Editor(graph), Ranges(seen).magnitudes()
        for operation, is_taken in zip(editor, taken, strict=True):
            if is_taken:
                with suppress(Inexpressible):
                    editor.splice(*replacement(Subject(seen, operation, largest), rule), operation)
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
    def start(cls, subject: Subject, refusal: str | None) -> "_Path":
        # In new forms an operation may meet the same refusal, which further rules can then mend.
        if subject.stored or not refusal:
            return cls()
        return cls((), frozenset({(subject.operation.type_name, refusal)}))


class _Found(NamedTuple):
    made: Replacement
    steps: list[Change]


@dataclass
class _Lessons:
    """What the search has learned from operations of one outline that were refused alike."""

    # The rules that only led to the same refusal again, with the type and the reason of that.
    useless: dict[Rule, tuple[str, str | None]] = field(default_factory=dict)
    last_resort: Rule | None = None  # an approximate rule that was enough alone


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
        self.type, self.refusal = type, refusal


def _gist(type: str, refusal: str | None) -> str:
    """A reason without the name of the operation that it was given for."""
    return (refusal or "").replace(type, "")


def _is_exact(rewrite: Rule | Change) -> bool:
    return rewrite.fidelity is not Fidelity.APPROXIMATE


@dataclass(frozen=True)
class Search:
    support: Support
    approximate: bool = False
    lacked: frozenset[Type] = frozenset()  # types in which the device is known to take nothing
    _lessons: dict[Hashable, _Lessons] = field(default_factory=dict, compare=False, repr=False)

    def rewrite(self, graph: Graph, changes: list[Change]) -> Graph:
        """Replaces each refused operation. One for which no rule works stays as it is."""
        editor, largest = Editor(graph), Ranges(graph).magnitudes()
        kept, likeness = on_open_extents(graph), Likeness(graph, largest)
        # Operations that are alike share the search of the first of them.
        found: dict[Hashable, tuple[Operation, Replacement | None, list[Change]]] = {}
        for n, (operation, refusal) in enumerate(zip(editor, self.support(graph), strict=True)):
            if not refusal or n in kept:
                editor.keep(operation)
                continue
            if (key := (likeness.key(operation), refusal)) not in found:
                steps: list[Change] = []
                made = self.replace(Subject(graph, operation, largest), refusal, steps)
                found[key] = operation, made, steps
            first, made, steps = found[key]
            if made:
                own = dict(zip(first.inputs, operation.inputs, strict=True))
                editor.splice(made.fragment, [own[index] for index in made.inputs], operation)
                changes += (step._replace(name=operation.name) for step in steps)
            else:
                editor.keep(operation)
        return editor.finish()

    def replace(
        self, subject: Subject, refusal: str | None, changes: list[Change]
    ) -> Replacement | None:
        """An exact replacement if there is one, and only otherwise an approximate one."""
        path, operation = _Path.start(subject, refusal), subject.operation
        found = self._by_rules(subject, path)
        if found is None:
            return None
        if not all(map(_is_exact, found.steps)):
            found = replace(self, approximate=False)._by_rules(subject, path) or found
        changes += dict.fromkeys(
            step._replace(operation=operation.type_name, name=operation.name)
            for step in found.steps
        )
        return found.made

    def _by_rules(self, subject: Subject, path: _Path) -> _Found | None:
        if any(y.type in self.lacked for y in subject.graph.select(subject.operation.outputs)):
            return None  # any replacement would have to write it too
        lessons = self._lessons_for(subject, path)
        if lessons.last_resort:
            with suppress(Inexpressible):
                return self._by_rule(lessons.last_resort, subject, path, lessons)
        best: _Found | None = None
        for rule in _rules_for(subject):
            if not (self.approximate or _is_exact(rule)) or rule.name in path.rules:
                continue
            # Where a chain of rules needed an approximate one, see whether that is enough alone.
            if best and not any(s.rule == rule.id and not _is_exact(s) for s in best.steps[1:]):
                continue
            with suppress(Inexpressible):  # `misses` tells why
                found = self._by_rule(rule, subject, path, lessons)
                if best is None or len(found.steps) < len(best.steps):
                    best = found
                    if len(found.steps) == 1 and not _is_exact(rule):
                        lessons.last_resort = rule
        return best

    def _lessons_for(self, subject: Subject, path: _Path) -> _Lessons:
        if subject.stored or not subject.operation.is_declared:
            return _Lessons()
        key = self.support, self.approximate, path, outline(subject.graph, subject.operation)
        return self._lessons.setdefault(key, _Lessons())

    def _by_rule(self, rule: Rule, subject: Subject, path: _Path, lessons: _Lessons) -> _Found:
        if rule in lessons.useless:
            raise _StillRefused(*lessons.useless[rule])
        further = path._replace(rules=(*path.rules, rule.name))

        def placed(made: Replacement) -> _Found:
            steps = [rule.change(subject.graph, subject.operation)]
            bounds = [subject.largest.get(index) for index in made.inputs]
            whole = self._rewrite_fragment(fold(made.fragment, []), further, steps, bounds)
            return _Found(made._replace(fragment=whole), steps)

        try:
            return placed(replacement(subject, rule, preview=placed))
        except _StillRefused as still:
            # A new reason may be due to this operation's sizes, and so says nothing about others.
            if _gist(still.type, still.refusal) in starmap(_gist, path.refusals):
                lessons.useless[rule] = still.type, still.refusal
            raise

    def misses(self, subject: Subject, refusal: str, otherwise: str) -> Iterator[Miss]:
        """Why each rule leaves the operation, up to the first that would work.

        `otherwise` is the reason if that one is allowed.
        """
        path = _Path.start(subject, refusal)
        # The approximate rules are few and often work, which spares a search through the others.
        for rule in sorted(_rules_for(subject), key=_is_exact):
            search = self if _is_exact(rule) else replace(self, approximate=True)
            try:
                search._by_rule(rule, subject, path, search._lessons_for(subject, path))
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
        largest = Ranges(fragment).magnitudes(known)
        editor = Editor(fragment)
        for operation, answer in zip(editor, answers, strict=True):
            further = path._replace(refusals=path.refusals | {(operation.type_name, answer)})
            if answer is None:
                editor.keep(operation)
            elif found := self._by_rules(Subject(fragment, operation, largest), further):
                editor.splice(*found.made, operation)
                steps += found.steps
            else:
                raise _StillRefused(operation.type_name, answer)
        return editor.finish()


def _rules_for(subject: Subject) -> Iterator[Rule]:
    operation = subject.operation
    for rule in RULES if operation.is_declared else ():
        if rule.takes(operation.type) and (rule.takes_new_forms or not subject.stored):
            yield rule
