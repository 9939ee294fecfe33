"""Finding the reason for a refusal, by asking the device about nearby operations.

An operation is first made a miniature: small, with plain scales and constants. Most operations of
a model share theirs with others, and it is cheap to send. If the device refuses the miniature too,
the reason lies in its structure or types, and otherwise in what the miniature left out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nncli.devices.driver import DeviceInfo, Refusal, refusal_inside
from nncli.devices.probing import aspects, edits
from nncli.devices.probing.asking import Accepts, Asker, Search, key_of, last_accepted
from nncli.devices.probing.aspects import Aspect, Change
from nncli.devices.probing.use import Use
from nncli.graph import Extractor
from nncli.model import Graph

INFERRED = " (inferred)"
FIRST_STEPS = 3  # of a scale, since some devices take a 3 × 3 kernel and no smaller one
PATIENCE = 3  # after this many searches in vain, a device is taken to lack the operation

Findings = dict[Aspect, Change]  # with all of these changes, the device takes the operation


class Prober:
    """Gives a device that answers only yes or no a `supports`. It remembers every answer."""

    def __init__(self, accepts: Accepts, info: DeviceInfo) -> None:
        self._asker = Asker(accepts)
        self._level = info.feature_level
        self._findings: dict[bytes, Findings | None] = {}  # by miniature
        # By the name of the operation:
        self._latest: dict[str, Findings] = {}
        self._fruitless: Counter[str] = Counter()
        self._ever_taken: set[str] = set()

    def supports(self, graph: Graph) -> list[Refusal | None]:
        return self.refusals(graph, self._asker.ask([graph])[0])

    def refusals(self, graph: Graph, taken: Sequence[bool]) -> list[Refusal | None]:
        """Adds reasons to the device's answer about each operation of the graph."""
        extractor = Extractor(graph)
        refusals: list[Refusal | None] = [None] * len(taken)
        uses = {}
        for index, operation in enumerate(graph.operations):
            if taken[index]:
                self._ever_taken.add(operation.type_name)
            elif branches := graph.branches(operation):
                inside = {branch: self.supports(branch) for branch in branches if branch.outputs}
                refusals[index] = refusal_inside(inside) or _inferred(
                    f"it takes all that is inside, but not this {operation.type}"
                )
            elif isinstance(operation.type, str):
                uses[index] = Use(extractor.extract([index], operation.outputs).graph, self._level)
            else:
                refusals[index] = Refusal(
                    "it gives no reason, and none can be inferred for an extension"
                )
        for index, refusal in zip(uses, self._explain(list(uses.values())), strict=True):
            refusals[index] = refusal
        return refusals

    def _explain(self, uses: Sequence[Use]) -> list[Refusal]:
        miniatures = list(map(_miniature, uses))
        keys = [key_of(miniature.graph) for miniature in miniatures]
        new: dict[str, dict[bytes, Use]] = defaultdict(dict)
        for key, miniature in zip(keys, miniatures, strict=True):
            if key not in self._findings:
                new[miniature.op.name][key] = miniature
        # What is found for the first few of each operation shortens the search for the others.
        for wave in (slice(1), slice(1, PATIENCE), slice(PATIENCE, None)):
            due = dict(pair for alike in new.values() for pair in list(alike.items())[wave])
            found = self._asker.run(map(self._in_structure, due.values()))
            self._findings.update(zip(due, found, strict=True))
        return self._asker.run(map(_refusal, uses, map(self._findings.__getitem__, keys)))

    def _in_structure(self, miniature: Use) -> Search[Findings | None]:
        """The changes that make the device take a miniature; None if none was found."""
        name = miniature.op.name
        if self._fruitless[name] >= PATIENCE and name not in self._ever_taken:
            return None
        varied, types = aspects.structure(miniature), aspects.types(miniature)
        as_before = _carried_over(self._latest.get(name, {}), [types, *varied])
        is_taken, is_as_before = yield [miniature, _changed(miniature, as_before.values())]
        if is_taken:
            findings: Findings | None = {}
        elif is_as_before:
            findings = yield from _narrowed(miniature, as_before)
        else:
            findings = yield from _search(miniature, varied, types)
        if findings is None:
            self._fruitless[name] += 1
        else:
            self._ever_taken.add(name)
            self._latest[name] = findings
        return findings


def _miniature(use: Use) -> Use:
    smaller = (edits.capped(use, edits.PLAIN_EXTENT * n) for n in (1, 4))
    use = next(filter(None, smaller), use)
    return edits.with_types(use, use.op.match.row.types) or edits.with_plain_values(use) or use


def _carried_over(findings: Findings, varied: Sequence[Aspect]) -> Findings:
    """The same changes, for another use of the operation."""
    made = {(aspect.name, change.wanted) for aspect, change in findings.items()}
    return {a: change for a in varied for change in a.changes if (a.name, change.wanted) in made}


def _refusal(use: Use, findings: Findings | None) -> Search[Refusal]:
    name = use.op.name
    if findings is None:
        return Refusal(f"it gives no reason, and takes no similar {name} in any type")
    if findings:
        own = {aspect.name: aspect for aspect in (*aspects.structure(use), aspects.types(use))}
        return _worded({own.get(a.name, a): change for a, change in findings.items()})
    (is_taken,) = yield [use]
    if is_taken:
        return _inferred("it takes the operation alone, but not in this model")
    findings = yield from _search(use, aspects.particulars(use))
    return _worded(findings) if findings else _inferred(f"it takes a smaller and plainer {name}")


def _search(
    use: Use, varied: Sequence[Aspect], types: Aspect | None = None
) -> Search[Findings | None]:
    """Finds the few changes that make the device take a use."""
    findings = yield from _first_taken(use, _one_change(varied))
    if findings is None:
        findings = yield from _first_taken(use, _several_changes(varied, types))
    return None if findings is None else (yield from _narrowed(use, findings))


def _narrowed(use: Use, findings: Findings) -> Search[Findings]:
    """Undoes the changes that are not needed, and takes the others as far back as it can."""
    for aspect in list(findings)[::-1] if len(findings) > 1 else ():
        fewer = {each: change for each, change in findings.items() if each is not aspect}
        findings = (yield from _first_taken(use, [fewer])) or findings
    for aspect in [aspect for aspect in findings if aspect.is_scale]:
        findings[aspect] = yield from _nearest(use, findings, aspect)
    return findings


def _one_change(varied: Sequence[Aspect]) -> list[Findings]:
    return [
        {aspect: change}
        for aspect in sorted(varied, key=lambda aspect: not aspect.is_unusual)
        for change in (aspect.changes[:FIRST_STEPS] if aspect.is_scale else aspect.changes)
    ]


def _several_changes(varied: Sequence[Aspect], types: Aspect | None) -> list[Findings]:
    """Each type, first with nothing else changed, and then with everything at its plainest."""
    plain = {aspect: aspect.changes[0] for aspect in varied if aspect.is_unusual}
    rows = [{types: change} for change in types.changes] if types else []
    return [*rows, plain, *(row | plain for row in rows)]


def _first_taken(use: Use, candidates: Sequence[Findings]) -> Search[Findings | None]:
    answers = yield [_changed(use, findings.values()) for findings in candidates]
    return next((each for each, taken in zip(candidates, answers, strict=True) if taken), None)


def _nearest(use: Use, findings: Findings, aspect: Aspect) -> Search[Change]:
    def make(change: Change) -> Use | None:
        return _changed(use, (findings | {aspect: change}).values())

    return last_accepted(aspect.changes, make, aspect.changes.index(findings[aspect]))


def _changed(use: Use, changes: Iterable[Change]) -> Use | None:
    """Makes those of the changes that leave it valid; None if none does."""
    changed = use
    for change in changes:
        changed = change.edit(changed) or changed
    return None if changed is use else changed


def _worded(findings: Findings) -> Refusal:
    """The reason is the first cause alone, so that `adapt` sees whether a rewrite removes it."""
    reason, *others = (f"{a.actual}, but it takes {c.wanted}" for a, c in findings.items())
    first = next(iter(findings.values()))
    fixes = [first.fix, f"more must change: {'; '.join(others)}" if others else ""]
    return Refusal(reason + INFERRED, first.cause + INFERRED, ", and ".join(filter(None, fixes)))


def _inferred(reason: str) -> Refusal:
    return Refusal(reason + INFERRED)
