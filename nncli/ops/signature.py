"""Matching an operation's operands to one of its declared forms and rows of types."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from nncli.errors import either
from nncli.model import ExtensionCode, FeatureLevel, OperandType, Type
from nncli.ops.arguments import F16, Argument, Element, Float, Many, OneOf, Tail
from nncli.ops.violation import Violation

TypeTable = Mapping[FeatureLevel, Sequence[Type | tuple[Type, ...]]]


class TypeRow(NamedTuple):
    """One permitted value for each type variable."""

    types: Mapping[str, Type]
    since: FeatureLevel


@dataclass(frozen=True)
class Form:
    """One permitted list of inputs, or of outputs."""

    arguments: tuple[Argument, ...] = ()
    tails: tuple[Tail, ...] = ()

    @cached_property
    def many(self) -> Many | None:
        return next((a for a in self.arguments if isinstance(a, Many)), None)

    @property
    def least(self) -> int:
        return len(self.arguments) + (self.many.at_least - 1 if self.many else 0)

    def takes(self, count: int) -> bool:
        return count >= self.least if self.many else count == self.least

    def spread(self, count: int) -> list[Argument]:
        """The argument at each of `count` positions."""
        repeats = count - len(self.arguments) + 1
        return [a for a in self.arguments for _ in range(repeats if a is self.many else 1)]


class Match(NamedTuple):
    form: Form
    inputs: list[Argument]
    outputs: list[Argument]
    row: TypeRow


def _forms(elements: Sequence[Element]) -> list[Form]:
    shorter: list[Form] = []
    forms = [Form()]
    for element in elements:
        if isinstance(element, Tail):
            shorter += forms
            forms = [Form(f.arguments + element.arguments, (*f.tails, element)) for f in forms]
        else:
            runs = element.alternatives if isinstance(element, OneOf) else [(element,)]
            forms = [Form(form.arguments + run, form.tails) for form in forms for run in runs]
    return shorter + forms


def expected_type(argument: Argument, types: Mapping[str, Type]) -> Type | None:
    """The argument's type, given the type variables; None if they leave it open."""
    if isinstance(argument, Float) and argument.like and types.get(argument.like) is F16:
        return OperandType.FLOAT16
    return types.get(argument.type) if isinstance(argument.type, str) else argument.type


class Signature:
    def __init__(
        self, inputs: Sequence[Element], outputs: Sequence[Element], types: TypeTable
    ) -> None:
        self.forms = _forms(inputs)
        self.output_forms = _forms(outputs)
        self.arguments = {
            argument.name: argument
            for form in (*self.forms, *self.output_forms)
            for argument in form.arguments
        }
        named = (argument.type for argument in self.arguments.values())
        self.variables = tuple(dict.fromkeys(name for name in named if isinstance(name, str)))
        self.rows = [
            TypeRow(dict(zip(self.variables, as_row(row), strict=True)), since)
            for since, rows in sorted(types.items())
            for row in rows
        ]
        self.match = lru_cache(maxsize=256)(self._match)

    def _match(self, inputs: tuple[Type, ...], outputs: tuple[Type, ...]) -> Match:
        """The form and row that these types fit, or a violation that names the nearest miss."""
        candidates = [
            Match(form, form.spread(len(inputs)), result.spread(len(outputs)), row)
            for form in _with_count(self.forms, len(inputs), "input")
            for result in _with_count(self.output_forms, len(outputs), "output")
            for row in self.rows
        ]
        for position, actual in enumerate(inputs + outputs):
            wanted = [_type_at(candidate, position) for candidate in candidates]
            fitting = [c for c, t in zip(candidates, wanted, strict=True) if t in (actual, None)]
            if not fitting:
                raise _wrong_type(candidates[0], position, actual, wanted)
            candidates = fitting
        return candidates[0]


def as_row(row: Type | tuple[Type, ...]) -> tuple[Type, ...]:
    return (row,) if isinstance(row, OperandType | ExtensionCode) else row


def _with_count(forms: list[Form], count: int, noun: str) -> Iterator[Form]:
    if not any(form.takes(count) for form in forms):
        by_size = sorted(forms, key=lambda form: form.least)
        counts = either(f"at least {f.least}" if f.many else f.least for f in by_size)
        plural = "" if count == 1 else "s"
        raise Violation(f"has {count} {noun}{plural}, but takes {counts}", rule=f"{noun}_count")
    return (form for form in forms if form.takes(count))


def _argument_at(match: Match, position: int) -> Argument:
    count = len(match.inputs)
    return match.inputs[position] if position < count else match.outputs[position - count]


def _type_at(match: Match, position: int) -> Type | None:
    return expected_type(_argument_at(match, position), match.row.types)


def _wrong_type(match: Match, position: int, actual: Type, wanted: list[Type | None]) -> Violation:
    count = len(match.inputs)
    place = f"input {position}" if position < count else f"output {position - count}"
    name = _argument_at(match, position).name
    return Violation(f"{name} ({place}) is {actual}, but must be {either(wanted)}", rule="type")
