"""From the text of a spec to its cases, under the names that Android gives them."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np

from nncli import model
from nncli.checking.case import Case
from nncli.checking.specs.draft import DraftOperand, ModelDraft
from nncli.checking.specs.language import Example, Model, Spec, Values
from nncli.checking.specs.lifetimes import AllInputsAsInternalCoverter, AllTensorsAsInputsConverter
from nncli.checking.specs.mistakes import SpecMistake, blamed_on
from nncli.checking.specs.operands import IgnoredOutput, Operand, OperandRole, SubgraphReference
from nncli.checking.specs.variations import DefaultVariation, Variation
from nncli.model import Array


@dataclass(frozen=True)
class SpecCase:
    case: Case
    line: int | None  # the line of its Example
    # The operations that the spec wrote, without those that variations add.
    operations: tuple[str, ...]


def expand(source: str | bytes, path: str) -> list[SpecCase]:
    """Executes a spec, and raises `SpecMistake` if it is wrong. `path` only names it."""
    spec = Spec()
    with blamed_on(None):
        exec(compile(source, path, "exec", dont_inherit=True), spec.scope() | {"__file__": path})
    if not spec.examples:
        raise SpecMistake("it has no Example, so it tests nothing")

    stem = PurePath(path).name.partition(".")[0]
    names = UniqueNames()
    cases = []
    for example in _in_naming_order(spec.examples):
        with blamed_on(example.line), np.errstate(all="ignore"):
            for feed in example.feeds:
                plain = _fed(_draft(example.model, {}), ChainMap(*map(dict, feed)), example.line)
                graphs = plain.graph.family()
                operations = tuple(sorted({o.type_name for g in graphs for o in g.operations}))
                for labels, draft in _varied(plain, _groups(example)):
                    name = names.take(stem, example.model.name, example.name, *labels)
                    case = replace(_case(name, draft, example), exact=spec.settings.exact_quantized)
                    cases.append(SpecCase(case, example.line, operations))
    return cases


class UniqueNames:
    """A name that repeats gets _2, _3 and so on."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, *parts: object) -> str:
        name = base = "_".join(str(part) for part in parts if part not in (None, ""))
        while name in self._uses:
            self._uses[base] += 1
            name = f"{base}_{self._uses[base]}"
        self._uses[name] = 1
        return name


def _in_naming_order(examples: Sequence[Example]) -> Iterator[Example]:
    """Android numbers together the examples that share a model, a name and their variations."""
    alike = defaultdict(list)
    for example in examples:
        alike[example.model, example.name, *example.groups].append(example)
    return chain.from_iterable(alike.values())


def _groups(example: Example) -> list[tuple[Variation, ...]]:
    if not example.varies_lifetimes or example.multinomial_tolerance:
        return example.groups
    # The automatic variations add standard operations, which an extension's driver need not have.
    if len(example.model.calls) != 1 or ":" in example.model.calls[0].type:
        return example.groups
    automatic = AllTensorsAsInputsConverter(), AllInputsAsInternalCoverter()
    return example.groups + [(DefaultVariation(), variation) for variation in automatic]


def _varied(
    draft: ModelDraft, groups: Sequence[Sequence[Variation]]
) -> Iterator[tuple[list[str], ModelDraft]]:
    """The draft under one variation from each group, in every combination that applies."""
    if not groups:
        yield [], draft
        return
    for variation in groups[0]:
        with blamed_on(variation.line):
            label, changed = variation.label(), variation.apply(draft)
        if changed is not None:
            for labels, result in _varied(changed, groups[1:]):
                yield [label, *labels], result


def _draft(written: Model, done: dict[Model, ModelDraft | None]) -> ModelDraft:
    """Makes a model's draft.

    `done` holds each subgraph seen so far, as None until it is complete.
    """
    if written not in done:
        done[written] = None
        for call in written.calls:
            if not call.outputs:
                raise SpecMistake(f"{call.type} has no result", "add .To(output)", call.line)
        slots = {handle: _slot(handle, shared, done) for handle, shared in written.operands.items()}
        done[written] = ModelDraft(
            str(written.name or ""), slots, tuple(written.calls), written.relaxed
        )
    draft = done[written]
    if draft is None:
        raise SpecMistake("a model refers to itself")
    return draft


def _slot(
    handle: Operand, by_reference: bool, done: dict[Model, ModelDraft | None]
) -> DraftOperand:
    slot = DraftOperand(
        handle.name, handle.role, handle.type, by_reference=by_reference, line=handle.line
    )
    with blamed_on(handle.line):
        if isinstance(handle, SubgraphReference):
            if not isinstance(handle.value, Model):
                raise SpecMistake(f"{handle!r} must be given a Model")
            return replace(slot, subgraph=_draft(handle.value, done))
        if handle.role is OperandRole.CONSTANT:
            return replace(slot, values=_shaped(handle, handle.value))
    return slot


def _fed(draft: ModelDraft, values: Values, line: int | None) -> ModelDraft:
    fed = {}
    for handle, slot in (
        draft.having(OperandRole.INPUT) | draft.having(OperandRole.OUTPUT)
    ).items():
        if isinstance(handle, IgnoredOutput):
            continue
        if handle not in values:
            raise SpecMistake(
                f"the example has no values for {handle!r}",
                "give them, or name the model: without model=, it is the latest one made",
            )
        fed[handle] = replace(slot, values=_shaped(handle, values[handle]), line=line)
    return draft.changed(fed)


def _shaped(handle: Operand, given: Any) -> Array | None:
    """Gives an example's values the operand's shape.

    An input or constant with no values is omitted, and an output with a dimension of 0 must be
    empty.
    """
    values, type = np.asarray([] if given is None else given), handle.type
    if values.dtype.kind not in "biuf":
        raise SpecMistake(f"the values of {handle!r} are not all numbers")
    if handle.role is OperandRole.OUTPUT and not type.size:
        return np.zeros(type.dims)
    if not values.size and (handle.role is not OperandRole.OUTPUT or given is None):
        return None
    if values.size != type.size:
        raise SpecMistake(f"{handle!r} has {values.size} values, but {type} takes {type.size}")
    return values.reshape(type.dims)


def _case(name: str, draft: ModelDraft, example: Example) -> Case:
    outputs = draft.having(OperandRole.OUTPUT).values()
    return Case(
        name,
        model.Model(draft.graph, relaxed=draft.relaxed),
        [slot.stored for slot in draft.having(OperandRole.INPUT).values()],
        [None if example.expects_failure else slot.stored for slot in outputs],
        example.expects_failure,
        example.multinomial_tolerance,
    )
